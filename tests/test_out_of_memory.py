"""A GPU that runs out of memory gives the same batches, with fewer under way."""

import gc
import itertools
import threading

import cupy
import numpy as np
import pytest

import gpuloader as gl
from gpuloader.backends.cuda.allocator import RecyclingAllocator
from gpuloader.backends.cuda.slot import Slot
from gpuloader.loader.autotune import DepthTuner
from support import jpegs
from support.running import plain, values

pytestmark = pytest.mark.emulator


def held(pinned=False):
    device = None if pinned else cupy.cuda.runtime.getDevice()
    return sum(block.size for block in cupy._memory.live_allocations() if block.device == device)


@pytest.fixture
def leave(monkeypatch):
    """Leaves this many bytes free. No collection may help to give memory back."""

    def limit(size, pinned=False):
        monkeypatch.setattr(cupy.emulation, "pinned_limit" if pinned else "device_limit", held(pinned) + size)

    gc.collect()
    gc.disable()
    yield limit
    gc.enable()


@pytest.fixture
def pipeline(small_files):
    source = gl.image_files(small_files, range(11)).shuffle().repeat(2)
    return source.map(gl.decode(), gl.random_resized_crop(64), gl.normalize()).batch(2)


OUTPUT = 2 * 64 * 64 * 3 * 4


def hold_back_until_full(loader):
    """The batches, taken by a consumer that lets all those under way be finished first."""
    for batch in loader:
        yield plain([batch])[0]
        del batch
        threading.Event().wait(0.01)


@pytest.mark.parametrize("depth", [gl.AUTOTUNE, 8])
@pytest.mark.parametrize(
    "functions", [(), (lambda batch: batch, lambda batch: batch | {"label": batch["label"] + 1})], ids=len
)
def test_the_depth_is_lowered_and_the_batches_stay_the_same(pipeline, leave, caplog, depth, functions):
    for function in functions:
        pipeline = pipeline.map(function)
    expected = values(pipeline)
    leave(int((3.9 if functions else 2.9) * OUTPUT) + 20_000)
    with gl.Loader(pipeline.prefetch(depth), "cuda") as loader:
        assert list(hold_back_until_full(loader)) == expected
        assert loader.stats()["prefetch"] < 3
    assert caplog.text.count("goes on with fewer") == 1


@pytest.mark.parametrize("cap", [None, 10**6])
@pytest.mark.parametrize("kind", ["Memory", "PinnedMemory"])
def test_any_one_allocation_may_fail_for_a_while(small_files, monkeypatch, kind, cap):
    pipeline = gl.image_files(small_files[:2], range(2)).map(gl.decode(), gl.resize((4, 4)))
    pipeline = pipeline.batch(1).map(lambda batch: batch | {"label": batch["label"] + 1}).prefetch(1)
    assert_survives_each_failure(pipeline, monkeypatch, kind, cap)


@pytest.mark.parametrize("kind", ["Memory", "PinnedMemory"])
@pytest.mark.parametrize(
    "ops", [(gl.decode(), gl.mosaic(8)), (gl.decode(mode="F"), gl.resize((4, 4)))], ids=["mosaic", "F"]
)
def test_an_allocation_may_fail_between_the_fields_of_a_batch(monkeypatch, kind, ops):
    first, second = (jpegs.encode(jpegs.noise(9, 12, seed)) for seed in range(2))
    source = gl.from_sequence([{"image": first, "after": second, "mask": jpegs.noise(9, 12)[..., 0]}])
    pipeline = source.targets(after="image", mask="mask").map(*ops).batch(1).prefetch(1)
    assert_survives_each_failure(pipeline, monkeypatch, kind)


def assert_survives_each_failure(pipeline, monkeypatch, kind, cap=None):
    expected, allocate = values(pipeline), getattr(cupy.cuda, kind).__init__

    def failing(memory, size):
        allocate(memory, 1 << 63 if first <= next(calls) < first + 2 else size)

    monkeypatch.setattr(getattr(cupy.cuda, kind), "__init__", failing)
    for first in itertools.count():
        calls = itertools.count()
        assert values(pipeline, "cuda", max_memory=cap) == expected, first
        if next(calls) <= first:
            break
    assert first


