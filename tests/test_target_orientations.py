"""Targets lie on their objects, whichever way the photo is stored and whichever picture they were drawn on."""

import io
import itertools
import json

import numpy as np
import pytest
from PIL import Image, ImageOps

import gpuloader as gl
from support.dense import png
from support.running import load


def tagged(values, orientation, kind="PNG"):
    (exif := Image.Exif())[0x0112] = orientation
    Image.fromarray(values).save(file := io.BytesIO(), kind, exif=exif)
    return file.getvalue()


def upright(values, orientation):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(tagged(values, orientation)))))


def box_of(mask):
    ys, xs = np.nonzero(mask)
    return [int(each) for each in (xs.min(), ys.min(), xs.max() + 1, ys.max() + 1)]


def painted(size):
    (mask := np.zeros(size, np.uint8))[2:7, 3:11] = 200
    return mask, np.dstack([mask] * 3)


def assert_on_object(result):
    shown = result["image"][..., 0]
    assert "boxes" not in result or np.allclose(result["boxes"], [box_of(shown)], atol=1e-3)
    assert all(
        (result[name].reshape(*shown.shape, -1)[..., 0] == shown).all() for name in {"mask", "after"} & set(result)
    )


@pytest.mark.parametrize("turns", [True, False])
@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_every_way_that_a_target_may_lie(turns, kind, caplog):
    for size, is_upright in itertools.product([(16, 24), (16, 16)], [False, True]):
        (mask, image), samples = painted(size), []
        for orientation in range(1, 9):
            drawn = upright(mask, orientation) if is_upright else mask
            sample = {"image": tagged(image, orientation, kind), "boxes": [box_of(drawn)]}
            samples.append(sample | {"mask": png(drawn), "after": png(np.dstack([drawn] * 3))})
            if orientation > 1:  # files with an orientation of their own, also another than the image's
                other = upright(upright(mask, orientation), 8)
                samples.append(sample | {"mask": tagged(mask, orientation, "TIFF"), "after": tagged(other, 6)})
                samples.append(sample | {"mask": tagged(other, 6), "after": tagged(image, orientation, "TIFF")})
        source = gl.from_sequence(samples).targets(boxes="boxes", mask="mask", after="image", upright=is_upright)
        for result in load(source.map(gl.decode(turns)), "cpu", None):
            assert_on_object(result)
    assert "upright" not in caplog.text


def test_an_assumption_is_named_once_and_only_where_the_size_does_not_tell(caplog):
    mask, image = painted((16, 24))
    for orientation, warnings in (1, 0), (6, 0), (3, 1):
        source = gl.from_sequence([{"image": tagged(image, orientation), "mask": mask}] * 2).targets(mask="mask")
        assert_on_object(load(source.map(gl.decode()), "cpu", None)[0])
        assert caplog.text.count(".targets(upright=True)") == warnings


@pytest.mark.parametrize("turns", [True, False])
@pytest.mark.parametrize("function", [[], [dict]])
def test_annotations_on_the_upright_picture_stay_there_for_evaluation(tmp_path, turns, function):
    mask, image = painted((16, 24))
    box = left, top, right, bottom = box_of(upright(mask, 6))
    (tmp_path / "a.png").write_bytes(tagged(image, 6))
    (tmp_path / "a.txt").write_text(
        f"0 {(left + right) / 32} {(top + bottom) / 48} {(right - left) / 16} {(bottom - top) / 24}"
    )
    (tmp_path / "data.yaml").write_text("{train: ., names: [a]}")
    entry = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [left, top, right - left, bottom - top]}
    pictures = [{"id": 1, "file_name": "a.png", "height": 24, "width": 16}]
    (tmp_path / "a.json").write_text(
        json.dumps({"images": pictures, "annotations": [entry], "categories": [{"id": 1}]})
    )
    for source in gl.coco(tmp_path / "a.json", tmp_path), gl.yolo(tmp_path / "data.yaml"):
        np.testing.assert_allclose(load(source, "cpu")[0]["boxes"], [box], atol=1e-3)
        flipped = source.map(*function, gl.decode(turns), gl.random_flip(1))
        assert_on_object(load(flipped.map(np.copy), "cpu")[0])
        (batch,) = load(flipped.batch(1, to_original=True), "cpu", None)
        assert_on_object({name: values[0] for name, values in batch.items()})
        np.testing.assert_allclose(gl.original_boxes(batch["boxes"], batch["to_original"]), [[box]], atol=1e-3)
        assert batch["original_size"].tolist() == [[24, 16]]
