"""Files that Pillow reads in a misleading way, or only with a switch or a plugin."""

import io
import re
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile, PngImagePlugin

import gpuloader as gl
from gpuloader.codecs import png_metadata
from gpuloader.codecs.host import format_of
from support import jpegs
from support.reference import assert_same, upright
from support.running import load, outcome

pytestmark = pytest.mark.filterwarnings("ignore:Palette images with Transparency")

PIXELS = jpegs.noise(12, 20)
GRAY = PIXELS[..., 0].astype(np.int32)


def saved(image, kind, **options):
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def chunk(kind, body):
    return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)


def png_of_16_bit_colours(values):
    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return png_metadata.SIGNATURE + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "gpuloader"]


def decoded(folder, data, *ops, device="cpu"):
    """Three copies, so that a warning for each image would show."""
    paths = jpegs.write(folder, [data] * 3)
    return paths[0], load(gl.image_files(paths).map(*ops or [gl.decode()]).prefetch(1), device, None)[0]["image"]


DEEP = {
    "floats to 1": (saved(np.float32(GRAY / 255), "TIFF"), "32-bit float.*black"),
    "floats with gaps": (saved(np.float32(np.where(GRAY < 9, np.nan, GRAY / 255)), "TIFF"), "32-bit float.*black"),
    "signed floats": (saved(np.float32(GRAY - 128), "TIFF"), "32-bit float.*clips"),
    "a float map": (saved(np.float32(GRAY * 9), "PPM"), "32-bit float.*clips"),
    "floats to 255": (saved(np.float32(GRAY), "TIFF"), None),
    "wide integers": (saved(GRAY * 300, "TIFF", compression="tiff_lzw"), "32-bit integer.*clips"),
    "integers to 255": (saved(GRAY, "TIFF"), None),
    "12-bit colours": (png_of_16_bit_colours(PIXELS * np.uint16(16)), "16-bit.*dark"),
    "12-bit colours in a PPM": (b"P6 20 12 65535\n" + (PIXELS * np.uint16(16)).astype(">u2").tobytes(), "16-bit"),
    "16-bit colours": (png_of_16_bit_colours(PIXELS * np.uint16(257)), None),
    "a dark 8-bit image": (saved(PIXELS // 64, "PNG"), None),
}


@pytest.mark.parametrize("case", DEEP)
def test_deep_pixels_are_pillow_s_and_warn_if_they_mislead(tmp_path, caplog, case):
    data, cause = DEEP[case]
    path, pixels = decoded(tmp_path, data)
    assert_same(pixels, upright(path))
    assert len(warnings(caplog)) == bool(cause)
    assert not cause or re.search(f"0000.jpg .*{cause}.*uint8", *warnings(caplog))


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
@pytest.mark.parametrize("bits", [0, 8, 12, 14, 16])
def test_16_bit_gray_warns_if_it_uses_little_of_its_range(tmp_path, caplog, kind, bits):
    values = np.uint16(GRAY * (2**bits - 1) // 255)
    assert_same(decoded(tmp_path, saved(values, kind))[1], np.dstack([np.uint8(values >> 8)] * 3))
    assert ["16-bit" in line for line in warnings(caplog)] == [True] * (0 < bits < 16)


def transparent_files(alpha):
    """Where `alpha` is 255 everywhere, they declare transparency that no pixel uses."""
    rgba, used = Image.fromarray(np.dstack([PIXELS, alpha])), bool((alpha < 255).any())
    palette = Image.fromarray(np.uint8(GRAY % 8)).convert("P")
    palette.putpalette(jpegs.noise(16, 1).tobytes())
    yield from (saved(rgba, kind) for kind in ("PNG", "TIFF", "TGA"))
    yield saved(rgba, "WEBP", lossless=True, exact=True)
    yield from (saved(rgba.convert("LA"), kind) for kind in ("PNG", "TIFF"))
    yield from (saved(palette, kind, transparency=3 if used else 9, optimize=False) for kind in ("PNG", "GIF"))
    yield saved(palette, "PNG", transparency=bytes([255, 90, 0] if used else [255] * 8 + [0, 90]))
    yield saved(PIXELS, "PNG", transparency=tuple(PIXELS[0, 0].tolist()) if used else (1, 2, 3))
    yield saved(np.uint8(GRAY % 8), "PNG", transparency=3 if used else 9)


@pytest.mark.parametrize("opaque", [False, True])
def test_alpha_is_dropped_with_a_warning_or_shows_the_background(tmp_path, caplog, opaque):
    for data in transparent_files(jpegs.noise(12, 20, 1)[..., 0] | np.uint8(255 * opaque)):
        caplog.clear()
        path, pixels = decoded(tmp_path, data)
        assert_same(pixels, upright(path))
        with Image.open(path) as image:
            expected = Image.alpha_composite(Image.new("RGBA", image.size, (9, 0, 200)), image.convert("RGBA"))
        assert_same(decoded(tmp_path, data, gl.decode(background=(9, 0, 200)))[1], expected.convert("RGB"))
        assert [f"{path} has transparent" in line for line in warnings(caplog)] == [True] * (not opaque)


def test_a_transparent_16_bit_gray_shows_the_background(tmp_path, device):
    data = saved(np.uint16([[300, 60000, 301]]), "PNG", transparency=300)
    assert decoded(tmp_path, data, gl.decode(background=255), device=device)[1][0, :, 0].tolist() == [255, 234, 1]
    with pytest.raises(ValueError, match="decode's background is 256"):
        gl.decode(background=256)


@pytest.mark.parametrize("way", ["ops", "function", "filter", "flat_map"])
def test_each_pipeline_warns_once_of_each_kind(tmp_path, caplog, device, way):
    odd = [next(transparent_files(np.uint8(GRAY))), DEEP["floats to 1"][0]]
    paths = jpegs.write(tmp_path, [jpegs.encode(PIXELS), *odd, *odd])
    for _ in range(2):
        caplog.clear()
        images = gl.image_files(paths).map(gl.decode(), gl.center_crop(4))
        pipeline = {
            "ops": images,
            "function": images.map(np.invert),
            "filter": images.filter(lambda element: element["image"].ndim == 3),
            "flat_map": gl.range(5).flat_map(lambda row: gl.image_files([paths[row]]).map(gl.decode())),
        }[way]
        with gl.Loader(pipeline.batch(5), device) as loader:
            assert loader.element_spec and len([*loader, *loader]) == 2
        assert sorted(line.split()[1] for line in warnings(caplog)) == [str(paths[1]), str(paths[2])]


def large_chunks():
    junk, exif = b" " * 1_100_000, Image.Exif()
    exif[0x0112] = 6
    xmp, raw = junk + b'<x tiff:Orientation="8"/>', b"\nexif\n0\n" + (exif.tobytes() + junk).hex().encode()
    yield chunk(b"iCCP", b"large\0\0" + zlib.compress(junk))
    yield chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(raw))
    yield chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(xmp))
    comment = chunk(b"zTXt", b"Comment\0\0" + zlib.compress(junk))
    yield comment + chunk(b"eXIf", exif.tobytes()[6:])
    yield comment + chunk(b"tEXt", b"exif\0" + exif.tobytes())
    yield comment + chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + xmp[-30:])
    yield chunk(b"zTXt", b"Comment\0\0" + zlib.compress(junk[:1_000_000])) * 70


