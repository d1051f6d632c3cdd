"""The training recipe's pixels against Pillow's. If one is wrong, it names the first kernel whose output is."""

import tempfile
from pathlib import Path
from unittest import mock

import gpuloader as gl
from benchmarks.job import SIZE
from benchmarks.peers.ours import pipeline
from gpu_rows.diagnosis.first_wrong import first_wrong_kernel
from gpu_rows.references import wrong_images
from gpuloader.loader import self_check
from support import jpegs
from support.running import on_host


def check_recipe(run):
    # The loader would refuse a card with wrong pixels, and say no more.
    with mock.patch.object(self_check, "_trusted", {0}):
        with tempfile.TemporaryDirectory() as folder:
            finding = inspect_each_kernel(Path(folder))
        run.say(_blame(*finding) if finding else "Run one at a time, each kernel's output equals its reference")
        count, fault = _at_full_speed(run.job, run.size(6, 2))
    assert not fault, fault
    assert not finding, _blame(*finding)
    self_check.require_right_pixels(0)
    run.say(f"{count:,} images of the training recipe equal Pillow's, byte for byte")


def _blame(kernel, detail):
    return f"The first wrong kernel is {kernel}: {detail}"


def inspect_each_kernel(folder):
    """It comes first, since nothing more can be run in a process after a kernel has faulted."""
    files = [
        jpegs.encode(jpegs.noise(200, 200), "4:4:4", quality=100),  # more than one section
        jpegs.encode(jpegs.picture(150, 170), "4:2:0", quality=95, optimize=True),
        jpegs.encode(jpegs.picture(90, 60), "4:2:2", orientation=6, restart_marker_blocks=3),
        jpegs.encode(jpegs.picture(260, 330), "gray"),
    ]
    paths, ops = jpegs.write(folder, files), (gl.decode(), gl.random_resized_crop(SIZE), gl.random_flip())
    batches = gl.image_files(paths).map(*ops, gl.normalize()).batch(len(files), layout="NCHW")
    return first_wrong_kernel(batches, paths, {place: place for place in range(len(files))}, len(files))


def _at_full_speed(job, steps):
    """The number of images, and the first fault."""
    batches, paths = pipeline(job), job.files()[0]
    with gl.Loader(batches.take(steps), "cuda", trace=True) as loader:
        delivered = []
        try:
            delivered.extend(loader)
        except gl.SampleError as error:
            return 0, _explain_refusal(error, batches.skip(len(delivered)), paths, job.batch)
    for step, batch in enumerate(map(on_host, delivered)):
        for place, detail in wrong_images(batch, paths, range(job.batch)).items():
            finding = first_wrong_kernel(batches.skip(step), paths, {place: batch["index"][place]}, job.batch)
            return 0, _blame(*finding) if finding else f"{detail}, but not with one kernel at a time: suspect a race"
    return steps * job.batch, None


def _explain_refusal(error, batches, paths, size):
    try:
        finding = first_wrong_kernel(batches, paths, {error._place: error.index}, size)
    except Exception:  # the header or the reference decoder finds fault with the file too
        return f"{error}; give the check sound files"
    return _blame(*finding) if finding else f"{error}, but not with one kernel at a time: suspect a race"
