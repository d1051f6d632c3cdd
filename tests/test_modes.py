"""decode(mode=...) through whole pipelines. test_pixel_kernels.py has the kernels and the kinds of files."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

import gpuloader as gl
from support import jpegs
from support.chains import Replay
from support.dense import png
from support.reference import assert_same, resized
from support.running import load

_RNG = np.random.default_rng(0)
ARRAYS = {
    "L": _RNG.integers(0, 256, (3, 20, 26, 1), np.uint8),
    "RGBA": _RNG.integers(0, 256, (3, 20, 26, 4), np.uint8),
    "I;16": _RNG.integers(0, 65536, (3, 20, 26, 1), np.uint16),
    "F": _RNG.normal(0, 900, (3, 20, 26, 1)).astype(np.float32),
}
WHITES = {"L": 255, "RGBA": 255, "I;16": 65535, "F": 1}


def encoded(array):
    Image.fromarray(array.squeeze()).save(file := io.BytesIO(), "TIFF")
    return file.getvalue()


def expected(array):
    image = Image.fromarray(array.squeeze()).crop((4, 1, 22, 19))
    premultiplied = image.convert("RGBa") if image.mode == "RGBA" else image  # once for both axes
    return np.atleast_3d(ImageOps.mirror(resized(premultiplied, (11, 13), "bicubic").convert(image.mode)))


OPS = gl.center_crop(18), gl.resize((11, 13), "bicubic"), gl.random_flip(1)


@pytest.mark.parametrize("mode", ARRAYS)
def test_geometry_normalize_and_layouts_follow_the_mode(mode, device):
    arrays, right = ARRAYS[mode], np.stack(list(map(expected, ARRAYS[mode])))
    means = np.float32([0.1, 0.2, 0.3, 0.4][: arrays.shape[3]])
    normalized = (right / np.float32(WHITES[mode]) - means) / np.float32(0.5)
    for images, layout in (list(map(encoded, arrays)), "NHWC"), (arrays, "NCHW"), (arrays.squeeze(), "HWCN"):
        moved = gl.from_tensor_slices(images).map(gl.decode(mode=mode), *OPS)
        for pipeline, values in (moved, right), (moved.map(gl.normalize(means, 0.5)), normalized):
            (batch,) = load(pipeline := pipeline.batch(3, layout=layout), device, None)
            assert_same(batch, values.transpose(*map("NHWC".index, layout)))
            assert pipeline.element_spec == (batch.shape, batch.dtype)


@pytest.mark.parametrize("mode", ARRAYS)
def test_targets_padding_and_functions_follow_the_mode(mode, device):
    first, second, _ = ARRAYS[mode]
    sample = {"image": encoded(first), "after": second, "mask": np.ones((20, 26), np.uint8), "boxes": [[4, 1, 13, 10]]}
    source = gl.from_sequence([sample]).targets(after="image", mask="mask", boxes="boxes")
    decode = gl.decode(mode=mode)
    for ops in (decode, *OPS), (decode, OPS[0], np.copy, decode, *OPS[1:]):
        (batch,) = load(source.map(*ops).batch(1, pad_to=16), device, None)
        for name, array in ("image", first), ("after", second):
            assert_same(batch[name][0], np.pad(expected(array), ((0, 5), (0, 3), (0, 0))))
        assert (batch["mask"] == 1).sum() == 11 * 13 and batch["boxes"].tolist() == [[[6.5, 0, 13, 5.5]]]
    assert_same(load(gl.from_tensors(first).map(decode, *OPS, np.copy), device, None)[0], expected(first))


def test_gray_equals_pillow_s_and_takes_every_op(device):
    picture = jpegs.picture(30, 41)
    files = [jpegs.encode(picture, "gray", orientation=6), jpegs.encode(picture), png(picture)]
    ops = [gl.color_jitter(0.5, 0.5, 0.5, 0.2), gl.random_resized_crop(17), gl.rand_augment(4, fill=9)]
    (batch,) = load(gl.from_tensor_slices(files).map(gl.decode(mode="L"), *ops).batch(3), device, host_decoded=2)
    for place, file in enumerate(files):
        gray = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("L")
        assert_same(batch[place], np.asarray(Replay(0, place)(gray.convert("RGB"), ops))[..., :1])
    mosaics = (
        gl.from_tensor_slices(files[:1]).map(gl.decode(mode="L"), gl.mosaic(20)),
        gl.from_tensor_slices(files[:1]).map(gl.decode(), gl.mosaic(20)),
    )
    assert_same(load(mosaics[0], device)[0], load(mosaics[1], device)[0][..., :1])


def test_white_sets_the_scale():
    for mode, values in ("I;16", np.uint16([[4095, 0]])), ("F", np.float32([[4095, 0]])):
        source = gl.from_tensors(values).map(gl.decode(mode=mode))
        assert load(source.map(gl.normalize(0, 1, white=4095)), "cpu")[0].ravel().tolist() == [1, 0]
        assert load(source.map(gl.normalize(95, 20, white=1)), "cpu")[0].ravel().tolist() == [200, -4.75]


@pytest.mark.parametrize(
    ("ops", "words"),
    [
        (lambda: [gl.decode(mode="F"), gl.color_jitter(0.2)], "color_jitter.* only geometry"),
        (lambda: [gl.decode(mode="RGBA"), gl.random_apply(gl.rand_augment())], "only geometry"),
        (lambda: [gl.decode(mode="I;16"), gl.normalize(0, 1), gl.random_erasing()], "only geometry"),
        (lambda: [gl.decode(mode="F"), gl.mosaic(8)], "only geometry"),
        (lambda: [gl.decode(mode="L"), gl.normalize()], "does not fit the 1 channel of"),
        (lambda: [gl.decode(), gl.normalize((0.1, 0.2, 0.3, 0.4), 1)], "does not fit the 3 channels"),
        (lambda: [gl.decode(mode="CMYK")], "pass one of"),
        (lambda: [gl.decode(mode="RGBA", background=0)], "background needs"),
    ],
)
def test_what_a_mode_lacks_is_refused(ops, words):
    with pytest.raises(ValueError, match=words):
        gl.from_tensors(b"file").map(*ops())


def test_an_array_that_the_mode_cannot_hold_is_a_bad_sample():
    with pytest.raises(gl.SampleError, match=r"float32 of shape .* for 'I;16' pass uint16"):
        load(gl.from_tensor_slices(ARRAYS["F"]).map(gl.decode(mode="I;16")), "cpu")


def test_pillow_images_and_channels_first_arrays_are_read_as_what_they_are():
    palette = Image.fromarray(jpegs.picture(9, 12)).quantize(5)
    for mode in "RGB", "L", "RGBA":
        result = load(gl.from_sequence([palette]).map(gl.decode(mode=mode)), "cpu")[0]
        assert_same(result, np.atleast_3d(palette.convert(mode)))
    for mode, arrays in ARRAYS.items():
        planes = gl.from_tensor_slices(arrays.transpose(0, 3, 1, 2))
        assert_same(load(planes.map(gl.decode(mode=mode), gl.random_crop((20, 26))).batch(3), "cpu")[0], arrays)


def test_a_filter_keeps_the_mode():
    arrays = ARRAYS["I;16"]
    source = gl.from_tensor_slices({"image": arrays, "mask": arrays})
    for each in source, source.targets(mask="mask"):
        kept = each.map(gl.decode(mode="I;16"), gl.random_flip(0)).filter(lambda sample: sample["image"].any())
        assert_same(load(kept.map(gl.center_crop(18)).batch(3), "cpu")[0]["image"], arrays[:, 1:19, 4:22])
