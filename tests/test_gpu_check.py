"""The GPU check works in a bare checkout, outlasts its rows' crashes, and tells the truth about them."""

import dataclasses
import json
import os
import shutil
import time
from pathlib import Path

import cupy
import numpy as np
import psutil
import pytest
from PIL import Image, JpegImagePlugin

import gpuloader as gl
from gpu_rows import caching, imagenet_like, ops, recipes, sanitizers, setup, targets
from gpu_rows.diagnosis.jpeg import Jpeg
from gpu_rows.report import Report
from gpu_rows.run import NotRun, Run
from gpu_rows.runner import run_row
from gpu_rows.table import BUDGET_SECONDS, DEFAULT, ROWS, SETUP, Row
from gpuloader.loader import self_check
from support import ROOT, jpegs
from support.processes import python

pytestmark = pytest.mark.emulator

_BARE = """
import sys
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder).lower()]
absent = "tensorflow braceexpand webdataset nvidia.dali fsspec typer psutil pynvml pytest skimage sklearn timm"
absent += " google_crc32c pycocotools isal"
sys.modules.update(dict.fromkeys(absent.split()))
"""
_ROWS = """
import os, subprocess, time

def crash(run):
    run.say("so far", figure=1)
    os.abort()

def hang(run):
    run.say("started", child=subprocess.Popen(["sleep", "600"]).pid)
    time.sleep(600)

def fail(run):
    assert False, "it is wrong"

def succeed(run):
    run.say("fine", figure=2)
"""


def test_the_rehearsal_in_a_bare_checkout(tmp_path):
    checkout, site = tmp_path / "checkout", tmp_path / "site"
    for name in "gpuloader", "kernels", "configs", "benchmarks", "tests":  # with Numba's caches, to save time
        shutil.copytree(ROOT / name, checkout / name, symlinks=True, ignore=shutil.ignore_patterns("*.tmp*", "*.pyc.*"))
    site.mkdir()
    (site / "sitecustomize.py").write_text(_BARE)
    bare = {"PYTHONPATH": str(site), "GPULOADER_TEST_DATA": str(tmp_path / "absent")}
    output = python(checkout / "tests" / "gpu_check.py", "--rehearse", cwd=tmp_path, **bare).stdout

    saved = json.loads((checkout / "gpu-check.json").read_text())
    rows = {row["name"]: row for row in saved["rows"]}
    expected = {row.name: "ok" for row in (SETUP, *DEFAULT)} | {"sanitizers": "not rehearsed"}
    assert [(name, row["verdict"]) for name, row in rows.items()] == list(expected.items())
    assert (saved["verdict"], saved["rehearsal"]) == ("ok", True)
    assert all(words in output for words in ("made-up JPEGs", "Not installed: DALI", "Not rehearsed: sanitizers."))
    assert all("no GPU's" in line for line in output.splitlines() if "images/s" in line or "µs" in line)
    assert set(rows["throughput"]["figures"]["peers"]) == {"torchvision on nvJPEG", "nvImageCodec, decoding only"}
    assert rows["targets"]["lines"][-1].endswith("equal Pillow, and the CPU back end")
    assert len(rows["kernels"]["figures"]) == 8 + 2
    assert set(rows["epochs"]["figures"]) == {"first", "later"}
    assert 0 < rows["host"]["figures"]["gil"] < rows["host"]["figures"]["host"]


def test_dali_is_measured_in_every_set_up(photo_folder):
    job = {"folder": str(photo_folder), "train": True, "gpu": False, "threads": 1, "batch": 2}
    output = python("-m", "gpu_rows.peer", json.dumps(["dali", job, 0, time.monotonic() + 600])).stdout
    assert output.count('"rate"') == 4


