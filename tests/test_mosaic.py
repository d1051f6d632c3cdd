import numpy as np
import pytest
from PIL import Image

import gpuloader as gl
from support import jpegs
from support.dense import assert_alike, pipeline_of, replayed, sample, unpadded
from support.reference import assert_same
from support.running import load, on_host

SAMPLES = [sample(seed) for seed in range(7)]
FILL = 9, 80, 200


def expected_mosaic(size, centre, rows):
    """Pillow pastes the tiles, each at its corner of the centre."""
    (height, width), (y, x) = size, centre
    canvases = {name: Image.new("RGB", (width, height), FILL) for name in ("image", "after")}
    canvases["mask"], objects = Image.new("L", (width, height), 255), []
    for quarter, row in enumerate(rows):
        given = replayed(SAMPLES[row], [gl.resize_keep_ratio((height // 2, width // 2), 1)])
        own_height, own_width = given["mask"].shape
        left, top = x - own_width * (1 - quarter % 2), y - own_height * (quarter < 2)
        for name, canvas in canvases.items():
            canvas.paste(Image.fromarray(given[name]), (left, top))
        for box, label, mask, points in zip(*map(given.get, ("boxes", "labels", "masks", "keypoints")), strict=True):
            (plane := Image.new("L", (width, height))).paste(Image.fromarray(mask), (left, top))
            points = points + np.float32([left, top, 0])
            points[:, 2] *= ((points[:, :2] >= 0) & (points[:, :2] < (width, height))).all(axis=1)
            box = (box + np.float32([left, top] * 2)).clip(0, [width, height] * 2)
            objects.append((box.tolist(), label, np.asarray(plane), points))
    return {name: np.asarray(canvas) for name, canvas in canvases.items()}, objects


def test_a_mosaic_is_four_samples_with_all_their_targets(device):
    (batch,) = load(pipeline_of(SAMPLES).map(gl.mosaic((50, 62), fill=FILL)).batch(7), device, trace=True)
    assert batch["id"].tolist() == list(range(7))
    for place, drawn in enumerate(batch["drawn"]["mosaic"].astype(int)):
        result, (pictures, objects) = unpadded(batch, place), expected_mosaic((50, 62), drawn[:2], drawn[2:])
        assert place in drawn[2:] and 12 <= drawn[0] <= 37 and result["count"] == len(objects)
        assert_alike(result, pictures)
        for own in zip(*map(result.get, ("boxes", "labels", "masks", "keypoints")), strict=True):
            assert any(all(np.allclose(*pair, atol=1e-3) for pair in zip(own, each, strict=True)) for each in objects)


def test_ops_after_a_mosaic_treat_it_as_any_image(device):
    mosaics = pipeline_of(SAMPLES).map(gl.random_flip(), gl.color_jitter(0.5), gl.mosaic(45, 0.6))
    ops = [gl.random_affine(20, scale=(0.7, 1.3)), gl.random_crop(30), gl.sanitize_boxes(), gl.rand_augment()]
    (batch,) = load(mosaics.map(*ops).batch(7), device)
    for place, given in enumerate(load(mosaics, "cpu")):
        assert_alike(unpadded(batch, place), replayed(given, ops, 0, place))


def test_an_image_with_no_partners_is_letterboxed(device):
    source = pipeline_of(SAMPLES)
    (mosaics,), (boxed,) = (
        load(source.map(op).batch(7), device) for op in (gl.mosaic((41, 33), 0), gl.letterbox((41, 33)))
    )
    assert_alike(mosaics, boxed)


def test_arrays_that_stay_on_the_device_make_the_same_mosaics():
    pipeline = gl.from_tensor_slices(jpegs.noise(60, 13).reshape(5, 12, 13, 3)).map(gl.mosaic(18), gl.normalize())
    assert_same(*(load(pipeline.batch(5, layout="HWCN"), device)[0] for device in ("cuda", "cpu")))


@pytest.mark.parametrize("on_error", ["replace", "skip"])
def test_a_bad_partner_is_named_and_replaced_and_its_sample_stays(on_error, device):
    files = [jpegs.encode(each["image"]) for each in SAMPLES]
    files[5], files[6] = b"no image", files[6][: jpegs.scan_start(files[6]) + 20]
    source = gl.from_sequence(
        [{"image": file, "boxes": each["boxes"]} for file, each in zip(files, SAMPLES, strict=True)]
    )
    pipeline = source.targets(boxes="boxes").map(gl.decode(), gl.mosaic(32)).batch(5).take(1)
    with gl.Loader(pipeline, device, on_error=on_error, trace=True) as loader:
        (batch,) = map(on_host, loader)
        assert batch["index"].tolist() == [0, 1, 2, 3, 4] and batch["drawn"]["mosaic"][:, 2:].max() == 4
        assert sorted(error.index for error in loader.errors) == [5, 6]
    with pytest.raises(gl.SampleError, match=r"sample [56]"):
        load(pipeline, device)


def test_partners_come_from_the_same_split():
    part = pipeline_of(SAMPLES).subset([1, 4, 6]).shuffle().map(gl.mosaic(8)).repeat(9).batch(27)
    assert set(load(part, "cpu", trace=True)[0]["drawn"]["mosaic"][:, 2:].ravel()) == {1, 4, 6}


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda source: source.map(gl.mosaic(8), np.invert), "no function, filter or flat_map can follow"),
        (lambda source: source.map(gl.mosaic(8), gl.mosaic(8)), "keep one mosaic"),
        (lambda source: source.map(gl.mosaic(8)).batch(2, to_original=True), "cannot lead back"),
        (lambda source: source.map(gl.normalize(), gl.mosaic(8)), "before normalize"),
        (lambda source: gl.from_tensors((SAMPLES[0]["image"], 3)).map(gl.mosaic(8)), "one label would be wrong"),
        (lambda source: gl.Loader(source.map(gl.mosaic(8)), "cuda", max_memory=1 << 30), "max_memory cannot"),
    ],
)
def test_what_cannot_go_with_a_mosaic_is_refused(build, words):
    with pytest.raises(ValueError, match=words):
        build(pipeline_of(SAMPLES))
