"""help() is enough: every public call names its arguments, and has an example that runs."""

import doctest
import inspect
import re

import numpy as np
import pytest

import gpuloader as gl
from golden.digests import public_objects
from gpuloader import cli
from gpuloader.cli.shapes import draw_data_set
from gpuloader.plugins import tensorflow, torch
from support import shards

MADE_FOR_THE_USER = "Pipeline", "LoaderDataset", "LoaderOp"  # so their constructors are not public
SPECIAL_METHODS = "__call__", "__iter__", "__len__"


def documented():
    """By a name of each. What several classes inherit comes once."""
    found = {
        "gpuloader": gl,
        "sampler.set_epoch": torch._loader._Sampler.set_epoch,
        "input_fn's function": tensorflow.input_fn(gl.range(1)),
    }
    for name, value in public_objects().items():
        if callable(value) or inspect.ismodule(value):
            found[name] = value
        for member, attribute in inspect.getmembers_static(value) if inspect.isclass(value) else ():
            function = attribute.fget if isinstance(attribute, property) else attribute
            ours = inspect.isfunction(function) and function.__module__.startswith("gpuloader")
            if ours and (member[0] != "_" or member in SPECIAL_METHODS) and function not in found.values():
                found[f"{name}.{member}"] = function
    return found


DOCUMENTED = documented()
# Not inspect.getdoc, which would take a base class's text for a missing one.
TEXTS = {name: inspect.cleandoc(value.__doc__ or "") for name, value in DOCUMENTED.items()}
EXAMPLES = {text: name for name, text in TEXTS.items() if ">>>" in text}


def parameters(value):
    if inspect.ismodule(value) or value.__name__ in MADE_FOR_THE_USER:
        return []
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    listed = inspect.signature(value.__init__ if inspect.isclass(value) else value).parameters.values()
    return [stars.get(each.kind, "") + each.name for each in listed if each.name != "self"]


def section(text, title):
    return "".join(re.findall(rf"^{title}:\n((?:    .*\n?)+)", text, re.M))


@pytest.mark.parametrize("name", DOCUMENTED)
def test_it_has_a_summary_its_arguments_and_an_example(name):
    text, expected = TEXTS[name], parameters(DOCUMENTED[name])
    assert re.match(r".+\.(\n\n|$)", text)
    assert re.findall(r"^    (\S+): \S", section(text, "Args"), re.M) == expected
    assert section(text, "Example").startswith("    >>> ") or not expected


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docstrings")
    draw_data_set(folder / "gpuloader-demo" / "images")
    (folder / "train.csv").write_text("path,label,caption\ncircle/00.jpg,circle,A disc\nstar/00.jpg,star,Five points\n")
    for kind in "tar", "tfrecord", "parquet":
        for shard in range(4):
            shards.write(folder / f"train-{shard:03}.{kind}", kind, [shard])
    return folder


@pytest.mark.filterwarnings("ignore:on a GPU, Dataset")
@pytest.mark.parametrize("name", EXAMPLES.values())
def test_the_example_runs(name, folder, monkeypatch):
    monkeypatch.chdir(folder)
    # "auto" would take the emulator, which is slow.
    monkeypatch.setattr("cupy.emulation.device_count", 0)
    example, report = doctest.DocTestParser().get_doctest(TEXTS[name], {"gl": gl, "np": np}, name, None, 0), []
    results = doctest.DocTestRunner(verbose=False).run(example, out=report.append, clear_globs=False)
    for value in example.globs.values():
        if not isinstance(value, type) and hasattr(value, "state_dict") and hasattr(value, "close"):
            value.close()
    example.globs.clear()
    assert not results.failed, "".join(report)
    assert results.attempted == len(example.examples)


def test_the_command_shows_only_the_package_s_summary():
    assert cli.app.info.help == gl.__doc__.splitlines()[0]
