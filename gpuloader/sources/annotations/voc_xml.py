"""Reads one of Pascal VOC's XML files."""

import codecs
import math
import re
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

from gpuloader.core.annotations import UNKNOWN

_CORNERS = "xmin", "ymin", "xmax", "ymax"
_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}
_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")
_DECLARATION = re.compile(r"\A(\s*)<\?xml[^>]*>")
_LARGEST = 2**31


class Annotation(NamedTuple):
    filename: str
    size: tuple[int, int]  # height and width
    names: list[str]
    corners: list[float]  # four for each object
    difficult: list[bool]


class _FaultError(Exception):
    def __init__(self, element: Element, cause: str) -> None:
        self.element, self.cause = element, cause


def read_annotation(path: str) -> Annotation:
    text = _text_of(path)
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        cause = f"it is no well-formed XML ({expat.ErrorString(error.code)})"
        raise ValueError(f"{path}, line {error.position[0]}: {cause}; mend or remove the file") from None
    try:
        return _annotation(root)
    except _FaultError as fault:
        line = _starts(text)[list(root.iter()).index(fault.element)][1]
        raise ValueError(f"{path}, line {line}: {fault.cause}") from None


def line_of_object(path: str, number: int) -> int:
    return [line for tag, line in _starts(_text_of(path)) if tag.lower() == "object"][number]


def _text_of(path: str) -> str:
    """Expat itself takes neither GBK and its like, nor an empty line before the declaration."""
    with open(path, "rb", buffering=0) as file:
        data = file.read().removeprefix(codecs.BOM_UTF8)
    encoding = declared[1].decode() if (declared := _ENCODING.match(data)) else "UTF-8"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "UTF-16"
    elif encoding.upper() == "UTF-16":  # .NET declares it for text that is then saved as UTF-8
        encoding = "UTF-8"
    try:
        return _DECLARATION.sub(r"\1", data.decode(encoding))
    except (UnicodeDecodeError, LookupError) as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise ValueError(f"{path}, line {line}: it cannot be read as {encoding} text; save it in UTF-8") from None


def _starts(text: str) -> list[tuple[str, int]]:
    """Each element's tag and line, which ElementTree does not keep."""
    starts: list[tuple[str, int]] = []
    parser = expat.ParserCreate()
    parser.StartElementHandler = lambda tag, _: starts.append((tag, parser.CurrentLineNumber))
    parser.Parse(text, True)
    return starts


def _annotation(root: Element) -> Annotation:
    if root.tag.lower() != "annotation":
        raise _FaultError(root, f"it starts with <{root.tag}>, and VOC's files with <annotation>; move it elsewhere")
    top = _children(root)
    result = Annotation(_text(top, "filename"), _size(top.get("size")), [], [], [])
    for item in (element for element in root.iter() if element.tag.lower() == "object"):
        parts = _children(item)  # a <part> has its own name and box one level further down
        if not (name := _text(parts, "name")):
            raise _FaultError(item, "the object has no <name>; write its class there")
        boxes = [child for child in item if child.tag.lower() == "bndbox"]
        if len(boxes) != 1:
            raise _FaultError(item, f"the object has {len(boxes) or 'no'} <bndbox>; give each object one")
        corners = _children(boxes[0])
        if missing := [tag for tag in _CORNERS if tag not in corners]:
            raise _FaultError(boxes[0], f"the <bndbox> has no <{missing[0]}>; add it")
        if (flag := _text(parts, "difficult")).lower() not in _FLAGS:
            raise _FaultError(parts["difficult"], f"<difficult> is {flag!r:.80}; write 0 or 1")
        result.names.append(name)
        result.corners.extend([_number(corners[tag]) for tag in _CORNERS])
        result.difficult.append(_FLAGS[flag.lower()])
    return result


def _size(element: Element | None) -> tuple[int, int]:
    sides = {} if element is None else _children(element)
    height, width = (round(_number(sides[tag])) if _text(sides, tag) else 0 for tag in ("height", "width"))
    return (height, width) if min(height, width) > 0 else (UNKNOWN, UNKNOWN)


def _children(element: Element) -> dict[str, Element]:
    return {child.tag.lower(): child for child in element}


def _text(children: dict[str, Element], tag: str) -> str:
    return (children[tag].text or "").strip() if tag in children else ""


def _number(element: Element) -> float:
    try:
        value = float(element.text or "")
    except ValueError:
        value = math.nan
    if not abs(value) < _LARGEST:
        raise _FaultError(element, f"<{element.tag}> is {element.text or ''!r:.80}; write pixels, such as 12 or 12.5")
    return value
