"""Every op and every kernel, on small images, against Pillow and NumPy. The sanitizers watch the same run."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import gpuloader as gl
from gpu_rows import references
from gpuloader.core.layouts import output_type
from gpuloader.core.rng import sample_keys
from gpuloader.plan.effects import Kind, effects
from gpuloader.plan.filters import FILTERS
from gpuloader.plan.passes import PassList
from gpuloader.plan.warps import PADDING_MODES
from support import jpegs, progressive
from support.augmenting import Given, augmented, drawn, drawn_effects
from support.reference import assert_same, replay, resized, upright
from support.running import load, outcome, samples

_SIZE, _FILL = (37, 50), (9, 80, 200)
EFFECTS = [
    gl.color_jitter(0.8, 0.8, (0, 3), 0.49),
    gl.random_color_shift(),
    gl.random_grayscale(0.8),
    gl.gaussian_blur(15, (0.1, 4)),
    gl.random_solarize(100),
    gl.random_posterize(3),
    gl.random_equalize(),
    gl.random_autocontrast(),
    gl.rand_augment(interpolation="bilinear", fill=(124, 116, 104)),
    gl.trivial_augment(),
    gl.timm_rand_augment("rand-m9-mstd3-n4-p0.9"),
    gl.random_erasing(value=(9, 0, 255), count=(1, 2)),
    gl.random_invert(),
    gl.random_sharpness(3),
    gl.grayscale(),
    gl.auto_augment("svhn", "random"),
    gl.timm_auto_augment("3a"),
    gl.random_photometric_distort(p=0.7),
    gl.random_channel_permutation(),
]
WARPS = [
    gl.random_rot90(),
    gl.random_rotation(180, "bicubic", expand=True, fill=_FILL),
    gl.random_affine(30, (0.2, 0.2), (0.5, 2), 20, fill=_FILL),
    gl.random_affine(0, scale=(0.5, 2)),
    *(gl.random_perspective(0.9, 0.9, name, _FILL) for name in ("nearest", "random")),
    *(gl.pad((3, 40, 0, 7), _FILL, mode) for mode in PADDING_MODES),
]


def check_ops(run):
    count = tour()
    run.say(f"{count} pipelines equal their references: every op, filter, layout, type and kind of JPEG")


def tour():
    """Returns how many pipelines it ran."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        cases = (
            _geometry(Path(folder)),
            _drafts(Path(folder)),
            _damage(Path(folder)),
            _effects(),
            _any_order(Path(folder)),
            _filters(),
            _warps(),
            _mixes(),
            _finishing(),
            _arrays(),
        )
        return sum(1 for case in cases for _ in case)


def _geometry(folder):
    files = [
        *jpegs.variety(16, 0, 100),
        jpegs.encode(jpegs.noise(200, 200), "4:4:4", quality=100),  # more than one section
        jpegs.encode(np.full((400, 600, 3), 255, np.uint8)),  # never falls into step
        jpegs.encode(jpegs.picture(45, 70), orientation=7, progressive=True),
    ]
    paths = jpegs.write(folder, files)
    source, size = gl.image_files(paths).map(gl.decode()), (19, 37)
    for path, element in zip(paths, load(source, "cuda", 1), strict=True):
        assert_same(element["image"], upright(path), f"decode() of {path.name}")
    yield
    for ops, target, method in (
        ([gl.random_resized_crop(size, interpolation="bicubic"), gl.random_flip()], size, "bicubic"),
        ([gl.central_crop(0.7), gl.resize(size, "nearest")], size, "nearest"),
        ([gl.random_crop(12, 40), gl.random_flip()], None, "bilinear"),
        ([gl.center_crop(20), gl.resize(size)], size, "bilinear"),
    ):
        traced = samples(source.map(*ops).batch(len(paths)), "cuda", host_decoded=1)
        for path, sample in zip(paths, traced, strict=True):
            assert_same(sample["image"], replay(path, sample, target, method), f"{ops} of {path.name}")
        yield

    few, cropped = paths[:16], gl.image_files(paths[:16]).map(gl.decode(), gl.resize(size), gl.resize((9, 40)))
    pixels = np.stack([resized(resized(upright(path), size), (9, 40)) for path in few])
    for layout, dtype in ("NHWC", "float16"), ("NCHW", "bfloat16"), ("HWCN", "float32"):
        (batch,) = load(cropped.map(gl.normalize(dtype=dtype)).batch(len(few), layout=layout), "cuda")
        assert_same(batch["image"], _laid_out(references.normalized(pixels), layout, dtype), f"{layout} in {dtype}")
        yield

    views = gl.views(gl.random_resized_crop(size), [gl.random_resized_crop(8), gl.random_flip()])
    (batch,) = load(gl.image_files(few).map(gl.decode(), views).batch(len(few)), "cuda", trace=True)
    for view, target in enumerate([size, (8, 8)]):
        for place, path in enumerate(few):
            sample = {name: batch[name][view][place] for name in ("image", "crop", "flipped")}
            assert_same(sample["image"], replay(path, sample, target), f"view {view} of {path.name}")
    yield


