"""Walks a COCO file one entry at a time. As Python objects, all at once would take seven times the file's size."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

_SPACE = re.compile(r"[ \t\n\r]*")
_MARK = re.compile(r"[ \t\n\r]*(.?)[ \t\n\r]*", re.DOTALL)
_value = json.JSONDecoder().raw_decode

Reader = Callable[[dict[str, Any]], None]


class EntryError(ValueError):
    """What is wrong with an entry, in words that follow its name."""


class Document:
    def __init__(self, data: bytes) -> None:
        try:
            self._text = data.decode(json.detect_encoding(data))
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise ValueError(f"line {line} is no UTF-8 text; pass the JSON file itself, unpacked, in UTF-8") from None
        self._places: dict[str, list[int]] = {}

    def read(self, readers: Mapping[str, Reader]) -> None:
        """Hands each entry of the lists with these names to its reader."""
        try:
            self._read(readers)
        except json.JSONDecodeError as error:
            advice = "mend it there" if error.pos < len(self._text) else "the file ends early, so copy it again"
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            raise ValueError(
                f"line {error.lineno}, column {error.colno} is no valid JSON ({cause}); {advice}"
            ) from None

    def name(self, section: str, index: int) -> str:
        """Of an entry that has been read."""
        place = self._places[section][index]
        entry, line = _value(self._text, place)[0], self._text.count("\n", 0, place) + 1
        column = place - self._text.rfind("\n", 0, place)
        known = f"id {entry['id']!r:.60}, " if isinstance(entry, dict) and "id" in entry else ""
        return f"{section}[{index}] ({known}line {line}, column {column})"

    def error(self, section: str, index: int, fault: object) -> ValueError:
        return ValueError(f"{self.name(section, index)} {fault}")

    def _read(self, readers: Mapping[str, Reader]) -> None:
        text, start = self._text, _SPACE.match(self._text).end()  # type: ignore[union-attr]
        if text.startswith("[", start):
            raise ValueError(
                'it is a list, as a model\'s results are; pass a file with "images", "annotations" and "categories", '
                "such as instances_train2017.json"
            )
        mark, place = self._mark(start, "{")
        if text.startswith("}", place):
            mark, place = self._mark(place, "}")
        while mark != "}":
            if not text.startswith('"', place):
                raise json.JSONDecodeError("Expecting a name in double quotes", text, place)
            key, place = _value(text, place)
            place = self._mark(place, ":")[1]
            place = self._list(key, place, readers[key]) if key in readers else _value(text, place)[1]
            mark, place = self._mark(place, ",}")
        if place < len(text):
            raise json.JSONDecodeError("Extra data", text, place)

    def _list(self, section: str, place: int, reader: Reader) -> int:
        text = self._text
        if section in self._places:
            raise ValueError(f'it has "{section}" twice; join them into one list')
        places = self._places[section] = []
        if not text.startswith("[", place):
            value, place = _value(text, place)
            if value is not None:
                raise ValueError(f'its "{section}" is {value!r:.60}, but COCO has a list there; export it as COCO')
            return place
        mark, place = self._mark(place, "[")
        if text.startswith("]", place):
            return place + 1
        while mark != "]":
            places.append(place)
            entry, place = _value(text, place)
            try:
                if type(entry) is not dict:
                    raise EntryError(f"is {entry!r:.60}; write each entry as an object, in braces")
                reader(entry)
            except EntryError as fault:
                raise self.error(section, len(places) - 1, fault) from None
            mark, place = self._mark(place, ",]")
        return place

    def _mark(self, place: int, allowed: str) -> tuple[str, int]:
        """The next character, and the place of what follows it."""
        found: Any = _MARK.match(self._text, place)
        if not found[1] or found[1] not in allowed:
            raise json.JSONDecodeError(f"Expecting {' or '.join(map(repr, allowed))}", self._text, found.start(1))
        return found[1], found.end()


def told(entry: Mapping[str, Any], key: str) -> str:
    """For an `EntryError`."""
    return f'has the "{key}" {entry[key]!r:.80}' if key in entry else f'has no "{key}"'


def whole(value: Any) -> int | None:
    """None unless it fits an int64. Some exports write 7 as 7.0."""
    if type(value) is float and value.is_integer():
        value = int(value)
    return value if type(value) is int and -(2**63) <= value < 2**63 else None
