"""`decode(draft=True)` against Pillow's `draft`."""

import io
import itertools

import numpy as np
import pytest
from PIL import Image, ImageOps

import gpuloader as gl
from support import jpegs, progressive
from support.reference import assert_same, resized, upright
from support.running import load, outcome, samples
from support.skips import public_data


def drafted(path, scale):
    with Image.open(path) as image:
        if scale > 1:
            image.draft(None, (image.width // scale, image.height // scale))
        return ImageOps.exif_transpose(image).convert("RGB")


def replay(path, sample, size, scale=None):
    top, left, height, width = sample["crop"].tolist()
    scale = scale or max(each for each in (1, 2, 4, 8) if each == 1 or each <= min(height // size[0], width // size[1]))
    box = left // scale, top // scale, -(-(left + width) // scale), -(-(top + height) // scale)
    image = drafted(path, scale).crop(box)
    return resized(ImageOps.mirror(image) if sample["flipped"] else image, size), scale


def saved(pixels, mode, file_format):
    Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), file_format)
    return file.getvalue()


@pytest.mark.parametrize("sampling", jpegs.SAMPLINGS)
def test_a_resize_gives_what_pillow_gives_after_its_draft(tmp_path, device, sampling):
    sizes = itertools.product([3, 4, 9, 16, 33, 50], [4, 7, 8, 17, 31, 48])
    files = [jpegs.encode(jpegs.noise(*size), sampling, quality=90) for size in sizes]
    paths = jpegs.write(tmp_path, [*files, progressive.random_file(70, 41, sampling, 0)])
    for height, width in (1, 1), (2, 2), (4, 4), (8, 12), (16, 15):
        pipeline = gl.image_files(paths).map(gl.decode(draft=True), gl.resize((height, width))).batch(len(paths))
        for path, pixels in zip(paths, load(pipeline, device, host_decoded=1)[0]["image"], strict=True):
            with Image.open(path) as image:
                image.draft("RGB", (width, height))
                assert_same(pixels, resized(image.convert("RGB"), (height, width)), f"{path.name} to {height}x{width}")


def test_random_crops_of_every_kind_of_jpeg_in_two_epochs(tmp_path, device):
    files = [*jpegs.variety(60, 4, largest=300), *jpegs.variety(20, 5, largest=100, progressive=True)]
    files += [saved(jpegs.picture(120, 150, seed), "CMYK", "JPEG") for seed in range(4)]
    paths, scales = jpegs.write(tmp_path, files), set()
    ops = gl.decode(draft=True), gl.random_resized_crop((10, 14), (0.02, 1))
    pipeline = gl.image_files(paths).repeat(2).map(*ops).batch(len(paths))
    for path, sample in zip(paths * 2, samples(pipeline, device, host_decoded=48), strict=True):
        expected, scale = replay(path, sample, (10, 14))
        assert_same(sample["image"], expected, path.name)
        scales.add(scale)
    assert scales == {1, 2, 4, 8}


def test_a_flip_before_the_resize(tmp_path, device):
    paths = jpegs.write(tmp_path, [jpegs.encode(jpegs.picture(90, 77), orientation=turn) for turn in range(1, 9)])
    ops = gl.decode(draft=True), gl.random_crop(70), gl.random_flip(1.0), gl.resize((16, 15))
    for path, sample in zip(paths, samples(gl.image_files(paths).map(*ops).batch(8), device), strict=True):
        assert_same(sample["image"], replay(path, sample, (16, 15), 4)[0], path.name)


def test_views_share_the_scale_of_the_one_that_shrinks_least(tmp_path, device):
    (path,) = jpegs.write(tmp_path, [jpegs.encode(jpegs.picture(130, 170))])
    views = outcome(path, [gl.decode(draft=True), gl.views(gl.resize((8, 8)), gl.resize((60, 60)))], device)
    for view, side in zip(views, (8, 60), strict=True):
        assert_same(view, resized(drafted(path, 2), (side, side)))


@pytest.mark.parametrize(
    "ops",
    [[], [gl.center_crop(9)], [gl.resize(60)], [gl.pad(3), gl.resize(9)], [gl.grayscale(), gl.resize(9)]],
    ids=["nothing", "crop", "little", "padding", "colour"],
)
def test_nothing_changes_unless_a_resize_halves_the_decoded_image(tmp_path, device, ops):
    (path,) = jpegs.write(tmp_path, [jpegs.encode(jpegs.picture(90, 110))])
    assert_same(outcome(path, [gl.decode(draft=True), *ops], device), outcome(path, [gl.decode(), *ops], device))


@pytest.mark.parametrize("file_format", ["PNG", "BMP"])
def test_other_formats_are_decoded_at_full_size(tmp_path, file_format):
    (path,) = jpegs.write(tmp_path, [saved(jpegs.picture(90, 110), "RGB", file_format)])
    assert_same(outcome(path, [gl.decode(draft=True), gl.resize((9, 9))], "cpu"), resized(upright(path), (9, 9)))


def test_masks_boxes_and_draws_stay_as_they_are(device):
    mask = jpegs.noise(200, 240)[..., 0]
    sample = {"image": jpegs.encode(jpegs.picture(200, 240)), "mask": mask, "boxes": np.float32([[20, 30, 220, 190]])}
    source = gl.from_sequence([sample] * 4).targets(mask="mask", boxes="boxes")
    plain, draft = (
        load(source.map(gl.decode(draft=each), gl.random_resized_crop(24), gl.random_flip()).batch(4), device)[0]
        for each in (False, True)
    )
    assert_same(draft["mask"], plain["mask"])
    assert_same(draft["boxes"], plain["boxes"])
    assert 0 < np.abs(draft["image"].astype(int) - plain["image"]).mean() < 12


def test_modes_that_keep_a_file_s_values_have_no_draft():
    with pytest.raises(ValueError, match='draft needs the mode "RGB" or "L"'):
        gl.decode(mode="RGBA", draft=True)


def test_public_jpegs_of_every_coding_load_with_a_draft_if_they_load_without():
    paths, lossless = sorted(public_data("jpeg").glob("*.jpg")), 0
    for path in paths:
        plain, draft = (outcome(path, [gl.decode(draft=each), gl.resize((4, 4))], "cpu") for each in (False, True))
        assert type(plain) is type(draft), path.name
        if "lossless" in path.name and isinstance(plain, np.ndarray):
            assert_same(draft, plain, path.name)
            lossless += 1
    assert lossless