def _drafts(folder):
    """Of baseline and progressive files, at each scale."""
    files = [jpegs.encode(jpegs.noise(70, 53), sampling) for sampling in jpegs.SAMPLINGS]
    paths = jpegs.write(folder, files + [progressive.random_file(70, 53, each, 0) for each in jpegs.SAMPLINGS])
    for height, width in (40, 30), (30, 25), (16, 13), (8, 5):
        pipeline = gl.image_files(paths).map(gl.decode(draft=True), gl.resize((height, width))).batch(len(paths))
        for path, pixels in zip(paths, load(pipeline, "cuda", 5)[0]["image"], strict=True):
            with Image.open(path) as image:
                image.draft("RGB", (width, height))
                assert_same(pixels, resized(image.convert("RGB"), (height, width)), f"the draft of {path.name}")
        yield


def _damage(folder):
    """Wounded scans give a sanitizer something to find. Those with a code that no table has must be refused."""
    rng, sound = np.random.default_rng(0), jpegs.variety(10, 1, 100)
    middle = (jpegs.scan_start(sound[3]) + len(sound[3])) // 2
    files = [sound[3][:middle] + b"\xff\0" * 8 + sound[3][middle:], *(jpegs.damage(each, rng) for each in sound)]
    results = [outcome(path, [gl.decode()], "cuda") for path in jpegs.write(folder, files)]
    assert isinstance(results[0], gl.SampleError), "a damaged file was not refused"
    yield


