"""Which column of a table is the user, the item, the rating and so on."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from jaxrec.data.io.notes import Caution
from jaxrec.data.io.options import Columns, ReadOptions
from jaxrec.data.io.table import Table, listed, shown
from jaxrec.data.team import ALONE, Team
from jaxrec.errors import UserError


def _names(nouns: str, others: str) -> list[str]:
    """Usual names in order of preference, spelled as `plain_name` leaves them. A noun may end in "id" or "s"."""
    return [noun + suffix for noun in nouns.split() for suffix in ("id", "", "ids", "s")] + others.split()


_USER = ["user", *_names("user reviewer customer member visitor client", "uid username accountid")]
_ITEM = ["item", *_names("item movie product book artist song track app business game anime film article video", "")]
_ITEM += _names("", "iid asin parentasin isbn sku")
_RATING = _names("", "rating ratings overall stars starrating score bookrating userrating rate label click clicked")
_TIME = _names("", "timestamp unixreviewtime time datetime date ts createdat ratedat reviewtime reviewdate ratingdate")
_TIME += _names("", "eventtime eventtimestamp eventdate")
_REVIEW = _names("", "review reviewtext reviewbody reviews text comment comments")
_AMOUNT = _names("", "weight weights count counts cnt plays playcount playcounts numplays listens listencount")
_AMOUNT += _names("", "quantity qty viewcount clickcount purchasecount eventcount eventstrength")
_EVENT = _names("", "event eventtype eventname action actiontype behavior behaviour behaviortype behaviourtype")
_EVENT += _names("", "interaction interactiontype activitytype")
_TRUSTER = _names("truster trustor source follower", "src from fromuser fromid user1 usera") + _USER
_TRUSTEE = _names("trustee target followee friend trusteduser", "dst to touser toid user2 userb trusted followed")
_WEIGHT = _names("", "weight trust trustvalue trustrating strength sign value score rating")


class Kind(NamedTuple):
    """A kind of table: its roles in positional order, their usual names, and the setting that overrides them."""

    noun: str
    roles: dict[str, list[str]]
    required: int
    setting: str | None


RATINGS = Kind(
    "ratings", {"user": _USER, "item": _ITEM, "rating": _RATING, "timestamp": _TIME, "review": _REVIEW}, 2, "columns"
)
TRUST = Kind("trust", {"truster": _TRUSTER, "trustee": _TRUSTEE, "weight": _WEIGHT}, 2, "trust_columns")
ITEMS = Kind("items", {"item": [*_ITEM, "id"]}, 1, "item_columns")
ID_LISTS = {
    "user": Kind("users", {"user": [*_USER, "id"]}, 1, None),
    "item": Kind("items", {"item": [*_ITEM, "id"]}, 1, None),
}
ITEMS_BY_USER = Kind("items", {"item": [*_ITEM, "id"], "user": _USER}, 1, None)
# Further roles in the ratings table. They have no place in the order of a table with no header, and may be context.
WEIGHING = {"weight": _AMOUNT, "event": _EVENT}
ROLES = {*RATINGS.roles, *TRUST.roles, *WEIGHING}
SKIPPED = ("", "_", "-")


@functools.lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """A header cell without case, spaces, punctuation or a RecBole type such as `:token`."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]+", "", name.strip().casefold())


def _is_id_name(name: str) -> bool:
    return name.endswith(("id", "ids", "asin", "isbn", "sku"))


def _parse(columns: Columns, flag: str) -> tuple[dict[str, Any], list[str] | None]:
    """A `columns` setting as (role to column, names by position). One of the two is empty."""
    if columns is None:
        return {}, None
    if not isinstance(columns, Mapping):
        parts = [str(part or "").strip() for part in (columns.split(",") if isinstance(columns, str) else columns)]
        pairs = [re.split("=" if "=" in part else ":", part, maxsplit=1) for part in parts]
        if all(len(pair) == 1 for pair in pairs):
            return {}, parts
        if any(len(pair) == 1 for pair in pairs):
            raise UserError(f"{flag} takes either role=column pairs or a name for each column, not a mix.")
        columns = {role.strip(): name.strip() for role, name in pairs}
    mapped = {}
    for key, value in columns.items():
        is_renaming = key not in ROLES or (key == "event" and value in RATINGS.roles)  # the way round that pandas has
        role, name = (value, key) if is_renaming else (key, value)
        if role not in ROLES:
            raise UserError(f"{flag} names {shown(key)}, which is not one of {', '.join(sorted(ROLES))}.")
        mapped[role] = name
    return mapped, None


