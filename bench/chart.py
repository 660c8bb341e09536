"""The report's one chart: every speed-up, on a logarithmic axis."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from bench.suite import Section

_TICKS = (0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128)


def draw_speedups(sections: list[Section], title: str, path: Path) -> None:
    """Bars start at 1, so a loss points left."""
    heights = [len(section.speedups) + 0.4 for section in sections]
    figure = Figure(
        figsize=(8, 0.21 * sum(heights) + 0.3 * len(sections) + 1), layout="constrained"
    )
    panels = figure.subplots(len(sections), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    ratios = [ratio for section in sections for ratio in section.speedups.values()]
    for panel, section in zip(panels, sections, strict=True):
        values = list(section.speedups.values())
        colours = ["#2a6fb0" if value >= 1 else "#c8553d" for value in values]
        widths = [value - 1 for value in values]
        bars = panel.barh(list(section.speedups), widths, height=0.7, left=1, color=colours)
        panel.bar_label(bars, [f"{value:.2f}x" for value in values], padding=3, fontsize=8)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_title(section.title, loc="left", fontsize=10)
        panel.set_xscale("log")
        panel.set_xticks(_TICKS, [f"{tick}x" for tick in _TICKS])
        panel.xaxis.set_minor_locator(NullLocator())
        panel.set_xlim(min(1, *ratios) / 1.3, max(2, *ratios) * 1.4)
        panel.set_ylim(len(values) - 0.3, -0.7)
        panel.tick_params(labelsize=8, left=False)
        panel.spines[["top", "right", "left"]].set_visible(False)
    panels[-1].set_xlabel("Speed-up over the fastest peer")
    figure.suptitle(title, fontsize=10)
    figure.savefig(path, dpi=130)
