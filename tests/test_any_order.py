"""Geometry and colour ops in any order, on batches of mixed sizes, stay on the device and equal their references."""

import re

import cupy
import numpy as np
import pytest
from PIL import Image

import gpuloader as gl
from gpu_rows.references import normalized
from gpuloader.backends import parts
from support import jpegs
from support.chains import Replay, any_op, changing_size_op, sizing_op
from support.reference import assert_same, upright
from support.running import load

LAYOUTS = "NHWC", "NCHW", "HWCN"


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    files = [
        *jpegs.variety(17, seed=3, largest=110),
        jpegs.encode(jpegs.noise(41, 30), orientation=5, progressive=True),
    ]
    return jpegs.write(tmp_path_factory.mktemp("mixed"), files)


def chain(rng, most, sized=True):
    ops = [any_op(rng) for _ in range(rng.integers(most + 1))]
    if sized:
        place = rng.integers(len(ops) + 1)
        ops[place:place] = [*[changing_size_op(rng)] * (rng.random() < 0.4), sizing_op(rng)]
    return ops


def as_nhwc(images, layout):
    return images.transpose(list(map(layout.index, "NHWC")))


def least_memory(pipeline):
    with pytest.raises(ValueError, match="needs at least") as refusal:
        gl.Loader(pipeline, "cuda", max_memory=0)
    return int(re.search(r"at least (\d+) bytes", str(refusal.value))[1])


@pytest.mark.parametrize("seed", range(60))
def test_any_chain(paths, device, monkeypatch, seed):
    rng, layout, scaled = np.random.default_rng(seed), LAYOUTS[seed % 3], seed % 2
    ops = chain(rng, 6)
    if seed % 5 == 0:
        monkeypatch.setattr(parts, "PART_BYTES", 60_000)
    pipeline = gl.image_files(paths).map(gl.decode(), *ops, *[gl.normalize()] * scaled).batch(18, layout=layout)
    assert "host" not in pipeline.explain()
    (batch,) = load(pipeline, device, seed=seed, host_decoded=1)
    for place, (path, result) in enumerate(zip(paths, as_nhwc(batch["image"], layout), strict=True)):
        expected = Replay(seed, place)(upright(path), ops)
        assert_same(result, normalized(expected) if scaled else expected, f"{pipeline} on {path.name}")


@pytest.mark.parametrize("seed", range(100, 110))
def test_any_chain_on_single_images_of_their_own_sizes(paths, device, seed):
    ops = chain(np.random.default_rng(seed), 5, sized=False)
    results = load(gl.image_files(paths[:6]).map(gl.decode(), *ops), device, seed=seed)
    for place, (path, result) in enumerate(zip(paths[:6], results, strict=True)):
        assert_same(result["image"], Replay(seed, place)(upright(path), ops), f"{ops} on {path.name}")


@pytest.mark.parametrize("seed", range(200, 220))
def test_any_chains_before_within_and_after_views(paths, device, monkeypatch, seed):
    rng, layout = np.random.default_rng(seed), LAYOUTS[seed % 3]
    shared, last = chain(rng, 3, sized=seed % 2), chain(rng, 2, sized=False)
    own = [chain(rng, 2, sized=not seed % 2) for _ in range(3)]
    if seed % 3 == 0:
        monkeypatch.setattr(parts, "PART_BYTES", 90_000)
    pipeline = gl.image_files(paths).map(gl.decode(), *shared, gl.views(*own), *last).batch(18, layout=layout)
    assert "host" not in pipeline.explain()
    (batch,) = load(pipeline, device, seed=seed, host_decoded=1)
    for place, path in enumerate(paths):
        replay = Replay(seed, place)
        common = replay(upright(path), shared)
        views = [replay(common, ops) for ops in own]
        for op in last:
            views = [replay(view, [op]) for view in views]
        for images, expected in zip(batch["image"], views, strict=True):
            assert_same(as_nhwc(images, layout)[place], expected, f"{pipeline} on {path.name}")


