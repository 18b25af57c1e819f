"""Each network's forward pass against its formulas, written one user and one candidate at a time."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest

from jaxrec.models import draat
from jaxrec.models.config import Settings
from jaxrec.models.draat import rivals
from jaxrec.models.draat.network import Batch, Draat, Items
from jaxrec.models.draat.product_attention import product_energy

USERS, CANDIDATES, HISTORY, FRIENDS, RANK, FEATURES = 2, 3, 4, 3, 5, 7
FIELDS = np.array([[1.0, 0], [0, 1], [0, 1]])
SHARES = {
    "trust_share": 0.5,
    "history_share": 0.7,
    "tower_share": 0.3,
    "attention_share": 0.6,
    "convolution_share": 0.4,
}


@pytest.fixture(scope="module")
def batch():
    rng = np.random.default_rng(0)

    def items(count):
        shape = (USERS, count, len(FIELDS))
        return Items(rng.normal(size=(USERS, count, RANK)), rng.integers(FEATURES, size=shape), rng.random(shape))

    trusted, in_history = rng.random((USERS, CANDIDATES, FRIENDS)) < 0.7, rng.random((USERS, CANDIDATES, HISTORY)) < 0.7
    trusted[0, 0] = in_history[1, 0] = False
    return Batch(
        user=rng.normal(size=(USERS, RANK)),
        length=np.array([4, 9]),
        friends=rng.normal(size=(USERS, FRIENDS, RANK)),
        trusted=trusted,
        history=items(HISTORY),
        in_history=in_history,
        candidates=items(CANDIDATES),
        profile=rng.normal(size=(USERS, CANDIDATES, RANK)),
        bias=rng.normal(size=(USERS, CANDIDATES)),
        fields=FIELDS,
    )


def check(network, formula, config, batch):
    module, rng = network(Settings.of(config, "ranking"), FEATURES), np.random.default_rng(1)
    shapes = jax.eval_shape(module.init, jax.random.key(0), batch, SHARES)
    net = jax.tree.map(lambda leaf: rng.normal(0.1, 0.5, leaf.shape), shapes)
    expected = [[formula(config, net["params"], batch, u, r) for r in range(CANDIDATES)] for u in range(USERS)]
    assert len(np.unique(np.round(expected, 3))) == USERS * CANDIDATES
    np.testing.assert_allclose(jax.jit(module.apply)(net, batch, SHARES)[0], expected, rtol=2e-4, atol=1e-4)


def relu(values):
    return np.maximum(values, 0)


def layer(weights, values):
    return values @ weights["kernel"] + weights.get("bias", 0)


def energy(weights, activation, query, key):
    matrix = np.vstack([weights["query"]["kernel"], weights["key"]["kernel"]])
    return activation(np.append(query, key) @ matrix + weights["query"]["bias"]) @ weights["output"][:, 0]


def softmax(energies, power):
    return np.exp(energies) / np.sum(np.exp(energies)) ** power


def draat_formula(config, net, batch, u, r):
    def attributes(items, n):
        vectors = net["attributes"][items.index[u, n]] * items.value[u, n, :, None]
        return np.array([items.vector[u, n], vectors[0], vectors[1] + vectors[2]])

    p, q, summaries = batch.user[u], batch.candidates.vector[u, r], []
    for j in np.flatnonzero(batch.in_history[u, r]):
        pairs = zip(attributes(batch.candidates, r), attributes(batch.history, j), strict=True)
        mu = softmax([energy(net["attribute_attention"], np.tanh, *pair) for pair in pairs], config.smoothing)
        summaries.append(mu @ attributes(batch.history, j))
    eta = softmax([energy(net["item_attention"], np.tanh, batch.profile[u, r], s) for s in summaries], config.smoothing)
    recalled, friends = sum(w * s for w, s in zip(eta, summaries, strict=True)), batch.friends[u, batch.trusted[u, r]]
    weights = softmax([SHARES["trust_share"] * energy(net["trust_attention"], relu, p, t) for t in friends], 1)
    alpha, phi = 1 - config.trust_weight, 1 - config.history_weight
    user = alpha * p + (1 - alpha) * weights @ friends if len(friends) else p
    if config.residual:
        item = q + (1 - phi) * SHARES["history_share"] * net["gain"] * recalled
    else:
        item = phi * q + (1 - phi) * recalled
    values = np.append(user * item, relu(layer(net["of_user"], p) + layer(net["of_item"], q)))
    tower = layer(net["output"], relu(layer(net["layer_1"], relu(layer(net["layer_0"], values)))))[0]
    return user @ item + batch.bias[u, r] + SHARES["tower_share"] * tower if config.residual else tower


def nais_formula(config, net, batch, u, r):
    q, past, beta = batch.profile[u, r], batch.history.vector[u, batch.in_history[u, r]], config.smoothing
    weights = softmax([relu((q * e) @ net["kernel"] + net["offset"]) @ net["output"] for e in past], beta)
    scale = (batch.length[u] / max(len(past), 1)) ** (1 - beta)
    attended, even = (scale * w @ past @ q for w in (weights, softmax(np.zeros(len(past)), beta)))
    residual = batch.user[u] @ q + SHARES["attention_share"] * (attended - even)
    return batch.bias[u, r] + (residual if config.residual else attended)


def conv_fm_formula(config, net, batch, u, r):
    p, (q, index, value) = batch.user[u], (each[u, r] for each in batch.candidates)
    fields = [layer(net["user"], p), layer(net["item"], q), value @ net["attributes"][index]]
    maps = np.dstack([np.outer(a, b) for a, b in itertools.combinations(fields, 2)])
    for number in range(3):
        cells = range(0, len(maps), 2)
        maps = relu([[layer(net[f"layer_{number}"], maps[i : i + 2, j : j + 2].ravel()) for j in cells] for i in cells])
    score = layer(net["output"], maps[0, 0])[0]
    return batch.bias[u, r] + (p @ q + SHARES["convolution_share"] * score if config.residual else score)


@pytest.mark.parametrize("residual", [True, False])
@pytest.mark.parametrize(
    "network, formula, config",
    [
        pytest.param(Draat, draat_formula, draat.Config(hidden=(12, 8), attention_width=3), id="draat"),
        pytest.param(rivals.Nais, nais_formula, rivals.NaisConfig(attention_width=3), id="nais"),
        pytest.param(rivals.ConvFm, conv_fm_formula, rivals.ConvConfig(map_size="8", channels=6), id="conv-fm"),
    ],
)
def test_the_forward_pass_follows_the_formulas(network, formula, config, residual, batch):
    check(network, formula, dataclasses.replace(config, residual=residual), batch)


def test_a_new_residual_network_gives_the_cores_score(batch):
    config = draat.Config(hidden=(12, 8), attention_width=3)
    module = Draat(Settings.of(config, "ranking"), FEATURES)
    scores = jax.jit(lambda key: module.init_with_output(key, batch, SHARES)[0][0])(jax.random.key(0))
    count = batch.trusted.sum(axis=-1, keepdims=True)
    mixed = 0.75 * batch.user[:, None] + 0.25 * batch.trusted @ batch.friends / count.clip(1)
    user = np.where(count > 0, mixed, batch.user[:, None])
    np.testing.assert_allclose(scores, np.sum(user * batch.candidates.vector, axis=-1) + batch.bias, atol=1e-5)


@pytest.mark.parametrize(("users", "width"), [(2, 6), (35, 41)], ids=["written out", "looped"])
def test_the_written_gradient_of_product_attention_is_that_of_its_formula(users, width):
    rng = np.random.default_rng(0)
    given = [rng.normal(size=shape) for shape in ((users, 3, 5), (users, 4, 5), (5, width), (width,), (width,))]
    weights = rng.normal(size=(users, 3, 4))

    def formula(target, past, kernel, offset, output):
        return jax.nn.relu((target[:, :, None] * past[:, None]) @ kernel + offset) @ output

    def gradients(energy):
        return jax.jit(jax.grad(lambda given: (weights * energy(*given)).sum()))(given)

    for found, expected in zip(gradients(product_energy), gradients(formula), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
