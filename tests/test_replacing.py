"""on_error="replace": a run goes on, with the same shapes, steps and resume."""

import itertools
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import gpuloader as gl
from support import jpegs
from support.reference import assert_same
from support.running import load, on_host, outcome, plain

GOOD = jpegs.encode(jpegs.picture(64, 64), quality=95)
BAD = {3: b"", 4: b"<html>", 500: GOOD[:-300], 998: GOOD[: jpegs.scan_start(GOOD) + 20] + b"\xff\xd9", 999: None}
OPS = gl.decode(), gl.random_resized_crop(4)


def shade(label):
    return label % 25 * 10


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Each good image is flat, in the shade of its label."""
    flat = [jpegs.encode(np.full((8, 8, 3), shade(label), np.uint8), quality=100) for label in range(25)]
    paths = jpegs.write(tmp_path_factory.mktemp("bad"), [BAD.get(row, flat[row % 25]) or b"" for row in range(1000)])
    paths[999].unlink()
    return gl.image_files(paths, range(1000))


@pytest.mark.parametrize("mode", ["drop_remainder", "pad"])
def test_5_bad_files_in_1000_on_3_ranks(source, device, mode):
    size = 111 if mode == "drop_remainder" else 50  # so that only one sample is dropped
    pipeline, errors, labels = source.shuffle().map(*OPS).batch(size, **{mode: True}), {}, []
    for rank in range(3):
        loader = gl.Loader(pipeline, device, 0, rank, 3, on_error="replace")
        batches = list(map(on_host, loader))
        assert [len(batch["label"]) for batch in batches] == [size] * len(loader)
        for batch in batches:
            assert (shade(batch["label"]) == batch["image"].T).all()
            labels += batch["label"][batch.get("valid", ...)].tolist()
        errors |= {error.index: error for error in loader.errors}
    assert sorted(errors) == sorted(BAD)
    assert ("empty" in errors[3].cause, "No such file" in str(errors[999])) == (True, True)
    assert not set(labels) & set(BAD)
    assert len(labels) == 999 if mode == "drop_remainder" else sorted(labels) == sorted({*range(1000)} - {*BAD})


def test_substitutes_do_not_depend_on_batches_ranks_python_or_resume(source):
    def run(pipeline, state=None, **options):
        loader = gl.Loader(pipeline, "cpu", on_error="replace", **options)
        if state:
            loader.load_state_dict(state)
        return [label for batch in plain(loader) for label in batch["label"]]

    stream = source.take(12).shuffle().repeat(5)
    expected = run(stream.map(*OPS).batch(60))
    assert set(expected) == {*range(12)} - {3, 4}
    assert run(stream.map(dict, *OPS).batch(7), threads=4) == run(stream.map(*OPS, np.invert).batch(7)) == expected
    assert run(stream.map(*OPS).batch(5), rank=1, world_size=2) == expected[1::2]
    loader = gl.Loader(stream.map(*OPS).batch(4), "cpu", on_error="replace")
    list(itertools.islice(loader, 3))
    assert run(stream.map(*OPS).batch(9), loader.state_dict()) == expected[12:]


def test_a_generator_s_bad_sample_is_replaced():
    pipeline = gl.from_generator(lambda: [GOOD, b"", GOOD], 3).map(*OPS).batch(3, pad=True)
    assert load(pipeline, "cpu", on_error="replace")[0][1].tolist() == [True, False, True]


def test_max_errors_counts_distinct_samples(source):
    pipeline = source.take(10).repeat(4).map(*OPS).batch(5)
    loader = gl.Loader(pipeline, "cpu", on_error="replace", max_errors=2)
    assert (len(list(loader)), len(list(loader)), len(loader.errors)) == (8, 8, 2)
    with pytest.raises(gl.SampleError, match="makes 2 bad samples, and max_errors is 1"):
        list(gl.Loader(pipeline, "cpu", on_error="replace", max_errors=1))


def test_data_with_no_good_sample_stops_the_run(source):
    with pytest.raises(gl.SampleError, match="none of 100 other samples"):
        load(source.skip(3).take(2).map(*OPS).batch(2), "cpu", on_error="replace")
    with pytest.raises(gl.SampleError, match="max_errors is 100"):
        load(gl.image_files([f"{row}.jpg" for row in range(5000)]).map(*OPS).batch(999), "cpu", on_error="replace")


def test_a_function_s_own_error_is_no_bad_sample():
    with pytest.raises(ZeroDivisionError):
        load(gl.range(3).map(lambda x: 1 // int(x)), "cpu", on_error="replace")


def test_a_200_megapixel_photo_loads(tmp_path):
    Image.new("L", (16320, 12240), 90).save(path := tmp_path / "large.jpg")
    assert_same(outcome(path, [gl.decode(), gl.center_crop(2)], "cpu"), np.full((2, 2, 3), 90, np.uint8))


def test_a_png_that_claims_60000x60000_is_refused(tmp_path):
    Image.new("RGB", (1, 1)).save(path := tmp_path / "bomb.png")
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 60000, 60000) + data[24:29]
    path.write_bytes(data[:12] + header + zlib.crc32(header).to_bytes(4) + data[33:])
    assert "exceeds limit" in str(outcome(path, [gl.decode()], "cpu"))


@pytest.mark.parametrize("last", [gl.resize(20), lambda image: image], ids=["an op", "a function"])
def test_a_missing_crop_is_no_bad_sample_but_one_odd_size_is(small_files, last):
    def labels(rows):
        source = gl.image_files([small_files[row] for row in rows], rows)
        pipeline = source.map(gl.decode(), gl.random_equalize(), last).batch(len(rows))
        return [batch["label"].tolist() for batch in gl.Loader(pipeline, "cpu", on_error="replace")]

    with pytest.raises(gl.SampleError, match="but the first of its batch"):
        labels([0, 3, 6, 9])
    assert labels([0, 0, 9, 0]) == [[0, 0, 0, 0]]


def test_a_bad_file_does_not_keep_the_shapes_from_being_found(small_files):
    def spec(paths):
        return gl.image_files(paths).map(gl.decode(), gl.resize((4, 5))).batch(2).map(dict).element_spec

    assert spec(["missing.jpg", *small_files])["image"].shape == (2, 4, 5, 3)
    with pytest.raises(gl.SampleError, match=r"first\.jpg: No such file"):
        spec(["first.jpg", "second.jpg"])
