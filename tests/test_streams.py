"""Stages mean what they mean in tf.data, in any order."""

import itertools
import math
import random
import re

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import gpuloader as gl
from support.running import plain, values

LIMIT = 40
AS_WRITTEN = tf.data.Options()
AS_WRITTEN.experimental_optimization.apply_default_optimizations = False  # its shuffle(1).repeat(0) would fail


def random_stage(rng, batched):
    """The stage's name, and a function that applies it given `range` and the pipeline or dataset."""
    a, b, flag = rng.randint(0, 6), rng.randint(1, 4), rng.random() < 0.5
    stages = {
        "repeat": lambda _, p: p.repeat(a % 4),
        "endless": lambda _, p: p.repeat(),
        "take": lambda _, p: p.take(3 * a - 1 if flag else a + 4),
        "skip": lambda _, p: p.skip(a - (a == 0 and flag)),
        "map": lambda _, p: p.map(lambda x: x * b + a, num_parallel_calls=b if flag else None),
        "prefetch": lambda _, p: p.prefetch(a),
    }
    if not batched:
        stages |= {
            "shard": lambda _, p: p.shard(b, a % b),
            "filter": lambda _, p: p.filter(lambda x: (x + a) % (b + 1) > 0),
            "flat_map": lambda span, p: p.flat_map(lambda x: span(x % 4).map(lambda y: y + x).repeat(1 + flag)),
            "batch": lambda _, p: p.batch(b, drop_remainder=flag),
            "shuffle_one": lambda _, p: p.shuffle(1),
            "repeat_each": lambda _, p: (
                p.repeat_each(b)
                if isinstance(p, gl.Pipeline)
                else p.flat_map(lambda x: tf.data.Dataset.from_tensors(x).repeat(b))
            ),
        }
    return rng.choice(list(stages.items()))


@pytest.mark.parametrize("seed", range(6))
def test_random_chains_equal_tf_data(seed):
    rng = random.Random(seed)
    for _ in range(50):
        count, names = rng.randint(0, 13), []
        data = np.arange(count)
        ours = rng.choice(
            [
                gl.range(count),
                gl.from_tensor_slices(data),
                gl.from_sequence(data),
                gl.from_generator(data.__iter__, count),
            ]
        )
        theirs = tf.data.Dataset.range(count).with_options(AS_WRITTEN)
        for _ in range(rng.randint(1, 7)):
            name, stage = random_stage(rng, "batch" in names)
            endless = ours.cardinality == math.inf
            if endless and name in ("filter", "flat_map"):
                with pytest.raises(ValueError, match="endless"):
                    stage(gl.range, ours)
            elif not (endless and name == "skip" and stage(gl.range, ours).cardinality == 0):  # tf.data never ends
                ours, theirs = stage(gl.range, ours), stage(tf.data.Dataset.range, theirs)
                names.append(name)
        expected = plain(itertools.islice(theirs.as_numpy_iterator(), LIMIT))
        assert plain(itertools.islice(gl.Loader(ours, "cpu"), LIMIT)) == expected, ours
        assert min(ours.cardinality, LIMIT) == len(expected), ours
        if "batch" in names and 0 < len(expected) < LIMIT:
            (size,) = ours.element_spec.shape
            assert size is None or {len(batch) for batch in expected} == {size}, ours


@pytest.mark.parametrize(
    "given",
    [
        [[1, 2], [3, 4]],
        (np.arange(3), np.eye(3, dtype=np.float32)),
        {"a": [1, 2], "b": ([True, False], {"c": np.ones((2, 0, 2), np.int8)})},
        [b"one\0", b"three"],
    ],
    ids=["list", "tuple", "nested", "bytes"],
)
def test_structure_is_kept(given, device):
    def listed(element):
        return tf.nest.map_structure(lambda value: value.tolist() if hasattr(value, "tolist") else value, element)

    for name in "from_tensors", "from_tensor_slices":
        for size in None, 2:
            ours, theirs = getattr(gl, name)(given), getattr(tf.data.Dataset, name)(given)
            ours, theirs = (ours.batch(size), theirs.batch(size)) if size else (ours, theirs)
            got = tf.nest.map_structure(
                lambda value: value.get() if hasattr(value, "get") else value, list(gl.Loader(ours, device))
            )
            assert listed(got) == listed(list(theirs.as_numpy_iterator()))


