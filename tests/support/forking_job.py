"""Builds loaders for a GPU, asks them what a script asks before training, and then forks: plain|torch FOLDER."""

import json
import multiprocessing
import os
import pickle
import sys
from pathlib import Path

import gpuloader as gl
from support import slow_consumer
from support.framework_gpus import torch_on_emulator
from support.running import plain


def forked(function):
    """What it returns in a forked process, or its error."""
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def run():
        try:
            results.put(function())
        except Exception as error:
            results.put(str(error))

    (child := context.Process(target=run)).start()
    child.join()
    return f"status {child.exitcode}" if child.exitcode else results.get()


def ask(loader):
    loader.set_epoch(1)
    loader.load_state_dict(loader.state_dict())
    loader.close()
    return len(loader), loader.errors, str(loader.device)


def plain_loaders(pipeline):
    loaders = [gl.Loader(pipeline, device, numa=True, max_memory=10**8) for device in ("auto", "cuda", "cuda:1")]
    asked = [(*ask(loader), loader.element_spec["image"].shape) for loader in loaders]
    try:
        gl.Loader(pipeline, "cuda:2")
    except RuntimeError as error:
        asked.append(str(error))

    def first():
        return plain([next(iter(loaders[2]))])[0]["image"]

    return {"asked": asked, "child": forked(first), "parent": first(), "late child": forked(first)}


def torch_loaders(pipeline):
    from gpuloader.plugins.torch import DataLoader

    with torch_on_emulator():
        loaders = [DataLoader(each, fields=("image",)) for each in (pipeline, pipeline.map(dict))]
        loaders.append(pickle.loads(pickle.dumps(loaders[0])))
        asked = [(*ask(loader), len(loader.dataset), len(loader.sampler), loader.batch_size) for loader in loaders]

        def rank(number):
            os.environ.update(RANK=str(number), LOCAL_RANK=str(number), WORLD_SIZE="2")
            return str(loaders[0].device), next(iter(loaders[0]))[0].tolist()

        return {"asked": asked, "ranks": [forked(lambda: rank(0)), forked(lambda: rank(1))]}


job = {"plain": plain_loaders, "torch": torch_loaders}[sys.argv[1]]
print(json.dumps(job(slow_consumer.pipeline(Path(sys.argv[2])))))
