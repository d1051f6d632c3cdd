"""Python functions on elements, images and batches."""

import io
import pickle
import threading
import time

import cupy
import numpy as np
import pytest
import torch
from PIL import Image

import gpuloader as gl
from support import slow_consumer
from support.reference import assert_same, upright
from support.running import load, values


@pytest.fixture
def source(small_files):
    return gl.image_files(small_files, range(11))


def test_before_decode_a_function_sees_the_element(source, small_files, device):
    def relabel(element):
        assert element["image"] == small_files[element["label"]].read_bytes()
        element["label"], element["name"] = np.uint8(10 - element["label"]), f"file {element['label']}"
        return element

    ops = gl.decode(), gl.random_resized_crop(8)
    pipeline = source.map(relabel, *ops).batch(11)
    (batch,), (expected,) = load(pipeline, device), load(source.map(*ops).batch(11), "cpu")
    assert_same(batch["image"], expected["image"])
    assert_same(batch["label"], expected["label"][::-1])
    assert batch["name"][3] == "file 3"
    assert pipeline.element_spec == {name: (array.shape, array.dtype) for name, array in batch.items()}
    assert values(source.take(1))[0]["label"] == 0


def test_after_ops_a_function_sees_the_image_that_the_device_would_make(source, device):
    before, after = (gl.decode(), gl.random_resized_crop(12)), (gl.random_crop(8), gl.random_flip())
    pipeline = source.shuffle().map(*before, np.invert, *after).batch(4, layout="NCHW")
    plain = source.shuffle().map(*before, *after).batch(4, layout="NCHW")
    for batch, expected in zip(load(pipeline, device), load(plain, "cpu"), strict=True):
        assert_same(batch["image"], 255 - expected["image"])
        assert_same(batch["label"], expected["label"])
    assert "through the host" in pipeline.explain()
    assert "through the host" not in plain.explain()


@pytest.mark.parametrize("layout", ["NHWC", "HWCN"])
def test_a_function_may_set_the_size_and_type(source, small_files, device, layout):
    pipeline = source.map(gl.decode(), lambda image: image[:5, :7, :1] / 2).batch(11, layout=layout)
    expected = np.stack([np.asarray(upright(path))[:5, :7, :1] / 2 for path in small_files])
    expected = expected.transpose(*map("NHWC".index, layout))
    assert_same(load(pipeline, device)[0]["image"], expected)
    assert pipeline.element_spec["image"] == (expected.shape, np.float64)


@pytest.mark.parametrize("ops", [(), (gl.normalize(),)])
def test_sizes_that_differ_are_named_with_the_op_to_add(source, device, ops):
    with pytest.raises(gl.SampleError, match=r"1\.jpg.*31.*49.*30.*50.*gl\.center_crop"):
        load(source.map(gl.decode(), np.invert, *ops).batch(2), device)


def test_filter_reads_a_file_only_if_it_asks_for_the_image(source, small_files):
    missing = gl.image_files([*small_files, "missing.jpg"], range(12)).map(gl.decode(), gl.random_resized_crop(4))
    kept = missing.map(gl.one_hot(12)).filter(lambda element: element["label"][:3].any())
    assert "huffman_decode" in kept.explain()
    assert [np.argmax(each["label"]) for each in values(kept)] == [0, 1, 2]
    tall = source.map(gl.decode()).filter(lambda element: element["image"].shape[0] > 38)
    assert [each["label"] for each in values(tall)] == [9, 10]
    with pytest.raises(gl.SampleError, match=r"missing\.jpg: No such file"):
        values(missing.filter(lambda element: element["image"].any()))


def test_flat_map_over_files_and_over_pixels(source, small_files, device):
    ops = gl.decode(), gl.center_crop(8)
    expected = load(source.map(*ops).batch(11), "cpu")[0]["image"]
    joined = gl.range(0, 11, 4).flat_map(lambda first: gl.image_files(small_files[first : first + 4]))
    inner = gl.range(11).flat_map(lambda row: source.skip(row).take(1).map(*ops))
    for pipeline in joined.map(*ops), inner:
        assert_same(load(pipeline.batch(11), device)[0]["image"], expected)
    halves = source.map(*ops).flat_map(lambda each: gl.from_tensor_slices(each["image"].reshape(2, 4, 8, 3)))
    assert_same(load(halves.map(gl.random_flip(1)).batch(22), device)[0], expected.reshape(22, 4, 8, 3)[:, :, ::-1])


