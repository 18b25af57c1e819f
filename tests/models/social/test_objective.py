"""Both solvers against the loss written out with dense matrices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

from jaxrec.data.dataset import Links
from jaxrec.data.named.demo import demo
from jaxrec.models import conf_smf, registry
from jaxrec.training.loop import Loop


@pytest.fixture(scope="module")
def data():
    """Each user trusts two others, so that no step has to sample their ties."""
    small = demo(users=40, items=30, rows=500, seed=0)
    truster = np.repeat(np.arange(40, dtype=np.int32), 2)
    return small.replace(trust=Links(truster, (truster + np.tile(np.int32([1, 7]), 40)) % 40, np.ones(80)))


def dense(data, values):
    return sparse.coo_array((values, (data.user, data.item)), shape=(data.user_slots, data.item_slots)).toarray()


def solver_and_inputs(name, data, earlier=None, preset=None, **changes):
    model = registry.get(name)
    config = model.settings(model.configured("rating", preset, **changes), "rating")
    stages = {stage.name: stage for stage in model.stages(config)}
    earlier = {"biases": stages["biases"].prepare(config, data, {}), **(earlier or {})}
    return config, stages["factors"], earlier


def test_momentum_follows_the_gradient_of_the_papers_loss(data):
    friends = np.full((data.user_slots, 2), -1, np.int32)
    friends[:40] = data.trust.trustee.reshape(40, 2)
    changes = {"rank": 3, "reg": 0.5, "friend_weight": 2.0, "learning_rate": 1e-3}
    config, stage, earlier = solver_and_inputs("conf-smf", data, {"friends": friends}, "paper", **changes)
    known, ratings = dense(data, np.ones(len(data))), dense(data, data.rating)
    means = ratings.sum(axis=1, keepdims=True) / np.maximum(known.sum(axis=1, keepdims=True), 1)
    confidence = known * (1 + 12 * ratings / np.maximum(means, 1e-9))

    @jax.jit
    @jax.value_and_grad
    def loss(tables):
        p, q = tables["users"], tables["items"]
        fit, size = jnp.sum(confidence * (ratings - p @ q.T) ** 2), jnp.sum(p[:40] ** 2) + jnp.sum(q[:30] ** 2)
        return (fit + 0.5 * size + 2.0 * jnp.sum((p[:40, None] - p[friends[:40]]) ** 2)) / 2

    inputs, key = stage.prepare(config, data, earlier), jax.random.key(0)
    assert inputs.batch.count <= config.batch_size
    state, step, velocity = jax.jit(stage.init)(config, inputs, key), jax.jit(stage.step), {"users": 0, "items": 0}
    for _ in range(2):
        before = jax.device_get({side: tables["factors"] for side, tables in state[0].items()})
        value, gradient = jax.device_get(loss(before))
        state, info = step(config, inputs, state, key)
        assert info["loss"] == pytest.approx(value, rel=1e-4)
        for side, after in state[0].items():
            velocity[side] = 0.9 * velocity[side] + 0.1 * gradient[side]
            np.testing.assert_allclose(
                (before[side] - np.asarray(after["factors"])) / 1e-3, velocity[side], atol=2e-3, rtol=1e-3
            )


def soreg_term(data, links, p, params):
    ratings, known = dense(data, data.rating), dense(data, np.ones(len(data)))
    centred = known * (ratings - ratings.sum(1, keepdims=True) / np.maximum(known.sum(1, keepdims=True), 1))
    unit = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9)
    return jnp.sum(links * (1 + unit @ unit.T) / 2 * jnp.sum((p[:, None] - p) ** 2, axis=2))


def social_mf_term(data, links, p, params):
    return jnp.sum((p - links @ p / 2)[:40] ** 2)


def trust_mf_term(data, links, p, params):
    both = ((links, params["users"]["as_trustee"]), (links.T, params["users"]["as_truster"]))
    return sum(jnp.sum(way * (1 - p[:, :-1] @ x.T) ** 2) + jnp.sum(x**2) for way, x in both)


@pytest.mark.parametrize(
    "name, term",
    [("soreg", soreg_term), ("social-mf", social_mf_term), ("trust-mf", trust_mf_term), ("trust-svd", None)],
)
def test_sweeps_end_where_the_written_loss_is_flat(name, term, data):
    extra = {"trust-mf": {}, "trust-svd": {"set_reg": 5.0, "set_bias_reg": 5.0}}.get(name, {"bias_tie": 1.0})
    changes = {"rank": 2, "epochs": 300, "reg": 2.0, "reg_per_rating": 0.0, "trust_weight": 2.0, "solver_steps": 0}
    config, stage, earlier = solver_and_inputs(name, data, **changes, **extra)
    params = jax.device_get(Loop(name, data, 0).run(stage, config, earlier).export)
    known, target = dense(data, np.ones(len(data))), dense(data, (data.rating - params["mean"]) / params["scale"])
    links = sparse.coo_array((data.trust.weight, data.trust[:2]), shape=(data.user_slots,) * 2).toarray()
    user_penalty, item_penalty = (np.array([2, 2, each]) for each in earlier["biases"].biases.penalties)

    def loss(params):
        p, q = (jnp.column_stack([params[side]["factors"], params[side]["bias"]]) for side in ("users", "items"))
        total = jnp.sum(known * (target - p[:, :-1] @ q[:, :-1].T - p[:, -1:] - q[:, -1]) ** 2)
        if term is None:
            y, w, x = params["items"]["as_rated"], params["users"]["as_trustee"], params["users"]["as_truster"]
            p -= (
                known @ y / np.sqrt(np.maximum(known.sum(1, keepdims=True), 1)) + 2 * (links @ w + links.T @ x) / 2**0.5
            )
            total += 5 * sum(jnp.sum(table**2) for table in (y, w, x))
        else:
            total += 2 * term(data, links, p, params)
        return total + jnp.sum(user_penalty * p**2) + jnp.sum(item_penalty * q**2)

    if term is not None:  # the gradient solver's loss is half of the same, and a step at a rate of 0 only measures it
        still = changes | extra | {"solver": "momentum", "learning_rate": 1e-12}
        config, stage, earlier = solver_and_inputs(name, data, **still)
        inputs, key = stage.prepare(config, data, earlier), jax.random.key(0)
        state = jax.jit(stage.init)(config, inputs, key)
        expected = float(loss(stage.export(config, inputs, state))) / 2
        assert jax.jit(stage.step)(config, inputs, state, key)[1]["loss"] == pytest.approx(expected, rel=1e-4)

    assert np.abs(params["users"]["factors"]).max() > 0.1
    for gradient in jax.tree.leaves(jax.jit(jax.grad(loss))(params)):
        np.testing.assert_allclose(gradient, 0, atol=0.02)


def test_confidence_is_positive_on_a_scale_that_reaches_below_zero(data):
    config, three = conf_smf.Config(confidence=12.0, unit_confidence=False), data.rows(np.arange(3))
    for ratings in ([1.0, 5, 2], [-10.0, 10, -5]):
        weights, _ = conf_smf.weigh(config, three.replace(user=np.int32([0, 0, 1]), rating=np.array(ratings)))
        np.testing.assert_allclose(weights, [1 + 12 * 1 / 3, 1 + 12 * 5 / 3, 13])
