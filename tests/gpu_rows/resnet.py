"""How much slower a ResNet-50 trains when the loader feeds it than on batches that are already on the card."""

import contextlib
import itertools
import statistics
import time

import torch

import gpuloader as gl
from benchmarks.job import SIZE
from benchmarks.training import training_step
from gpu_rows.run import NotRun
from gpuloader.plugins.torch import DataLoader
from support.framework_gpus import torch_on_emulator

_GOAL, _FULL_BATCH_BYTES = 0.03, 20 << 30


def beside_training(run):
    if not (run.rehearsal or torch.version.cuda):
        raise NotRun("this PyTorch is built without CUDA")
    job, steps = run.job, run.size(12, 1)
    small = not run.rehearsal and torch.cuda.mem_get_info()[0] < _FULL_BATCH_BYTES
    size = job.batch // 4 if small else job.batch
    ops = gl.decode(), gl.random_resized_crop(run.size(SIZE, 33)), gl.random_flip(), gl.normalize()
    recipe = gl.image_files(*job.files()).shuffle().repeat().map(*ops).batch(size, layout="NCHW")
    with (
        torch_on_emulator() if run.rehearsal else contextlib.nullcontext(),
        DataLoader(recipe, channels_last=True, device="cuda") as loader,
    ):
        fed = iter(loader)
        kept = [[field.clone() for field in next(fed)] for _ in range(run.size(4, 1))]
        resident, step = itertools.cycle(kept), training_step(kept[0][0].device)
        _step_seconds(step, fed, run.size(5, 1))  # cuDNN picks its kernels
        pairs = []
        # In turns, since a card's clock drifts as it warms up.
        while not pairs or (len(pairs) < run.size(8, 1) and run.seconds_left > 2 * steps * sum(pairs[-1]) + 3):
            pairs.append([_step_seconds(step, batches, steps) for batches in (resident, fed)])
        stats = loader.stats()
    slowdowns = [with_loader / without - 1 for without, with_loader in pairs]
    slowdown, milliseconds = statistics.median(slowdowns), 1e3 * statistics.median(without for without, _ in pairs)
    run.say(f"{len(pairs)} rounds of {steps} steps: {min(slowdowns):+.1%} to {max(slowdowns):+.1%}", step_seconds=pairs)
    run.say(
        f"A step of {milliseconds:.1f} ms at batch {size} changes by {slowdown:+.1%} with the loader "
        f"({run.goal(f'{_GOAL:+.0%}', slowdown <= _GOAL)})",
        slowdown=slowdown,
        step_ms=milliseconds,
        prefetch=stats["prefetch"],
    )


def _step_seconds(step, batches, count):
    began = time.perf_counter()
    for images, labels in itertools.islice(batches, count):
        loss = step(images, labels)
    loss.item()  # waits for all the steps
    return (time.perf_counter() - began) / count
