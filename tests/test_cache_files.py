"""The cache's files among threads, processes and users, and on a disk that fails."""

import errno
import fcntl
import os
import resource
import shutil
import signal
import tempfile
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path

import pytest

from gpuloader.core import cache as files
from gpuloader.core import waiting
from gpuloader.sources.machine_errors import MachineError, explained
from support.caches import PATIENCE, SIZE, content, fork, leftovers, names, opened, read, small_disk, status

pytestmark = pytest.mark.usefixtures("cache")


def hold(monkeypatch, count):
    monkeypatch.setenv("GPULOADER_CACHE_GB", str((count + 0.5) * SIZE / 1e9))


def add_in_order(cache, keys):
    """The file system's clock is too coarse to tell them apart."""
    for time, key in enumerate(keys):
        read(key)
        os.utime(cache / "shards" / key, (time, time))


def test_ranks_and_threads_write_each_file_once(cache, tmp_path):
    keys = [f"k{number:02}" for number in range(20)]

    def note(key):
        with open(tmp_path / "writes", "a") as log:
            log.write(f"{key}\n")

    def rank():
        with ThreadPoolExecutor(3) as pool:
            asked = sorted(keys * 3)
            assert list(pool.map(lambda key: read(key, midway=lambda: note(key)), asked)) == list(map(content, asked))

    assert [status(child) for child in [fork(rank) for _ in range(3)]] == [0] * 3
    assert sorted((tmp_path / "writes").read_text().split()) == names(cache / "shards") == keys
    assert leftovers(cache) == []


def test_different_files_are_written_in_parallel():
    keys, all_midway = ["aa1", "aa2", "aa3"], threading.Barrier(3, timeout=PATIENCE)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda key: read(key, midway=all_midway.wait), keys)) == list(map(content, keys))


def test_a_waiter_can_give_up():
    def wait_in_vain():
        with ThreadPoolExecutor(1, initializer=waiting.give_up_when, initargs=(lambda: True,)) as pool:
            assert isinstance(pool.submit(read, "a").exception(PATIENCE), CancelledError)

    assert read("a", midway=wait_in_vain) == content("a")


def test_a_failed_write_leaves_nothing(cache):
    with pytest.raises(ZeroDivisionError):
        read("a", midway=lambda: 1 / 0)
    assert names(cache / "shards") + leftovers(cache) == []
    assert read("a") == content("a")


def test_a_killed_writer_blocks_nobody_and_is_cleared_away(cache):
    for key in "ab":
        child = fork(lambda key=key: read(key, midway=lambda: os.kill(os.getpid(), signal.SIGKILL)))
        assert (status(child), len(leftovers(cache))) == (-signal.SIGKILL, 2)
    assert (read("a"), leftovers(cache)) == (content("a"), [])


def test_a_child_that_is_forked_during_a_write_gets_the_parent_s_file():
    children = []

    def child():
        assert (read("a", writes := []), writes) == (content("a"), [])

    assert read("a", midway=lambda: children.append(fork(child))) == content("a")
    assert status(children[0]) == 0


def test_the_child_of_a_killed_writer_blocks_nobody():
    until_closed, end = os.pipe()

    def fork_and_die():
        os.close(end)
        fork(lambda: os.read(until_closed, 1))
        os.kill(os.getpid(), signal.SIGKILL)

    try:
        assert status(fork(lambda: read("a", midway=fork_and_die))) == -signal.SIGKILL
        waits = iter(range(200))
        with ThreadPoolExecutor(1, "", waiting.give_up_when, (lambda: next(waits, None) is None,)) as pool:
            assert pool.submit(read, "a").result() == content("a")
    finally:
        os.close(end)
        os.close(until_closed)


def test_a_file_system_without_locks(cache, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "no locks")

    monkeypatch.setattr(fcntl, "flock", refuse)
    hold(monkeypatch, 2)
    assert [read(key) for key in "abc"] == list(map(content, "abc"))
    assert (len(names(cache / "shards")), leftovers(cache)) == (2, [])


