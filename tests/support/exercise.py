"""A tour of every kernel variant, on sound and damaged files, for sanitizers and other processors to watch.

`python -m support.exercise DEVICE [SEED [DAMAGED_FILES]]` prints a hash of each result. They must be the same on
every device.
"""

import hashlib
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import gpuloader as gl
from support import jpegs, progressive
from support.running import load, outcome


def _digest(*arrays):
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def _sound(folder, device, seed):
    files = [
        *jpegs.variety(30, seed),
        jpegs.encode(jpegs.noise(230, 290), "4:4:4", quality=100),
        jpegs.encode(np.full((400, 600, 3), 255, np.uint8)),
        jpegs.encode(jpegs.picture(40, 700), orientation=6),
        *(jpegs.encode(jpegs.picture(45, 70), orientation=turn, progressive=True) for turn in (1, 7)),
    ]
    source = gl.image_files(jpegs.write(folder, files)).map(gl.decode())
    pipelines = [
        source,
        source.map(gl.resize(9, "nearest"), gl.random_crop(20, 15), gl.resize((7, 41), "bicubic")).batch(9),
        source.map(gl.random_crop(12, 40), gl.random_flip(), gl.resize((3, 2))).batch(35),
    ]
    for layout in "NHWC", "NCHW", "HWCN":
        cropped = source.map(gl.random_resized_crop((19, 37)), gl.random_flip())
        for each in cropped, cropped.map(gl.normalize(dtype="float16")), cropped.map(gl.normalize()):
            pipelines.append(each.batch(35, layout=layout))
    for pipeline in pipelines:
        yield _digest(*(batch["image"] for batch in load(pipeline, device, host_decoded=2, seed=seed)))
    views = gl.views(gl.random_resized_crop(9, (0.02, 0.3)), gl.random_crop(5, 30), [gl.resize(9), gl.resize((4, 6))])
    yield _digest(*load(source.map(views).batch(35), device, host_decoded=2, seed=seed)[0]["image"])
    policy, crop = gl.trivial_augment(), gl.random_resized_crop((9, 35))
    any_order = source.map(policy, gl.resize(21), gl.gaussian_blur(5), gl.views(crop, [policy, gl.center_crop(7)]))
    yield _digest(*load(any_order.batch(35), device, host_decoded=2, seed=seed)[0]["image"])
    pipelines.append(source.map(policy, crop, gl.normalize()).batch(35, layout="HWCN"))
    warps = gl.random_rotation(180, "random", True), gl.random_perspective(1, 0.9, "bicubic"), gl.pad(9, 0, "reflect")
    mixes = gl.random_apply([gl.aug_mix(9, 2), gl.timm_auto_augment("3a")]), gl.letterbox((9, 35), 7, "lanczos")
    warped = source.map(gl.resize(None, "box", 40), *warps, *mixes).batch(35)
    yield _digest(load(warped, device, host_decoded=2, seed=seed)[0]["image"])
    zooms = (
        gl.random_photometric_distort(),
        gl.random_zoom_out((9, 80, 200)),
        gl.random_resized_crop((9, 35), (0.01, 1)),
    )
    yield _digest(load(source.map(*zooms).batch(35), device, host_decoded=2, seed=seed)[0]["image"])
    yield from _progressive_and_drafts(folder, device, seed)
    yield from _arrays(device, seed)
    yield from _dense(device, seed)
    for pipeline in pipelines[1], *pipelines[-2:], warped:
        yield _digest(*(batch["image"] for batch in load(pipeline, device, None, seed=seed, max_memory=700_000)))


def _progressive_and_drafts(folder, device, seed):
    files = jpegs.variety(20, seed)
    files += [progressive.random_file(70, 53, sampling, seed) for sampling in jpegs.SAMPLINGS]
    source = gl.image_files(jpegs.write(folder, files)).map(gl.decode(draft=True))
    for op in gl.resize((3, 5)), gl.random_resized_crop((9, 8), (0.02, 1)):
        yield _digest(load(source.map(op).batch(25), device, host_decoded=5, seed=seed)[0]["image"])
    for most_bytes in None, 9000:  # all of the images, and some
        cached = source.map(gl.resize(12)).cache(most_bytes).repeat(2).map(gl.random_crop(9, 2)).batch(25)
        yield _digest(*(batch["image"] for batch in load(cached, device, None, seed=seed)))


