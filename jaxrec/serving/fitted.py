"""A trained model as users see it: ids in, tables out."""

import dataclasses
import numbers
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
import pandas as pd

from jaxrec.data.dataset import Dataset, Links
from jaxrec.data.io.ids import as_ids, read_ids
from jaxrec.data.io.loading import read_links, read_rows
from jaxrec.data.io.options import ReadOptions
from jaxrec.data.io.table import listed
from jaxrec.errors import UserError
from jaxrec.host.files import PathLike
from jaxrec.models.config import suggest
from jaxrec.models.contract import Params, Query, normal_half_width
from jaxrec.runtime import isolation
from jaxrec.serving import folding, lookup, requests, saving, similarity
from jaxrec.serving.listing import Lists
from jaxrec.serving.reading import Reading
from jaxrec.serving.requests import NamedItems
from jaxrec.serving.scoring import Scorer, each_pair

_ROWS_IN_A_PAGE = 1 << 20


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    """What `fit` and `restore` return. It never changes; `with_users` makes a new one.

    Attributes:
        config: the settings it was trained with, those chosen on validation rows included.
        user_ids: the users it knows.
        item_ids: the items it knows.
        report: how training went: `seed`, `rows`, `seconds`, `validation`, `validated_on`, `stopped_at` and `curve`.
    """

    scorer: Scorer
    config: Any
    user_ids: pd.Index
    item_ids: pd.Index
    feature_names: tuple[str, ...]
    links: Links | None
    folded: np.ndarray
    reading: Reading
    report: dict[str, Any]

    @property
    def name(self) -> str:
        return self.scorer.model.name

    @property
    def task(self) -> str:
        return self.scorer.config.task

    @property
    def params(self) -> Params:
        """What the model learnt, as nested JAX arrays. Row n of a table is that of `user_ids[n]` or `item_ids[n]`."""
        return jax.tree.map(lambda array: array, self.scorer.params)  # new dicts, so that the model cannot be changed

    @property
    def curve(self) -> pd.DataFrame:
        """One row an epoch: its stage, its seconds, what the stage reports, and the validation metric if watched."""
        return pd.DataFrame(self.report["curve"])

    def __repr__(self) -> str:
        return f"<{self.name} for {self.task}: {len(self.user_ids):,} users, {len(self.item_ids):,} items>"

    def _repr_html_(self) -> str:
        return pd.Series(self.describe(), dtype=object).to_frame().to_html(header=False)

    def describe(self) -> dict[str, Any]:
        """The model, its sizes and settings, and what the fit found."""
        describe = self.scorer.model.describe
        return {
            "model": self.name,
            "task": self.task,
            "users": len(self.user_ids),
            "items": len(self.item_ids),
            **dataclasses.asdict(self.config),
            **{f"{stage} stopped at epoch": epoch for stage, epoch in self.report["stopped_at"].items()},
            **{f"validation {metric}": value for metric, value in self.report["validation"].items()},
            **({"validated on": self.report["validated_on"]} if "validated_on" in self.report else {}),
            **({"repeats": True} if self.scorer.repeats else {}),
            **({} if self.reading.threshold is None else {"threshold": self.reading.threshold}),
            **self.report.get("selection", {}),
            **({} if describe is None else describe(self.scorer.config, jax.device_get(self.scorer.params))),
        }

    def read(self, source: Any, context: Sequence[str] = (), **options: Any) -> Dataset:
        """Rows from a table, read as the training table was, with any further `context` columns."""
        coder, options = self.scorer.coder, self.reading.options() | options
        rows = read_rows(source, context=(*coder.fields, *context), numeric=coder.numeric, **options)
        self._warn_of_unseen(rows.context)
        return rows

    def locate(self, rows: Dataset) -> Query:
        """`rows` in this model's indices."""
        user, item = self._find("user", rows.user_ids)[rows.user], self._find("item", rows.item_ids)[rows.item]
        return Query.of(rows, self.scorer.coder)._replace(user=user, item=item)

    @isolation.isolated()
    def predict(self, pairs: Any, *, interval: float = 0.9, **options: Any) -> pd.DataFrame:
        """`user, item, prediction, basis` for each row of a table, in its order.

        A model that knows its uncertainty adds `deviation`, and `lower` and `upper` of the central `interval`.
        `options` are those of `load`, such as `columns` and `encoding`.

        Example:
            >>> rows = {"user": ["ann", "ann", "bob"], "item": ["tea", "jam", "tea"], "rating": [5, 2, 4]}
            >>> model = jaxrec.fit("bias", rows, progress=False)
            >>> model.predict({"user": ["bob", "cy"], "item": ["jam", "jam"]}).basis.tolist()
            ['model', 'unknown-user']
        """
        if not 0 < interval < 1:
            raise UserError(f"interval must be between 0 and 1, such as 0.9, not {interval!r}.")
        scorer = self.scorer
        reads_day = "timestamps" in scorer.model.uses
        unused = ("rating", "review", "weight", *(() if reads_day else ("timestamp",)))
        rows = self.read(pairs, skip=unused, **options)
        query = self.locate(rows)
        prediction = scorer.pairs(query)
        table = {"user": rows.user_ids[rows.user], "item": rows.item_ids[rows.item], "prediction": prediction}
        table["basis"] = self._basis(query.user, query.item, scorer.strangers(query.user))
        if scorer.model.deviation is not None and self.task != "ranking":
            table["deviation"] = each_pair(scorer.model.deviation, scorer.config, scorer.params, query).astype(float)
            half_width = (scorer.model.half_width or normal_half_width)(scorer.config, scorer.params, interval)
            margin = half_width * table["deviation"]
            table["lower"], table["upper"] = scorer.clip(prediction - margin), scorer.clip(prediction + margin)
        return pd.DataFrame(table)

    def recommend(self, users: Any = None, top: int = 10, **choices: Any) -> pd.DataFrame:
        """`user, rank, item, score, basis`: each user's `top` unseen items, or as many as are eligible.

        A model of ratings or clicks lists what the user would both choose and like, and adds its `prediction`.
        `choices` are `exclude`, `candidates`, `context`, `repeats` and `order`, as `recommend_pages` describes them.

        Example:
            >>> rows = {"user": ["ann", "ann", "bob"], "item": ["tea", "jam", "tea"], "rating": [5, 2, 4]}
            >>> model = jaxrec.fit("bias", rows, progress=False)
            >>> model.recommend("bob").item.tolist()
            ['jam']
        """
        pages = list(self.recommend_pages(users, top, **choices))
        return pages[0] if len(pages) == 1 else pd.concat(pages, ignore_index=True)

    @isolation.isolated()
    def recommend_pages(
        self,
        users: Any = None,
        top: int = 10,
        *,
        exclude: Any = None,
        candidates: Any = None,
        context: Mapping[str, Any] | None = None,
        repeats: bool | None = None,
        order: str = "choice",
        **options: Any,
    ) -> Iterator[pd.DataFrame]:
        """Yields `recommend`'s table in pieces, so that memory does not grow with the number of users.

        Args:
            users: one id, several, a DataFrame or a `Path`. The default is every known user.
            top: the longest list.
            exclude: items never to list, given as `users` may be. A table with users and items applies user by user.
            candidates: the only items to list, given as `exclude` may be. The default is every training item.
            context: one value for any of the model's context columns.
            repeats: whether items that a user has a row for may be listed, by default as in `fit`. Ruled-out ones
                never are.
            order: "rating" orders by the predicted rating or click alone.
            **options: those of `load`, for arguments that are files.
        """
        if not isinstance(top, numbers.Integral) or top < 1:
            raise UserError(f"top must be a whole number, 1 or more, not {top!r}.")
        ReadOptions.of(**options)
        scorer, situation = self.scorer.with_repeats(repeats), self._situation(context)
        ids = self.user_ids if users is None else read_ids(users, "user", **options).unique()
        index = np.arange(len(ids)) if users is None else self._find("user", ids)
        allowed, theirs = scorer.popularity > 0, None
        excluded = scorer.unlisted(index)
        if candidates is not None:
            named = NamedItems.read(candidates, self.item_ids, "candidates", **options)
            allowed = named.mask(len(allowed))
            theirs = None if named.users is None else named.by_user(ids, "candidates")
        if exclude is not None:
            named = NamedItems.read(exclude, self.item_ids, "exclude", **options)
            if named.users is None:
                allowed = allowed & ~named.mask(len(allowed))
            else:
                excluded = excluded.plus(named.by_user(ids, "exclude"), np.arange(len(ids)))
        k = max(1, min(int(top), np.count_nonzero(allowed)))
        step = max(1, _ROWS_IN_A_PAGE // k)
        for first in range(0, max(len(ids), 1), step):
            rows = np.arange(first, min(first + step, len(ids)))
            query, struck = scorer.ask_for(index[rows], situation), excluded.of_rows(rows)
            if theirs is None:
                found = scorer.lists(query, k, allowed, struck, order)
            else:
                found = requests.among(scorer, query, theirs.pairs(rows), k, allowed, struck, order)
            yield self._page(ids[rows], query, found, order)

    def _page(self, ids: pd.Index, query: Query, found: Lists, order: str) -> pd.DataFrame:
        row, rank = np.nonzero(found.items >= 0)
        scorer, item = self.scorer, found.items[row, rank]
        table = {"user": ids.take(row), "rank": rank + 1, "item": self.item_ids.take(item)}
        table["score"] = found.scores[row, rank].astype(np.float64)
        table["basis"] = self._basis(query.user[row], item, scorer.strangers(query.user)[row])
        if order == "rating":
            table["score"] = scorer.clip(table["score"] + scorer.offset)
            table["prediction"] = table["score"].copy()
        elif self.task != "ranking":
            table["prediction"] = scorer.pairs(query.rows(row)._replace(item=item))
        return pd.DataFrame(table, copy=False)

    @isolation.isolated()
    def with_users(self, ratings: Any = None, trust: Any = None, **options: Any) -> Self:
        """A model that also knows these users, without retraining. A known user's new rows join their old ones.

        Rows with no times count as the user's newest, in the order given, as those of a live session are.

        Example:
            >>> rows = {"user": ["ann", "ann", "bob"], "item": ["tea", "jam", "tea"], "rating": [5, 2, 4]}
            >>> model = jaxrec.fit("bias", rows, progress=False)
            >>> model.with_users({"user": ["cy"], "item": ["jam"], "rating": [3]}).recommend("cy").item.tolist()
            ['tea']
        """
        scorer = self.scorer
        if scorer.model.fold_in is None:
            raise UserError(f"{self.name} cannot fold users in. Train it again with their rows included.")
        if ratings is None and (trust is None or "trust" not in scorer.model.uses):
            raise UserError(
                f"{self.name} needs ratings{' or trust' * ('trust' in scorer.model.uses)} to fold users in."
            )
        if trust is not None and "trust" not in scorer.model.uses:
            warnings.warn(f"{self.name} does not use trust, so only the ratings are folded in.", stacklevel=3)
            trust = None
        rows = None
        if ratings is not None and not (isinstance(ratings, pd.DataFrame) and ratings.empty):
            rows = self.read(ratings, **options)
            if rows.timestamp is not None:
                rows = rows.rows(np.argsort(rows.timestamp, kind="stable"))
        links = None if trust is None else read_links(trust, **options)
        new = folding.fold_in(scorer, self.user_ids, self.item_ids, self.links, rows, links, self.reading.threshold)
        folded = np.union1d(self.folded, new.users)
        return dataclasses.replace(self, scorer=new.scorer, user_ids=new.user_ids, links=new.links, folded=folded)

    def user_vectors(self) -> pd.DataFrame:
        """A vector for each user, indexed by id. Its product with `item_vectors` is the prediction, before clipping.

        Example:
            >>> model = jaxrec.fit("als", jaxrec.datasets.load("demo"), progress=False)
            >>> product = model.user_vectors().loc["u1"] @ model.item_vectors().loc["i2"]
            >>> bool(np.isclose(product, model.predict({"user": ["u1"], "item": ["i2"]}).prediction[0]))
            True
        """
        base, users, _ = self._vectors()
        table = np.column_stack([users, base + self.scorer.offset])[: len(self.user_ids)]
        return pd.DataFrame(table, self.user_ids.rename("user"))

    def item_vectors(self) -> pd.DataFrame:
        """A vector for each item, indexed by id. The last column is 1, to meet the user's own level."""
        items = self._vectors()[2][: len(self.item_ids)]
        return pd.DataFrame(np.column_stack([items, np.ones(len(items))]), self.item_ids.rename("item"))

    @isolation.isolated()
    def _vectors(self) -> list[np.ndarray]:
        model, config, params = self.scorer.trained
        if model.vectors is None:
            raise UserError(f"{self.name} does not declare its score as a product of `vectors`. See its `params`.")
        return [np.asarray(part, np.float64) for part in model.vectors(config, params)]

    def friends(self, user: Any, top: int = 10) -> pd.DataFrame:
        """`rank, friend`: the users that the model found most like `user`."""
        if (table := self.scorer.trained.table("users", "friends")) is None:
            raise UserError(f"{self.name} finds no friends.")
        friends = np.asarray(table)[self._index("user", user)]
        friends = friends[(friends >= 0) & (friends < len(self.user_ids))][:top]
        return pd.DataFrame({"rank": np.arange(len(friends)) + 1, "friend": self.user_ids.take(friends)})

    @isolation.isolated()
    def similar_items(self, item: Any, top: int = 10) -> pd.DataFrame:
        """`rank, item, similarity`: the training items most like `item`; none if the model learnt nothing of it.

        Example:
            >>> jaxrec.fit("als", jaxrec.datasets.load("demo"), progress=False).similar_items("i1", top=3).shape
            (3, 3)
        """
        values = similarity.to_item(self.scorer, self._index("item", item), self.report["rows"])
        best = np.argsort(-values, kind="stable")[: min(top, np.count_nonzero(values > 0))]
        return pd.DataFrame({"rank": np.arange(len(best)) + 1, "item": self.item_ids[best], "similarity": values[best]})

    @isolation.isolated()
    def explain(self, user: Any, item: Any) -> pd.DataFrame:
        """`part, id, weight`: what counted towards the score of one pair, heaviest first within each part."""
        scorer = self.scorer
        if scorer.model.explain is None:
            raise UserError(f"{self.name} has no attention weights to explain a score with.")
        parts = scorer.model.explain(scorer.config, scorer.params, self._index("user", user), self._index("item", item))

        def names(kind: str | tuple[str, ...]) -> pd.Index:
            return (
                self._known(kind)[0] if isinstance(kind, str) else pd.Index([*kind, *self.feature_names], dtype="str")
            )

        tables = [
            pd.DataFrame({"part": part, "id": names(kind).take(np.asarray(index)), "weight": np.asarray(weight)})
            for part, (kind, index, weight) in parts.items()
        ]
        return pd.concat([table.sort_values("weight", ascending=False) for table in tables], ignore_index=True)

    def save(self, path: PathLike) -> None:
        """Writes one file that `restore` opens anywhere. A failure leaves any earlier file as it was."""
        saving.save(path, **{field.name: getattr(self, field.name) for field in dataclasses.fields(self)})

    def _known(self, kind: str) -> tuple[pd.Index, int]:
        scorer = self.scorer
        return (self.user_ids, scorer.unknown_user) if kind == "user" else (self.item_ids, scorer.unknown_item)

    def _find(self, kind: str, ids: pd.Index) -> np.ndarray:
        known, unknown = self._known(kind)
        index = lookup.positions(known, ids, unknown)
        lookup.warn_if_none_known(kind, ids, index == unknown, known)
        return index

    def _index(self, kind: str, one_id: Any) -> int:
        ids = as_ids([one_id])
        if (index := int(lookup.positions(self._known(kind)[0], ids)[0])) < 0:
            raise UserError(f"The model does not know the {kind} {ids[0]!r}.")
        return index

    def _warn_of_unseen(self, context: pd.DataFrame | None) -> None:
        for name, values in self.scorer.coder.unseen(context).items():
            known = listed(self.scorer.coder.labels[name], 6)
            message = f"The model never saw {listed(values, 6)} as {name}, so it counts as unknown. It knows {known}."
            warnings.warn(message, stacklevel=6)

    def _situation(self, context: Mapping[str, Any] | None) -> pd.DataFrame | None:
        if not context:
            return None
        fields = self.scorer.coder.fields
        for name in context:
            if name not in fields:
                raise UserError(f"{self.name} was not trained with a context {name!r}. {suggest(name, fields)}")
        self._warn_of_unseen(situation := pd.DataFrame([dict(context)]))
        return situation

    def _basis(self, user: np.ndarray, item: np.ndarray, stranger: np.ndarray) -> pd.Index:
        scorer = self.scorer
        return lookup.basis(
            stranger, scorer.blank_items(item), np.isin(user, self.folded), scorer.popularity[item] == 0
        )


@isolation.isolated()
def restore(path: PathLike) -> Fitted:
    """Opens a file that `Fitted.save` wrote. If it holds your own model, register that first.

    Example:
        >>> rows = {"user": ["ann", "ann", "bob"], "item": ["tea", "jam", "tea"], "rating": [5, 2, 4]}
        >>> model = jaxrec.fit("bias", rows, progress=False)
        >>> model.save("model.jaxrec")
        >>> jaxrec.restore("model.jaxrec")
        <bias for rating: 2 users, 2 items>
    """
    return Fitted(**saving.restore(path))