def test_a_sequence_may_mix_bytes_arrays_and_pillow_images(small_files, device):
    png = io.BytesIO()
    upright(small_files[3]).save(png, "PNG")
    images = small_files[0].read_bytes(), np.asarray(upright(small_files[1])), upright(small_files[2]), png.getvalue()
    ops = gl.decode(), gl.random_resized_crop(8)
    ((got, labels),) = load(gl.from_sequence(list(zip(images, range(4), strict=True))).map(*ops).batch(4), device, 1)
    assert_same(got, load(gl.image_files(small_files[:4]).map(*ops).batch(4), "cpu")[0]["image"])
    assert_same(labels, np.arange(4))


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (b"<html>", "put gl.decode"),
        ("cat.jpg", "the text 'cat.jpg'"),
        (np.zeros((4, 4, 3)), r"float64 of shape \(4, 4, 3\)"),
        (Image.new("L", (4, 4)), r"uint8 of shape \(4, 4\)"),
    ],
)
def test_what_is_no_image_is_named(image, cause, device):
    with pytest.raises(gl.SampleError, match=f"sample 1 of from_sequence.*{cause}"):
        load(gl.from_sequence([np.zeros((4, 4, 3), np.uint8), image]).map(gl.resize((2, 2))).batch(2), device)


def test_elements_of_another_structure_are_named():
    with pytest.raises(gl.SampleError, match=r"sample 1 .*\{'b': '_'\}.*\{'a': '_'\}"):
        values(gl.from_sequence([{"a": 1}, {"b": 1}]).batch(2))


def test_an_error_arrives_as_it_is_after_the_batches_before_it():
    def fail(value):
        if value >= 5:
            raise KeyError(int(value))
        return value

    for parallel in None, 3:
        batches = iter(gl.Loader(gl.range(20).map(fail, num_parallel_calls=parallel).batch(2), "cpu"))
        assert [next(batches).tolist(), next(batches).tolist()] == [[0, 1], [2, 3]]
        with pytest.raises(KeyError, match=r"5\n.*sample 5 of range"):
            next(batches)


def test_a_function_cannot_change_the_source():
    def double(row):
        row *= 2
        return row

    for data in np.ones((2, 2)), torch.ones(2, 2):
        for source in gl.from_tensor_slices(data), gl.from_sequence(data):
            assert values(source.map(double).repeat(2)) == [[2, 2]] * 4


def test_a_pipeline_with_named_functions_pickles(source):
    pipeline = source.map(dict, gl.one_hot(11), dict).filter(len).map(gl.decode(), np.invert, gl.random_crop(4))
    for each in pipeline.batch(4).map(dict, gl.random_flip()), gl.range(4).flat_map(gl.range):
        expected = values(each)
        assert values(pickle.loads(pickle.dumps(each))) == expected


def test_the_spec_is_tried_on_batches_that_occur():
    assert gl.range(10).batch(4).map(lambda batch: batch.reshape(-1, 2)).element_spec.shape == (None, 2)
    assert "Output" not in gl.range(0).map(abs).explain()


def test_by_default_calls_come_one_at_a_time_in_order():
    seen = []

    def record(value):
        time.sleep(0.001 * (value % 3))
        seen.append(value)
        return value

    values(gl.range(40).map(lambda x: x, num_parallel_calls=4).map(record).batch(3).prefetch(5), threads=4)
    assert seen == list(range(40))


@pytest.mark.parametrize("form", ["samples", "map_and_batch calls", "map_and_batch batches", "batches"])
def test_as_many_calls_run_at_once_as_asked_and_order_is_kept(form):
    together, running, most = threading.Barrier(6, timeout=60), [], []

    def meet(value):
        running.append(1)
        most.append(len(running))
        together.wait()
        running.pop()
        return value

    source = gl.range(36)
    pipeline = {
        "samples": lambda: source.map(meet, num_parallel_calls=6),
        "map_and_batch calls": lambda: source.map_and_batch(meet, 12, num_parallel_calls=6),
        "map_and_batch batches": lambda: source.map_and_batch(meet, 3, num_parallel_batches=2),
        "batches": lambda: source.batch(2).map(meet, num_parallel_calls=6),
    }[form]()
    assert np.ravel(values(pipeline)).tolist() == list(range(36))
    assert max(most) == 6


