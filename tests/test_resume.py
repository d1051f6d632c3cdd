"""A saved state goes on exactly where the run was, on any number of ranks."""

import itertools
import json
import math
import shutil

import numpy as np
import pytest
import torch

import gpuloader as gl
from support import jpegs
from support.running import on_host, plain
from support.states import assert_refuses_spoilt


def saved(loader):
    text = json.dumps(loader.state_dict(), allow_nan=False)
    assert len(text) < 1000
    return json.loads(text)


def resumed(pipeline, state, device="cpu", **options):
    loader = gl.Loader(pipeline, device, **options)
    loader.load_state_dict(state)
    return loader


def advanced(pipeline, steps, **options):
    loader = gl.Loader(pipeline, "cpu", **options)
    list(itertools.islice(loader, steps))
    return loader


def check_every_step(pipeline, **options):
    """Returns the first epoch."""
    loader = gl.Loader(pipeline, "cpu", seed=5, **options)
    states, outputs = [saved(loader)], []
    for batch in loader:
        outputs += plain([batch])
        states.append(saved(loader))
    ended, following = saved(loader), plain(loader)
    for step, state in enumerate(states):
        again = resumed(pipeline, state, **options)
        assert saved(again) == state
        assert (plain(again), plain(again)) == (outputs[step:], following), step
    assert plain(resumed(pipeline, ended, **options)) == following

    state, pieces = states[0], []
    for _ in range(0, len(outputs), 2):
        again = resumed(pipeline, state, **options)
        pieces += plain(itertools.islice(again, min(2, len(outputs) - len(pieces))))
        state = saved(again)
    assert pieces == outputs
    return outputs


def squares(start, **options):
    return gl.range(start, start + 11).repeat(2).map_and_batch(lambda x: x * x, 5, **options)


@pytest.mark.parametrize("parallelism", [{"num_parallel_batches": 2}, {"num_parallel_calls": 7}])
@pytest.mark.parametrize("numa", [False, True])
@pytest.mark.parametrize(("drop_remainder", "count"), [(False, 5), (True, 4)])
def test_map_and_batch_restores_at_every_step(parallelism, numa, drop_remainder, count):
    outputs = check_every_step(squares(10, drop_remainder=drop_remainder, **parallelism), numa=numa)
    expected = [x * x for x in range(10, 21)] * 2
    assert outputs == [expected[5 * step : 5 * step + 5] for step in range(count)]


@pytest.mark.parametrize(
    "pipeline",
    [
        gl.range(13).shuffle().map(lambda x, rng: x + rng.random()).batch(3, pad=True),
        gl.range(9).shuffle(4).repeat(2).shuffle(3).skip(2).repeat_each(2).batch(5),
        gl.range(7).shuffle().batch(3).repeat(3).skip(1).take(7).map(lambda x, rng: x + rng.random()),
        gl.range(6).shuffle().filter(lambda x: x != 2).flat_map(lambda x: gl.range(x).shuffle()).batch(2),
        gl.range(20).shuffle().take(8).filter(lambda x: x % 3).repeat(2).batch(2),
        gl.range(4).sample([1, 2, 3, 4], 9),
        gl.from_generator(range(11).__iter__, 11).shuffle(4).repeat(2).batch(4),
        gl.from_sequence([3, 1, 4, 1, 5]).shuffle(),
        gl.synthetic(1).take(5).batch(2),
    ],
    ids=repr,
)
def test_every_kind_of_stage_restores_at_every_step(pipeline):
    assert len(check_every_step(pipeline)) > 2


def test_an_endless_pipeline_resumes_far_in():
    pipeline = gl.range(1000).shuffle().repeat().shuffle(50).batch(4)
    state = saved(advanced(pipeline, 1)) | {"position": 4 * 10**12}
    assert plain(itertools.islice(resumed(pipeline, state), 2)) == plain(
        gl.Loader(pipeline.skip(10**12).take(2), "cpu")
    )


def test_what_was_consumed_is_not_read_again():
    class Recording:
        read = None

        def __len__(self):
            return 10

        def __getitem__(self, index):
            self.read.append(index)
            return index

    data = Recording()
    data.read, pipeline = [], gl.from_sequence(data).batch(2)
    state, data.read = saved(advanced(pipeline, 3)), []
    assert plain(resumed(gl.from_sequence(data).batch(2), state)) == [[6, 7], [8, 9]]
    assert data.read == [6, 7, 8, 9]


