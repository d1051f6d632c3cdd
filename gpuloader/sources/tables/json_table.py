"""JSON Lines, or a JSON array of objects, as a table."""

import itertools
import json
import re
from typing import Any

from gpuloader.sources.column import Column, quoted
from gpuloader.sources.notes import Notes
from gpuloader.sources.tables.base import Table
from gpuloader.sources.tables.text_table import NO_IMAGES

SUFFIXES = ".jsonl", ".ndjson", ".json"
_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')
_COCO_LIST = re.compile(r'"(images|annotations|categories|licenses)"\s*:\s*\[\s*\{')
_HEAD = 1 << 16


def is_coco(text: str) -> bool:
    """By its start: one object, and not one on each line, with a list of COCO's."""
    head = text[:_HEAD].lstrip("\ufeff \t\r\n")
    return head.startswith("{") and bool(_COCO_LIST.search(head)) and not re.search(r"\}\s*\n\s*\{", head)


def is_json(location: str, data: memoryview) -> bool:
    return location.lower().endswith(SUFFIXES) or bool(_START.match(data))


class JsonTable(Table):
    def __init__(self, text: str, notes: Notes) -> None:
        if is_coco(text) and re.search(r'"images"\s*:\s*\[\s*\{', text) and '"categories"' in text:
            raise ValueError("it is a COCO file, and no list; read it with coco(annotations, images)")
        self._lines = None if text.lstrip().startswith("[") else list(map(str.strip, text.split("\n")))
        try:
            self._rows: list[Any] = json.loads(text) if self._lines is None else self._parsed(self._lines)
        except (json.JSONDecodeError, RecursionError) as error:
            raise ValueError(f"it is no valid JSON: {error}") from None
        if not self._rows:
            raise ValueError(NO_IMAGES)
        if set(map(type, self._rows)) != {dict}:
            row = next(row for row, value in enumerate(self._rows) if not isinstance(value, dict))
            raise ValueError(f'{self._where(row)} is no JSON object; write {{"image": ..., "label": ...}} for each')
        self.names = list(dict.fromkeys(itertools.chain.from_iterable(self._rows)))
        notes.understood.append(f"columns: {quoted(self.names, 40)}, the keys of JSON objects")

    def column(self, number: int) -> Column:
        values = list(map(dict.get, self._rows, itertools.repeat(self.names[number])))
        return Column.of(self.names[number], values, self._where)

    def _where(self, row: int) -> str:
        if self._lines is None:
            return f"item {row} of the array"
        return f"line {next(itertools.islice(itertools.compress(itertools.count(1), self._lines), row, None))}"

    def _parsed(self, lines: list[str]) -> list[Any]:
        filled = list(filter(None, lines))
        try:
            if len(rows := json.loads(f"[{','.join(filled)}]")) == len(filled):
                return rows  # type: ignore[no-any-return]
        except json.JSONDecodeError:
            pass
        for row, line in enumerate(filled):
            try:
                json.loads(line)
            except json.JSONDecodeError as error:
                raise ValueError(f"{self._where(row)} is no JSON ({error.msg}); write one object a line") from None
        raise AssertionError("lines that are each valid make a valid array")