def test_tuples_are_unpacked():
    def chain(source):
        data = source.from_tensor_slices((np.arange(6), np.arange(6) * 10)).filter(lambda a, b: a + b > 11)
        return data.map(lambda a, b: [b, a]).batch(3).map(lambda b, a: {"sum": a + b, "b": b})

    assert values(chain(gl)) == plain(chain(tf.data.Dataset).as_numpy_iterator())


def test_flat_map_takes_pipelines_with_batches_and_generators():
    def chain(span):
        return span(5).flat_map(lambda n: span(n).batch(2).map(lambda batch: batch + n))

    assert values(chain(gl.range)) == plain(chain(tf.data.Dataset.range).as_numpy_iterator())
    starts = []
    nested = gl.range(4).flat_map(lambda n: gl.from_generator(lambda: starts.append(n) or range(n), n))
    assert sorted(*values(nested.shuffle(4).batch(6))) == [0, 0, 0, 1, 1, 2]
    assert starts == [1, 2, 3]


@pytest.mark.parametrize("stage", ["shuffle()", "filter(fn)", "flat_map(fn)", "sample(weights)"])
def test_on_an_endless_stream_each_rewrite_in_the_refusal_works(stage):
    names = {"fn": bool if "filter" in stage else gl.range, "weights": lambda x: x, "source": gl.range(5)}
    with pytest.raises(ValueError, match="endless") as refusal:
        eval(f"source.repeat().{stage}", names)
    first, second = re.search(r"write (\S+), or (\S+)", str(refusal.value)).groups()
    for rewrite in f"source{first}", f"source.repeat(){second}":
        assert len(values(eval(rewrite, names).take(30))) == 30


@pytest.mark.parametrize(
    "stage",
    ["shuffle()", "shuffle(3)", "filter(fn)", "flat_map(fn)", "sample(weights)", "shard(2, 1)", "repeat_each(2)"],
)
def test_after_batch_the_rewrite_in_the_refusal_works(stage):
    names = {"fn": bool if "filter" in stage else gl.range, "weights": [1] * 5, "source": gl.range(5)}
    with pytest.raises(ValueError, match="cannot follow batch") as refusal:
        eval(f"source.batch(2).{stage}", names)
    assert ("drop_remainder=True" in str(refusal.value)) == ("filter" in stage)
    rewrite = re.search(r"write (.*?batch\(2\))", str(refusal.value))[1]
    assert len(values(eval(f"source{rewrite}", names))[0]) == 2


def shuffled(length, size, seed=0):
    return np.concatenate([*gl.Loader(gl.range(length).shuffle(size).batch(10_000), "cpu", seed)])


@pytest.mark.parametrize(("length", "size"), [(1, 3), (9, 4), (9, 9), (9, 100), (30_000, 7), (30_000, 5000)])
def test_a_buffer_shuffle_is_a_permutation_with_tf_data_s_bound(length, size):
    order = shuffled(length, size)
    assert np.array_equal(np.sort(order), np.arange(length))
    assert (order - np.arange(length)).max() <= size - 1


