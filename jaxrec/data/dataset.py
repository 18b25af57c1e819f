"""The one in-memory form of ratings, trust links, reviews, context and item attributes."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from jaxrec.data.log import Log
from jaxrec.data.summary import summarise
from jaxrec.data.team import ALONE, Team
from jaxrec.errors import UserError

_COLUMNS = ("user", "item", "rating", "timestamp", "weight")
_NOT_LEARNT_FROM = ("name", "notes", "warnings", "time_unit", "threshold", "team", "events", "unmerged", "split_by")


class Links(NamedTuple):
    """Directed trust links between user indices: distinct, sorted, with no self-link and positive weights."""

    truster: np.ndarray
    trustee: np.ndarray
    weight: np.ndarray

    def touching(self, users: np.ndarray, *, outgoing: bool = True) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each link from, or else to, one of the sorted `users`: their position, the other end, and its weight."""
        own, other = (self.truster, self.trustee) if outgoing else (self.trustee, self.truster)
        theirs = np.isin(own, users)
        return np.searchsorted(users, own[theirs]), other[theirs], self.weight[theirs]

    def to_frame(self, user_ids: pd.Index) -> pd.DataFrame:
        truster, trustee = user_ids.take(self.truster), user_ids.take(self.trustee)
        return pd.DataFrame({"truster": truster, "trustee": trustee, "weight": self.weight})


class RuledOut(NamedTuple):
    """Rows that a threshold or a negative label rules out. No model learns from them, but they count as seen."""

    user: np.ndarray
    item: np.ndarray
    timestamp: np.ndarray  # zeros where the data has no times

    def rows(self, keep: np.ndarray) -> RuledOut:
        return RuledOut(*(column[keep] for column in self))


