"""The path of the modes RGBA, I;16 and F: decoding, and both back ends' kernels against Pillow."""

import functools
import io
import struct
import zlib

import cupy
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from gpuloader.backends.cpu.pixels import make_pixels
from gpuloader.backends.cuda.device import on_gpu
from gpuloader.backends.cuda.pixels import stage_pixels
from gpuloader.backends.cuda.slot import Slot
from gpuloader.codecs import host
from gpuloader.codecs.modes import decode_in_mode
from gpuloader.core.layouts import FLOAT_TYPES, LAYOUTS, MODES, PIXEL_MODES
from gpuloader.core.workers import Workers
from gpuloader.errors import UnusableImageError
from gpuloader.ops.maps import rotated
from gpuloader.plan.filters import BICUBIC, BILINEAR, FILTERS
from gpuloader.plan.geometry import Cropping, Flipping, Resizing, Warping
from gpuloader.plan.orientations import turned
from gpuloader.plan.pixels import PixelFormat, lower_pixels
from gpuloader.plan.warps import BLACK, NO_WARP, PADDING_MODES, Padding, warps
from support import pillow_modes
from support.skips import public_data

each_mode = pytest.mark.parametrize("mode", PIXEL_MODES)


def made(device, *columns):
    """As the fields of one batch."""
    if device == "cpu":
        outputs, workers = [np.full(column.shape, 77, column.dtype) for column in columns], Workers(2)
        try:
            for column, output in zip(columns, outputs, strict=True):
                make_pixels(column, output, workers)
        finally:
            workers.close()
        return outputs
    with on_gpu(0):
        slot = Slot()
        with slot.stream:
            slot.staging.extend(13)
            fields = [stage_pixels(column, slot, 0) for column in columns]
            outputs = [cupy.empty(field.shape, field.dtype) for field in fields]
            for field, output in zip(fields, outputs, strict=True):
                field.enqueue(functools.partial(int, output.data.ptr))
            slot.wait()
            return [output.get() for output in outputs]


def bits(values):
    """All NaNs count as one."""
    values = np.where(values == values, values, values.dtype.type(np.nan)) if values.dtype.kind != "u" else values
    return values.view(f"u{values.itemsize}")


def check(device, *cases):
    for case, result in zip(cases, made(device, *(lower_pixels(*case) for case in cases)), strict=True):
        expected = pillow_modes.batch(*case)
        assert result.dtype == expected.dtype
        np.testing.assert_array_equal(bits(result), bits(expected), str(case[2:]), strict=True)


def random_image(rng, mode, size):
    dtype, channels = MODES[mode]
    shape, style = (*size, channels), rng.integers(3)
    if mode == "F":
        values = rng.standard_normal(shape) * 10.0 ** rng.integers(-6, 6, shape if style else 1)
        special = rng.choice([0.0, -0.0] if style else [np.nan, np.inf, -np.inf], shape)
        return np.where(rng.random(shape) < (0.01, 0.1, 0.9)[style], special, values).astype(dtype)
    most = np.iinfo(dtype).max
    ramp = np.arange(np.prod(shape)).reshape(shape)  # whose averages are ties
    return (rng.integers(0, most + 1, shape), rng.choice([0, 1, most], shape), ramp)[style].astype(dtype)


