"""cache() changes nothing but the work: every run is compared with the pipeline without it."""

import io
import pickle
import random
import shutil

import cupy
import numpy as np
import pytest
from PIL import Image, ImageFile

import gpuloader as gl
from gpuloader.core import cache_memory, cgroups, tree
from support import chains, dense, jpegs
from support import shards as shard_files
from support.reference import assert_same, resized, upright
from support.running import on_host, plain, values
from support.store import serving

CROP = gl.random_resized_crop(16), gl.random_flip()


@pytest.fixture
def paths(tmp_path):
    """Every orientation, and some files for Pillow."""
    files = [jpegs.encode(jpegs.picture(30 + 3 * at, 61 - 2 * at, at), orientation=at % 8 + 1) for at in range(9)]
    files += [jpegs.encode(jpegs.picture(33, 47), orientation=6, progressive=True), dense.png(jpegs.picture(41, 29))]
    (tmp_path / "files").mkdir()
    return jpegs.write(tmp_path / "files", files)


def epochs(pipeline, device="cpu", count=3, **options):
    with gl.Loader(pipeline, device, trace=True, **options) as loader:
        return [on_host(batch) for _ in range(count) for batch in loader], list(map(str, loader.errors))


def assert_equal(actual, expected, note=""):
    assert tree.skeleton(tuple(actual[0])) == tree.skeleton(tuple(expected[0])) and actual[1] == expected[1], note
    for ours, theirs in zip(tree.leaves(tuple(actual[0])), tree.leaves(tuple(expected[0])), strict=True):
        assert np.asarray(ours).dtype == np.asarray(theirs).dtype and np.array_equal(ours, theirs), note


def compare(before, after, device="cpu", max_bytes=None, **options):
    """Returns the cached pipeline."""
    cached = after(before.cache(max_bytes))
    assert_equal(epochs(cached, device, **options), epochs(after(before), "cpu", **options), repr(cached))
    assert cached.element_spec == after(before).element_spec
    return cached


def mapped(pipeline, ops):
    return pipeline.map(*ops) if ops else pipeline


def unchanged(image):
    return image


PLACEMENTS = {
    "files": ((), lambda p: p.shuffle().map(gl.decode(), *CROP).batch(4)),
    "files alone": ((), lambda p: p.shuffle()),
    "files, and a function": ((), lambda p: p.map(gl.decode(), unchanged, *CROP).batch(4)),
    "files in another mode": ((), lambda p: p.map(gl.decode(mode="RGBA"), *CROP).batch(4)),
    "decoded": ((gl.decode(),), lambda p: p.shuffle().map(*CROP, gl.normalize()).batch(4, layout="NCHW")),
    "decoded alone": ((gl.decode(exif_orientation=False),), lambda p: p.shuffle()),
    "resized": ((gl.decode(), gl.resize(24)), lambda p: p.shuffle().map(gl.random_crop(20, 3)).batch(4, pad=True)),
    "resized twice": ((gl.decode(), gl.resize(24)), lambda p: p.shuffle().map(*CROP).batch(4, layout="HWCN")),
    "cropped": ((gl.decode(), gl.resize(24), gl.center_crop(21)), lambda p: p.map(gl.normalize()).batch(4)),
    "normalized": ((gl.decode(), gl.resize((9, 13)), gl.normalize()), lambda p: p.map(gl.random_erasing()).batch(4)),
    "drafts": ((gl.decode(draft=True), gl.resize(12)), lambda p: p.shuffle().map(*CROP).batch(4)),
    "files for drafts": ((), lambda p: p.shuffle().map(gl.decode(draft=True), gl.random_resized_crop(7)).batch(4)),
    "gray": ((gl.decode(mode="L"), gl.letterbox(22)), lambda p: p.shuffle().map(*CROP).batch(4)),
    "views": ((gl.decode(), gl.resize(24)), lambda p: p.map(gl.views(CROP, gl.random_crop(9))).batch(4)),
    "mosaics": ((gl.decode(), gl.resize(24)), lambda p: p.shuffle().map(gl.mosaic(32, 0.7)).batch(4)),
    "padded": ((gl.decode(), gl.resize(24)), lambda p: p.shuffle().batch(4, pad_to=8, to_original=True)),
    "by aspect": ((gl.decode(), gl.resize(24)), lambda p: p.shuffle().batch_by_aspect(2, [(12, 8), (8, 12)])),
    "repeated": ((gl.decode(), gl.resize(24)), lambda p: p.repeat_each(2).map(*CROP).batch(5).take(4)),
    "before a function": ((gl.decode(), gl.resize(24)), lambda p: p.shuffle().map(*CROP, unchanged).batch(4)),
    "after a function": ((gl.decode(), gl.resize(24), unchanged), lambda p: p.shuffle().map(*CROP).batch(4)),
    "ops after a function": ((gl.decode(), unchanged, gl.resize(24)), lambda p: p.shuffle().map(*CROP).batch(4)),
    "between functions": ((dict, gl.decode(), gl.resize(24)), lambda p: p.map(*CROP, unchanged).batch(4)),
    "twice": ((), lambda p: p.map(gl.decode(), gl.resize(24), unchanged).cache().map(*CROP).batch(4)),
}


