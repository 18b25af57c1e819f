"""CDAECF, a denoising autoencoder over each user's row, whose input for each user starts from their reviews.

    §2.1  `neural.text_reader`  Uᵤ starts at text_weight · CNN(word vectors of u's text)
    §2.2  `hidden_layer`        hᵤ = f(W x̃ᵤ + Uᵤ + b)
          `reconstruct`         yᵤ = W′ hᵤ + b′

x̃ᵤ is the user's row with entries dropped at random. Our text has lost its equations, so they go by the paper's
sections. `neural.autoencoders` makes the model `cdaecf` of these, and `dae`, which has no U.

References: Ma, Wu and Lu, "基于混合神经网络的协同过滤推荐模型"; Wu, DuBois, Zheng and Ester (2016), "Collaborative
Denoising Auto-Encoders for Top-N Recommender Systems".

Example:
    >>> from jaxrec.models import cdaecf
    >>> config, key = cdaecf.Config(rank=8), jax.random.key(0)
    >>> sizes, batch = cdaecf.prepare(config, jaxrec.datasets.demo(users=100, items=90, rows=2400))
    >>> gradient = jax.jit(jax.grad(lambda params: cdaecf.loss(params, config, batch, key)))
    >>> sorted(gradient(cdaecf.init(key, config, sizes)))
    ['decoder', 'encoder', 'hidden_bias', 'output_bias', 'users']
"""

import dataclasses
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxrec.data.dataset import Dataset
from jaxrec.models.config import bounded
from jaxrec.models.contract import Params, Sizes, chosen
from jaxrec.models.linear import trivial
from jaxrec.ops import negatives, noise, user_tiles
from jaxrec.ops.sparse_updates import squared_norms

USUAL_REG, USUAL_SHOWN_WEIGHT = 6.0, 1.0  # stand for None where no validation rows choose
_CATALOGUE_IN_A_STEP = 4096


@dataclasses.dataclass(frozen=True)
class AutoencoderConfig:
    """What CDAECF and DAE share. The defaults are those for ranking.

    Attributes:
        rank: the width of the hidden layer.
        batch_size: users in a step, on average. An epoch has at least 8 steps.
        reg: the L2 penalty on W and W′, against the loss summed over entries. `bias_reg` is on b′, `user_reg` on U's
            distance from its start.
        noise: the chance that an entry is dropped from the input.
        shown_weight: the weight in the loss of an entry that was not dropped.
        zero_weight: the weight of an unknown entry, with `binary`.
        normalise_input: whether a row of n entries is divided by √n.
        biases: whether ratings are standardised, and user and item biases taken off, first.
        binary: whether ranking learns who has what. Otherwise it ranks by predicted rating.
        user_input: whether U is trained.
        averaging: the model is a mean of the weights after each epoch, an older one counting this much less.
    """

    rank: int = 64
    epochs: int = 100
    patience: int = 8
    batch_size: int = 128
    learning_rate: float = 0.005
    reg: float | None = None
    bias_reg: float = 0.0
    user_reg: float = 30.0
    noise: float = bounded(0.5, high=0.95)
    shown_weight: float | None = bounded(None, 1e-3, 1)
    zero_weight: float = bounded(0.3, high=1)
    activation: Literal["tanh", "sigmoid"] = "tanh"
    normalise_input: bool = True
    biases: bool = True
    binary: bool = True
    user_input: bool = False
    averaging: float = bounded(0.7, high=0.99)


@dataclasses.dataclass(frozen=True)
class Config(AutoencoderConfig):
    """Adds the text.

    Attributes:
        text: where a user's document comes from. "any" is reviews, or else item text, or else none.
        text_weight: the size of U's start; 0 skips the text.
        document: what the CNN reads: the mean word vector repeated, or the first words in order.
        standardise_text: whether the CNN's input and output are centred and scaled over users.
        shuffle_text: a control that deals the vectors to the wrong users.
    """

    user_input: bool = True
    text: Literal["any", "reviews", "items"] = "any"
    text_weight: float | None = None
    document: Literal["mean", "sequence"] = "mean"
    standardise_text: bool = True
    shuffle_text: bool = False
    word_rank: int = bounded(32, 1, 1024)
    word_epochs: int = bounded(3, 1, 1000)
    kernels: int = bounded(40, 1, 4096)
    reader_epochs: int = bounded(5, 1, 1000)


class Batch(NamedTuple):
    """The known entries of users' rows, in t tiles of w entries, each of one user. No row is ever made dense.

    A user with only some of their tiles in a batch has their input scaled up to stand for the whole row.
    """

    user: Any  # (t,)
    item: Any  # (t, w)
    value: Any  # (t, w): x, which is the input and the target
    mask: Any  # (t, w), false for padding
    # The rest is about all the training rows.
    user_counts: Any  # (users,)
    item_counts: Any  # (items,)
    by_popularity: Any  # (items,): the items, most rows first
    start: Any  # (users, k): U before training, or None for zeros
    baseline: Any  # what was taken off the ratings, as the `bias` model's params; None where x is 1 for every entry

    def rows(self, tiles: Any) -> Batch:
        """A minibatch. A user's tiles count as one row where they follow each other."""
        return Batch._make([*(column[tiles] for column in self[:4]), *self[4:]])