@pytest.mark.parametrize("at", [33, -12], ids=["before the pixels", "after them"])
def test_a_png_with_large_metadata_is_as_pillow_gives_it_without_limits(tmp_path, monkeypatch, at):
    plain = saved(PIXELS, "PNG")
    for chunks in large_chunks():
        (path,) = jpegs.write(tmp_path, [plain[:at] + chunks + plain[at:]])
        pixels = outcome(path, [gl.decode()], "cpu")
        with pytest.raises(ValueError, match="MAX_TEXT"):
            upright(path)
        with monkeypatch.context() as patch:
            patch.setattr(PngImagePlugin, "MAX_TEXT_CHUNK", 1 << 30)
            patch.setattr(PngImagePlugin, "MAX_TEXT_MEMORY", 1 << 30)
            assert_same(pixels, upright(path))
        assert format_of(path.read_bytes()) == "PNG"


def test_metadata_is_inflated_only_up_to_a_limit(monkeypatch):
    monkeypatch.setattr(png_metadata, "_MOST_INFLATED", 1 << 16)
    plain, bomb = saved(PIXELS, "PNG"), chunk(b"zTXt", b"XML:com.adobe.xmp\0\0" + zlib.compress(bytes(1 << 24)))
    tracemalloc.start()
    try:
        file, _ = png_metadata.split(plain[:33] + bomb * 5 + plain[33:])
        assert file == plain and tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["JPEG", "WEBP", "TIFF"])
def test_other_formats_take_large_metadata(tmp_path, kind):
    extra = {} if kind == "JPEG" else {"xmp": b" " * 2_000_000}
    path, pixels = decoded(tmp_path, saved(PIXELS, kind, icc_profile=bytes(2_000_000), **extra))
    assert_same(pixels, upright(path))


@pytest.mark.parametrize(
    ("then", "cap"), [((), None), ((np.copy,), None), ((), 700_000)], ids=["ops", "function", "cap"]
)
def test_damaged_jpegs_obey_pillow_s_switch(tmp_path, monkeypatch, device, then, cap):
    good, marked = (jpegs.encode(jpegs.noise(48, 48), orientation=6, restart_marker_rows=rows) for rows in (0, 1))
    middle = jpegs.scan_start(good) + 300
    damaged = [good[:middle] + b"\xff\xd9", good[:middle], marked.replace(b"\xff\xd1", b"", 1)]
    paths = jpegs.write(tmp_path, [good, *damaged, good[:middle] + b"\0" + b"\xff\0" * 8 + good[middle:], good])
    loader = gl.Loader(
        gl.image_files(paths).map(gl.decode(), gl.center_crop(48), *then).batch(6), device, max_memory=cap
    )
    with pytest.raises(gl.SampleError):
        list(loader)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    (batch,) = loader
    for path, pixels in zip(paths, batch["image"] if device == "cpu" else batch["image"].get(), strict=True):
        assert_same(pixels, upright(path), path.name)


def test_a_plugin_counts_from_when_it_is_registered(tmp_path, monkeypatch):
    def opened(file, _name):
        return PngImagePlugin.PngImageFile(io.BytesIO(file.read()[12:]))

    (path,) = jpegs.write(tmp_path, [b"\0\0\0\x18ftypheic" + saved(PIXELS, "PNG")])
    assert "register a Pillow plugin" in str(outcome(path, [gl.decode()], "cpu"))
    monkeypatch.setattr(Image, "ID", Image.ID.copy())
    monkeypatch.setattr(Image, "OPEN", Image.OPEN.copy())
    Image.register_open("WRAPPED", opened, lambda start: start[4:12] == b"ftypheic")
    assert_same(outcome(path, [gl.decode()], "cpu"), PIXELS)