def test_rng_is_keyed_like_the_ops_draws():
    noisy = gl.range(6).map(lambda _, rng: rng.random(), num_parallel_calls=3)
    loader = gl.Loader(noisy.batch(6), "cpu")
    (first,), (second,) = ([batch.tolist() for batch in loader] for _ in range(2))
    assert values(noisy) == first
    assert values(noisy.batch(3), rank=1, world_size=2) == [first[1::2]]
    others = second, values(noisy, seed=1), values(noisy.map(lambda _, rng: rng.random()))
    assert len({*first, *np.ravel(others)}) == 24
    assert len(set(values(noisy.repeat_each(2)))) == 12


def test_after_batch_a_function_gets_the_batch_on_the_device(source, device):
    def scale(batch):
        assert isinstance(batch["image"], np.ndarray if device == "cpu" else cupy.ndarray)
        return batch["image"].astype(np.float32) * 2, batch["label"], np.arange(3)

    plain = source.map(gl.decode(), gl.center_crop((6, 5))).batch(4, layout="HWCN")
    pipeline = plain.map(scale, lambda images, *rest: (images + 1, *rest))
    for (images, labels, made), expected in zip(load(pipeline, device), load(plain, "cpu"), strict=True):
        assert_same(images, expected["image"].astype(np.float32) * 2 + 1)
        assert (labels.tolist(), made.tolist()) == (expected["label"].tolist(), [0, 1, 2])
    spec = (((6, 5, 3, None), np.float32), ((None,), np.int64), ((3,), np.int64))
    assert gl.Loader(pipeline, device).element_spec == spec


def test_a_function_s_batches_are_safe_from_reuse(tmp_path):
    pipeline = slow_consumer.pipeline(tmp_path).map(lambda batch: {"image": batch["image"] + 1})
    sums, buffers = slow_consumer.checksums(pipeline, cupy.cuda.Stream(non_blocking=True))
    assert sums == slow_consumer.expected_checksums(pipeline)
    assert buffers <= 6


def test_ops_work_after_batch(source, device):
    cropped, ops = source.map(gl.decode(), gl.center_crop(8)), (gl.random_crop(5), gl.normalize(), gl.one_hot(11))
    expected, batched = load(cropped.map(*ops).batch(4, layout="NCHW"), "cpu"), cropped.batch(4, layout="NCHW")
    for pipeline in batched.map(*ops), batched.map(dict, *ops):
        for batch, right in zip(load(pipeline, device), expected, strict=True):
            assert_same(batch["image"], right["image"])
            assert_same(batch["label"], right["label"])
    assert "host" not in batched.map(*ops).explain()


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_one_hot_gives_pytorch_s_loss(device, smoothing):
    labels, logits = torch.tensor([2, 0, 4]), torch.arange(15.0).reshape(3, 5).sin()
    pipeline = gl.from_tensor_slices({"label": labels}).map(gl.one_hot(5, smoothing)).batch(3)
    (batch,) = load(pipeline, device)
    assert pipeline.element_spec == {"label": ((3, 5), np.float32)} == {"label": ((3, 5), batch["label"].dtype)}
    loss = torch.nn.functional.cross_entropy
    torch.testing.assert_close(
        loss(logits, torch.tensor(batch["label"])), loss(logits, labels, label_smoothing=smoothing)
    )
    columns = gl.from_tensor_slices((logits, labels[:, None])).map(gl.one_hot(5)).batch(3)
    assert load(columns, device)[0][1].shape == columns.element_spec[1].shape == (3, 5)
    with pytest.raises(gl.SampleError, match=r"sample 3 of range.*label is 3.*0 to 2"):
        load(gl.range(5).map(gl.one_hot(3)).batch(2), device)
