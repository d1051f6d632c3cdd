import json
import subprocess

import numpy as np
import pytest
import tensorflow as tf

import gpuloader as gl
from gpuloader.plugins.tensorflow import dataset, input_fn
from support import EMULATOR, REAL_GPU, slow_consumer
from support.processes import python
from support.reference import assert_same
from support.running import load, loader_threads
from support.states import assert_refuses_spoilt

if REAL_GPU:
    for gpu in tf.config.list_physical_devices("GPU"):
        tf.config.experimental.set_memory_growth(gpu, True)


@pytest.fixture
def pipeline(small_files):
    return gl.image_files(small_files, range(11)).shuffle().map(gl.decode(), gl.random_resized_crop(16))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float16", "bfloat16"])
def test_tensors_equal_the_loader_s_arrays(pipeline, device, dtype):
    batched = (pipeline if dtype == "uint8" else pipeline.map(gl.normalize(dtype=dtype))).batch(5, layout="HWCN")
    data = dataset(batched, device=device, seed=2, trace=True, fields=None)
    assert data.element_spec["image"] == tf.TensorSpec((16, 16, 3, None), dtype)
    for batch, expected in zip(list(data), load(batched, "cpu", seed=2, trace=True), strict=True):
        assert ("GPU" in batch["image"].backing_device) == (device == "cuda")
        for name, array in expected.items():
            assert_same(batch[name].numpy(), array, name)


