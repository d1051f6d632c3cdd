"""The limits of this process's control groups and their parents, in versions 2 and 1."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

ROOT, OWN = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def core_limits() -> list[float]:
    return [quota / period for quota, period in _limits("cpu", "cpu.max", ("cpu.cfs_quota_us", "cpu.cfs_period_us"))]


def memory_limits() -> list[int]:
    return [size for (size,) in _limits("memory", "memory.max", ("memory.limit_in_bytes",))]


def _limits(controller: str, file: str, old_files: tuple[str, ...]) -> Iterator[list[int]]:
    for line in OWN.read_text().splitlines() if OWN.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        own, names = Path(path.lstrip("/")), old_files if controllers else (file,)
        for group in own, *own.parents:
            # An absent file, "max" and -1 all mean no limit.
            with contextlib.suppress(OSError, ValueError):
                text = " ".join((ROOT / controllers / group / name).read_text() for name in names)
                if (numbers := list(map(int, text.split()))) and numbers[0] > 0:
                    yield numbers
