"""Pillow refuses a PNG with large text or a large colour profile, by limits that hold for the whole process."""

import contextlib
import zlib

SIGNATURE = b"\x89PNG\r\n\x1a\n"

_METADATA = b"iCCP", b"tEXt", b"zTXt", b"iTXt"
# The texts that may hold an orientation, and their keys in Pillow's `info`.
ORIENTATION_KEYS = {b"exif": "exif", b"Raw profile type exif": "Raw profile type exif", b"XML:com.adobe.xmp": "xmp"}
_MOST_INFLATED = 1 << 26  # bytes of each of those texts, against decompression bombs


def is_too_large(file: bytes, error: ValueError) -> bool:
    return file.startswith(SIGNATURE) and "MAX_TEXT_" in str(error)


def split(file: bytes) -> tuple[bytes, dict[str, str | bytes]]:
    """The file without its texts and profile, and the entries of `info` from which Pillow reads an orientation."""
    view, start = memoryview(file), len(SIGNATURE)
    kept, texts, kind = [view[:start]], {}, b""
    while start < len(file) and kind != b"IEND":
        kind, end = file[start + 4 : start + 8], start + 12 + int.from_bytes(file[start : start + 4])
        if kind not in _METADATA:
            kept.append(view[start:end])
        elif kind != b"iCCP":
            keyword, _, body = file[start + 8 : end - 4].partition(b"\0")
            if keyword in ORIENTATION_KEYS:
                texts[ORIENTATION_KEYS[keyword]] = kind, body
        start = end
    info: dict[str, str | bytes] = {}
    for key, (kind, body) in texts.items():
        with contextlib.suppress(zlib.error):
            text = _text(kind, body)
            info[key] = text.decode("latin-1") if key.startswith("Raw") else text
    return b"".join(kept), info


def _text(kind: bytes, body: bytes) -> bytes:
    if kind == b"tEXt":
        return body
    text = body[1:] if kind == b"zTXt" else body[2:].split(b"\0", 2)[-1]
    return text if kind == b"iTXt" and body[:1] == b"\0" else zlib.decompressobj().decompress(text, _MOST_INFLATED)
