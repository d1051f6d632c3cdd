"""Patterns such as "masks/*_mask.png" or "cases/*/mask.png", whose stars say which files belong together."""

import os
import re
from typing import NamedTuple

from gpuloader.sources.annotations.matching import stem_of

_IN_NAME = re.compile(r"(?P<folder>[^*]*/)(\*\*?/)*(?P<before>[^*/]*)\*(?P<after>[^*/]*?)")
_IN_FOLDER = re.compile(r"(?P<folder>[^*]*/)(?P<rest>[^*/]*\*[^*/]*(/[^*/]*\*?[^*/]*?)+?)")


class Pattern(NamedTuple):
    folder: str  # above its first star
    names: re.Pattern[str]  # of files from there, with a group for each part that tells them apart
    ending: str
    fixed: int  # how many characters of a name it gives

    def stem(self, file: str) -> str | None:
        match = (self.ending and self.names.fullmatch(file)) or self.names.fullmatch(stem_of(file))
        return "/".join(filter(None, match.groups())) if match else None


def read_pattern(path: str) -> Pattern | None:
    """A plain folder takes all files. None if its stars leave a doubt."""
    if "*" not in path or os.path.isdir(path):
        return _pattern(path, "*", True)
    if "*" in path[:-1]:
        path = path.removesuffix(".*")  # any ending
    if found := _IN_NAME.fullmatch(path):
        return _pattern(found["folder"], f"{found['before']}*{found['after']}", True)
    found = _IN_FOLDER.fullmatch(path)
    return _pattern(found["folder"], found["rest"], False) if found else None


def _pattern(folder: str, rest: str, in_subfolders: bool) -> Pattern:
    names = "(?:(.*)/)?" * in_subfolders + "([^/]+)".join(map(re.escape, rest.split("*")))
    ending = os.path.splitext(rest)[1].lower()
    return Pattern(folder, re.compile(names, re.IGNORECASE | re.DOTALL), ending, len(rest.replace("*", "")))