def plain_baseline(sizes: Sizes, scale: Any = 1) -> Params:
    """A baseline that only divides ratings by `scale`. Its penalty keeps a newcomer's bias at 0."""
    sides = {"users": {"bias": np.zeros(sizes.users)}, "items": {"bias": np.zeros(sizes.items)}}
    return jax.tree.map(np.float32, {"mean": 0, "scale": scale, "bias_penalty": 1e30, **sides})


def residuals(baseline: Params, user: Any, item: Any, rating: Any) -> Any:
    """x = (r − mean) / scale − the user's and the item's bias."""
    return (rating - baseline["mean"]) / baseline["scale"] - _biases(baseline, user, item)


def _biases(baseline: Params, user: Any, item: Any) -> Any:
    return baseline["users"]["bias"][user] + baseline["items"]["bias"][item]


def prepare(config: Any, data: Dataset, *, task: str | None = None, start: Any = None) -> tuple[Sizes, Batch]:
    """The tables' sizes, and all of `data` as one batch.

    Args:
        task: "rating" or "ranking". By default, the data's own.
        start: (user slots, k): U's start. No text is read here: `fit` trains the reader first, and passes its vectors.
    """
    sizes, baseline, values = Sizes(data.user_slots, data.item_slots), None, np.ones(len(data))
    if not (config.binary and (task or data.task) == "ranking"):
        baseline = trivial.bias_params(data) if config.biases else plain_baseline(sizes, abs(data.labels).max() or 1)
        values = residuals(baseline, data.user, data.item, data.labels)
    entries = user_tiles.lay_out(data, data.item, values.astype(np.float32), np.ones(len(data), bool))
    counts = data.user_counts.astype(np.float32), data.item_counts.astype(np.float32)
    by_popularity = np.argsort(-data.item_counts, kind="stable").astype(np.int32)
    return sizes, Batch._make([*entries, *counts, by_popularity, start, baseline])


def init(key: Array, config: Any, sizes: Sizes) -> Params:
    """Small random W ("encoder") and W′ ("decoder"), each (items, k). b, b′ and U − its start ("users") are zero."""
    encoder, decoder = (0.02 * noise.normal(each, (sizes.items, config.rank)) for each in noise.split(key))
    biases = {"hidden_bias": jnp.zeros(config.rank), "output_bias": jnp.zeros(sizes.items)}
    users = {"users": jnp.zeros((sizes.users, config.rank))} if config.user_input else {}
    return {"encoder": encoder, "decoder": decoder, **biases, **users}


def hidden_layer(config: Any, encoded: Any, counts: Any, own: Any, bias: Any, xp: Any = jnp) -> Any:
    """h = f(W x + U + b) (n, k), from W x (n, k), the rows' lengths (n,), U (n, k) and b. `xp` may be NumPy."""
    if config.normalise_input:
        encoded = encoded / xp.sqrt(xp.maximum(counts, 1))[:, None]
    total = encoded + own + bias
    return xp.tanh(total) if config.activation == "tanh" else (1 + xp.tanh(total / 2)) / 2


def user_inputs(params: Params, batch: Batch) -> Array:
    """U (users, k)."""
    shape = len(batch.user_counts), len(params["hidden_bias"])
    return (jnp.zeros(shape) if batch.start is None else batch.start) + params.get("users", 0)


def encode(params: Params, config: Any, batch: Batch) -> Array:
    """h (users, k) for every user, with nothing dropped, from a batch that holds their whole row."""
    rows = batch.user, batch.item, batch.mask * batch.value
    encoded = user_tiles.times(*rows, params["encoder"], len(batch.user_counts))
    return chosen(config, hidden_layer)(
        config, encoded, batch.user_counts, user_inputs(params, batch), params["hidden_bias"]
    )


def score(params: Params, config: Any, batch: Batch, pairs: tuple[Any, Any] | None = None) -> Array:
    """y = W′ h + b′ on the ratings' scale, with `batch` as input: at its entries (t, w), or at (user, item) `pairs`."""
    params, batch = jax.tree.map(jnp.asarray, (params, batch))
    user, item = (batch.user[:, None], batch.item) if pairs is None else pairs
    output = (
        jnp.sum(encode(params, config, batch)[user] * params["decoder"][item], axis=-1) + params["output_bias"][item]
    )
    if batch.baseline is None:
        return output
    return batch.baseline["mean"] + batch.baseline["scale"] * (output + _biases(batch.baseline, user, item))


class Reconstruction(NamedTuple):
    hidden: Any  # (t, k): h of each tile's user
    output: Any  # (t, w): y at the known entries
    shown: Any  # (t, w): whether the input had the entry
    share: Any  # (t,): how much of its user's row each tile holds
    penalty: Any  # the batch's part of the penalties


