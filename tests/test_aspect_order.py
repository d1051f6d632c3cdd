"""batch_by_aspect keeps the promises of an order, on indexed shards and on streams."""

import collections
import itertools
import json
from unittest import mock

import numpy as np
import pytest

import gpuloader as gl
from gpuloader.batch.schedule import Schedule
from gpuloader.order.base import Lap
from gpuloader.sources.streams.opener import Opener
from support.aspects import SHAPES, drawn_sizes, nearest, write_shards
from support.streams import stream

pytestmark = pytest.mark.usefixtures("cache")

PER_SHARD, COUNT = 25, 625
SIZES, ALL = drawn_sizes(COUNT), list(range(COUNT))
FIELDS = ["txt", "json.height", "json.width"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("aspects"), SIZES, PER_SHARD)


@pytest.fixture(params=["indexed", "stream"])
def opened(request):
    if request.param == "stream":
        return lambda folder: stream(folder, PER_SHARD, fields=FIELDS)
    return lambda folder: gl.webdataset(folder, fields=FIELDS)


def bucketed(source, size, shapes=SHAPES, **options):
    return source.map(gl.decode()).batch_by_aspect(size, shapes, **options)


def step_of(batch):
    """Its shape, and each valid sample's number and crop."""
    labels = batch["label"].tolist()
    assert list(batch["txt"]) == [f"caption {label}" for label in labels]
    pairs = zip(labels, map(tuple, batch["crop"].tolist()), strict=True)
    return batch["image"].shape[1:3], list(itertools.compress(pairs, batch.get("valid", [True] * len(labels))))


def run(pipeline, ranks=1, state=None, **options):
    """For each step its shape and the samples of all ranks; and the state after each."""
    found, states = [], []
    for rank in range(ranks):
        with gl.Loader(pipeline, "cpu", seed=3, rank=rank, world_size=ranks, trace=True, **options) as loader:
            if state:
                loader.load_state_dict(json.loads(json.dumps(state)))
            own, states = zip(*((step_of(batch), loader.state_dict()) for batch in loader), strict=True)
        found.append(own)
    steps = []
    for parts in zip(*found, strict=True):
        (shape,) = {shape for shape, _ in parts}
        steps.append((shape, sorted(sample for _, own in parts for sample in own)))
    return steps, states


def numbers(steps):
    return [number for _, own in steps for number, _ in own]


def share_nearest(steps):
    return np.mean([nearest(SIZES[number]) == shape for shape, own in steps for number, _ in own])


