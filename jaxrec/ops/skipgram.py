"""Skip-gram with negative sampling over sequences of any tokens: users on walks, or words.

For a token t and each token c near it, the loss is −log σ(v_t·w_c) − negatives · E_n log σ(−v_t·w_n), with n drawn in
proportion to count^¾. Three choices make a batch a few small matrix products:

- word2vec draws a window's width at random. Here a pair at distance δ has that draw's mean weight, 1 − (δ − 1)/window.
- A sequence's negatives are tokens from the rest of the batch, weighted by count^−¼ to give the same expectation.
- Steps are AdaGrad's, one rate a token, which needs no schedule and is stable when a batch repeats a token.

Example:
    >>> sequences = pack(tokens=np.array([0, 1, 2, 3, 4]), document=np.array([0, 0, 0, 1, 1]), length=4)
    >>> sequences.tolist()
    [[0, 1, 2, -1], [3, 4, -1, -1]]
    >>> state = init(jax.random.key(0), vocabulary=5, dimension=8)
    >>> state, loss = jax.jit(epoch)(state, sequences, jax.random.key(1))
    >>> state.vectors.shape
    (5, 8)

Reference: Mikolov, Sutskever, Chen, Corrado and Dean (2013), "Distributed Representations of Words and Phrases and
their Compositionality".
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrec.data.dataset import round_up
from jaxrec.ops import noise
from jaxrec.ops.rows import cut


class State(NamedTuple):
    """`vectors` (vocabulary, dimension) is the result. `squares` sums each table's squared gradients."""

    vectors: Array
    contexts: Array
    squares: tuple[Array, Array]


def pack(tokens: np.ndarray, document: np.ndarray, length: int = 20) -> np.ndarray:
    """Cuts documents into int32 rows of `length`, padded with −1, on the host. No row spans two documents.

    Args:
        tokens: every document's tokens, one after another.
        document: for each token, a number that changes where a new document starts.
    """
    return cut(tokens, document, length, round_up)


def init(key: Array, vocabulary: int, dimension: int) -> State:
    vectors = (noise.uniform(key, (vocabulary, dimension)) - 0.5) / dimension
    return State(vectors, jnp.zeros_like(vectors), (jnp.zeros_like(vectors[:, 0]),) * 2)


def gradients(
    vectors: Array, contexts: Array, present: Array, rarity: Array, window: int, negatives: ArrayLike
) -> tuple[Array, Array, Array]:
    """The batch's gradients for `vectors` and `contexts`, and a sample of the loss and of its number of pairs.

    Args:
        vectors: (batch, length, dimension), gathered for each position; `contexts` likewise.
        present: (batch, length), 0 for padding and otherwise 1.
        rarity: (batch, length), each token's weight as a negative, with mean 1 over the positions.
    """
    batch, length = present.shape
    distance = np.abs(np.arange(length)[:, None] - np.arange(length))
    nearness = np.where(distance > 0, np.maximum(1 - (distance - 1) / window, 0), 0).astype(np.float32)

    def mixed(values: Array) -> Array:
        """The batch rearranged so that each row holds tokens of other sequences."""
        return values.reshape(length, batch, *values.shape[2:]).swapaxes(0, 1)

    # Each token meets its own sequence's contexts, labelled 1, then as many from other sequences, labelled 0.
    targets = jnp.concatenate([contexts, mixed(contexts)], axis=1)
    label = (np.arange(2 * length) < length).astype(np.float32)
    positive = present[:, :, None] * nearness * present[:, None, :]
    negative = (present * (present @ nearness) * negatives / length)[:, :, None] * mixed(rarity)[:, None, :]
    weight = jnp.concatenate([positive, negative], axis=2)
    scores = jnp.einsum("bid,bjd->bij", vectors, targets)
    errors = weight * (jax.nn.sigmoid(scores) - label)
    own, others = jnp.split(jnp.einsum("bij,bid->bjd", errors, vectors), 2, axis=1)
    # Logarithms cost as much as the rest of the step, so only the first sequence's loss is computed.
    loss = jnp.sum(weight[0] * (jax.nn.softplus(scores[0]) - label * scores[0]))
    return errors @ targets, own + others.swapaxes(0, 1).reshape(own.shape), jnp.stack([loss, positive[0].sum()])


def epoch(
    state: State,
    sequences: Array,
    key: Array,
    *,
    window: int = 5,
    negatives: ArrayLike = 5.0,
    learning_rate: ArrayLike = 0.2,
    batch_size: int = 128,
) -> tuple[State, Array]:
    """Visits each sequence once in random order, and returns the new state and an estimate of the loss of a pair.

    Args:
        sequences: int32 (n, length), with −1 for no token. The cost of a token grows with `length`; 20 suits a
            window of 5.
    """
    total, vocabulary = len(sequences), len(state.vectors)
    counts = jnp.zeros(vocabulary, jnp.int32).at[sequences].add(sequences >= 0).astype(jnp.float32)
    rarity = jnp.maximum(counts, 1) ** -0.25
    steps = -(-total // batch_size)
    rarity *= steps * batch_size * sequences.shape[1] / jnp.maximum(counts @ rarity, 1)
    # A token's gradients within a batch add up, so a frequent token gets a lower rate.
    rate = learning_rate * lax.rsqrt(jnp.maximum(counts / steps, 1))
    positions = jnp.arange(steps * batch_size)
    order = jnp.where(positions[:, None] < total, sequences[noise.shuffled(key, positions, total)], -1)

    def step(state: State, tokens: Array) -> tuple[State, Array]:
        present, tokens = (tokens >= 0).astype(jnp.float32), jnp.maximum(tokens, 0)
        of_vectors, of_contexts, loss = gradients(
            state.vectors[tokens], state.contexts[tokens], present, present * rarity[tokens], window, negatives
        )

        def descend(table: Array, squares: Array, gradient: Array) -> tuple[Array, Array]:
            squares = squares.at[tokens].add(jnp.mean(gradient**2, axis=-1, dtype=squares.dtype))
            size = rate[tokens] * lax.rsqrt(squares[tokens] + 1e-6)
            return table.at[tokens].add((-size[..., None] * gradient).astype(table.dtype)), squares

        vectors, vector_squares = descend(state.vectors, state.squares[0], of_vectors)
        contexts, context_squares = descend(state.contexts, state.squares[1], of_contexts)
        return State(vectors, contexts, (vector_squares, context_squares)), loss

    state, losses = lax.scan(step, state, order.reshape(batch_size, steps, -1).swapaxes(0, 1))
    loss, pairs = losses.sum(axis=0)
    return state, loss / jnp.maximum(pairs, 1)
