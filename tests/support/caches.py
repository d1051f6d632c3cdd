"""Small entries for the cache, and faults of the machine that it lies on."""

import errno
import os
import signal
import traceback
import warnings

from gpuloader.core import cache, file_store

SIZE, PATIENCE = 10_000, 20


def content(key, size=SIZE):
    return (f"{key};".encode() * size)[:size]


def opened(key, writes=None, size=SIZE, midway=lambda: None):
    def write(target):
        if writes is not None:
            writes.append(key)
        target.write((data := content(key, size))[: size // 2])
        target.flush()
        midway()
        target.write(data[size // 2 :])

    return cache.open_shard(key, size, write)


def read(*arguments, **options):
    with opened(*arguments, **options) as file:
        return file.read()


def names(folder):
    return sorted(os.listdir(folder))


def leftovers(root):
    return names(root / "locks") + names(root / "partial")


def fork(function):
    """The child's id. It ends with status 0 if the function returns, and never outlives the tests' patience."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the threads of other tests' libraries
        if child := os.fork():
            return child
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(PATIENCE)
        function()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def status(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def small_disk(monkeypatch, root, room):
    """Like a quota, it shows only when a write fails."""
    write = file_store.Target.write

    def limited(target, data):
        files = [*root.glob("shards/*"), *root.glob("partial/*")]
        if sum(path.stat().st_size for path in files) + len(data) > room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(target, data)

    monkeypatch.setattr(file_store.Target, "write", limited)
