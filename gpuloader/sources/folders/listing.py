"""Finds the images below a folder, in the order of torchvision's ImageFolder, and accounts for the other files."""

import errno
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gpuloader.sources.column import quoted
from gpuloader.sources.notes import Notes

# What archivers, file servers and file systems leave behind.
_SYSTEM_FOLDERS = (
    *("__MACOSX", "__pycache__", "lost+found", "$RECYCLE.BIN", "System Volume Information"),
    *("@eaDir", "#recycle", "#snapshot", "@Recycle", "@Recently-Snapshot"),
)
_NO_IMAGES = (
    *(".txt", ".md", ".rst", ".pdf", ".html", ".log", ".ini", ".db", ".cfg", ".toml", ".yaml", ".yml", ".url"),
    *(".json", ".jsonl", ".xml", ".xmp", ".csv", ".tsv", ".xlsx", ".parquet", ".mat", ".pkl", ".cls", ".caption"),
    *(".py", ".sh", ".ipynb", ".cache", ".zip", ".tar", ".tgz", ".gz", ".lst", ".list", ".names"),
    *("readme", "license", "licence", "copying", "notice"),
)
NO_IMAGE, UNKNOWN_ENDING = "not an image", "its name does not end as an image's does"
HIDDEN = "a hidden or system folder"


@dataclass
class Listing:
    """Paths count from the root, whose own is empty."""

    extensions: tuple[str, ...]
    notes: Notes
    top: list[str] = field(default_factory=list)  # the root's subfolders, sorted
    # Each folder's image names as one text with a zero before each, since there may be millions.
    images: dict[str, str] = field(default_factory=dict)

    def add(self, folder: str, files: Iterable[str]) -> None:
        images = []
        for name in sorted(files):
            if name.lower().endswith(self.extensions) and not name.startswith("._"):
                images.append(name)
            else:
                usual = name.startswith(".") or name.lower().endswith(_NO_IMAGES)
                self.notes.leave_out(os.path.join(folder, name), NO_IMAGE if usual else UNKNOWN_ENDING)
        if images:
            self.images[folder] = "\0" + "\0".join(images)

    def folders(self) -> list[str]:
        """That hold images, class by class."""
        return sorted(self.images, key=lambda folder: (folder.partition("/")[0], folder))

    def paths(self, folders: Iterable[str]) -> str:
        """With a zero before each."""
        joined = ""
        for folder in folders:  # grows in place, where join would first hold all the parts
            joined += self.images[folder].replace("\0", "\0" + os.path.join(folder, ""))
        return joined

    def others(self) -> list[str]:
        return [*self.notes.left_out.get(NO_IMAGE, ()), *self.notes.left_out.get(UNKNOWN_ENDING, ())]

    def unknown_endings(self) -> str:
        """For a message, or empty."""
        if not (files := self.notes.left_out.get(UNKNOWN_ENDING)):
            return ""
        endings = [ending for ending, _ in Counter(os.path.splitext(name)[1].lower() for name in files).most_common()]
        usual = next(filter(None, endings), "")  # the empty one would take every file
        return (
            f"{len(files):,} files that end in {quoted(endings, 5)}, such as {files[0]!r}, are left out; if they are "
            f"images, pass extensions=[{usual!r}]. HEIC and some other formats also need their Pillow plugin"
        )


def list_local(root: str, listing: Listing) -> None:
    """`root` ends with a slash."""
    for folder, subfolders, files in _walk(root, "", (), listing.notes):
        listing.top = listing.top if folder else subfolders
        listing.add(folder, files)


def list_named(paths: Iterable[str], listing: Listing) -> None:
    """From the files of a store or an archive."""
    files = defaultdict(list)
    for path in paths:
        folder, _, name = path.rpartition("/")
        files[folder].append(name)
    hidden = set()
    for folder in sorted(files):
        parts = folder.split("/")
        if depth := next((depth for depth, name in enumerate(parts, 1) if not is_listed(name)), 0):
            hidden.add("/".join(parts[:depth]))
        else:
            listing.add(folder, files[folder])
    for folder in sorted(hidden):
        listing.notes.leave_out(f"{folder}/", HIDDEN)
    listing.top = sorted({folder.partition("/")[0] for folder in listing.images} - {""})


def is_listed(folder: str) -> bool:
    return not folder.startswith(".") and folder not in _SYSTEM_FOLDERS


def scan(path: str) -> tuple[list[str], list[str]]:
    """The subfolders, sorted, and the files of one folder."""
    folders: list[str] = []
    files: list[str] = []
    with os.scandir(path) as entries:
        for entry in entries:
            (folders if _is_folder(entry) else files).append(entry.name)
    return sorted(folders), files


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError as error:
        if error.errno != errno.ELOOP:  # a link to itself
            raise
        return False


def _walk(
    root: str, folder: str, parents: tuple[tuple[int, int], ...], notes: Notes
) -> Iterator[tuple[str, list[str], list[str]]]:
    status = os.stat(root + folder)
    if (identity := (status.st_dev, status.st_ino)) in parents:
        notes.leave_out(f"{folder}/", "a link back to a folder above it")
        return
    subfolders, files = scan(root + folder)
    yield folder, list(filter(is_listed, subfolders)), files
    for name in subfolders:
        if is_listed(name):
            yield from _walk(root, os.path.join(folder, name), (*parents, identity), notes)
        else:
            notes.leave_out(os.path.join(folder, name, ""), HIDDEN)