def placed(paths, name):
    ops, after = PLACEMENTS[name]
    source = gl.image_table({"image": list(map(str, paths))}, label=None)
    return mapped(source, ops), after


@pytest.mark.parametrize("name", PLACEMENTS)
def test_later_epochs_need_no_file(paths, device, name):
    before, after = placed(paths, name)
    expected = epochs(after(before), seed=1)
    cached = compare(before, after, device)
    if name == "by aspect":  # which reads the sizes from the files
        return
    epochs(cached, count=9)  # since take() leaves samples out
    shutil.rmtree(paths[0].parent)
    assert_equal(epochs(cached, device, seed=1), expected)


@pytest.mark.parametrize("name", [name for name in PLACEMENTS if name != "twice"])
def test_a_full_cache_keeps_what_it_has_and_warns_once(paths, device, name, caplog):
    cached = compare(*placed(paths, name), device, max_bytes=20_000 if "decoded" in name else 4000)
    memory = cached._definition.cache.memory
    assert 0 < memory.used <= memory.max_bytes
    assert caplog.text.count("cache() has reached its limit") == 1


def test_cached_pixels_are_pillow_s(paths, device):
    loader = gl.Loader(gl.image_files(paths).map(gl.decode(), gl.resize((19, 23), "bicubic")).cache(), device)
    for _ in range(2):
        for sample, path in zip(loader, paths, strict=True):
            assert_same(on_host(sample)["image"], resized(upright(path), (19, 23), "bicubic"))


def fixed_op(rng):
    while (op := chains.any_op(rng) if rng.random() < 0.9 else gl.grayscale()).random:
        pass
    return op


@pytest.mark.parametrize("seed", range(30))
def test_any_ops_on_both_sides(paths, seed):
    rng = np.random.default_rng(seed)
    before = gl.image_files(paths).shuffle().map(gl.decode(), *(fixed_op(rng) for _ in range(rng.integers(1, 4))))
    ops = [*(chains.any_op(rng) for _ in range(rng.integers(3))), chains.sizing_op(rng)]
    try:
        before.map(*ops)
    except ValueError:
        ops = ops[-1:]
    device, max_bytes = ["cuda", "cpu", "cpu", "cpu", "cpu"][seed % 5], [None, 30_000][seed % 2]
    compare(before, lambda p: p.map(*ops).batch(4), device, max_bytes, on_error="replace")


