"""A comparison as HTML: a whole page, or a fragment for a notebook. Jinja escapes every value."""

import functools
from typing import Any

import numpy as np
lazy import jinja2

from jaxrec.host.terminal import harmless
from jaxrec.reports import tables
from jaxrec.reports.contents import Contents
lazy from jaxrec.reports import charts


def whole(comparison: Contents) -> str:
    figures = {"time_chart": charts.against_time(comparison), "curve_chart": charts.learning_curves(comparison)}
    return _render(
        "report.html.jinja", comparison, activity=tables.activity(comparison), settings=comparison.settings, **figures
    )


def fragment(comparison: Contents) -> str:
    return _render("summary.html.jinja", comparison)


def _render(template: str, comparison: Contents, **more: Any) -> str:
    panels = [_panel(comparison, "summary", "")]
    if comparison.lists is not None:
        panels.append(_panel(comparison.lists, "lists", comparison.lists.heading))
    values = {"comparison": comparison, "heading": comparison.heading, "panels": panels}
    values |= {name: panels[0][name] for name in ("metric", "summary")}
    return harmless(_environment().get_template(template).render(values | more))


def _panel(comparison: Contents, name: str, subject: str) -> dict[str, Any]:
    """One verdict with its table."""
    return {
        "name": name,
        "subject": subject,
        "verdict": comparison.verdict,
        "metric": tables.title(comparison.metric),
        "direction": "lower" if comparison.lower_is_better else "higher",
        "summary": tables.summary(comparison),
        **_intervals(comparison),
    }


def _intervals(comparison: Contents) -> dict[str, Any]:
    """Each model's difference from the best, and its interval, in percent of the width of the table's plot."""
    ends = comparison.table[["low", "difference", "high"]].fillna(0).to_numpy()
    low, span = ends.min(), np.ptp(ends) or 1
    return {"bars": (4 + 92 * (ends - low) / span).round(2).tolist(), "ends": ends.tolist()}


@functools.cache
def _environment() -> Any:
    loader = jinja2.PackageLoader("jaxrec.reports", "")
    return jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