def test_the_default_rows_take_under_8_minutes_and_the_released_names_work():
    assert sum(row.seconds for row in (SETUP, *DEFAULT)) <= BUDGET_SECONDS < 475
    released = "back end,effects,slow consumer,PyTorch,TensorFlow,JAX,memcheck,racecheck,synccheck,throughput,sweep"
    assert set(released.split(",")) <= set(ROWS)
    files = [name for row in ROWS.values() if "suites" in row.function for name in row.arguments[1:]]
    assert [name for name in files if not (ROOT / "tests" / f"test_{name}.py").exists()] == []


def test_a_crash_or_hang_keeps_its_findings_and_stops_no_other_row(tmp_path, monkeypatch, capsys):
    (tmp_path / "planted.py").write_text(_ROWS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    report, verdicts = Report(tmp_path / "saved.json", False), ["CRASHED", "TIMED OUT", "FAILED", "not run", "ok"]
    rows = [Row(name, f"planted:{name}", 5 if name == "hang" else 100) for name in ("crash", "hang", "fail", "succeed")]
    rows.insert(3, Row("lacking", "planted:crash", 100, ("no_such_package",)))
    for count, row in enumerate(rows, 1):
        report.add(run_row(row, tmp_path, False, row.seconds))
        saved = json.loads((tmp_path / "saved.json").read_text())["rows"]
        assert [each["verdict"] for each in saved] == verdicts[:count]
        assert f"{row.name}: {verdicts[count - 1]}" in capsys.readouterr().out
    assert (saved[0]["figures"], saved[2]["lines"], report.finish()) == ({"figure": 1}, ["it is wrong"], 1)
    assert any("in hang" in line for line in saved[1]["log"])
    alive = (each.pid for each in psutil.process_iter(["status"]) if each.info["status"] != psutil.STATUS_ZOMBIE)
    assert saved[1]["figures"]["child"] not in alive


def test_without_a_gpu_it_stops_and_names_the_rehearsal(tmp_path):
    check = ROOT / "tests" / "gpu_check.py"
    result = python(check, "--output", tmp_path / "saved.json", check=False, CUDA_VISIBLE_DEVICES="")
    assert (result.returncode, "--rehearse" in result.stderr, "pixels" in result.stdout) == (1, True, False)
    assert "Traceback" not in result.stdout
    assert json.loads((tmp_path / "saved.json").read_text())["verdict"] == "FAILED"


def test_a_run_that_checks_nothing_says_so(tmp_path):
    """The limit is too short for any row, and does not apply to the setup."""
    options = "Setup", "--rehearse", "--limit", 0.01, "--output", tmp_path / "saved.json"
    assert "Verdict: nothing was checked" in python(ROOT / "tests" / "gpu_check.py", *options).stdout


@pytest.fixture
def run(tmp_path):
    return Run(str(tmp_path / "images"), False, time.monotonic() + 600, str(tmp_path / "notes"))


def test_real_files_are_taken_from_any_depth(run, photo_folder, tmp_path):
    setup.prepare(run, str(photo_folder))
    contents = [sorted(map(Path.read_bytes, Path(each).rglob("*.jpg"))) for each in (run.folder, photo_folder)]
    assert contents[0] == contents[1] != []
    assert "real JPEGs" in Path(run.notes).read_text()
    (tmp_path / "empty").mkdir()
    with pytest.raises(AssertionError, match="holds no JPEG"):
        setup.prepare(run, str(tmp_path / "empty"))


def test_damaged_files_are_left_out_and_pillow_s_are_counted(run, tmp_path):
    (data := tmp_path / "data").mkdir()
    image = Image.effect_noise((64, 64), 50)
    image.save(data / "progressive.jpg", progressive=True)
    with pytest.raises(AssertionError, match="that the GPU decodes"):
        setup.prepare(run, str(data))
    shutil.rmtree(run.folder)
    image.save(data / "sound.jpg")
    (data / "cut.jpg").write_bytes((data / "sound.jpg").read_bytes()[:-500])
    setup.prepare(run, str(data))
    assert sorted(path.name for path in Path(run.folder).glob("*/*")) == ["0000-progressive.jpg", "0001-sound.jpg"]
    assert all(words in Path(run.notes).read_text() for words in (f"Left out {data / 'cut.jpg'}", "1 of 2 files"))


def test_made_up_files_are_like_imagenet_s(tmp_path):
    """Of 200 real ones, 77% are 4:4:4. They have 199,000 pixels and 110 kB each, and 18 symbols of 5.6 bits a block."""
    imagenet_like.write_files(tmp_path, 48)
    paths, pixels, full = sorted(tmp_path.glob("*/*")), [], []
    for path in paths:
        with Image.open(path) as image:
            pixels.append(image.width * image.height)
            full.append(JpegImagePlugin.get_sampling(image) == 0)
    decoded = [Jpeg(path.read_bytes()) for path in paths[:8]]
    symbols, blocks, bits = np.sum([(each.symbols, len(each.coefficients), each.bits[-1]) for each in decoded], axis=0)
    found = np.mean(full), np.mean(pixels), np.mean(list(map(os.path.getsize, paths))), symbols / blocks, bits / symbols
    assert found == pytest.approx((0.77, 199_000, 110_000, 18.3, 5.6), rel=0.15)


def test_the_rows_run_every_op():
    names = [name for name in gl.__all__ if getattr(getattr(gl, name), "__module__", "").startswith("gpuloader.ops")]
    assert len(names) > 20
    text = Path(ops.__file__).read_text() + Path(targets.__file__).read_text()
    assert [name for name in names if f"gl.{name}(" not in text] == []


def test_the_doctor_runs_the_kernels_for_targets_and_modes():
    cupy.emulation.log.clear()
    for pipeline in self_check._dense_pipelines(self_check.generated_jpegs((37, 53))[:4]).values():
        assert self_check.agrees_with_cpu(pipeline, 0)
    launched = {name for kind, name in cupy.emulation.log if kind == "launch"}
    assert {"lookup", "paste", "pixel_step", "pixel_store", "finish"} <= launched


def test_the_cache_row_compares_and_measures(run):
    (folder := Path(run.folder, "class")).mkdir(parents=True)
    jpegs.write(folder, [jpegs.encode(jpegs.picture(30, 40 + seed, seed)) for seed in range(4)])
    caching.check_cache(dataclasses.replace(run, rehearsal=True))
    assert "images/s from the cache" in Path(run.notes).read_text()


def test_the_recipes_row_measures_each_recipe(run):
    (folder := Path(run.folder, "class")).mkdir(parents=True)
    jpegs.write(folder, [jpegs.encode(jpegs.picture(30, 40 + seed, seed), orientation=1 + 5 * seed) for seed in (0, 1)])
    recipes.measure(dataclasses.replace(run, rehearsal=True))
    assert Path(run.notes).read_text().count("images/s at batch 2 [no GPU's figures]") == 3


@pytest.mark.parametrize(
    ("script", "error", "words"),
    [
        ("echo ========= ERROR SUMMARY: 0 errors", None, "memcheck: clean; racecheck: clean; synccheck: clean"),
        (
            'case $1 in *race*) printf "========= Race reported\\n=========   at idct\\n"; exit 1; esac',
            AssertionError,
            "memcheck: clean; racecheck: Race reported at idct; synccheck: clean",
        ),
        ("echo ValueError: no; exit 1", AssertionError, "memcheck: ValueError: no"),
        ("echo ========= Error: Device not supported.; exit 1", NotRun, "does not support"),
    ],
)
def test_the_sanitizers_row_reads_the_tool_s_answer(run, tmp_path, monkeypatch, script, error, words):
    (tool := tmp_path / "compute-sanitizer").write_text(f"#!/bin/sh\n{script}\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    if error:
        with pytest.raises(error, match=words):
            sanitizers.watch_ops(run)
    else:
        sanitizers.watch_ops(run)
        assert words in Path(run.notes).read_text()