def _arrays(device, seed):
    images = np.random.default_rng(seed).integers(0, 256, (9, 7, 13, 3), np.uint8)
    source = gl.from_tensor_slices((images, images[:, 0, :4].copy(), images[:, 0, :4].astype(np.float32))).shuffle()
    pipelines = [source.batch(4), source.map(gl.random_crop(9, 3), gl.random_flip()).batch(4, layout="NCHW")]
    for pipeline in pipelines:
        yield _digest(*(array for batch in load(pipeline, device, seed=seed) for array in batch))
    colours = gl.color_jitter(0.9, 0.9, 0.9, 0.5), gl.gaussian_blur(31, (0.1, 5)), gl.random_erasing(), gl.random_flip()
    policies = gl.timm_rand_augment("rand-m9-mstd3-n4-p0.9"), gl.trivial_augment(), gl.random_color_shift()
    for layout, size in ("NHWC", (35, 33)), ("NCHW", (1, 2)), ("HWCN", (3, 40)):
        ops = gl.resize(size), *policies, *colours, gl.normalize(dtype="float16"), gl.random_erasing(value="random")
        labelled = gl.from_tensor_slices((images, range(9))).repeat(3)
        mixed = labelled.map(*ops).batch(7, layout=layout).map(gl.mixup(9, 1, 1))
        yield _digest(*(array for batch in load(mixed, device, seed=seed) for array in batch))
        yield _digest(load(gl.synthetic((9, 31)).take(3).batch(3, layout=layout), device)[0]["image"])


def _dense(device, seed):
    """Masks of the smallest and of the largest elements, which stand for the others, mosaics, and each mode."""
    rng, samples = np.random.default_rng(seed), []
    for count, size in zip((2, 0, 3, 1, 0), ((19, 30), (1, 1), (33, 2), (26, 17), (8, 9)), strict=True):
        image, masks = jpegs.encode(jpegs.noise(*size), orientation=count + 5), rng.integers(0, 2, (count, *size), "u1")
        samples.append({"image": image, "after": image, "depth": rng.random(size), "masks": masks})
    source = gl.from_sequence(samples).targets(after="image", depth="mask", masks="masks").map(gl.decode())
    warps = gl.random_rotation(180, "bicubic", True), gl.random_perspective(1, 0.7), gl.random_affine(0, scale=(0.5, 2))
    geometry = (
        gl.random_flip(),
        *warps,
        gl.random_resized_crop((7, 13), interpolation="bicubic"),
        gl.pad((1, 0, 3, 2), 9),
    )
    for pipeline in (
        source.map(*geometry).batch(2),  # the last batch has no objects, and no size is a multiple of a word
        source.map(gl.random_flip()).batch(5, pad_to=3),
        source.map(gl.mosaic((21, 35), 0.7), warps[0]).batch(5, layout="NCHW", pad_to=1),
    ):
        yield _digest(*(array for batch in load(pipeline, device, seed=seed) for array in batch.values()))
    for mode, layout in ("L", "HWCN"), ("RGBA", "NHWC"), ("I;16", "NCHW"), ("F", "HWCN"):
        moved = gl.from_sequence([{"image": each["image"]} for each in samples]).map(gl.decode(mode=mode), *geometry)
        for pipeline in moved, moved.map(gl.pad(20, 0, "reflect"), gl.normalize(0.5, 0.3, "float16")):
            yield _digest(*load(pipeline.batch(5, layout=layout, pad_to=4), device, None, seed=seed)[0].values())


def _damaged(folder, device, seed, count):
    rng, originals = np.random.default_rng(seed), jpegs.variety(20, seed, largest=200)
    originals.append(jpegs.encode(jpegs.noise(200, 200), "4:4:4", quality=100))  # more than one section
    files = [jpegs.damage(originals[index % 21], rng, header=index % 3 == 2) for index in range(count)]
    originals = [progressive.random_file(40, 53, sampling, seed) for sampling in jpegs.SAMPLINGS]
    files += [jpegs.damage(originals[index % 5], rng) for index in range(count // 4)]
    for index, path in enumerate(jpegs.write(folder, files)):
        result = outcome(path, [gl.decode(), gl.random_resized_crop(16, scale=(0.02, 1))], device, seed=index)
        yield "refused" if isinstance(result, gl.SampleError) else _digest(result)


def tour(device, seed=0, damaged=150):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        return [*_sound(Path(folder), device, seed), *_damaged(Path(folder), device, seed, damaged)]


if __name__ == "__main__":
    print(*tour(sys.argv[1], *map(int, sys.argv[2:])))
