"""The emulator catches the mistakes that it is there for, and is true to CuPy."""

import gc
import inspect
import json
import re

import cupy
import numpy as np
import pytest

import gpuloader as gl
from gpuloader.backends.cuda import allocator, variants
from gpuloader.backends.cuda.slot import Slot
from support import slow_consumer
from support.processes import python

pytestmark = pytest.mark.emulator


@pytest.fixture
def pipeline(tmp_path):
    return slow_consumer.pipeline(tmp_path)


def consumer_sees_right_batches(pipeline):
    stream = cupy.cuda.Stream(non_blocking=True)
    return slow_consumer.checksums(pipeline, stream)[0] == slow_consumer.expected_checksums(pipeline)


def test_it_catches_a_removed_wait_for_the_batch(pipeline, monkeypatch):
    monkeypatch.setattr(cupy.cuda.Event, "synchronize", lambda event: None)
    with pytest.raises(gl.SampleError):  # the verdicts on the scans are still junk
        consumer_sees_right_batches(pipeline)
    # Its records are overwritten by now, so it would crash whichever test next waits for the device.
    cupy._streams.discard_queued_work()


def test_it_catches_a_removed_wait_for_the_consumer(pipeline, monkeypatch):
    monkeypatch.setattr(cupy.cuda.Stream, "wait_event", lambda stream, event: None)
    assert not consumer_sees_right_batches(pipeline)


def test_it_catches_a_batch_buffer_reused_early(pipeline, monkeypatch):
    # The loan ends at once instead of with the last array.
    monkeypatch.setattr(allocator, "_Loan", lambda buffer, released: released.append(buffer))
    assert not consumer_sees_right_batches(pipeline)


def test_it_catches_pinned_memory_reused_early():
    slot, target = Slot(), cupy.empty(4, np.uint8)
    offset = slot.staging.append(np.full(4, 1, np.uint8))
    slot.upload(target.data.ptr, offset, 4)
    slot.staging.data[:4] = 2
    assert target.get().tolist() == [0xCD] * 4
    slot.wait()
    assert target.get().tolist() == [2] * 4


def test_it_catches_a_wrong_argument_type(pipeline, monkeypatch):
    def untyped(*arguments):
        variant = resample(*arguments)
        return variant._replace(parameters=tuple(int if kind is np.int32 else kind for kind in variant.parameters))

    resample = variants.resample
    monkeypatch.setattr(variants, "resample", untyped)
    with pytest.raises(cupy.emulation.EmulationError, match="resample: argument 1 is int, but the kernel takes int32"):
        next(iter(gl.Loader(pipeline, "cuda")))


def run(body, threads=64, values=None):
    values = cupy.empty(64, np.int32) if values is None else values
    code = f'extern "C" __global__ void planted(int* values) {{ int t = threadIdx.x; {body} }}'
    cupy.RawKernel(code, "planted")((1,), (threads,), (values,))
    return values.get().tolist()


def test_it_catches_host_memory_and_freed_memory():
    freed = np.uint64(cupy.empty(64, np.int32).data.ptr)
    for values, message in (np.zeros(64, np.int32), "takes a pointer"), (freed, "not in live memory"):
        with pytest.raises(cupy.emulation.EmulationError, match=message):
            run("values[t] = t;", values=values)
    with pytest.raises(TypeError, match="get"):
        np.asarray(cupy.empty(1))


def test_it_catches_divergence():
    with pytest.raises(cupy.emulation.EmulationError, match="skip a barrier"):
        run("if (t < 32) __syncthreads();")
    with pytest.raises(cupy.emulation.EmulationError, match="skip a warp operation"):
        run("if (t % 2) values[t] = __any_sync(0xffffffffu, t);")


def test_the_two_orders_reveal_a_missing_barrier(monkeypatch):
    body = "__shared__ int own[64]; own[t] = t; BARRIER values[t] = t ? own[t - 1] : -1;"
    results = []
    for barrier, backwards in ("__syncthreads();", True), ("", False), ("", True):
        monkeypatch.setattr(cupy.emulation, "backwards", backwards)
        results.append(run(body.replace("BARRIER", barrier)) == list(range(-1, 63)))
    assert results == [True, True, False]


def test_events_have_a_time_once_the_device_has_reached_them():
    stream = cupy.cuda.Stream(non_blocking=True)
    start, end = stream.record(), stream.record()
    with pytest.raises(cupy.emulation.EmulationError, match="no time"):
        cupy.cuda.get_elapsed_time(start, end)
    end.synchronize()
    assert cupy.cuda.get_elapsed_time(start, end) > 0


def public_names():
    for module in cupy, cupy.cuda, cupy.cuda.runtime, cupy.cuda.driver, cupy.cuda.nvrtc, cupy.cuda.nvtx:
        for name in set(module.__all__) - {"emulation"}:
            value = getattr(module, name)
            yield f"{module.__name__}.{name}", value
            if inspect.isclass(value):
                members = {key: member for key, member in vars(value).items() if key[0] != "_" or key == "__dlpack__"}
                yield from ((f"{module.__name__}.{name}.{key}", member) for key, member in members.items())


def test_names_constants_and_signatures_are_cupy_s():
    ours = dict(public_names())
    code = f"""
import cupy.cuda.nvtx, inspect, json

def describe(value):
    if isinstance(value, int):
        return value
    if value is cupy.ndarray:
        return value.__doc__
    try:
        return str(inspect.signature(value))
    except (TypeError, ValueError):
        return value.__doc__  # Cython puts the signature there

print(json.dumps({{name: describe(eval(name)) for name in {list(ours)}}}))
"""
    theirs = json.loads(python("-c", code).stdout)
    compared = 0
    for name, value in ours.items():
        if isinstance(value, int):
            assert theirs[name] == value
        elif callable(value) and "Error" not in name:
            parameters = [parameter for parameter in inspect.signature(value).parameters if parameter != "self"]
            listed = re.search(r"\(.*", theirs[name])[0]
            assert re.search(r"\b.*\b".join(parameters), listed), f"{name}: {parameters} is not in {listed}"
            compared += 1
    assert compared > 20


def test_a_collection_may_free_memory_while_the_allocations_are_listed():
    kept, usual = [cupy.cuda.Memory(1) for _ in range(30)], gc.get_threshold()
    try:
        for allocations_until_collection in range(10):
            gc.collect(0)
            cycle = [cupy.cuda.Memory(1)]
            cycle.append(cycle)
            del cycle
            _ = [{} for _ in range(100)]  # uses up Python's spare dicts, which start no collection
            gc.set_threshold(gc.get_count()[0] + allocations_until_collection)
            listed = cupy._memory.live_allocations()
            gc.set_threshold(*usual)
            assert {memory.ptr for memory in kept} <= {allocation.ptr for allocation in listed}
    finally:
        gc.set_threshold(*usual)