@pytest.mark.parametrize("mode", ["pad", "drop_remainder"])
def test_stopped_on_2_ranks_and_resumed_on_3(small_files, device, mode):
    source = gl.image_files(small_files * 3, range(33)).shuffle().map(gl.decode(), gl.random_resized_crop(8))

    def pixels(loader, steps=None):
        for batch in map(on_host, itertools.islice(loader, steps)):
            for place in np.flatnonzero(batch.get("valid", np.ones(len(batch["label"])))):
                yield batch["label"][place], batch["image"][place].tobytes()

    expected = dict(pixels(gl.Loader(source.batch(33), "cpu", seed=4)))
    before = [gl.Loader(source.batch(4, **{mode: True}), "cpu", 4, rank, 2) for rank in range(2)]
    seen = [sample for loader in before for sample in pixels(loader, 2)]
    assert saved(before[0]) == saved(before[1])
    for rank in range(3):
        after = resumed(source.batch(2, **{mode: True}), saved(before[0]), device, rank=rank, world_size=3, threads=3)
        seen += pixels(after)
    assert len(dict(seen)) == len(seen) == {"pad": 33, "drop_remainder": 16 + 12}[mode]
    assert all(expected[label] == image for label, image in seen)


def test_a_rest_that_cannot_be_shared_is_refused_when_loaded():
    state = saved(advanced(gl.range(12).batch(5), 1))
    loader = gl.Loader(gl.range(12).batch(2), "cpu", rank=0, world_size=3)
    with pytest.raises(ValueError, match="from position 5 leave 1"):
        loader.load_state_dict(state)
    assert plain(loader) == [[0, 3], [6, 9]]
    loader = resumed(gl.range(12).batch(2), state)
    assert (loader.element_spec.shape, plain(loader)[-1], loader.element_spec.shape) == ((None,), [11], (2,))


def test_set_epoch_with_a_loaded_state():
    pipeline = gl.range(9).shuffle().batch(3)
    loader = gl.Loader(pipeline, "cpu")
    epochs = [plain(loader) for _ in range(3)]
    loader.set_epoch(1)
    running = iter(loader)
    next(running)
    state = saved(loader)
    for epoch, expected in (1, epochs[1][1:]), (2, epochs[2]), (0, epochs[0]):
        loader.set_epoch(1)
        loader.load_state_dict(state)
        iter(loader)
        loader.set_epoch(epoch)
        assert (len(loader), plain(loader)) == (3, expected)
    assert list(running) == []
    loader.load_state_dict(state)
    next(iter(loader))
    loader.set_epoch(1)
    assert plain(loader) == epochs[1]


def test_a_failed_batch_is_not_counted():
    loader = gl.Loader(gl.range(-4, 4).map(lambda x: 1 // int(x)).batch(2), "cpu")
    with pytest.raises(ZeroDivisionError):
        list(loader)
    assert saved(loader)["position"] == 4


@pytest.mark.parametrize(
    ("one", "other", "reason"),
    [
        (squares(10), squares(15), "another data set.*range.15, 26"),
        (gl.range(5), gl.range(6), "had 5 samples.*has 6"),
        (gl.from_tensor_slices([1, 2]), gl.from_tensor_slices([2, 1]), "another data set"),
        (gl.from_sequence([(1, "a")]), gl.from_sequence([(1, "b")]), "another data set"),
        (gl.from_sequence(torch.arange(3)), gl.from_sequence(torch.arange(3) + 1), "another data set"),
        (gl.from_generator(list, 2), gl.from_generator(list, math.inf), "has endless"),
        (gl.image_files(["a", "b"], [0, 1]), gl.image_files(["a", "b"], [1, 0]), "another data set"),
        (gl.range(5).shuffle(), gl.range(5), "another order"),
        (gl.range(5).shuffle(2), gl.range(5).shuffle(3), "another order"),
        (gl.range(5).shuffle(seed=1), gl.range(5).shuffle(seed=2), "another order"),
        (gl.range(6).shard(2, 0), gl.range(6).shard(2, 1), "another order"),
        (gl.range(6).filter(lambda x: x < 3), gl.range(6).filter(lambda x: x > 2), "another order"),
        (gl.range(2).flat_map(gl.from_tensors), gl.range(2).flat_map(lambda x: gl.range(1)), "another order"),
        (gl.range(2).sample([1, 2]), gl.range(2).sample([2, 1]), "another order"),
        (gl.range(6).batch(2).repeat(), gl.range(6).batch(3).repeat(), "global batches of 2.*now they hold 3"),
        (gl.range(6).batch(2).repeat(2), gl.range(6).repeat(2).batch(2), "another order"),
    ],
    ids=repr,
)
def test_another_data_set_or_order_is_refused_with_the_reason(one, other, reason):
    with pytest.raises(ValueError, match=reason):
        resumed(other, saved(gl.Loader(one, "cpu")))


def test_counted_batches_resume_under_the_same_global_batch():
    state = saved(advanced(gl.range(12).batch(4).repeat(2).take(5), 4))
    assert plain(resumed(gl.range(12).batch(2).repeat(2).take(5), state, rank=1, world_size=2)) == [[5, 7]]


def test_files_may_move_or_be_mended_but_not_be_others(tmp_path, small_files):
    def folder(name):
        return gl.image_folder(tmp_path / name).shuffle().map(gl.decode(), gl.center_crop(4)).batch(2)

    shutil.copytree(small_files[0].parent, tmp_path / "old")
    state = saved(advanced(folder("old"), 1))
    (tmp_path / "old").rename(tmp_path / "new")
    paths = sorted((tmp_path / "new").iterdir())
    paths[0].write_bytes(paths[1].read_bytes())
    assert len(list(resumed(folder("new"), state))) == 5
    for path in paths:
        path.write_bytes(jpegs.encode(jpegs.noise(90, 90)))
    with pytest.raises(ValueError, match="same names, but other files"):
        resumed(folder("new"), state)


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"version": 2}, "version 2"), ({"position": -1}, "position is -1"), ({"fingerprint": "x"}, "fingerprint is 'x'")],
)
def test_a_damaged_state_is_refused(change, reason):
    with pytest.raises(ValueError, match=reason):
        resumed(gl.range(3), saved(gl.Loader(gl.range(3), "cpu")) | change)
    with pytest.raises(ValueError, match="state_dict"):
        resumed(gl.range(3), {"epoch": 3})


