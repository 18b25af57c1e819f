"""The public functions of NN-MF-TR and Conf-SMF, used as a reader would use them."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import jaxrec
from jaxrec.models import conf_smf, nn_mf_tr, registry

KEY = jax.random.key(0)
PAPERS = {"nn-mf-tr": nn_mf_tr, "conf-smf": conf_smf}
each_paper = pytest.mark.parametrize("name", PAPERS)


@pytest.fixture(scope="module")
def prepared(tiny_split):
    @functools.cache
    def prepare(name, preset=None):
        module = PAPERS[name]
        config = registry.get(name).configured("rating", preset) if preset else module.Config()
        return module, config, *module.prepare(config, tiny_split[0])

    return prepare


def shaken(params, seed=0):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda table: np.float32(table + 0.1 * rng.normal(size=table.shape)), params)


def sides(params):
    return [np.float64(params[side][name]) for side in ("users", "items") for name in ("factors", "bias")]


def held_out_error(module, params, config, batch, split):
    train, test = split[0], split[1].to_frame()
    pairs = {"user": train.user_ids.get_indexer(test.user), "item": train.item_ids.get_indexer(test["item"])}
    predicted = module.score(params, config, batch._replace(**pairs))
    return np.sqrt(np.mean((np.asarray(predicted) - test.rating) ** 2))


@pytest.mark.parametrize("preset", [None, "paper"])
def test_nn_mf_tr_loss_is_equation_4(preset, prepared, tiny_split):
    (_, config, sizes, batch), data = prepared("nn-mf-tr", preset), tiny_split[0]
    params = shaken(nn_mf_tr.init(KEY, config, sizes))
    (u, user_bias, v, item_bias), s = sides(params), np.float64(batch.offset)
    assert np.abs(s).max() > 0.01
    predicted, z, expected = (u + s) @ v.T, data.rating, 0
    if config.biases:
        predicted, z = predicted + user_bias[:, None] + item_bias, (z - z.mean()) / z.std()
    both = zip((u, v), (user_bias, item_bias), (data.user_counts, data.item_counts), batch.bias_penalties, strict=True)
    for table, bias, counts, bias_reg in both:
        expected += (config.reg * (counts > 0) + config.reg_per_rating * counts) @ np.sum(table**2, axis=1)
        expected += config.biases * float(bias_reg) * np.sum((bias[counts > 0] - bias[counts > 0].mean()) ** 2)
    expected += np.sum((z - predicted[data.user, data.item]) ** 2)
    assert nn_mf_tr.loss(params, config, batch, KEY) == pytest.approx(expected, rel=1e-5)


def test_conf_smf_loss_is_the_dense_objective(prepared, tiny_split):
    (_, config, sizes, batch), data = prepared("conf-smf"), tiny_split[0]
    params = shaken(conf_smf.init(KEY, config, sizes))
    p, user_bias, q, item_bias = sides(params)
    c = 1 + 0.3 * data.rating / pd.Series(data.rating).groupby(data.user).transform("mean").to_numpy()
    z = (data.rating - float(batch.mean)) / data.rating.std()
    expected = c / c.mean() @ (z - (p @ q.T + user_bias[:, None] + item_bias)[data.user, data.item]) ** 2
    user, place = np.nonzero(np.asarray(batch.friends) >= 0)
    friend, counted = np.asarray(batch.friends)[user, place], data.user_counts + np.bincount(user, None, len(p)) > 0
    assert len(user) > 500
    expected += 0.1 * (np.sum((p[user] - p[friend]) ** 2) + 0.5 * np.sum((user_bias[user] - user_bias[friend]) ** 2))
    tables = ((p, user_bias, data.user_counts, counted), (q, item_bias, data.item_counts, data.item_counts > 0))
    for (table, bias, counts, used), bias_reg in zip(tables, np.float64(batch.bias_penalties), strict=True):
        expected += (8.5 * used + 0.02 * counts) @ np.sum(table**2, axis=1) + bias_reg * used @ bias**2
    assert conf_smf.loss(params, config, batch, KEY) == pytest.approx(expected / 2, rel=1e-5)


@each_paper
def test_the_gradient_matches_finite_differences(name, prepared):
    module, config, sizes, batch = prepared(name)
    params = shaken(module.init(KEY, config, sizes))
    loss = jax.jit(lambda params: module.loss(params, config, batch, KEY))
    gradients = jax.device_get(jax.grad(loss)(params))
    for side, tables in gradients.items():
        for table, gradient in tables.items():
            move = 0.01 * np.sign(gradient)
            up, down = (params | {side: params[side] | {table: params[side][table] + m}} for m in (move, -move))
            assert (loss(up) - loss(down)) / 2 == pytest.approx(np.sum(gradient * move), rel=2e-3)
            assert np.sum(gradient * move) > 1


@each_paper
def test_a_plain_optax_loop_learns_and_vmaps_over_seeds_and_penalties(name, prepared, tiny_split):
    (module, config, sizes, batch), adam = prepared(name), optax.adam(0.03)

    def train_with(key, reg):
        own = dataclasses.replace(config, reg=reg)

        def update(number, state):
            updates, moments = adam.update(jax.grad(module.loss)(state[0], own, batch, key), state[1])
            return optax.apply_updates(state[0], updates), moments

        params = module.init(key, own, sizes)
        return jax.lax.fori_loop(0, 60, update, (params, adam.init(params)))[0]

    keys, regs = jax.random.split(KEY), jnp.array([8.0, 0.01])
    together, alone = jax.jit(jax.vmap(train_with))(keys, regs), jax.jit(train_with)
    errors = []
    for n in range(2):
        params = alone(keys[n], regs[n])
        np.testing.assert_allclose(together["items"]["factors"][n], params["items"]["factors"], atol=2e-3)
        errors.append(held_out_error(module, params, config, batch, tiny_split))
    assert errors[0] < 0.83 * tiny_split[1].rating.std()
    assert errors[0] < errors[1] - 0.01  # with no penalty it overfits


def test_nn_mf_tr_steps_end_where_its_loss_is_flat_under_vmap(prepared):
    _, config, sizes, batch = prepared("nn-mf-tr")

    def slopes(reg):
        own = dataclasses.replace(config, reg=reg)
        params = nn_mf_tr.init(KEY, own, sizes)
        last = jax.lax.fori_loop(0, 300, lambda _, params: nn_mf_tr.step(params, own, batch, KEY), params)
        return [optax.tree.norm(jax.grad(nn_mf_tr.loss)(each, own, batch, KEY)) for each in (params, last)]

    first, last = jax.jit(jax.vmap(slopes))(jnp.array([8.0, 15.0]))
    assert np.all(last < 1e-3 * first)


def test_conf_smf_steps_learn_with_the_papers_momentum(prepared, tiny_split):
    (_, config, sizes, batch), test = prepared("conf-smf"), tiny_split[1]
    config = dataclasses.replace(config, solver="momentum", batch_size=2)  # so small that tables are updated by row
    params = conf_smf.init(KEY, config, sizes)
    state, step = (params, conf_smf.optimizer(config).init(params)), jax.jit(conf_smf.step, static_argnums=1)
    for key in jax.random.split(KEY, 10):
        state, _ = step(state, config, batch, key)
    assert held_out_error(conf_smf, state[0], config, batch, tiny_split) < 0.9 * test.rating.std()


def lifted(loss, params, config, batch, key):
    return loss(params, config, batch._replace(rating=batch.rating + 0.5), key)


@pytest.mark.parametrize(
    "name, settings",
    [("nn-mf-tr", {"trust_weight": 0}), ("conf-smf", {"friend_weight": 0, "refit_biases": False, "epochs": 60})],
)
def test_a_swapped_loss_or_optimizer_trains_the_model(name, settings, tiny_split):
    (train, test), model = tiny_split, registry.get(name)
    settings = settings | ({"patience": 0} if name == "conf-smf" else {})

    def predictions(**parts):
        return jaxrec.fit(model.variant("mine", **parts), train, **settings).predict(test).prediction

    usual = predictions()
    assert np.mean(predictions(loss=functools.partial(lifted, model.parts.loss)) - usual) == pytest.approx(
        0.5, abs=0.15
    )
    uphill = predictions(optimizer=lambda config: optax.chain(optax.adam(0.005), optax.scale(-1)))
    assert np.mean((uphill - test.rating) ** 2) > 1.5 * np.mean((usual - test.rating) ** 2)


def only_high(config, rating, user_mean):
    return np.where(rating >= user_mean, 1.0, 0.01)


@pytest.mark.parametrize("settings", [{}, {"solver": "momentum", "epochs": 60, "patience": 0}])
def test_a_swapped_confidence_weighs_training_and_fold_in(settings, tiny_split):
    (train, test), settings = tiny_split, settings | {"friend_weight": 0, "refit_biases": False, "confidence": 0}
    usual = jaxrec.fit("conf-smf", train, **settings)
    mine = jaxrec.fit(registry.get("conf-smf").variant("mine", confidence=only_high), train, **settings)
    assert np.mean(mine.predict(test).prediction - usual.predict(test).prediction) > 0.3

    history = pd.DataFrame({"user": "new", "item": train.item_ids[:40], "rating": [1.0, 5.0] * 20})
    assert mine.with_users(history).predict(history).prediction.mean() > 4.5
    assert usual.with_users(history).predict(history).prediction.mean() < 3.3


@pytest.mark.parametrize("weight", [lambda r, mean: r - mean + 0.1, lambda r, mean: r * np.nan, lambda r, mean: 0])
def test_unusable_confidences_are_refused(weight, tiny):
    model = registry.get("cfi").variant("mine", confidence=lambda config, rating, mean: weight(rating, mean))
    with pytest.raises(jaxrec.UserError, match="confidence function"):
        jaxrec.fit(model, tiny)
