"""The settings that say how to read a table, shared by every reader."""

import dataclasses
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from jaxrec.data.io.events import parse_events
from jaxrec.errors import UserError

Columns = str | Mapping[str, str | int | None] | Sequence[str | None] | None
TIME_UNITS = ("s", "ms", "us", "ns", "days", "yyyymmdd", "count")
SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " ", "pipe": "|"}


def as_names(names: str | Iterable[str] | None) -> tuple[str, ...]:
    """Distinct names from a list or from text such as "a,b"."""
    listed = names.split(",") if isinstance(names, str) else () if names is None else names
    return tuple(dict.fromkeys(stripped for name in listed if (stripped := str(name).strip())))


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """How to read a table. `jaxrec.load` describes each field but two, which a model sets for its later tables.

    Attributes:
        counts: whether rows have weights in place of ratings, as the third column of a table with no header then has.
            None leaves it to the table.
        context_columns: columns that were context in training, and so hold no weights or events.
    """

    columns: Columns = None
    trust_columns: Columns = None
    item_columns: Columns = None
    encoding: str = "utf-8"
    separator: str | None = None
    header: bool | None = None
    quotes: bool | None = None
    decimal: str | None = None
    date_order: str | None = None
    time_unit: str | None = None
    keep_outliers: bool = False
    sheet: str | None = None
    events: dict[str, float] | None = None
    counts: bool | None = None
    context_columns: Sequence[str] = ()

    @classmethod
    def of(cls, **options: Any) -> Self:
        """Checks the caller's keywords."""
        if unknown := options.keys() - cls.__dataclass_fields__.keys():
            known = ", ".join(cls.__dataclass_fields__)
            raise UserError(f"There is no reading option {min(unknown)!r}. The options are {known}.")
        if options.get("separator") in SEPARATOR_NAMES:
            options["separator"] = SEPARATOR_NAMES[options["separator"]]
        if options.get("events") is not None:
            options["events"] = parse_events(options["events"])
        return cls(**options)

    @property
    def reads_quotes(self) -> bool:
        """Left unsaid, quotes are read, except that a file is refused where they seem to enclose rows."""
        return self.quotes is None or bool(self.quotes)

    def __post_init__(self) -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError, TypeError, ValueError:
            raise UserError(f"--encoding={self.encoding!r} is unknown. Try utf-8, cp1252 or utf-16.") from None
        if self.decimal not in (None, ".", ","):
            raise UserError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise UserError(f"--date_order must be dmy, mdy or ymd, not {self.date_order!r}.")
        if self.time_unit not in (None, *TIME_UNITS):
            raise UserError(f"--time_unit must be one of {', '.join(TIME_UNITS)}, not {self.time_unit!r}.")
        if self.separator is not None and (not self.separator or set(self.separator) & set('"\r\n')):
            raise UserError(f"--separator cannot be {self.separator!r}. Try comma, semicolon, tab, space, pipe or ::.")
