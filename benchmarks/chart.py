"""Draws the comparisons for the docs."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.compare import Result


def draw_chart(comparisons: dict[str, list[Result]], machine: str, path: Path) -> None:
    figure = Figure(figsize=(7.5, 0.6 + 1.5 * len(comparisons)), layout="constrained")
    panels = figure.subplots(len(comparisons), squeeze=False)[:, 0]
    for panel, (title, results) in zip(panels, comparisons.items(), strict=True):
        ranked = sorted(results, key=lambda result: result.rate)
        colours = ["#1a7f5a" if result is results[0] else "#a9b0b8" for result in ranked]
        bars = panel.barh([result.name for result in ranked], [result.rate for result in ranked], color=colours)
        panel.bar_label(bars, fmt="{:,.0f}", padding=4)
        panel.set_title(title, loc="left", fontsize=11, fontweight="bold")
        panel.set_xticks([])
        panel.margins(x=0.1)
        panel.tick_params(left=False)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel(f"Images a second; {machine}", fontsize=10, parse_math=False)
    figure.savefig(path, dpi=110)
