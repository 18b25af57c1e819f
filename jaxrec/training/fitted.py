"""A trained model as users see it: ids in, tables out."""

import dataclasses
import numbers
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Self

import jax
import numpy as np
import pandas as pd

from jaxrec.data.dataset import Dataset, Links
from jaxrec.data.ids import as_ids, read_ids
from jaxrec.data.loading import read_links, read_rows
from jaxrec.errors import UserError
from jaxrec.files import PathLike
from jaxrec.models.config import suggest
from jaxrec.models.contract import Query, normal_reach
from jaxrec.training import folding, lookup, saving
from jaxrec.training.scoring import Scorer

_ROWS_IN_A_PAGE = 1 << 20


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    """What `fit` and `restore` return. It never changes; `with_users` makes a new one.

    Attributes:
        config: the settings it was trained with, those chosen on validation rows included.
        user_ids: the users it knows.
        item_ids: the items it knows.
        report: how training went: `seed`, `rows`, `seconds`, `validation`, `stopped_at` and `curve`.
    """

    scorer: Scorer
    config: Any
    user_ids: pd.Index
    item_ids: pd.Index
    feature_names: tuple[str, ...]
    links: Links | None
    folded: np.ndarray
    report: dict[str, Any]

    @property
    def name(self) -> str:
        return self.scorer.model.name

    @property
    def task(self) -> str:
        return self.scorer.config.task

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
            **({} if describe is None else describe(self.scorer.config, jax.device_get(self.scorer.params))),
        }

    def read(self, source: Any, **options: Any) -> tuple[Dataset, Query]:
        """Rows from a table, read with this model's context columns, and the same rows in its indices."""
        scorer = self.scorer
        rows = read_rows(source, context=scorer.coder.fields, numeric=scorer.coder.numeric, **options)
        user = self._find("user", rows.user_ids)[rows.user]
        return rows, Query.of(rows, scorer.coder)._replace(user=user, item=self._find("item", rows.item_ids)[rows.item])

    def predict(self, pairs: Any, *, interval: float = 0.9, **options: Any) -> pd.DataFrame:
        """`user, item, prediction, basis` for each row of a table, in its order.

        A model that knows its uncertainty adds `deviation`, and `lower` and `upper` of the central `interval`.
        `options` are those of `load`, such as `columns` and `encoding`.
        """
        if not 0 < interval < 1:
            raise UserError(f"interval must be between 0 and 1, such as 0.9, not {interval!r}.")
        scorer = self.scorer
        unused = ("rating", "review") if "timestamps" in scorer.model.uses else ("rating", "review", "timestamp")
        rows, query = self.read(pairs, skip=unused, **options)
        prediction = scorer.pairs(query)
        table = {"user": rows.user_ids[rows.user], "item": rows.item_ids[rows.item], "prediction": prediction}
        table["basis"] = self._basis(query.user, query.item)
        if scorer.model.deviation is not None and self.task != "ranking":
            table["deviation"] = scorer.each_pair(scorer.model.deviation, query).astype(np.float64)
            reach = table["deviation"] * (scorer.model.reach or normal_reach)(scorer.config, scorer.params, interval)
            table["lower"], table["upper"] = scorer.clip(prediction - reach), scorer.clip(prediction + reach)
        return pd.DataFrame(table)

    def recommend(self, users: Any = None, top: int = 10, **choices: Any) -> pd.DataFrame:
        """`user, rank, item, score, basis`: each user's `top` unseen items, or as many as are eligible.

        `choices` are `exclude`, `candidates`, `context` and `repeats`, as `recommend_pages` describes them.
        """
        pages = list(self.recommend_pages(users, top, **choices))
        return pages[0] if len(pages) == 1 else pd.concat(pages, ignore_index=True)

    def recommend_pages(
        self,
        users: Any = None,
        top: int = 10,
        *,
        exclude: Any = None,
        candidates: Any = None,
        context: Mapping[str, Any] | None = None,
        repeats: bool = False,
    ) -> Iterator[pd.DataFrame]:
        """Yields `recommend`'s table in pieces, so that memory does not grow with the number of users.

        Args:
            users: one id, several, a DataFrame or a `Path`. The default is every known user.
            top: the longest list.
            exclude: items never to list, given as `users` may be.
            candidates: the only items to list. The default is every training item.
            context: one value for any of the model's context columns.
            repeats: whether a user's own training items may be listed.
        """
        if not isinstance(top, numbers.Integral) or top < 1:
            raise UserError(f"top must be a whole number, 1 or more, not {top!r}.")
        scorer, ids = self.scorer, self.user_ids if users is None else read_ids(users, "user").unique()
        index = np.arange(len(ids)) if users is None else self._find("user", ids)
        allowed = scorer.popularity > 0 if candidates is None else self._item_mask(candidates, "candidates")
        if exclude is not None:
            allowed = allowed & ~self._item_mask(exclude, "exclude")
        situation, k = self._situation(context), max(1, min(int(top), np.count_nonzero(allowed)))
        step = max(1, _ROWS_IN_A_PAGE // k)
        for first in range(0, max(len(ids), 1), step):
            asked = index[first : first + step]
            found = scorer.lists(scorer.ask_for(asked, situation), k, allowed, repeats=repeats)
            row, rank = np.nonzero(found.items >= 0)
            item = found.items[row, rank]
            table = {"user": ids.take(first + row), "rank": rank + 1, "item": self.item_ids.take(item)}
            table |= {"score": scorer.clip(found.scores[row, rank]), "basis": self._basis(asked[row], item)}
            yield pd.DataFrame(table, copy=False)

    def with_users(self, ratings: Any = None, trust: Any = None, **options: Any) -> Self:
        """A model that also knows these users, without retraining. A known user's new rows join their old ones."""
        scorer = self.scorer
        if scorer.model.fold_in is None:
            raise UserError(f"{self.name} cannot fold users in. Train it again with their rows included.")
        if ratings is None and (trust is None or "trust" not in scorer.model.uses):
            raise UserError(
                f"{self.name} needs ratings{' or trust' * ('trust' in scorer.model.uses)} to fold users in."
            )
        if trust is not None and "trust" not in scorer.model.uses:
            warnings.warn(f"{self.name} does not use trust, so only the ratings are folded in.", stacklevel=2)
            trust = None
        rows, coder = None, scorer.coder
        if ratings is not None and not (isinstance(ratings, pd.DataFrame) and ratings.empty):
            rows = read_rows(ratings, context=coder.fields, numeric=coder.numeric, **options)
            if rows.timestamp is not None:
                rows = rows.rows(np.argsort(rows.timestamp, kind="stable"))
        links = None if trust is None else read_links(trust, **options)
        new = folding.fold_in(scorer, self.user_ids, self.item_ids, self.links, rows, links)
        folded = np.union1d(self.folded, new.users)
        return dataclasses.replace(self, scorer=new.scorer, user_ids=new.user_ids, links=new.links, folded=folded)

    def friends(self, user: Any, top: int = 10) -> pd.DataFrame:
        """`rank, friend`: the users that the model found most like `user`."""
        friends = np.asarray(self._table("users", "friends", "finds no friends"))[self._index("user", user)]
        friends = friends[(friends >= 0) & (friends < len(self.user_ids))][:top]
        return pd.DataFrame({"rank": np.arange(len(friends)) + 1, "friend": self.user_ids.take(friends)})

    def similar_items(self, item: Any, top: int = 10) -> pd.DataFrame:
        """`rank, item, similarity`: the training items nearest to `item`, by cosine."""
        scorer, index = self.scorer, self._index("item", item)
        others = np.setdiff1d(np.flatnonzero(scorer.popularity), index)
        if scorer.model.item_similarity is not None:
            cosine = scorer.model.item_similarity(scorer.config, jax.device_get(scorer.params), index)
            others = others[cosine[others] > 0]
        else:
            vectors = np.asarray(self._table("items", "factors", "has no item vectors"))
            lengths = np.linalg.norm(vectors, axis=1)
            cosine = vectors @ vectors[index] / np.maximum(lengths * lengths[index], 1e-30)
        best = others[np.argsort(-cosine[others], kind="stable")[:top]]
        return pd.DataFrame({"rank": np.arange(len(best)) + 1, "item": self.item_ids[best], "similarity": cosine[best]})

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

    def _table(self, side: str, name: str, lack: str) -> Any:
        if name not in self.scorer.params.get(side, {}):
            raise UserError(f"{self.name} {lack}.")
        return self.scorer.params[side][name]

    def _item_mask(self, items: Any, purpose: str) -> np.ndarray:
        ids, mask = read_ids(items, "item"), np.zeros(len(self.scorer.popularity), bool)
        index = lookup.positions(self.item_ids, ids)
        if len(ids) and (index < 0).all():
            warnings.warn(f"The model knows none of the items in {purpose}, such as {ids[0]!r}.", stacklevel=4)
        mask[index[index >= 0]] = True
        return mask

    def _situation(self, context: Mapping[str, Any] | None) -> pd.DataFrame | None:
        if not context:
            return None
        fields = self.scorer.coder.fields
        for name in context:
            if name not in fields:
                raise UserError(f"{self.name} was not trained with a context {name!r}. {suggest(name, fields)}")
        return pd.DataFrame([dict(context)])

    def _basis(self, user: np.ndarray, item: np.ndarray) -> pd.Index:
        scorer = self.scorer
        return lookup.basis(user == scorer.unknown_user, item == scorer.unknown_item, np.isin(user, self.folded))


def restore(path: PathLike) -> Fitted:
    """Opens a file that `Fitted.save` wrote. If it holds your own model, register that first."""
    return Fitted(**saving.restore(path))
