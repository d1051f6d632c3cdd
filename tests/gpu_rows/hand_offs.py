"""Batches reach their consumer intact, also when its kernels lag far behind its loop."""

import contextlib
import tempfile
from pathlib import Path

import cupy
import numpy as np

import gpuloader as gl
from benchmarks.job import SIZE
from benchmarks.peers.ours import pipeline
from benchmarks.throughput import rate
from gpu_rows.run import NotRun
from gpu_rows.targets import detection_pipeline
from support import framework_gpus, slow_consumer
from support.reference import assert_same
from support.running import load

_TYPES = "float32", "bfloat16"


def to_slow_consumer(run):
    with _lagging_case() as (definition, expected):
        for name, stream in ("the default", cupy.cuda.Stream.null), ("its own", cupy.cuda.Stream(non_blocking=True)):
            sums, buffers = slow_consumer.checksums(definition, stream)
            _require_intact(sums, expected, f"on {name} stream")
            assert buffers < len(sums), "no buffer was reused, so nothing is shown"
    run.say(f"{len(sums)} batches in {buffers} buffers arrive intact, on the default stream and on another")


def to_pytorch(run):
    import torch

    from gpuloader.plugins.torch import DataLoader

    if not (run.rehearsal or torch.version.cuda):
        raise NotRun("this PyTorch is built without CUDA")
    with framework_gpus.torch_on_emulator() if run.rehearsal else contextlib.nullcontext(torch) as framework:
        for dtype, channels_last in zip(_TYPES, (False, True), strict=True):
            batches, expected = _recipe(run, dtype)
            with DataLoader(batches, channels_last, device="cuda") as loader:
                for (images, labels), right in zip(list(loader), expected, strict=True):
                    found = images.device.type, labels.device.type, images.dtype
                    assert found == (*[run.size("cuda", "cpu")] * 2, getattr(torch, dtype)), f"it gave {found}"
                    _require_equal(images.float().cpu().numpy(), labels.cpu().numpy(), right)
        require_targets_in_pytorch(run.size("cuda", "cpu"))

        with _lagging_case() as (definition, expected):
            for name, stream in ("the default", framework.cuda.current_stream()), ("its own", framework.cuda.Stream()):
                with framework.cuda.stream(stream), DataLoader(definition, device="cuda", fields=("image",)) as loader:
                    ballast, sums = torch.eye(run.size(4096, 2), device=images.device), []
                    for (image,) in loader:
                        for _ in range(4):
                            ballast = ballast @ ballast
                        sums.append((image.flatten() * torch.arange(1, image.numel() + 1, device=image.device)).sum())
                    _require_intact([int(each) % 2**32 for each in sums], expected, f"on {name} stream")
        _say_rate(run, DataLoader, f"PyTorch {torch.__version__}")


def require_targets_in_pytorch(kind):
    """A padded batch, and the lists. `kind` is the type of device that the tensors must be on."""
    from gpuloader.plugins.torch import DataLoader

    with detection_pipeline() as samples:
        expected = load(batches := samples.batch(2, layout="NCHW", pad_to=8), "cuda")
        with DataLoader(batches, device="cuda") as padded, DataLoader(batches, device="cuda", targets="list") as lists:
            results = list(zip(list(padded), list(lists), expected, strict=True))
    for batch, (images, targets), right in results:
        pairs = [(name, batch[name], values) for name, values in right.items()]
        for place, (count, (height, width)) in enumerate(zip(right["count"], right["size"], strict=True)):
            pairs += [
                ("listed image", images[place], right["image"][place, :, :height, :width]),
                ("listed masks", targets[place]["masks"], right["masks"][place, :count, :height, :width]),
                ("listed boxes", targets[place]["boxes"], right["boxes"][place, :count]),
            ]
        for name, tensor, values in pairs:
            assert tensor.device.type == kind, f"the field {name} is on {tensor.device}"
            assert_same(tensor.cpu().numpy(), values, f"the field {name} against the bare loader's")


def from_a_script(run):
    """from_dataloader against the loaders that it wraps: plain, with collates of the script's, and with timm's."""
    import timm.data
    import torch
    from torchvision import datasets, transforms

    from gpuloader.plugins.torch import from_dataloader

    if not (run.rehearsal or torch.version.cuda):
        raise NotRun("this PyTorch is built without CUDA")

    def on_host_only(samples):
        return torch.from_numpy(np.stack([image.numpy() for image, _ in samples])), torch.tensor(len(samples))

    def anywhere(samples):
        return torch.stack([image for image, _ in samples]).flip(0), torch.tensor([label for _, label in samples])

    def loader(kind, collate, *steps):
        dataset = kind(
            run.job.folder, transform=transforms.Compose([transforms.CenterCrop(run.size(SIZE, 16)), *steps])
        )
        some = torch.utils.data.Subset(dataset, [index % len(dataset) for index in range(run.size(64, 4))])
        return torch.utils.data.DataLoader(some, run.size(16, 2), True, collate_fn=collate)

    def seeded(batches):
        torch.manual_seed(0), np.random.seed(0)
        return list(batches)

    with framework_gpus.torch_on_emulator() if run.rehearsal else contextlib.nullcontext():
        scripts = [loader(datasets.ImageFolder, each, transforms.ToTensor()) for each in (None, anywhere, on_host_only)]
        for mode in "batch", "elem":
            mixup = timm.data.FastCollateMixup(1.0, 1.0, mode=mode, num_classes=1000)
            inner = loader(timm.data.ImageDataset, mixup, transforms.PILToTensor())
            scripts.append(timm.data.loader.PrefetchLoader(inner, device=torch.device(run.size("cuda", "cpu"))))
        for script in scripts:
            with from_dataloader(script, "cuda", strict=True) as ours:
                batches = seeded(ours)
            found = {tensor.device.type for batch in batches for tensor in batch}
            assert found == {run.size("cuda", "cpu")}, f"it gave tensors on {found}"
            torch.testing.assert_close(batches, seeded(script), rtol=0, atol=1e-6, check_device=False)
    run.say(f"{len(scripts)} wrapped loaders give the script's own batches, on the device")


