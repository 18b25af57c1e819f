"""What the numbers in a time column count, and those numbers as seconds since 1970."""

import numpy as np
import pandas as pd

from jaxrec.data.io.notes import Caution
from jaxrec.data.team import ALONE, Team
from jaxrec.errors import UserError

TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
DAY = 86_400
_EPOCH_RANGES = np.outer(list(TICKS.values()), [3e8, 5e9]).ravel()  # 1979 to 2128, in each unit
_SPREADSHEET_1970, _SPREADSHEET_2070 = 25_569, 62_094  # days since the end of 1899


def _ends(numbers: np.ndarray, team: Team) -> tuple[float, float]:
    lows, highs = team.gather([numbers.min(initial=np.inf), numbers.max(initial=-np.inf)]).reshape(-1, 2).T
    return lows.min(), highs.max()


def _digit_dates(numbers: np.ndarray) -> np.ndarray:
    """Numbers such as 20240131 as seconds, and NaN for those that are no date."""
    codes, distinct = pd.factorize(np.where((numbers >= 1e7) & (numbers < 1e8), numbers, 0).astype(np.int64))
    dates = pd.to_datetime(distinct.astype(str), format="%Y%m%d", errors="coerce")
    return np.where(numbers % 1, np.nan, (dates - pd.Timestamp(0)).total_seconds().to_numpy()[codes])


def evident_units(numbers: np.ndarray, team: Team = ALONE) -> list[str]:
    """The units in which the numbers are likely dates, commonest first. Zeros mean "unknown", so do not count."""
    low, high = _ends(numbers, team)
    if low <= 0:
        low, high = _ends(numbers := numbers[numbers != 0], team)
    if low > high:
        return []
    if _SPREADSHEET_1970 <= low <= high < _SPREADSHEET_2070:
        return ["days"]
    if 1950_01_01 <= low <= high <= 2099_12_31:
        return [] if team.total(int(np.isnan(_digit_dates(numbers)).sum())) else ["yyyymmdd"]
    first, last = np.searchsorted(_EPOCH_RANGES, [low, high])
    if first == last:  # odd places are inside a range
        return [list(TICKS)[first // 2]] if first % 2 else []
    counts = team.total(np.bincount(np.searchsorted(_EPOCH_RANGES, numbers[numbers > 0]), minlength=9))
    inside = dict(zip(TICKS, counts[1::2], strict=True))
    units = sorted(filter(inside.__getitem__, inside), key=inside.__getitem__, reverse=True)
    share = 0.9 if units == ["s"] else 0.5  # a counter may well reach a billion, but hardly a trillion
    return units if sum(inside.values()) >= share * counts.sum() else []


def in_seconds(numbers: np.ndarray, unit: str | None, team: Team, *, forced: bool) -> tuple[np.ndarray, str, list[str]]:
    """The numbers as seconds, the unit that they were read in, and notes.

    Unless it is `forced`, `unit` is that of a model's earlier file. It gives way to an evident one, except that a
    count stays a count.
    """
    evident = [] if unit == "count" or (unit and forced) else evident_units(numbers, team)
    chosen, notes = evident[0] if evident else unit or "count", list[str]()
    if chosen == "count":
        return numbers, chosen, notes
    if chosen == "days":
        seconds = np.where(numbers == 0, 0, (numbers - _SPREADSHEET_1970) * DAY)
        if unit != "days":
            notes.append("The times were read as a spreadsheet's days. If they are no dates, use --time_unit=count.")
    elif chosen == "yyyymmdd":
        seconds = np.where(numbers == 0, 0, _digit_dates(numbers))
        if len(bad := team.gather(numbers[np.isnan(seconds)][:1])):
            raise UserError(f"The time {bad[0]:.15g} is not a date like 20240131. Correct it, or set --time_unit.")
    else:
        seconds = numbers if evident == ["s"] else numbers / TICKS[chosen]
        for other in evident[1:]:
            theirs = np.searchsorted(_EPOCH_RANGES, numbers) == 2 * list(TICKS).index(other) + 1
            seconds[theirs] = numbers[theirs] / TICKS[other]
        if len(evident) > 1:
            mixed = f"The times mix units ({', '.join(evident)}), so each was read by its size."
            notes.append(Caution(f"{mixed} To read them all alike, set --time_unit."))
    if evident and (zeros := team.total(np.count_nonzero(numbers == 0))):
        notes.append(f"{zeros:,} times are 0, so those rows count as the oldest.")
    return seconds, chosen, notes