def _images(count):
    pictures = [jpegs.picture(*_SIZE, seed) // 2 + jpegs.noise(*_SIZE, seed) // 4 + 9 for seed in range(4)]
    return np.stack(pictures * (count // 4))


def _effects():
    images, seen = _images(24), set()
    for op in EFFECTS:
        (results,), expected = load(gl.from_tensor_slices(images).map(op).batch(len(images)), "cuda"), images
        for records in drawn_effects(op, len(images), _SIZE):
            expected = np.stack(list(map(references.with_effect, expected, records)))
            seen.update(records["kind"].tolist())
        assert_same(results, expected, repr(op))
        yield
    assert seen == set(Kind), f"no image drew {set(Kind) - seen}"


def _any_order(folder):
    """Effects on whole images of mixed sizes, geometry after them, and a warp that only scales."""
    paths, policy, size = jpegs.write(folder, jpegs.variety(12, 2, 100)), gl.rand_augment(), (19, 37)
    expected = []
    for place, path in enumerate(paths):
        pixels = np.asarray(upright(path))
        for record in drawn_effects(policy, len(paths), pixels.shape[:2])[:, place]:
            pixels = references.with_effect(pixels, record)
        expected.append(resized(Image.fromarray(pixels), size))
    pipeline = gl.image_files(paths).map(gl.decode(), policy, gl.resize(size), gl.normalize())
    for layout, cap in ("NCHW", None), ("HWCN", 600_000):
        (batch,) = load(pipeline.batch(len(paths), layout=layout), "cuda", None, max_memory=cap)
        assert_same(batch["image"], _laid_out(references.normalized(expected), layout, "float32"), repr(pipeline))
        yield
    images, scales = _images(4), np.array([0.1, 1 / 3, 1.2, 2])
    records = effects(np.full(4, Kind.AFFINE), scales, 0, 0.35, 0, scales[::-1], -0.05)
    expected = np.stack(list(map(references.with_effect, images, records)))
    assert_same(augmented(images, [Given(records)], "cuda"), expected, "nearest scaling")
    yield


def _filters():
    images, size = _images(8), (19, 71)
    for name in "lanczos", "box", "hamming", "random":
        op = gl.resize(size, name)
        filters = drawn(op, len(images), _SIZE).records[0][1]["filter"][:, 0]
        expected = [resized(Image.fromarray(images[place]), size, FILTERS[own]) for place, own in enumerate(filters)]
        assert_same(augmented(images, [op], "cuda"), expected, repr(op))
        yield
    fitted = np.array([resized(Image.fromarray(image), (15, 20)) for image in images])
    assert_same(augmented(images, [gl.resize_keep_ratio(20, 1)], "cuda"), fitted, "resize_keep_ratio()")
    boxed = np.pad(fitted, [(0, 0), (2, 3), (0, 0), (0, 0)], constant_values=114)
    assert_same(augmented(images, [gl.letterbox(20)], "cuda"), boxed, "letterbox()")
    yield
    zoom = gl.random_zoom_out(_FILL, (1, 5), 0.9)
    borders = drawn(zoom, len(images), _SIZE).drawn[0].tolist()
    zoomed = [
        ImageOps.expand(Image.fromarray(image), tuple(own), _FILL) for image, own in zip(images, borders, strict=True)
    ]
    expected = np.stack([resized(each, (40, 75), "bicubic") for each in zoomed])
    for layout in "NHWC", "NCHW", "HWCN":
        pipeline = gl.from_tensor_slices(images).map(zoom, gl.resize((40, 75), "bicubic")).batch(8, layout=layout)
        assert_same(load(pipeline, "cuda")[0], _laid_out(expected, layout, "uint8"), f"{zoom} in {layout}")
        yield
    op = gl.random_resize(20, 21)
    assert_same(
        augmented(images, [op], "cuda"), [resized(Image.fromarray(image), (20, 27)) for image in images], repr(op)
    )
    yield


def _warps():
    """On images of mixed sizes, whose results a resize then brings to one."""
    images = [jpegs.noise(*size) for size in ((1, 1), (2, 70), (37, 50), (33, 32), (65, 3), (40, 40))]
    for op in WARPS:
        expected, kind = [], op.declare(PassList(decoded=True)).last.kind
        for place, image in enumerate(images):
            records, sizes = drawn(op, len(images), image.shape[:2]).records[1]
            warped = references.with_warp(image, records[place], kind, sizes[place].tolist())
            expected.append(resized(Image.fromarray(warped), (90, 90), "nearest"))
        pipeline = gl.from_sequence(images).map(op, gl.resize((90, 90), "nearest")).batch(len(images))
        assert_same(load(pipeline, "cuda")[0], expected, repr(op))
        yield


def _mixes():
    images = _images(8)
    for op in gl.aug_mix(9), gl.timm_aug_mix("augmix-m9-w8-d1"), gl.timm_aug_mix("augmix-m9-b1"):
        _, *steps, (records, _) = drawn(op, len(images), _SIZE).records
        expected = [references.combined(*each, op) for each in zip(images, np.transpose(steps), records, strict=True)]
        assert_same(augmented(images, [op], "cuda"), expected, repr(op))
        yield
    op = gl.random_choice([gl.random_vertical_flip(1), gl.random_apply(gl.random_invert(1), 1), []])
    choices = drawn(op, len(images), _SIZE).drawn[0][:, 0]
    expected = [(image[::-1], 255 - image, image)[choice] for image, choice in zip(images, choices, strict=True)]
    assert_same(augmented(images, [op], "cuda"), expected, repr(op))
    yield


def _finishing():
    images, erasing = _images(8), gl.random_erasing(0.8, value="random")
    (boxes,) = drawn(erasing, 8, _SIZE, normalized=True).erasures
    erased = np.stack(list(map(references.erased, references.normalized(images), boxes)))
    for layout, dtype, mixing in (
        ("NHWC", "float16", gl.mixup(8, 1.0)),
        ("NCHW", "float32", gl.mixup(8, 0, 1.0)),
        ("HWCN", "bfloat16", gl.mixup(8, 0.5)),
    ):
        source = gl.from_tensor_slices((images, range(8))).map(gl.normalize(dtype=dtype), erasing, gl.one_hot(8))
        ((results, _),) = load(source.batch(8, layout=layout).map(mixing), "cuda")
        expected = references.mixed(erased, drawn(mixing, 8, _SIZE, normalized=True).mix[0])
        assert_same(results, _laid_out(expected, layout, dtype), f"{erasing} and {mixing} in {layout}")
        yield


def _arrays():
    rows = np.arange(9 * 16, dtype=np.float32).reshape(9, 16)
    fields = rows, rows[:, :3].copy(), rows[:, :3].astype(np.uint8)  # of 16, 4 and 1 bytes a copy
    ((order, *results),) = load(gl.from_tensor_slices((np.arange(9), *fields)).shuffle().batch(9), "cuda")
    for result, field in zip(results, fields, strict=True):
        assert_same(result, field[order], "rows of arrays")
    yield
    noise = np.stack([references.synthetic(key, _SIZE) for key in sample_keys(np.uint64(0), np.arange(3))])
    (batch,) = load(gl.synthetic(_SIZE).take(3).batch(3, layout="NCHW"), "cuda")
    assert_same(batch["image"], _laid_out(noise, "NCHW", "float32"), "synthetic()")
    yield


def _laid_out(images, layout, dtype):
    return np.ascontiguousarray(images.transpose(list(map("NHWC".index, layout)))).astype(output_type(dtype))


if __name__ == "__main__":
    tour()