def to_jax(run):
    import jax

    from gpuloader.plugins.jax import DataLoader

    if not (run.rehearsal or jax.default_backend() != "cpu"):
        raise NotRun("this JAX uses no GPU")
    with framework_gpus.jax_on_emulator() if run.rehearsal else contextlib.nullcontext():
        for dtype in _TYPES:
            batches, expected = _recipe(run, dtype)
            with DataLoader(batches, device="cuda") as loader:
                for (images, labels), right in zip(list(loader), expected, strict=True):
                    found = images.device, labels.device, images.dtype.name
                    assert found == (*jax.local_devices()[:1] * 2, dtype), f"it gave {found}"
                    _require_equal(np.asarray(images).astype(np.float32), np.asarray(labels), right)
        require_targets_in_jax()

        # Not a product of matrices, which XLA would first tune for many seconds.
        delay = jax.jit(lambda values: jax.lax.fori_loop(0, 50, lambda _, each: jax.numpy.sin(each), values))
        checksum = jax.jit(lambda image: (image.ravel() * jax.numpy.arange(1, image.size + 1, dtype="uint32")).sum())
        with _lagging_case() as (definition, expected):
            ballast, sums = jax.numpy.ones(run.size(1 << 26, 2)), []
            with DataLoader(definition, device="cuda", fields=("image",)) as loader:
                for (image,) in loader:
                    ballast = delay(ballast)
                    sums.append(checksum(image))
            _require_intact([int(each) for each in sums], expected, "in JAX")
        _say_rate(run, DataLoader, f"JAX {jax.__version__}")


def require_targets_in_jax(max_objects=5):
    import jax

    from gpuloader.plugins.jax import DataLoader

    with detection_pipeline() as samples:
        batches = samples.map(gl.resize((9, 15))).batch(2, max_objects=max_objects)
        with DataLoader(batches, device="cuda") as loader:
            for batch, right in zip(list(loader), load(batches, "cuda"), strict=True):
                for name, values in right.items():
                    assert batch[name].device == jax.local_devices()[0], f"the field {name} is on {batch[name].device}"
                    narrowed = values.astype(jax.dtypes.canonicalize_dtype(values.dtype))
                    assert_same(np.asarray(batch[name]), narrowed, f"the field {name} against the bare loader's")


def to_tensorflow(run):
    """Static shapes, and then a batch with no objects."""
    import tensorflow as tf

    from gpuloader.plugins.tensorflow import dataset, input_fn

    if not (run.rehearsal or tf.config.list_physical_devices("GPU")):
        raise NotRun("this TensorFlow uses no GPU")
    for gpu in tf.config.list_physical_devices("GPU"):
        tf.config.experimental.set_memory_growth(gpu, True)
    device = run.size("cuda", "cpu")
    with detection_pipeline() as samples:
        resized = samples.map(gl.resize((9, 15)))
        static = input_fn(resized, max_objects=5, device=device)({"batch_size": 2})
        for data, most in (static, 5), (dataset(resized.batch(2), device=device), None):
            for batch, right in zip(list(data), load(resized.batch(2, max_objects=most), "cuda"), strict=True):
                assert run.rehearsal or "GPU" in batch["masks"].backing_device, "the masks are not on the GPU"
                for name, values in right.items():
                    assert_same(batch[name].numpy(), values, f"the field {name} against the bare loader's")
    where = run.size("TensorFlow", "TensorFlow's CPU device")
    run.say(f"Boxes and masks reach {where} intact, with max_objects and without")


def _recipe(run, dtype):
    """A few batches of it, and what the bare loader makes of them."""
    cropped = gl.image_files(*run.job.files()).shuffle().map(gl.decode(), gl.random_resized_crop(SIZE))
    batches = cropped.map(gl.normalize(dtype=dtype)).batch(run.size(32, 2), layout="NCHW").take(run.size(5, 1))
    return batches, load(batches, "cuda", None)


def _require_equal(images, labels, batch):
    assert_same(images, batch["image"].astype(np.float32), "the images against the bare loader's")
    assert labels.tolist() == batch["label"].tolist(), "the labels differ from the bare loader's"


@contextlib.contextmanager
def _lagging_case():
    with tempfile.TemporaryDirectory() as folder:
        definition = slow_consumer.pipeline(Path(folder))
        yield definition, slow_consumer.expected_checksums(definition, "cuda")


def _require_intact(sums, expected, where):
    wrong = [step for step, pair in enumerate(zip(sums, expected, strict=True)) if pair[0] != pair[1]]
    assert not wrong, f"a slow consumer {where} saw wrong bytes in the batches {wrong}"


def _say_rate(run, plugin, framework):
    with plugin(pipeline(run.job), device="cuda") as loader:
        next(batches := iter(loader))
        images = rate(batches, run.job, run.size(2, 0.4))
    where = f"a stand-in for the GPU side of {framework}" if run.rehearsal else framework
    run.say(
        f"{images:,.0f} images/s into {where}; batches are intact, also with targets or a slow consumer",
        images_a_second=images,
    )
