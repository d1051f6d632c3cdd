"""PNG files are decoded only as far as their crops reach."""

import io
import zlib

import numpy as np
import pytest
from PIL import Image

import gpuloader as gl
from gpuloader.codecs import png
from support import jpegs
from support.reference import assert_same, replay, upright
from support.running import load, outcome, samples

COLOUR_TYPES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # and their channels


def chunk(kind, body=b""):
    return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)


def random_file(height, width, colour_type, seed, before=b"", after=b"", edit=lambda rows: rows.tobytes()):
    """Any bytes are valid behind a row's filter, so these are random."""
    rng = np.random.default_rng(seed)
    rows = rng.integers(0, rng.choice([3, 256]), (height, 1 + width * COLOUR_TYPES[colour_type]), np.uint8)
    rows[:, 0] = rng.integers(0, 5, height)
    header = chunk(b"IHDR", width.to_bytes(4) + height.to_bytes(4) + bytes([8, colour_type, 0, 0, 0]))
    header += chunk(b"PLTE", rng.bytes(3 * int(rng.choice([9, 256])))) if colour_type == 3 else b""
    data, step = zlib.compress(edit(rows)), int(rng.choice([7, 8192]))
    pixels = b"".join(chunk(b"IDAT", data[start : start + step]) for start in range(0, len(data), step))
    return b"\x89PNG\r\n\x1a\n" + header + before + pixels + after + chunk(b"IEND")


def exif(orientation):
    (tags := Image.Exif())[0x0112] = orientation
    return chunk(b"eXIf", tags.tobytes()[6:])


def assert_right(paths, device):
    source = gl.image_files(paths).map(gl.decode())
    for path, element in zip(paths, load(source, device, len(paths)), strict=True):
        assert_same(element["image"], upright(path), path.name)
    cropped = source.map(gl.random_resized_crop((9, 14), scale=(0.01, 1)), gl.random_flip()).batch(len(paths))
    for path, sample in zip(paths, samples(cropped, device, host_decoded=len(paths)), strict=True):
        assert_same(sample["image"], replay(path, sample, (9, 14)), path.name)


@pytest.mark.parametrize("colour_type", COLOUR_TYPES)
def test_every_filter_size_and_orientation(tmp_path, device, colour_type, pillow_decodes):
    sizes, date = np.random.default_rng(0).integers(1, 50, (24, 2)).tolist(), chunk(b"tEXt", b"date:create\0then")
    sizes += [1, 1], [1, 9], [9, 1]
    files = [random_file(*size, colour_type, seed, exif(seed % 8 + 1), date) for seed, size in enumerate(sizes)]
    assert_right(jpegs.write(tmp_path, files), device)
    assert not pillow_decodes


@pytest.mark.parametrize("colour_type", COLOUR_TYPES)
def test_transparent_pixels_on_a_background_in_gray(tmp_path, colour_type, pillow_decodes):
    clear = {0: bytes([0, 1]), 2: bytes(6), 3: bytes([0, 90, 200])}.get(colour_type)
    files = [random_file(20, 30, colour_type, seed, chunk(b"tRNS", clear) if clear else b"") for seed in range(6)]
    for path in jpegs.write(tmp_path, files):
        behind = Image.new("RGBA", (30, 20), (9, 99, 199))
        expected = Image.alpha_composite(behind, Image.open(io.BytesIO(path.read_bytes())).convert("RGBA"))
        ops = gl.decode(background=(9, 99, 199), mode="L"), gl.center_crop((10, 20))
        assert_same(outcome(path, ops, "cpu")[..., 0], expected.convert("L").crop((5, 5, 25, 15)))
    assert not pillow_decodes


def test_an_orientation_behind_the_pixels_and_an_animation_are_left_to_pillow(tmp_path):
    frames, animation = [Image.fromarray(jpegs.noise(12, 15, seed)) for seed in range(2)], io.BytesIO()
    frames[0].save(animation, "PNG", save_all=True, append_images=frames[1:])
    xmp = chunk(b"iTXt", b'XML:com.adobe.xmp\0\0\0\0\0<x tiff:Orientation="8"/>')
    paths = jpegs.write(
        tmp_path, [*(random_file(12, 15, 2, 0, after=each) for each in (exif(6), xmp)), animation.getvalue()]
    )
    assert [upright(path).size for path in paths] == [(12, 15), (12, 15), (15, 12)]
    assert_right(paths, "cpu")


def test_rows_below_the_crop_are_not_inflated(tmp_path, monkeypatch):
    lengths, unfilter = [], png.unfilter
    monkeypatch.setattr(png, "unfilter", lambda *given: lengths.append(len(given[0])) or unfilter(*given))
    (path,) = jpegs.write(tmp_path, [random_file(100, 30, 2, 0)])
    assert_same(outcome(path, [gl.decode(), gl.center_crop(10)], "cpu"), upright(path).crop((10, 45, 20, 55)))
    assert lengths == [55 * 91 + png.PADDING]


def test_damage_anywhere_gets_pillow_s_verdict_whatever_the_crop(tmp_path):
    rng, files, refused = np.random.default_rng(0), [], 0
    for seed in range(300):
        data = bytearray(random_file(30, 20, list(COLOUR_TYPES)[seed % 5], seed))
        data[rng.integers(8, len(data))] ^= 1 << rng.integers(8)
        files.append(bytes(data[: rng.integers(len(data))] if seed % 4 == 0 else data))
    files.append(random_file(30, 20, 2, 0, edit=lambda rows: (rows | 8).tobytes()))  # no such filter
    files.append(random_file(30, 20, 2, 0, edit=lambda rows: rows.tobytes()[:100]))
    for path in jpegs.write(tmp_path, files):
        result = outcome(path, [gl.decode(), gl.center_crop(4)], "cpu")
        try:
            expected = upright(path).crop((8, 13, 12, 17))
        except (OSError, SyntaxError, ValueError):
            assert isinstance(result, gl.SampleError), path.name
            refused += 1
        else:
            assert_same(result, expected, path.name)
    assert 100 < refused < len(files) - 20
