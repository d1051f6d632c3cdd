"""A loader initialises CUDA no sooner than its first batch, and never changes its caller's GPU."""

import json
from concurrent.futures import ThreadPoolExecutor

import cupy
import pytest

import gpuloader as gl
from gpuloader.cli.doctor import _gpu_findings
from gpuloader.loader import self_check
from support import slow_consumer
from support.processes import python
from support.running import plain

pytestmark = pytest.mark.emulator


def first_images(pipeline, epoch, **options):
    loader = gl.Loader(pipeline, "cpu", **options)
    loader.set_epoch(epoch)
    return plain([next(iter(loader))])[0]["image"]


def test_a_process_may_fork_after_building_a_loader(tmp_path):
    report = json.loads(python("-m", "support.forking_job", "plain", tmp_path).stdout)
    assert report["child"] == report["parent"] == first_images(slow_consumer.pipeline(tmp_path), 1)
    *asked, refusal = report["asked"]
    assert asked == [[32, [], device, [3, 24, 24, 3]] for device in ("cuda:0", "cuda:0", "cuda:1")]
    assert "'cuda:2' cannot be used: CUDA finds 2 GPU(s)" in refusal
    assert "cudaErrorInitializationError" in report["late child"]


def test_ranks_may_be_forked_after_building_a_pytorch_loader(tmp_path):
    report = json.loads(python("-m", "support.forking_job", "torch", tmp_path).stdout)
    pipeline = slow_consumer.pipeline(tmp_path)
    assert report["ranks"] == [[f"cuda:{rank}", first_images(pipeline, 1, rank=rank, world_size=2)] for rank in (0, 1)]
    assert report["asked"] == [[32, [], "cuda:0", 96, 96, 3]] * 3


def test_without_a_gpu_building_says_so_although_cuda_is_not_initialised():
    code = "import support, gpuloader as gl; print(gl.Loader(gl.range(1)).device); gl.Loader(gl.range(1), 'cuda')"
    result = python("-c", code, check=False, CUDA_VISIBLE_DEVICES="")
    assert result.stdout == "cpu\n"
    assert "'cuda' cannot be used: CUDA finds no GPU (cudaErrorNoDevice" in result.stderr


def test_a_process_that_was_forked_too_late_is_told(monkeypatch):
    loader = gl.Loader(gl.range(1), "cuda")
    monkeypatch.setattr(cupy.emulation, "forked_too_late", True)
    with pytest.raises(RuntimeError, match=r"'cuda:0' cannot be used.*forked after CUDA's first use"):
        next(iter(loader))


def a_pass(pipeline):
    assert sum(1 for _ in gl.Loader(pipeline.take(8), "cuda:1")) == 8


def closing(pipeline):
    with gl.Loader(pipeline, "cuda:1") as loader:
        next(iter(loader))


USES = {
    "building": lambda pipeline: gl.Loader(pipeline, "cuda:1", numa=True).stats(),
    "a pass": a_pass,
    "closing": closing,
    "the self-check": lambda _: self_check.agrees_with_pillow(1),
    "element_spec": lambda pipeline: gl.Loader(pipeline.map(dict), "cuda:1").element_spec,
    "doctor": lambda _: [finding.failed and pytest.fail(finding.state) for finding in _gpu_findings(1)],
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("own", [None, 0, 1])
def test_the_caller_s_gpu_stays_and_no_other_gets_a_context(tmp_path, monkeypatch, use, own):
    pipeline = slow_consumer.pipeline(tmp_path)
    monkeypatch.setattr(self_check, "thorough_pipelines", lambda: {"small": pipeline})

    def state():
        return cupy.cuda.runtime.getDevice(), cupy.cuda.driver.ctxGetCurrent()

    def on_a_new_thread():
        if own is not None:
            cupy.cuda.runtime.setDevice(own)
        before = state()
        cupy.emulation.contexts.clear()
        USES[use](pipeline)
        assert (state(), cupy.emulation.contexts - {1}) == (before, set())

    with ThreadPoolExecutor(1) as thread:
        thread.submit(on_a_new_thread).result()


def test_without_a_number_the_gpu_is_the_current_one():
    with cupy.cuda.Device(1):
        assert gl.Loader(gl.range(1), "cuda").device == "cuda:1"
