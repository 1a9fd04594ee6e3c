"""The README's chart of speed-ups."""

import statistics
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure


def draw(speedups: dict[str, list[float]], path: Path) -> None:
    means = dict(
        sorted(
            ((group, statistics.geometric_mean(ratios)) for group, ratios in speedups.items()),
            key=lambda entry: entry[1],
        )
    )
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    labels = [f"{group}  {mean:.1f}x" for group, mean in means.items()]
    axes.barh(labels, [mean - 1 for mean in means.values()], left=1, color="#9cc3e6", label="geometric mean")
    dots = [(ratio, row) for row, group in enumerate(means) for ratio in speedups[group]]
    axes.scatter(*zip(*dots, strict=True), s=12, color="#1b4a73", label="one case")
    axes.set_xscale("log")
    ticks = [1, 2, 4, 8, 16, 32, 64]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlabel("speed-up over the fastest peer, on one thread")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "poolserve"}):
        figure.savefig(path, metadata={"Date": None})
