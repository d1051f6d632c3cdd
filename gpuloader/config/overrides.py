"""--set key=value."""

import tomllib
from typing import Any

from gpuloader.config import names


def override(source: dict[str, Any], stages: list[dict[str, Any]], setting: str) -> None:
    """The key is source.ARGUMENT, or STAGE.ARGUMENT with a stage's name or its number."""
    key, equals, text = setting.partition("=")
    written, _, argument = key.strip().rpartition(".")
    owner = names.plain(written)
    if not (equals and owner and argument):
        raise ValueError("that is no setting; write STAGE.ARGUMENT=VALUE, such as batch.size=64")
    numbered = {str(number): stage for number, stage in enumerate(stages, 1)}
    owners = {number: names.plain(stage.get("name", "")) for number, stage in numbered.items()}
    if owner not in numbered:
        owner = names.known("stage of this config", owner, dict.fromkeys(["source", *owners.values()]))
    matches = [number for number, name in owners.items() if owner in (number, name)]
    if len(matches) > 1:
        raise ValueError(f"stages {' and '.join(matches)} are {owner}; name one by number, as {matches[0]}.{argument}")
    table = numbered[matches[0]] if matches else source
    table[names.key_in(table, argument)] = setting_value(text)


def setting_value(text: str) -> Any:
    text = text.strip() or text  # a space or a tab may be a separator
    try:
        return tomllib.loads(f"value = {text.lower() if text.lower() in ('true', 'false') else text}")["value"]
    except tomllib.TOMLDecodeError:  # a shell takes the quotes off a word
        return text
