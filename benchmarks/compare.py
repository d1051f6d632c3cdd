"""One job for several loaders, each in a fresh process, in alternating runs."""

import contextlib
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Literal, NamedTuple

import psutil

from benchmarks.job import Job

# Our lead is given for each row that is "ours". An "option" changes the pixels or the work, so it has none.
Role = Literal["ours", "option", "peer"]


class Result(NamedTuple):
    name: str
    setup: dict[str, Any]
    rates: list[float]  # images/s in each round
    cpu: float  # seconds an image
    host_bytes: float
    device_bytes: float
    first_batch: float
    role: Role = "peer"

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)


class Entry(NamedTuple):
    module: str
    job: Job
    setup: dict[str, Any] | None  # None if it is yet to be chosen, or if it cannot run here
    role: Role = "peer"
    python: str = sys.executable
    checkout: str = ""  # whose gpuloader to import, if not this one


class PeerError(RuntimeError):
    pass


def _host_bytes(process: psutil.Process) -> int:
    """Proportional set size, so that pages which workers share count once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for member in process, *process.children(recursive=True):
            total += member.memory_full_info().pss
    return total


def _device_bytes() -> int:
    import pynvml

    pynvml.nvmlInit()
    handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    return sum(pynvml.nvmlDeviceGetMemoryInfo(handle).used for handle in handles)


def run_worker(entry: Entry, seconds: float, training: bool = False) -> Any:
    """What it measured, or without a set-up, the list of its set-ups."""
    module, job, setup = entry.module, entry.job, entry.setup
    request = {"peer": module, "job": dataclasses.asdict(job), "setup": setup, "seconds": seconds, "training": training}
    command = [entry.python, "-m", "benchmarks.worker", json.dumps(request | {"checkout": entry.checkout})]
    idle, host, device, began = _device_bytes() if job.gpu else 0, 0, 0, time.time()
    with tempfile.TemporaryFile("w+") as log, tempfile.TemporaryDirectory() as scratch:
        root, environment = Path(__file__).parents[1], os.environ | {"TMPDIR": scratch}
        if entry.python != sys.executable:  # SPDL's wheel does not look for FFmpeg in its own environment
            libraries = str(Path(entry.python).parents[1] / "lib"), os.environ.get("LD_LIBRARY_PATH")
            environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, libraries))
        process = psutil.Popen(command, cwd=root, env=environment, stdout=subprocess.PIPE, stderr=log, text=True)
        while process.poll() is None:
            host, device = max(host, _host_bytes(process)), max(device, _device_bytes() - idle if job.gpu else 0)
            time.sleep(0.5)
        output = process.communicate()[0]
        if process.returncode:
            log.seek(0)
            raise PeerError(f"{module} with {setup} failed:\n{log.read()[-1500:]}")
    answer = json.loads(output.splitlines()[-1])
    if setup is None:
        return answer
    return answer | {"host": host, "device": device, "first_batch": answer["first_batch_at"] - began}


def fastest_setup(entry: Entry, seconds: float) -> dict[str, Any] | None:
    """None if the peer cannot run here at all."""

    def attempt(setup: dict[str, Any] | None) -> Any:
        try:
            return run_worker(entry._replace(setup=setup), seconds)
        except PeerError as error:
            if entry.role == "ours":
                raise
            print(error, file=sys.stderr)
            return None

    setups = (attempt(None) or []) if entry.setup is None else [entry.setup]
    trials = [(trial["rate"], setup) for setup in setups if (trial := attempt(setup))]
    return max(trials, key=lambda trial: trial[0])[1] if trials else None


def compare(entries: dict[str, Entry], seconds: float, rounds: int, training: bool = False) -> list[Result]:
    """Each with its fastest set-up. The trials also convert the files and fill the compile caches."""
    chosen = {name: entry._replace(setup=fastest_setup(entry, seconds / 2)) for name, entry in entries.items()}
    return in_rounds(chosen, seconds, rounds, training)


def compare_one_line(job: Job, seconds: float, rounds: int) -> list[Result]:
    """from_dataloader against the same pipeline written by hand, and against the DataLoader that it wraps."""
    ways = {"from_dataloader": "one line", "gpuloader by hand": "by hand", "The wrapped DataLoader": "as it is"}
    return in_rounds({name: Entry("one_line", job, {"way": way}) for name, way in ways.items()}, seconds, rounds)


def in_rounds(entries: dict[str, Entry], seconds: float, rounds: int, training: bool = False) -> list[Result]:
    runs: dict[str, list[dict[str, float]]] = {name: [] for name, each in entries.items() if each.setup is not None}
    for _ in range(rounds):
        for name, own in runs.items():
            own.append(run_worker(entries[name], seconds, training))
    return [
        Result(
            name,
            entries[name].setup or {},
            [run["rate"] for run in own],
            _median(own, "cpu"),
            _median(own, "host"),
            _median(own, "device"),
            _median(own, "first_batch"),
            entries[name].role,
        )
        for name, own in runs.items()
    ]


def _median(runs: list[dict[str, float]], key: str) -> float:
    return statistics.median(run[key] for run in runs)


def lead(ours: Result, other: Result) -> float:
    """The median of the rounds' ratios, which a machine's drifting speed cancels out of."""
    return statistics.median(mine / theirs for mine, theirs in zip(ours.rates, other.rates, strict=True))


def own_rows(results: list[Result]) -> list[Result]:
    return [each for each in results if each.role == "ours"] or results[:1]


def table(results: list[Result], decimals: int = 1) -> str:
    ours = own_rows(results)
    leads = " | ".join(f"Lead of {each.name}" for each in ours) if len(ours) > 1 else "Our lead"
    lines = [
        f"| Loader | Images/s (range) | {leads} | CPU µs an image | Host MB | GPU MB | First batch, s | Set-up |",
        f"|---|{'--:|' * (5 + len(ours))}---|",
    ]
    for each in results:
        cells = (
            each.name,
            f"{each.rate:,.0f} ({min(each.rates):,.0f} to {max(each.rates):,.0f})",
            *("" if each is own or each.role == "option" else f"{lead(own, each):.{decimals}f}x" for own in ours),
            f"{each.cpu * 1e6:,.0f}",
            f"{each.host_bytes / 1e6:,.0f}",
            f"{each.device_bytes / 1e6:,.0f}",
            f"{each.first_batch:.1f}",
            ", ".join(f"{key}={value}" for key, value in each.setup.items()) or "defaults",
        )
        lines.append(f"| {' | '.join(cells)} |")
    if options := [each for each in results if each.role == "option"]:
        ratios = (f"- {each.name}: {lead(each, ours[0]):.2f}x the rate of {ours[0].name}" for each in options)
        lines += "", *ratios
    return "\n".join(lines)
