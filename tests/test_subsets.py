"""labels, paths, subset, split and sample("balanced")."""

import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.model_selection import StratifiedKFold

import gpuloader as gl
from gpuloader.sources.table import FileTable
from support.running import load, values

LABELS = np.repeat([2, 0, 1, 3], [30, 20, 9, 1])
FIXED = {"seed": 0, "reshuffle_each_iteration": False}


def rows_with(labels=LABELS):
    return gl.from_tensor_slices({"row": np.arange(len(labels)), "label": labels})


def rows(pipeline, **options):
    return [row for batch in values(pipeline.batch(1000), **options) for row in batch["row"]]


def test_labels_and_paths_are_those_that_are_delivered(photo_folder, photos, device):
    images = gl.image_folder(photo_folder)
    assert images.paths.tolist() == list(map(str, photos))
    part = images.split([0.7, 0.3])[1].subset([-1, 0, 2, 0])
    batches = part.map(gl.decode(), gl.center_crop(8)).batch(4)
    (batch,) = load(batches, device, host_decoded=None, trace=True)
    assert batches.labels.tolist() == batch["label"].tolist() and batches.classes == images.classes
    assert batches.paths.tolist() == [str(photos[row]) for row in batch["index"]]


def test_editing_arrays_leaves_the_pipeline_as_it_was():
    chosen = np.array([0, 1])
    for pipeline in gl.image_files(["/a", "/b"], [4, 5]), rows_with(np.array([4, 5])).subset(chosen):
        pipeline.labels[:] = chosen[:] = 0
        assert pipeline.labels.tolist() == [4, 5]


def test_paths_keep_odd_names_and_need_no_python_for_each_row(monkeypatch):
    paths = [f"/data/é\udcff\n{row}.jpg" for row in range(50)]
    files = gl.image_files(paths)
    assert files.subset([7]).paths.tolist() == [paths[7]]
    monkeypatch.setattr(FileTable, "path", None)
    assert files.paths.tolist() == paths and gl.concat(files, files).paths.tolist() == paths * 2


def test_which_sources_have_labels_and_paths():
    assert gl.image_files(["/a"]).labels is gl.range(3).labels is gl.range(3).paths is rows_with().paths is None
    pairs = gl.from_tensor_slices((np.zeros((2, 4)), np.array([[3], [1]], np.uint8)))
    assert (pairs.labels.tolist(), pairs.labels.dtype) == ([3, 1], np.int64)
    made_up = gl.synthetic(4, 9).take(5)
    assert made_up.labels.tolist() == [each["label"] for each in values(made_up)]


@pytest.mark.parametrize(
    "pipeline",
    [
        rows_with(),
        rows_with().shuffle(),
        rows_with().shuffle(**FIXED),
        rows_with().shuffle(7).map(dict).take(-1),
        rows_with().shuffle(**FIXED).skip(10).shuffle(),
        rows_with().shuffle().filter(lambda each: each["row"] % 3),
        rows_with().shuffle(**FIXED).filter(lambda each: each["row"] % 3),
        rows_with().shard(2, 1),
        rows_with().subset(range(59, 0, -1)).shuffle().split([0.8, 0.2])[0],
        gl.concat(*rows_with().split([0.5, 0.5])).shuffle(),
    ],
    ids=repr,
)
def test_subset_counts_as_labels_does(pipeline):
    labels, everything = pipeline.labels, rows(pipeline)
    assert sorted(labels) == sorted(LABELS[everything])
    assert sorted(rows(pipeline.subset(np.flatnonzero(labels == 0)))) == sorted(r for r in everything if LABELS[r] == 0)
    for train, test in StratifiedKFold(2).split(labels, labels == 2):
        assert pipeline.subset(test).labels.tolist() == labels[test].tolist()
        assert sorted(rows(pipeline.subset(train)) + rows(pipeline.subset(test))) == sorted(everything)


def test_later_stages_leave_labels_alone():
    later = rows_with().shuffle(**FIXED).sample("balanced").repeat_each(2).repeat().map(gl.one_hot(4)).batch(4).repeat()
    assert later.labels.tolist() == LABELS.tolist()


@pytest.mark.parametrize("form", [list, tuple, iter, np.array, np.int8, torch.tensor, pd.Series, pd.Index, pd.array])
def test_subset_is_torch_s(form):
    chosen = [4, 0, -1, 4]
    assert values(gl.range(10, 16).subset(form(chosen))) == list(torch.utils.data.Subset(range(10, 16), chosen))


@pytest.mark.parametrize("form", [list, np.array, torch.tensor, pd.Series, pd.array])
def test_subset_takes_masks(form):
    assert values(gl.range(3).subset(form([True, False, True]))) == [0, 2]


