"""Gathers the objects' keypoints, and finds by their names those that change places in a mirror."""

import re
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuloader.core.ragged import Indexes, starts_of
from gpuloader.core.targets import FlipPairs
from gpuloader.sources.annotations.coco_json import Document, EntryError, told
from gpuloader.sources.notes import Notes

Names = Mapping[int, Sequence[str]]  # for each category that has some

_SHAPE = "write one flat list with a finite x, y and visibility for each"
_SIDE = r"\b(left|right|[lr]\b)"


class Keypoints:
    def __init__(self) -> None:
        self._numbers, self._lengths = array("f"), array("q")

    def add(self, entry: dict[str, Any]) -> None:
        given = entry.get("keypoints") or []
        try:
            self._numbers.fromlist(given)
        except (TypeError, OverflowError):
            raise EntryError(f"{told(entry, 'keypoints')}; {_SHAPE}") from None
        self._lengths.append(len(given))

    def array(self, document: Document, labels: Indexes, names: Names) -> NDArray[np.float32]:
        """(objects, k, 3), in the order of the file. Zeros fill up what an object lacks."""
        numbers, lengths = np.asarray(self._numbers), np.asarray(self._lengths)
        if len(labels) and not len(numbers) and not names:
            raise ValueError(
                "it has no keypoints; pass a file such as person_keypoints_train2017.json, or drop keypoints"
            )
        # Where a category names none, the first object of such a category tells how many there are.
        unnamed = lengths[(lengths > 0) & ~np.isin(labels, list(names))]
        counts = np.full(len(labels), -(-unnamed[0] // 3) if len(unnamed) else 0)
        for category, own in names.items():
            counts[labels == category] = len(own)
        for index in np.flatnonzero((lengths > 0) & (lengths != 3 * counts))[:1]:
            fault = (
                f'has {lengths[index]} numbers in "keypoints", but {counts[index]} keypoints take {3 * counts[index]}'
            )
            raise document.error("annotations", index, f"{fault}; {_SHAPE}")
        for place in np.flatnonzero(~np.isfinite(numbers))[:1]:
            index = int(np.searchsorted(starts_of(lengths), place, "right")) - 1
            raise document.error("annotations", index, f'has {numbers[place]} in "keypoints"; {_SHAPE}')
        most = max([counts.max(initial=0), *map(len, names.values())])
        padded = np.zeros((len(labels), 3 * most), np.float32)
        padded[np.arange(3 * most) < lengths[:, None]] = numbers
        return padded.reshape(len(labels), most, 3)


def flip_pairs(names: Names, notes: Notes) -> FlipPairs | None:
    """None if the names do not tell."""
    lists = list(dict.fromkeys(map(tuple, names.values())))
    if not lists or any(all(map(str.isdigit, each)) for each in lists):
        notes.understood.append("keypoints: without names, so it is unknown which of them a flip swaps")
        return None
    found = {_pairs(each, notes) for each in lists}
    if len(found) > 1:
        notes.understood.append("keypoints: the categories differ in which of them a flip swaps, so that is left open")
        return None
    pairs = found.pop()
    swaps = ", ".join(f"{lists[0][first]} and {lists[0][second]}" for first, second in pairs)
    notes.understood.append(f"keypoints: a flip swaps {swaps or 'none, since no names tell left from right'}")
    return pairs


def _pairs(names: Sequence[str], notes: Notes) -> FlipPairs:
    """For spellings such as left_eye, eyeLeft, l_eye, LEye, eye.L and lsho."""
    plain = [re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower() for name in names]
    free = {name: number for number, name in enumerate(plain) if plain.count(name) == 1}
    pairs = []
    for name in plain:
        letters = (f"{name[: at.start()]}r{name[at.end() :]}" for at in re.finditer(r"(?<![a-z])l|l(?![a-z])", name))
        mirror = next((each for each in (name.replace("left", "right"), *letters) if each != name and each in free), "")
        if mirror and name in free:
            first, second = sorted((free.pop(name), free.pop(mirror)))
            pairs.append((first, second))
    paired = {number for pair in pairs for number in pair}
    sided = [names[number] for number, name in enumerate(plain) if number not in paired and re.search(_SIDE, name)]
    if sided:
        notes.warn(f"a flip swaps the keypoint {sided[0]!r} with no other; if it has a partner, spell both alike")
    return tuple(sorted(pairs))
