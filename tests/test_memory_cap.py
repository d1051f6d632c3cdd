"""max_memory: the same pixels from less memory."""

import gc
import re

import cupy
import pytest

import gpuloader as gl
from support import jpegs
from support.reference import assert_same
from support.running import load, on_host


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    files = jpegs.variety(40, seed=5)
    files[7] = jpegs.encode(jpegs.picture(900, 1200), orientation=6)
    files[20] = jpegs.encode(jpegs.picture(900, 700), progressive=True)
    return gl.image_files(jpegs.write(tmp_path_factory.mktemp("mixed"), files), range(40)).map(gl.decode())


def minimum(pipeline):
    with pytest.raises(ValueError, match="max_memory is 1000, but this pipeline needs at least") as refusal:
        gl.Loader(pipeline, "cuda", max_memory=1000, trace=True)
    return int(re.search(r"at least (\d+) bytes", str(refusal.value))[1])


@pytest.mark.parametrize("layout", ["NHWC", "NCHW", "HWCN"])
@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize(("extra", "host_decoded"), [(0, range(35, 41)), (400_000, [2]), (10**8, [1])])
def test_a_cap_changes_no_byte(source, layout, passes, extra, host_decoded):
    ops = *[gl.resize(40)] * (passes - 1), gl.random_resized_crop((21, 30), scale=(0.7, 1)), gl.normalize()
    pipeline = source.map(*ops).batch(15, layout=layout)
    with gl.Loader(pipeline, "cuda", max_memory=minimum(pipeline) + extra, trace=True) as loader:
        for batch, expected in zip(loader, load(pipeline, "cpu", host_decoded=1, trace=True), strict=True):
            for name, array in on_host(batch).items():
                assert_same(array, expected[name], name)
        assert loader.stats()["host_decoded"] in host_decoded


@pytest.mark.emulator
@pytest.mark.parametrize("extra", [0, 300_000, 6_000_000, 30_000_000])
def test_the_cap_holds_at_every_allocation(source, monkeypatch, extra):
    pipeline = source.shuffle().repeat(2).map(gl.random_resized_crop(64), gl.normalize()).batch(15)
    cap, peaks, delivered = minimum(pipeline) + extra, [], set()
    allocate = cupy.cuda.Memory.__init__

    def held():
        owned = cupy._memory.live_allocations()
        return sum(block.size for block in owned if block.device is not None and block.ptr not in delivered)

    def watched(memory, size):
        allocate(memory, size)
        peaks.append(held())

    gc.collect()
    assert held() == 0
    monkeypatch.setattr(cupy.cuda.Memory, "__init__", watched)
    with gl.Loader(pipeline, "cuda", max_memory=cap, trace=True) as loader:
        hand_over = loader._started().maker.backend.hand_over

        def handing(batch):
            delivered.update(array.data.ptr for array in batch.fields.values())
            hand_over(batch)

        monkeypatch.setattr(loader._started().maker.backend, "hand_over", handing)
        for _ in range(2):
            for batch in loader:
                addresses = {array.data.ptr for array in batch.values()}
                del batch
                delivered -= addresses
                peaks.append(held())
    assert cap / 3 < max(peaks) <= cap


def test_one_byte_below_the_minimum_and_unknown_sizes_are_refused(source):
    pipeline = source.map(gl.center_crop(8)).batch(4)
    with pytest.raises(ValueError, match="needs at least"):
        gl.Loader(pipeline, "cuda", max_memory=minimum(pipeline) - 1, trace=True)
    with pytest.raises(ValueError, match="known size; add a crop"):
        gl.Loader(source, "cuda", max_memory=10**9)


@pytest.mark.parametrize("extra", [0, 400_000])
def test_damage_is_found_in_any_part_and_on_the_host(tmp_path, extra):
    good = jpegs.encode(jpegs.picture(160, 160))
    paths = jpegs.write(tmp_path, [*[good] * 7, good[: len(good) // 2] + b"\xff\xd9", good])
    pipeline = gl.image_files(paths).map(gl.decode(), gl.resize((8, 8))).batch(9)
    with pytest.raises(gl.SampleError, match=r"0007\.jpg: .*ends early"):
        load(pipeline, "cuda", max_memory=minimum(pipeline) + extra)
