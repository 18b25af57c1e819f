"""The report's figures, as SVG to put inside the page."""

import contextlib
import io
import textwrap
import threading
from collections.abc import Iterator
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from jaxrec.host import threads
from jaxrec.host.terminal import harmless
from jaxrec.reports import tables
from jaxrec.reports.contents import Contents

STYLE = {
    "text.parse_math": False,  # a name with dollar signs is a name
    "text.usetex": False,
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#98a2b3",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#eaecf0",
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
}
_COLOURS = {"best": "#0b7a55", "tied": "#2563c9", "worse": "#667085"}
_WIDTH, _PANELS_IN_A_ROW, _MOST_CURVES = 9.6, 3, 10
_DRAWING = threading.RLock()  # Matplotlib has one style for the whole process


@contextlib.contextmanager
def styled(name: str) -> Iterator[None]:
    """`name` keeps the ids inside one figure apart from another's."""
    style: Any = STYLE | {"svg.hashsalt": name}
    # The browser draws the text in its own fonts, so a glyph that Matplotlib's lack does not matter.
    with _DRAWING, mpl.rc_context(style), threads.ignoring_warning("Glyph .* missing"):
        yield


def against_time(comparison: Contents) -> str:
    table, metric = comparison.table, comparison.metric
    seconds, values = table["fit_seconds"].clip(lower=1e-3).to_numpy(), table[metric].to_numpy()
    with styled("time"):
        figure = Figure(figsize=(_WIDTH, max(3.2, 0.22 * len(table))))
        axes = figure.subplots()
        colours = table["verdict"].map(_COLOURS).tolist()
        axes.scatter(seconds, values, c=colours, s=42, zorder=3)
        axes.set(xscale="log", xlabel="seconds to fit", ylabel=tables.title(metric))
        axes.margins(0.08, 0.12)
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g}", minor_formatter=NullFormatter())
        low, high = axes.get_ylim()
        heights = _spread((values - low) / (high - low), 0.2 / figure.get_figheight())
        for label, x, y, height, colour in zip(table["model"], seconds, values, heights, colours, strict=True):
            line = {"arrowstyle": "-", "color": "#d0d5dd", "linewidth": 0.7, "relpos": (0, 0.5), "shrinkB": 4}
            axes.annotate(_short(label), (x, y), (1.03, height), "data", "axes fraction", line, va="center", c=colour)
        return _svg(figure)


def learning_curves(comparison: Contents) -> str:
    """A panel for each model that reports anything by epoch, with a line for each fit. Empty if none does."""
    panels = []
    for label in comparison.table["model"]:
        curves = comparison.curves[comparison.curves["model"] == label].dropna(axis=1, how="all")
        last = curves[curves["stage"] == curves["stage"].iloc[-1]].dropna(axis=1, how="all") if len(curves) else curves
        reported = [name for name in last if name not in ("model", "seed", "fold", "stage", "epoch", "seconds")]
        if reported:
            panels.append((label, last, "validation" if "validation" in reported else reported[0]))
    if not panels:
        return ""
    with styled("curves"):
        rows = -(-len(panels) // _PANELS_IN_A_ROW)
        figure = Figure(figsize=(_WIDTH, 2.3 * rows))
        for number, (label, curves, column) in enumerate(panels, 1):
            axes = figure.add_subplot(rows, _PANELS_IN_A_ROW, number)
            for _, curve in list(curves.groupby(["seed", "fold"]))[:_MOST_CURVES]:
                dots = "." if len(curve) < 12 else None
                axes.plot(curve["epoch"], curve[column], color=_COLOURS["tied"], alpha=0.6, linewidth=1.2, marker=dots)
            axes.set(title=_short(label), xlabel="epoch", ylabel=_short(column.replace("_", " ")))
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        return _svg(figure)


def _spread(heights: np.ndarray, gap: float) -> np.ndarray:
    """The heights moved apart, in order, until each is `gap` from the next, and kept below 1."""
    order, steps = np.argsort(heights), gap * np.arange(len(heights))
    spread = np.empty(len(heights))
    spread[order] = np.minimum(np.maximum.accumulate(heights[order] - steps), 1 - steps[-1]) + steps
    return spread


def _short(label: str) -> str:
    return textwrap.wrap(harmless(label) + " ", 40)[0] + "…" * (len(label) > 40) if label.strip() else ""


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + text.getvalue().partition("<svg")[2]