def test_a_buffer_shuffle_has_tf_data_s_distribution():
    theirs = tf.data.Dataset.range(30_000).shuffle(50, seed=1).batch(30_000).get_single_element().numpy()
    early = [order - np.arange(30_000) for order in (shuffled(30_000, 50), theirs)]
    assert early[0].max() == early[1].max() == 49
    assert stats.ks_2samp(*early).pvalue > 1e-3

    ours = values(gl.range(5).shuffle(3).repeat(3000).batch(5))
    theirs = plain(tf.data.Dataset.range(5).shuffle(3, seed=1).repeat(3000).batch(5).as_numpy_iterator())
    (orders, counts), (their_orders, their_counts) = (np.unique(x, axis=0, return_counts=True) for x in (ours, theirs))
    assert np.array_equal(orders, their_orders)
    assert stats.chi2_contingency([counts, their_counts]).pvalue > 1e-3


def test_a_buffer_shuffle_is_the_same_however_it_is_read():
    order = shuffled(30_000, 100).tolist()
    stream = gl.range(30_000).shuffle(100)
    assert values(stream.shard(3000, 7).batch(10)) == [order[7::3000]]
    assert values(stream.skip(29_890).batch(110)) == [order[-110:]]
    generated = gl.from_generator(range(30_000).__iter__, 30_000).shuffle(100)
    assert values(generated.take(5000).batch(5000)) == [order[:5000]]


@pytest.mark.parametrize(
    ("size", "ranks", "skipped"), [(100, 30, 0), (5000, 30, 9000), (30_000, 10, 0), (29_000, 50, 0)]
)
def test_one_of_many_ranks_gets_its_part_of_a_buffer_shuffle(size, ranks, skipped):
    order = shuffled(30_000, size)[skipped:]
    own = values(gl.range(30_000).shuffle(size).skip(skipped).batch(20), rank=7, world_size=ranks)
    assert np.array_equal(np.concatenate(own), order[7::ranks])


def test_a_generator_is_run_once_an_epoch_and_held_only_in_the_buffer():
    runs, made = [], []

    def generate():
        runs.append(1)
        reused = np.zeros(1)
        for value in itertools.count():
            made.append(value)
            reused[0] = value
            yield reused

    pipeline = gl.from_generator(generate, 200).shuffle(10).repeat(2).shuffle(5).repeat_each(3).batch(4).prefetch(2)
    seen = []
    for batch in gl.Loader(pipeline, "cpu"):
        seen += batch.ravel().tolist()
        assert len(made) <= len(seen) / 3 + 10 + 5 + 4
    assert (sorted(seen), len(runs)) == (sorted([*range(200)] * 6), 2)


def test_a_generator_that_ends_early_is_named():
    with pytest.raises(ValueError, match=r"from_generator\(list, 3\) ended after 0 elements"):
        values(gl.from_generator(list, 3))


def test_huge_streams_need_no_table():
    for pipeline in gl.range(10**9).shuffle(), gl.range(2**62).shuffle(), gl.range(10**9).shuffle(10**9):
        (batch,) = values(pipeline.batch(1000).take(1))
        assert len(set(batch)) == 1000
        assert stats.kstest(np.array(batch) / pipeline.cardinality, "uniform").pvalue > 1e-3
    (batch,) = values(gl.range(7).repeat().shuffle(1000).skip(10**15).batch(700).take(1))
    assert set(batch) == set(range(7))


def test_filter_and_flat_map_run_once_for_each_row():
    calls = []
    source = gl.range(20).shuffle().repeat(2)
    kept = source.filter(lambda x: calls.append(x) or x % 2).flat_map(lambda x: calls.append(x) or gl.range(x, x + 2))
    loader = gl.Loader(kept.batch(40), "cpu")
    (first,), (second,) = plain(loader), plain(loader)
    assert first != second
    assert sorted(first) == sorted(second) == sorted([*range(1, 21)] * 2)
    assert first[1::2] == [value + 1 for value in first[::2]]
    assert len(calls) == 20 + 10


