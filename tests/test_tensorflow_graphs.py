"""input_fn, op, graphs, Keras and checkpoints."""

import json

import numpy as np
import pytest
import tensorflow as tf

import gpuloader as gl
from gpuloader.plugins.tensorflow import dataset, input_fn, op
from support.processes import free_ports, python, together
from support.running import loader_threads, plain, values

v1 = tf.compat.v1
NUMBERS = gl.range(12).shuffle().batch(3)


@pytest.fixture
def pipeline(small_files):
    source = gl.image_files(small_files, range(11)).shuffle()
    return source.map(gl.decode(), gl.random_resized_crop((8, 6)), gl.normalize())


@pytest.fixture(scope="module")
def epochs():
    loader = gl.Loader(NUMBERS, "cpu")
    return [plain(loader) for _ in range(8)]


def listed(batches):
    return [batch.numpy().tolist() for batch in batches]


@pytest.mark.parametrize("size", [1, 4])
def test_input_fn_gives_full_static_batches(pipeline, size):
    data = input_fn(pipeline, layout="HWCN", device="cpu")({"batch_size": size})
    assert data.element_spec == (tf.TensorSpec((8, 6, 3, size), tf.float32), tf.TensorSpec((size,), tf.int64))

    @tf.function(jit_compile=True)
    def loss(images, labels):
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, tf.transpose(tf.reshape(images, (-1, size))))

    assert [loss(*batch).shape for batch in data] == [(size,)] * (11 // size)
    padded = input_fn(pipeline, pad=True, device="cpu")({"batch_size": size})
    assert sorted(np.concatenate([labels[valid] for _, labels, valid in padded])) == list(range(11))


def test_input_fn_says_what_is_wrong(pipeline):
    with pytest.raises(ValueError, match="without batch"):
        input_fn(pipeline.batch(2))
    with pytest.raises(ValueError, match="add 'batch_size'"):
        input_fn(pipeline)({"size": 2})


@pytest.mark.parametrize("form", ["op", "one shot", "initializable"])
def test_a_v1_session_with_a_queue_that_needs_full_shapes(pipeline, form):
    batched = pipeline.batch(4, True, layout="HWCN")
    with tf.Graph().as_default(), v1.Session() as session:
        if form == "op":
            images, labels = (source := op(batched, device="cpu"))()
        else:
            source = input_fn(pipeline, "HWCN", device="cpu")({"batch_size": 4})
            make = v1.data.make_one_shot_iterator if form == "one shot" else v1.data.make_initializable_iterator
            images, labels = (iterator := make(source)).get_next()
            if form == "initializable":
                session.run(iterator.initializer)
        queue = tf.queue.FIFOQueue(9, [tf.float32, tf.int64], [images.shape, labels.shape])
        enqueue = queue.enqueue([images, labels])
        session.run(enqueue), session.run(enqueue)
        with pytest.raises(tf.errors.OutOfRangeError):
            session.run(enqueue)
        got = session.run(queue.dequeue_many(2))
    assert [each.tolist() for each in got] == [
        [batch[name] for batch in values(batched)] for name in ("image", "label")
    ]


def test_op_goes_on_with_the_next_epoch(epochs):
    source = op(NUMBERS, device="cpu")
    read = tf.function(lambda: source())
    assert listed([source(), read(), read(), source()]) == epochs[0]
    with pytest.raises(tf.errors.OutOfRangeError):
        read()
    assert listed([read()]) == epochs[1][:1]
    source.close()


def test_a_shape_that_breaks_the_promise_is_an_error():
    data = dataset(gl.range(20).map(lambda x: np.zeros(1 + x // 15)), device="cpu")
    with pytest.raises(tf.errors.OpError, match=r"is float64 \(2,\), but element_spec promised float64 \(1,\)"):
        list(data)


def test_live_iterators_in_a_graph_are_independent_and_few_keep_threads(epochs):
    data = dataset(NUMBERS, device="cpu")

    @tf.function
    def in_turns():
        iterators, taken = [iter(data) for _ in range(7)], []
        for iterator in iterators * 3:
            with tf.control_dependencies(taken):
                taken.append(next(iterator))
        return taken

    got = listed(in_turns())
    assert sorted(got[first::7] for first in range(7)) == sorted(epoch[:3] for epoch in epochs[:7])
    assert sum(reader.running for reader in data._feed._readers.values()) <= 4
    data.close()
    assert not loader_threads()


def test_take_skip_repeat_and_prefetch_act_on_the_loader_and_the_rest_warn(epochs, recwarn):
    data = dataset(NUMBERS, device="cpu")
    longer = data.repeat(tf.constant(3)).skip(1).take(9).prefetch(tf.data.AUTOTUNE)
    assert (type(longer), len(longer)) == (type(data), 9)
    assert listed(longer) == values(NUMBERS.repeat(3).skip(1).take(9))
    assert [listed(data.take(1)) for _ in range(2)] == [epochs[1][:1], epochs[2][:1]]
    assert not recwarn.list
    with pytest.warns(UserWarning, match=r"Dataset\.map\(\) sends .* through the host"):
        assert listed(data.map(lambda batch: batch + 1)) == (np.array(epochs[3]) + 1).tolist()


@pytest.mark.parametrize("saved", ["dataset", "iterator", "op"])
@pytest.mark.parametrize("steps", [0, 3, 4])
def test_the_position_saves_in_a_checkpoint(tmp_path, epochs, saved, steps):
    def start():
        source = (op if saved == "op" else dataset)(NUMBERS, device="cpu")
        source.set_epoch(2)
        iterator = None if saved == "op" else iter(source)
        read = tf.function(lambda: source() if saved == "op" else next(iterator))
        return source, read, tf.train.Checkpoint(data=iterator if saved == "iterator" else source)

    source, read, checkpoint = start()
    assert listed(read() for _ in range(steps)) == epochs[2][:steps]
    path = checkpoint.save(tmp_path / "checkpoint")
    source.close()
    source, read, checkpoint = start()
    source.set_epoch(0)
    checkpoint.restore(path).assert_consumed()
    assert listed(read() for _ in range(4 - steps)) == epochs[2][steps:]
    with pytest.raises(tf.errors.OutOfRangeError):
        read()
    assert listed(source() for _ in range(4)) == epochs[3] if saved == "op" else listed(source) == epochs[3]
    source.close()


class Recorder(tf.keras.Model):
    """Logs the sum of each batch's squares, which tells batches apart, also under XLA."""

    def call(self, inputs):
        return inputs

    def train_step(self, batch):
        return {"mark": tf.reduce_sum(batch[0] ** 2)}


@pytest.mark.parametrize("jit_compile", [False, True])
def test_keras_epochs_are_the_loader_s(epochs, jit_compile):
    def fit(data, **options):
        model, marks, states = Recorder(), [], []
        model.compile(jit_compile=jit_compile)
        callback = tf.keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda _, logs: marks.append(logs["mark"]),
            on_epoch_end=lambda *_: states.append(data.state_dict()),
        )
        model.fit(data, callbacks=[callback], shuffle=False, verbose=0, **options)
        data.close()
        return marks, states

    def fresh():
        return dataset(NUMBERS.map(lambda batch: (batch, batch)), device="cpu")

    expected = np.square(epochs).sum(-1).ravel().tolist()
    marks, states = fit(fresh(), epochs=3)
    assert marks == expected[:12]
    (data := fresh()).set_epoch(1)
    assert fit(data, epochs=3, initial_epoch=1)[0] == expected[4:12]
    (data := fresh()).load_state_dict(states[0])
    assert fit(data, epochs=3, initial_epoch=1)[0] == expected[4:12]

    endless = np.square(values(NUMBERS.repeat().take(9))).sum(-1).tolist()
    marks, states = fit(fresh().repeat(), epochs=3, steps_per_epoch=3)
    assert marks == endless
    (data := fresh().repeat()).load_state_dict(states[0])
    assert fit(data, epochs=3, initial_epoch=1, steps_per_epoch=3)[0] == endless[3:]


def test_keras_evaluates_each_sample_once(pipeline):
    model = tf.keras.Sequential([tf.keras.Input((8, 6, 3)), tf.keras.layers.Flatten(), tf.keras.layers.Dense(11)])
    loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(loss=loss, weighted_metrics=[tf.keras.metrics.SparseCategoricalCrossentropy(from_logits=True)])
    (whole,) = values(pipeline.batch(11))
    expected = loss(np.array(whole["label"]), model(np.array(whole["image"])))
    assert model.evaluate(dataset(pipeline.batch(4, pad=True), device="cpu"), verbose=0)[1] == pytest.approx(expected)


def check_replicas(replicas):
    assert len({len(steps) for steps in replicas}) == 1
    valid = [label for steps in replicas for labels, flags in steps for label in np.compress(flags, labels)]
    assert sorted(valid) == list(range(11))


def test_mirrored_strategy(small_files):
    report = json.loads(python("-m", "support.tensorflow_job", small_files[0].parent).stdout.splitlines()[-1])
    assert len(report["replicas"]) == 2
    check_replicas(report["replicas"])
    assert report["keras_steps"] == [2 * 3, 2 * 2]
    assert "would cut the images" in report["automatic HWCN"]
    assert report["automatic NHWC"] == list(range(11))


def test_multi_worker_mirrored_strategy(small_files):
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(2)]}

    def worker(index):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        return python("-m", "support.tensorflow_job", small_files[0].parent, TF_CONFIG=config)

    reports = together(2, worker)
    check_replicas([replica for report in reports for replica in report["replicas"]])
    assert [report["valid"] for report in reports] == [11, 11]
    assert all("would cut the images" in report["automatic HWCN"] for report in reports)
    assert sorted(reports[0]["automatic NHWC"] + reports[1]["automatic NHWC"]) == list(range(11))
