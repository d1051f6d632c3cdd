"""Which of a tar's members make one sample.

A sample's key ends at the first dot of the file name, as in WebDataset. Only where that leaves a sample without an
image may the key have dots, as in leaf.0.jpg and leaf.0.cls.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from gpuloader.sources.notes import Notes
from gpuloader.sources.shards.tar_members import Member


class Sample(NamedTuple):
    key: str  # damage has none
    members: dict[str, Member]  # by extension, in lower case

    def image(self, extensions: Sequence[str]) -> str | None:
        return next((name for name in extensions if name in self.members), None)


def samples(members: list[Member], images: Sequence[str], labels: Collection[str], notes: Notes) -> list[Sample]:
    """`images` and `labels` are the extensions that those may have."""
    keyed = []
    for member in members:
        folder, slash, name = member.path.rpartition("/")
        stem, dot, _ = name.partition(".")
        if not member.path or (stem and dot and "__MACOSX" not in folder.split("/")):
            keyed.append((folder + slash + stem, member))
        else:
            notes.leave_out(member.path, "a hidden file" if dot else "a member without an extension, in no sample")
    found = _grouped(keyed)
    without_image = defaultdict(list)
    with_image = {sample.key for sample in found if sample.image(images)}
    # Where a.seg.png goes with a.jpg, a lone b.seg.png is no sample either.
    companions = {name for sample in found if sample.key in with_image for name in sample.members if "." in name}
    companions -= {name for name in companions for each in labels if f"{name.rpartition('.')[0]}.{each}" in companions}
    for key, member in keyed:
        if key and key not in with_image and member.path[len(key) + 1 :].lower() not in companions:
            without_image[key].append(member.path)
    keys = {path: new for key, paths in without_image.items() for path, new in _dotted(key, paths, images, labels)}
    if not keys:
        return found
    notes.understood.append("samples: where names have dots before the extension, those are part of the key")
    return _grouped([(keys.get(member.path, key), member) for key, member in keyed])


def _grouped(keyed: list[tuple[str, Member]]) -> list[Sample]:
    """By key, not by adjacency, since tar packs a folder in any order."""
    found: list[Sample] = []
    latest: dict[str, Sample] = {}
    for key, member in keyed:
        extension = member.path[len(key) + 1 :].lower()
        if key not in latest or extension in latest[key].members:
            latest[key] = Sample(key, {})
            found.append(latest[key])
        latest[key].members[extension] = member
    return found


def _dotted(key: str, paths: list[str], images: Sequence[str], labels: Collection[str]) -> Iterator[tuple[str, str]]:
    """A longer key for each path, or nothing if that is in doubt."""

    def stems(extensions: Collection[str]) -> set[str]:
        endings = [f".{extension}" for extension in extensions]
        return {path[: -len(ending)] for path in paths for ending in endings if path.lower().endswith(ending)}

    def owner(path: str, candidates: set[str]) -> str | None:
        while len(path := path.rpartition(".")[0]) > len(key):
            if path in candidates:
                return path
        return None

    pictured, labelled = stems(images), stems(labels)
    # leaf.0.seg.png belongs to leaf.0.jpg, unless it has a label of its own.
    keys = {stem for stem in pictured if stem in labelled or not owner(stem, pictured)}
    shared = {path.rpartition(".")[0] for path in paths if not owner(path, keys)} | labelled - keys
    # a.cls may be the label of a.left.jpg and a.right.jpg, which then are no samples of their own.
    doubt = any(stem not in labelled and (key in shared or owner(stem, shared)) for stem in keys)
    if keys and not doubt:
        yield from ((path, owner(path, keys) or path.rpartition(".")[0]) for path in paths)


def note_spare_images(
    found: list[Sample], images: Sequence[str], used: Collection[str], labels: Collection[str], notes: Notes
) -> None:
    """One that most samples have is a mask or another view. Any other may be a sample that the dots hide."""
    endings, spare = tuple(f".{name}" for name in images), defaultdict(list)
    own_label = set()
    for sample in found:
        if len(sample.members) > 1 and (image := sample.image(images)):
            for name, member in sample.members.items():
                if name != image and name not in used and f".{name}".endswith(endings):
                    spare[name].append(member.path)
                    if "." in name and any(f"{name.rpartition('.')[0]}.{each}" in sample.members for each in labels):
                        own_label.add(name)
    doubtful = Counter[str]()
    for name, paths in spare.items():
        if 2 * len(paths) > len(found) and name not in own_label and not name[0].isdigit():
            notes.leave_out(f"*.{name} ({len(paths):,})", "a further image of a sample, which image= can choose")
            continue
        doubtful[name] = len(paths)
        for path in paths:
            notes.leave_out(path, "an image whose name agrees with another's up to a dot")
    if doubtful:
        name = next(iter(doubtful))
        notes.warn(
            f"{doubtful.total():,} images such as {spare[name][0]} are left out, since a name that agrees with "
            f"another's up to a dot belongs to that sample; read them with image={name!r} or fields=, or if they are "
            "samples of their own, give them other names before the first dot"
        )
