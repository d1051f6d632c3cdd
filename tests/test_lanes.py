"""The order of streams, on counts alone."""

import numpy as np
import pytest

from gpuloader.batch.definition import Batching, Definition
from gpuloader.batch.schedule import Schedule
from gpuloader.order.base import Lap
from gpuloader.order.lanes import Lanes, ShuffleSettings
from gpuloader.pipeline.slices import share


def lanes(counts, buffer=None, shuffled=True):
    return Lanes(np.cumsum([0, *counts]), ShuffleSettings(buffer, None, True, 5) if shuffled else None)


def rows(order, size, rank, ranks, lap, position=0, steps=None, pad=False):
    schedule = Schedule(Definition(None, order, (), batching=Batching(size, not pad, pad)), rank, ranks, position)
    made = [schedule.step(index, lap) for index in range(schedule.steps(lap) if steps is None else steps)]
    return [step.rows[step.valid] if pad else step.rows for step in made]


def shards_of(order, batches):
    return set((order.bounds.searchsorted(np.concatenate(batches), "right") - 1).tolist())


@pytest.mark.parametrize("seed", range(40))
def test_any_counts_give_each_sample_once_also_after_a_resume_on_other_ranks(seed):
    rng = np.random.default_rng(seed)
    counts = [1, *rng.integers(0, 60, rng.integers(0, 30))]
    order = lanes(counts, rng.choice([None, 2, 100, 10**9]), seed % 4)
    before, after, size = (int(each) for each in rng.integers(1, 10, 3))
    lap, done = Lap(seed, ranks=before), int(rng.integers(sum(counts) // (before * size) + 1))
    first = [rows(order, size, rank, before, lap, steps=done) for rank in range(before)]
    rest = [rows(order, size + 1, rank, after, lap, done * before * size, pad=True) for rank in range(after)]
    assert len(set(map(len, rest))) == 1
    assert sorted(row for rank in first + rest for batch in rank for row in batch) == list(range(sum(counts)))


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(("before", "after"), [(4, 4), (4, 2), (4, 6), (8, 8), (16, 8), (16, 12), (7, 5), (8, 16)])
def test_the_ranks_together_fetch_few_shards_twice(before, after, shuffled):
    order = lanes([100] * 640, 300, shuffled)
    fetched = [shards_of(order, rows(order, 20, rank, after, Lap(ranks=before), pad=True)) for rank in range(after)]
    assert sum(map(len, fetched)) <= 640 * (1.1 if before % after == 0 else 2.1)


def test_small_jobs_share_one_order_and_epochs_differ():
    order = lanes([50] * 40, 100)
    picks = [order.picks(np.arange(2000), Lap(ranks=ranks)).tolist() for ranks in (1, 2, 3, 4, 6)]
    assert picks == picks[:1] * 5
    assert picks[0] != order.picks(np.arange(2000), Lap(key=1)).tolist()


@pytest.mark.parametrize(("buffer", "ranks", "least"), [(None, 1, 12), (None, 64, 3), (2400, 4, 6), (38400, 64, 6)])
def test_a_batch_mixes_the_shards_that_the_buffer_asks_for(buffer, ranks, least):
    order = lanes([100] * 4000, buffer)
    assert all(
        len(shards_of(order, [batch])) >= least for batch in rows(order, 24, 0, ranks, Lap(ranks=ranks), steps=9)
    )


def test_a_late_step_of_a_billion_samples_needs_three_shards():
    order = lanes([10_000] * 100_000, 10_000)
    late = rows(order, 256, 17, 256, Lap(ranks=256), 65536 * 15000, steps=1)
    assert len(set(late[0])) == 256
    assert 3 <= len(shards_of(order, late)) <= 4


@pytest.mark.parametrize("shuffled", [False, True])
def test_shard_deals_out_whole_shards(shuffled):
    order = lanes([100] * 203, shuffled=shuffled)
    parts = [(part := share(order, 5, index)).picks(np.arange(part.length), Lap()) for index in range(5)]
    assert sorted(np.concatenate(parts)) == list(range(20300))
    assert sum(len(shards_of(order, [part])) for part in parts) < 203 * 1.1