def test_empty_and_huge_pipelines_have_subsets():
    assert values(gl.range(3).subset([]).shuffle(2)) == [] and rows_with().subset([]).labels.shape == (0,)
    assert values(gl.range(10**15).subset([-1])) == [10**15 - 1]


def test_a_split_is_the_same_in_every_release():
    parts = gl.range(10).split([0.5, 0.3, 0.2], seed=1)
    assert list(map(values, parts)) == [[0, 4, 7, 8, 9], [3, 5, 6], [1, 2]]
    assert rows(rows_with().split([0.9, 0.1], stratify=True)[1]) == [0, 14, 20, 35, 42, 57]


@pytest.mark.parametrize(
    ("fractions", "count", "sizes"),
    [
        ([0.8, 0.2], 128, [102, 26]),
        ([0.71, 0.29], 100, [71, 29]),
        ([1 / 3] * 3, 10, [4, 3, 3]),
        (np.float32([0.7, 0.2, 0.1]), 10, [7, 2, 1]),
        ((7, 0, 3), 10, [7, 0, 3]),
        ([1, 0], 10, [10, 0]),
        ([0.5, 0.5], 0, [0, 0]),
    ],
)
def test_parts_cover_everything_once_in_the_source_s_order(fractions, count, sizes):
    parts = [values(part) for part in gl.range(count).split(fractions)]
    assert list(map(len, parts)) == sizes and parts == list(map(sorted, parts))
    assert sorted(value for part in parts for value in part) == list(range(count))


@pytest.mark.parametrize("buffer_size", [None, 8])
def test_a_shuffle_before_a_split_shuffles_each_part_and_moves_no_sample(buffer_size):
    expected = rows(rows_with().split([0.8, 0.2])[0])
    part = rows_with().shuffle(buffer_size).map(dict).split([0.8, 0.2])[0]
    loader = gl.Loader(part.batch(60), "cpu", seed=5)
    orders = [rows(part), *(batch["row"].tolist() for _ in range(2) for batch in loader)]
    assert [sorted(order) for order in orders] == [expected] * 3 and len(set(map(tuple, orders))) == 3
    assert rows(rows_with().split([0.8, 0.2], seed=1)[0]) != expected


def test_stratified_parts_get_their_share_of_each_class_and_of_the_whole():
    rng = np.random.default_rng(0)
    for seed in range(300):
        counts = rng.integers(1, rng.choice([2, 4, 40]), rng.integers(1, 30))
        weights = rng.integers(1, 9, rng.integers(2, 7))
        shares, pipeline = (
            weights / weights.sum(),
            rows_with(rng.permutation(np.repeat(np.arange(len(counts)), counts))),
        )
        parts = pipeline.split(shares, seed, stratify=True)
        table = np.array([np.bincount(part.labels, minlength=len(counts)) for part in parts])
        assert table.sum(0).tolist() == counts.tolist()
        assert table.sum(1).tolist() == [part.cardinality for part in pipeline.split(shares)]
        gaps = (np.abs(table - np.outer(each, counts)).max() for each in (shares, table.sum(1) / counts.sum()))
        assert min(gaps) < 1


def test_text_labels_stratify():
    assert rows_with(list("aabbbb")).split([Fraction(1, 2)] * 2, stratify=True)[0].labels.tolist() == list("abb")


@pytest.mark.parametrize(
    ("pipeline", "classes"),
    [
        (rows_with(), [0, 1, 2, 3]),
        (rows_with().shuffle(**FIXED).shuffle(), [0, 1, 2, 3]),
        (rows_with().shuffle().filter(lambda each: each["label"] != 1), [0, 2, 3]),
        (rows_with().subset(LABELS < 3).shuffle().skip(3), [0, 1, 2]),
        (rows_with().map(lambda each, rng: each).filter(lambda each: each["label"] > 1), [2, 3]),
        (gl.concat(rows_with().take(5), rows_with().skip(50)), [1, 2, 3]),
    ],
    ids=repr,
)
def test_balanced_draws_every_class_equally_often(pipeline, classes):
    found, counts = np.unique(LABELS[rows(pipeline.sample("balanced", 2000))], return_counts=True)
    assert found.tolist() == classes and counts / 2000 == pytest.approx(1 / len(classes), abs=0.04)