def round_up(size: int, steps: int = 4) -> int:
    """The next of `steps` sizes in each doubling, so that similar inputs share one compiled program."""
    unit = max(1, (1 << (max(size, 1).bit_length() - 1)) // steps)
    return max(1, -(-size // unit)) * unit


def slots(count: int) -> int:
    """The length of a table indexed by `count` ids. The spare rows have no data; the last stands for unknown ids."""
    return round_up(max(count + 1, 64), steps=8)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Rows of (user, item), with whatever else is known about them. Made by `jaxrec.load`.

    Attributes:
        user_ids: every user with a row or a link, as sorted text.
        item_ids: every item with a row or attributes, as sorted text.
        user: int32 positions in `user_ids`, one a row. Rows keep the file's order, repeats included.
        item: int32 positions in `item_ids`.
        rating: float64, or None where the data has no ratings.
        timestamp: float64 seconds since 1970 (or the file's own numbers), or None.
        review: text, "" where a row has none, or None.
        context: one categorical or float column for each context field, or None.
        trust: the links, or None.
        items: attributes in the order of `item_ids` (categorical, float or text; missing where unknown), or None.
        ruled_out: the rows that `threshold` took away, or None.
        threshold: the lowest rating that it kept, or None.
        name: what to call the data in reports.
        notes: what loading and filtering left out or changed, as sentences.
        warnings: those of `notes` that may make a result wrong. Loading warns of them, and reports repeat them.
        time_unit: how numbers in the time column were read, so that a model reads later files alike; or None.
        team: the processes that hold the rows between them. Only a model that `shares_rows` sees more than one; then
            `len` and the columns are this process's, while ids, links, `size` and the counts are everyone's.
        weight: float64, how much each row counts, or None. A negative one is a dislike.
        events: the weight that `load` was given for each kind of event, so that a model reads later files alike.
        split_by: "random", "time" or "last", where it is known how rows are held out from these. Validation follows it.
        unmerged: once a model's repeated rows have been added up, the rows as they were. Otherwise None.
    """

    user_ids: pd.Index
    item_ids: pd.Index
    user: np.ndarray
    item: np.ndarray
    rating: np.ndarray | None = None
    timestamp: np.ndarray | None = None
    review: pd.Series | None = None
    context: pd.DataFrame | None = None
    trust: Links | None = None
    items: pd.DataFrame | None = None
    ruled_out: RuledOut | None = None
    threshold: float | None = None
    name: str = "data"
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    time_unit: str | None = None
    team: Team = ALONE
    weight: np.ndarray | None = None
    events: Mapping[str, float] | None = None
    split_by: str | None = None
    unmerged: Dataset | None = None

    def __len__(self) -> int:
        return len(self.user)

    def __repr__(self) -> str:
        counts = {"rows": self.user, "users": self.user_ids, "items": self.item_ids}
        parts = [f"{len(values):,} {noun}" for noun, values in counts.items()]
        if self.trust is not None:
            parts.append(f"{len(self.trust.truster):,} trust links")
        extras = {"ratings": self.rating, "weights": self.weight, "times": self.timestamp, "reviews": self.review}
        extras |= {"context": self.context, "item attributes": self.items}
        parts += [noun for noun, values in extras.items() if values is not None]
        return f"<Dataset {self.name!r}: {', '.join(parts)}>"

    def _repr_html_(self) -> str:
        return summarise(self)._repr_html_()

    @property
    def size(self) -> int:
        """How many rows the whole team holds."""
        return int(self.team.total(len(self)))

    @property
    def user_slots(self) -> int:
        return slots(len(self.user_ids))

    @property
    def item_slots(self) -> int:
        return slots(len(self.item_ids))

    @functools.cached_property
    def user_counts(self) -> np.ndarray:
        """Rows for each of `user_slots` users."""
        return self.team.total(np.bincount(self.user, minlength=self.user_slots))

    @functools.cached_property
    def item_counts(self) -> np.ndarray:
        """Rows for each of `item_slots` items."""
        return self.team.total(np.bincount(self.item, minlength=self.item_slots))

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """The ratings, or 1 for each row where there are none."""
        return np.ones(len(self)) if self.rating is None else self.rating

    @functools.cached_property
    def log(self) -> Log:
        """Each user's rows in order of time, repeats included."""
        rows = self.unmerged or self
        return Log.of(rows.user, rows.item, rows.timestamp, rows.weight)

    @property
    def has_dates(self) -> bool:
        """Whether the times are moments that users share, and not only each user's order."""
        return self.timestamp is not None and self.time_unit != "count"

    @functools.cached_property
    def scale(self) -> tuple[float, float]:
        """The lowest and highest label."""
        ends = self.team.gather(np.array([self.labels.min(), self.labels.max()] if len(self) else [], float))
        return float(ends.min()), float(ends.max())

    @functools.cached_property
    def task(self) -> str:
        """`ranking` with no rating or a constant one, `click` with labels 0/1 or ±1, else `rating`."""
        low, high = self.scale
        if low == high:
            return "ranking"
        binary = high == 1 and low in (0, -1) and self.team.gather(np.isin(self.labels, self.scale).all()).all()
        return "click" if binary else "rating"

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of everything that a model could learn from."""
        digest = hashlib.blake2b(digest_size=16)
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is None or field.name in _NOT_LEARNT_FROM:
                continue
            digest.update(f"{field.name} {len(value)} {getattr(value, 'columns', pd.Index([])).tolist()}".encode())
            if isinstance(value, pd.Index | pd.Series | pd.DataFrame):
                value = pd.util.hash_pandas_object(value, index=False).to_numpy()
            for array in value if isinstance(value, tuple) else [value]:
                digest.update(np.ascontiguousarray(array).data)
        if self.unmerged is not None:
            digest.update(self.unmerged.fingerprint.encode())
        if self.team.size > 1:
            digest = hashlib.blake2b(self.team.gather(np.frombuffer(digest.digest(), np.uint8)).data, digest_size=16)
        return digest.hexdigest()

    def total(self, values: Any) -> Any:
        """Over all the rows, a sum or an array of sums that was taken over this process's."""
        return self.team.total(values)

    def sum_by(self, index: np.ndarray, values: np.ndarray | None, length: int) -> np.ndarray:
        """(length,): over all the rows, the sum of `values` (or the count) for each `index`, such as `data.user`."""
        return self.total(np.bincount(index, values, length).astype(np.float64))

    def largest(self, values: np.ndarray) -> float:
        """Over the team's rows, of one value for each of this process's."""
        return float(self.team.gather(values.max(initial=-np.inf)).max())

    def mean(self, values: np.ndarray) -> float:
        """Over the team's rows, of one value for each of this process's."""
        return float(self.team.total(values.sum(dtype=np.float64)) / self.size)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, such as `data.replace(trust=None)`."""
        return dataclasses.replace(self, **changes)

    def rows(self, keep: np.ndarray) -> Self:
        """The rows that a mask or positions pick. Ids, links and attributes stay, so indices keep their meaning."""
        changes: dict[str, Any] = {"unmerged": None}
        for name in (*_COLUMNS, "review", "context"):
            column = getattr(self, name)
            if column is not None:
                is_array = isinstance(column, np.ndarray)
                changes[name] = column[keep] if is_array else column.iloc[keep].reset_index(drop=True)
        return self.replace(**changes)

    def picked(self, positions: np.ndarray) -> Self:
        """The rows at sorted `positions` among the team's, in every process, with no links or attributes."""
        first = self.team.gather(len(self))[: self.team.index].sum()
        own = positions[(positions >= first) & (positions < first + len(self))] - first
        return self.rows(own).replace(trust=None, items=None, ruled_out=None).whole()

    def whole(self) -> Self:
        """Every process's rows, in each of them, with no reviews."""
        return self if self.team.size == 1 else self.moved(self.team.gather)

    def across_team(self, work: Callable[[Dataset], np.ndarray]) -> np.ndarray:
        """This process's part of `work(rows)`, which needs all the rows and gives one value for each."""
        first = self.team.gather(len(self))[: self.team.index].sum()
        return work(self.replace(unmerged=None).whole())[first : first + len(self)]

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> Self:
        """The rows that `move` brings to this process, given each column. They have no team and no reviews."""

        def field(column: pd.Series) -> Any:
            if pd.api.types.is_float_dtype(column):
                return move(column.to_numpy())
            return pd.Categorical.from_codes(move(column.cat.codes.to_numpy()), dtype=column.dtype)

        known = {name: getattr(self, name) for name in _COLUMNS}
        columns: dict[str, Any] = {name: move(column) for name, column in known.items() if column is not None}
        if self.context is not None:
            columns["context"] = pd.DataFrame({name: field(column) for name, column in self.context.items()})
        return self.replace(team=ALONE, review=None, unmerged=self.unmerged and self.unmerged.moved(move), **columns)

    def compact(self, *, listable: bool = False) -> Self:
        """Drops the ids that nothing mentions, so that no trace of removed rows is left.

        With `listable`, an item that only ruled-out rows mention goes too, since no list could hold it.
        """
        used_users = self.user_counts[: len(self.user_ids)] > 0
        used_items = self.item_counts[: len(self.item_ids)] > 0
        if self.trust is not None:
            used_users[self.trust.truster] = used_users[self.trust.trustee] = True
        if self.items is not None:
            used_items |= self.items.notna().any(axis=1).to_numpy()
        if (ruled_out := self.ruled_out) is not None:
            used_users[ruled_out.user] = True
            used_items[ruled_out.item] |= not listable
            ruled_out = ruled_out.rows(used_items[ruled_out.item])
        if used_users.all() and used_items.all():
            return self
        new_user, new_item = (np.cumsum(used, dtype=np.int32) - 1 for used in (used_users, used_items))
        links = self.trust and Links(new_user[self.trust.truster], new_user[self.trust.trustee], self.trust.weight)
        ruled_out = ruled_out and ruled_out._replace(user=new_user[ruled_out.user], item=new_item[ruled_out.item])
        unmerged = self.unmerged and self.unmerged.replace(ruled_out=self.ruled_out).compact(listable=listable)
        return self.replace(
            unmerged=unmerged,
            user_ids=self.user_ids[used_users],
            item_ids=self.item_ids[used_items],
            user=new_user[self.user],
            item=new_item[self.item],
            trust=links,
            ruled_out=ruled_out,
            items=None if self.items is None else self.items[used_items].reset_index(drop=True),
        )

    def align_users(self, vectors: pd.DataFrame) -> np.ndarray:
        """float32 (user_slots, columns): a frame indexed by user id, in this data's order, with 0 for the rest."""
        return _aligned(vectors, self.user_ids, self.user_slots, "user")

    def align_items(self, vectors: pd.DataFrame) -> np.ndarray:
        """float32 (item_slots, columns): a frame indexed by item id, in this data's order, with 0 for the rest.

        Example:
            >>> data = jaxrec.load({"user": ["ann", "ann"], "item": [7, 30]})
            >>> data.item_ids.tolist(), data.align_items(pd.DataFrame({"size": [1.5]}, index=[7]))[:2].tolist()
            (['30', '7'], [[0.0], [1.5]])
        """
        return _aligned(vectors, self.item_ids, self.item_slots, "item")

    def to_frame(self) -> pd.DataFrame:
        """The rows, with ids as text."""
        frame = pd.DataFrame({"user": self.user_ids[self.user], "item": self.item_ids[self.item]})
        known = {name: getattr(self, name) for name in ("rating", "weight", "timestamp", "review")}
        frame = frame.assign(**{name: column for name, column in known.items() if column is not None})
        return frame if self.context is None else frame.join(self.context)

    def trust_frame(self) -> pd.DataFrame | None:
        """The links as `truster, trustee, weight`, with ids as text."""
        return None if self.trust is None else self.trust.to_frame(self.user_ids)

    def ruled_out_frame(self) -> pd.DataFrame | None:
        """The ruled-out rows as `user, item`, with ids as text."""
        if self.ruled_out is None:
            return None
        return pd.DataFrame({"user": self.user_ids[self.ruled_out.user], "item": self.item_ids[self.ruled_out.item]})

    def item_frame(self) -> pd.DataFrame | None:
        """The attributes, after a column of item ids."""
        return None if self.items is None else pd.concat([pd.Series(self.item_ids, name="item"), self.items], axis=1)


def _aligned(vectors: pd.DataFrame, ids: pd.Index, length: int, role: str) -> np.ndarray:
    given = vectors.index.map(lambda label: str(label).strip().removesuffix(".0"))
    if given.has_duplicates:
        raise UserError(f"The vectors name the {role} {given[given.duplicated()][0]!r} twice.")
    place = given.get_indexer(ids)
    if (place < 0).all():
        raise UserError(f"The vectors' index names no {role} of the data, whose ids look like {ids[0]!r}.")
    table = np.zeros((length, vectors.shape[1]), np.float32)
    table[np.flatnonzero(place >= 0)] = vectors.to_numpy(np.float32)[place[place >= 0]]
    return table
