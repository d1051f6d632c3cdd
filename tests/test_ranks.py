"""Ranks share one order, and every epoch is whole."""

import itertools

import numpy as np
import pytest

import gpuloader as gl
from support.running import plain, values


def loaders(pipeline, ranks):
    return [gl.Loader(pipeline, "cpu", 3, rank, ranks, threads=1) for rank in range(ranks)]


def interleaved(shares):
    return [value for values in itertools.zip_longest(*shares) for value in values if value is not None]


@pytest.mark.parametrize("mode", ["partial", "drop_remainder", "pad"])
def test_all_small_combinations(mode):
    for samples, ranks, size in itertools.product([1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13], [1, 2, 3, 4], [1, 2, 3]):
        source = gl.from_tensor_slices({"id": np.arange(samples)}).shuffle()
        pipeline, left = source.batch(size, mode == "drop_remainder", mode == "pad"), samples % (ranks * size)
        if mode == "partial" and 0 < left < ranks:
            with pytest.raises(ValueError, match=rf"leave {left} .*{ranks} ranks.*drop_remainder=True.*pad=True"):
                loaders(pipeline, ranks)
            continue
        (whole,), group, orders = loaders(source.batch(samples), 1), loaders(pipeline, ranks), []
        for epoch in range(4):
            (order,) = (batch["id"] for batch in plain(whole))
            if epoch == 1 and len(group[0]):
                for loader in group:
                    next(iter(loader))  # a break
                continue
            runs = [plain(loader) for loader in group]
            assert {len(run) for run in runs} == {len(loader) for loader in group} == {len(runs[0])}
            sizes = {len(batch["id"]) for run in runs for batch in run}
            assert 0 not in sizes
            static = mode != "partial" or not left
            assert group[0].element_spec["id"].shape == ((size,) if static else (None,))
            assert not static or sizes <= {size}
            fields = {
                name: interleaved([value for batch in run for value in batch[name]] for run in runs)
                for name in group[0].element_spec
            }
            if mode == "pad":
                assert fields["valid"] == [place < samples for place in range(len(fields["id"]))]
                assert fields["id"] == [order[place % samples] for place in range(samples + -left % (ranks * size))]
            else:
                assert fields["id"] == order[: samples - left * (mode == "drop_remainder")]
            assert sorted(order) == list(range(samples))
            orders.append(tuple(order))
        assert samples < 7 or len(set(orders)) == len(orders)


def test_a_short_batch_that_is_never_reached_is_no_obstacle():
    batched = gl.range(9).batch(2)
    for pipeline in batched.take(2), batched.repeat().skip(4).take(1), batched.take(2).repeat(2):
        assert all(loader.element_spec.shape == (2,) for loader in loaders(pipeline, 2))
    for pipeline in batched.take(3), batched.repeat().skip(4).take(2), batched.skip(2).repeat(), gl.range(9):
        with pytest.raises(ValueError, match="leave 1"):
            loaders(pipeline, 2)
    assert [plain(loader) for loader in loaders(batched.skip(1).take(1), 2)] == [[[4, 6]], [[5, 7]]]


def test_a_varying_length_needs_drop_remainder_or_pad():
    varying = gl.range(30).shuffle().take(20).filter(lambda x: x % 2)
    with pytest.raises(ValueError, match=r"length varies.*pad=True"):
        loaders(varying.batch(2), 2)
    assert len({len(plain(loader)) for loader in loaders(varying.batch(2, pad=True), 3)}) == 1


def test_a_sharded_pipeline_is_not_split_again():
    assert values(gl.range(7).shard(2, 1).batch(2), rank=1, world_size=2) == [[1, 3], [5]]


def test_pad_adds_valid_to_any_structure(device):
    assert values(gl.range(3).batch(2, pad=True), device) == [([0, 1], [True, True]), ([2, 0], [True, False])]
    pairs = gl.from_generator(lambda: [(1, 2), (3, 4), (5, 6)], 3).batch(2, pad=True)
    assert values(pairs, device)[1] == ([5, 1], [6, 2], [True, False])
    with pytest.raises(ValueError, match="already have a field 'valid'"):
        values(gl.from_tensor_slices({"valid": [1]}).batch(2, pad=True), device)
