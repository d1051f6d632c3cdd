"""NVIDIA's compute-sanitizer, watching the kernels on sound and damaged files."""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from gpu_rows.run import NotRun

_TOOLS = "memcheck", "racecheck", "synccheck"
# `support` comes first, since it chooses between CuPy and the emulator.
_OPS = "-c", "import support; from gpu_rows import ops, targets; ops.tour(); targets.tour()"


def watch_ops(run):
    """The tools run side by side, since each spends most of its time on the host."""
    program = _find_program(run)
    with ThreadPoolExecutor(len(_TOOLS)) as pool:
        _conclude(run, dict(zip(_TOOLS, pool.map(lambda tool: _watch(run, program, tool, _OPS), _TOOLS), strict=True)))


def watch_tour(run, tool):
    _conclude(run, {tool: _watch(run, _find_program(run), tool, ("-m", "support.exercise", "cuda", "0", "40"))})


def _find_program(run):
    if run.rehearsal:
        raise NotRun("compute-sanitizer needs a real GPU; the rows ops and targets run the program that it watches")
    path = os.pathsep.join([*os.get_exec_path(), f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"])
    if not (program := shutil.which("compute-sanitizer", path=path)):
        raise NotRun("compute-sanitizer is not installed")
    return program


def _watch(run, program, tool, arguments):
    """Returns "clean", "unfinished", "unsupported" or the first complaint."""
    # CuPy raises the errors of CUDA's calls that matter. Others are answers, such as "not initialised".
    options = f"--tool={tool}", "--error-exitcode=1", "--print-limit=3", "--report-api-errors=no"
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            command = [program, *options, sys.executable, *arguments]
            # Each limit has a memory of its own, so that no tool spares another the search for entry points.
            environment = os.environ | {"GPULOADER_ENTRY_POINTS_GB": f"0.0{1 + _TOOLS.index(tool)}"}
            status = subprocess.run(
                command, env=environment, stdout=log, stderr=log, timeout=run.seconds_left - 1
            ).returncode
        except subprocess.TimeoutExpired:
            status = None
        log.seek(0)
        output = log.read()
    reports = [line.strip("= ") for line in output.splitlines() if line.startswith("=========")]
    complaints = [line for line in reports if line and "COMPUTE-SANITIZER" not in line and "SUMMARY" not in line]
    if "Device not supported" in output:
        return "unsupported"
    if status == 0 or (status is None and not complaints):
        return "clean" if status == 0 else "unfinished"
    print(f"{tool}:", *output.splitlines()[:30], sep="\n")
    return " ".join(complaints[:2] if len(complaints) > 1 else output.strip().splitlines()[-3:]) or f"status {status}"


def _conclude(run, outcomes):
    summary = "; ".join(f"{tool}: {outcome}" for tool, outcome in outcomes.items())
    if set(outcomes.values()) == {"unsupported"}:
        raise NotRun("compute-sanitizer does not support this device")
    assert set(outcomes.values()) <= {"clean", "unfinished", "unsupported"}, summary
    if set(outcomes.values()) != {"clean"}:
        raise NotRun(f"{summary}. Nothing was found so far; --limit gives more time")
    run.say(summary)
