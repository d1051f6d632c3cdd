"""A bad file raises SampleError, with its name, from the next() that would have delivered it."""

import os
import pickle

import numpy as np
import pytest

import gpuloader as gl
from support import jpegs
from support.reference import assert_same, upright
from support.running import loader_threads, outcome

GOOD = jpegs.encode(jpegs.picture(160, 160), quality=95)
RESTARTED = jpegs.encode(jpegs.picture(160, 160), restart_marker_rows=1)


def bad_code_at(data, share):
    at = jpegs.scan_start(data) + int(share * (len(data) - jpegs.scan_start(data)))
    return data[:at] + b"\0" + b"\xff\0" * 8 + data[at:]


def with_size(data, side):
    frame = jpegs.find_segment(data, 0xC0) + 5
    return data[:frame] + side.to_bytes(2) * 2 + data[frame + 4 :]


def sparse(path):
    with path.open("wb") as file:
        file.truncate(2**30 + 1)


CASES = {
    "missing": (lambda path: None, "No such file"),
    "folder": (lambda path: path.mkdir(), "not a regular file"),
    "pipe": (os.mkfifo, "not a regular file"),
    "huge file": (sparse, "limit of 1 GiB"),
    "empty": (b"", "empty"),
    "html": (b"<html>Not found</html>", "starts with b'<html>"),
    "cut in the header": (GOOD[:100], "not an image|Truncated"),
    "cut after the crop": (GOOD[:-200], "truncated"),
    "cut and closed": (GOOD[: len(GOOD) // 4] + b"\xff\xd9", "ends early"),
    "bad code before the crop": (bad_code_at(GOOD, 0.1), "damaged"),
    "bad code in an interval before the crop": (bad_code_at(RESTARTED, 0.05), "damaged"),
    "restart marker lost": (RESTARTED.replace(b"\xff\xd1", b"", 1), "damaged"),
    "larger than its data": (with_size(GOOD, 2000), "ends early"),
    "pixel bomb": (with_size(GOOD, 60000), "60000x60000 is more than the limit"),
    "smaller than the crop": (jpegs.encode(jpegs.noise(5, 9)), r"5 high and 9 wide.*resize\(150\)"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_error_names_file_and_cause(tmp_path, device, case):
    content, cause = CASES[case]
    (good,), bad = jpegs.write(tmp_path, [GOOD]), tmp_path / "bad.jpg"
    content(bad) if callable(content) else bad.write_bytes(content)
    crop = gl.random_crop(150) if case == "smaller than the crop" else gl.center_crop(16)
    batches = iter(gl.Loader(gl.image_files([good] * 4 + [bad] + [good] * 4).map(gl.decode(), crop).batch(3), device))
    next(batches)
    with pytest.raises(gl.SampleError, match=rf"bad\.jpg: .*({cause})") as caught:
        next(batches)
    assert (caught.value.path, caught.value.index) == (str(bad), 4)
    assert not loader_threads()


@pytest.mark.parametrize("data", [GOOD, RESTARTED], ids=["plain", "restart markers"])
def test_damage_after_the_crop_does_no_harm(tmp_path, device, data):
    good, damaged = jpegs.write(tmp_path, [data, bad_code_at(data, 0.9)])
    assert_same(outcome(damaged, [gl.decode(), gl.center_crop(16)], device), np.asarray(upright(good))[72:88, 72:88])
    assert isinstance(outcome(damaged, [gl.decode()], device), gl.SampleError)


def test_an_enormous_resize_is_refused(tmp_path, device):
    (path,) = jpegs.write(tmp_path, [jpegs.encode(jpegs.noise(1, 3000))])
    assert "1000 high and 3000000 wide" in str(outcome(path, [gl.decode(), gl.resize(1000)], device))


def test_the_error_survives_pickling():
    error = pickle.loads(pickle.dumps(gl.SampleError("a.jpg", "empty", 3)))
    assert (str(error), error.index) == ("a.jpg: empty", 3)
