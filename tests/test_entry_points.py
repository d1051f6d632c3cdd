"""Later epochs start decoding at remembered entry points. Nothing but the speed may depend on them."""

import io
import itertools
import os
from dataclasses import dataclass

import numba
import numpy as np
import pytest
from PIL import Image

import gpuloader as gl
from gpuloader.backends import entry_points
from gpuloader.backends.cuda import staging
from gpuloader.backends.cuda.tuning import TUNING
from gpuloader.codecs.jpeg_header import parse_headers
from gpuloader.core import cgroups
from gpuloader.core.byte_buffer import EXTENT
from gpuloader.core.checksum import checksum
from gpuloader.loader.self_check import agrees_with_pillow
from gpuloader.ops.base import Op
from support import jpegs
from support.processes import python
from support.running import load, on_host, outcome


@dataclass(frozen=True, repr=False)
class Crop(Op):
    name = "fixed_crop"
    top: int
    left: int
    height: int
    width: int

    def declare(self, passes):
        return passes.crop((self.height, self.width))

    def edit(self, plan, keys):
        plan.crop(plan.sizes * 0 + (self.top, self.left), plan.sizes * 0 + (self.height, self.width))


def pillow(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def cropped(files, box, device, **options):
    pipeline = gl.from_tensor_slices(files).map(gl.decode(), Crop(*box)).batch(len(files))
    return load(pipeline, device, **options)[0]


def assert_right(files, box, device, **options):
    top, left, height, width = box
    wanted = [pillow(file)[top : top + height, left : left + width] for file in files]
    np.testing.assert_array_equal(cropped(files, box, device, **options), wanted)


@pytest.fixture(scope="module")
def files():
    return [jpegs.encode(jpegs.picture(60, 400, seed), sampling) for seed, sampling in enumerate(jpegs.SAMPLINGS)]


@pytest.mark.parametrize("width", [70, 333, 700, 1400, 2700])
def test_any_crop_of_a_remembered_file_is_pillow_s(device, remembered, width):
    restarts = itertools.cycle([{}, {}, {"restart_marker_blocks": 7}, {"restart_marker_rows": 1}])
    pixels, rng = jpegs.picture(35, width), np.random.default_rng(width)
    files = [jpegs.encode(pixels, each, quality=95, **next(restarts)) for each in jpegs.SAMPLINGS * 2]
    assert_right(files, (0, 0, 1, 1), device)
    assert (used := remembered[0])
    for _ in range(8 if device == "cpu" else 2):
        top, left = int(rng.integers(35)), int(rng.integers(width))
        assert_right(files, (top, left, int(rng.integers(35 - top)) + 1, int(rng.integers(width - left)) + 1), device)
    assert remembered[0] == used


def test_a_scan_of_several_sections_is_remembered(device, remembered):
    files = [jpegs.encode(jpegs.noise(400, 500), quality=98)]
    assert_right(files, (0, 0, 9, 9), device)
    used = remembered[0]
    assert_right(files, (350, 301, 50, 90), device)
    assert remembered[0] == used > 0


def test_the_parts_of_a_batch_each_remember_theirs(remembered, files):
    assert_right(files, (0, 0, 60, 400), "cuda")
    used, remembered[:] = remembered[0], 0
    for _ in range(2):
        assert_right(files, (0, 0, 60, 400), "cuda", max_memory=1_200_000)
        assert remembered[0] == used


def test_the_decoder_does_start_from_them(device, remembered, files):
    @numba.njit
    def falsify(memory, header, kind, entries):
        key = entry_points.key_of(header, kind)
        count = entry_points.recall(memory, key, entries)
        entries[:count] ^= np.uint64(64)  # in a DC value of Cr
        entry_points.remember(memory, key, entries[:count])

    right = cropped(files[1:2], box := (20, 200, 9, 9), device)
    data = np.frombuffer(bytearray(files[1]), np.uint8)
    (header,) = parse_headers(data, np.array([(0, len(data), 0)], EXTENT), True)
    falsify(
        remembered, header, {"cpu": 0, "cuda": staging._entry_point_kind(TUNING)}[device], np.zeros(1000, np.uint64)
    )
    assert not np.array_equal(cropped(files[1:2], box, device), right)


def test_a_file_that_changes_in_place_gives_its_new_pixels(tmp_path, device):
    first, second = (jpegs.encode(jpegs.picture(64, 300, seed)) for seed in (1, 5))
    size, path = max(len(first), len(second)), tmp_path / "0.jpg"
    path.touch()
    loader = gl.Loader(gl.image_files([path]).map(gl.decode(), Crop(40, 200, 20, 90)), device)
    for data in first, second, first:
        path.write_bytes(data.ljust(size, b"\0"))
        os.utime(path, (0, 0))
        np.testing.assert_array_equal(on_host(*loader)["image"], pillow(data)[40:60, 200:290])


def test_which_files_are_bad_does_not_depend_on_them(tmp_path, device, remembered, files):
    rng, verdicts = np.random.default_rng(0), []
    boxes = (0, 0, 8, 8), (24, 100, 8, 200), (52, 300, 8, 100)
    for path in jpegs.write(tmp_path, [jpegs.damage(file, rng) for file in files * (8 if device == "cpu" else 3)]):

        def result(box, path=path):
            found = outcome(path, (gl.decode(), Crop(*box)), device)
            return str(found) if isinstance(found, gl.SampleError) else found.tobytes()

        remembered[0] = len(remembered)  # full
        without = list(map(result, boxes))
        remembered[:] = 0
        assert list(map(result, boxes * 2)) == without * 2
        verdicts.append(tuple(isinstance(each, str) for each in without))
    assert {(False, False, False), (False, False, True)} <= set(verdicts)


def test_damaged_memory_gives_no_wrong_pixel(device, remembered, files):
    rng = np.random.default_rng(0)
    for turn in range(30 if device == "cpu" else 6):
        assert_right(files, (30, 150, 30, 99), device)
        places = rng.choice(np.flatnonzero(remembered), 1 + 40 * (turn % 3))
        remembered[places] ^= np.uint64(1) << rng.integers(0, 64, len(places), np.uint64)
        if turn % 5 == 4:
            remembered[:] = rng.integers(0, 2**64 if turn % 2 else len(remembered), len(remembered), np.uint64)


def test_a_full_memory_keeps_what_it_has(device, monkeypatch, cache):
    monkeypatch.setenv(entry_points.VARIABLE, "0.000005")
    (memory := entry_points.memory())[:] = 0
    files = [jpegs.encode(jpegs.noise(60, 400, seed), quality=95) for seed in range(16)]
    assert_right(files, (30, 150, 30, 99), device)
    before = memory.copy()
    assert_right(files, (3, 50, 50, 299), device)
    assert memory.nbytes == 5000
    assert 0 < np.count_nonzero(memory[8:16]) < len(files)  # its only bucket
    np.testing.assert_array_equal(memory, before)


def test_the_cap(monkeypatch, files):
    monkeypatch.setenv(entry_points.VARIABLE, "0")
    assert not len(entry_points.memory())
    for device in "cpu", "cuda":
        assert_right(files, (30, 150, 30, 99), device)
    monkeypatch.setenv(entry_points.VARIABLE, "much")
    with pytest.raises(ValueError, match="GPULOADER_ENTRY_POINTS_GB is 'much'; set it to a number of gigabytes"):
        cropped(files, (0, 0, 1, 1), "cpu")
    monkeypatch.delenv(entry_points.VARIABLE)
    assert 0 < entry_points.capacity() <= 4e9
    monkeypatch.setattr(cgroups, "memory_limits", lambda: [2**63, 32 * 10**6])
    assert entry_points.capacity() == 2 * 10**6


RANK = """
import subprocess, sys, gpuloader as gl
from gpuloader.backends.entry_points import memory
print(memory()[0], flush=True)
list(gl.Loader(gl.image_files([sys.argv[2]]).map(gl.decode(), gl.center_crop(9)), "cpu"))
print(memory()[0], flush=True)
if sys.argv[3:]:
    subprocess.run([sys.executable, "-c", sys.argv[1], *sys.argv[1:3]], check=True)
"""


def test_the_processes_of_a_machine_share_them_while_one_lives(tmp_path, cache, files):
    (path,) = jpegs.write(tmp_path, files[:1])
    nothing, used, *second = python("-c", RANK, RANK, path, "and a second").stdout.split()
    assert (nothing, second) == ("0", [used, used])
    assert python("-c", RANK, RANK, path).stdout.split() == ["0", used] != ["0", "0"]


def test_the_checksum_notices_any_bit_and_any_exchange():
    of_bytes = numba.njit(lambda data: checksum(data))
    data, seen = np.random.default_rng(0).integers(0, 256, 4200 + 5, np.uint8), set()
    changed = [data, data[:-1], np.append(data, np.uint8(0)), *(np.zeros(length, np.uint8) for length in range(40))]
    for bit in range(0, 8 * len(data), 3):
        changed.append(each := data.copy())
        each[bit // 8] ^= 1 << bit % 8
    for first, second in (0, 8), (0, 2048), (16, 20), (4192, 4200):
        changed.append(each := data.copy())
        each[first : first + 4], each[second : second + 4] = data[second : second + 4], data[first : first + 4]
    for each in changed:
        seen.update(of_bytes(each))
    assert len(seen) == 2 * len(changed)


@pytest.mark.emulator
def test_the_check_of_a_gpu_neither_takes_nor_leaves_entry_points(remembered):
    assert agrees_with_pillow(0)
    assert not remembered.any()
