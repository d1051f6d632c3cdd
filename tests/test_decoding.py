"""Generated and public files that reach the decoders' corners."""

import itertools
import struct

import numpy as np
import pytest
from PIL import Image

import gpuloader as gl
from support import jpegs
from support.reference import assert_same, replay, upright
from support.running import load, outcome, samples
from support.skips import public_data


def assert_decoded(paths, device, host_decoded=0):
    loaded = load(gl.image_files(paths).map(gl.decode()), device, host_decoded)
    for path, element in zip(paths, loaded, strict=True):
        assert_same(element["image"], upright(path), path.name)


@pytest.mark.parametrize("sampling", jpegs.SAMPLINGS)
def test_sizes_from_one_pixel(tmp_path, device, sampling):
    sizes = itertools.product([1, 2, 3, 8, 9, 17, 32, 33], [1, 2, 3, 4, 5, 6, 8, 15, 16, 17, 33])
    assert_decoded(jpegs.write(tmp_path, [jpegs.encode(jpegs.noise(*size), sampling) for size in sizes]), device)


def test_samplings_orientations_restarts_and_qualities(tmp_path, device):
    paths = jpegs.write(tmp_path, jpegs.variety(160, seed=1))
    assert_decoded(paths, device)
    ops = gl.decode(), gl.random_resized_crop((20, 36), scale=(0.01, 1), interpolation="bicubic"), gl.random_flip()
    for path, sample in zip(paths, samples(gl.image_files(paths).map(*ops).batch(50), device), strict=True):
        assert_same(sample["image"], replay(path, sample, (20, 36), "bicubic"), path.name)


@pytest.mark.parametrize("sampling", jpegs.SAMPLINGS)
def test_crops_start_and_end_at_every_row_and_column(tmp_path, device, sampling):
    (path,) = jpegs.write(tmp_path, [jpegs.encode(jpegs.noise(37, 43), sampling, quality=90)])
    loaded = samples(gl.image_files([path]).repeat(400).map(gl.decode(), gl.random_crop((2, 3))).batch(400), device)
    tops, lefts = np.array([sample["crop"][:2] for sample in loaded]).T
    assert (set(tops), set(lefts)) == (set(range(36)), set(range(41)))
    for sample in loaded:
        assert_same(sample["image"], replay(path, sample), str(sample["crop"]))


def test_scans_that_never_fall_into_step_or_are_all_long_codes(tmp_path, device):
    white, noise = np.full((1200, 1600, 3), 255, np.uint8), jpegs.noise(300, 400)
    stripes = np.where(jpegs.noise(96, 96) > 127, 255, 0).astype(np.uint8)
    files = [
        jpegs.encode(white),
        jpegs.encode(white, "4:4:4", optimize=True),
        jpegs.encode(white, "gray", optimize=True),
        jpegs.encode(noise, quality=100),
        jpegs.encode(noise, "4:4:4", quality=100, restart_marker_rows=9),
        jpegs.encode(noise, "gray", restart_marker_blocks=1),
        jpegs.encode(noise, restart_marker_blocks=65535),
        *(jpegs.encode(stripes, "4:4:4", quality=quality) for quality in (1, 100)),
    ]
    assert_decoded(jpegs.write(tmp_path, files), device)


def test_a_twelve_megapixel_photo_among_thumbnails(tmp_path, device):
    files = [jpegs.encode(jpegs.picture(48, 64, seed)) for seed in range(6)]
    files.insert(3, jpegs.encode(jpegs.picture(3000, 4000), orientation=6, quality=85))
    paths = jpegs.write(tmp_path, files)
    pipeline = gl.image_files(paths).map(gl.decode(), gl.random_resized_crop(224, scale=(0.7, 1))).batch(7)
    for path, sample in zip(paths, samples(pipeline, device), strict=True):
        assert_same(sample["image"], replay(path, sample, (224, 224)), path.name)


def test_fill_bytes_comments_and_trailing_bytes(tmp_path, device):
    data = jpegs.encode(jpegs.noise(40, 60), restart_marker_blocks=2)
    start = jpegs.scan_start(data)
    files = [
        data[:start] + data[start:].replace(b"\xff\xd1", b"\xff\xff\xff\xd1").replace(b"\xff\xd9", b"\xff\xff\xd9"),
        data[:2] + b"\xff\xff" + data[2:],
        jpegs.with_segment(data, 0xFE, b"\xff\xd9 not the end"),
        data + b"trailing",
        data + data,
    ]
    assert_decoded(jpegs.write(tmp_path, files), device)


def exif(order, *entries):
    header = b"Exif\0\0" + {"<": b"II*\0", ">": b"MM\0*"}[order] + struct.pack(f"{order}IH", 8, len(entries))
    return header + b"".join(struct.pack(f"{order}HHI{'H2x' if e[1] == 3 else 'I'}", *e) for e in entries) + bytes(4)


