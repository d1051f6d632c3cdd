"""Tells images by their names."""

import re

EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    *(".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"),
)
LISTED_EXTENSIONS = (*EXTENSIONS, ".heic", ".heif", ".jxl", ".jp2")  # a list may name what needs a Pillow plugin
ANY_EXTENSION = rf"\.(?i:{'|'.join(extension[1:] for extension in LISTED_EXTENSIONS)})"
_IMAGE_NAME = re.compile(rf".*{ANY_EXTENSION}|\S+://\S*{ANY_EXTENSION}[?#]\S*", re.DOTALL)
_URL = re.compile(r"[a-z][a-z0-9+.:-]+://\S+")


def is_image_name(text: str) -> bool:
    return bool(_IMAGE_NAME.fullmatch(text))


def is_path(text: str) -> bool:
    """An image's name, or any URL."""
    return is_image_name(text) or bool(_URL.fullmatch(text))
