"""streaming=True, on local shards."""

import json
import pickle

import psutil
import pytest

import gpuloader as gl
from support import shards as real
from support.running import load, values
from support.streams import decoded, flat, members, numbers, shard, steps, stream, write

pytestmark = pytest.mark.usefixtures("cache")

COUNTS = [20, 13, 20, 1, 26, 20, 0, 20] * 3
ALL = list(range(sum(COUNTS)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("stream"), COUNTS)


@pytest.fixture(scope="module")
def source(folder):
    return stream(folder, COUNTS, fields=["txt"])


def open_shards():
    return sum(file.path.endswith(".tar") for file in psutil.Process().open_files())


@pytest.mark.parametrize("kind", real.KINDS)
def test_each_format_gives_what_its_index_gives(shards, kind, device):
    streamed = real.source(kind, shards / kind, fields=["txt"], streaming=True, counts=real.PER_SHARD)
    indexed = real.source(kind, shards / kind, fields=["txt"])
    assert (streamed.cardinality, streamed.classes) == (real.COUNT, indexed.classes)
    streamed, indexed = (real.cropped(each).batch(10) for each in (streamed, indexed))
    assert streamed.element_spec == indexed.element_spec
    assert values(streamed, device) == values(indexed, device)


def test_elements_are_the_stored_bytes_and_functions_get_them(source):
    assert values(source.skip(30).take(2).map(lambda each: each["txt"])) == ["caption 30 é", "caption 31 é"]
    assert next(iter(gl.Loader(source.skip(99), "cpu")))["image"] == members(99)["000099.png"]


def test_json_fields_reach_the_batch(folder):
    pipeline = decoded(stream(folder, COUNTS, fields=["json.score", "json.width", "json"]).shuffle()).batch(16)
    for batch in load(pipeline, "cpu", None):
        assert batch["json.width"].tolist() == numbers(batch) == (batch["json.score"] * 4).tolist()
        assert [json.loads(each)["width"] for each in batch["json"]] == numbers(batch)


@pytest.mark.parametrize("ranks", [1, 4, 5])
@pytest.mark.parametrize("shuffled", [False, True])
def test_the_ranks_get_each_sample_once_in_equal_steps(source, ranks, shuffled):
    pipeline = decoded(source.shuffle(50) if shuffled else source).batch(7, pad=True)
    each = [steps(pipeline, rank=rank, world_size=ranks) for rank in range(ranks)]
    assert {len(own) for own in each} == {-(-len(ALL) // (7 * ranks))}
    assert sorted(flat(flat(each))) == ALL


def test_epochs_and_repeats_are_shuffled_anew(source):
    loader = gl.Loader(decoded(source.repeat(2).shuffle(50)).batch(40), "cpu")
    both = [flat(map(numbers, loader)) for _ in range(2)]
    passes = [epoch[start : start + len(ALL)] for epoch in both for start in (0, len(ALL))]
    assert list(map(sorted, passes)) == [ALL] * 4
    assert len(set(map(tuple, passes))) == 4


@pytest.mark.parametrize(("before", "after"), [(4, 6), (8, 3), (5, 10)])
def test_a_state_goes_on_with_the_same_global_batches_and_draws(source, before, after):
    total = {4: 60, 8: 48, 5: 70}[before]

    def run(ranks, state=None):
        pipeline = source.shuffle(50).map(gl.decode(), gl.random_resized_crop(4)).batch(total // ranks, pad=True)
        found, saved = {}, None
        for rank in range(ranks):
            loader = gl.Loader(pipeline, "cpu", seed=3, rank=rank, world_size=ranks, trace=True)
            if state:
                loader.load_state_dict(state)
            for step, batch in enumerate(loader, 3 if state else 0):
                crops = map(tuple, batch["crop"][batch["valid"]].tolist())
                found.setdefault(step, set()).update(zip(numbers(batch), crops, strict=True))
                saved = json.loads(json.dumps(loader.state_dict())) if step == 2 else saved
        return found, saved

    whole, state = run(before)
    assert len(json.dumps(state)) < 300
    assert run(after, state)[0] == {step: samples for step, samples in whole.items() if step >= 3}


def test_the_epoch_after_a_resume_is_dealt_out_for_the_new_ranks(source):
    pipeline = decoded(source.shuffle()).batch(4, pad=True)
    old, new, fresh = (gl.Loader(pipeline, "cpu", world_size=ranks) for ranks in (8, 5, 5))
    next(iter(old))
    new.load_state_dict(old.state_dict())
    list(new), fresh.set_epoch(1)
    assert list(map(numbers, new)) == list(map(numbers, fresh))


def test_a_state_refuses_other_counts_and_the_indexed_source(folder, source):
    state = gl.Loader(source, "cpu").state_dict()
    for other in stream(folder, [*COUNTS[:-1], 19]), gl.webdataset(folder / "00[0-5].tar"):
        with pytest.raises(ValueError, match="state"):
            gl.Loader(other, "cpu").load_state_dict(state)


def test_take_skip_and_shard_choose_the_same_samples_on_any_ranks(source):
    def chosen(pipeline, ranks):
        batched = decoded(pipeline).batch(8, pad=True)
        return sorted(flat(flat(steps(batched, rank=rank, world_size=ranks) for rank in range(ranks))))

    assert chosen(source.take(45), 3) == ALL[:45]
    assert chosen(source.skip(45).shuffle(10), 5) == ALL[45:]
    assert chosen(source.shard(3, 1), 1) == ALL[120:240]
    assert sorted(flat(chosen(source.shuffle().shard(3, index), 1) for index in range(3))) == ALL


@pytest.mark.parametrize(
    "call",
    [
        lambda source: source.filter(lambda each: True),
        lambda source: source.flat_map(lambda each: [each]),
        lambda source: source.split([0.5, 0.5]),
        lambda source: source.shuffle().take(9).subset([1]),
        lambda source: source.sample(weights="balanced"),
        lambda source: source.labels,
        lambda source: source.paths,
    ],
)
def test_stages_that_need_all_samples_are_refused(source, call):
    with pytest.raises(ValueError, match=r"needs all samples beforehand.*drop streaming=True"):
        call(source)


def test_other_misuse_names_its_remedy(folder, source):
    with pytest.raises(ValueError, match=r"is a stream.*gl\.mix"):
        gl.concat(source, source)
    with pytest.raises(ValueError, match="put shuffle before that stage"):
        source.repeat_each(2).shuffle(10)
    with pytest.raises(ValueError, match="pass streaming=True, or drop counts"):
        gl.webdataset(folder, counts=20)
    with pytest.raises(ValueError, match="pass float, object"):
        stream(folder, COUNTS, fields={"txt": int})


def test_wrong_counts_are_reported_and_keep_the_ranks_in_step(tmp_path, caplog):
    pipeline = decoded(stream(write(tmp_path / "a", [10, 7, 12, 10]), 10)).batch(5, pad=True)
    each = [steps(pipeline, rank=rank, world_size=2) for rank in range(2)]
    assert list(map(len, each)) == [4, 4]
    assert flat(flat(each)) == [*range(27), *range(29, 39)]
    assert "001.tar has 7 samples, but its count is 10. To keep the ranks in step, 3 repeats" in caplog.text
    assert "002.tar has 12 samples, but its count is 10. To keep the ranks in step, its last 2 are left" in caplog.text


@pytest.mark.parametrize(("number", "damage"), [(1, None), (0, b""), (3, b"<html>Not found</html>" * 100)], ids="123")
def test_a_missing_or_ruined_shard_is_one_bad_sample(tmp_path, damage, number):
    path = write(tmp_path, [30] * 4) / f"00{number}.tar"
    path.unlink() if damage is None else path.write_bytes(damage)
    source = stream(tmp_path / "{000..003}.tar", 30)
    with pytest.raises(gl.SampleError, match=rf"{path.name}.*spoils the shard's 30 samples"):
        steps(decoded(source).batch(8))
    good = [each for each in range(120) if each // 30 != number]
    for pipeline in source, source.shuffle():
        loader = gl.Loader(decoded(pipeline).batch(8), "cpu", on_error="replace", max_errors=1)
        delivered = flat(map(numbers, loader))
        assert (len(delivered), sorted(set(delivered)), len(loader.errors)) == (120, good, 1)
        assert sorted(flat(steps(decoded(pipeline).batch(8), on_error="skip"))) == good


def test_a_cut_shard_keeps_its_first_samples(tmp_path, caplog):
    write(tmp_path, [10, 10]).joinpath("001.tar").write_bytes(shard(range(10, 20))[: 4096 * 4 + 540])
    loader = gl.Loader(decoded(stream(tmp_path, 10)).batch(4), "cpu", on_error="skip")
    assert flat(map(numbers, loader)) == list(range(14))
    assert len(loader.errors) == 1
    assert "001.tar has 5 samples, but its count is 10" in caplog.text


def test_a_value_that_does_not_fit_the_first_samples_is_bad_until_its_type_is_given(tmp_path):
    odd = members(10) | {"000010.json": b'{"width": 1.5}'} | members(11)
    write(tmp_path, [10]).joinpath("001.tar").write_bytes(real.tar_bytes(odd))

    def widths(fields, **options):
        pipeline = decoded(stream(tmp_path, [10, 2], fields=fields)).batch(12)
        return load(pipeline, "cpu", None, **options)[0]["json.width"].tolist()

    with pytest.raises(gl.SampleError, match=r"001.tar, record 0.*is 1.5.*fields=\{'json.width': float\}"):
        widths(["json.width"])
    assert widths(["json.width"], on_error="skip") == [*range(10), 11]
    assert widths({"json.width": float}) == widths({"json.width": object}) == [*range(10), 1.5, 11]


def test_class_names_need_their_list_and_get_its_numbers_in_every_shard(tmp_path):
    for index, names in enumerate([["dog", "dog"], ["cat", "dog"], ["emu"]]):
        samples = [members(n) | {f"{n:06}.cls": name.encode()} for n, name in enumerate(names)]
        (tmp_path / f"{index}.tar").write_bytes(real.tar_bytes([pair for each in samples for pair in each.items()]))
    with pytest.raises(ValueError, match="list them in classes="):
        stream(tmp_path, [2, 2, 1])
    loader = gl.Loader(decoded(stream(tmp_path, [2, 2, 1], classes=["cat", "dog"])), "cpu", on_error="skip")
    assert [int(each["label"]) for each in loader] == [1, 1, 0, 1]
    assert "emu" in str(*loader.errors)


@pytest.mark.parametrize(("cat", "dog", "stray"), [("cat", "dog", "cow"), ("0", "1", "2"), ("cat", "dog", "7")])
def test_a_label_outside_the_classes_costs_only_its_sample(tmp_path, cat, dog, stray):
    labels = [cat, dog] * 3 + [stray, dog, cat, stray, dog, stray]
    samples = [members(n) | {f"{n:06}.cls": label.encode()} for n, label in enumerate(labels)]
    for index in range(2):
        pairs = [pair for each in samples[6 * index :][:6] for pair in each.items()]
        (tmp_path / f"{index}.tar").write_bytes(real.tar_bytes(pairs))
    loader = gl.Loader(decoded(stream(tmp_path, 6, classes=["cat", "dog"], fields=["txt"])), "cpu", on_error="skip")
    wanted = [(f"caption {n} é", int(label == dog)) for n, label in enumerate(labels) if label != stray]
    assert [(each["txt"], int(each["label"])) for each in loader] == wanted
    assert [stray in str(error) and "spoils" not in str(error) for error in loader.errors] == [True] * 3


def with_values(folder, shards):
    for index, own in enumerate(shards):
        samples = [members(n) | {f"{n:06}.json": json.dumps({"v": value}).encode()} for n, value in enumerate(own)]
        (folder / f"{index}.tar").write_bytes(real.tar_bytes([pair for each in samples for pair in each.items()]))
    return folder


def delivered(source):
    loader = gl.Loader(decoded(source).batch(100), "cpu", on_error="skip")
    return flat(batch["json.v"].tolist() for batch in loader)


@pytest.mark.parametrize("later", [[2**60 + 4, 0.5, 2**60 + 6], [0.5], [2**63 + 5]])
def test_a_fraction_does_not_round_the_ids_beside_it(tmp_path, later):
    ids = [2**60 + n for n in range(4)]
    folder, counts = with_values(tmp_path, [ids, later]), [4, len(later)]
    assert delivered(stream(folder, counts, fields=["json.v"])) == ids + [each for each in later if 1 < each < 2**63]
    assert delivered(stream(folder, counts, fields={"json.v": object})) == ids + later
    assert delivered(gl.webdataset(folder, fields=["json.v"])) == ids + later


@pytest.mark.parametrize(
    ("first", "later", "kept"),
    [("a", ["b", 5, None, ["c"]], ["b", None]), ("a", [5, 6], []), (1, [2, None], [2])],
)
def test_a_value_of_another_type_is_bad(tmp_path, caplog, first, later, kept):
    folder = with_values(tmp_path, [[first] * 4, later])
    assert delivered(stream(folder, [4, len(later)], fields=["json.v"])) == [first] * 4 + kept
    assert ("they get None" in caplog.text) == (None in kept)


def test_a_count_of_zero_is_pointed_out(tmp_path, caplog):
    assert flat(steps(decoded(stream(write(tmp_path, [3, 4, 2]), [3, 0, 2])).batch(5))) == [0, 1, 2, 7, 8]
    assert "001.tar, have a count of 0 and are never read" in caplog.text


def test_a_shard_that_is_rewritten_while_it_is_read_ends_the_run(tmp_path):
    batches = iter(gl.Loader(decoded(stream(write(tmp_path, [60]), 60)).batch(2), "cpu", on_error="replace"))
    next(batches)
    (tmp_path / "000.tar").write_bytes(shard(range(100, 170)))
    with pytest.raises(OSError, match="changed"):
        assert all(max(numbers(batch)) < 60 for batch in batches)


def test_used_shards_are_closed(tmp_path):
    before = open_shards()
    loader = gl.Loader(decoded(stream(write(tmp_path, [4] * 300), 4).shuffle()).batch(4), "cpu")
    assert max(open_shards() for _ in loader) - before < 100
    assert open_shards() <= before


def test_mosaics_take_their_partners_from_the_shards_at_hand(tmp_path):
    write(tmp_path, [40] * 4)
    for number in 2, 3:
        (tmp_path / f"00{number}.tar").write_bytes(b"")
    pipeline = (
        stream(tmp_path / "{000..003}.tar", 40, label=None).map(gl.decode(), gl.mosaic(8), gl.resize((8, 8))).batch(8)
    )
    assert len(load(pipeline, "cpu", None, world_size=2)) == 10


def test_a_pickle_gives_the_same_batches(source):
    expected = steps(pipeline := decoded(source.shuffle(9)).batch(50))
    assert steps(pickle.loads(pickle.dumps(pipeline))) == expected
