"""A source from annotations in Pascal VOC's format."""

import os
from array import array

import numpy as np

from gpuloader.core.annotations import Coordinates
from gpuloader.core.ragged import Ragged, owners_of, starts_of
from gpuloader.core.targets import BOXES, PER_OBJECT, Targets
from gpuloader.sources.annotations.matching import Stems, folded, stem_of
from gpuloader.sources.annotations.table import AnnotatedTable
from gpuloader.sources.annotations.voc_layout import Layout, choose, find_layout
from gpuloader.sources.annotations.voc_xml import line_of_object, read_annotation
from gpuloader.sources.column import quoted
from gpuloader.sources.extensions import is_image_name
from gpuloader.sources.files import pack_names
from gpuloader.sources.labels import spelling
from gpuloader.sources.labels.classes import Classes, found_classes, number_names
from gpuloader.sources.notes import Notes


def list_voc(root: str, image_set: str | None, classes: Classes | None) -> AnnotatedTable:
    notes = Notes()
    layout = find_layout(root, notes)
    notes.understood += [f"annotations: the .xml files in {layout.xml_folder}", f"images: in {layout.image_folder}"]
    chosen = choose(layout, image_set, notes)
    filenames, names, counts = [], list[str](), []
    corners, flags, sizes, spelled = array("f"), array("b"), array("q"), dict[str, str]()
    for xml in chosen:
        annotation = read_annotation(layout.xml_folder + xml)
        filenames.append(annotation.filename)
        names += [spelled.setdefault(name, name) for name in annotation.names]  # one string for each class
        counts.append(len(annotation.names))
        corners.extend(annotation.corners)
        flags.extend(annotation.difficult)
        sizes.extend(annotation.size)
    starts = starts_of(counts)

    def where(place: int) -> str:
        row = owners_of(starts)[place]
        path = layout.xml_folder + chosen[row]
        return f"{path}, line {line_of_object(path, place - starts[row])}: the object"

    if not classes:
        classes = _all_classes(layout, chosen, list(spelled), notes)
    if not names:
        notes.warn("no annotation has an <object>; see that these are the right files")
    fields = {
        "boxes": Coordinates(np.array(corners, np.float32).reshape(-1, 4), starts, np.array(sizes).reshape(-1, 2)),
        "labels": Ragged(number_names(names, classes, where) if names else np.empty(0, np.int64), starts),
        "difficult": Ragged(np.array(flags, bool), starts),
    }
    images = _images(layout, chosen, filenames, notes)
    if image_set is None and (bare := sorted(set(layout.images).difference(images))):
        notes.left_out["it has no annotation"] = [layout.image_folder + name for name in bare]
        notes.warn(
            f"{len(bare):,} images, such as {bare[0]!r}, have no .xml file and are left out; give them one with no "
            "<object>, or pass image_set="
        )
    description = f"voc({root!r}{f', {image_set!r}' * (image_set is not None)})"
    paths = pack_names(layout.image_folder, "\0" + "\0".join(images))
    targets = Targets({"boxes": BOXES, "labels": PER_OBJECT, "difficult": PER_OBJECT})
    table = AnnotatedTable(description, *paths, None, classes, fields, notes, targets)
    table.folder = layout.image_folder
    return table


def _all_classes(layout: Layout, chosen: list[str], names: list[str], notes: Notes) -> Classes:
    """Also of the annotations outside the image set, so that all sets of a root get the same numbers."""
    found = set(names)
    for xml in sorted(set(layout.xmls).difference(chosen)):
        try:
            found.update(read_annotation(layout.xml_folder + xml).names)
        except ValueError as error:
            raise ValueError(f"{error}. It is read only to number the classes, which classes= would spare") from None
    classes = found_classes(sorted(found))
    for twins in spelling.twins(classes):
        first, second = (_first_with(layout, name) for name in twins)
        raise ValueError(f"{first} and {second} are nearly the same class; {spelling.ADVICE}")
    notes.understood.append(f"labels: the sorted names of the objects in all {len(layout.xmls):,} annotations")
    return classes


def _first_with(layout: Layout, name: str) -> str:
    for path in (layout.xml_folder + xml for xml in layout.xmls):
        if name in (names := read_annotation(path).names):
            return f"{name!r} ({path}, line {line_of_object(path, names.index(name))})"
    return repr(name)


def _images(layout: Layout, chosen: list[str], filenames: list[str], notes: Notes) -> list[str]:
    """The annotation's own name counts first, as in torchvision, since <filename> goes stale when files are renamed."""
    stems, owners = Stems((stem_of(image), image) for image in layout.images), dict[str, str]()
    images, missing, renamed, rivals = [], [], 0, []

    def find(name: str, filename: str) -> list[str]:
        found = stems.find(name) or (stems.find(stem_of(name)) if is_image_name(name) else [])
        return [image for image in found if folded(os.path.basename(image)) == folded(filename)] or found

    for xml, written in zip(chosen, filenames, strict=True):
        filename = os.path.basename(written.replace("\\", "/"))
        own = find(stem_of(xml), filename)
        named = find(os.path.join(os.path.dirname(xml), filename), filename) if filename else []
        if not (found := own or named):
            missing.append(xml)
            continue
        if len(found) > 1:
            raise ValueError(f"{layout.xml_folder}{xml} may be of {quoted(found)}; name one in its <filename>")
        if (owner := owners.setdefault(found[0], xml)) != xml:
            raise ValueError(
                f"{owner!r} and {xml!r} in {layout.xml_folder} are both of the image {found[0]!r}; remove one, or "
                "correct its <filename>"
            )
        images += found
        renamed += not own
        rivals += [(xml, found[0], named[0])] if named and found[0] not in named else []
    if missing:
        raise FileNotFoundError(
            f"{len(missing):,} annotations in {layout.xml_folder} have no image in {layout.image_folder}, by their "
            f"name or their <filename>: {quoted(missing, 5)}; add the images, remove these, or pass an image_set= "
            "without them"
        )
    if renamed:
        notes.understood.append(f"{renamed:,} annotations are matched by <filename>, as no image has their own name")
    annotated = {folded(stem_of(xml)) for xml in layout.xmls} if rivals else set()
    if doubts := [rival for rival in rivals if folded(stem_of(rival[2])) not in annotated]:
        xml, taken, other = doubts[0]
        notes.warn(
            f"{xml!r} is taken to be of {taken!r}, but its <filename> is {other!r}, which has no annotation; correct "
            f"one of the names{f'. So it is with {len(doubts) - 1:,} more' * (len(doubts) > 1)}"
        )
    return images
