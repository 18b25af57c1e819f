"""From text to a vector for each user: skip-gram word vectors, then a CNN that regresses the user's mean rating.

This is §2.1 of CDAECF's paper. A user's document is their reviews joined, or else the text of the items they rated.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from scipy import sparse

from jaxrec.data.dataset import Dataset, slots
from jaxrec.data.features import item_text
from jaxrec.data.words import tokenise
from jaxrec.models.common import factors
from jaxrec.models.config import Settings
from jaxrec.models.contract import Info, Stage
from jaxrec.models.neural.layers import dense
from jaxrec.ops import descent, skipgram
from jaxrec.ops.rows import order_by, spans

WINDOW = 3  # words under a kernel
_SEQUENCE = 128  # words of a document that the sequence reading sees
_FEWEST_USES = 2
_BATCH = 64
_RATE = 0.003


class Corpus(NamedTuple):
    """The words of every text, end to end, and the text behind each training row."""

    word: np.ndarray
    text: np.ndarray
    word_slots: int
    of_row: np.ndarray


def _read(config: Settings, data: Dataset, earlier: Any) -> Corpus:
    texts, of_row = (data.review, np.arange(len(data))) if config.text == "reviews" else (item_text(data), data.item)
    words = tokenise(texts, _FEWEST_USES)
    return Corpus(words.word, words.text, slots(len(words.vocabulary)), of_row)


def _prepare_words(config: Settings, data: Dataset, earlier: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    corpus = earlier["corpus"]
    return skipgram.pack(corpus.word, corpus.text), np.zeros(corpus.word_slots, bool)


def _step_words(config: Settings, inputs: Any, state: skipgram.State, key: Array) -> tuple[skipgram.State, Info]:
    state, loss = skipgram.epoch(state, inputs[0], key)
    return state, {"loss": loss}


class Documents(NamedTuple):
    """One for each user slot.

    Attributes:
        writers: the users with any words, first of all the slots; `count` says how many they are.
        mean: (users, w): the mean of the document's word vectors.
        sequence: (users, words): its first words, then a spare slot of `vectors`, which is zero.
        target: the user's mean rating.
    """

    writers: Any
    count: Any
    mean: Any
    sequence: Any
    vectors: Any
    target: Any


class Reader(nn.Module):
    """(n, words, w) to the user's vector (n, rank) and the mean rating that it predicts.

    The feature maps are ReLU(F * words + b) (eq. 5), and the vector is ReLU(w · each map's maximum + b).
    """

    kernels: int
    rank: int

    @nn.compact
    def __call__(self, words: Array) -> tuple[Array, Array]:
        # A product over shifted copies: on CPU, a convolution's gradient inside a loop takes a slow path.
        count = words.shape[1] - WINDOW + 1
        windows = jnp.concatenate([words[:, shift : shift + count] for shift in range(WINDOW)], axis=-1)
        pooled = nn.relu(dense(self.kernels, "convolution")(windows)).max(axis=1)
        vector = nn.relu(dense(self.rank, "vector")(pooled))
        return vector, dense(1, "rating", gain=0.0)(vector)[:, 0]


def _first_words(corpus: Corpus, data: Dataset, lengths: np.ndarray) -> np.ndarray:
    order = order_by(data.user)
    user, text = data.user[order], corpus.of_row[order]
    before = np.cumsum(lengths[text]) - lengths[text]
    before -= before[np.searchsorted(user, user)]
    taken = np.clip(_SEQUENCE - before, 0, lengths[text])
    sequence = np.full((data.user_slots, _SEQUENCE), corpus.word_slots - 1, np.int32)
    words = corpus.word[spans((np.cumsum(lengths) - lengths)[text], taken)]
    sequence[np.repeat(user, taken), spans(before, taken)] = words
    return sequence


def _prepare_documents(config: Settings, data: Dataset, earlier: Mapping[str, Any]) -> Documents:
    corpus, vectors = earlier["corpus"], np.array(earlier["words"])
    vectors[-1], texts = 0, corpus.of_row.max() + 1
    lengths = np.bincount(corpus.text, minlength=texts)
    ones = np.ones(max(len(corpus.word), len(data)), np.float32)
    words = sparse.csr_array((ones[: len(corpus.word)], (corpus.text, corpus.word)), (len(lengths), len(vectors)))
    owned = sparse.csr_array((ones[: len(data)], (data.user, corpus.of_row)), (data.user_slots, len(lengths)))
    counts = owned @ lengths
    mean = owned @ (words @ vectors) / np.maximum(counts, 1)[:, None]
    centre, scale = factors.mean_and_scale(data)
    target = np.bincount(data.user, (data.labels - centre) / scale, data.user_slots) / np.maximum(data.user_counts, 1)
    if config.standardise_text and counts.any():
        mean = (mean - mean[counts > 0].mean(axis=0)) / (mean[counts > 0].std(axis=0) + 1e-6)
    in_order = config.document == "sequence"
    return Documents(
        writers=np.argsort(counts == 0, kind="stable").astype(np.int32),
        count=np.int32(np.count_nonzero(counts)),
        mean=mean.astype(np.float32),
        sequence=_first_words(corpus, data, lengths) if in_order else None,
        vectors=vectors if in_order else None,
        target=target.astype(np.float32),
    )


def _matrix(documents: Documents, users: Array) -> Array:
    """The CNN's input. Every window of the paper's w×w matrix of one repeated vector is the same, so one will do."""
    if documents.sequence is None:
        return jnp.repeat(documents.mean[users, None], WINDOW, axis=1)
    return documents.vectors[documents.sequence[users]]


def _init_reader(config: Settings, documents: Documents, key: Array) -> descent.State:
    net = Reader(config.kernels, config.rank).init(key, _matrix(documents, documents.writers[:1]))
    return descent.init(optax.adam(_RATE), net)


def _step_reader(
    config: Settings, documents: Documents, state: descent.State, key: Array
) -> tuple[descent.State, Info]:
    def loss(net: Any, batch: tuple[Array, Array], key: Array) -> Array:
        users, mask = batch
        _, rating = Reader(config.kernels, config.rank).apply(net, _matrix(documents, users))
        return jnp.mean(mask * (rating - documents.target[users]) ** 2)

    def draw(picks: Array, mask: Array, key: Array) -> tuple[Array, Array]:
        return documents.writers[picks], mask

    state, total = descent.minimise(
        optax.adam(_RATE), state, key, examples=documents.count, batch_size=_BATCH, draw=draw, loss=loss
    )
    return state, {"loss": total * _BATCH / jnp.maximum(documents.count, 1)}


def _export_reader(config: Settings, documents: Documents, state: descent.State) -> dict[str, Array]:
    def read(user: Array) -> Array:
        return Reader(config.kernels, config.rank).apply(state.weights, _matrix(documents, user[None]))[0][0]

    users = jnp.arange(len(documents.writers))
    wrote = jnp.zeros(len(users), bool).at[documents.writers].set(users < documents.count)
    vectors = lax.map(read, users, batch_size=np.gcd(len(users), _BATCH).item())
    return {"vectors": vectors, "document": documents.mean, "wrote": wrote}


def user_vectors(config: Settings, read: Mapping[str, Any]) -> np.ndarray:
    """(user slots, rank), where a user with no words has the mean of the rest."""
    vectors, wrote = np.array(read["vectors"]), np.asarray(read["wrote"])
    if not wrote.any():
        return np.zeros_like(vectors)
    if config.shuffle_text:
        vectors[wrote] = np.random.RandomState(0).permutation(vectors[wrote])
    mean = vectors[wrote].mean(axis=0)
    vectors[~wrote] = mean
    return (vectors - mean) / (np.std(vectors[wrote] - mean) + 1e-6) if config.standardise_text else vectors


STAGES = (
    Stage("corpus", _read, reads=("text",)),
    Stage(
        "words",
        _prepare_words,
        lambda config, inputs, key: skipgram.init(key, len(inputs[1]), config.word_rank),
        _step_words,
        lambda config, inputs, state: state.vectors,
        epochs="word_epochs",
        reads=("word_rank", "word_epochs"),
    ),
    Stage(
        "reader",
        _prepare_documents,
        _init_reader,
        _step_reader,
        _export_reader,
        epochs="reader_epochs",
        reads=("rank", "kernels", "document", "standardise_text", "reader_epochs"),
    ),
)
