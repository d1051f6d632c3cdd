"""on_error="skip": a bad sample is left out, and all others are as they would have been."""

import itertools

import numpy as np
import pytest

import gpuloader as gl
from support import jpegs
from support.running import on_host, plain

GOOD = [jpegs.encode(jpegs.picture(24, 24, row)) for row in range(17)]
CUT = GOOD[0][: jpegs.scan_start(GOOD[0]) + 2] + b"\xff\xd9"
# In batches of 4: the first place, all of a batch, two places, and the short last batch.
BAD = {0: b"", 4: b"<html>", 5: CUT, 6: GOOD[0][:-30], 7: b"", 9: CUT, 11: b"", 16: CUT}
OPS = gl.decode(), gl.random_resized_crop(4), gl.random_flip()


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """With the bad files, and with good ones in their places."""
    both = [BAD.get(row, file) for row, file in enumerate(GOOD)], GOOD
    return [gl.image_files(jpegs.write(tmp_path_factory.mktemp("skip"), files), range(17)) for files in both]


def rows(batch):
    return [dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]


def skipping(pipeline, device="cpu", **options):
    return gl.Loader(pipeline, device, on_error="skip", trace=True, **options)


def good_ones(pipeline, **options):
    batches = map(rows, plain(gl.Loader(pipeline, "cpu", trace=True, **options)))
    return [[row for row in batch if row["index"] not in BAD and row.get("valid", True)] for batch in batches]


def noisy(image, rng):
    return image ^ np.uint8(rng.integers(256))


@pytest.mark.parametrize(
    "stages",
    [
        lambda source: source.map(*OPS).batch(4),
        lambda source: source.shuffle().map(*OPS).batch(5, drop_remainder=True),
        lambda source: source.map(lambda one: one | {"name": f"file {one['label']}"}, *OPS, noisy).batch(4),
        lambda source: source.map(*OPS).batch(4).map(dict).repeat(2),
    ],
)
def test_the_others_keep_their_draws_fields_and_order(sources, device, stages):
    loader, expected = skipping(stages(sources[0]), device), good_ones(stages(sources[1]))
    assert list(map(rows, plain(loader))) == [*filter(None, expected)]
    assert len(loader) == len(expected)
    assert loader.errors and {error.index for error in loader.errors} <= set(BAD)
    assert loader.stats()["images"] == sum(map(len, expected))
    assert {spec.shape[0] for spec in loader.element_spec.values()} == {None}


def test_single_samples_and_batches_of_one_keep_their_shapes(sources, device):
    for pipeline, shape in (sources[0].map(*OPS), (4, 4, 3)), (sources[0].map(*OPS).batch(1), (1, 4, 4, 3)):
        loader = skipping(pipeline, device)
        assert [on_host(each)["label"].item() for each in loader] == sorted({*range(17)} - {*BAD})
        assert ([error.index for error in loader.errors], loader.element_spec["image"].shape) == ([*BAD], shape)


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("size", [1, 4])
def test_padding_keeps_shapes_and_steps(sources, device, ranks, size):
    (bad, good), listed = (source.map(*OPS).batch(size, pad=True) for source in sources), []
    for rank in range(ranks):
        loader = skipping(bad, device, rank=rank, world_size=ranks)
        batches = list(map(rows, plain(loader)))
        assert list(map(len, batches)) == [loader.element_spec["valid"].shape[0]] * len(loader) == [size] * len(loader)
        assert [[row for row in batch if row["valid"]] for batch in batches] == good_ones(
            good, rank=rank, world_size=ranks
        )
        listed += [error.index for error in loader.errors]
    assert sorted(listed) == [*BAD]


def test_a_state_resumes_after_any_batch_on_any_ranks(sources):
    pipeline = sources[0].map(*OPS)
    loader = skipping(pipeline.batch(4))
    batches, states = zip(*((rows(*plain([batch])), loader.state_dict()) for batch in loader), strict=True)
    assert [state["position"] for state in states] == [4, 12, 16]
    following = plain(loader)
    for step, state in enumerate(states):
        (resumed := skipping(pipeline.batch(4))).load_state_dict(state)
        assert (list(map(rows, plain(resumed))), plain(resumed)) == ([*batches[step + 1 :]], following)
    rest = []
    for rank in range(2):
        (resumed := skipping(pipeline.batch(1, True), rank=rank, world_size=2)).load_state_dict(states[0])
        rest += itertools.chain(*map(rows, plain(resumed)))
    assert sorted(rest, key=lambda row: row["index"]) == [*itertools.chain(*batches[1:])]


def test_mixup_mixes_those_that_are_left(sources, device):
    mixed = sources[0].map(*OPS).batch(4).map(gl.mixup(17, 1.0))
    for batch in map(on_host, skipping(mixed, device)):
        assert np.flatnonzero(batch["label"].sum(0)).tolist() == batch["index"].tolist()
        assert batch["label"].sum(1) == pytest.approx(1)


def test_max_errors_applies(sources):
    with pytest.raises(gl.SampleError, match="makes 3 bad samples, and max_errors is 2"):
        list(skipping(sources[0].map(*OPS).batch(4), max_errors=2))


def test_data_with_no_good_sample_gives_nothing_and_never_hangs(sources):
    bad = sources[0].skip(6).take(2)
    for pad in False, True:
        loader = skipping(bad.map(*OPS).batch(2, pad=pad))
        assert (list(loader), len(loader.errors), loader.state_dict()["epoch"]) == ([], 2, 1)
    with pytest.raises(gl.SampleError, match="endless pipeline were all bad"):
        list(skipping(bad.repeat().map(*OPS).batch(8)))


def test_many_bad_files_do_not_keep_the_shapes_from_being_found(sources):
    assert skipping(sources[0].repeat(4).map(*OPS, np.copy).batch(68)).element_spec["image"].shape == (None, 4, 4, 3)
