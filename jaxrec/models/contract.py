"""What a model is: a frozen config, ordered stages and pure scoring functions.

The library supplies the loop, ids, validation, checkpoints, saving and top-k. A model sees only indices. Tables
over users have `data.user_slots` rows and tables over items `data.item_slots`: more than there are ids, so that
similar data sets share compiled code. The spare rows have no data, and the last one is scored for unknown ids, so
a model needs no rule for them beyond giving an id with no data a sensible score.

`params`, the last stage's export, is a nested dict of numeric arrays, and is all that is saved. Three places in it
have a meaning:

- `params["users"]`: a dict of every array whose first axis is users. `with_users` grows and updates these.
- `params["users"]["friends"]`: int32 (users, n), nearest first and -1 for none, serves `model.friends`.
- `params["items"]["factors"]`: (items, k) serves `model.similar_items`, by cosine shrunk for items with few rows.
"""

import dataclasses
import statistics
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxrec.data.dataset import Dataset, Links, slots
from jaxrec.data.features import ContextCoder, item_features
from jaxrec.data.log import Log
from jaxrec.errors import UserError
from jaxrec.models.config import Range, Settings, configure, suggest

Params = dict[str, Any]
Info = dict[str, jax.Array]
TASKS = ("rating", "click", "ranking")
# The inputs that a model may use, and the field of `Dataset` that holds each.
INPUTS = {"trust": "trust", "reviews": "review", "items": "items", "context": "context", "timestamps": "timestamp"}
INPUTS |= {"weights": "weight"}
NO_DAY = np.iinfo(np.int32).min


class Sizes(NamedTuple):
    """How many rows `init` gives each table: one for each id or value, and a few spare, the last for unknown ones."""

    users: int
    items: int
    attributes: int = 0
    context: int = 0

    @classmethod
    def of(cls, data: Dataset) -> Sizes:
        attributes, context = len(item_features(data).names), ContextCoder.fit(data).size
        return cls(data.user_slots, data.item_slots, attributes and slots(attributes), context and slots(context))


class Parts(NamedTuple):
    """The functions of a model that a variant may swap; None for those that it lacks. Its stages and scoring functions
    find them in `config.parts`.

    Attributes:
        init: `(key, config, sizes) -> params`.
        score: `(params, config, batch) -> scores`.
        loss: `(params, config, batch, key) -> scalar`: the whole objective, penalties included.
        optimizer: `(config) -> optax.GradientTransformation`.
        confidence: each rating's weight in the loss, with the arguments that the model's own takes.
        equations: a paper's other functions, as (name, function). Its module calls each through `chosen`.
    """

    init: Callable[..., Any] | None = None
    score: Callable[..., Any] | None = None
    loss: Callable[..., Any] | None = None
    optimizer: Callable[..., Any] | None = None
    confidence: Callable[..., Any] | None = None
    equations: tuple[tuple[str, Callable[..., Any]], ...] = ()

    def functions(self) -> dict[str, Callable[..., Any]]:
        return {name: part for name, part in self._asdict().items() if callable(part)} | dict(self.equations)

    def swapping(self, **functions: Callable[..., Any]) -> Parts:
        equations = tuple((name, functions.pop(name, own)) for name, own in self.equations)
        return self._replace(equations=equations, **functions)


def by_name(*equations: Callable[..., Any]) -> tuple[tuple[str, Callable[..., Any]], ...]:
    return tuple((equation.__name__, equation) for equation in equations)


def chosen(config: Any, equation: Callable[..., Any]) -> Callable[..., Any]:
    """`equation`, or the function that a variant has put in its place. A plain config has no variant."""
    parts = getattr(config, "parts", None)
    return equation if parts is None else dict(parts.equations).get(equation.__name__, equation)


class Query(NamedTuple):
    """What to score, for n rows. `score_items` ignores `item`.

    Attributes:
        user: int32 (n,).
        item: int32 (n,).
        day: int32 (n,), days since 1970, or `NO_DAY`.
        context_index: int32 (n, C), as `ContextCoder.fit(data)` encodes the training context.
        context_value: float32 (n, C).
    """

    user: Any
    item: Any
    day: Any
    context_index: Any
    context_value: Any

    @classmethod
    def of(cls, data: Dataset, coder: ContextCoder) -> Query:
        """The rows of `data`."""
        day = np.broadcast_to(np.int32(NO_DAY), len(data))
        if data.timestamp is not None:
            days = np.clip(np.floor(data.timestamp / 86_400), -(2**30), 2**30)
            day = np.where(np.isnan(days), NO_DAY, days).astype(np.int32)
        return cls(data.user, data.item, day, *coder.encode(data.context, len(data)))

    def rows(self, keep: Any) -> Query:
        return Query(*(field[keep] for field in self))


