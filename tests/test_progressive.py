"""Progressive JPEG in our own decoder, which leaves all that is unusual to Pillow."""

import io
import itertools

import numpy as np
import pytest
from PIL import Image, ImageFile

import gpuloader as gl
from support import jpegs, progressive
from support.reference import assert_same, replay, upright
from support.running import load, outcome, samples


def assert_right(folder, files, device):
    paths = jpegs.write(folder, files)
    source = gl.image_files(paths).map(gl.decode())
    for path, element in zip(paths, load(source, device, len(paths)), strict=True):
        assert_same(element["image"], upright(path), path.name)
    cropped = source.map(gl.random_resized_crop((20, 36), scale=(0.01, 1)), gl.random_flip()).batch(len(paths))
    for path, sample in zip(paths, samples(cropped, device, host_decoded=len(paths)), strict=True):
        assert_same(sample["image"], replay(path, sample, (20, 36)), path.name)


def test_files_from_pillow(tmp_path, device, pillow_decodes):
    files = [file for index, file in enumerate(jpegs.variety(100, seed=2, progressive=True)) if index % 5 != 3]
    sizes = itertools.product([1, 8, 9, 17], [1, 3, 16, 25], ["gray", "4:2:2", "4:2:0"])
    files += [jpegs.encode(jpegs.noise(*size), sampling, progressive=True) for *size, sampling in sizes]
    files.append(jpegs.encode(np.full((1500, 1600, 3), 77, np.uint8), progressive=True))  # runs of 32,767 blocks
    assert_right(tmp_path, files, device)
    assert not pillow_decodes


@pytest.mark.parametrize("sampling", jpegs.SAMPLINGS)
def test_any_order_of_scans_with_any_tables_and_restarts(tmp_path, device, sampling, pillow_decodes):
    sizes = np.random.default_rng(0).integers(1, 70, (12, 2)).tolist()
    files = [progressive.random_file(*size, sampling, seed) for seed, size in enumerate(sizes)]
    assert_right(tmp_path, files, device)
    assert not pillow_decodes


def test_photos_beside_baseline_files(tmp_path, device, photos, pillow_decodes):
    pictures = [np.asarray(upright(path)) for path in photos[:8]]
    paths = jpegs.write(tmp_path, [jpegs.encode(each, progressive=index % 2) for index, each in enumerate(pictures)])
    pipeline = gl.image_files(paths).map(gl.decode(), gl.random_resized_crop(32)).batch(8)
    for path, sample in zip(paths, samples(pipeline, device, host_decoded=4), strict=True):
        assert_same(sample["image"], replay(path, sample, (32, 32)), path.name)
    assert not pillow_decodes


def test_pillow_takes_files_whose_last_scans_are_missing_or_odd(tmp_path, device, pillow_decodes):
    files = []
    for sampling in "gray", "4:2:0":
        data = jpegs.encode(jpegs.picture(50, 70), sampling, orientation=6, progressive=True)
        last = data.rindex(b"\xff\xc4")
        table = progressive.segment(0xDB, [0, *range(1, 65)])
        files += [data[:last] + b"\xff\xd9", data[:-2] + data[last:], data[:last] + table + data[last:]]
    assert_right(tmp_path, files, device)
    assert sorted(pillow_decodes) == [0] * 7 + [1, 2, 3, 4, 5]  # one by one, and then as a batch


def test_damaged_files_come_out_as_from_pillow(tmp_path, pillow_decodes):
    rng, refused = np.random.default_rng(0), 0
    originals = jpegs.variety(10, seed=3, largest=60, progressive=True)
    originals += [progressive.random_file(30, 41, sampling, 1) for sampling in jpegs.SAMPLINGS]
    files = [jpegs.damage(originals[index % 15], rng) for index in range(400)]
    for index in range(600):  # one wrong bit often leaves a stream that decodes
        data = bytearray(originals[index % 15])
        data[rng.integers(jpegs.scan_start(data), len(data) - 2)] ^= 1 << rng.integers(8)
        files.append(data)
    for path in jpegs.write(tmp_path, files):
        result = outcome(path, [gl.decode()], "cpu")
        if isinstance(result, gl.SampleError):
            refused += 1
            with pytest.raises(OSError, match=r"broken data|truncated"):
                upright(path)
        else:
            assert_same(result, upright(path), path.name)
    assert 50 < refused < len(pillow_decodes) < len(files) - 50


def claiming(side, **options):
    data = bytearray(jpegs.encode(jpegs.picture(16, 16), **options))
    frame = jpegs.find_segment(data, 0xC2 if options else 0xC0) + 5
    data[frame : frame + 4] = side.to_bytes(2) * 2
    return bytes(data)


@pytest.mark.parametrize(
    ("side", "options"), [(16000, {"progressive": True}), (3000, {"progressive": True}), (16000, {})]
)
def test_a_size_that_the_bytes_cannot_hold_is_refused_before_decoding(tmp_path, device, monkeypatch, side, options):
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("it was decoded"))
    (path,) = jpegs.write(tmp_path, [data := claiming(side, **options)])
    cause = outcome(path, [gl.decode(), gl.center_crop(8)], device).cause
    assert cause == f"it claims to be {side} high and {side} wide, which {len(data)} bytes cannot hold"


def test_who_accepts_damage_gets_a_photo_of_which_little_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    photo, bomb = jpegs.write(tmp_path, [claiming(side, progressive=True) for side in (900, 16000)])
    assert_same(outcome(photo, [gl.decode()], "cpu"), Image.open(io.BytesIO(photo.read_bytes())))
    assert "cannot hold" in outcome(bomb, [gl.decode()], "cpu").cause
