"""Saves the data set's pictures in the other formats that people have."""

from pathlib import Path
from typing import Any

from PIL import Image

_MOST = 1000
_FORMATS: dict[str, tuple[str, dict[str, Any]]] = {
    "progressive": ("jpg", {"quality": 90, "progressive": True}),
    "png": ("png", {}),
}


def make_format(sources: list[str], folder: Path, name: str) -> None:
    """Of a large folder, it takes evenly spaced files."""
    suffix, options = _FORMATS[name]
    for number, source in enumerate(map(Path, sources[:: -(-len(sources) // _MOST)])):
        (folder / source.parent.name).mkdir(parents=True, exist_ok=True)
        with Image.open(source) as image:
            pixels = image.convert("RGB")
        pixels.info.clear()  # PNG would keep the profile, even one of a CMYK file
        pixels.save(folder / source.parent.name / f"{number:03}.{suffix}", **options)