class Newcomers(NamedTuple):
    """Everything known about the users being folded in, old rows included, as NumPy arrays.

    Attributes:
        users: their n indices, sorted.
        owner: for each row, its user's position in `users`, sorted.
        rows: their rows on items that the model knows.
        rating: each row's rating, or 1.
        links: every link from or to one of them.
        log: the same rows in order of time with their repeats, and with each user as a position in `users`.
        weight: each row's weight, with its repeats added up.
        lag: each row's place from its user's newest, as `jaxrec.data.log.lags` counts it.
    """

    users: np.ndarray
    owner: np.ndarray
    rows: Query
    rating: np.ndarray
    links: Links
    log: Log
    weight: np.ndarray
    lag: np.ndarray


class Refit(NamedTuple):
    """What `fold_in` gives where it changes more than users' own rows.

    Attributes:
        users: new rows for entries of `params["users"]`.
        shared: replacements for other arrays, nested as in `params`.
    """

    users: Mapping[str, Any]
    shared: Params

    @classmethod
    def of(cls, found: Mapping[str, Any] | Refit) -> Refit:
        return found if isinstance(found, Refit) else cls(found, {})


@dataclasses.dataclass(frozen=True, eq=False)
class Stage:
    """One part of training. With only `prepare`, it is a closed-form step whose result is what `prepare` returns.

    Attributes:
        name: shown in progress, and the key of this stage's export in later stages' `earlier`.
        prepare: `(config, data, earlier) -> inputs`, on the host. `inputs` is a pytree, moved to the device once.
        init: `(config, inputs, key) -> state`, jitted.
        step: `(config, inputs, state, key) -> (state, info)`: one epoch, jitted. `info` is a dict of scalars.
        export: `(config, inputs, state) -> result`, jitted. The default is the state itself.
        epochs: the config field that counts this stage's steps. Its name ends in "epochs".
        reads: the config fields this stage sees, or None for all. A search reruns a stage only if one of these,
            or an earlier stage, changed.
        stops_early: whether the export can be scored as `params`, so that validation rows choose the last epoch.
            The config then has `patience`, the epochs to wait for a better score; 0 runs them all.
        threaded: on one CPU device, call `step` without `jit`, so that `solve_rows` can use every core. The rest of
            such a step should be a few jitted helpers.
        refit_share: for a last stage that stops early. The fit on every row then finds the params that validation
            rows chose in `earlier["trial"]`, to start from, and runs only this share of the epochs that they chose.
    """

    name: str
    prepare: Callable[[Settings, Dataset, Mapping[str, Any]], Any]
    init: Callable[[Settings, Any, jax.Array], Any] | None = None
    step: Callable[[Settings, Any, Any, jax.Array], tuple[Any, Info]] | None = None
    export: Callable[[Settings, Any, Any], Any] | None = None
    epochs: str = "epochs"
    reads: tuple[str, ...] | None = None
    stops_early: bool = False
    threaded: bool = False
    refit_share: float = 0.0


def warn_unless_loss_is(config: Settings, built_in: Any) -> None:
    """For a fold-in that solves for the built-in loss, and so cannot follow a variant's."""
    if config.parts.loss is not built_in:
        warnings.warn("Fold-in fits these users to the built-in loss, not to the one swapped in.", stacklevel=3)


def always(config: Settings) -> bool:
    return True


