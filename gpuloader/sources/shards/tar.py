"""WebDataset shards: a sample's image, label and fields are members of a tar, or keys in its .json member."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.columns import objects
from gpuloader.sources.extensions import EXTENSIONS
from gpuloader.sources.notes import Notes
from gpuloader.sources.shards.columns import text_or_binary, texts_or_binaries
from gpuloader.sources.shards.format import TOO_LARGE, Contents, MissingFieldError, Record, Regular, StreamFormat
from gpuloader.sources.shards.gzips import GZIP_ERRORS
from gpuloader.sources.shards.preads import IrregularError, read_spans
from gpuloader.sources.shards.tar_grid import Grid
from gpuloader.sources.shards.tar_headers import Listing, listing
from gpuloader.sources.shards.tar_members import CUT, Member, members
from gpuloader.sources.shards.tar_samples import Sample, note_spare_images, samples

ANY_IMAGE = ";".join(extension[1:] for extension in EXTENSIONS)
_KEY = "__key__"
_INTEGER = re.compile(rb"\s*[-+]?\d{1,18}\s*")
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # 007 may be a class's name
_IN_JSON = re.compile(r"((?:.*?\.)?json)\.(.+)", re.IGNORECASE)
_LABEL_LIKE = re.compile("label|class|cls|categor|target", re.IGNORECASE)
_LISTED_KEYS = 30
_DECODER = json.JSONDecoder()


class Tar(StreamFormat):
    call, noun, untyped = "webdataset", "member", True
    file_names = re.compile(r"\.(tar|tar\.gz|tgz)$", re.IGNORECASE)

    def records(self, file: BinaryIO, notes: Notes) -> Iterator[Record]:
        found: list[Member] = []
        try:
            for member in members(file, self._wanted(), notes):
                found.append(member)
        except GZIP_ERRORS:
            yield from self._records(found, notes)
            raise
        yield from self._records(found, notes)

    def scan_usual(self, file: BinaryIO) -> Contents | Regular:
        listed = listing(file)
        with contextlib.suppress(IrregularError):
            return self._regular(file, Grid(listed))
        # Some samples are odd, but the headers are sound, and reading those is most of the work.
        return Contents(list(self._records(self._members(file, listed), notes := Notes())), notes=notes)

    def _wanted(self) -> Callable[[str], bool]:
        """Tells for one path after another whether its member's bytes are needed."""
        endings, jsons = tuple(f".{each}" for name in self.columns for each in _extensions(name)), 0

        def wanted(path: str) -> bool:
            nonlocal jsons
            # The first few tell what to write in place of a label that is missing.
            jsons += (is_json := path.lower().endswith(".json"))
            return path.lower().endswith(endings) or (is_json and jsons < 4 and self.label is not None)

        return wanted

    def _members(self, file: BinaryIO, listed: Listing) -> list[Member]:
        paths, (offsets, lengths) = listed.paths(), listed.spans.T
        wanted = np.fromiter(map(self._wanted(), paths), bool)
        data = read_spans(file, np.c_[offsets, lengths * wanted])
        return list(map(Member, paths, (offsets + lengths).tolist(), offsets.tolist(), lengths.tolist(), data))

    def _regular(self, file: BinaryIO, grid: Grid) -> Regular:
        spans, taken = grid.images(self.image.lower().split(";"), [name.lower() for name in self.columns])
        columns: dict[str, list[Any]] = {_KEY: grid.keys}
        sources: dict[str, dict[str, str]] = {}  # for each extension, its columns and their keys in JSON, if any
        for name in set(self.columns) - {_KEY}:
            inside = _IN_JSON.fullmatch(name)
            if inside and name.lower() in grid.extensions:  # each sample decides which is meant
                raise IrregularError
            sources.setdefault(_extensions(name)[-1], {})[name] = inside[2] if inside else ""
        for extension, keys in sources.items():
            held, present = grid.spans(extension)
            if not present.any() or (self.label in keys and not present.all()):
                raise IrregularError
            data = read_spans(file, held)
            found = {name: self._column(name, data) for name, key in keys.items() if not key}
            found |= _json_columns(data, {name: key for name, key in keys.items() if key}, self.label)
            columns |= {name: _with_gaps(values, present) for name, values in found.items()}
        notes = Notes([f"images: the member {name}" for name in taken])
        return Regular(spans, grid.keys, [columns[name] for name in self.columns], notes=notes)

    def _column(self, name: str, data: list[bytes]) -> list[Any]:
        if name not in (self.label, "cls"):
            return texts_or_binaries(data, name)
        values = {each: self._parsed(name, each) for each in set(data)}  # labels repeat
        if name == "cls" and name in self.fields and len(set(map(bool, map(_INTEGER.fullmatch, values)))) > 1:
            raise IrregularError
        return list(map(values.__getitem__, data))

    def _records(self, found: list[Member], notes: Notes) -> Iterator[Record]:
        images, labels = self.image.lower().split(";"), _extensions(self.label) if self.label else ()
        if found and found[-1].fault == CUT and not re.fullmatch(r"(?!.*__MACOSX/)(.*/)?[^./]+\.[^/]*", found[-1].path):
            found.append(found[-1]._replace(path=""))  # the cut counts, though its member is in no sample
        grouped = samples(found, images, labels, notes)
        note_spare_images(grouped, images, [name.lower() for name in self.columns], labels, notes)
        taken = sorted(set(filter(None, (sample.image(images) for sample in grouped))))
        notes.understood += [f"images: the member {name}" for name in taken]
        advice, numbered = _json_advice(grouped), "cls" in self.fields and any(map(_is_numbered, grouped))
        for sample in grouped:
            record = self._record(sample, sample.image(images), advice)
            if numbered and not record.fault and _is_numbered(sample) is False:
                record = Record(fault=f"its cls is {sample.members['cls'].data!r:.60}, which is no integer")
            yield record._replace(key=sample.key, end=max(member.end for member in sample.members.values()))

    def _record(self, sample: Sample, image: str | None, advice: str) -> Record:
        key, parts = sample
        needed = [image, *(each for name in self.columns for each in _extensions(name))]
        for name, member in parts.items():
            if member.fault and (name in needed or member.fault != TOO_LARGE):
                return Record(fault=member.fault)
        if image is None:
            return Record(fault=self._without_image(sample))
        values: list[Any] = []
        lacks = []
        for name in self.columns:
            try:
                values.append(key if name == _KEY else self._value(name, parts))
            except MissingFieldError as lack:
                if name == self.label:
                    return Record(fault=MissingFieldError(lack.name, lack.found, advice=advice))
                values.append(None)
                lacks.append(lack)
            except ValueError as error:
                return Record(fault=str(error))
        return Record(parts[image].offset, parts[image].length, tuple(values), lacks=tuple(lacks))

    def _without_image(self, sample: Sample) -> MissingFieldError:
        endings = tuple(f".{name}" for name in self.image.lower().split(";"))
        dotted = next((name for name in sample.members if name.endswith(endings)), None)
        advice = dotted and (
            f"the dots in its members' names leave open which of them make a sample, so write image={dotted!r}, or "
            "give each image's label the same name up to the last dot"
        )
        wanted = "jpg;png;..." if self.image == ANY_IMAGE else self.image
        return MissingFieldError(wanted, sample.members, advice=advice or "")

    def _value(self, name: str, parts: dict[str, Member]) -> Any:
        if (member := parts.get(name.lower())) is None:
            if (inside := _IN_JSON.fullmatch(name)) and inside[1].lower() in parts:
                return _from_json(inside[1].lower(), inside[2], parts)
            raise MissingFieldError(name.lower(), parts)
        return self._parsed(name, member.data)

    def _parsed(self, name: str, data: bytes) -> Any:
        if name == self.label:
            text = text_or_binary(data.removeprefix(b"\xef\xbb\xbf"))
            if isinstance(text, str) and _PLAIN_INTEGER.fullmatch(text := text.strip()):
                return int(text)
            return text
        if name == "cls" and _INTEGER.fullmatch(data):
            return int(data)
        return text_or_binary(data, name)


