"""Images that are arrays already, and synthetic ones."""

import cupy
import numpy as np
import pytest
from PIL import Image
from scipy import stats

import gpuloader as gl
from support.reference import assert_same, replay
from support.running import load, samples


def cifar(count=12, width=32):
    rng = np.random.default_rng(0)
    return rng.integers(0, 256, (count, 32, width, 3), np.uint8), rng.integers(0, 10, (count, 1), np.uint8)


@pytest.mark.parametrize("width", [32, 13])
@pytest.mark.parametrize("where", ["resident", "capped", "too large"])
def test_arrays_go_through_the_image_kernels(tmp_path, device, width, where, monkeypatch):
    images, labels = cifar(width=width)
    if where == "too large":
        monkeypatch.setattr(cupy.cuda.runtime, "memGetInfo", lambda: (images.nbytes, images.nbytes))
    source = gl.from_tensor_slices({"image": images, "label": labels}).shuffle()
    options = {"max_memory": 30_000} if where == "capped" else {}
    for op, size in (gl.random_crop((30, 12), padding=4), None), (gl.random_resized_crop((9, 20)), (9, 20)):
        loaded = samples(source.map(op, gl.random_flip()).batch(5), device, **options)
        assert sorted(sample["index"] for sample in loaded) == list(range(12))
        for sample in loaded:
            Image.fromarray(images[sample["index"]]).save(tmp_path / "one.png")
            assert_same(sample["image"], replay(tmp_path / "one.png", sample, size))
            assert_same(sample["label"], np.int64(labels[sample["index"], 0]))


@pytest.mark.parametrize("layout", ["NHWC", "NCHW", "HWCN"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_layouts_need_no_op(device, layout, dtype):
    images, labels = cifar(width=5)
    pipeline = gl.from_tensor_slices((images.astype(dtype), labels)).batch(12, layout=layout)
    ((got, got_labels),) = load(pipeline, device)
    assert_same(got, images.astype(dtype).transpose(*map("NHWC".index, layout)))
    assert pipeline.element_spec == ((got.shape, dtype), (got_labels.shape, got_labels.dtype))


@pytest.mark.parametrize("shape", [(), (0,), (2,), (3,), (11,), (12,), (5, 16), (70_000,)])
@pytest.mark.parametrize("dtype", ["uint8", "float32", ">i2"])
def test_rows_of_any_size_are_gathered(device, shape, dtype):
    array = np.random.default_rng(0).integers(0, 100, (*shape, 6)).astype(dtype).T  # not contiguous
    ((rows, index),) = load(gl.from_tensor_slices(array).shuffle().batch(6), device, trace=True)
    assert np.array_equal(rows, array[index])


@pytest.mark.emulator
@pytest.mark.parametrize(("ops", "kernels"), [((), ["gather"]), ((gl.random_flip(),), ["resize_taps", "resample"])])
def test_arrays_that_fit_cross_the_bus_once(ops, kernels):
    images, labels = cifar(64)
    source = gl.from_tensor_slices((images, labels)).shuffle()
    pipeline = (source.map(*ops) if ops else source).batch(64)
    loader = gl.Loader(pipeline, "cuda")
    list(loader)
    cupy.emulation.log.clear()
    list(loader)
    assert sum(size for kind, size in cupy.emulation.log if kind == "upload") < images.nbytes / 10
    assert [name for kind, name in cupy.emulation.log if kind == "launch"] == kernels
    assert all(name in pipeline.explain() for name in kernels)


def test_synthetic_images_are_uniform_and_the_same_everywhere(device):
    source = gl.synthetic((17, 9), num_classes=7).take(70)
    (plain,) = load(source.map(dict).batch(70), "cpu")
    assert -1 <= plain["image"].min() <= plain["image"].max() < 1
    assert stats.kstest(plain["image"].ravel(), "uniform", (-1, 2)).pvalue > 1e-3
    assert stats.pearsonr(plain["image"].ravel()[1:], plain["image"].ravel()[:-1]).pvalue > 1e-3
    assert set(plain["label"]) == set(range(7))
    for layout in "NHWC", "NCHW", "HWCN":
        pipeline = source.batch(70, layout=layout)
        (batch,) = load(pipeline, device, max_memory=1 << 20)
        assert_same(batch["image"], plain["image"].transpose(*map("NHWC".index, layout)))
        assert_same(batch["label"], plain["label"])
        assert pipeline.element_spec == {name: (array.shape, array.dtype) for name, array in batch.items()}


@pytest.mark.emulator
def test_synthetic_images_are_made_on_the_device():
    cupy.emulation.log.clear()
    load(gl.synthetic(32).batch(8).take(1), "cuda")
    assert [size for kind, size in cupy.emulation.log if kind == "upload"] == [64, 64]
