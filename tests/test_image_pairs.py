"""`image_pairs`."""

import pickle
import shutil

import fsspec
import numpy as np
import pytest

import gpuloader as gl
from gpuloader.core.columns import Files
from gpuloader.pipeline.annotated import image_pairs
from support.skips import public_data


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Each file holds its own name."""
    monkeypatch.chdir(tmp_path)

    def write(names):
        for name in names.split():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(name)

    return write


def table(pipeline):
    return pipeline._definition.source


def samples(pipeline):
    return [b" ".join(table(pipeline).element(row).values()).decode() for row in range(pipeline.cardinality)]


def left_out(pipeline, root):
    notes = table(pipeline).notes
    return {why: sorted(name.removeprefix(f"{root}/") for name in names) for why, names in notes.left_out.items()}


def test_real_images_get_their_masks():
    root = public_data("dense/yolo")
    pipeline = pickle.loads(pickle.dumps(image_pairs(root / "images", mask=root / "masks")))
    for row, file in enumerate(files := sorted(root.glob("images/*/*"))):
        mask = root / f"masks/train2017/{file.stem}.png"
        assert table(pipeline).element(row) == {"image": file.read_bytes(), "mask": mask.read_bytes()}
    with gl.Loader(pipeline, "cpu") as loader:
        assert [sorted(sample) for sample in loader] == [["image", "mask"]] * len(files)


def test_files_are_matched_by_their_paths_without_the_extension(write, tmp_path, caplog):
    write("x/b.jpg x/a.1.JPG x/sub/b.png m/b.png m/A.1.png m/sub/b.tif y/b.jpg y/a.1.jpg y/sub/b.jpg")
    write("x/._b.jpg x/Thumbs.db m/.ipynb_checkpoints/b.png")
    pipeline = image_pairs("x", mask="m/", after=tmp_path / "y")
    expected = ["x/a.1.JPG m/A.1.png y/a.1.jpg", "x/b.jpg m/b.png y/b.jpg", "x/sub/b.png m/sub/b.tif y/sub/b.jpg"]
    assert (samples(pipeline), caplog.text) == (expected, "")
    assert table(pipeline).targets.kinds == {"mask": "mask", "after": "image"}
    assert left_out(pipeline, tmp_path) == {
        "not an image": ["x/._b.jpg", "x/Thumbs.db"],
        "a hidden or system folder": ["m/.ipynb_checkpoints/"],
    }
    column = table(pipeline).columns(np.array([2, 0]))["mask"]
    assert isinstance(column, Files)
    assert column.table.fetch(column.rows) == [b"m/sub/b.tif", b"m/A.1.png"]


def test_files_without_a_partner_are_named_or_skipped(write, tmp_path):
    write("x/a.jpg x/b.jpg x/c.jpg m/a.png m/b.png m/z.png y/a.png y/c.png")
    with pytest.raises(ValueError, match="unmatched='skip'") as raised:
        image_pairs("x", mask="m", after="y")
    for part in "1 files in 'x' have no mask: 'c.jpg'", "in 'm' have no image: 'z.png'", "have no after: 'b.jpg'":
        assert part in str(raised.value)
    pipeline = image_pairs("x", mask="m", after="y", unmatched="skip")
    assert samples(pipeline) == ["x/a.jpg m/a.png y/a.png"]
    assert left_out(pipeline, tmp_path) == {
        "it lacks a partner": ["m/b.png", "m/z.png", "x/b.jpg", "x/c.jpg", "y/c.png"]
    }


@pytest.mark.parametrize(
    ("images", "mask", "pair", "other"),
    [
        ("x", "m/*_mask.gif", "x/a.jpg m/a_MASK.gif", "m/a_edge.gif"),
        ("x/*_left.png", "m/*/*_ids.png", "x/ulm/a_left.png m/ulm/a_ids.png", "m/ulm/a_color.png"),
        ("x/**/img*", "m/seg*.*", "x/s/img1.jpg m/s/seg1.png", ""),
        ("x", "x/*_mask", "x/a.tif x/a_mask.tif", ""),
        ("*.jpg", "*.png", "a.jpg a.png", ""),
        ("x", "x/masks", "x/a.jpg x/masks/a.png", ""),
        ("x/*.heic", "m", "x/a.heic m/a.png", ""),
    ],
)
def test_patterns_and_shared_folders(write, tmp_path, caplog, images, mask, pair, other):
    write(f"{pair} {other}")
    pipeline = image_pairs(images, mask=mask)
    assert (samples(pipeline), caplog.text) == ([pair], "")
    assert list(left_out(pipeline, tmp_path).values()) == [[other]] * bool(other)


@pytest.mark.parametrize(
    ("files", "arguments", "message"),
    [
        ("m/a.png m/a.bmp", {"mask": "m"}, r"'a.bmp', 'a.png' in .*/m/ have the same stem.*m/\*\.bmp"),
        ("m/a.png x/a.png", {"mask": "m"}, "'a.jpg', 'a.png' in .*/x/ have the same stem"),
        ("m/a.png x/A.png", {"mask": "m"}, "have no mask: 'A.png'"),
        ("m/a_mask.png", {"mask": "m", "unmatched": "skip"}, r"No sample is whole.*pattern with \*"),
        ("m/a.txt", {"mask": "m"}, "mask 'm' has no images"),
        ("m/a.png", {"mask": "m/*_*.png"}, r"write one \* for the stem"),
        ("m/a.png", {"mask": "masks"}, "mask 'masks' names no folder"),
        ("m/a.png", {"label": "m"}, "pass mask= for masks"),
        ("m/a.png", {"mask": "m", "unmatched": "drop"}, "pass one of 'raise', 'skip'"),
        ("m/a.png", {"mask": True}, "mask is True; pass a path"),
        ("m/a.png", {}, "has only the images"),
    ],
)
def test_mistakes_are_explained(write, files, arguments, message):
    write(f"x/a.jpg {files}")
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
        image_pairs("x", **arguments)


def test_unknown_endings_are_told(write, caplog):
    write("x/a.jpg x/b.heic m/a.png")
    image_pairs("x", mask="m")
    assert "b.heic, do not end as images do" in caplog.text


def test_folders_in_a_store_or_a_zip(write, tmp_path):
    write("set/x/a.jpg set/m/a_mask.png")
    shutil.make_archive("set", "zip", "set")
    store, root = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    store.put("set", root, recursive=True)
    try:
        for images, mask in (f"{root}/x", f"{root}/m/*_mask.png"), ("zip://x::set.zip", "zip://m/*_mask.png::set.zip"):
            pipeline = pickle.loads(pickle.dumps(image_pairs(images, mask=mask)))
            assert samples(pipeline) == ["set/x/a.jpg set/m/a_mask.png"]
            assert table(pipeline).spans(np.array([0])) is None
    finally:
        store.rm(root, recursive=True)


def test_the_fingerprint_follows_the_names_but_not_the_root(write):
    write("x/a.jpg m/a.png m/a_2.png moved/x/a.jpg moved/m/a.png")
    first = table(image_pairs("x", mask="m", unmatched="skip")).fingerprint
    assert table(image_pairs("moved/x", mask="moved/m")).fingerprint == first
    assert table(image_pairs("x", mask="m/*_2.png")).fingerprint != first


def test_a_name_for_masks_that_gives_a_second_image_is_told(write, caplog):
    write("x/a.jpg m/a.npy")
    assert samples(image_pairs("x", seg="m")) == ["x/a.jpg m/a.npy"]
    assert 'mask=, or add .targets(seg="mask")' in caplog.text


def test_a_star_may_stand_for_a_folder(write):
    write("a/image.jpg a/mask.png b/image.jpg b/mask.png b/x/1.png b/m/1.png c/x/1.png c/m/1.png")
    assert samples(image_pairs("*/image.jpg", mask="*/mask.*")) == ["a/image.jpg a/mask.png", "b/image.jpg b/mask.png"]
    assert samples(image_pairs("*/x/*.png", mask="*/m/*")) == ["b/x/1.png b/m/1.png", "c/x/1.png c/m/1.png"]


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_folders_in_an_archive(write, kind):
    write("set/A/1.jpg set/A/2.jpg set/B/1_m.png set/B/2_m.png")
    shutil.make_archive("z", kind, "set")
    packed = pickle.loads(pickle.dumps(image_pairs(f"z.{kind}/A", mask=f"z.{kind}/B/*_m.png")))
    plain = image_pairs("set/A", mask="set/B/*_m.png")
    assert (samples(packed), table(packed).fingerprint) == (samples(plain), table(plain).fingerprint)


def test_other_endings_are_named(write):
    write("x/a.jpg m/a.nii m/a.mat")
    with pytest.raises(FileNotFoundError, match=r"end in '\.mat', '\.nii'"):
        image_pairs("x", mask="m")


def test_concat_says_why_it_takes_no_table_beside_them(write):
    write("x/a.jpg m/a.png")
    listed = gl.image_table({"image": ["x/a.jpg"], "mask": ["m/a.png"]}, label=None, fields=["mask"])
    with pytest.raises(ValueError, match="whose targets are columns"):
        gl.concat(image_pairs("x", mask="m"), listed.targets(mask="mask"))
