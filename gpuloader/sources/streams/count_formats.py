"""The files that hold counts: our own, those of open_clip, timm, TFDS and wids, and people's lists and tables."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

from gpuloader.sources.notes import Notes
from gpuloader.sources.streams.count_names import Named
from gpuloader.sources.streams.count_tables import Likeness, choose_columns, text_counts
from gpuloader.sources.tables.base import SAMPLED_ROWS
from gpuloader.sources.tables.json_table import JsonTable

OWN_NAME, OWN_FORMAT, OWN_VERSION = "gpuloader-counts.json", "gpuloader-counts", 1
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[)')
_JSON_LINES = re.compile(r"\s*\{.*\}\s*\n\s*\{")
_TFDS_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


class _Object(dict[str, Any]):
    """Of a key that comes twice, a dict alone would keep the last value in silence."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def any_counts(data: bytes, likeness: Likeness) -> Named | list[Any]:
    """By name, or in the order of the shards."""
    text = _text(data)
    if not _JSON_START.match(text):
        return text_counts(text.encode(), likeness)
    if _JSON_LINES.match(text) or re.match(r"\s*\[\s*\{", text):
        table = JsonTable(text, Notes())
        columns = [table.column(number).values for number in range(len(table.names))]
        head = [list(map(str, row)) for row in zip(*(column[:SAMPLED_ROWS] for column in columns), strict=True)]
        name, count = choose_columns(table.names, head, likeness)
        return Named(list(map(str, columns[name])), list(columns[count]))
    document = parsed(data)
    return named_counts(document) if isinstance(document, dict) else listed_counts(document)


def listed_counts(items: list[Any]) -> Named | list[Any]:
    """Pairs of a name and a count, or else counts."""
    if items and all(isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str) for item in items):
        return Named([name for name, _ in items], [count for _, count in items])
    return items


def parsed(data: bytes) -> Any:
    try:
        return json.loads(_text(data), object_pairs_hook=_Object)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"it is no valid JSON ({error})") from None


def named_counts(document: Any) -> Named:
    """Nothing for JSON of another shape, since other programs use the same file names."""
    if not isinstance(document, _Object):
        return Named([], [])
    pairs = document.pairs
    if is_own(document):
        pairs = document["counts"].pairs
    elif isinstance(shards := document.get("shardlist"), list):  # wids
        pairs = [(str(each.get("url")), each.get("nsamples")) for each in shards if isinstance(each, dict)]
    elif isinstance(splits := document.get("splits"), dict | list):
        pairs = list(_timm_pairs(splits) if isinstance(splits, dict) else _tfds_pairs(document, splits))
    return Named([name for name, _ in pairs], [value for _, value in pairs])


def is_own(document: Any) -> bool:
    if not isinstance(document, dict) or document.get("format") != OWN_FORMAT:
        return False
    if (version := document.get("version")) != OWN_VERSION:
        raise ValueError(f"it has version {version!r:.20} of the format, and this gpuloader reads only {OWN_VERSION}")
    if not all(isinstance(document.get(key), dict) for key in ("counts", "stamps", "damage")):
        raise ValueError("it lacks a part that gpuloader index wrote")
    return True


def _text(data: bytes) -> str:
    # Excel's "Unicode text" and PowerShell's > write UTF-16.
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError("it is no UTF-8 text; save the counts as JSON or CSV in UTF-8")
    return text


def _timm_pairs(splits: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, split in splits.items():
        files, lengths = (split.get("filenames"), split.get("shard_lengths")) if isinstance(split, dict) else (0, 0)
        if isinstance(files, list) and isinstance(lengths, list) and lengths:
            if len(files) != len(lengths):
                raise ValueError(f"its split {name!r} has {len(files):,} filenames but {len(lengths):,} shard_lengths")
            yield from zip(map(str, files), lengths, strict=True)


def _tfds_pairs(info: dict[str, Any], splits: list[Any]) -> Iterator[tuple[str, Any]]:
    for split in splits:
        if isinstance(split, dict) and isinstance(lengths := split.get("shardLengths"), list):
            template = str(split.get("filepathTemplate") or _TFDS_TEMPLATE)
            words = {
                "DATASET": info.get("name"),
                "SPLIT": split.get("name"),
                "FILEFORMAT": info.get("fileFormat", "tfrecord"),
                "SHARD_X_OF_Y": "{SHARD_INDEX}-of-{NUM_SHARDS}",
                "NUM_SHARDS": (total := f"{len(lengths):05}"),
            }
            for word, value in words.items():
                template = template.replace(f"{{{word}}}", str(value))
            for number, length in enumerate(lengths):
                yield template.replace("{SHARD_INDEX}", str(number).zfill(len(total))), length