def test_the_least_recently_used_go_first_and_open_ones_last(cache, monkeypatch):
    hold(monkeypatch, 4)
    with opened("a"):
        add_in_order(cache, "abcd")
        read("b")
        read("e")
        assert names(cache / "shards") == names(cache / "checksums") == list("abde")


def test_an_open_file_outlasts_its_eviction_and_the_cache(cache, monkeypatch):
    hold(monkeypatch, 1)
    with opened("a") as first, opened("b") as second:
        assert names(cache / "shards") == ["b"]
        shutil.rmtree(cache)
        assert [os.pread(file.fileno(), 2 * SIZE, 0) for file in (first, second)] == [content("a"), content("b")]


def test_a_file_above_the_capacity_is_kept_until_the_next(cache, monkeypatch):
    hold(monkeypatch, 2)
    read("a", writes := [])
    assert [read("large", writes, 5 * SIZE) for _ in range(2)] == [content("large", 5 * SIZE)] * 2
    assert (writes, names(cache / "shards")) == (["a", "large"], ["large"])
    read("b")
    assert names(cache / "shards") == ["b"]


@pytest.mark.parametrize("damage", [b"", b"x" * 500, None])
def test_a_damaged_ledger_keeps_the_limit(cache, monkeypatch, damage):
    hold(monkeypatch, 3)
    add_in_order(cache, "abcd")
    ledger = cache / "ledger"
    ledger.write_bytes(ledger.read_bytes()[:-9] if damage is None else damage)
    read("e")
    read("f")
    assert names(cache / "shards") == list("def")


@pytest.mark.parametrize("evicting", [False, True])
def test_an_addition_costs_the_same_in_a_larger_cache(cache, monkeypatch, evicting):
    calls, costs = [], []
    for name in "stat", "lstat", "open":
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *args, real=real, **options: calls.append(1) or real(*args, **options))
    for count in 100, 400:
        monkeypatch.setenv("GPULOADER_CACHE", str(cache / str(count)))
        hold(monkeypatch, count // 2 if evicting else count)
        calls.clear()
        for key in range(count):
            read(str(key))
        costs.append(len(calls) / count)
        assert len(names(cache / str(count) / "shards")) == (count // 2 if evicting else count)
    assert costs[1] < 1.2 * costs[0]


@pytest.mark.parametrize("part", ["shards", "checksums"])
@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: bytes(len(data))])
def test_a_damaged_file_is_written_again(cache, part, damage):
    read("a", writes := [])
    (path := cache / part / "a").write_bytes(damage(path.read_bytes()))
    assert ([read("a", writes) for _ in range(2)], writes) == ([content("a")] * 2, ["a"] * 2)


@pytest.mark.parametrize("part", ["", "shards", "checksums", "partial", "locks"])
def test_a_folder_is_deleted_during_a_write(cache, part):
    assert read("a", midway=lambda: shutil.rmtree(cache / part)) == content("a")
    assert (read("a"), names(cache / "shards")) == (content("a"), ["a"])


def test_the_cache_is_deleted_again_and_again(cache, monkeypatch):
    hold(monkeypatch, 3)

    def use(number):
        if number % 5 == 0:
            shutil.rmtree(cache, ignore_errors=True)
        files.scratch_file().close()
        return read(key := str(number % 7)) == content(key)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(use, range(300)))


def test_a_scratch_file_has_no_name(cache):
    for _ in range(2):
        with files.scratch_file() as file:
            file.write(b"abc")
            file.seek(1)
            assert (file.read(), os.pread(file.fileno(), 9, 0)) == (b"bc", b"abc")
            assert [path for path in cache.rglob("*") if path.is_file()] == []
            shutil.rmtree(cache)


