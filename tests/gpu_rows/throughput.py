"""The training recipe's images a second, beside each GPU peer that is installed."""

import contextlib
import dataclasses
import json
import statistics
import subprocess
import sys
import tempfile
import time

import gpuloader as gl
from benchmarks import peers
from benchmarks.peers.ours import pipeline
from benchmarks.throughput import rate
from gpu_rows.peer import MARK

_GOAL_RATE, _GOAL_LEAD, _DEEPEST = 50_000, 2, 8


def beside_peers(run):
    ours = _own_rate(run)
    installed, rates = peers.installed(True, "imagenet"), {}
    del installed["gpuloader"]
    if absent := [name for name in peers.GPU if name not in (*installed, "gpuloader")]:
        run.say(f"Not installed: {'; '.join(absent)}")
    if installed and run.rehearsal:
        run.say("The peers' GPU decoders are not rehearsed; the same code runs with their CPU decoders")
    for done, (name, module) in enumerate(installed.items()):
        if best := _peer_rate(run, name, module, (run.seconds_left - 1) / (len(installed) - done)):
            rates[name] = best
    line = f"{ours:,.0f} images/s ({run.goal(f'{_GOAL_RATE:,}', ours >= _GOAL_RATE)})"
    if not rates:
        return run.say(f"{line}; no peer was measured", images_a_second=ours)
    lead = ours / rates[fastest := max(rates, key=rates.get)]
    goal = run.goal(f"{_GOAL_LEAD}x", lead >= _GOAL_LEAD)
    return run.say(f"{line}; {lead:.2f}x {fastest} ({goal})", lead=lead, peers=rates)


def _own_rate(run):
    job, seconds = run.job, run.size(1.2, 0.4)
    with gl.Loader(pipeline(job), "cuda") as loader:
        next(batches := iter(loader))
        rates = [rate(batches, job, seconds) for _ in range(run.size(3, 1))]
        stats, ours = loader.stats(), statistics.median(rates)
    stages = {name: 1e3 * spent / stats["batches"] for name, spent in stats["seconds"].items() if spent}
    run.say(
        f"gpuloader: {ours:,.0f} images/s ({min(rates):,.0f} to {max(rates):,.0f}) at batch {job.batch} and prefetch "
        f"{stats['prefetch']}; ms a batch: {', '.join(f'{name} {ms:.1f}' for name, ms in stages.items())}",
        images_a_second=ours,
        stage_ms=stages,
    )
    with gl.Loader(pipeline(job).prefetch(depth := run.size(_DEEPEST, 1)), "cuda") as loader:
        next(batches := iter(loader))
        fixed = rate(batches, job, seconds)
    run.say(f"gpuloader with prefetch({depth}): {fixed:,.0f} images/s", images_a_second_at_fixed_depth=fixed)
    return ours


def _peer_rate(run, name, module, seconds):
    """Of its fastest set-up. A peer that fails or hangs is no fault of ours, so it does not fail the row."""
    job = dataclasses.replace(run.job, gpu=not run.rehearsal)
    request = [module, dataclasses.asdict(job), run.size(3, 0), time.monotonic() + seconds]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        with contextlib.suppress(subprocess.TimeoutExpired):
            command = [sys.executable, "-m", "gpu_rows.peer", json.dumps(request)]
            subprocess.run(command, stdout=log, stderr=log, timeout=seconds)
        log.seek(0)
        lines = [line for line in log.read().splitlines() if line]
    trials = [json.loads(line.removeprefix(MARK)) for line in lines if line.startswith(MARK)]
    if not trials:
        run.say(f"{name}: not measured in {seconds:.0f} s; its last output: {' '.join(lines[-3:]) or 'none'}")
        return None
    best = max(trials, key=lambda trial: trial["rate"])
    tried = f", the best of {len(trials)} out of {best['of']} set-ups: {best['setup']}" * (best["of"] > 1)
    run.say(f"{name}: {best['rate']:,.0f} images/s{tried}", **{name: trials})
    return best["rate"]
