"""Labels from the names of subfolders, with a warning where those may be no classes, or numbered otherwise."""

import contextlib
import os
import re

import numpy as np
from numpy.typing import NDArray

from gpuloader.sources.column import quoted
from gpuloader.sources.folders.listing import Listing, is_listed, scan
from gpuloader.sources.labels import spelling
from gpuloader.sources.labels.classes import Classes, number_names, warn_of_shift

_SPLIT = re.compile(
    r"(.*[\W_])?(train(ing)?|val(id(ation)?)?|test(ing)?|dev|eval(uation)?|holdout)([\W_]?(set|data|images|\d+))?",
    re.IGNORECASE,
)


def folder_labels(listing: Listing, folders: list[str], given: Classes | None) -> tuple[NDArray[np.int64], Classes]:
    """For the images in these folders, none of which is the root."""
    names = [folder.partition("/")[0] for folder in folders]
    if given:
        numbers = number_names(names, given, lambda place: f"the folder {folders[place]!r}")
    else:
        places = {name: place for place, name in enumerate(listing.top)}
        numbers = np.array([places[name] for name in names], np.int64)
    return np.repeat(numbers, [listing.images[folder].count("\0") for folder in folders]), given or tuple(listing.top)


def warn_of_layout(listing: Listing, root: str | None) -> None:
    """`root` is given if it is a local folder."""
    classes, notes = listing.top, listing.notes
    filled = {folder.partition("/")[0] for folder in listing.images}
    splits = [name for name in classes if _SPLIT.fullmatch(name)]
    if len(splits) > 1 and 2 * len(splits) > len(classes):
        notes.warn(
            f"its subfolders {quoted(splits)} are taken for classes, but look like splits; pass one of them as the "
            "root, or label=None, or if they are classes, label='folder'"
        )
        return
    if len(classes) == 1:
        notes.warn(
            f"it has only one class, {classes[0]!r}, so all images get the same label; pass the folder that holds the "
            "class folders, or label=None, or use image_list for a file of annotations"
        )
        return
    if all(re.fullmatch(r"-?\d{1,18}", name) for name in classes) and classes != sorted(classes, key=int):
        place, name = next(pair for pair in enumerate(classes) if pair[1] != sorted(classes, key=int)[pair[0]])
        notes.warn(
            f"its classes are sorted as text, as in torchvision, so the folder {name!r} gets the label {place}; pass "
            f"them in the order that you want, as in classes=[{', '.join(sorted(classes, key=int)[:12])}"
            f"{', ...' * (len(classes) > 12)}]"
        )
    if others := sorted({path.partition("/")[0] for path in listing.others() if "/" in path} - filled & {*classes}):
        notes.warn(f"{quoted(others)} holds files but no image, and yet counts as a class; pass classes= without it")
    for name in classes:
        inner = (f"{name}/{other}" in listing.images for other in classes if other != name)
        if name not in listing.images and len(classes) > 2 and all(inner):
            notes.warn(f"the class {name!r} holds folders named as all other classes, and may be a copy; remove it")
    for pair in spelling.twins(classes):
        notes.warn(f"the folders {pair[0]!r} and {pair[1]!r} are two classes; {spelling.ADVICE}")
        break
    if root:
        _compare_with_splits(root.rstrip("/"), listing)


def _compare_with_splits(root: str, listing: Listing) -> None:
    """A script that only evaluates never opens the training set."""
    parent, own = os.path.split(root)
    if not _SPLIT.fullmatch(own) or "train" in own.lower():
        return
    with contextlib.suppress(OSError):
        for name in scan(parent)[0]:
            if _SPLIT.fullmatch(name) and "train" in name.lower():
                theirs = list(filter(is_listed, scan(other := os.path.join(parent, name))[0]))
                if warn_of_shift(listing.notes, tuple(listing.top), theirs, repr(other)):
                    return
