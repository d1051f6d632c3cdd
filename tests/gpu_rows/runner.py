"""Runs each row in a process group of its own, so that a crash or a hang in one does not stop the rest."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from gpu_rows.table import BUDGET_SECONDS, SETUP

_TESTS = Path(__file__).resolve().parents[1]
_MOST_EXTRA_SECONDS = 60
_REHEARSAL_SECONDS = 900  # g++ compiles the kernels there, on any machine
_LAST_WORDS_SECONDS = 1  # before its end, a row that hangs prints its stack
_LOG_LINES = 60


class Result(NamedTuple):
    name: str
    verdict: str  # "ok", "not run", "not rehearsed", "FAILED", "CRASHED" or "TIMED OUT"
    seconds: float
    lines: list[str]
    figures: dict
    log: list[str]  # the end of its output, if it failed

    @property
    def failed(self):
        return self.verdict.isupper()


def run_rows(rows, folder, data, rehearsal, limit=None):
    """Yields each result as its row ends. `limit` replaces the rows' own."""
    spare = max(BUDGET_SECONDS - sum(row.seconds for row in rows), 0)
    for row in rows:
        own = _REHEARSAL_SECONDS if rehearsal else row.seconds + min(spare, _MOST_EXTRA_SECONDS)
        given = row._replace(arguments=(data,)) if row is SETUP else row
        result = run_row(given, folder, rehearsal, own if row is SETUP else limit or own)
        spare = max(spare + row.seconds - result.seconds, 0)
        yield result


def run_row(row, folder, rehearsal, seconds):
    notes, log, began = folder / f"{row.name}.notes", folder / f"{row.name}.log", time.monotonic()
    notes.write_text("")
    deadline = began + seconds - _LAST_WORDS_SECONDS
    settings = {"folder": str(folder / "images"), "rehearsal": rehearsal, "deadline": deadline, "notes": str(notes)}
    command = [sys.executable, "-m", "gpu_rows", json.dumps([row.function, row.needs, row.arguments, settings])]
    status = _execute(command, _environment(folder, rehearsal), log, seconds)

    # A row that is killed may leave half a line.
    found = [json.loads(line) for line in notes.read_text().split("\n")[:-1]]
    lines = [note["line"] for note in found]
    figures = {name: value for note in found for name, value in note.get("figures", {}).items()}
    if status is None:
        verdict, lines = "TIMED OUT", [*lines, f"stopped after {seconds:.0f} s"]
    elif status < 0:
        verdict, lines = "CRASHED", [*lines, f"ended by a signal: {signal.strsignal(-status)}"]
    elif status:
        verdict = "FAILED"
    elif any(note.get("not_run") for note in found):
        verdict = "not rehearsed" if rehearsal else "not run"
    else:
        verdict = "ok"
    output = [] if status == 0 else log.read_text(errors="replace").splitlines()[-_LOG_LINES:]
    return Result(row.name, verdict, round(time.monotonic() - began, 1), lines, figures, output)


def _environment(folder, rehearsal):
    path = [str(_TESTS.parent), str(_TESTS), os.environ.get("PYTHONPATH")]
    own = {"PYTHONPATH": os.pathsep.join(filter(None, path)), "PYTHONUNBUFFERED": "1", "PYTHONOPTIMIZE": ""}
    # An empty cache, so that the loader checks this card anew.
    own |= {"GPULOADER_TEST_GPU": "0" if rehearsal else "1", "GPULOADER_CACHE": str(folder / "cache")}
    return os.environ | own | ({"CUDA_VISIBLE_DEVICES": "0", "JAX_PLATFORMS": "cpu"} if rehearsal else {})


def _execute(command, environment, log, seconds):
    """The exit status, or None if the time ran out. All that the command started ends with it."""
    with log.open("w") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = subprocess.Popen(command, cwd=_TESTS.parent, env=environment, process_group=0, **streams)
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # one that is stuck in the driver may never end
            process.wait(0.5)
