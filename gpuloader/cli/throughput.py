"""Drains a loader behind a progress bar."""

import itertools
import math
import time

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from gpuloader.loader import Loader


def measure(loader: Loader, epochs: int, limit: int | None = None) -> str:
    """Returns a summary. Its rate leaves out a first try, which may have to compile."""
    try:
        steps: float = len(loader)
    except TypeError:
        steps = math.inf
    if steps == 0:
        raise ValueError("the pipeline gives no batch; with drop_remainder, the size must not exceed the images")
    total = min(steps * epochs, limit or math.inf)
    columns = TextColumn("batches"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, TextColumn("{task.description}"), console=Console(stderr=True)) as progress:
        task = progress.add_task("starting", total=None if total == math.inf else total)
        began = time.perf_counter()
        next(iter(loader))
        startup, before = time.perf_counter() - began, loader.stats()
        loader.set_epoch(0)
        began = time.perf_counter()
        for _ in itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader, epochs)), limit):
            seconds, stats = time.perf_counter() - began, loader.stats()
            images = stats["images"] - before["images"]
            progress.update(task, advance=1, description=f"{images / seconds:,.0f} images/s")
    return (
        f"{images:,} images in {seconds:.2f} s on {loader.device}: {images / seconds:,.0f} images/s "
        f"({stats['host_decoded'] - before['host_decoded']:,} decoded by Pillow; start-up {startup:.1f} s)"
    )
