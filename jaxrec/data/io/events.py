"""The `events` setting, which gives a weight to each kind of event: reading it, and spelling it for a message."""

import json
import math
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from jaxrec.data.io.table import cell_text, shown
from jaxrec.data.io.values import LARGEST
from jaxrec.errors import UserError

Events = str | Mapping[Any, float] | None
BLANK = "(blank)"
_EXAMPLE = "as in --events=view=1,cart=3,purchase=10,return=-5"
_SUGGESTED = {
    r"(add(ed)?(to)?)?(cart|basket|wishlist)|fav(ou?rite)?|liked?|saved?": 3,
    r"purchased?|buy|bought|order(ed)?|transaction": 10,
    r"return(ed)?|refund(ed)?|disliked?": -5,
}


def event_key(name: str) -> str:
    """The form in which the names of events are compared."""
    return " ".join(name.casefold().split()) or BLANK


def parse_events(events: Any) -> dict[str, float]:
    """A mapping, or text such as `view=1,cart=3` or a JSON object, as checked names and weights."""
    weights: dict[str, float] = {}
    by_key: dict[str, float] = {}
    for given, value in _pairs(events):
        name = (cell_text(given) or "").strip() or BLANK
        try:
            weight = float(value)
        except TypeError, ValueError, OverflowError:
            weight = math.nan
        if not abs(weight) < LARGEST:
            raise UserError(f"--events gives {shown(name)} the weight {shown(value)}. Give a number, {_EXAMPLE}")
        if by_key.setdefault(event_key(name), weight) != weight:
            raise UserError(f"--events gives {shown(name)} two weights. Letter case does not tell events apart.")
        weights[name] = weight
    return weights


def _pairs(events: Any) -> list[tuple[Any, Any]]:
    pairs: list[tuple[Any, Any]] = []
    if isinstance(events, str) and events.lstrip().startswith("{"):
        try:
            pairs = json.loads(events, object_pairs_hook=list)
        except ValueError, RecursionError:
            raise UserError(f"--events is not valid JSON: {shown(events)}. Or give pairs, {_EXAMPLE}") from None
    elif isinstance(events, str):
        for part in filter(str.strip, events.split(",")):
            name, _, value = part.rpartition("=")
            if not name.strip():
                raise UserError(f"--events has {shown(part.strip())} where a name=weight pair belongs, {_EXAMPLE}")
            pairs.append((name, value))
    elif hasattr(events, "items"):
        pairs = list(events.items())
    if not pairs:
        raise UserError(f"--events takes a weight for each kind of event, {_EXAMPLE}; not {shown(events)}.")
    return pairs


def suggested_flag(keys: Sequence[str]) -> str:
    """An `--events` flag for these events that is safe to paste into a shell."""
    guesses = [(key, _suggested(key)) for key in keys]
    weights = dict(sorted(guesses, key=lambda guess: (guess[1] < 0, guess[1])))
    if all(key.isprintable() and not set(key) & set(",{") for key in keys):
        return "--events=" + shlex.quote(",".join(f"{key}={weight}" for key, weight in weights.items()))
    return "--events=" + shlex.quote(json.dumps(weights))


def _suggested(key: str) -> int:
    letters = re.sub(r"[\W_]+", "", key)
    return next((weight for names, weight in _SUGGESTED.items() if re.fullmatch(names, letters)), 1)
