"""Masks, second images, padded batches, mosaics and modes, on small images, against Pillow and the CPU back end."""

import contextlib
import functools
import hashlib
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import gpuloader as gl
from gpu_rows import annotated
from gpu_rows.annotated import drawn, moved_image, moved_masks, padded
from gpu_rows.diagnosis.first_wrong import naming_faults
from gpuloader.core.layouts import MODES, output_type
from support import jpegs
from support.reference import assert_same, upright
from support.running import load

_SIZES = (37, 50), (1, 1), (2, 70), (33, 32), (65, 3), (41, 39)
_OBJECTS = 3, 0, 1, 4, 0, 0  # in batches of two, the last has none
_MASK_TYPES = "uint8", "uint16", "float32", "int64"
_STRAIGHT = (
    gl.random_zoom_out(),
    gl.random_flip(),
    gl.scale_jitter(41, (0.5, 1.5), "bicubic"),
    gl.random_vertical_flip(),
)
_WARPED = (
    gl.random_rotation(180, "bicubic", expand=True),
    gl.random_shortest_size([21, 33], 60),
    gl.random_perspective(0.6, 0.7),
    gl.random_affine(0, scale=(0.5, 2)),
    gl.random_affine(30, (0.2, 0.2), shear=20),
    gl.pad((3, 9, 0, 7), padding_mode="reflect"),
)
_MAKERS = dict.fromkeys((*_MASK_TYPES, "mask", "masks"), ", from the kernel lookup")
_PRINT_DIGESTS = "import support; from gpu_rows.targets import print_cpu_digests; print_cpu_digests()"


def check_targets(run):
    """The CPU back end runs alongside, since its kernels may take longer to compile than this row has."""
    with (
        tempfile.TemporaryFile("w+") as output,
        subprocess.Popen([sys.executable, "-c", _PRINT_DIGESTS], stdout=output) as cpu,
    ):
        try:
            with naming_faults():
                digests = tour()
            run.say(line := f"{len(digests)} pipelines of masks, second images, mosaics and modes equal Pillow")
            with contextlib.suppress(subprocess.TimeoutExpired):
                assert not cpu.wait(run.seconds_left - 2), "the CPU back end failed"
        finally:
            cpu.kill()
        output.seek(0)
        expected = dict(map(json.loads, output.read().split("\n")[:-1]))
    for name, fields in expected.items():
        wrong = [field for field, digest in fields.items() if digests[name][field] != digest]
        assert not wrong, f"{name}: the GPU differs from the CPU back end in {', '.join(wrong)}"
    late = "" if len(expected) == len(digests) else f" in the {len(expected)} that it made in time; --limit gives more"
    run.say(f"{line}, and the CPU back end{late}")


def tour():
    """Holds the GPU to Pillow, and returns the digests of each pipeline's fields."""
    digests = {}
    for name, pipeline, expected in _cases():
        batches = load(pipeline, "cuda", None, trace=True)
        for batch, fields in zip(batches, expected(batches), strict=True):
            for field, values in fields.items():
                assert_same(batch[field], values, f"{name}: the field {field}{_MAKERS.get(field, '')}")
        digests[name] = _digests(batches)
    return digests


def print_cpu_digests():
    for name, pipeline, _ in _cases():
        print(json.dumps([name, _digests(load(pipeline, "cpu", None, trace=True))]), flush=True)


def _digests(batches):
    names = [name for name, values in batches[0].items() if isinstance(values, np.ndarray)]
    return {name: hashlib.sha256(b"".join(each[name].tobytes() for each in batches)).hexdigest() for name in names}


