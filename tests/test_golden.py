"""Pixels, draws, traces, states and signatures are those of the released commit, 3eaadb1.

docs/testing.md says how tests/golden/released.json was recorded.
"""

import json
from dataclasses import dataclass

import numpy as np
import pytest

import gpuloader as gl
from golden.cases import cases, write_data
from golden.digests import run_digests, signatures
from support import ROOT
from support.running import load

RELEASED = json.loads((ROOT / "tests" / "golden" / "released.json").read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("golden"))


# The CUDA back end shares all draws and orders with the CPU's, and the emulator is slow.
@pytest.mark.parametrize(
    ("group", "device"),
    [*((group, "cpu") for group in ("ops", "chains", "presets", "sources", "stages")), ("chains", "cuda")],
)
def test_runs_are_as_released(folder, shards, monkeypatch, group, device):
    monkeypatch.chdir(folder)
    pipelines = cases(folder, shards)[group]
    assert {name: run_digests(pipelines[name], device) for name in RELEASED[group]} == RELEASED[group]


def test_every_released_call_keeps_its_parameters():
    """Further ones may follow them."""
    today = {call: ", ".join(parameters) + ", " for call, parameters in signatures().items()}
    for call, released in RELEASED["signatures"].items():
        named = released.removesuffix(", **options")  # further ones can only stand before that
        assert not released or today[call].startswith(f"{named}, "), call
        assert named == released or today[call].endswith("**options, "), call
    assert set(RELEASED["signatures"]) <= set(today)


def test_an_op_written_from_the_released_manual_still_runs(device):
    from gpuloader.effects import Kind, effects
    from gpuloader.ops.effect import EffectOp
    from gpuloader.rng import uniforms

    @dataclass(frozen=True, repr=False)
    class RandomInvert(EffectOp):
        name = "random_invert"
        steps = (frozenset([Kind.SOLARIZE]),)
        p: float

        def draw(self, keys, size):
            return effects(np.where(uniforms(keys, 1) < self.p, Kind.SOLARIZE, Kind.NONE), 0)

    (white,) = load(gl.from_tensors(np.zeros((2, 2, 3), np.uint8)).map(RandomInvert(1.0)), device)
    assert (white == 255).all()