@dataclasses.dataclass(frozen=True)
class Wanted:
    """What the caller is looking for in a table.

    Attributes:
        mapped: the column that the caller named for a role: a name, a position from 1, or None for no column.
        names: the caller's name for every column, in order, or None.
        extra: context columns.
        strict: whether an extra or mapped column that is absent is a mistake.
        team: of a Parquet table, only this process's share is read.
        shared: plain names of the columns that could be the item in the table that this one is joined to.
    """

    kind: Kind
    options: ReadOptions
    mapped: dict[str, Any]
    names: list[str] | None
    extra: tuple[str, ...]
    strict: bool
    team: Team = ALONE
    shared: tuple[str, ...] = ()

    @classmethod
    def of(cls, kind: Kind, options: ReadOptions, extra: tuple[str, ...] = (), strict: bool = False) -> Self:
        mapped, names = _parse(options.columns, "--columns")
        if kind is not RATINGS:
            own, names = _parse(getattr(options, kind.setting) if kind.setting else None, f"--{kind.setting}")
            mapped = mapped | own
        roles = {*kind.roles, *(WEIGHING if kind is RATINGS else ())}
        mapped = {role: name for role, name in mapped.items() if role in roles}
        return cls(kind, options, mapped, names, extra, strict)

    def unmapped(self, role: str) -> Self:
        """The same, as if the caller had named no column for `role`."""
        return dataclasses.replace(self, mapped={key: name for key, name in self.mapped.items() if key != role})

    def is_left_out(self, role: str) -> bool:
        return self.mapped.get(role, role) in (None, *SKIPPED)

    def named_position(self, table: Table, role: str) -> int | None:
        """Where the table has the column that the caller named for `role`, if it does."""
        if role not in self.mapped or self.is_left_out(role):
            return None
        header = self.header(table) or []
        return self._find(table, header, [plain_name(name) for name in header], self.mapped[role])

    @property
    def flag(self) -> str:
        return f"--{self.kind.setting or 'columns'}"

    def recognised(self, cells: Sequence[str]) -> int:
        """How many of the wanted columns these cells would name if they were the header."""
        found = {plain_name(cell) for cell in cells if len(cell) < 200} - {""}
        given = [*self.mapped.values(), *self.extra, *(self.names or ())]
        own = {plain_name(name) for name in given if isinstance(name, str) and not name.isdigit()}
        usual = [found.intersection(names) for names in self.kind.roles.values()]
        return len((found & own).union(*usual))

    def locate(self, table: Table) -> dict[str, int]:
        """The position of each role and context column that the table has."""
        header = self.header(table)
        if header is None:
            return self._by_position(table)
        plain = [plain_name(name) for name in header]
        found: dict[str, int] = {}
        for role, name in [*self.mapped.items(), *zip(self.extra, self.extra, strict=True)]:
            if name is None or name in SKIPPED:
                continue
            if (position := self._find(table, header, plain, name)) is not None:
                found[role] = position
            elif self.strict:
                raise UserError(f"{table.source} has no column {shown(name)}. Its columns are {listed(header)}.")
        for role, usual in self.kind.roles.items():
            if role not in found and not self.is_left_out(role):
                free = {name for position, name in enumerate(plain) if position not in found.values()}
                if names := [name for name in dict.fromkeys(usual) if name in free]:
                    if role in ID_LISTS and len(names := self._likeliest(role, names)) > 1:
                        rivals = [header[plain.index(name)] for name in names]
                        raise UserError(
                            f"{table.source} has {len(rivals)} columns that could be the {role}: {listed(rivals)}. "
                            f"Choose one with {self.flag}={role}=NAME."
                        )
                    name = names[0]
                    found[role] = self._only(table, [p for p, other in enumerate(plain) if other == name], name)
        if self.kind is RATINGS:
            found |= self._weighing(plain, found)
        if self.kind.setting is None and table.width == 1 and not found and not self._is_other_role(plain[0]):
            found = {next(iter(self.kind.roles)): 0}
        return self._checked(table, found, f"Its columns are {listed(header)}.")

    def _weighing(self, plain: list[str], found: dict[str, int]) -> dict[str, int]:
        """The weight and event columns that their names alone point to."""
        context = {plain_name(name) for name in (*self.extra, *self.options.context_columns)}
        free = {name: p for p, name in enumerate(plain) if p not in found.values() and plain.count(name) == 1}
        # Beside ratings, a `count` or an `action` is more likely some other fact about the row.
        is_rated, more = "rating" in found or self.options.counts is False, {}
        for role, usual in WEIGHING.items():
            is_expected = not is_rated or (role == "event" and self.options.events is not None)
            names = [name for name in (usual if is_expected else [role]) if name in free and name not in context]
            if names and role not in (*found, *context) and not self.is_left_out(role):
                more[role] = free[names[0]]
        return more

    def _likeliest(self, role: str, names: list[str]) -> list[str]:
        """Those of the plain `names` that have an equal claim to be the user or the item."""
        shared = [name for name in names if name in self.shared and role == "item"]
        if shared and self.kind is ITEMS:
            return shared
        if outright := [name for name in names if name in (role, f"{role}id")]:
            return outright[:1]
        best = [name for name in names if _is_id_name(name) and (name != "id" or self.kind is ITEMS)]
        if best == ["artistid"]:  # beside a song's name, it may be only a fact about the song
            best += [name for name in names if name in ("song", "track")]
        best = best or [name for name in names if not name.endswith("s")] or names
        # A shared key only breaks a tie, so a later file that is read alone is refused, not read by another column.
        return [name for name in best if name in shared] or best

    def item_names(self, table: Table) -> tuple[str, ...]:
        """The plain names of the columns that could be the item."""
        header = self.header(table) or []
        plain, given = [plain_name(name) for name in header], self.mapped.get("item")
        if given is not None and header and (position := self._find(table, header, plain, given)) is not None:
            return (plain[position],)
        return tuple(name for name in plain if name in self.kind.roles["item"])

    def header(self, table: Table) -> list[str] | None:
        """The caller's names for the columns if there are any, else the table's own."""
        if self.names is None:
            return table.header
        if len(self.names) > table.width and self.strict:
            raise UserError(f"{self.flag} names {len(self.names)} columns, but {table.source} has {table.width}.")
        if not self.strict and len(self.names) != table.width and self.recognised(table.header or ()) >= 2:
            return table.header  # the names were meant for a table of another shape
        return [*self.names, *[""] * table.width][: table.width]

    @staticmethod
    def _is_other_role(name: str) -> bool:
        return name in _USER or name in _ITEM

    def _find(self, table: Table, header: list[str], plain: list[str], name: str | int) -> int | None:
        exact = [p for p, other in enumerate(header) if other == str(name)]
        close = exact or [p for p, other in enumerate(plain) if other and other == plain_name(str(name))]
        if close:
            return self._only(table, close, name)
        return int(name) - 1 if str(name).isdecimal() and 1 <= int(name) <= table.width else None

    def _only(self, table: Table, positions: list[int], name: str | int) -> int:
        if len(positions) > 1:
            raise UserError(
                f"{table.source} has {len(positions)} columns called {shown(name)}. "
                f"Rename one, or choose by position with {self.flag}=ROLE={positions[0] + 1}."
            )
        return positions[0]

    def _by_position(self, table: Table) -> dict[str, int]:
        roles = list(self.kind.roles)
        given = {role: str(name) for role, name in self.mapped.items() if name is not None and name not in SKIPPED}
        numbered = {role: int(name) - 1 for role, name in given.items() if name.isdecimal()}
        unnamed = [*self.extra, *(name for name in given.values() if not name.isdecimal())] if self.strict else []
        if unnamed or (not numbered and len(roles) > 1 and self._has_other_columns(table)):
            reason = f"so {shown(unnamed[0])} cannot be found" if unnamed else f"and {table.width} columns"
            raise UserError(
                f"{table.source} has no header, {reason}. "
                f"Name its columns in order, with _ for those to skip: {self.flag}={','.join(roles[:2])},_,{roles[2]}"
            )
        if outside := [role for role, position in numbered.items() if not 0 <= position < table.width]:
            raise UserError(f"{self.flag}: {outside[0]} must be a position from 1 to {table.width} in {table.source}.")
        usual = roles[: self.kind.required] if numbered else roles
        if self.kind is RATINGS and self.options.counts and "rating" not in self.mapped:
            usual = ["weight" if role == "rating" else role for role in usual]
        found = {role: p for p, role in enumerate(usual[: table.width]) if not self.is_left_out(role)}
        return self._checked(table, found | numbered, f"It has {table.width} column(s), split by --separator.")

    def _has_other_columns(self, table: Table) -> bool:
        """Whether a table with no header cannot be in the usual order: it is too wide, or has numbers for reviews."""
        if self.kind is RATINGS and table.width == len(RATINGS.roles):
            return all(re.fullmatch(r"[-\d.,: ]+", str(cell)) for cell in table.read(table.width - 1)[:20].to_pylist())
        return table.width > len(self.kind.roles)

    def _checked(self, table: Table, found: dict[str, int], detail: str) -> dict[str, int]:
        for role in list(self.kind.roles)[: self.kind.required]:
            if role not in found:
                raise UserError(f"{table.source} has no {role} column. {detail} Name it with {self.flag}={role}=NAME.")
        if len(set(found.values())) < len(found):
            twice = [role for role, position in found.items() if list(found.values()).count(position) > 1]
            raise UserError(f"One column of {table.source} cannot be both {shown(twice[0])} and {shown(twice[1])}.")
        return found

    def notes(self, table: Table, found: dict[str, int]) -> list[str]:
        """What the caller should know about how the table was read."""
        notes = list(table.notes)
        if table.header is None and self.names is None and table.length:
            order = ", ".join(sorted(found, key=found.__getitem__))
            notes.append(f"{table.source} has no header, so its columns were read as {order}.")
        if unused := [table.name(position) for position in range(table.width) if position not in found.values()]:
            notes.append(f"{table.source} has columns that were left out: {listed(unused)}.")
        return notes + self.rival_notes(table, found)

    def rival_notes(self, table: Table, found: dict[str, int]) -> list[str]:
        """Says which column was taken for the user or the item, where another column of ids could have been."""
        header, notes = self.header(table) or [], list[str]()
        unused = {plain_name(name): name for position, name in enumerate(header) if position not in found.values()}
        for role in ID_LISTS:
            if not header or role not in found or plain_name(str(self.mapped.get(role))) in map(plain_name, header):
                continue
            taken, usual = header[found[role]], RATINGS.roles[role]
            is_shared = role == "item" and plain_name(taken) in self.shared
            # Beside a column called just `item`, only the other table's key is a rival.
            rivals = [name for name in usual if _is_id_name(name) and plain_name(taken) != role]
            rivals += self.shared if role == "item" and not is_shared else ()
            if others := [unused[name] for name in dict.fromkeys(rivals) if name in unused and name in usual]:
                choice = f"{table.source}: the {role} was read from {shown(taken)}, not {listed(others)}"
                advice = f"{self.flag}={role}={taken}"
                if is_shared:
                    notes.append(f"{choice}, since the items table has it too. In other files, say so with {advice}")
                elif not str(self.mapped.get(role)).isdecimal():
                    notes.append(Caution(f"{choice}. Confirm that with {advice}, or name the other."))
        return notes

    def other_time(self, table: Table, found: dict[str, int]) -> int | None:
        """A second column with a usual name for the time, unless the caller chose the first."""
        if "timestamp" in self.mapped:
            return None
        unused = {plain_name(name): p for p, name in enumerate(self.header(table) or ()) if p not in found.values()}
        return next((unused[name] for name in _TIME if name in unused), None)