class Cached(RecyclingAllocator):
    """A framework whose cache has taken all that was free."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.fill()

    def fill(self):
        self.cache = cupy.cuda.Memory(cupy.cuda.runtime.memGetInfo()[0])

    def reclaim(self):
        self.cache = None
        super().reclaim()


class CachedLoader(gl.Loader):
    def _allocator(self, gpu, spares):
        return Cached(gpu, spares)


def test_a_framework_s_idle_cache_is_freed_and_nothing_else_changes(pipeline, leave, caplog):
    calls = []
    pipeline = pipeline.map(lambda batch: calls.append(1) or batch).prefetch(3)
    expected = values(pipeline)
    leave(30 * OUTPUT)
    with CachedLoader(pipeline, "cuda") as loader:
        assert plain(loader) == expected
        assert loader.stats()["prefetch"] == 3
    assert len(calls) == 2 * len(expected)
    assert "fewer" not in caplog.text


@pytest.mark.parametrize("pinned", [False, True], ids=["on the device", "pinned"])
def test_if_one_batch_does_not_fit_the_error_says_what_to_do(pipeline, leave, pinned):
    expected = values(pipeline)
    with gl.Loader(pipeline, "cuda") as loader:
        leave(2000, pinned)
        with pytest.raises(MemoryError, match=r"even one batch \(cudaErrorMemoryAllocation.*batch size.*max_memory"):
            list(loader)
        leave(10**8, pinned)
        assert plain(loader) == expected


def test_a_generator_is_read_once(leave):
    numbers = iter(range(12))
    pipeline = gl.from_generator(lambda: (np.full(10_000, each, np.uint8) for each in numbers), 12).batch(1)
    leave(25_000)
    with gl.Loader(pipeline, "cuda") as loader:
        assert [batch[0][0] for batch in hold_back_until_full(loader)] == list(range(12))
        assert loader.stats()["prefetch"] < 3


def test_an_array_leaves_the_device_to_make_room(leave):
    array = np.arange(40_000, dtype=np.int32).reshape(8, -1)
    leave(10**6)
    with gl.Loader(gl.from_tensor_slices(array).batch(2).prefetch(1), "cuda") as loader:
        batches = iter(loader)
        kept = [next(batches)]
        assert held() > array.nbytes
        leave(0)
        kept += batches
        assert np.array_equal(np.concatenate([batch.get() for batch in kept]), array)


def test_an_array_that_finds_no_room_stays_on_the_host(leave, monkeypatch):
    array = np.arange(40_000, dtype=np.int32).reshape(8, -1)
    monkeypatch.setattr(cupy.cuda.runtime, "memGetInfo", lambda: (10**9, 10**9))  # as another process takes it
    leave(array.nbytes - 1)
    assert values(gl.from_tensor_slices(array).prefetch(1), "cuda") == array.tolist()


@pytest.mark.parametrize(("free", "depth"), [(10**8, 4), (4 * 10**6, 3)])
def test_the_depth_grows_only_into_free_memory(pipeline, leave, monkeypatch, free, depth):
    monkeypatch.setattr(DepthTuner, "_STEPS", 8)
    monkeypatch.setattr(DepthTuner, "_WAITING_SHARE", -1)
    leave(free)
    with gl.Loader(pipeline, "cuda") as loader:
        assert sum(1 for _ in loader) == 11
        assert loader.stats()["prefetch"] == depth


def test_a_lowered_depth_never_grows_again():
    tuner = DepthTuner(range(3, 9))
    tuner.lower()
    for _ in range(500):
        tuner.observe(10 / tuner.depth, 0)
    assert tuner.depth == 2


def test_a_buffer_that_is_too_small_grows_to_the_largest_of_its_field():
    allocator, stream, dtype = RecyclingAllocator(0, 4), cupy.cuda.Stream(), np.dtype(np.uint8)
    arrays = [allocator.allocate(0, (size,), dtype, stream) for size in (10, 5000)]
    del arrays[0]
    allocator.hand_over([])
    address = allocator.allocate(0, (20,), dtype, stream)[1]
    assert cupy._memory.find(address, 20, 0).size == 5000


def test_a_buffer_is_replaced_only_after_the_work_that_uses_it():
    slot, done = Slot(), []
    slot.hold("shared", 1)
    slot.stream._enqueue(lambda: done.append(True))
    slot.hold("shared", 1 << 20)
    assert done


def test_a_bad_sample_costs_no_allocation(tmp_path, monkeypatch):
    # Each cudaFree waits for the whole device, the model's work included.
    good = jpegs.encode(jpegs.picture(40, 40))
    paths = jpegs.write(tmp_path, [good, good, good, good[:-200] + b"\xff\xd9", good, good])
    pipeline = gl.image_files(paths).map(gl.decode(), gl.resize((4, 4))).batch(1).prefetch(1)
    with gl.Loader(pipeline, "cuda", on_error="replace") as loader:
        batches = iter(loader)
        next(batches)
        monkeypatch.setattr(cupy.cuda, "PinnedMemory", None)
        assert sum(1 for _ in batches) == 5
        assert len(loader.errors) == 1
