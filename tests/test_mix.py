import itertools
import math
from collections import Counter

import numpy as np
import pytest

import gpuloader as gl
from support.running import values
from support.streams import decoded, flat, image, numbers, steps, stream, write

pytestmark = pytest.mark.usefixtures("cache")


@pytest.mark.parametrize("seed", range(8))
def test_every_stretch_has_the_proportions_and_each_input_keeps_its_order(seed):
    weights = np.random.default_rng(seed).random(seed + 1) ** 2
    mixed = gl.mix([gl.range(1000 * n, 1000 * n + 7 + n) for n in range(seed + 1)], weights)
    assert mixed.cardinality == math.inf
    (drawn,) = np.array(values(mixed.skip(10**12 * (seed % 2)).batch(3000).take(1), seed=seed))
    for number, share in enumerate(weights / weights.sum()):
        own = drawn[drawn // 1000 == number] % 1000
        assert abs(len(own) - 3000 * share) < 5
        assert set(np.diff(own) % (7 + number)) <= {1}


def test_no_rank_is_tied_to_one_input():
    mixed = gl.mix([gl.range(5), gl.range(5, 10)]).batch(1000).take(1)
    assert all(430 < (np.array(values(mixed, rank=rank, world_size=4)) < 5).sum() < 570 for rank in range(4))


def test_a_shuffled_input_gives_each_sample_once_a_pass_and_a_weight_of_zero_none():
    mixed = gl.mix([gl.range(20).shuffle(), gl.range(20, 40).shuffle(), gl.range(40, 50)], [1, 1, 0])
    drawn = values(mixed.take(120))
    first, second = [each for each in drawn if each < 20], [each - 20 for each in drawn if each >= 20]
    passes = [own[start : start + 20] for own in (first, second) for start in (0, 20, 40)]
    assert list(map(sorted, passes)) == [list(range(20))] * 6
    assert len(set(map(tuple, passes))) == 6


def test_a_state_goes_on_on_other_ranks_and_refuses_other_weights():
    inputs = [gl.range(30).shuffle().filter(lambda x: x % 3 > 0), gl.mix([gl.range(100, 104), gl.range(200, 203)])]
    loader = gl.Loader(gl.mix(inputs, [2, 1]).batch(6), "cpu")
    batches = iter(loader)
    next(batches)
    state, expected = loader.state_dict(), next(batches).tolist()
    (other := gl.Loader(gl.mix(inputs, [4, 2]).batch(3), "cpu", rank=1, world_size=2)).load_state_dict(state)
    assert next(iter(other)).tolist() == expected[1::2]
    with pytest.raises(ValueError, match="state"):
        gl.Loader(gl.mix(inputs, [1, 2]).batch(6), "cpu").load_state_dict(state)
    loader.close()


def test_classes_are_joined_by_name(tmp_path):
    for number, name in enumerate(["a/dog", "b/cat", "b/dog"]):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "0.png").write_bytes(image(number))
    mixed = gl.mix([gl.image_folder(tmp_path / "a"), gl.image_folder(tmp_path / "b")])
    found = {(each["image"][0][0][0], mixed.classes[each["label"]]) for each in values(decoded(mixed).take(8))}
    assert found == {(0, "dog"), (1, "cat"), (2, "dog")}


@pytest.mark.parametrize("ranks", [1, 5])
def test_streams_and_an_indexed_source_each_give_whole_passes(tmp_path, ranks, device):
    inputs = [
        stream(write(tmp_path / "a", [20] * 9), 20, fields=["txt"]),
        stream(write(tmp_path / "b", [10] * 6, 1000), 10, fields=["txt"]),
        gl.webdataset(write(tmp_path / "c", [30, 30], 2000), fields=["txt"]),
    ]
    pipeline = decoded(gl.mix(inputs, [2, 1, 1]).shuffle(30)).batch(60 // ranks).take(12)
    drawn = Counter(flat(flat(steps(pipeline, device, rank=rank, world_size=ranks) for rank in range(ranks))))
    assert drawn == Counter([*range(180)] * 2 + [*range(1000, 1060), *range(2000, 2060)] * 3)


def test_a_stream_mixes_with_plain_files_and_its_bad_shard_counts_once(tmp_path):
    write(tmp_path / "a", [12] * 3).joinpath("001.tar").unlink()
    (path := tmp_path / "500.png").write_bytes(image(500))
    mixed = gl.mix([stream(tmp_path / "a/{000..002}.tar", 12).shuffle(), gl.image_files([path], [500])], [3, 1])
    with gl.Loader(decoded(mixed).batch(12), "cpu", on_error="replace") as loader:
        assert set(flat(map(numbers, itertools.islice(loader, 8)))) == {*range(12), *range(24, 36), 500}
        assert [error.path for error in loader.errors] == [str(tmp_path / "a/001.tar")]


def test_a_config_can_mix_streams(tmp_path):
    write(tmp_path / "a", [6, 6]), write(tmp_path / "b", [4], 100)
    (tmp_path / "counts.json").write_text('{"000.tar": 4}')
    (tmp_path / "mix.toml").write_text("""
        version = 1
        [source]
        name = "mix"
        weights = [3, 1]
        pipelines = [
            { name = "webdataset", shards = "a", streaming = true, counts = 6 },
            { name = "webdataset", shards = "b", streaming = true, counts = "counts.json" },
        ]
    """)
    drawn = flat(steps(decoded(gl.load_config(tmp_path / "mix.toml")).batch(16).take(1)))
    assert sorted(drawn) == [*range(12), *range(100, 104)]


@pytest.mark.parametrize(
    ("pipelines", "weights", "message"),
    [
        (gl.range(3), None, "needs a list of pipelines"),
        ([], None, "needs a list of pipelines"),
        ([gl.range(3), [1]], None, "pipeline 2 is"),
        ([gl.range(3)] * 2, [1], "pass one for each"),
        ([gl.range(3)] * 2, [0, 0], "not all 0"),
        ([gl.range(3)] * 2, [1, -1], "at least 0"),
        ([gl.range(3)] * 2, [1, math.nan], "finite"),
        ([gl.range(3)] * 2, [1, 1e-30], "pass 0 for one below"),
        ([gl.range(3), gl.range(0)], None, "is empty"),
        ([gl.range(3).batch(2)], None, "is batched"),
        ([gl.range(3).map(abs)], None, "has a map"),
        ([gl.range(3).shard(2, 0)], None, "is sharded"),
        ([gl.range(3), gl.from_tensor_slices({"a": np.arange(2)})], None, "^mix needs elements with the same fields"),
    ],
)
def test_misuse_is_refused(pipelines, weights, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gl.mix(pipelines, weights)


def test_streams_must_agree_in_labels_and_fields(tmp_path):
    plain = stream(write(tmp_path, [2]), 2)
    faults = {"same classes": {"classes": ["a", "b"]}, "labels of one": {"label": None}, "fields": {"fields": ["txt"]}}
    for message, options in faults.items():
        with pytest.raises(ValueError, match=f"^mix .*{message}"):
            gl.mix([plain, stream(tmp_path, 2, **options)])