def normal_half_width(config: Any, params: Any, share: float) -> float:
    return statistics.NormalDist().inv_cdf((1 + share) / 2)


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A recommender. It needs only the first six fields; `variant` or `dataclasses.replace` makes another from it.

    Attributes:
        name: what `fit` and `--model` call it.
        summary: one line for `jaxrec models`.
        config: the default settings, a frozen dataclass.
        tasks: those of `TASKS` it supports; the first serves when the data's own task is not among them.
        stages: the stages in order, or a function `(config) -> stages` that picks among module-level ones.
        score_pairs: `(config, params, query) -> (n,)`, jitted. Ratings and clicks are on the labels' own scale.
        score_items: `(config, params, query) -> (n, item_slots)`, jitted. The default calls `score_pairs`.
        vectors: `(config, params) -> (base, users, items)`, jitted, where the score is exactly `base[u] + users[u] ·
            items[i]`. It stands in for `score_items`, and lets top-k skip items too short to make a list.
        fold_in: `(config, params, newcomers) -> dict`: new rows for entries of `params["users"]`, on the host.
            To change other arrays too, it gives a `Refit`.
        item_similarity: `(config, params, item) -> (item_slots,)`, on the host, for a model with no item factors.
            It serves `model.similar_items`, which leaves out items at 0.
        deviation: `(config, params, query) -> (n,)`, jitted: the predictive standard deviation.
        half_width: `(config, params, share) -> float`, on the host: how many deviations either side of a prediction
            hold that share of the labels. The default is the normal distribution's.
        explain: `(config, params, user, item) -> {part: (kind, indices, weights)}`, on the host, where `kind` is
            "user", "item", or a tuple of the model's own feature names, which those of `item_features` follow.
        describe: `(config, params) -> dict` of what the fit learnt that a user should know, such as a part's weight.
        uses: which of "trust", "reviews", "items", "context", "timestamps" and "weights" it is given.
        needs: those of `uses` that it is refused without.
        switches: for any of `needs`, the config field that does without it when 0, as `{"trust": "trust_weight"}`.
        parts: the functions that `variant` can swap.
        presets: named sets of changes to `config`, such as "paper".
        task_defaults: changes to `config` for a task, applied before a preset.
        settle: `(config, data) -> changes`, on the host before training: the settings that the data itself decides,
            such as a weight of 0 on an input that it lacks.
        choices: for each field that may be None, the values that validation rows choose among. The first is the
            starting point, and is used where there are too few rows to validate. A `Unimodal` tries fewer of them.
        space: what `tune` searches: a `Range` or a sequence of values for each field.
        shares_rows: `(config) -> whether` its stages can work from one process's share of the rows, through
            the sums and counts of `data`. Without it, every process is given all the rows.
    """

    name: str
    summary: str
    config: Any
    tasks: tuple[str, ...]
    stages: Sequence[Stage] | Callable[[Settings], Sequence[Stage]]
    score_pairs: Callable[[Settings, Params, Query], jax.Array]
    score_items: Callable[[Settings, Params, Query], jax.Array] | None = None
    vectors: Callable[[Settings, Params], tuple[jax.Array, jax.Array, jax.Array]] | None = None
    fold_in: Callable[[Settings, Params, Newcomers], Mapping[str, Any] | Refit] | None = None
    item_similarity: Callable[[Settings, Params, int], np.ndarray] | None = None
    deviation: Callable[[Settings, Params, Query], jax.Array] | None = None
    half_width: Callable[[Settings, Params, float], float] | None = None
    explain: Callable[[Settings, Params, int, int], Mapping[str, tuple[Any, Any, Any]]] | None = None
    describe: Callable[[Settings, Params], Mapping[str, Any]] | None = None
    uses: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    presets: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    task_defaults: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    settle: Callable[[Settings, Dataset], Mapping[str, Any]] | None = None
    choices: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    space: Mapping[str, Range | Sequence[Any]] = dataclasses.field(default_factory=dict)
    shares_rows: Callable[[Settings], bool] | None = None
    switches: Mapping[str, str] = dataclasses.field(default_factory=dict)
    parts: Parts = Parts()

    def variant(self, name: str, *, preset: str | None = None, **changes: Any) -> Self:
        """This model under another name, with some of its `parts` swapped, or a preset or other settings as defaults.

        Example:
            >>> import optax
            >>> model = jaxrec.models.get("cfm").variant("cfm-lion", optimizer=lambda config: optax.lion(1e-3), rank=8)
            >>> model.name, model.config.rank
            ('cfm-lion', 8)
        """
        swapped = {key: value for key, value in changes.items() if callable(value)}
        own = self.parts.functions()
        for key in swapped.keys() - own.keys():
            raise UserError(f"{self.name} has no function {key!r} to swap. {suggest(key, own)}")
        if preset is not None:
            self.configured(preset=preset)  # refuses one that the model lacks
        settings = {**self.presets.get(preset or "", {}), **{k: v for k, v in changes.items() if k not in swapped}}
        # A task's own value of a setting would otherwise undo the change.
        task_defaults = {
            task: {key: value for key, value in defaults.items() if key not in settings}
            for task, defaults in self.task_defaults.items()
        }
        parts, config = self.parts.swapping(**swapped), configure(self.config, settings)
        return dataclasses.replace(self, name=name, parts=parts, config=config, task_defaults=task_defaults)

    def configured(self, task: str | None = None, preset: str | None = None, **changes: Any) -> Any:
        """The config for a task (by default, the first), then a preset, then `changes`.

        Example:
            >>> jaxrec.models.get("nn-mf-tr").configured(preset="paper", rank=10).epochs
            5
        """
        if preset not in (None, "default", *self.presets):
            choices = suggest(str(preset), ["default", *self.presets])
            raise UserError(f"{self.name} has no preset {preset!r}. {choices}")
        layers = {**self.task_defaults.get(task or self.tasks[0], {}), **self.presets.get(preset or "default", {})}
        try:
            return configure(self.config, layers | changes)
        except UserError as error:
            raise UserError(f"{self.name}: {error}") from None

    def settings(self, config: Any, task: str, only: Iterable[str] | None = None) -> Settings:
        """What this model's stages and scoring functions get as `config`."""
        return Settings.of(config, task, only, self.parts)


class Trained(NamedTuple):
    """A model, with the config and params that its functions take."""

    model: Model
    config: Any
    params: Params

    def table(self, side: str, name: str) -> Any:
        """`params[side][name]`, or None. A side that is one array is its own factors."""
        tables = self.params.get(side, {})
        return (tables if isinstance(tables, Mapping) else {"factors": tables}).get(name)
