"""Each network's score and loss against its formulas, written one user and one candidate at a time."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest

from jaxrec.models import Sizes, draat
from jaxrec.models.neural import conv_fm, examples, nais
from jaxrec.models.neural.item_attributes import Attributes

USERS, ITEMS, RANK, FEATURES = 5, 8, 5, 7
SIZES, KEY = Sizes(USERS, ITEMS, FEATURES), jax.random.key(0)
DRAAT = draat.Config(rank=RANK, hidden=(12, 8), attention_width=3, trust_threshold=0.3, reg=0.8, dropout=0.0)
DRAAT = dataclasses.replace(DRAAT, trust_share=0.5, history_share=0.7, tower_share=0.3, network_reg=0.6)
NAIS = nais.Config(rank=RANK, attention_width=3, attention_share=0.6, network_reg=0.6)
CONV_FM = conv_fm.Config(rank=RANK, map_size="8", channels=6, convolution_share=0.4, network_reg=0.6, dropout=0.0)


@pytest.fixture(scope="module")
def batch():
    """The first candidate has no link left. The second user's first has no history but itself. The last is padding."""
    rng = np.random.default_rng(0)
    strength = rng.random((3, 3, 3))
    strength[0, :, 1] = 0.1
    return draat.Batch(
        user=np.array([0, 1, 2]),
        history=np.array([[1, 2, 5, 7], [3, -1, -1, -1], [0, 1, 2, 3]]),
        length=np.array([9, 1, 4]),
        friends=np.array([[1, 3, 4], [0, 2, -1], [0, 1, 3]]),
        strength=strength,
        candidates=np.array([[0, 2, 4], [3, 6, 1], [4, 5, 6]]),
        label=np.array([[True, True, False], [True, False, False], [True, False, False]]),
        mask=np.array([True, True, False]),
        code=None,
        attributes=Attributes(rng.integers(FEATURES, size=(ITEMS, 3)), rng.random((ITEMS, 3)), np.eye(2)[[0, 1, 1]]),
        category=1 + np.arange(ITEMS) % 2,
        examples=10,
    )


def relu(values):
    return np.maximum(values, 0)


def layer(weights, values):
    return values @ weights["kernel"] + weights.get("bias", 0)


def energy(weights, activation, query, key):
    matrix = np.vstack([weights["query"]["kernel"], weights["key"]["kernel"]])
    return activation(np.append(query, key) @ matrix + weights["query"]["bias"]) @ weights["output"][:, 0]


def softmax(energies, power):
    return np.exp(energies) / np.sum(np.exp(energies)) ** power


def past_of(batch, u, r):
    return [j for j in batch.history[u] if j not in (-1, r)]


def friends_of(config, batch, u, r):
    strong = batch.strength[u, :, batch.category[r]] >= config.trust_threshold
    return batch.friends[u, strong & (batch.friends[u] >= 0)]


def draat_formula(config, net, users, items, batch, u, r):
    P, T = (users[name] for name in (("code", "code") if config.residual else ("user", "friend")))
    Q, L = (items[name] for name in (("factors", "factors") if config.residual else ("item", "profile")))

    def attributes(i):
        vectors = net["attributes"][batch.attributes.index[i]] * batch.attributes.value[i, :, None]
        return np.array([Q[i], vectors[0], vectors[1] + vectors[2]])

    p, q, summaries = P[u], Q[r], []
    for j in past_of(batch, u, r):
        pairs = zip(attributes(r), attributes(j), strict=True)
        mu = softmax([energy(net["attribute_attention"], np.tanh, *pair) for pair in pairs], config.smoothing)
        summaries.append(mu @ attributes(j))
    eta = softmax([energy(net["item_attention"], np.tanh, L[r], s) for s in summaries], config.smoothing)
    recalled, friends = sum(w * s for w, s in zip(eta, summaries, strict=True)), T[friends_of(config, batch, u, r)]
    weights = softmax([config.trust_share * energy(net["trust_attention"], relu, p, t) for t in friends], 1)
    alpha, phi = 1 - config.trust_weight, 1 - config.history_weight
    user = alpha * p + (1 - alpha) * weights @ friends if len(friends) else p
    if config.residual:
        item = q + (1 - phi) * config.history_share * net["gain"] * recalled
    else:
        item = phi * q + (1 - phi) * recalled
    values = np.append(user * item, relu(layer(net["of_user"], p) + layer(net["of_item"], q)))
    tower = layer(net["output"], relu(layer(net["layer_1"], relu(layer(net["layer_0"], values)))))[0]
    return user @ item + items["bias"][r] + config.tower_share * tower if config.residual else tower


