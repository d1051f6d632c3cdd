"""Runs one batch a kernel at a time, and holds each output to its reference."""

import contextlib
from pathlib import Path

import cupy

import gpuloader as gl
from gpu_rows.diagnosis.jpeg import Jpeg
from gpu_rows.diagnosis.launches import Buffers, watching
from gpu_rows.diagnosis.outputs import DecoderOutputs, WrongOutput, check_taps
from gpu_rows.references import wrong_images
from gpuloader.backends.cuda.records import SCAN
from support.running import load


def first_wrong_kernel(batches, paths, suspects, size):
    """Its name and what is wrong, or None.

    `batches` is the recipe on `paths`, with `size` images a batch. Of its first batch, `suspects` has the row of each
    place that is to be checked.
    """
    inspector = _Inspector({place: Path(paths[row]) for place, row in suspects.items()}, size)
    with inspector.buffers.recording(), watching(inspector.around):
        try:
            (batch,) = load(batches.take(1), "cuda", None, trace=True)
        except Exception as error:
            if inspector.finding:
                return inspector.finding
            if isinstance(error, gl.SampleError) and inspector.launched:
                return "huffman_decode", f"it calls a sound file damaged: {error}"
            raise
    assert all(batch["index"][place] == row for place, row in suspects.items()), "this is not the suspects' batch"
    wrong = wrong_images(batch, paths, suspects)
    return ("resample", next(iter(wrong.values()))) if wrong else None


@contextlib.contextmanager
def naming_faults():
    """For any pipeline: waits after each launch, so that a fault of the GPU names its kernel."""
    faults = []

    def around(variant, _, launch):
        print(f"launching {variant.name}")  # for the log of a row that hangs or crashes
        try:
            launch()
            cupy.cuda.get_current_stream().synchronize()
        except Exception as error:
            faults.append(f"The first kernel that fails is {variant.name}: {error}")
            raise

    try:
        with watching(around):
            yield
    finally:
        assert not faults, faults[0]


class _Inspector:
    def __init__(self, files, size):
        self.buffers, self.finding, self.launched = Buffers(), None, False
        self._files, self._size, self._decoded = files, size, None

    def around(self, variant, arguments, launch):
        print(f"launching {variant.name}")  # for the log of a row that hangs or crashes
        with self._blaming(variant.name, Exception):
            launch()
            cupy.cuda.get_current_stream().synchronize()
        self.launched = True
        self.buffers.note_records(variant, arguments)
        if self._decoded is None and "Scan" in self.buffers.addresses:
            self._decoded = dict(self._find_scans())
        for place, path in self._files.items():
            with self._blaming(variant.name, WrongOutput, f"for {path.name}, "):
                if variant.name == "resize_taps":
                    check_taps(self.buffers, place)
                elif hasattr(DecoderOutputs, variant.name) and place in self._decoded:
                    getattr(self._decoded[place], variant.name)()

    @contextlib.contextmanager
    def _blaming(self, kernel, kind, prefix=""):
        """Keeps the finding, since a faulted GPU raises other errors on the way out."""
        try:
            yield
        except kind as error:
            self.finding = kernel, f"{prefix}{error}"
            raise

    def _find_scans(self):
        """Only baseline JPEGs have one to check."""
        missing = dict(self._files)
        for index in range(self._size):
            if missing:
                scan = self.buffers.read("Scan", SCAN, index, 1)[0]
                path = missing.get(place := int(scan["place"]))
                # Past the last scan lie other records, which do not point at a file's end marker.
                if path and (data := path.read_bytes())[scan["header"]["scan_end"] :].startswith(b"\xff\xd9"):
                    del missing[place]
                    yield place, DecoderOutputs(self.buffers, Jpeg(data), index, scan)