def test_a_length_that_varies_is_still_exact():
    drawn = gl.range(50).shuffle().take(10)
    odd = drawn.filter(lambda x: x % 2)
    assert odd.cardinality is None
    whole, loader, lengths = gl.Loader(drawn.repeat(3), "cpu"), gl.Loader(odd.repeat(3), "cpu"), set()
    for _ in range(5):
        expected = [value for value in plain(whole) if value % 2]
        assert (len(loader), plain(loader)) == (len(expected), expected)
        lengths.add(len(expected))
    assert len(lengths) > 1
    assert values(odd.repeat().take(12).batch(12)) == [values(odd.repeat(9))[:12]]
    with pytest.raises(ValueError, match="found no element"):
        values(drawn.filter(lambda x: False).repeat())


def test_a_filter_judges_the_draws_that_are_delivered():
    loader = gl.Loader(gl.range(40).map(lambda _, rng: rng.random()).filter(lambda x: x > 0.5).shuffle(), "cpu")
    first, second = plain(loader), plain(loader)
    assert 10 < len(first) < 30
    assert min(first + second) > 0.5
    assert not set(first) & set(second)


def test_a_filter_that_reads_augmented_pixels_judges_those_that_are_delivered():
    images = np.random.default_rng(0).integers(0, 256, (60, 9, 9, 3), np.uint8)
    source = gl.from_tensor_slices({"image": images, "label": np.arange(60)}).map(gl.random_crop(2))
    bright = [each["image"][0][0][0] for each in values(source.filter(lambda each: each["image"][0, 0, 0] > 128))]
    assert len(bright) > 15
    assert min(bright) > 128
    by_label = source.filter(lambda each: each["label"] < 5)
    assert (by_label.cardinality, "host" in by_label.explain()) == (5, False)


def test_a_map_with_global_random_state_runs_anew_before_flat_map():
    rng = np.random.default_rng(0)
    pipeline = gl.range(1).repeat(3).map(lambda _: rng.permutation(9)).flat_map(gl.from_tensor_slices)
    assert len(set(map(tuple, values(pipeline.batch(9))))) == 3


def test_a_shuffle_over_many_turns_prescans_each_once():
    calls = []
    pipeline = gl.range(50).filter(lambda x, rng: calls.append(x) or rng.random() < 0.5).repeat(9).shuffle()
    assert len(values(pipeline.batch(10))) > 15
    assert len(calls) == 9 * 50


def test_shards_draw_apart():
    one, other = (values(gl.range(8).shard(2, index).map(lambda _, rng: rng.random())) for index in range(2))
    assert len({*one, *other}) == 8


@pytest.mark.parametrize("weights", [[0, 1, 2, 5, 0], lambda x: [0, 1, 2, 5, 0][x]], ids=["list", "function"])
def test_sample_follows_the_weights_also_after_a_shuffle(weights):
    for source in gl.range(5), gl.range(5).shuffle(), gl.range(9).shuffle(3).filter(lambda x: x < 5):
        assert source.sample(weights).cardinality == 5
        loader = gl.Loader(source.sample(weights, 8000).batch(8000), "cpu")
        (first,), (second,) = plain(loader), plain(loader)
        assert first != second
        assert set(first) == {1, 2, 3}
        assert stats.chisquare(np.bincount(first)[1:], [1000, 2000, 5000]).pvalue > 1e-3


def test_keras_array_adapter_in_one_line_or_as_keras_writes_it():
    loader = gl.Loader(gl.range(11).shuffle().batch(4), "cpu")
    epochs = [plain(loader) for _ in range(3)]
    loader.set_epoch(2)
    assert plain(loader) == epochs[2]
    literal = gl.range(1).repeat(3).map(lambda _, rng: rng.permutation(11))
    batches = values(literal.flat_map(lambda indices: gl.from_tensor_slices(indices).batch(4)))
    for run in epochs, [batches[:3], batches[3:6], batches[6:]]:
        assert [[len(batch) for batch in epoch] for epoch in run] == [[4, 4, 3]] * 3
        assert all(sorted(itertools.chain(*epoch)) == list(range(11)) for epoch in run)
        assert len(set(map(str, run))) == 3