@pytest.mark.parametrize(
    ("ranks", "shuffled", "window"), [(1, False, None), (4, True, None), (5, True, 7), (3, False, 9)]
)
def test_the_ranks_get_each_sample_once_and_one_shape_in_a_step(folder, opened, ranks, shuffled, window):
    source = opened(folder).shuffle() if shuffled else opened(folder)
    steps, _ = run(bucketed(source, 20 // ranks, pad=True, window=window), ranks)
    assert len(steps) == -(-COUNT // (20 // ranks * ranks))
    assert sorted(numbers(steps)) == ALL
    assert share_nearest(steps) > (0.55 if window else 0.8)


def test_only_the_last_batch_is_short_and_it_drops_what_batch_drops(folder, opened):
    source = opened(folder).shuffle()
    assert [len(own) for _, own in run(bucketed(source, 100))[0]] == [100] * 6 + [25]
    plain = source.map(gl.decode(), gl.center_crop(4)).batch(100, drop_remainder=True)
    assert sorted(numbers(run(bucketed(source, 100, drop_remainder=True))[0])) == sorted(numbers(run(plain)[0]))


def test_indexed_buckets_are_exact_but_for_their_remainders(folder):
    steps, _ = run(bucketed(gl.webdataset(folder, fields=FIELDS).shuffle(), 16))
    exact = [shape for shape, own in steps if {nearest(SIZES[number]) for number, _ in own} == {shape}]
    for shape, count in collections.Counter(map(nearest, SIZES)).items():
        assert exact.count(shape) >= count // 16
    assert len({shape for shape, _ in steps[:10]}) > 2


@pytest.mark.parametrize(("before", "after"), [(2, 5), (5, 2)])
def test_a_state_goes_on_with_the_same_batches_on_other_ranks(folder, opened, before, after):
    source = opened(folder).take(490).shuffle()

    def pipeline(ranks):
        return bucketed(source, 20 // ranks, pad=True, crop="random", window=8)

    whole, states = run(pipeline(before), before)
    assert len(json.dumps(states[10])) < 400
    assert run(pipeline(after), after, states[10])[0] == whole[11:]


def test_a_state_needs_its_global_batch_within_an_epoch_and_its_aspects(folder, opened):
    source = opened(folder).take(60).shuffle()
    loader, larger = gl.Loader(bucketed(source, 10), "cpu"), gl.Loader(bucketed(source, 20), "cpu")
    larger.load_state_dict(loader.state_dict())
    next(iter(loader))
    with pytest.raises(ValueError, match=r"global batches of 10.*keep batch size times ranks"):
        larger.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="another order"):
        gl.Loader(bucketed(source, 10, SHAPES[1:]), "cpu").load_state_dict(loader.state_dict())
    gl.Loader(bucketed(source, 10, 2 * np.array(SHAPES[::-1])), "cpu").load_state_dict(loader.state_dict())


def test_fields_give_the_order_that_headers_give(folder, opened):
    source = opened(folder).shuffle()
    assert run(bucketed(source, 50, sizes=FIELDS[1:]))[0] == run(bucketed(source, 50))[0]
    with pytest.raises(ValueError, match="not one number each"):
        run(bucketed(source, 50, sizes=FIELDS[:2]))


def test_a_repeat_after_it_deals_each_turn_anew(folder, opened):
    steps, _ = run(bucketed(opened(folder).shuffle(), 25, window=10).repeat().skip(25).take(50))
    assert sorted(numbers(steps[:25])) == sorted(numbers(steps[25:])) == ALL
    assert [shape for shape, _ in steps[:25]] != [shape for shape, _ in steps[25:]]


def test_an_endless_mix_keeps_its_weights_and_resumes(folder, opened):
    parts = [opened(folder / pattern).shuffle() for pattern in ("00*.tar", "01*.tar")]

    def pipeline(ranks):
        return bucketed(gl.mix(parts, [3, 1]), 24 // ranks, window=20).take(40)

    whole, states = run(pipeline(2), 2)
    assert np.mean(np.array(numbers(whole)) < 250) == pytest.approx(0.75, abs=0.01)
    assert share_nearest(whole) > 0.75
    assert run(pipeline(3), 3, states[24])[0] == whole[25:]


def test_an_endless_repeat_needs_no_window(folder, opened):
    steps, _ = run(bucketed(opened(folder).take(100).shuffle().repeat(), 8).take(10))
    assert share_nearest(steps) > 0.9


@pytest.mark.parametrize("on_error", ["replace", "skip"])
def test_bad_samples_are_replaced_by_ones_that_suit_the_shape_or_skipped(tmp_path, opened, on_error):
    bad = set(range(3, 200, 9))
    pipeline = bucketed(opened(write_shards(tmp_path, SIZES[:200], PER_SHARD, bad)), 10)
    steps, _ = run(pipeline, 2, on_error=on_error)
    assert set(numbers(steps)) == set(range(200)) - bad
    assert len(numbers(steps)) == 200 - len(bad) * (on_error == "skip")
    assert share_nearest(steps) > 0.75
    with pytest.raises(gl.SampleError, match="not an image"):
        run(pipeline)


def test_a_stream_goes_on_without_its_first_shard(tmp_path):
    shards = sorted(write_shards(tmp_path, SIZES[:200], PER_SHARD).glob("*.tar"))
    pipeline = bucketed(stream(shards, PER_SHARD, fields=FIELDS), 10)
    shards[0].unlink()
    assert set(numbers(run(pipeline, on_error="replace")[0])) == set(range(PER_SHARD, 200))


def test_a_rank_opens_each_of_its_shards_once_and_no_others(folder):
    def opened_by(pipeline):
        with mock.patch.object(Opener, "__call__", autospec=True, side_effect=Opener.__call__) as opening:
            list(gl.Loader(pipeline, "cpu", rank=1, world_size=2))
        return sorted(call.args[1] for call in opening.call_args_list)

    source = stream(folder, PER_SHARD).shuffle()
    plain = opened_by(source.map(gl.decode(), gl.center_crop(4)).batch(6, drop_remainder=True))
    assert opened_by(bucketed(source, 6, drop_remainder=True, shares=[1] * 4, window=5)) == sorted(set(plain))


def test_foreseeing_a_window_opens_no_shard(folder):
    schedule = Schedule(bucketed(stream(folder, PER_SHARD), 10, window=20).take(30).repeat()._definition)
    with mock.patch.object(Opener, "__call__", side_effect=AssertionError):
        found = [schedule.foreseen(index, Lap()) for index in (5, 20, 30)]
    assert [(rows.tolist(), steps) for rows, steps in found] == [(ALL[:200], 15), (ALL[200:400], 10), (ALL[:200], 20)]


def test_shares_set_a_stream_s_shapes_and_poor_ones_are_reported(folder, caplog):
    source = stream(folder, PER_SHARD, fields=FIELDS)
    run(bucketed(source, 25))
    assert not caplog.text
    steps, _ = run(bucketed(source, 25, shares=[0, 4, 0, 1]))
    assert collections.Counter(shape for shape, _ in steps) == {(16, 32): 20, (20, 28): 5}
    assert caplog.text.count("the nearest shapes would crop") == 1
    with pytest.raises(ValueError, match="each of the 4 shapes"):
        bucketed(source, 25, shares=[1, 2])
