"""The GPU check's rows notice planted faults, and name the kernel that made them."""

import contextlib
import dataclasses
import time

import cupy
import pytest

import gpuloader as gl
from gpu_rows import pixels, sweep, targets
from gpu_rows.diagnosis.first_wrong import first_wrong_kernel, naming_faults
from gpu_rows.diagnosis.launches import Buffers, on_device, watching
from gpu_rows.run import Run
from gpuloader.backends.cuda import tuning
from gpuloader.backends.cuda.allocator import RecyclingAllocator
from gpuloader.backends.cuda.records import ENTRY, MARKER_COUNTS, PIECE
from support import jpegs

pytestmark = pytest.mark.emulator

# A kernel, one of its outputs, and a byte of that which belongs to the first image.
FAULTS = [
    ("count_markers", "marker counts", MARKER_COUNTS.fields["data"][1]),
    ("unstuff", "streams", 100),
    ("unstuff", "entries", ENTRY.itemsize + ENTRY.fields["block"][1]),
    ("huffman_sync", "pieces", PIECE.itemsize + PIECE.fields["blocks"][1]),
    ("huffman_link", "entries", ENTRY.itemsize + ENTRY.fields["dc"][1]),
    ("huffman_decode", "coefficients", 130),
    ("idct", "planes", 70),
    ("resize_taps", "taps", 4 * 2 * 224),
    ("resample", "output", 1000),
]


@contextlib.contextmanager
def planted(kernel, buffer, byte, when=lambda: True):
    """After each launch of `kernel`, a bit of its output is flipped. Without a `buffer`, it is not launched at all."""
    buffers, allocate = Buffers(), RecyclingAllocator.allocate

    def allocated(self, field, shape, *others):
        array, address = allocate(self, field, shape, *others)
        buffers.addresses |= {"output": address} if len(shape) == 4 else {}
        return array, address

    def around(variant, _, launch):
        if buffer or variant.name != kernel:
            launch()
        if buffer and variant.name == kernel and when():
            cupy.cuda.get_current_stream().synchronize()
            on_device(buffers.addresses[buffer] + byte, 1)._alias()[0] ^= 16

    with buffers.recording(), watching(around), pytest.MonkeyPatch.context() as patch:
        patch.setattr(RecyclingAllocator, "allocate", allocated)
        yield


@pytest.fixture
def run(tmp_path, monkeypatch):
    # `planted` knows the buffers of one batch only.
    monkeypatch.setattr(pixels, "pipeline", lambda job, whole=pixels.pipeline: whole(job).prefetch(1))
    (folder := tmp_path / "images" / "class").mkdir(parents=True)
    jpegs.write(folder, [jpegs.encode(jpegs.picture(60, 80, seed), quality=95) for seed in range(3)])
    return Run(str(folder.parent), True, time.monotonic() + 600, str(tmp_path / "notes"))


@pytest.mark.parametrize(("kernel", "buffer", "byte"), FAULTS)
def test_a_wrong_bit_names_its_kernel(tmp_path, kernel, buffer, byte):
    with planted(kernel, buffer, byte):
        assert pixels.inspect_each_kernel(tmp_path)[0] == kernel


# Without huffman_link, one thread decodes each scan from its start, which is slow but right.
@pytest.mark.parametrize("kernel", dict.fromkeys(kernel for kernel, _, _ in FAULTS if kernel != "huffman_link"))
def test_a_kernel_that_does_nothing_is_named(tmp_path, kernel):
    with planted(kernel, None, 0):
        assert pixels.inspect_each_kernel(tmp_path)[0] == kernel


@pytest.mark.parametrize(("lasting", "words"), [(True, "first wrong kernel is resample"), (False, "suspect a race")])
def test_a_fault_in_a_later_batch_of_the_recipe_is_traced(run, lasting, words):
    launches = iter([False, False, True, lasting])  # the small files, two batches, and the second again
    with planted("resample", "output", 1000, lambda: next(launches)), pytest.raises(AssertionError, match=words):
        pixels.check_recipe(run)


def test_a_sound_file_that_is_refused_is_traced(run):
    with planted("unstuff", "entries", ENTRY.itemsize + ENTRY.fields["bit"][1] + 1):
        with pytest.raises(gl.SampleError):
            next(iter(gl.Loader(pixels.pipeline(run.job).take(1), "cuda")))
        fault = pixels._at_full_speed(run.job, 1)[1]
    assert "first wrong kernel is unstuff" in fault


def test_the_diagnosis_passes_over_kernels_that_it_has_no_reference_for(tmp_path):
    paths = jpegs.write(tmp_path, [jpegs.encode(jpegs.picture(40, 50))])
    source = gl.from_sequence([{"image": paths[0].read_bytes(), "mask": jpegs.noise(40, 50)[..., 0]}])
    recipe = source.targets(mask="mask").map(gl.decode(), gl.random_resized_crop(pixels.SIZE), gl.normalize())
    assert first_wrong_kernel(recipe.batch(1, layout="NCHW"), paths, {0: 0}, 1) is None


@pytest.mark.parametrize(("kernel", "words"), [("lookup", "from the kernel lookup"), ("paste", "mosaics: the field")])
def test_a_kernel_for_targets_that_does_nothing_is_noticed(kernel, words):
    with planted(kernel, None, 0), pytest.raises(AssertionError, match=words):
        targets.tour()


def test_a_fault_in_any_pipeline_names_its_kernel(monkeypatch):
    pipeline = gl.from_tensors(jpegs.noise(4, 4)[..., 0]).map(gl.decode(mode="F"), gl.resize(3))
    monkeypatch.setattr("cupy._kernel._MAX_GRID", (0, 0, 0))
    with pytest.raises(AssertionError, match="first kernel that fails is pixel_step"), naming_faults():
        list(gl.Loader(pipeline, "cuda"))


def test_the_sweep_refuses_a_value_that_changes_the_pixels(run, monkeypatch):
    monkeypatch.setattr(tuning, "CANDIDATES", {"idct_blocks": (1, 2)})
    with (
        planted("resample", "output", 1000, lambda: tuning.TUNING.idct_blocks == 2),
        pytest.raises(AssertionError, match=r"change the pixels: idct_blocks=2$"),
    ):
        sweep.sweep(run)


def test_the_sweep_ends_when_its_time_does(run, monkeypatch):
    monkeypatch.setattr(tuning, "CANDIDATES", {"idct_blocks": (1, 2)})
    sweep.sweep(dataclasses.replace(run, deadline=time.monotonic()))
    with open(run.notes) as notes:
        assert "No time was left for idct_blocks=1, idct_blocks=2" in notes.read()


@pytest.mark.parametrize(
    ("rates", "kernels", "wins"),
    [([1.05, 1.04], 1.0, True), ([1.2, 1.01], 1.0, False), ([1.0, 0.99], 1.1, True), ([1.0, 0.9], 1.1, False)],
)
def test_a_winner_is_faster_twice_or_has_faster_kernels(rates, kernels, wins):
    assert (sweep.Trial(True, rates, kernels).wins, sweep.Trial(False, rates, kernels).wins) == (wins, False)