@pytest.mark.parametrize("laps", [None, 2])
def test_a_malformed_part_is_named_and_the_run_goes_on(small_files, laps):
    pipeline = gl.image_files(small_files, range(11)).shuffle().map(gl.decode(), gl.center_crop(2)).batch(4)
    pipeline = pipeline.repeat(laps) if laps else pipeline
    state, (first, *rest) = saved(advanced(pipeline, 2, seed=5)), plain(gl.Loader(pipeline, "cpu"))
    batches = iter(loader := gl.Loader(pipeline, "cpu"))
    assert plain([next(batches)]) == [first]
    assert_refuses_spoilt(loader, state)
    with pytest.raises(ValueError, match="position is 28, not within the epoch"):
        loader.load_state_dict(state | {"position": 28})
    assert plain(batches) == rest


def test_a_state_may_have_been_through_a_checkpoint_library(small_files):
    pipeline = gl.image_files(small_files).map(gl.decode(), gl.center_crop(2)).batch(4)
    state = saved(advanced(pipeline, 1))
    state["fingerprint"] |= {"samples": 11.0, "file_sizes": np.array(state["fingerprint"]["file_sizes"])}
    assert len(list(resumed(pipeline, state | {"version": torch.tensor(1), "position": np.array(4)}))) == 2


def test_a_version_1_state_goes_on_alike_in_every_release():
    source = gl.from_tensor_slices(np.arange(30)).shuffle().filter(lambda x: x % 5).sample(lambda x: x, 20)
    pipeline = source.flat_map(lambda x: gl.range(x, x + 2)).repeat(2).shuffle(7).repeat_each(2).skip(1).batch(6)
    state = {
        "version": 1,
        "fingerprint": {
            "source": "dcce9b808662aa77",
            "samples": 30,
            "file_sizes": [],
            "order": "9d6045fa36ec3396",
            "global_batch": None,
        },
        "seed": 9,
        "epoch": 3,
        "position": 6,
    }
    assert plain(itertools.islice(resumed(pipeline, state), 2)) == [[28, 27, 27, 19, 19, 30], [30, 20, 20, 24, 24, 27]]
    sources = [
        (gl.image_files(["a/x.jpg", "b/y.jpg"], [0, 1]), "90263e7beb036a5c"),
        (gl.from_sequence([1, "a"]), "12a4ece46925657a"),
        (gl.from_generator(list, 3), "a3ef206883e9fbb1"),
        (gl.synthetic(), "d388046a8b602249"),
    ]
    for other, fingerprint in sources:
        assert saved(gl.Loader(other, "cpu"))["fingerprint"]["source"] == fingerprint
