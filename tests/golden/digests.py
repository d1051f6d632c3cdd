"""What is recorded of a pipeline, and of the public interface."""

import hashlib
import importlib
import inspect
import json

import numpy as np
import typer

import gpuloader as gl
from gpuloader import cli

_PLUGINS = "torch", "tensorflow", "jax"
_RETURNED_CLASSES = ("_dataset", "LoaderDataset"), ("_graph", "LoaderOp")  # by the TensorFlow plugin's functions


def _plain(value):
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return [_plain(each) for each in value]
    array = np.asarray(value.get() if hasattr(value, "get") else value)
    content = repr(array.tolist()) if array.dtype.kind in "OSU" else hashlib.sha256(array.tobytes()).hexdigest()
    return f"{array.dtype.name} {array.shape} {content}"


def _digest(value):
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:10]


def run_digests(pipeline, device):
    """Of the spec, the second epoch's batches with their traces, a state, and what follows it on one of two ranks."""
    with gl.Loader(pipeline, device, seed=7, trace=True) as loader:
        spec = repr(loader.element_spec)
        loader.set_epoch(1)
        steps = iter(loader)
        batches, state = [_plain(next(steps))], json.loads(json.dumps(loader.state_dict()))
        batches += map(_plain, steps)
    try:
        with gl.Loader(pipeline, device, rank=1, world_size=2) as loader:
            loader.load_state_dict(state)
            resumed = [_plain(batch) for batch in loader]
    except ValueError:  # not every pipeline divides among two ranks
        with gl.Loader(pipeline, device) as loader:
            loader.load_state_dict(state)
            resumed = [_plain(batch) for batch in loader]
    # The size of a compressed file depends on the library that wrote it.
    state["fingerprint"]["file_sizes"] = len(state["fingerprint"]["file_sizes"])
    return " ".join(map(_digest, (spec, batches, state, resumed)))


def _parameters(function):
    return [str(each.replace(annotation=each.empty)) for each in inspect.signature(function).parameters.values()]


def _members(name, owner):
    for member, value in inspect.getmembers_static(owner):
        if not member.startswith("_") or member in ("__init__", "__iter__", "__len__", "__enter__", "__call__"):
            function = value.fget if isinstance(value, property) else value
            if getattr(function, "__module__", "").startswith("gpuloader"):
                yield f"{name}.{member}", ["a property"] if function is not value else _parameters(function)


def public_objects():
    modules = gl, gl.presets, *(importlib.import_module(f"gpuloader.plugins.{name}") for name in _PLUGINS)
    found = {f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in module.__all__}
    for module, name in _RETURNED_CLASSES:
        found[name] = getattr(importlib.import_module(f"gpuloader.plugins.tensorflow.{module}"), name)
    return found


def signatures():
    """The parameters of every public call and command, and the value of every constant."""
    found = {}
    for name, value in public_objects().items():
        if inspect.isclass(value):
            found |= _members(name, value)
        elif not inspect.ismodule(value):
            found[name] = _parameters(value) if callable(value) else [repr(value)]
    for made_for_the_user in "gpuloader.Pipeline", "LoaderDataset", "LoaderOp":
        del found[f"{made_for_the_user}.__init__"]
    for name, command in typer.main.get_command(cli.app).commands.items():
        found[f"gpuloader {name}"] = [f"{' '.join(each.opts)}={each.default}" for each in command.params]
    return found
