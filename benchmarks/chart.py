"""Draws the comparisons for the docs."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.compare import Result

_COLOURS = {"ours": "#1a7f5a", "option": "#9fd3bd", "peer": "#a9b0b8"}


def draw_chart(comparisons: dict[str, list[Result]], machine: str, path: Path) -> None:
    bar_counts = [len(results) for results in comparisons.values()]
    figure = Figure(figsize=(8.5, 0.4 + 0.4 * len(bar_counts) + 0.24 * sum(bar_counts)), layout="constrained")
    panels = figure.subplots(len(comparisons), squeeze=False, height_ratios=bar_counts)[:, 0]
    for panel, (title, results) in zip(panels, comparisons.items(), strict=True):
        ranked = sorted(results, key=lambda result: result.rate)
        colours = [_COLOURS[result.role] for result in ranked]
        bars = panel.barh([result.name for result in ranked], [result.rate for result in ranked], color=colours)
        panel.bar_label(bars, fmt="{:,.0f}", padding=4)
        panel.set_title(title, loc="left", fontsize=11, fontweight="bold")
        panel.set_xticks([])
        panel.margins(x=0.1)
        panel.set_ylim(-0.6, len(ranked) - 0.4)
        panel.tick_params(left=False)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel(f"Images a second; {machine}", fontsize=10, parse_math=False)
    figure.savefig(path, dpi=110)