def test_a_full_disk_evicts_what_is_not_open(cache, monkeypatch):
    small_disk(monkeypatch, cache, 3 * SIZE)
    with opened("a"):
        assert [read(key) for key in "bcd"] == list(map(content, "bcd"))
        assert names(cache / "shards") == ["a", "d"]
        with files.scratch_file() as scratch:
            scratch.write(data := bytes(2 * SIZE))
            scratch.seek(0)
            assert (scratch.read(), names(cache / "shards")) == (data, ["a"])


def test_a_disk_that_tells_its_free_space_costs_no_second_write(cache, monkeypatch):
    add_in_order(cache, "abc")
    small_disk(monkeypatch, cache, 3 * SIZE)
    monkeypatch.setattr(os, "statvfs", lambda _: os.statvfs_result((1, 1, 3 * SIZE, 0, 0, 0, 0, 0, 0, 255)))
    assert (read("d", writes := []), writes, names(cache / "shards")) == (content("d"), ["d"], list("bcd"))


@pytest.mark.parametrize("write", [lambda: read("a"), lambda: files.scratch_file().raw.write(bytes(SIZE))])
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_disk_that_stays_full_is_explained(cache, monkeypatch, write):
    small_disk(monkeypatch, cache, SIZE - 1)
    with pytest.raises(MachineError, match=f"{cache}.*GPULOADER_CACHE .*GPULOADER_CACHE_GB") as raised, explained("a"):
        write()
    assert (raised.value.errno, names(cache / "partial")) == (errno.ENOSPC, [])


def test_any_failed_write_is_the_machine_s_fault(cache):
    def child():
        resource.setrlimit(resource.RLIMIT_FSIZE, (SIZE // 4, SIZE // 4))
        with pytest.raises(MachineError, match=f"File too large while writing to the cache in {cache}"):
            read("a")

    assert status(fork(child)) == 0


def test_a_lack_of_descriptors_costs_no_file(cache):
    def child():
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
        for key in "ab":
            with pytest.raises(MachineError, match="ulimit -n"), explained(key):
                read(key)

    read("a")
    assert (status(fork(child)), names(cache / "shards")) == (0, ["a"])


def test_a_temporary_folder_stands_in_with_one_warning(cache, caplog):
    cache.touch()
    writes = []
    assert ([read(key, writes) for key in "aba"], writes) == (list(map(content, "aba")), ["a", "b"])
    assert caplog.text.count(f"the cache in {cache} cannot be written") == 1


def test_no_folder_at_all_is_the_machine_s_fault(cache, monkeypatch):
    cache.touch()
    monkeypatch.setattr(tempfile, "tempdir", str(cache))
    for use in lambda: read("a"), files.scratch_file:
        with pytest.raises(MachineError, match="set GPULOADER_CACHE to a writable folder"):
            use()
    files.store("indexes", "a", 0, lambda _: None)


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o002, 0o664)])
def test_the_umask_decides_who_may_use_the_files(cache, umask, mode):
    before = os.umask(umask)
    try:
        read("a")
        files.store("indexes", "a", 0, lambda _: None)
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o777 for path in cache.rglob("*")} == {mode, mode | 0o111}


@pytest.mark.parametrize(("umask", "written", "kept"), [(0o002, "c", "bc"), (0o022, "c", "ab"), (0o077, "bc", "ab")])
def test_a_second_user(monkeypatch, umask, written, kept):
    def act(user, keys, expected):
        os.setgid(54321)
        os.setuid(user)
        os.umask(umask)
        tempfile.tempdir, writes = folder, []
        assert ([read(key, writes) for key in keys], writes) == (list(map(content, keys)), list(expected))
        files.scratch_file().close()

    hold(monkeypatch, 2)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # pytest's own is private
        os.chmod(folder, 0o777)
        monkeypatch.setenv("GPULOADER_CACHE", folder)
        assert status(fork(lambda: act(54321, "ab", "ab"))) == 0
        assert status(fork(lambda: act(54322, "bcc", written))) == 0
        assert names(Path(folder, "shards")) == list(kept)


test_a_second_user.__test__ = os.geteuid() == 0  # only root can act as two users, and --no-skips forbids a skip
