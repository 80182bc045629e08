"""Draw the speed-up of every case of a table or sweep, losses included."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from .result import FLOOR_GOAL, PEER_GOAL, load, mean_speedup

# Colours that stay apart under colour blindness; the markers differ too.
GROUPS = {
    "meets the goal": ("#0072b2", "o"),
    "faster, but short of the goal": ("#e69f00", "s"),
    "slower than a peer": ("#d55e00", "v"),
}


def _group(result):
    met, short, slower = GROUPS
    return met if result.met else short if result.speedup >= 1 else slower


def _draw(axes, results):
    """Sorted by speed-up, so that the losses stand together at the left."""
    timed = sorted((result for result in results if result.timed), key=lambda r: r.speedup)
    for group, (colour, marker) in GROUPS.items():
        points = [(n + 1, r.speedup) for n, r in enumerate(timed) if _group(r) == group]
        xs, ys = [x for x, _ in points], [y for _, y in points]
        axes.vlines(xs, 1, ys, colors=colour, linewidth=0.7, alpha=0.5)
        axes.scatter(xs, ys, 12, colour, marker=marker, label=f"{group}: {len(points)}", zorder=3)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.axhline(PEER_GOAL, color="grey", linewidth=0.8, linestyle="--")
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}x"))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("cases, worst first")
    threads, failed = results[0].threads, len(results) - len(timed)
    title = f"{threads} thread{'s' * (threads > 1)}: geometric mean {mean_speedup(timed):.1f}x"
    axes.set_title(title + f" ({failed} not timed)" * bool(failed), loc="left")
    axes.legend(loc="upper left", frameon=False)


def chart(machine, results):
    counts = sorted({result.threads for result in results})
    figure = Figure((5.5 * max(len(counts), 1.5), 4.5), dpi=130, layout="constrained")
    panels = figure.subplots(1, len(counts), sharey=True, squeeze=False)[0]
    for axes, threads in zip(panels, counts):
        _draw(axes, [result for result in results if result.threads == threads])
    panels[0].set_ylabel("speed-up over each case's fastest peer")
    goal = (
        f"{PEER_GOAL}x the fastest peer, or within {FLOOR_GOAL}x of the memory floor and no slower"
    )
    figure.supxlabel(f"{machine['cpu']}. The goal: {goal}.", fontsize="small", parse_math=False)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="what --json wrote")
    parser.add_argument("-o", "--output", type=Path, required=True, help="a .png, .svg or .pdf")
    options = parser.parse_args()
    chart(*load(options.results)).savefig(options.output)
