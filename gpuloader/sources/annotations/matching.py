"""Lists the files of a data set, and finds one by the stem of another."""

import codecs
import os
from collections import defaultdict
from collections.abc import Iterable

from gpuloader.sources import remote
from gpuloader.sources.extensions import EXTENSIONS
from gpuloader.sources.folders.listing import Listing, list_local, list_named
from gpuloader.sources.labels.classes import composed
from gpuloader.sources.notes import Notes


def local_path(meaning: str, path: str) -> str:
    if remote.is_url(path):
        raise ValueError(f"{meaning} {path!r} is a URL, but it must be local; copy or mount the data set")
    return os.path.abspath(os.path.expanduser(path))


def files_below(
    folder: str, notes: Notes, endings: tuple[str, ...] = EXTENSIONS, members: Iterable[str] | None = None
) -> list[str]:
    """Their sorted paths from the folder, which in an archive has `members`. The notes get the other files' paths."""
    listing, root = Listing(endings, Notes()), remote.join(folder, "")
    if members is not None:
        list_named(members, listing)
    elif remote.is_url(root):
        remote.forget_listings(root)
        list_named((remote.relative(file.location, root) for file in remote.below(root)), listing)
    else:
        list_local(root, listing)
    for reason, names in listing.notes.left_out.items():
        notes.left_out.setdefault(reason, []).extend(remote.join(root, name) for name in names)
    return sorted(listing.paths(listing.images).split("\0")[1:])


def stem_of(path: str) -> str:
    """The path of a file that has an extension, without it."""
    return path.rpartition(".")[0]


def folded(name: str) -> str:
    """Names that are alike in this form are one file on Windows or macOS."""
    return composed(name).casefold()


class Stems:
    def __init__(self, files: Iterable[tuple[str, str]]) -> None:
        """Takes each file's stem and path."""
        self._files = defaultdict(list)
        for stem, path in files:
            self._files[folded(stem)].append((stem, path))

    def find(self, stem: str) -> list[str]:
        """The files with this very stem, or else those that have it in another letter case."""
        alike = self._files.get(folded(stem), ())
        return [path for own, path in alike if own == stem] or [path for _, path in alike]


def read_text(path: str) -> str:
    """Bytes that are no UTF-8 stay as they would in a file's name."""
    with open(path, "rb", buffering=0) as file:
        data = file.read()
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as PowerShell writes
        return data.decode("utf-16", "replace")
    return data.decode(errors="surrogateescape").replace("\ufeff", "")


def listed_paths(path: str) -> list[tuple[int, str]]:
    """The number and the text of each line that is neither empty nor a comment."""
    lines = enumerate((line.strip().replace("\\", "/") for line in read_text(path).splitlines()), 1)
    return [(number, line) for number, line in lines if line and not line.startswith("#")]