def reconstruct(params: Params, config: Any, batch: Batch, key: Array) -> Reconstruction:
    """The pass that training makes: x̃ drops each entry with chance `noise`, and scales the rest to keep the mean.

    The penalty is ½[reg (‖W‖² + ‖W′‖²) + bias_reg ‖b′‖² + user_reg ‖U − its start‖²]. An item's or a user's part is
    divided among their entries, so that a step touches only the rows that it uses.
    """
    batch = jax.tree.map(jnp.asarray, batch)
    encoder, decoder, bias = (params[name][batch.item] for name in ("encoder", "decoder", "output_bias"))
    moved = params["users"][batch.user] if config.user_input else jnp.zeros(1)
    own = moved if batch.start is None else moved + batch.start[batch.user]

    counts = jnp.maximum(batch.user_counts[batch.user], 1)
    share, shown = batch.mask.sum(axis=1) / counts, batch.mask & (noise.uniform(key, batch.mask.shape) >= config.noise)
    expected_share = (1 - config.noise) * jnp.maximum(user_tiles.sum_by_user(batch.user, share), 1e-6)
    encoded = user_tiles.sum_by_user(batch.user, jnp.einsum("tw,twk->tk", shown * batch.value, encoder))
    hidden = chosen(config, hidden_layer)(config, encoded / expected_share[:, None], counts, own, params["hidden_bias"])
    output = jnp.einsum("twk,tk->tw", decoder, hidden) + bias

    reg = USUAL_REG if config.reg is None else config.reg
    norms = squared_norms(params["encoder"], batch.item, encoder) + squared_norms(
        params["decoder"], batch.item, decoder
    )
    of_items = (reg * norms + config.bias_reg * bias**2) * batch.mask / jnp.maximum(batch.item_counts[batch.item], 1)
    of_users = config.user_reg * jnp.sum(moved**2, axis=-1) * share
    return Reconstruction(hidden, output, shown, share, (of_items.sum() + of_users.sum()) / 2)


def _catalogue(batch: Batch, key: Array) -> tuple[Array, Array]:
    """Items, and weights with which they stand for all: the most popular, then an even sample of the rest."""
    if len(batch.item_counts) <= _CATALOGUE_IN_A_STEP:
        return jnp.arange(len(batch.item_counts)), batch.item_counts > 0
    places, weights = negatives.catalogue(key, len(batch.item_counts), _CATALOGUE_IN_A_STEP, _CATALOGUE_IN_A_STEP)
    items = jnp.asarray(batch.by_popularity)[places]
    return items, weights * (jnp.asarray(batch.item_counts)[items] > 0)


def unknown_squares(params: Params, batch: Batch, found: Reconstruction, key: Array) -> Array:
    """Σ y² over the unknown entries of the batch's rows: that over all entries, less that over the known.

    With b′ as a last column of W′ and 1 as a last entry of h, the first is hᵀ(W′ᵀW′)h, so no whole row is formed.
    """
    items, weights = _catalogue(batch, key)
    decoder = jnp.column_stack([params["decoder"][items], params["output_bias"][items]])
    hidden = jnp.pad(found.hidden, ((0, 0), (0, 1)), constant_values=1)
    on_all = jnp.vdot((decoder.T * weights) @ decoder, (hidden.T * found.share) @ hidden)
    return on_all - jnp.sum(batch.mask * found.output**2)


def loss(params: Params, config: Any, batch: Batch, key: Array, zero_weight: Any = None) -> Array:
    """[½ Σ_known (y − x)² + ½ zero_weight Σ_unknown y² + the penalty] over the number of known entries.

    A shown entry counts `shown_weight` times as much as a dropped one. `zero_weight` is by default the config's for
    rows of 0 and 1, and 0 for ratings. At 1 the whole row is reconstructed, with x = 0 where it is unknown:

        whole_row = jaxrec.models.get("cdaecf").variant("whole-row", loss=functools.partial(loss, zero_weight=1.0))
    """
    drop_key, catalogue_key = noise.split(key)
    found = reconstruct(params, config, batch, drop_key)
    shown_weight = USUAL_SHOWN_WEIGHT if config.shown_weight is None else config.shown_weight
    weight = batch.mask * jnp.where(found.shown, shown_weight, 1) / (config.noise + (1 - config.noise) * shown_weight)
    errors = jnp.sum(weight * (found.output - batch.value) ** 2)
    if zero_weight is None and batch.baseline is None:
        zero_weight = config.zero_weight
    if zero_weight is not None:
        errors += zero_weight * unknown_squares(params, batch, found, catalogue_key)
    return (errors / 2 + found.penalty) / jnp.maximum(batch.mask.sum(), 1)


def optimizer(config: Any) -> optax.GradientTransformation:
    """Adam. The paper names none."""
    return optax.adam(config.learning_rate)