def _cases():
    """Each has a name, a pipeline, and a function of its traced batches that yields Pillow's fields for each."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        paths = _write_images(Path(folder))
        yield from _masks(paths)
        yield from _objects(paths)
        yield from _mosaics(paths)
        yield from _modes()


def _write_images(folder):
    (folder := folder / "images").mkdir()
    return jpegs.write(folder, [jpegs.encode(jpegs.picture(*size, seed)) for seed, size in enumerate(_SIZES)])


def _with_masks(paths, names):
    """The samples as arrays, and a source of them whose images are files."""
    rng, samples = np.random.default_rng(0), []
    for path, size in zip(paths, _SIZES, strict=True):
        masks = {name: rng.integers(1 << 62, size=size).astype(name) for name in names}
        samples.append({"image": np.asarray(upright(path)), "after": jpegs.noise(*size), **masks})
    files = [each | {"image": path.read_bytes()} for each, path in zip(samples, paths, strict=True)]
    return samples, gl.from_sequence(files).targets(after="image", **dict.fromkeys(names, "mask")).map(gl.decode())


def _masks(paths):
    samples, source = _with_masks(paths, _MASK_TYPES)

    def expected(ops, multiple, _):
        pairs = [(each, drawn(ops, _SIZES[place], place)) for place, each in enumerate(samples)]
        fields = {"size": np.concatenate([plan.sizes for _, plan in pairs])}
        for name in "image", "after":
            fields[name] = padded([moved_image(each[name], plan) for each, plan in pairs], (multiple, multiple, 1))
        for name in _MASK_TYPES:
            fields[name] = padded([moved_masks(each[name], plan, 255) for each, plan in pairs], multiple, 255)
        yield fields

    for name, ops, multiple in ("masks without warps", _STRAIGHT, 1), ("masks with warps", _WARPED, 7):
        yield name, source.map(*ops).batch(len(paths), pad_to=multiple), functools.partial(expected, ops, multiple)


def _coco(paths):
    rng = np.random.default_rng(0)
    objects = [annotated.ellipses(size, count, rng) for size, count in zip(_SIZES, _OBJECTS, strict=True)]
    return objects, annotated.coco_source(paths[0].parents[1] / "coco.json", paths, objects).map(gl.decode())


def _objects(paths):
    objects, source = _coco(paths)

    def expected(ops, _):
        for first in range(0, len(paths), 2):
            images, stacks = [], []
            for place, (masks, boxes) in enumerate(objects[first : first + 2], first):
                plan = drawn(ops, _SIZES[place], place, boxes)
                images.append(moved_image(np.asarray(upright(paths[place])), plan))
                stacks.append(moved_masks(masks[plan.objects.rows], plan, 0))
            yield {"image": padded(images, 1), "masks": padded(stacks, 1), "count": np.array(list(map(len, stacks)))}

    ssd = gl.random_zoom_out(), gl.random_iou_crop(), gl.random_flip(), gl.sanitize_boxes(), gl.resize((31, 29))
    for name, ops in ("run lengths without warps", ssd), ("run lengths with warps", _WARPED[:-1]):
        yield name, source.map(*ops).batch(2, pad_to=1), functools.partial(expected, ops)


def _mosaics(paths):
    (samples, source), size, colour = _with_masks(paths, ["uint8"]), (45, 63), (9, 80, 200)
    fills = {"image": (colour, "bilinear"), "after": (colour, "bilinear"), "uint8": (255, "nearest")}

    def expected(ops, batches):
        fields = {name: [] for name in fills}
        for place, (y, x, *rows) in enumerate(batches[0]["drawn"]["mosaic"].astype(int).tolist()):
            plan = drawn(ops, size, place)
            for name, how in fills.items():
                pasted = annotated.mosaic([samples[row][name] for row in rows], size, (y, x), *how)
                fields[name].append(moved_masks(pasted, plan, 255) if name == "uint8" else moved_image(pasted, plan))
        yield {name: np.stack(values) for name, values in fields.items()}

    for name, ops in ("mosaics", ()), ("warped mosaics", (gl.random_affine(20, scale=(0.7, 1.3)), gl.random_crop(30))):
        pipeline = source.map(gl.mosaic(size, fill=colour), *ops).batch(len(paths))
        yield name, pipeline, functools.partial(expected, ops)


def _modes():
    rng = np.random.default_rng(0)
    for mode, white, dtype, layout in (
        ("L", 255, "float32", "NCHW"),
        ("RGBA", 255, "float16", "NCHW"),
        ("I;16", 65535, "bfloat16", "HWCN"),
        ("F", 1, "float32", "HWCN"),
    ):
        own, channels = MODES[mode]
        images = [rng.integers(0, 65536, (*size, channels)).astype(own) for size in _SIZES]
        if mode == "F":  # subnormal values too, which a GPU's fast arithmetic takes for 0
            images = [each * np.float32(scale) for each, scale in zip(images, [1e-43, -1, 1e-3] * 2, strict=True)]
        source = gl.from_tensor_slices({"image": [annotated.encoded(each, "TIFF") for each in images]})
        source, mean = source.map(gl.decode(mode=mode)), 0 if mode == "F" else 0.4

        def expected(ops, normalized, _, images=images, white=white, mean=mean, dtype=dtype, layout=layout):
            results = [moved_image(each, drawn(ops, each.shape[:2], place)) for place, each in enumerate(images)]
            if not normalized:
                return [{"image": padded(results, (4, 4, 1))}]
            results = [(each / np.float32(white) - np.float32(mean)) / np.float32(0.3) for each in results]
            return [{"image": padded(results, 1).astype(output_type(dtype)).transpose(*map("NHWC".index, layout))}]

        plain = source.map(*_STRAIGHT).batch(len(images), pad_to=4)
        yield f"the mode {mode}", plain, functools.partial(expected, _STRAIGHT, False)
        warped = source.map(*_WARPED, gl.normalize(mean, 0.3, dtype)).batch(len(images), layout=layout, pad_to=1)
        yield f"the mode {mode} with warps", warped, functools.partial(expected, _WARPED, True)


@contextlib.contextmanager
def detection_pipeline():
    """For the hand-offs. In batches of two, its samples have no object in the last."""
    with tempfile.TemporaryDirectory() as folder:
        yield _coco(_write_images(Path(folder)))[1].map(gl.random_flip(), gl.random_shortest_size([21, 33], 60))
