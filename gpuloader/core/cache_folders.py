"""Where the cache lies: in the usual folder, or in a temporary one if that cannot be written."""

import os
import tempfile
from pathlib import Path

from gpuloader.core.machine_error import MachineError, unless_shortage

VARIABLE = "GPULOADER_CACHE"

_temporaries: dict[Path, tempfile.TemporaryDirectory[str]] = {}  # by the folder that each stands in for


def usual() -> Path:
    default = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "gpuloader")
    return Path(os.path.expanduser(os.environ.get(VARIABLE) or default))


def temporary() -> Path:
    """It lasts as long as this process."""
    with unless_shortage():
        if (wanted := usual()) not in _temporaries:  # of several threads' folders, the first counts
            _temporaries.setdefault(
                wanted, tempfile.TemporaryDirectory(prefix="gpuloader-", ignore_cleanup_errors=True)
            )
        (path := Path(_temporaries[wanted].name)).mkdir(0o700, exist_ok=True)
        return path
    raise none_is_writable()


def in_use() -> list[Path]:
    stand_in = _temporaries.get(wanted := usual())
    return [wanted, Path(stand_in.name)] if stand_in else [wanted]


def none_is_writable() -> MachineError:
    return MachineError(
        f"neither the cache in {usual()} nor a temporary folder can be written; "
        f"set {VARIABLE} to a writable folder on a disk with free space"
    )
