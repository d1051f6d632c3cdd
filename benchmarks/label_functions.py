"""How long filter and sample take with a function on labels, against calling it in a list comprehension."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import gpuloader as gl


def _keep(sample: Any) -> Any:
    return sample["label"] < 500


def _seconds(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def label_functions(rounds: int, rows: int = 1_300_000) -> str:
    labels = np.arange(rows) % 1000
    source = gl.image_files([f"{row}.jpg" for row in range(rows)], labels)
    samples = [{"label": label} for label in labels]
    ways = lambda: [_keep(sample) for sample in samples], lambda: source.filter(_keep), lambda: source.sample(_keep)
    plain, *stages = np.array([list(map(_seconds, ways)) for _ in range(rounds)]).T
    parts = (
        f"{name} {1e6 * statistics.median(own) / rows:.2f} µs a row ({statistics.median(own / plain):.1f}x)"
        for name, own in zip(("filter", "sample"), stages, strict=True)
    )
    return f"{', '.join(parts)}, against {1e6 * statistics.median(plain) / rows:.2f} µs in a list comprehension"