def _is_numbered(sample: Sample) -> bool | None:
    return bool(_INTEGER.fullmatch(sample.members["cls"].data)) if "cls" in sample.members else None


def _extensions(name: str) -> tuple[str, ...]:
    """Of the members that a label or field may come from."""
    inside = _IN_JSON.fullmatch(name)
    return (name.lower(), inside[1].lower()) if inside else (name.lower(),)


def _from_json(extension: str, key: str, parts: dict[str, Member]) -> Any:
    try:
        document = json.loads(parts[extension].data)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its {extension} member is no JSON: {error}") from None
    try:
        return _at(document, key)
    except LookupError:
        raise MissingFieldError(f"{extension}.{key}", [*parts, *_keys(document, extension)]) from None


def _with_gaps(values: list[Any], present: NDArray[np.bool_]) -> list[Any]:
    column = np.full(len(present), None)
    column[present] = objects(values)
    return list(column)


def _json_columns(documents: list[bytes], keys: dict[str, str], label: str | None) -> dict[str, list[Any]]:
    """Each document is parsed alone, since broken ones could add up to sound JSON."""
    columns: dict[str, list[Any]] = {name: [] for name in keys}
    lacks = dict.fromkeys(keys, 0)
    try:
        for document in map(_parsed_json, documents if keys else ()):
            for name, key in keys.items():
                try:
                    columns[name].append(_at(document, key))
                except LookupError:
                    columns[name].append(None)
                    lacks[name] += 1
    except (ValueError, RecursionError):
        raise IrregularError from None
    if len(documents) in lacks.values() or (label and lacks.get(label)):
        raise IrregularError
    return columns


def _parsed_json(data: bytes) -> Any:
    """As json.loads, less its search for the encoding and for spaces, which takes as long as a small document."""
    if data[:2] in (b'{"', b"{\n") and data[-1:] == b"}":
        document, end = _DECODER.raw_decode(text := data.decode(errors="surrogatepass"))
        if end == len(text):
            return document
    return json.loads(data)


def _at(value: Any, key: str) -> Any:
    """Dots lead into objects and lists, unless a key has them itself."""
    if isinstance(value, dict) and key in value:
        return value[key]
    first, _, rest = key.partition(".")
    if isinstance(value, list) and first.isdecimal():
        return _at(value[int(first)], rest) if rest else value[int(first)]
    if isinstance(value, list):
        return [_at(item, key) for item in value]
    if isinstance(value, dict) and rest:
        return _at(value[first], rest)
    raise LookupError(key)


def _keys(value: Any, name: str, depth: int = 4) -> list[str]:
    if not isinstance(value, dict) or not depth:
        return [name] * ("." in name)
    return [each for key in list(value)[:_LISTED_KEYS] for each in _keys(value[key], f"{name}.{key}", depth - 1)]


def _json_advice(grouped: list[Sample]) -> str:
    for sample in grouped:
        if "json" in sample.members:
            keys = []
            with contextlib.suppress(ValueError, RecursionError):
                keys = _keys(json.loads(sample.members["json"].data), "json")[:_LISTED_KEYS]
            likely = next(filter(_LABEL_LIKE.search, keys), "json.label")
            listed = f" (it has {', '.join(keys)})" if keys else ""
            return f'for a label in the json member{listed}, write as in label="{likely}", or label=None for no labels'
    return ""
