"""Finds a class that is more likely another one misspelled, which would also shift the numbers of the rest."""

import difflib
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence

from gpuloader.sources.column import MISSING, all_match
from gpuloader.sources.notes import Notes

ADVICE = "spell them alike, or if they are two classes, list all in classes="
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")
_RARE, _MOST_COMPARED = 20, 20_000


def twins(classes: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Names that differ only in case, in the width of letters, in spacing or in the punctuation around them."""
    seen: dict[str, str] = {}
    for name in classes:
        if (earlier := seen.setdefault(_bare(name), name)) != name:
            yield earlier, name


def _bare(name: str) -> str:
    plain = _INVISIBLE.sub("", unicodedata.normalize("NFKC", name))
    if len(plain) == 1 and len(name) == 1:  # as in a data set of characters
        return name
    return " ".join(re.split(r"[\s_]+", plain.strip(" \t\r\n.,;:!?'\"`\u3002\u3001").casefold())) or name


def warn_of_strays(counts: Mapping[str, int], notes: Notes) -> None:
    """A rare name that is nearly a frequent one, and texts that are likely no class names."""
    if missing := next((name for name in counts if re.fullmatch(MISSING, name)), None):
        notes.warn(
            f"{missing!r} is taken for a class, but may stand for a missing label; remove its rows, or list it in "
            "classes="
        )
    if all_match(r"[-+]?[$€£¥]\s?[\d.,]+|[-+]?[\d.,]+\s?[%$€£¥]", counts):
        notes.warn(
            f"amounts such as {next(iter(counts))!r} are taken for classes; write bare numbers, or pass classes="
        )
    elif len(counts) > max(0.9 * sum(counts.values()), 4) and " ".join(counts).count(" ") >= 4 * len(counts):
        notes.warn("its labels are long texts, and nearly each is a class of its own; for captions, pass label=None")
    frequent = [name for name, count in counts.items() if count >= _RARE]
    rare = [name for name, count in counts.items() if count <= 2]
    # Where many classes are rare, one more says nothing.
    if len(rare) > max(len(frequent), 3) or len(rare) * len(frequent) > _MOST_COMPARED:
        return
    for name in rare:
        for close in difflib.get_close_matches(name, frequent, 1, 0.8):
            if re.findall(r"\d+", name) == re.findall(r"\d+", close):
                notes.warn(f"the class {name!r} has {counts[name]} rows, and {close!r} has {counts[close]:,}; {ADVICE}")