def test_balanced_reads_no_file():
    assert gl.image_files(["/missing/a", "/missing/b"], [0, 1]).map(gl.decode()).sample("balanced").cardinality == 2


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: rows_with().map(dict).sample("balanced"), "put it before the map"),
        (lambda: rows_with().map(dict).split([0.5, 0.5], stratify=True), "put it before the map"),
        (lambda: rows_with(LABELS - 1).sample("balanced"), "pipeline.labels >= 0"),
        (lambda: rows_with().shuffle(**FIXED).sample(LABELS), "not that of labels"),
        (lambda: rows_with().shuffle(**FIXED).subset(range(5)), "before any shuffle"),
        (lambda: gl.range(3).subset([1, 0, 1]), "rows == 1"),
        (lambda: gl.range(3).split([0.9, 0.1]), "leaves a part empty"),
    ],
)
def test_what_may_be_a_mistake_is_logged(build, message, caplog):
    build()
    assert [message in each for each in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: gl.range(3).subset([3]), "hold 3, but the pipeline has 3"),
        (lambda: gl.range(3).subset([-4]), "hold -4"),
        (lambda: gl.range(3).subset([1.0]), "hold 1.0; pass integers"),
        (lambda: gl.range(3).subset(pd.array([1, None])), "hold <NA>"),
        (lambda: gl.range(3).subset(["a.jpg"]), "hold 'a.jpg'"),
        (lambda: gl.range(3).subset([True]), "mask has 1 values"),
        (lambda: gl.range(3).subset(np.where([1, 1])), "flatnonzero"),
        (lambda: gl.range(3).subset({1}), "sorted"),
        (lambda: gl.range(3).subset(2), "pass a list"),
        (lambda: gl.range(3).batch(2).subset([0]), "cannot follow batch"),
        (lambda: gl.range(3).flat_map(gl.range).subset([0]), "before flat_map"),
        (lambda: gl.from_generator(list, 3).subset([0]), "generator"),
        (lambda: gl.synthetic().split([0.5, 0.5]), "endless"),
        (lambda: gl.range(4).split(0.8), r"as in \[0.8, 0.2\]"),
        (lambda: gl.range(4).split([0.5, 0.2]), "sum to 0.7"),
        (lambda: gl.range(4).split([80, 20]), "the 4 samples"),
        (lambda: gl.range(4).split([1.5, -0.5]), "at least 0"),
        (lambda: gl.range(4).repeat().split([0.5, 0.5]), "cannot follow repeat,"),
        (lambda: gl.range(4).repeat_each(2).shuffle().split([0.5, 0.5]), "cannot follow repeat_each"),
        (lambda: gl.range(2).sample([1, 1]).split([0.5, 0.5]), "cannot follow sample"),
        (lambda: gl.range(4).repeat(2).take(6).split([0.5, 0.5]), "after repeat"),
        (lambda: gl.range(4).subset([1, 2, 1]).split([0.5, 0.5]), "sample 1 of .* more than once"),
        (lambda: gl.range(4).shuffle().take(2).split([0.5, 0.5]), "shuffle that changes"),
        (lambda: gl.range(4).split([0.5, 0.5], stratify=True), "has none"),
        (lambda: rows_with(LABELS / 2).split([0.5, 0.5], stratify=True), "are float64"),
        (lambda: rows_with(np.eye(3, dtype=int)).sample("balanced"), r"shape \(3,\); pass a weight"),
        (lambda: rows_with().take(2).flat_map(gl.from_tensors).sample("balanced"), "before flat_map"),
        (lambda: rows_with().sample("even"), "pass one of 'balanced'"),
        (lambda: rows_with().filter(lambda each, rng: rng.random() < 0.5).labels, "other samples in each epoch"),
        (lambda: rows_with().batch(2).take(1).labels, "counts batches"),
        (lambda: gl.from_sequence([(1, 2)]).labels, "without reading"),
        (lambda: gl.synthetic().labels, r"take\(1000\).labels"),
    ],
)
def test_mistakes_are_refused_with_what_to_write(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


STAGES = {
    "split": lambda other: rows_with().split([0.8, 0.2], seed=other, stratify=True)[0].shuffle(),
    "subset": lambda other: rows_with().shuffle(5).subset(np.arange(48)[:: 1 - 2 * other]),
    "balanced": lambda other: rows_with().sample(np.ones(60) if other else "balanced", 48),
    "concat": lambda other: gl.concat(*rows_with().take(48).split([0.5, 0.5])[:: 1 - 2 * other]).shuffle(),
}


@pytest.mark.parametrize("stage", STAGES)
def test_a_state_resumes_on_other_ranks_and_fits_nothing_else(stage):
    pipeline = STAGES[stage](0)
    with gl.Loader(pipeline.batch(12), "cpu", seed=3) as loader:
        first, state = next(iter(loader))["row"].tolist(), loader.state_dict()
    ranks = []
    for rank in range(3):
        loader = gl.Loader(pickle.loads(pickle.dumps(pipeline)).batch(4), "cpu", rank=rank, world_size=3)
        loader.load_state_dict(state)
        ranks.append(np.concatenate([batch["row"] for batch in loader]))
    assert first + np.stack(ranks, 1).ravel().tolist() == rows(pipeline, seed=3)
    with pytest.raises(ValueError, match="the state is of another"):
        gl.Loader(STAGES[stage](1).batch(12), "cpu").load_state_dict(state)
    assert stage in repr(pipeline) and stage in pipeline.explain()