@pytest.mark.parametrize("seed", range(300, 308))
def test_any_chain_within_a_memory_cap(paths, seed):
    rng = np.random.default_rng(seed)
    ops = gl.decode(), gl.trivial_augment(), *chain(rng, 4), gl.normalize(), *[gl.random_erasing()] * (seed % 2)
    pipeline = gl.image_files(paths).map(*ops).batch(18, layout=LAYOUTS[seed % 3])
    (expected,), least = load(pipeline, "cpu", None), least_memory(pipeline)
    for extra in 0, 40_000, 400_000:
        assert_same(load(pipeline, "cuda", None, max_memory=least + extra)[0]["image"], expected["image"], pipeline)


@pytest.mark.parametrize("room", [1, 10**8])
def test_arrays_on_the_device_take_any_order(device, monkeypatch, room):
    monkeypatch.setattr(parts, "PART_BYTES", room)
    images, ops = (
        np.stack([jpegs.picture(21, 30, seed) for seed in range(5)]),
        [gl.rand_augment(), gl.random_crop(20, 2)],
    )
    (results,) = load(gl.from_tensor_slices(images).map(*ops).batch(5), device)
    for place, result in enumerate(results):
        assert_same(result, Replay(0, place)(Image.fromarray(images[place]), ops))


@pytest.mark.parametrize("room", [1, 10**8])
def test_damage_outside_the_crop_counts_if_an_effect_comes_first(tmp_path, device, monkeypatch, room):
    monkeypatch.setattr(parts, "PART_BYTES", room)
    good = jpegs.encode(jpegs.noise(160, 160))
    source = gl.image_files(jpegs.write(tmp_path, [good, good, good[:-500] + b"\xff\xd9", good])).map(gl.decode())
    crop, effect = gl.center_crop(8), gl.random_equalize()
    assert len(load(source.map(crop, effect).batch(4), device)) == 1
    with pytest.raises(gl.SampleError, match=r"0002\.jpg: .*ends early"):
        load(source.map(effect, crop).batch(4), device)


def test_sizes_that_an_effect_leaves_open_are_compared_in_the_batch(small_files, device):
    source = gl.image_files(small_files).map(gl.decode())
    with pytest.raises(gl.SampleError, match=r"0001\.jpg: the image is 20 high and 31 wide, but the first"):
        load(source.map(gl.random_equalize(), gl.resize(20)).batch(2), device)
    with pytest.raises(ValueError, match="needs images of one size"):
        source.map(gl.resize(20), gl.random_equalize()).batch(2)


@pytest.mark.emulator
@pytest.mark.parametrize("seed", range(400, 404))
def test_only_files_cross_the_bus_and_the_launches_are_those_explained(paths, seed):
    ops = gl.decode(), gl.color_jitter(0.3, 0.3), *chain(np.random.default_rng(seed), 4)
    pipeline = gl.image_files(paths[:17]).map(*ops).batch(17)
    cupy.emulation.log.clear()
    assert len(list(gl.Loader(pipeline, "cuda"))) == 1
    explained = re.findall(r"^  (\w+)  ", pipeline.explain().split("CUDA kernel")[1].split("Output")[0], re.M)
    assert [name for kind, name in cupy.emulation.log if kind == "launch"] == explained
    verdicts, entry_points = (size for kind, size in cupy.emulation.log if kind == "download")
    assert verdicts == 4 * 17 and entry_points < 1200


@pytest.mark.emulator
def test_parts_bound_the_memory_for_whole_images(tmp_path, monkeypatch):
    def held(room):
        monkeypatch.setattr(parts, "PART_BYTES", room)
        before = {block.ptr for block in cupy._memory.live_allocations()}
        with gl.Loader(pipeline, "cuda") as loader:
            list(loader)
            blocks = (block for block in cupy._memory.live_allocations() if block.ptr not in before)
            return sum(block.size for block in blocks if block.device is not None)

    paths = jpegs.write(tmp_path, [jpegs.encode(jpegs.picture(200, 200))] * 20)
    pipeline = gl.image_files(paths).map(gl.decode(), gl.random_solarize(99), gl.center_crop(8)).batch(20)
    assert held(10**6) < 1.4e6 < 20 * 2 * 200 * 200 * 3 < held(10**8)
