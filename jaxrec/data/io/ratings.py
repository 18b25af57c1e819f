"""Checks on the ratings themselves: a column of them that was left out, and a value far off their scale."""

import itertools
import re
from collections.abc import Callable

import numpy as np

from jaxrec.data.io.notes import Caution
from jaxrec.data.io.roles import WEIGHING, plain_name
from jaxrec.data.io.table import PEEKED_ROWS, Column, Table, listed
from jaxrec.data.io.values import as_text, parse_numbers
from jaxrec.data.team import Team
from jaxrec.errors import UserError

# Leaving out an id, a row number or a count turns no dislike into a like.
_NO_OPINION = re.compile(r"|unnamed\d+|index|rank|.*id|(play|listen)cnt|" + "|".join(WEIGHING["weight"]))
_OPINION = re.compile(r"rating|grade|feedback|score|stars|vote|like|thumb|opinion|sentiment")
_VERDICT = (
    r"[a-f][+-]?|(dis)?liked?|(thumbs.?)?(up|down)|positive|negative|neutral|good|bad|[★☆*]+|[\d.]+ ?(/ ?\d+|stars?)"
)
_MOST_STRAY_VALUES = 3  # at each end of the scale
_FAR = 4  # widths of the scale


def unread_rating_notes(table: Table, found: dict[str, int]) -> list[str]:
    """For a table read with no ratings, a caution if a column that was left out could hold them."""
    unused = [position for position in range(table.width) if position not in found.values()]
    alone = len(unused) == 1 and not found.keys() & WEIGHING.keys()
    likely = [position for position in unused if _could_be_ratings(table, position, alone=alone)]
    if not likely:
        return []
    names = [table.name(position) if table.header else str(position + 1) for position in likely]
    best = max(names, key=lambda name: bool(_OPINION.search(plain_name(name))))
    return [
        Caution(
            f"{table.source} has no column with a usual name for ratings, so every row counts as a like. If they are in"
            f" {listed(names)}, say so with --columns=rating={best}; if there are none, with --columns=rating=_"
        )
    ]


def _could_be_ratings(table: Table, position: int, *, alone: bool) -> bool:
    name = plain_name(table.header[position] if table.header else table.name(position))
    if _NO_OPINION.fullmatch(name):
        return False
    if _OPINION.search(name):
        return True
    cells = table.peek(position) if table.peek else table.read(position)[:PEEKED_ROWS]
    distinct = Column(cells, str).distinct()[1]
    if len(distinct.cells) < 2 and len(cells) < PEEKED_ROWS:  # a longer table may be sorted by rating
        return False
    numbers, gaps = parse_numbers(distinct, ",")
    if (np.isfinite(numbers) | gaps).all():
        return not gaps.all() and bool(alone or np.nanmax(np.abs(numbers)) <= 100)
    return bool(as_text(distinct)[~gaps].str.fullmatch(_VERDICT, case=False).all())


def stray_notes(rating: np.ndarray, where: Callable[[int], str], team: Team) -> list[str]:
    """Names a few values that lie far from all the rest, and refuses them if the rest are plainly on a scale."""
    ends = team.gather([rating.min(), rating.max()])
    if np.ptp(ends) <= 10:
        return []
    values, most = np.unique(rating), _MOST_STRAY_VALUES + 1
    values, rows = np.unique(team.gather(np.r_[values[:most], values[-most:]])), team.total(len(rating))
    for below, above in sorted(itertools.product(range(most), repeat=2), key=sum, reverse=True):
        if not 0 < below + above < len(values):
            continue
        low, high = values[below], values[-1 - above]
        strays = np.r_[values[:below], values[len(values) - above :]]
        if np.maximum(low - strays, strays - high).min() < _FAR * max(high - low, 4):
            continue
        is_stray = (rating < low) | (rating > high)
        count = team.total(np.count_nonzero(is_stray))
        is_code = all(re.fullmatch(r"-?99+", f"{value:.15g}") for value in strays)  # for "no answer"
        if 3 * count > rows or not (is_code or count <= max(2, rows / 100)):
            continue
        first = [f"{where(int(row))}: {rating[row]:.15g}" for row in np.flatnonzero(is_stray)[:1]]
        problem = f"{team.distinct(first)[0]} is far from the other ratings, which run from {low:.15g} to {high:.15g}"
        problem += f" ({count:,} rows are so far out)." if count > 1 else "."
        # Ratings fill the top half of their scale. Counts and prices thin out long before their largest value.
        in_top_half = team.total(np.count_nonzero(~is_stray & (rating > (low + high) / 2)))
        is_scale = in_top_half >= 0.2 * (rows - count)
        advice = "Correct it or remove the row. If it is real, use --keep_outliers."
        if is_scale and (is_code or (rows >= 20 and 3 <= high - low <= 100)):
            raise UserError(f"{problem} {advice}")
        return [Caution(f"{problem} {advice}") if is_scale or is_code else problem]
    return []