def random_transform(rng, sizes):
    count, kind = len(sizes), rng.integers(5)
    fill = tuple(rng.integers(0, 256, 3).tolist()) if rng.random() < 0.5 else (int(rng.choice([0, 99, 255])),) * 3
    spared, others = rng.random(count) < 0.15, rng.integers(1, 28, sizes.shape)
    if kind == 0:
        corners, inside = rng.integers(-30, 30, sizes.shape), rng.random((count, 1)) < 0.5
        corners = np.where(inside, corners % sizes, corners // rng.integers(1, 6))
        others = np.where(inside, rng.integers(0, np.maximum(sizes - corners, 1)) + 1, others)
        corners[spared], others[spared] = 0, sizes[spared]
        return Cropping(others, corners, Padding(rng.choice(PADDING_MODES), fill))
    if kind == 1:
        return Flipping(sizes, rng.random(count) < 0.6, int(rng.integers(2)))
    if kind == 2:
        others = np.choose(rng.integers(0, 6, sizes.shape), [sizes, sizes * 3, -(-sizes // 2), *[others] * 3])
        return Resizing(others, rng.integers(0, len(FILTERS), count))
    degrees = np.where(rng.random(count) < 0.3, 90 * rng.integers(0, 4, count), rng.uniform(-180, 180, count))
    maps, others = rotated(degrees, sizes, expand=rng.random() < 0.5)
    if kind == 4:
        maps = np.hstack([maps, rng.normal(0, 0.03, (count, 2))])
    elif rng.random() < 0.3:  # Pillow has its own code for maps that keep the axes
        maps = rng.integers(-5, 20, (count, 6)) * (0.1, 0, 0.5, 0, 0.1, 0.5)
    records = warps(maps, rng.integers(0, 3, count), fill)
    records["map"][spared] = NO_WARP["map"]
    return Warping(np.where(spared[:, None], sizes, others), records, perspective=kind == 4)


def random_case(mode, seed):
    rng = np.random.default_rng([PIXEL_MODES.index(mode), seed])
    stored = rng.integers(1, 28, (rng.integers(1, 7), 2))
    images, orientations = [random_image(rng, mode, size) for size in stored], rng.integers(1, 9, len(stored))
    sizes, transforms = turned(stored, orientations), []
    for _ in range(seed % 5):
        transforms.append(random_transform(rng, sizes))
        sizes = transforms[-1].sizes
    output = PixelFormat(LAYOUTS[seed % 3], tuple((sizes.max(axis=0) + rng.integers(0, 3, 2)).tolist()))
    if rng.random() < 0.5:
        mean, std = map(tuple, rng.uniform(0.1, 0.9, (2, MODES[mode][1])))
        output = output._replace(mean=mean, std=std, dtype=str(rng.choice(FLOAT_TYPES)))
    return images, orientations, transforms, output


@each_mode
def test_random_chains_equal_pillow(mode, device):
    for first in range(0, 120, 3):
        check(device, *(random_case(mode, seed) for seed in range(first, first + 3)))


def test_both_back_ends_give_the_same_nans():
    columns = [lower_pixels(*random_case("F", seed)) for seed in range(60)]
    assert [each.tobytes() for each in made("cpu", *columns)] == [each.tobytes() for each in made("cuda", *columns)]


def test_every_colour_and_alpha_is_premultiplied_as_in_pillow(device):
    colours, alphas = np.mgrid[:256, :256].astype(np.uint8)
    image = np.dstack([colours, ~colours, colours, alphas])
    move = Warping(np.array([(256, 257)]), warps(np.array([(1.0, 0, -1, 0, 1, 0)]), BILINEAR, (9, 9, 9)))
    check(device, ([image], np.ones(1, int), [move], PixelFormat("NHWC", (256, 257))))


def test_a_nearest_warp_past_the_range_of_fixed_point(device):
    image = np.arange(80_000, dtype=np.float32).reshape(2, -1, 1)
    shear = Warping(np.array([(3, 50)]), warps(np.array([(0.1, 0.3, 39_990.3, 0.02, 0.1, 0.2)]), 0, (5, 5, 5)))
    check(device, ([image], np.ones(1, int), [shear], PixelFormat("NHWC", (3, 50))))


@pytest.mark.emulator
def test_launches_do_not_grow_with_the_batch_and_only_the_crop_is_uploaded():
    for count in 1, 9:
        pairs = np.ones((count, 2), np.int64)
        transforms = [Cropping(20 * pairs, 50 * pairs, BLACK), Resizing(8 * pairs, np.full(count, BICUBIC))]
        transforms.append(Flipping(8 * pairs, np.ones(count, bool), 1))
        cupy.emulation.log.clear()
        images = [np.zeros((300, 300, 1), np.uint16)] * count
        made("cuda", lower_pixels(images, pairs[:, 0], transforms, PixelFormat("NCHW", (8, 8))))
        (kind, uploaded), *rest = cupy.emulation.log
        assert kind == "upload" and uploaded < 3000 * count
        assert [name for kind, name in rest if kind == "launch"] == ["pixel_step", "pixel_step", "pixel_store"]


def test_a_size_past_the_limit_blames_its_image():
    resize = Resizing(np.array([(4, 4), (20_000, 20_000)]), np.full(2, BILINEAR))
    with pytest.raises(UnusableImageError, match="20000 high and 20000 wide, more than") as caught:
        lower_pixels(
            [np.zeros((2, 2, 4), np.uint8)] * 2, np.ones(2, int), [resize], PixelFormat("NHWC", (20_000, 20_000))
        )
    assert caught.value.place == 1


def saved(image, format, **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format, **options)
    return file.getvalue()


def png(width, depth, colour_type, row, transparent):
    """One row, of a kind that Pillow does not write."""
    header, key = struct.pack(">IIBBxxx", width, 1, depth, colour_type), np.array(transparent, ">u2").tobytes()
    chunks = b"IHDR" + header, b"tRNS" + key, b"IDAT" + zlib.compress(b"\0" + row), b"IEND"
    framed = ((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def decoded(data, mode):
    """The first row's values, and the kinds of the doubts."""
    pixels, _, doubts, _ = decode_in_mode(data, 0, mode)
    assert (pixels.dtype, pixels.shape[2]) == MODES[mode]
    return (pixels[0] if mode == "RGBA" else pixels[0, :, 0]).tolist(), [doubt.kind for doubt in doubts]


@pytest.mark.parametrize("mode", ["I;16", "F"])
def test_gray_files_keep_their_values(mode):
    deep, twelve, levels = np.uint16([[0, 255, 256, 65535]]), np.uint16([range(4096)]), np.uint8([[0, 1, 128, 255]])
    files = [(saved(deep, format), deep) for format in ("PNG", "TIFF", "PPM", "JPEG2000")]
    files += [(saved(deep.astype(dtype), "TIFF"), deep) for dtype in (">u2", "i4", "f4")]
    files += [(b"P5 4096 1 4095\n" + twelve.astype(">u2").tobytes(), twelve), (b"P2 2 1 1000\n7 999\n", [[7, 999]])]
    files += [(saved(Image.fromarray(levels).convert(own), "PNG"), levels) for own in ("L", "LA", "P", "RGB", "RGBA")]
    for data, values in files:
        assert decoded(data, mode) == (list(values[0]), ["8-bit"] * (values is levels and mode == "I;16"))


def test_values_that_a_mode_cannot_hold_get_a_doubt():
    integers, floats = saved(np.int32([[-5, 7, 70_000]]), "TIFF"), saved(np.float32([[0.25, 1.75, np.nan]]), "TIFF")
    assert decoded(integers, "F") == ([-5, 7, 70_000], [])
    assert decoded(integers, "I;16") == ([0, 7, 65535], ["integer values"])
    assert decoded(integers, "RGBA") == ([[0, 0, 0, 255], [7, 7, 7, 255], [255] * 4], ["integer values"])
    assert decoded(floats, "I;16") == ([0, 2, 0], ["float values"])
    assert decoded(floats, "F")[1] == []
    assert decoded(saved(np.int32([[2**24 + 1]]), "TIFF"), "F") == ([2**24], ["integer values"])
    assert decoded(saved(np.uint16([[0x1234]]), "PNG"), "RGBA") == ([[0x12, 0x12, 0x12, 255]], ["16-bit gray"])
    assert decoded(b"P6 1 1 1023\n" + bytes(6), "F") == ([0], ["16-bit colour"])
    assert decoded(saved(np.uint8([[[255, 0, 0, 9]]]), "PNG"), "I;16") == ([76], ["transparency", "colour", "8-bit"])


def test_tiff_s_signs_are_followed():
    signed = b"\x53\x01\x03\0\x01\0\0\0\x02"  # the entry of the sample format
    unsigned = saved(np.int32([[-(2**31)]]), "TIFF").replace(signed, signed[:-1] + b"\x01")
    assert decoded(unsigned, "F") == ([2**31], [])
    assert decoded(saved(np.uint8([[254]]), "TIFF", tiffinfo={339: 2}), "F") == ([-2], [])


def test_every_kind_of_transparency_reaches_rgba():
    levels = Image.fromarray(np.uint8([[3, 4]]))
    files = [saved(levels.convert(own), "PNG", transparency=3) for own in ("L", "P")]
    files += [saved(levels.convert("RGB"), "PNG", transparency=(3, 3, 3)), saved(levels, "GIF", transparency=3)]
    files += [saved(np.uint16([[300, 301]]), "PNG", transparency=300), png(2, 4, 0, b"\x34", 3)]
    files += [png(2, 2, 0, b"\x60", 1), png(2, 1, 0, b"\x80", 1), png(2, 16, 2, b"\1\2" * 3 + b"\2\2" * 3, [258] * 3)]
    for data in files:
        assert [pixel[3] for pixel in decoded(data, "RGBA")[0]] == [0, 255]


@each_mode
def test_the_orientation_is_read_also_behind_large_metadata(mode):
    (exif := Image.Exif())[274], text = 6, PngImagePlugin.PngInfo()
    text.add_text("comment", "x" * (2 << 20), zip=True)
    for options in {}, {"pnginfo": text}:
        image = decode_in_mode(saved(np.zeros((2, 3), np.uint8), "PNG", exif=exif, **options), 0, mode)
        assert (image.pixels.shape[:2], image.orientation) == ((2, 3), 6)


@each_mode
def test_bad_files_are_blamed(mode, monkeypatch):
    monkeypatch.setattr(host, "MAX_PIXELS", 1000)
    cut, large = (saved(np.random.default_rng(0).integers(0, 9999, (side, 30), np.uint16), "PNG") for side in (30, 40))
    for data, cause in (b"", "empty"), (b"text", "not an image"), (cut[:500], "truncated"), (large, "limit"):
        with pytest.raises(UnusableImageError, match=cause) as caught:
            decode_in_mode(data, 3, mode)
        assert caught.value.place == 3


@each_mode
def test_public_files_equal_pillow(mode):
    for path in sorted(public_data("other").iterdir()):
        pixels, _, doubts, _ = decode_in_mode(path.read_bytes(), 0, mode)
        with Image.open(path) as image:
            if image.mode.startswith("I"):
                expected = np.asarray(image)
                expected = Image.fromarray(np.uint8(expected >> 8)).convert(mode) if mode == "RGBA" else expected
            else:
                expected = image.convert("RGBA").convert("L" if mode == "I;16" else mode)
        np.testing.assert_array_equal(pixels, np.atleast_3d(expected), path.name)
        deep_colour = path.name in ("pillow_tiff_16bit_RGB.tiff", "pngsuite_basn2c16.png")
        assert ("16-bit colour" in [doubt.kind for doubt in doubts]) == deep_colour, path.name
