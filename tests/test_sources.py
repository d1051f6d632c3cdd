"""Listing and reading files."""

import os
import threading

import pytest
from torchvision.datasets import ImageFolder

import gpuloader as gl
from gpuloader.sources import reader
from support import jpegs
from support.reference import assert_same, upright
from support.running import load


def create(root, *names):
    for index, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(jpegs.encode(jpegs.noise(4, 5 + index)))


def assert_loads(pipeline, expected):
    for element, (path, label) in zip(load(pipeline.map(gl.decode()), "cpu"), expected, strict=True):
        assert_same(element["image"], upright(path), str(path))
        assert element.get("label") == label


def test_classes_and_order_are_torchvision_s(tmp_path):
    names = "b/2.jpg", "b/10.JPG", "b/x/1.png", "b/x-y/1.jpg", "b/x/z/1.jpg", "B/é 猫.jpeg", "a/1.jpg", "loose.jpg"
    create(tmp_path, *names, "a/notes.txt")
    (tmp_path / "c").symlink_to(tmp_path / "a")
    theirs, ours = ImageFolder(tmp_path), gl.image_folder(tmp_path)
    assert list(ours.classes) == theirs.classes
    assert_loads(ours, theirs.samples)


def test_leftovers_and_link_loops_are_left_out(tmp_path):
    create(tmp_path, "a/1.jpg", "a/._1.jpg", "a/.ipynb_checkpoints/1.jpg", ".git/1.jpg", "__MACOSX/a/1.jpg", "b/1.jpg")
    (tmp_path / "a" / "again").symlink_to(tmp_path)
    (tmp_path / "a" / "self").symlink_to("self")
    assert_loads(gl.image_folder(tmp_path), [(tmp_path / "a/1.jpg", 0), (tmp_path / "b/1.jpg", 1)])


def test_a_folder_without_classes_gives_images_only(tmp_path):
    create(tmp_path, "2.jpg", "1.jpg")
    assert list(gl.image_folder(tmp_path).element_spec) == ["image"]
    assert_loads(gl.image_folder(tmp_path), [(tmp_path / "1.jpg", None), (tmp_path / "2.jpg", None)])


def test_a_wrong_root_is_named(tmp_path):
    create(tmp_path, "a/notes.txt")
    with pytest.raises(FileNotFoundError, match=r"no images in .*\.jpg"):
        gl.image_folder(tmp_path)
    with pytest.raises(FileNotFoundError, match="nowhere' does not exist"):
        gl.image_folder(tmp_path / "nowhere")
    with pytest.raises(NotADirectoryError, match="is a file"):
        gl.image_folder(tmp_path / "a/notes.txt")


def test_relative_paths_outlive_a_change_of_folder(tmp_path, monkeypatch):
    odd = os.fsdecode(b"a/\xff.jpg")
    create(tmp_path, odd)
    monkeypatch.chdir(tmp_path)
    pipelines = gl.image_folder("."), gl.image_files(iter([odd]), iter([0]))
    monkeypatch.chdir("/")
    for pipeline in pipelines:
        assert_loads(pipeline, [(tmp_path / odd, 0)])


def test_many_threads_read_one_batch_while_its_buffer_grows(tmp_path, device, monkeypatch):
    read, read_pending, start = reader.Reader.read, reader._read_pending, threading.Barrier(8, timeout=60)
    one_batch, one_thread, ends, shared = threading.Lock(), threading.Lock(), [], []

    class AlwaysSlow(list):
        def append(self, seconds):
            pass

    def as_from_slow_storage(self, *arguments):
        with one_batch:
            self._seconds_a_file = AlwaysSlow([1.0])
            ends.clear()
            result = read(self, *arguments)
            # Every thread had put a file into the buffer when it ran out of room.
            shared.append(len(ends) > 8 and all(ends[:8]))
            return result

    def together(root, names, starts, files, *rest):
        # Each takes one file before they race for the others, since one thread could win them all.
        with one_thread:
            cursors, taken = rest[-1], rest[-1][0] + 1
            first_end, first_failed = read_pending(root, names, starts, files[:taken], *rest)
            cursors[0] = taken
            ends.append(first_end)
        start.wait()
        end, failed = read_pending(root, names, starts, files, *rest)
        return max(first_end, end), first_failed if first_failed < taken else failed

    monkeypatch.setattr(reader.Reader, "read", as_from_slow_storage)
    monkeypatch.setattr(reader, "_read_pending", together)
    data = [jpegs.encode(jpegs.noise(8, 8, seed)) + bytes(seed * seed // 4) for seed in range(600)]
    paths = jpegs.write(tmp_path, data)
    pipeline = gl.image_files(paths).map(gl.decode(), gl.center_crop(8)).batch(60).prefetch(1)
    images = [image for batch in load(pipeline, device, threads=8) for image in batch["image"]]
    for path, image in zip(paths, images, strict=True):
        assert_same(image, upright(path), path.name)
    assert sum(shared) >= 3
