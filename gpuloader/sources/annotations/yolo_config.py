"""Reads the YAML file that describes a data set to ultralytics."""

import os
from typing import Any, NamedTuple

from gpuloader.core.targets import FlipPairs
from gpuloader.sources.annotations.matching import local_path, read_text
from gpuloader.sources.column import quoted
from gpuloader.sources.labels.classes import Classes
from gpuloader.sources.notes import Notes

_VALIDATION = "val", "valid", "validation"
_SPLITS = "train", *_VALIDATION, "test", "minival"


class Config(NamedTuple):
    roots: list[str]  # the folders that relative paths may count from
    places: list[str]  # of the split's images: folders and lists
    classes: Classes
    keypoints: tuple[int, int] | None  # how many an object has, and the numbers of each
    flip_pairs: FlipPairs | None


def read_config(given: str, split: str, notes: Notes) -> Config:
    path = local_path("yolo's config", given)
    if not os.path.isfile(path):
        raise FileNotFoundError(f"yolo's config {given!r} is no file; pass the data set's YAML, such as data.yaml")
    text = read_text(path).expandtabs(2)
    import yaml  # here, so that no other pipeline waits for it

    try:
        # The second keeps all as text, since a class may be called "no" or "010".
        document, texts = _keyed(yaml.safe_load(text)), _keyed(yaml.load(text, yaml.BaseLoader))
        roots = _roots(document.get("path"), os.path.dirname(path), notes)
        places = [_place(entry, roots, notes) for entry in _entries(document, split)]
        keypoints = _keypoints(document.get("kpt_shape"))
        pairs = _flip_pairs(document.get("flip_idx"), keypoints[0]) if keypoints else None
        names = texts["names"] if document.get("names") else None
        return Config(roots, places, _classes(names, document.get("nc")), keypoints, pairs)
    except yaml.YAMLError as error:
        line = f", line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        cause = getattr(error, "problem", "it is no UTF-8 text")
        raise ValueError(f"{given}{line}: it is no valid YAML ({cause}); mend it") from None
    except (ValueError, FileNotFoundError) as error:
        raise type(error)(f"{given}: {error}") from None


def _keyed(document: Any) -> dict[str, Any]:
    if not isinstance(document, dict):
        raise ValueError("it has no keys such as train: and names:; pass the data set's YAML")
    return {str(key).lower(): value for key, value in document.items()}


def _entries(document: dict[str, Any], split: str) -> list[str]:
    for key in (split.lower(), *_VALIDATION * (split.lower() in _VALIDATION)):
        if value := document.get(key):
            return [str(entry).replace("\\", "/") for entry in (value if isinstance(value, list) else [value])]
    known = quoted(key for key in _SPLITS if document.get(key))
    raise ValueError(f"it has no split {split!r}; add it{f', or pass as split= one of {known}' * bool(known)}")


def _roots(path: Any, folder: str, notes: Notes) -> list[str]:
    if not path:
        return [folder]
    path = str(path).replace("\\", "/")
    local_path("its path", path)
    # Ultralytics counts from the working directory, or from the folder "datasets" that it downloads to.
    starts = folder, os.getcwd(), os.path.join(os.getcwd(), "datasets")
    roots = (os.path.normpath(os.path.join(start, os.path.expanduser(path))) for start in starts)
    if found := list(filter(os.path.isdir, dict.fromkeys(roots))):
        return found
    if os.path.basename(os.path.normpath(path)) != os.path.basename(folder):
        notes.warn(f"its path {path!r} is no folder, so the config's own is taken; correct path:, or remove it")
    return [folder]


def _place(entry: str, roots: list[str], notes: Notes) -> str:
    local_path("the split", entry)
    # Roboflow writes ../train/images for a folder that lies beside the config.
    spellings = os.path.expanduser(entry), entry.removeprefix("../")
    tried = list(dict.fromkeys(os.path.normpath(os.path.join(root, each)) for root in roots for each in spellings))
    if not (found := list(filter(os.path.exists, tried))):
        raise FileNotFoundError(f"{entry!r} does not exist, as {' or '.join(tried)}; correct it, or path:")
    if others := [other for other in found if not os.path.samefile(other, found[0])]:
        notes.warn(f"{entry!r} is taken for {found[0]}, but may be {others[0]}; write the whole path in the config")
    return found[0]


def _classes(names: Any, count: Any) -> Classes:
    if count is not None and not (str(count).isdecimal() and int(count)):
        raise ValueError(f"nc is {count!r:.80}; write the number of classes")
    if names is None:
        if count is None:
            raise ValueError("it has neither names nor nc; list the classes, as in names: [cat, dog]")
        return tuple(f"class_{number}" for number in range(int(count)))
    if isinstance(names, dict):
        if absent := [number for number in range(len(names)) if str(number) not in names]:
            raise ValueError(f"names has no class {absent[0]}; number the classes from 0, with no gap")
        names = [names[str(number)] for number in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"names is {names!r:.80}; list the classes, as in names: [cat, dog]")
    if count is not None and int(count) != len(names):
        raise ValueError(f"nc is {count}, but names has {len(names)} classes; correct one, or remove nc")
    return tuple(names)


def _are_integers(values: Any) -> bool:
    return isinstance(values, list) and all(type(value) is int for value in values)


def _keypoints(shape: Any) -> tuple[int, int] | None:
    if shape is None:
        return None
    if not (_are_integers(shape) and len(shape) == 2 and shape[0] > 0 and shape[1] in (2, 3)):
        raise ValueError(f"kpt_shape is {shape!r:.80}; write the number of keypoints and 2 or 3, as in [17, 3]")
    return shape[0], shape[1]


def _flip_pairs(partners: Any, count: int) -> FlipPairs | None:
    if not partners:
        return None
    is_order = _are_integers(partners) and sorted(partners) == list(range(count))
    if not is_order or any(partners[partner] != point for point, partner in enumerate(partners)):
        raise ValueError(
            f"flip_idx is {partners!r:.120}; for each of the {count} keypoints, list the one that it changes places "
            "with in a mirror, as in [0, 2, 1]"
        )
    return tuple((point, partner) for point, partner in enumerate(partners) if point < partner)