def nais_formula(config, net, users, items, batch, u, r):
    Q, E = (items[name] for name in (("factors", "encoder") if config.residual else ("profile", "item")))
    q, past, beta = Q[r], E[past_of(batch, u, r)], config.smoothing
    weights = softmax([relu((q * e) @ net["kernel"] + net["offset"]) @ net["output"] for e in past], beta)
    scale = (batch.length[u] / max(len(past), 1)) ** (1 - beta)
    attended, even = (scale * w @ past @ q for w in (weights, softmax(np.zeros(len(past)), beta)))
    residual = users["code"][u] @ q + config.attention_share * (attended - even)
    return items["bias"][r] + (residual if config.residual else attended)


def conv_fm_formula(config, net, users, items, batch, u, r):
    p, q = (users["code"][u], items["factors"][r]) if config.residual else (users["user"][u], items["item"][r])
    attributes = batch.attributes.value[r] @ net["attributes"][batch.attributes.index[r]]
    fields = [layer(net["user"], p), layer(net["item"], q), attributes]
    maps = np.dstack([np.outer(a, b) for a, b in itertools.combinations(fields, 2)])
    for number in range(3):
        cells = range(0, len(maps), 2)
        maps = relu([[layer(net[f"layer_{number}"], maps[i : i + 2, j : j + 2].ravel()) for j in cells] for i in cells])
    score = layer(net["output"], maps[0, 0])[0]
    return items["bias"][r] + (p @ q + config.convolution_share * score if config.residual else score)


def squares(tree):
    return sum(np.sum(leaf**2) for leaf in jax.tree.leaves(tree))


@pytest.mark.parametrize("residual", [True, False])
@pytest.mark.parametrize(
    "module, formula, config, tuned",
    [
        pytest.param(draat, draat_formula, DRAAT, ("user", "friend", "item", "profile"), id="draat"),
        pytest.param(nais, nais_formula, NAIS, ("item", "profile"), id="nais"),
        pytest.param(conv_fm, conv_fm_formula, CONV_FM, ("user", "item"), id="conv-fm"),
    ],
)
def test_the_score_and_the_loss_follow_the_formulas(module, formula, config, tuned, residual, batch):
    config, rng = dataclasses.replace(config, residual=residual), np.random.default_rng(1)
    shapes = jax.eval_shape(lambda: module.init_network(KEY, config, SIZES))
    net = jax.tree.map(lambda leaf: rng.normal(0.1, 0.5, leaf.shape), shapes)
    users = {name: rng.normal(size=(USERS, RANK)) for name in ("code", "user", "friend")}
    items = {name: rng.normal(size=(ITEMS, RANK)) for name in ("factors", "encoder", "item", "profile")}
    params = {"users": users, "items": items | {"bias": rng.normal(size=ITEMS)}, "net": net}
    score, loss = jax.jit(lambda p, b: (module.score(p, config, b), module.loss(p, config, b, KEY)))(params, batch)

    given = config, net["params"], users, params["items"], batch
    expected = np.array([[formula(*given, u, r) for r in batch.candidates[u]] for u in (0, 1)])
    assert len(np.unique(expected.round(3))) == expected.size
    np.testing.assert_allclose(score[:2], expected, rtol=2e-4, atol=1e-4)
    if residual:
        errors = batch.label[:2] * (np.log(np.exp(expected).sum(axis=1, keepdims=True)) - expected)
        penalty = 0.6 * squares(net) + (0.8 * squares([users["code"], items["factors"]]) if module is draat else 0)
    else:
        errors = np.logaddexp(0, np.where(batch.label[:2], -expected, expected))
        penalty = 0.6 * squares([net, [(users | items)[name] for name in tuned]])
    np.testing.assert_allclose(loss, errors.sum() / 2 + penalty / 2 / batch.examples, rtol=2e-4)


def test_a_new_residual_network_gives_the_cores_score(batch):
    params = jax.jit(lambda: draat.init(KEY, DRAAT, SIZES))()
    scores = jax.jit(lambda params, batch: draat.score(params, DRAAT, batch))(params, batch)
    codes, factors = np.asarray(params["users"]["code"]), np.asarray(params["items"]["factors"])
    for (u, place), r in np.ndenumerate(batch.candidates):
        friends = friends_of(DRAAT, batch, u, r)
        user = 0.75 * codes[u] + 0.25 * codes[friends].mean(axis=0) if len(friends) else codes[u]
        np.testing.assert_allclose(scores[u, place], user @ factors[r], atol=1e-6)


def test_a_long_table_is_charged_only_for_the_rows_read():
    table, rows = np.arange(100.0)[:, None], np.array([3, 4, -1])
    assert examples.squared_norm(table, rows) == 3**2 + 4**2
    assert examples.squared_norm(table[:10], rows) == np.sum(np.arange(10) ** 2)
