"""Decodes every image of a data set to its end, and sums up what it finds."""

import io
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import JpegImagePlugin
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

import gpuloader as gl
from gpuloader.batch.definition import Definition
from gpuloader.batch.host_ops import HostOps
from gpuloader.cli.check_targets import TargetFindings
from gpuloader.cli.understood import label_summary
from gpuloader.codecs.host import format_of
from gpuloader.core.rng import Draws
from gpuloader.core.waiting import thread_pool
from gpuloader.errors import UnusableImageError, printable
from gpuloader.loader.autotune import thread_budget
from gpuloader.sources.table import FileTable

_BASELINE = "baseline JPEG"
_ROWS_A_TASK = 32
_LEAST_THREADS = 8  # to hide a store's latency


@dataclass
class Findings:
    table: FileTable
    sizes: NDArray[np.int32]  # each row's height, width and bytes
    formats: Counter[str] = field(default_factory=Counter)
    bad: dict[int, str] = field(default_factory=dict)
    targets: TargetFindings | None = None

    def report(self) -> str:
        good = np.ones(self.table.length, bool)
        good[list(self.bad)] = False
        lines = [f"bad: {self.table.name(row)}: {cause}" for row, cause in sorted(self.bad.items())]
        lines += self.targets.report() if self.targets else []
        lines.append(f"{self.table.description}: {len(good):,} images, {len(self.bad):,} bad")
        if good.any():
            heights, widths, lengths = self.sizes[good].T
            lines += [
                f"formats: {', '.join(f'{name} {count:,}' for name, count in self.formats.most_common())}",
                f"decodes on the GPU: {self.formats[_BASELINE] / good.sum():.1%}; the host decodes any others",
                *(f"height: {_spread(heights)}", f"width: {_spread(widths)}", f"bytes: {_spread(lengths)}"),
            ]
            if self.bad and self.table.labels is not None:
                lines += [f"usable {line}" for line in label_summary(self.table, np.flatnonzero(good))]
        return "\n".join(map(printable, lines))


def _spread(values: NDArray[np.int32]) -> str:
    return f"{values.min():,} to {values.max():,}, median {np.median(values):,.0f}"


def check_images(table: FileTable, definition: Definition) -> Findings:
    """`definition` is that of a pipeline from this table, which says what its targets are."""
    # Not the table's own pipeline, whose ops would also want its targets.
    ops = gl.image_files(["any.jpg"]).map(gl.decode())._definition.ops
    assert ops
    threads = max(thread_budget(None), _LEAST_THREADS)
    decoder, findings = HostOps(ops), Findings(table, np.zeros((table.length, 3), np.int32))
    findings.targets = TargetFindings(table, definition, decoder) if definition.targets else None

    def examine(row: int) -> str | None:
        """The image's format, unless it is bad."""
        try:
            data = table.read(row)
            batch, _ = decoder.apply([data], Draws(0, 0, np.array([row])))
            if findings.targets:
                findings.targets.examine(row, data)
        except UnusableImageError as error:
            findings.bad[row] = error.cause
            return None
        findings.sizes[row] = *batch.fields.shape[1:3], len(data)
        return _format(data) if batch.host_decoded else _BASELINE

    def examine_from(first: int) -> list[str | None]:
        return [examine(row) for row in range(first, min(first + _ROWS_A_TASK, table.length))]

    columns = TextColumn("images"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with (
        Progress(*columns, TextColumn("{task.description}"), console=Console(stderr=True)) as progress,
        thread_pool(threads, "gpuloader-check") as pool,
    ):
        task = progress.add_task("", total=table.length)
        for formats in pool.map(examine_from, range(0, table.length, _ROWS_A_TASK)):
            findings.formats.update(filter(None, formats))
            progress.update(task, advance=len(formats), description=f"{len(findings.bad):,} bad")
    return findings


def _format(data: bytes) -> str:
    if data.startswith(b"\xff\xd8\xff"):  # Image.open refuses the largest photos
        progressive = JpegImagePlugin.JpegImageFile(io.BytesIO(data)).info.get("progressive")
        return "progressive JPEG" if progressive else "other JPEG"
    return format_of(data)
