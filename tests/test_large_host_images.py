"""Of a large image that the host decodes, a batch keeps only what the first resize makes."""

import io
import tracemalloc

import pytest
from PIL import Image

import gpuloader as gl
from gpuloader.batch import late_decoding
from gpuloader.codecs import deferred
from support import jpegs
from support.reference import assert_same, replay
from support.running import load, samples, values

KINDS = {
    "progressive": ("RGB", "JPEG", {"progressive": True}),
    "CMYK": ("CMYK", "JPEG", {}),
    "PNG": ("RGB", "PNG", {"compress_level": 1}),
    "WebP": ("RGB", "WEBP", {"method": 0}),
    "TIFF": ("RGB", "TIFF", {"compression": "jpeg"}),
}


def saved(pixels, kind, orientation=1):
    (mode, file_format, options), file = KINDS[kind], io.BytesIO()
    (exif := Image.Exif())[0x0112] = orientation
    Image.fromarray(pixels).convert(mode).save(file, file_format, exif=exif, **options)
    return file.getvalue()


@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_needs_far_less_memory_than_its_images_pixels(tmp_path, kind):
    pixels = jpegs.picture(50, 60).repeat(20, 0).repeat(20, 1)
    (path,) = jpegs.write(tmp_path, [saved(pixels, kind)])
    pipeline = gl.image_files([path] * 24).map(gl.decode(), gl.random_resized_crop(32, (0.9, 1))).batch(24)
    load(pipeline.take(1), "cpu", None, threads=2)  # so that no compiling is counted
    tracemalloc.start()
    try:
        loaded = samples(pipeline, "cpu", host_decoded=24, threads=2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10 * pixels.nbytes
    assert_same(loaded[-1]["image"], replay(path, loaded[-1], (32, 32)))


@pytest.mark.parametrize(
    "ops",
    [
        [gl.random_resized_crop((9, 13), interpolation="bicubic"), gl.random_flip()],
        [gl.random_zoom_out((9, 80, 200), p=1), gl.resize((9, 13))],
        [gl.resize(20), gl.random_crop(30, 9), gl.resize(7), gl.color_jitter(0.5)],
        [gl.views(gl.random_resized_crop(9), gl.random_crop(5, 30), [gl.resize(9), gl.resize((4, 16))])],
        [gl.resize((12, 12)), gl.mosaic(20)],
    ],
    ids=["crop", "fill", "passes", "views", "mosaic"],
)
@pytest.mark.parametrize("draft", [False, True])
def test_the_result_is_that_of_small_images(monkeypatch, device, ops, draft):
    files = [saved(jpegs.picture(70, 90, turn), kind, turn) for kind in KINDS for turn in (1, 2, 6, 7)]
    pipeline = gl.from_tensor_slices(files).map(gl.decode(draft=draft), *ops).batch(len(files))
    expected, shrunk, run = values(pipeline), [], late_decoding._FirstPasses.run
    for module in late_decoding, deferred:
        monkeypatch.setattr(module, "LARGE_BYTES", 0)
    monkeypatch.setattr(late_decoding._FirstPasses, "run", lambda *given: shrunk.append(run(*given)))
    assert values(pipeline, device) == expected
    assert len(shrunk) >= 5
