import jax
import jax.numpy as jnp
import numpy as np

from jaxrec.ops import skipgram


def test_pack_cuts_long_documents_and_never_joins_two():
    rows = skipgram.pack(np.arange(7), np.array([4, 4, 4, 4, 9, 2, 2]), length=3)
    assert rows.tolist() == [[0, 1, 2], [3, -1, -1], [4, -1, -1], [5, 6, -1]]
    assert (skipgram.pack(np.arange(0), np.arange(0)) == -1).all()


def test_gradients_match_autodiff_of_the_loss_written_pair_by_pair():
    rng = np.random.default_rng(0)
    batch, length, window, negatives = 3, 4, 2, 5.0
    vectors, contexts = rng.normal(size=(2, batch, length, 2)).astype(np.float32)
    present = np.ones((batch, length), np.float32)
    present[1, 2:] = 0
    rarity = present * rng.random((batch, length), np.float32)
    terms = []
    for row, centre, other in np.ndindex(batch, length, length):
        if 0 < abs(centre - other) <= window and present[row, centre] and present[row, other]:
            weight = 1 - (abs(centre - other) - 1) / window
            terms.append((row * length + centre, row * length + other, 1, weight))
            for negative in range(row, batch * length, batch):
                terms.append((row * length + centre, negative, -1, weight * negatives / length * rarity.flat[negative]))
    token, context, sign, weight = map(np.array, zip(*terms, strict=True))

    def loss(vectors, contexts):
        scores = jnp.sum(vectors.reshape(-1, 2)[token] * contexts.reshape(-1, 2)[context], axis=1)
        return -weight @ jax.nn.log_sigmoid(sign * scores)

    found = jax.jit(skipgram.gradients, static_argnums=4)(vectors, contexts, present, rarity, window, negatives)
    np.testing.assert_allclose(found[:2], jax.jit(jax.grad(loss, (0, 1)))(vectors, contexts), atol=1e-4)


def test_topics_separate_even_when_one_word_is_half_of_the_text():
    rng = np.random.default_rng(0)
    topic = np.repeat(rng.integers(4, size=1000), 15)
    words = np.where(rng.random(len(topic)) < 0.5, 40, 10 * topic + rng.integers(10, size=len(topic)))
    sequences = skipgram.pack(words, np.arange(len(words)) // 15)
    state, epoch, losses = skipgram.init(jax.random.key(0), 41, 8), jax.jit(skipgram.epoch), []
    for number in range(10):
        state, loss = epoch(state, sequences, jax.random.key(number))
        losses.append(loss)
    unit = np.array(state.vectors[:40])
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    nearest = np.argmax(unit @ unit.T - 2 * np.eye(40), axis=1)
    assert (nearest // 10 == np.arange(40) // 10).all()
    assert losses[-1] < losses[0]