@pytest.mark.parametrize("size", [1, 4])
def test_shapes_are_static_and_labels_are_vectors(pipeline, size):
    data = dataset(pipeline.map(gl.normalize()).batch(size, drop_remainder=True, layout="HWCN"), device="cpu")
    assert isinstance(data, tf.data.Dataset)
    assert data.element_spec == (tf.TensorSpec((16, 16, 3, size), tf.float32), tf.TensorSpec((size,), tf.int64))
    assert data.cardinality() == len(data) == 11 // size
    assert [labels.shape for _, labels in data] == [(size,)] * (11 // size)
    assert dataset(pipeline.repeat(), device="cpu").cardinality() == tf.data.INFINITE_CARDINALITY


def test_each_iterator_that_is_read_is_the_next_epoch(pipeline):
    loader, data = gl.Loader(pipeline.batch(4), "cpu"), dataset(pipeline.batch(4), device="cpu")
    epochs = [[batch["label"].tolist() for batch in loader] for _ in range(3)]
    iter(data)
    together = [(one[1].numpy().tolist(), other[1].numpy().tolist()) for one, other in zip(data, data, strict=True)]
    assert together == list(zip(epochs[0], epochs[1], strict=True))

    @tf.function
    def all_labels():
        seen = tf.zeros([0], tf.int64)
        for _, labels in data:
            tf.autograph.experimental.set_loop_options(shape_invariants=[(seen, tf.TensorShape([None]))])
            seen = tf.concat([seen, labels], 0)
        return seen

    assert all_labels().numpy().tolist() == np.concatenate(epochs[2]).tolist()


def test_a_break_leaves_no_thread(pipeline):
    data = dataset(pipeline.repeat().batch(4), device="cpu")
    for _ in data:
        assert loader_threads()
        break
    assert not loader_threads()


def test_keras_fits_over_several_epochs(pipeline):
    model = tf.keras.Sequential([tf.keras.Input((16, 16, 3)), tf.keras.layers.Flatten(), tf.keras.layers.Dense(11)])
    model.compile("sgd", tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(dataset(pipeline.map(gl.normalize()).batch(4), device="cpu"), epochs=3, verbose=0, shuffle=False)
    assert model.optimizer.iterations == 9


def test_a_bad_file_is_named():
    with pytest.raises(tf.errors.OpError, match=r"absent\.jpg: No such file"):
        next(iter(dataset(gl.image_files(["absent.jpg"]).map(gl.decode()), device="cpu")))


@pytest.mark.gpu
def test_a_slow_consumer_sees_every_batch_intact(tmp_path):
    pipeline, sums, ballast = slow_consumer.pipeline(tmp_path), [], tf.eye(4096)
    for (images,) in dataset(pipeline, device="cuda", fields=("image",)):
        for _ in range(4):
            ballast = ballast @ ballast
        values = tf.cast(tf.reshape(images, [-1]), tf.float64)
        sums.append(tf.reduce_sum(values * np.arange(1.0, values.shape[0] + 1)))
    assert [int(value) % 2**32 for value in sums] == slow_consumer.expected_checksums(pipeline)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Of a process with a mock GPU."""
    tmp_path = tmp_path_factory.mktemp("mock_gpu")
    library = tmp_path / "mock_gpu.so"
    flags = [*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags()]
    subprocess.run(["g++", "-shared", "-fPIC", EMULATOR / "tensorflow_gpu.cc", *flags, "-o", library], check=True)
    return json.loads(python("-m", "support.tensorflow_on_mock_gpu", library, tmp_path).stdout)


@pytest.mark.emulator
def test_on_a_mock_gpu_every_line_of_the_gpu_branches_runs(report):
    assert report["unrun"] == []
    cases = report["cases"]
    assert (cases["bfloat16"][0], report["valid"]) == ([["bfloat16", ["0", "1"]]], [1, 0])
    assert cases["text on the CPU"] == [[["string", ["b'a'", "b'b'"]]], []]
    assert cases["growing"] == [[["int64", ["0", "1"]]], []]
    errors = {
        "text": "cannot hold text",
        "uneven": "element_spec promised",
        "absent": "TensorFlow finds 1 GPU",
        "none": "TensorFlow finds no GPU",
        "renumbered": "CUDA_VISIBLE_DEVICES",
    }
    for name, message in errors.items():
        assert message in cases[name][0]
    for name, message in ("int32", "through the host"), ("greedy", "set_memory_growth"):
        assert message in " ".join(cases[name][1])


@pytest.mark.emulator
def test_on_a_mock_gpu_no_image_byte_goes_to_the_host(report):
    assert report["devices"] == ["GPU:0"]
    assert report["equal"]
    assert report["bytes_to_host"] < 1000 < report["image_bytes"] <= report["bytes_to_host_with_from_generator"]
    assert len(report["forms"]) == 6
    assert max(report["forms"].values()) < 1000, report["forms"]
    assert report["buffers"] <= 7 < report["batches"]
    assert report["drains"] >= report["batches"] - report["buffers"]


def test_set_epoch_keeps_an_iterator_s_restored_position_until_it_is_read():
    saved = iter(dataset(gl.range(6).batch(2), device="cpu"))
    next(saved)
    restored = iter(dataset(gl.range(6).batch(2), device="cpu"))
    restored.load_state_dict(saved.state_dict())
    for expected in [2, 3], [0, 1]:
        restored.set_epoch(0)
        assert next(restored).numpy().tolist() == expected


def test_skipping_leaves_sizes_open_or_needs_padding(small_files):
    images = gl.image_files(["absent.jpg"] * 3 + small_files[:3], range(6)).map(gl.decode(), gl.center_crop(4))
    options, context = {"device": "cpu", "on_error": "skip"}, tf.distribute.InputContext(1, 0, 2)
    data = dataset(images.batch(2), **options)
    assert [labels.numpy().tolist() for _, labels in data] == [[3], [4, 5]]
    assert (data.element_spec[1].shape, data.cardinality(), len(data.errors)) == (
        [None],
        tf.data.UNKNOWN_CARDINALITY,
        3,
    )
    padded = input_fn(images, pad=True, **options)({"batch_size": 1}, context)
    assert ([float(valid[0]) for *_, valid in padded], padded.cardinality()) == ([0, 0, 0, 1, 1, 1], 6)
    with pytest.raises(ValueError, match=r"static shapes.*pad=True"):
        input_fn(images, **options)
    with pytest.raises(ValueError, match=r"replicas.*pad=True"):
        dataset(images.batch(1), context=context, **options)


def test_a_malformed_state_is_refused(pipeline):
    data = dataset(pipeline.batch(4), device="cpu")
    assert_refuses_spoilt(data, data.state_dict() | {"position": 4})
    for text in "{", b"\xff", None:
        with pytest.raises(ValueError, match="no JSON"):
            data.deserialize(text)
