"""What is in a data set."""

import datetime
import html
from typing import Any

import numpy as np
import pandas as pd

from jaxrec.data.keys import pair_keys
from jaxrec.host.terminal import harmless

FEW_ROWS = 5
_MOST_LEVELS = 12


class Summary(dict[str, Any]):
    """Facts about a data set, as plain values ready for JSON. It prints as a table."""

    def _lines(self) -> list[tuple[str, str]]:
        facts = [(key.replace("_", " "), _spelled(value)) for key, value in self.items() if key != "notes"]
        return [(key, harmless(text)) for key, text in facts + [("note", note) for note in self.get("notes", ())]]

    def __repr__(self) -> str:
        width = max((len(key) for key, _ in self._lines()), default=0)
        return "\n".join(f"{key:{width}}  {text}" for key, text in self._lines())

    def _repr_html_(self) -> str:
        row = '<tr><th style="text-align:left">{}</th><td style="text-align:left">{}</td></tr>'
        rows = "".join(row.format(html.escape(key), html.escape(text)) for key, text in self._lines())
        return f'<table class="tex2jax_ignore mathjax_ignore">{rows}</table>'

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        parts = [f"{key}: {_spelled(part)}" for key, part in value.items()]
        return ", ".join(parts[:20]) + f" and {len(parts) - 20:,} more" * (len(parts) > 20)
    if isinstance(value, float):
        return f"{value:,.4g}" if abs(value) < 1000 else f"{value:,.0f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _spread(counts: np.ndarray) -> dict[str, float]:
    counts = counts[counts > 0] if counts.any() else np.zeros(1)
    return {"min": int(counts.min()), "median": float(np.median(counts)), "max": int(counts.max())}


def _moment(seconds: float) -> str | float:
    """A date, unless the number is too small or large to be seconds since 1970."""
    if not 1e8 < seconds < 1e10:
        return float(seconds)
    return f"{datetime.datetime.fromtimestamp(seconds, datetime.UTC):%Y-%m-%d}"


def _kind(column: pd.Series) -> str:
    if isinstance(column.dtype, pd.CategoricalDtype):
        labels = {label.strip() for cell in column.dropna().unique() for label in str(cell).split("|")}
        return f"{len(labels):,} labels"
    return "numeric" if pd.api.types.is_float_dtype(column) else "text"


def summarise(data: Any) -> Summary:
    """Counts, scale, degrees and what loading left out, for a `Dataset`."""
    users, items = int(np.count_nonzero(data.user_counts)), int(np.count_nonzero(data.item_counts))
    facts = Summary(name=data.name, rows=len(data), users=users, items=items)
    if len(data):
        pairs = int(np.count_nonzero(np.diff(np.sort(pair_keys(data.user, data.item))))) + 1
        facts.update(pairs=pairs, task=data.task, density=pairs / (users * items))
        facts.update(rows_per_user=_spread(data.user_counts), rows_per_item=_spread(data.item_counts))
        facts[f"users_with_{FEW_ROWS}_rows_or_fewer"] = users - int(np.count_nonzero(data.user_counts > FEW_ROWS))
        facts.update(_row_facts(data))
    if data.trust is not None:
        truster, trustee, _ = data.trust
        linked = np.zeros(data.user_slots, bool)
        linked[truster] = linked[trustee] = True
        facts.update(trust_links=len(truster), users_with_links=int(linked.sum()))
        facts.update(trust_only_users=int((linked & (data.user_counts == 0)).sum()))
        facts.update(links_per_truster=_spread(np.bincount(truster)), links_per_trustee=_spread(np.bincount(trustee)))
    if data.items is not None:
        facts["item_attributes"] = {name: _kind(column) for name, column in data.items.items()}
        described, rated = data.items.notna().any(axis=1).to_numpy(), data.item_counts[: len(data.item_ids)] > 0
        facts.update(items_without_attributes=int((rated & ~described).sum()), items_without_rows=int((~rated).sum()))
    facts["notes"] = list(data.notes)
    return facts


def _weight_facts(weight: np.ndarray) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "weight": {"min": float(weight.min()), "median": float(np.median(weight)), "max": float(weight.max())},
        "dislikes": int(np.count_nonzero(weight < 0)),
    }
    if ignored := int(np.count_nonzero(weight == 0)):
        facts["rows_with_weight_0"] = ignored
    return facts


def _row_facts(data: Any) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    if data.rating is not None:
        facts["rating"] = {name: float(getattr(data.rating, name)()) for name in ("min", "mean", "max")}
        if len(levels := pd.Series(data.rating).value_counts().sort_index()) <= _MOST_LEVELS:
            facts["rows_per_rating"] = {f"{level:g}": int(count) for level, count in levels.items()}
    if data.weight is not None:
        facts.update(_weight_facts(data.weight))
    if data.events:
        facts["events"] = dict(data.events)
    if data.timestamp is not None:
        facts["time"] = {"first": _moment(data.timestamp.min()), "last": _moment(data.timestamp.max())}
    if data.review is not None:
        facts["reviews"] = int((data.review != "").sum())
    if data.context is not None:
        facts["context"] = {name: _kind(column) for name, column in data.context.items()}
    return facts
