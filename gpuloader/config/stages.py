"""A config's [[stage]] tables."""

import pkgutil
from typing import Any

from gpuloader.config import names
from gpuloader.core import checks
from gpuloader.ops.views import views
from gpuloader.pipeline import Pipeline


def with_stage(pipeline: Pipeline, table: dict[str, Any]) -> Pipeline:
    name = names.known("stage or op", table.get("name", ""), (*names.STAGES, *names.OPS))
    if name in names.OPS:
        return pipeline.map(_op(table))
    del table["name"]
    if name == "targets":  # its keys are the names of fields. TOML has no None
        return pipeline.targets(**{key: None if value is False else value for key, value in table.items()})
    for key in {"fn", "weights"}.intersection(table):
        if isinstance(table[key], str) and (key, names.plain(table[key])) != ("weights", "balanced"):
            table[key] = _function(table[key])

    def map_function(fn: Any, num_parallel_calls: int | None = None) -> Pipeline:
        return pipeline.map(fn, num_parallel_calls=num_parallel_calls)

    def split(fractions: list[float], part: int, seed: int = 0, stratify: bool = False) -> Pipeline:
        parts = pipeline.split(fractions, seed, stratify)
        return parts[checks.integer("split's part", part, 0, len(parts) - 1)]

    stage: Any = {"map": map_function, "split": split}.get(name) or getattr(pipeline, name)
    return names.call(stage, table, name)  # type: ignore[no-any-return]


def _op(table: dict[str, Any]) -> Any:
    name = names.known("op", table.pop("name", ""), names.OPS)
    if name in ("random_apply", "random_choice") and "ops" in table:
        table["ops"] = _nested(table["ops"])
    return names.call(_views if name == "views" else names.OPS[name], table, name)


def _nested(given: Any) -> Any:
    return list(map(_nested, given)) if isinstance(given, list) else _op(names.table(given))


def _views(view: list[Any]) -> Any:
    op_lists: list[Any] = []
    for number, each in enumerate(checks.items(view), 1):
        try:
            op_lists += names.call(_view, names.table(each), "a view")
        except (TypeError, ValueError) as error:
            raise ValueError(f"view {number}: {error}") from error
    return views(*op_lists)


def _view(ops: list[Any], count: int = 1) -> list[Any]:
    return [[_op(names.table(each)) for each in checks.items(ops)]] * checks.integer("count", count, 0, 1024)


def _function(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f'the function {name!r} cannot be imported ({error}); write "module:function"') from error
