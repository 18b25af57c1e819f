"""Which models `auto` tries, and what each is expected to cost.

Planning from estimates, not from the clock, lets one seed give one result on any machine.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxrec.data.dataset import Dataset
from jaxrec.data.validation import usual_way
from jaxrec.errors import UserError
from jaxrec.models import variants
from jaxrec.models.common import trend
from jaxrec.models.repeat import REPEAT
from jaxrec.models.variants import Variant

_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 60  # of sasrec
_ATTENTION_SHARE = 0.75  # of the time that is left at its turn


class Size(NamedTuple):
    """In millions of rows, and thousands of users and of items."""

    rows: float
    users: float
    items: float


class Candidate(NamedTuple):
    """`seconds` covers validating and refitting, on two CPU cores, with compiling."""

    text: str
    seconds: Callable[[Size], float]
    suits: Callable[[Dataset], bool] = lambda data: True
    label: str | None = None


def _has_context(data: Dataset) -> bool:
    return data.context is not None


def _has_long_runs(data: Dataset) -> bool:
    """Whether most rows are in histories longer than a window, without which windows add nothing."""
    return data.timestamp is not None and bool(np.median(data.user_counts[data.user]) > 20)


def _looks_ahead(data: Dataset) -> bool:
    return usual_way(data) != "random"


def _inverse(thousands: float) -> float:
    return min(thousands, 8.2) ** 3 / 10


def _attention_seconds(size: Size, epochs: int) -> float:
    return 15 + 1.4 * epochs * (0.4 + 10 * size.rows + 0.02 * size.users)


def _attention_within(size: Size, seconds: float) -> Candidate:
    """`sasrec`, with as many epochs as there is time for."""
    affordable = [n for n in range(_FEWEST_EPOCHS, _MOST_EPOCHS + 1) if _attention_seconds(size, n) <= seconds]
    epochs = max(affordable, default=_FEWEST_EPOCHS)
    return Candidate(f"sasrec:epochs={epochs}", lambda size: _attention_seconds(size, epochs), label="sasrec")


_BAYES = Candidate("bayes-mf", lambda size: 15 + 60 * size.rows + 0.3 * (size.users + size.items))
_LONG_CHAIN = Candidate("bayes-mf:epochs=60", lambda size: 3 * _BAYES.seconds(size) - 30, label="bayes-mf")
_NEIGHBOURS = Candidate("item-knn", lambda size: 3 + 20 * size.rows)
_MACHINE = Candidate("cfm", lambda size: 15 + 200 * size.rows, _has_context)
_NEXT_ITEM = Candidate("next-item", lambda size: 8 + 15 * size.rows + size.items, _looks_ahead)
_ATTENTION = Candidate("sasrec", lambda size: _attention_seconds(size, _FEWEST_EPOCHS), _looks_ahead)
_EASE = Candidate("ease", lambda size: 5 + 10 * size.rows + _inverse(min(size.users, size.items)))
_ONE_RANKER = "ials:weight_power=0.5:recency=0:trend=0.5"  # which leaves validation nothing to choose
# Most promising first.
_CANDIDATES = {
    "rating": (_BAYES, _NEIGHBOURS),
    "click": (_BAYES, _MACHINE),
    "ranking": (
        _NEXT_ITEM,
        Candidate("trending", lambda size: 0.5 + size.rows, trend.matters),
        Candidate(
            "ials:reg=auto:confidence=auto:trust_weight=auto",
            lambda s: 8 + 12 * s.rows + 0.3 * (s.users + s.items),
            label="ials",
        ),
        _EASE,
        _ATTENTION,
        Candidate(
            "ease:window=20:trust_weight=0:weight_power=0:recency=0",
            lambda s: 5 + 20 * s.rows + _inverse(s.items),
            _has_long_runs,
            "ease:window=20",
        ),
        Candidate("dae", lambda size: 8 + 0.7 * size.users * size.items),
        Candidate("trust-dae:max_history=128", lambda size: 10 + 14 * size.users, label="trust-dae"),
    ),
}


class Plan(NamedTuple):
    """The models to try in order, the reason for each one that is left out, and the seconds that they should take."""

    variants: list[Variant]
    left_out: dict[str, str]
    seconds: float


def plan(data: Dataset, task: str, budget: float, named: str = "", repeats: bool = False) -> Plan:
    if named:
        entries = [entry for entry in variants.entries(named, task) if entry != "auto"] or ["auto"]
        return Plan([_member(entry) for entry in entries], {}, budget)
    size = Size(len(data) / 1e6, len(data.user_ids) / 1e3, len(data.item_ids) / 1e3)
    suited = [candidate for candidate in _CANDIDATES[task] if candidate.suits(data)]
    if suited[0] is _BAYES and _LONG_CHAIN.seconds(size) <= budget / 3:
        suited[0] = _LONG_CHAIN  # which averages away most of the sampler's own noise
    if task == "ranking" and _looks_ahead(data) and _EASE.seconds(size) > budget / 6:
        # Each recency that `ease` tried would be another large inverse. Validation rows mostly choose this one.
        suited[suited.index(_EASE)] = _EASE._replace(text="ease:recency=0.3", label="ease")
    if task == "ranking" and usual_way(data) == "last":  # the very next item is what the models of order are for
        suited.insert(1, suited.pop(suited.index(_ATTENTION)))
    if (seconds := suited[0].seconds(size)) > budget:
        # One fit with no validation costs half as much.
        name = _ONE_RANKER if task == "ranking" else _BAYES.text if seconds / 2 <= budget else "als"
        reason = f"not tried: comparing any would take over {seconds:.0f} s"
        return Plan([variants.parse(name, name.partition(":")[0])], {"other models": reason}, budget)
    chosen, left_out, left = [], {}, budget
    for candidate in suited:
        candidate = _attention_within(size, _ATTENTION_SHARE * left) if candidate is _ATTENTION else candidate
        variant = variants.parse(candidate.text, candidate.label)
        if (seconds := candidate.seconds(size)) <= left:
            chosen.append(variant)
            left -= seconds
        else:
            left_out[variant.label] = f"not tried: it would take about {seconds:.0f} s, and {left:.0f} s were left"
    # Random validation rows hold no repeat to judge by, unless repeats are asked for.
    if task == "ranking" and data.unmerged is not None and (repeats or _looks_ahead(data)):
        chosen.insert(1, variants.parse(REPEAT))
    return Plan(chosen, left_out, budget - left)


def _member(entry: object) -> Variant:
    variant = variants.parse(str(entry))
    if variant.without or variant.task or variant.model.name == "auto":
        raise UserError(f"auto cannot blend {entry!r}. Name other models, with presets and settings only.")
    return variant
