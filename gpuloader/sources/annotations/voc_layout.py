"""Finds the annotations, the images and the image sets below a VOC root."""

import os
import re
from typing import NamedTuple

from gpuloader.sources.annotations.matching import Stems, files_below, folded, listed_paths, local_path, stem_of
from gpuloader.sources.column import quoted
from gpuloader.sources.extensions import EXTENSIONS, LISTED_EXTENSIONS
from gpuloader.sources.folders.listing import scan
from gpuloader.sources.notes import Notes

_ANNOTATIONS = re.compile(r"(?:[^/]+/)*?annotations/", re.IGNORECASE)
_IMAGE_FOLDERS = "jpegimages/", "images/"
_FLAGGED = re.compile(r"(.+?)\s+([-+]?1|0)")
_VALIDATION = "val", "valid", "validation"


class Layout(NamedTuple):
    """The folders are absolute and end with a slash. The files count from their folder."""

    base: str  # which holds ImageSets
    xml_folder: str
    xmls: list[str]
    image_folder: str
    images: list[str]


def find_layout(given: str, notes: Notes) -> Layout:
    root = os.path.join(local_path("voc's root", given), "")
    if not os.path.isdir(root):
        raise FileNotFoundError(f"voc's root {given!r} is no folder; pass the one with Annotations and JPEGImages")
    files = files_below(root, Notes(), (*LISTED_EXTENSIONS, ".xml"))
    xmls = [name for name in files if name.lower().endswith(".xml")]
    images = [name for name in files if not name.lower().endswith(".xml")]
    if not xmls or not images:
        raise FileNotFoundError(
            f"no {'images' if xmls else '.xml files'} in {given!r} or its subfolders; pass the folder that holds both "
            "the annotations and the images"
        )
    xml_folder = _xml_folder(given, xmls, images)
    base = os.path.join(os.path.dirname(xml_folder.rstrip("/")), "")
    image_folder = _image_folder(given, base, xml_folder, images)
    if strays := [root + name for name in xmls if not name.startswith(xml_folder)]:
        notes.left_out[f"it lies outside {xml_folder}"] = strays
        notes.warn(f"{len(strays):,} .xml files, such as {strays[0]!r}, are left out; move them into {xml_folder}")
    return Layout(
        root + base, root + xml_folder, _inside(xml_folder, xmls), root + image_folder, _inside(image_folder, images)
    )


def _inside(folder: str, paths: list[str]) -> list[str]:
    return [path[len(folder) :] for path in paths if path.startswith(folder)]


def _tops(paths: list[str]) -> list[str]:
    """The first folder of each, which is empty for a file that lies in none."""
    return sorted({path[: path.find("/") + 1] for path in paths})


def _xml_folder(given: str, xmls: list[str], images: list[str]) -> str:
    homes = sorted({match[0] for match in map(_ANNOTATIONS.match, xmls) if match})
    homes = [home for home in homes if home.count("/") == 1] or homes
    if len(homes) > 1:
        raise ValueError(
            f"{given!r} holds several data sets, with {quoted(homes, 6)}; pass the folder of one as the root, and "
            "join them with gl.concat"
        )
    tops = _tops(xmls)
    return homes[0] if homes else tops[0] if len(tops) == 1 and not _inside(tops[0], images) else ""


def _image_folder(given: str, base: str, xml_folder: str, images: list[str]) -> str:
    tops = _tops(_inside(base, images))
    usual = [base + top for name in _IMAGE_FOLDERS for top in tops if top.lower() == name]
    if not xml_folder:
        return ""
    if usual or _inside(xml_folder, images):
        return usual[0] if usual else xml_folder
    if len(tops) != 1:
        raise ValueError(
            f"{given!r} has no JPEGImages beside {xml_folder}{f', but images in {quoted(tops, 6)}' * bool(tops)}; "
            "give the folder of the images that name, or link to it"
        )
    return base + tops[0]


def choose(layout: Layout, image_set: str | None, notes: Notes) -> list[str]:
    """The annotations that make the samples, in their order."""
    folders = {folded(top[:-1]): top for top in _tops(layout.xmls) if top}
    if image_set is None:
        if "train" in folders and not folders.keys().isdisjoint([*_VALIDATION, "test"]):
            notes.warn(f"{quoted(folders)} look like splits, and all are read; pass one as image_set=")
        return layout.xmls
    main, name = _child(_child(layout.base, "ImageSets"), "Main"), image_set.removesuffix(".txt")
    paths = [_child(main, f"{name}.txt"), _child(layout.base, f"{name}.txt")]
    if "/" in image_set or name != image_set:
        own = local_path("voc's image_set", image_set)
        paths = [own, *paths, os.path.join(os.path.dirname(main), f"{name}.txt")]
    if path := next(filter(os.path.isfile, paths), None):
        return _listed(layout, path, notes)
    for spelling in (folded(name), *_VALIDATION * (folded(name) in _VALIDATION)):
        if folder := folders.get(spelling):  # as Roboflow exports its splits
            notes.understood.append(f"image set: the subfolder {folder}")
            return [xml for xml in layout.xmls if xml.startswith(folder)]
    sets = [stem_of(file) for file in scan(main)[1] if file.endswith(".txt")] if os.path.isdir(main) else []
    known = quoted(sorted([*sets, *folders], key=lambda each: ("_" in each, each)), 8)
    raise FileNotFoundError(
        f"voc's image_set {image_set!r} is no file, and no list in {main}; pass {f'one of {known}, ' * bool(known)}"
        "the path of a list, or None for all annotations"
    )


def _child(folder: str, name: str) -> str:
    """In any letter case."""
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    alike = [own for own in names if folded(own) == folded(name)]
    return os.path.join(folder, alike[0] if alike and name not in alike else name)


def _listed(layout: Layout, path: str, notes: Notes) -> list[str]:
    stems, chosen, missing, absent = Stems((stem_of(xml), xml) for xml in layout.xmls), [], [], []

    def find(name: str) -> list[str]:
        bare = stem_of(name) if name.lower().endswith((*EXTENSIONS, ".xml")) else name
        return stems.find(name) or stems.find(bare) or stems.find(os.path.basename(bare))

    for number, line in listed_paths(path):
        found = find(line)
        if not found and (flagged := _FLAGGED.fullmatch(line)):
            if flagged[2] == "-1":
                absent.append(flagged[1])
                continue
            found = find(flagged[1])
        if len(found) > 1:
            raise ValueError(f"{path}, line {number}: {line!r:.80} may be {quoted(found)}; spell it as one of them")
        chosen += found
        missing += [(number, line)] * (not found)
    if missing:
        raise FileNotFoundError(
            f"{path}, line {missing[0][0]}: {missing[0][1]!r:.80} has no .xml file in {layout.xml_folder}; add it, or "
            f"remove the line{f'. Nor have {len(missing) - 1:,} more' * (len(missing) > 1)}"
        )
    if not chosen:
        raise ValueError(f"{path} lists no image{' without -1' * bool(absent)}; pass another image_set")
    if absent:
        notes.left_out[f"{os.path.basename(path)} marks it with -1, as not showing the class"] = absent
    if repeats := len(chosen) - len(set(chosen)):
        notes.warn(f"{repeats:,} lines of {path} repeat an image, which then comes as often; remove them if unwanted")
    notes.understood.append(f"image set: {path}, with {len(chosen):,} of the {len(layout.xmls):,} annotations")
    return chosen