@pytest.mark.parametrize("on_host_too", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_targets_follow_as_without_it(seed, on_host_too):
    rng, source = np.random.default_rng(seed), dense.pipeline_of([dense.sample(each) for each in range(5)])
    before = source.map(gl.resize(30), gl.center_crop(36), gl.sanitize_boxes())
    ops = [*dense.chain(rng, before, 2), gl.resize((20, 24)), *[unchanged] * on_host_too]
    compare(before, lambda p: p.shuffle().map(*ops).batch(3), ["cpu", "cuda"][seed < 1], [None, 120_000][seed % 2])


@pytest.mark.parametrize("exif", [True, False])
@pytest.mark.parametrize("decoded", [True, False])
def test_masks_and_second_images_are_read_once(tmp_path, device, decoded, exif):
    for folder in "images", "masks", "after":
        (tmp_path / folder).mkdir()
    for at in range(6):
        (tmp_path / f"images/{at}.jpg").write_bytes(jpegs.encode(jpegs.picture(30 + at, 41, at), orientation=at + 3))
        (tmp_path / f"after/{at}.jpg").write_bytes(jpegs.encode(jpegs.noise(30 + at, 41, at)))
        (tmp_path / f"masks/{at}.png").write_bytes(dense.png(jpegs.noise(30 + at, 41, at)[..., 0]))
    source = gl.image_pairs(tmp_path / "images", mask=tmp_path / "masks", after=tmp_path / "after")
    ops = gl.decode(exif_orientation=exif), gl.resize(24), *CROP

    def after(pipeline):
        return pipeline.shuffle().map(*ops[2 * decoded :]).batch(4)

    expected, cached = epochs(after(before := mapped(source, ops[: 2 * decoded]))), compare(before, after, device)
    for folder in "images", "masks", "after":
        shutil.rmtree(tmp_path / folder)
    assert_equal(epochs(cached, device), expected)


def test_a_mask_that_does_not_fit_can_be_mended(tmp_path):
    for folder, height in ("images", 20), ("masks", 21):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.png").write_bytes(dense.png(jpegs.noise(height, 30)[..., 0]))
    before = gl.image_pairs(tmp_path / "images", mask=tmp_path / "masks").map(gl.decode(), gl.resize(9))
    with pytest.raises(gl.SampleError, match="mask"):
        epochs(cached := before.cache())
    shutil.copy(tmp_path / "images/a.png", tmp_path / "masks")
    assert_equal(epochs(cached), epochs(before))


def test_pipelines_that_share_a_cache_may_differ_in_what_they_track(paths):
    before = gl.image_files(paths).map(gl.decode(exif_orientation=False), gl.resize((9, 14)))
    cached = before.cache()
    for to_original in False, True, False:
        assert_equal(*(epochs(each.batch(4, to_original=to_original)) for each in (cached, before)))


def test_after_a_shuffle_and_after_batch(paths, device):
    before = gl.image_files(paths).shuffle().map(gl.decode(), gl.resize(20), gl.normalize()).batch(4, pad_to=8)
    orders = [batch["index"].tolist() for batch in epochs(compare(before, lambda p: p.repeat(2), device))[0]]
    assert orders[:3] != orders[3:6]


def test_arrays(device):
    images = np.stack([jpegs.picture(21, 30, seed) for seed in range(7)])
    source = gl.from_tensor_slices((images, np.arange(7)))
    compare(source.map(gl.resize(18)), lambda p: p.shuffle().map(*CROP).batch(3), device)
    cached = compare(source, lambda p: p.shuffle().map(*CROP).batch(3), device)
    assert not cached._definition.cache.memory.used and "in memory already" in cached.explain()


@pytest.mark.parametrize("kind", shard_files.KINDS)
def test_shards(shards, tmp_path, kind):
    shutil.copytree(shards / kind, tmp_path / kind)
    source = shard_files.source(kind, tmp_path / kind)
    expected = epochs(shard_files.cropped(source.shuffle()).batch(8))
    cached = compare(source, lambda p: shard_files.cropped(p.shuffle()).batch(8))
    shutil.rmtree(tmp_path / kind)
    assert_equal(epochs(cached), expected)


def test_urls_are_fetched_once(paths):
    with serving() as store:
        for path in paths:
            store.put(path.name, path.read_bytes())
        source = gl.image_files([store.url("http", path.name) for path in paths])
        epochs(source.cache().shuffle().map(gl.decode(), *CROP).batch(4))
        assert len(store.asked("body")) == len(paths)


def test_as_in_tf_data_a_function_runs_once_for_each_element():
    tf, calls = pytest.importorskip("tensorflow"), []

    def tripled(x):
        calls.append(int(x))
        return 3 * x

    loader = gl.Loader(gl.range(7).map(tripled).cache().skip(1).batch(4))
    theirs = tf.data.Dataset.range(7).map(lambda x: 3 * x).cache().skip(1).batch(4)
    assert plain(loader) == plain(loader) == plain(theirs.as_numpy_iterator())
    assert calls == list(range(1, 7))


def test_a_sequence_is_indexed_once_and_later_functions_cannot_change_what_is_kept():
    class Items:
        asked = 0

        def __len__(self):
            return 5

        def __getitem__(self, index):
            self.asked += 1
            return {"values": np.full(2, index), "nested": [[index]]}

    def in_place(element):
        element["values"] += 1
        element["nested"][0][0] += 1
        return element

    pipeline = gl.from_sequence(items := Items()).cache().map(in_place)
    assert values(pipeline) == values(pipeline) == values(pipeline) and items.asked == 5


def test_a_function_s_large_images_are_not_kept_beside_their_resized_pixels():
    source = gl.range(4).map(lambda seed: {"image": Image.fromarray(jpegs.picture(200, 300, int(seed)))})
    cached = compare(source.map(gl.resize(20)), lambda p: p.map(*CROP).batch(2))
    assert cached._definition.cache.memory.used < 20_000


@pytest.mark.parametrize("on_error", ["replace", "skip"])
@pytest.mark.parametrize("name", ["files", "decoded", "resized", "before a function", "after a function", "mosaics"])
def test_bad_samples_stay_bad_until_they_are_mended(paths, device, name, on_error):
    good = {at: paths[at].read_bytes() for at in (1, 4, 6)}
    paths[1].write_bytes(b"no image")
    paths[4].write_bytes(good[4][:-60] + b"\xff\0" * 20 + good[4][-2:])
    before, after = placed(paths, name)
    paths[6].unlink()
    cached = compare(before, after, device, on_error=on_error)
    with pytest.raises(gl.SampleError):
        epochs(cached, device)
    for at, data in good.items():
        paths[at].write_bytes(data)
    assert_equal(epochs(cached, device), epochs(after(before)))


@pytest.mark.parametrize("lenient", [False, True])
def test_damage_counts_only_for_the_crops_that_reach_it(tmp_path, monkeypatch, lenient):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    data = jpegs.encode(jpegs.noise(96, 32))
    files = jpegs.write(tmp_path, [data[:-900] + b"\xff\0" * 20 + data[-860:], data])
    cached = compare(
        gl.image_files(files).map(gl.decode()), lambda p: p.repeat(9).map(gl.random_crop(16)), on_error="skip"
    )
    seen = sum(int(sample["index"]) == 0 for sample in epochs(cached, on_error="skip")[0])
    assert seen == 27 if lenient else 0 < seen < 27


def test_files_that_the_host_decodes_late_or_in_part(tmp_path, device):
    """One is large, and one is damaged below most crops, which must not keep the others of its batch out."""
    pictures = [jpegs.noise(90, 40, seed) for seed in range(3)]
    damaged = bytearray(dense.png(pictures[0]))
    damaged[-300:-200] = bytes(100)
    files = [damaged, dense.png(pictures[1]), jpegs.encode(pictures[2], progressive=True)]
    paths = jpegs.write(tmp_path, [*files, dense.png(jpegs.picture(800, 900))])
    before = gl.image_files(paths).map(gl.decode(), gl.resize(30))
    for max_bytes in 9000, None:
        cached = compare(before, lambda p: p.map(*CROP).batch(4), device, max_bytes, on_error="skip")
    assert sorted(cached._definition.cache.memory.results["image", False]) == [1, 2, 3]


def test_states_move_between_the_two_and_between_ranks(paths):
    before, after = placed(paths, "resized")
    for saving, loading in (before, before.cache()), (before.cache(), before):
        first = gl.Loader(after(saving), "cpu", seed=3)
        next(iter(first))
        for rank in range(2):
            runs = [gl.Loader(after(each), "cpu", rank=rank, world_size=2) for each in (loading, saving)]
            for run in runs:
                run.load_state_dict(first.state_dict())
            assert plain(runs[0]) == plain(runs[1]) and runs[0].state_dict() == runs[1].state_dict()


def test_many_threads_fill_it_at_once(paths):
    before = gl.image_files(paths).map(gl.decode(), gl.resize(24))
    compare(before, lambda p: p.repeat(20).shuffle().map(*CROP).batch(3).prefetch(16), threads=8)


def test_a_pickled_copy_starts_empty(paths):
    cached = compare(*placed(paths, "resized"), max_bytes=10**6)
    memory = (copy := pickle.loads(pickle.dumps(cached)))._definition.cache.memory
    assert (memory.used, memory.capacity) == (0, 10**6)
    assert_equal(epochs(copy), epochs(cached))


def test_the_default_limit_is_shared_by_a_machine_s_ranks_and_a_process_s_caches(paths, monkeypatch):
    monkeypatch.setattr(cgroups, "memory_limits", lambda: [8 * 30_000])
    monkeypatch.setattr(cache_memory, "_by_default", type(cache_memory._by_default)())
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    memories = [compare(*placed(paths, "cropped"))._definition.cache.memory for _ in range(2)]
    assert memories[0].capacity == 30_000 and 25_000 < sum(each.used for each in memories) <= 30_000
    assert memories[0].used > memories[1].used


def uploaded(loader):
    cupy.emulation.log.clear()
    list(loader)
    return sum(size for kind, size in cupy.emulation.log if kind == "upload")


@pytest.mark.emulator
def test_pixels_stay_on_the_gpu_while_they_fit(paths, monkeypatch):
    before, pixels = gl.image_files(paths).shuffle().map(gl.decode(), gl.resize((128, 128))), 128 * 128 * 3 * len(paths)

    def after(pipeline):
        return pipeline.map(gl.random_crop(126)).batch(2)

    def second_epoch(**options):
        with gl.Loader(after(before.cache()), "cuda", **options) as loader:
            list(loader)
            size = uploaded(loader)
            assert "idct" not in [name for _, name in cupy.emulation.log]
        return size / pixels

    assert second_epoch() < 0.02
    assert second_epoch(max_memory=1 << 22) > 0.9
    monkeypatch.setattr(cupy.emulation, "device_limit", (1 << 62) - cupy._memory.room(0) + 3 * pixels)
    assert 0.2 < second_epoch() < 0.9
    compare(before, after, "cuda")


@pytest.mark.emulator
@pytest.mark.parametrize("max_bytes", [None, 9000])
def test_batches_that_run_in_parts(paths, monkeypatch, max_bytes):
    compare(*placed(paths, "resized twice"), "cuda", max_bytes, max_memory=45_000)
    monkeypatch.setattr("gpuloader.backends.parts.PART_BYTES", 9000)
    compare(*placed(paths, "resized twice"), "cuda", max_bytes)


@pytest.mark.emulator
def test_the_gpu_s_copy_goes_when_memory_runs_out_or_the_loader_closes(paths):
    loader = gl.Loader(gl.image_files(paths).map(gl.decode(), gl.resize((64, 64))).cache().batch(4), "cuda")
    first, room = plain(loader), cupy._memory.room(0)
    loader.close()
    assert cupy._memory.room(0) - room >= 64 * 64 * 3 * len(paths) and plain(loader) == first
    loader._engine.maker.backend.shrink()
    assert plain(loader) == first and uploaded(loader) > 64 * 64 * 3 * len(paths)


def noisy(image):
    return image + np.uint8(random.randrange(9))


class Augmenting:
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return index + np.random.rand()


def flipped_by_torchvision():
    from torchvision.transforms import RandomHorizontalFlip

    transform = RandomHorizontalFlip()
    return lambda image: np.array(transform(Image.fromarray(image)))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda p: p.map(gl.random_flip()).cache(), r"draws of random_flip\(.*\); move cache\(\) before it"),
        (lambda p: p.map(gl.resize(9, "random")).cache(), "draws of resize"),
        (lambda p: p.map(gl.mosaic(9)).cache(), "draws of mosaic"),
        (lambda p: p.map(gl.random_flip(), unchanged).cache(), "draws of an op; move cache"),
        (lambda p: p.map(lambda image, rng: image).cache(), "draws of the function <lambda>; move cache"),
        (lambda p: p.map(unchanged, noisy).cache(), "draws of the function noisy; move cache"),
        (lambda p: p.map(flipped_by_torchvision()).cache(), "draws of the function <lambda>"),
        (lambda p: gl.from_sequence(Augmenting()).cache(), "draws of the items of from_sequence"),
        (lambda p: p.map(gl.views(gl.resize(9), gl.resize(8))).cache(), r"follows views\(\)"),
        (lambda p: p.batch(1).map(unchanged).cache(), "follows a function on batches"),
        (lambda p: p.batch_by_aspect(2, [(8, 9), (9, 8)]).cache(), "follows batch_by_aspect"),
        (lambda p: gl.from_tensors(np.zeros((2, 2, 1))).map(gl.decode(mode="F")).cache(), "only in the modes"),
        (lambda p: gl.image_files(p.paths).map(gl.decode(draft=True)).cache(), "after that resize"),
        (lambda p: gl.from_generator(io.BytesIO, 3).cache(), "use gl.from_sequence"),
        (lambda p: gl.synthetic().cache(), "nothing to keep"),
        (lambda p: gl.range(3).flat_map(gl.range).cache(), "cannot follow flat_map"),
        (lambda p: gl.range(3).cache().flat_map(gl.range), r"flat_map\(\) follows cache"),
        (lambda p: values(gl.range(3).flat_map(lambda n: gl.range(n).cache())), "returned a pipeline with cache"),
        (lambda p: p.cache().map(gl.random_flip()).filter(lambda x: x["image"].any()), "put it before that step"),
        (lambda p: gl.concat(gl.range(3).cache(), gl.range(2)), r"write gl.concat\(a, b\).cache\(\)"),
        (lambda p: gl.mix([gl.range(3).cache(), gl.range(2)]), r"write gl.mix\(\[a, b\], weights\).cache\(\)"),
        (lambda p: p.cache(-1), "cache's max_bytes"),
        (lambda p: p.cache("/tmp/file"), "writes no file"),
    ],
)
def test_what_cannot_be_cached_is_refused(paths, build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build(gl.image_table({"image": list(map(str, paths))}, label=None).map(gl.decode()))


def test_a_stream_is_refused(shards):
    with pytest.raises(ValueError, match="drop streaming=True"):
        gl.webdataset(shards / "tar", streaming=True, counts=shard_files.PER_SHARD).cache()


def test_a_function_that_only_looks_random_is_taken():
    compare(gl.range(4).map(lambda seed: np.random.default_rng(seed).random(3)), lambda p: p.batch(2))


def test_in_a_config_and_in_explain(tmp_path, photo_folder):
    stages = 'name = "decode"', 'name = "resize"\nsize = 32', 'name = "cache"\nmax_bytes = 2e9'
    text = f'[source]\nname = "image_folder"\nroot = "{photo_folder}"\n' + "".join(f"[[stage]]\n{s}\n" for s in stages)
    (tmp_path / "cached.toml").write_text(text)
    explained = gl.load_config(tmp_path / "cached.toml").explain()
    assert "cache(max_bytes=2000000000)\nCache\n  keeps uint8 pixels after resize(size=32" in explained
    assert "up to 2,000.0 MB" in explained
    assert "keeps the encoded files" in gl.image_folder(photo_folder).cache().explain()