XMP = b"http://ns.adobe.com/xap/1.0/\0"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("segments", "host_decoded"),
    [
        ([exif("<", (0x0112, 3, 1, 6))], 0),
        ([exif(">", (0x0100, 4, 1, 9), (0x0112, 3, 1, 8))], 0),
        ([exif(">", (0x0112, 3, 1, 0))], 0),
        ([exif(">", (0x0112, 3, 1, 9))], 0),
        ([XMP + b'<x tiff:Orientation="6"/>'], 0),
        ([XMP + b"<tiff:Orientation>3</tiff:Orientation>", exif("<", (0x0100, 4, 1, 9))], 0),
        ([XMP + b'<x tiff:Orientation="6"/>', exif("<", (0x0112, 3, 1, 1))], 0),
        ([exif("<", (0x0112, 4, 1, 5))], 1),
        ([exif("<", (0x010F, 2, 40, 9000), (0x0112, 3, 1, 6))], 1),
    ],
)
def test_orientation_is_read_as_pillow_reads_it(tmp_path, device, segments, host_decoded):
    data = jpegs.encode(jpegs.picture(20, 30))
    for segment in segments:
        data = jpegs.with_segment(data, 0xE1, segment)
    assert_decoded(jpegs.write(tmp_path, [data]), device, host_decoded)


def test_unreadable_exif_leaves_the_image_as_stored(tmp_path, device):
    data = jpegs.encode(jpegs.picture(20, 30))
    plain, odd = jpegs.write(tmp_path, [data, jpegs.with_segment(data, 0xE1, b"Exif\0\0nonsense")])
    assert_same(outcome(odd, [gl.decode()], device), upright(plain))


@pytest.mark.parametrize("progressive", [False, True])
def test_orientation_can_be_ignored(tmp_path, device, progressive):
    (path,) = jpegs.write(tmp_path, [jpegs.encode(jpegs.picture(20, 30), orientation=6, progressive=progressive)])
    with Image.open(path) as stored:
        assert_same(outcome(path, [gl.decode(exif_orientation=False)], device), stored)


@pytest.mark.parametrize(("junk", "host_decoded"), [(60_000, 0), (1_000_000, 1)])
def test_a_scan_far_longer_than_its_blocks_is_left_to_pillow(tmp_path, device, junk, host_decoded):
    data = jpegs.encode(jpegs.picture(20, 30))
    assert_decoded(jpegs.write(tmp_path, [data[:-2] + bytes(junk) + data[-2:]]), device, host_decoded)


def test_other_formats_join_the_batch(tmp_path, device):
    files = [jpegs.encode(jpegs.picture(50, 70, turn), orientation=turn, progressive=True) for turn in range(1, 9)]
    paths = jpegs.write(tmp_path, files + jpegs.variety(5, seed=2))
    for name in "a.png", "b.webp", "c.bmp":
        paths.insert(9, tmp_path / name)
        Image.fromarray(jpegs.picture(33, 61)).save(paths[9])
    pipeline = gl.image_files(paths).map(gl.decode(), gl.random_resized_crop(40), gl.random_flip()).batch(16)
    for path, sample in zip(paths, samples(pipeline, device, host_decoded=11), strict=True):
        assert_same(sample["image"], replay(path, sample, (40, 40)), path.name)


def decode_or_refuse_as_pillow_does(paths, device):
    """The names of the refused files."""
    refused = []
    for path in paths:
        result = outcome(path, [gl.decode()], device)
        if isinstance(result, gl.SampleError):
            refused.append(path.name)
            with pytest.raises(OSError):
                upright(path)
            continue
        with Image.open(path) as image:
            deep = np.dstack([np.asarray(image) >> 8] * 3).astype(np.uint8) if image.mode == "I;16" else None
        assert_same(result, upright(path) if deep is None else deep, path.name)
    return set(refused)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_formats_and_modes_that_pillow_writes(tmp_path, device):
    image = Image.fromarray(jpegs.picture(21, 34))
    modes = {"png": "1 L LA P RGBA", "tif": "1 L CMYK RGBA", "bmp": "1 P", "webp": "RGBA", "avif": "RGB", "jpg": "CMYK"}
    for suffix, names in modes.items():
        for mode in names.split():
            image.convert(mode).save(tmp_path / f"{mode}.{suffix}")
    for suffix in "gif", "mpo", "tif", "webp":
        image.save(tmp_path / f"frames.{suffix}", save_all=True, append_images=[image.rotate(180)])
    for suffix in "png", "tif":
        Image.fromarray(np.asarray(image)[..., 0] * np.uint16(251)).save(tmp_path / f"16-bit.{suffix}")
    image.save(tmp_path / "rgb.jpg", keep_rgb=True)
    image.save(tmp_path / "16-bit tables.jpg", qtables=[[300] * 64] * 2)
    data = jpegs.encode(jpegs.picture(32, 32))
    frame, tables, scan = (jpegs.find_segment(data, marker) for marker in (0xC0, 0xC4, 0xDA))
    changed = {
        "4-1-1.jpg": data[: frame + 11] + b"\x41" + data[frame + 12 :],  # as many blocks as 4:2:0 has
        "no huffman tables.jpg": data[:tables] + data[scan:],
        "junk between segments.jpg": data[:frame] + b"junk" + data[frame:],
        "12-bit.jpg": data[: frame + 4] + b"\x0c" + data[frame + 5 :],
        "truncated.jpg": data[:-100],
    }
    for name, content in changed.items():
        (tmp_path / name).write_bytes(content)
    assert decode_or_refuse_as_pillow_does(sorted(tmp_path.iterdir()), device) == {"12-bit.jpg", "truncated.jpg"}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_public_format_files(device):
    paths = sorted([*public_data("jpeg").iterdir(), *public_data("other").iterdir()])
    assert len(paths) > 80
    refused = decode_or_refuse_as_pillow_does(paths, device)
    assert {"ljt_monkey12.jpg", "wuffs_peacock.default.truncated.jpeg"} <= refused
