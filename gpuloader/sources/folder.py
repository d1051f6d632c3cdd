"""Listing a folder of images as torchvision's ImageFolder does."""

import errno
import os
from collections.abc import Iterator

import numpy as np

from gpuloader.sources import remote
from gpuloader.sources.fields import number_classes
from gpuloader.sources.table import FileTable, UrlTable, pack

EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    *(".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"),
)


def list_folder(folder: str) -> FileTable:
    if remote.is_url(folder):
        return _list_url(folder)
    root = os.path.join(os.path.abspath(os.path.expanduser(folder)), "")
    if not os.path.exists(root[:-1] or root):
        raise FileNotFoundError(f"image_folder's root {folder!r} does not exist; pass the folder of the images")
    if not os.path.isdir(root):
        raise NotADirectoryError(f"image_folder's root {folder!r} is a file; pass a folder, or use image_files")
    description = f"image_folder({folder!r})"
    classes, loose_images = _scan(root)
    counts = [0] * len(classes)

    def class_images() -> Iterator[str]:
        for label, name in enumerate(classes):
            for path, images in sorted(_walk(root, name, (_identity(root),))):
                counts[label] += len(images)
                yield from (f"{path}/{image}" for image in images)

    packed = pack(root, class_images())
    if any(counts):
        labels = np.repeat(np.arange(len(classes), dtype=np.int64), counts)
        return FileTable(description, *packed, labels, tuple(classes))
    if loose_images:
        return FileTable(description, *pack(root, loose_images), None)
    raise _no_images(folder)


def _list_url(folder: str) -> FileTable:
    root, description = folder.rstrip("/") + "/", f"image_folder({folder!r})"
    remote.forget_listings(root)
    found = (file.location.removeprefix(root).rpartition("/") for file in remote.below(root))
    images = sorted(
        (path.partition("/")[0], path, name)
        for path, _, name in found
        if _is_image(name) and all(map(_is_listed_folder, path.split("/")))
    )
    if classed := [image for image in images if image[0]]:
        packed = pack(root, (f"{path}/{name}" for _, path, name in classed))
        return UrlTable(description, *packed, *number_classes([image[0] for image in classed]))
    if images:
        return UrlTable(description, *pack(root, (name for _, _, name in images)), None)
    raise _no_images(folder)


def _no_images(folder: str) -> FileNotFoundError:
    return FileNotFoundError(
        f"no images in {folder!r} or its subfolders; looked for names ending in {', '.join(EXTENSIONS)}"
    )


def _is_listed_folder(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _is_image(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS) and not name.startswith("._")


def _scan(path: str) -> tuple[list[str], list[str]]:
    """The sorted subfolders and images of one folder, without what archivers and editors leave behind."""
    folders, images = [], []
    with os.scandir(path) as entries:
        for entry in entries:
            name = entry.name
            if _is_folder(entry):
                if _is_listed_folder(name):
                    folders.append(name)
            elif _is_image(name):
                images.append(name)
    return sorted(folders), sorted(images)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError as error:
        if error.errno != errno.ELOOP:  # a link to itself
            raise
        return False


def _walk(root: str, path: str, parents: tuple[tuple[int, int], ...]) -> Iterator[tuple[str, list[str]]]:
    identity = _identity(root + path)
    if identity in parents:  # a link back to a parent
        return
    folders, images = _scan(root + path)
    yield path, images
    for name in folders:
        yield from _walk(root, f"{path}/{name}", (*parents, identity))


def _identity(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino
