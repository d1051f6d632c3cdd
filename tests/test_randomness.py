"""Draws follow torchvision's distributions, and depend only on seed, epoch, position and op."""

import numpy as np
import pytest
import torch
from scipy import stats
from torchvision import transforms

import gpuloader as gl
from gpuloader.core import rng
from gpuloader.order.base import Lap, SourceOrder
from gpuloader.order.shuffle import Shuffle
from gpuloader.plan.plan import Plan
from support.running import samples

DRAWS = 4000


def draw(op, size):
    plan = Plan(np.array([size] * DRAWS))
    op.edit(plan, rng.sample_keys(np.uint64(1), np.arange(DRAWS)))
    return plan.trace()


def assert_same_distribution(ours, theirs):
    def features(boxes):
        top, left, height, width = np.transpose(boxes)
        return top, left, height, width, height * width, width / height, top + height, left + width, top - left

    for mine, other in zip(features(ours), features(theirs), strict=True):
        assert stats.ks_2samp(mine, other, method="asymp").pvalue > 1e-3


@pytest.mark.parametrize("size", [(375, 500), (500, 120), (9, 700), (3, 4)])
@pytest.mark.parametrize(("scale", "ratio"), [((0.08, 1.0), (3 / 4, 4 / 3)), ((0.6, 0.9), (0.5, 3.0))])
def test_random_resized_crop(size, scale, ratio):
    torch.manual_seed(0)
    image = torch.empty(3, *size)
    theirs = [transforms.RandomResizedCrop.get_params(image, scale, ratio) for _ in range(DRAWS)]
    assert_same_distribution(draw(gl.random_resized_crop(8, scale, ratio), size)[0], theirs)


@pytest.mark.parametrize("padding", [0, 4, (1, 5), (0, 1, 2, 3)])
def test_random_crop(padding):
    torch.manual_seed(0)
    padded = transforms.functional.pad(torch.ones(1, 36, 39), padding)
    top, left = padded[0].nonzero()[0].tolist()
    theirs = np.array([transforms.RandomCrop.get_params(padded, (32, 30)) for _ in range(DRAWS)]) - [top, left, 0, 0]
    ours = draw(gl.random_crop((32, 30), padding), (36, 39))[0]
    assert_same_distribution(ours, theirs)
    assert set(map(tuple, ours)) == set(map(tuple, theirs))


@pytest.mark.parametrize("p", [0, 0.2, 0.5, 1])
def test_random_flip(p):
    assert stats.binomtest(draw(gl.random_flip(p), (5, 5))[1].sum(), DRAWS, p).pvalue > 1e-3


def traces(pipeline, device="cpu", **options):
    return [(s["index"], *s["crop"].tolist(), s["flipped"]) for s in samples(pipeline, device, **options)]


def test_draws_do_not_depend_on_batch_size_threads_or_device(small_files):
    pipeline = (
        gl.image_files(small_files).shuffle().repeat(2).map(gl.decode(), gl.random_resized_crop(8), gl.random_flip())
    )
    expected = traces(pipeline.batch(22), seed=3)
    assert len(set(expected)) == 22
    assert traces(pipeline.batch(3), seed=3, threads=5) == traces(pipeline.batch(5), "cuda", seed=3) == expected
    assert traces(pipeline.batch(22), seed=4) != expected


def test_adding_an_op_leaves_the_draws_of_the_others(small_files):
    source = gl.image_files(small_files).map(gl.decode())
    alone = traces(source.map(gl.random_crop(8)).batch(11))
    assert traces(source.map(gl.random_flip(0), gl.random_crop(8)).batch(11)) == alone


def test_the_hash_is_splitmix64():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]  # for the seed 1234567
    assert [rng.derive(1234567, counter) for counter in range(3)] == published
    assert rng.sample_keys(np.uint64(1234567), np.arange(3)).tolist() == published


def test_a_seed_gives_the_same_run_in_every_release(small_files):
    pipeline = gl.image_files(small_files).shuffle().map(gl.decode(), gl.random_resized_crop(8), gl.random_flip())
    assert traces(pipeline.batch(4), seed=7)[:3] == [
        (3, 10, 14, 22, 22, False),
        (6, 5, 6, 29, 35, False),
        (0, 1, 15, 28, 27, True),
    ]


def shuffled(length, seed):
    return Shuffle(SourceOrder(length), None, True, 0).picks(np.arange(length), Lap(seed))


@pytest.mark.parametrize("length", [1, 2, 3, 255, 256, 257, 65_536, 65_537])
def test_shuffle_is_a_permutation(length):
    assert np.array_equal(np.sort(shuffled(length, 0)), np.arange(length))


def test_shuffle_is_even():
    _, counts = np.unique([shuffled(4, seed) for seed in range(DRAWS)], axis=0, return_counts=True)
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 1e-3
    order = shuffled(65_537, 1)
    assert stats.pearsonr(order, np.arange(65_537)).pvalue > 1e-3
    assert stats.pearsonr(order[1:], order[:-1]).pvalue > 1e-3
