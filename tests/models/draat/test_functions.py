"""DRAAT's public functions under a reader's own transformations, and the library's use of them."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrec
from jaxrec.models import draat
from jaxrec.ops import sparse_updates

KEY = jax.random.key(0)
SMALL = {"rank": 8, "hidden": (16,), "attention_width": 4, "attention_history": 4, "friends": 4, "negatives": 2}
both = pytest.mark.parametrize(
    "config", [draat.Config(residual=r, **SMALL) for r in (True, False)], ids=["residual", "published"]
)


@pytest.fixture(scope="module")
def train(tiny_split):
    return tiny_split[0].replace(items=None)


@pytest.fixture(scope="module")
def prepared(train):
    return draat.prepare(draat.Config(**SMALL), train)


def test_prepare_makes_each_row_a_positive_once_and_no_row_a_negative(train, prepared):
    batch, rows = jax.device_get(prepared[1]), set(zip(train.user, train.item, strict=True))

    def pairs(items, mask):
        return list(zip(batch.user[np.nonzero(mask)[0]], items[mask], strict=True))

    assert sorted(pairs(batch.candidates, batch.label)) == sorted(rows)
    negatives = pairs(batch.candidates, ~batch.label & (batch.candidates >= 0))
    assert len(negatives) == 2 * len(rows) and not rows & set(negatives)
    assert set() < set(pairs(batch.history, batch.history >= 0)) <= rows
    assert not (batch.label[..., None] & (batch.candidates[..., None] == batch.history[:, None])).any()


@both
def test_the_gradient_matches_finite_differences(config, prepared):
    sizes, batch = prepared
    rng, batch = np.random.default_rng(0), batch.rows(np.arange(0, 60, 10))
    shapes = jax.eval_shape(lambda: draat.init(KEY, config, sizes))
    with jax.enable_x64():
        params = jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape), shapes)
        value_and_grad = jax.jit(jax.value_and_grad(lambda params: draat.loss(params, config, batch, KEY)))
        leaves, tree = jax.tree.flatten(params)
        for place, gradient in enumerate(jax.tree.leaves(value_and_grad(params)[1])):
            direction = rng.normal(size=gradient.shape)
            up, down = (
                float(
                    value_and_grad(
                        tree.unflatten([*leaves[:place], leaves[place] + step * direction, *leaves[place + 1 :]])
                    )[0]
                )
                for step in (1e-6, -1e-6)
            )
            assert np.vdot(gradient, direction) == pytest.approx((up - down) / 2e-6, rel=1e-4, abs=1e-7)


@both
def test_a_plain_optax_loop_learns_to_rank_held_out_items(config, train, prepared, tiny_split):
    (sizes, batch), test, optimizer = prepared, tiny_split[1].to_frame(), optax.adam(0.02)
    config = dataclasses.replace(config, reg=10.0, network_reg=5.0)
    user, item = train.user_ids.get_indexer(test.user), train.item_ids.get_indexer(test.item)

    @jax.jit
    def step(params, state, key):
        updates, state = optimizer.update(jax.grad(draat.loss)(params, config, batch, key), state)
        return optax.apply_updates(params, updates), state

    users, first = np.unique(batch.user, return_index=True)
    everything = batch.rows(first)._replace(candidates=jnp.tile(jnp.arange(sizes.items), (len(users), 1)))
    score = jax.jit(lambda params: draat.score(params, config, everything))

    def hit_rate(scores):
        table = np.zeros((sizes.users, sizes.items))
        table[users] = scores
        table[train.user, train.item] = table[:, len(train.item_ids) :] = -np.inf
        return np.mean((np.argsort(-table)[user, :10] == item[:, None]).any(axis=1))

    params = jax.jit(lambda: draat.init(KEY, config, sizes))()
    before, state = hit_rate(score(params)), optimizer.init(params)
    for key in jax.random.split(KEY, 20):
        params, state = step(params, state, key)
    assert before < 0.25 and hit_rate(score(params)) > 0.37


@both
def test_vmap_over_seeds_and_penalties_equals_separate_calls(config, prepared):
    sizes, batch = prepared[0], prepared[1].rows(np.arange(4))
    config = dataclasses.replace(config, hidden=(), attribute_attention=False)

    def first_loss(key, reg, network_reg):
        own = dataclasses.replace(config, reg=reg, network_reg=network_reg)
        return draat.loss(draat.init(key, own, sizes), own, batch, key)

    given = jax.random.split(KEY)[np.array([0, 1, 0, 0])], np.array([1.0, 1, 1, 90]), np.array([1.0, 1, 90, 1])
    together, alone = jax.jit(jax.vmap(first_loss))(*given), jax.jit(first_loss)
    np.testing.assert_allclose(together, [alone(*each) for each in zip(*given, strict=True)], rtol=1e-5)
    assert len(np.unique(together.round(4))) == 3 + config.residual  # `reg` is the core's alone


def test_the_penalty_leaves_long_tables_to_be_updated_by_row(prepared):
    config, batch = draat.Config(residual=False, **SMALL), prepared[1].rows(np.arange(4))
    shapes = jax.eval_shape(lambda: draat.init(KEY, config, prepared[0]._replace(users=5000, items=5000)))
    params = jax.tree.map(lambda leaf: jax.device_put(np.zeros(leaf.shape, leaf.dtype)), shapes)
    assert len(sparse_updates.plan(lambda params: draat.loss(params, config, batch, KEY), params, 4)) == 4


def test_fit_trains_through_a_swapped_loss_or_optimizer(train):
    settings = SMALL | {"hidden": (), "attribute_attention": False, "item_attention": False, "trust_attention": False}
    settings |= {"reg": 2, "encoder_epochs": 2, "epochs": 1, "patience": 0}
    model = jaxrec.models.get("draat").variant("small", trust_share=1, history_share=1, tower_share=1, **settings)

    def gain(**parts):
        fitted = jaxrec.fit(model.variant("mine", **parts), train)
        return np.asarray(fitted.scorer.params["net"]["params"]["gain"]), fitted.curve.loss.iloc[-1]

    def pushed_up(params, config, batch, key):
        return draat.loss(params, config, batch, key) - 1e4 * params["net"]["params"]["gain"].sum()

    # Adam moves by about its rate in each of three steps, whatever the size of a steady gradient.
    swapped, reported = gain(loss=pushed_up)
    np.testing.assert_allclose(swapped, 3 * 0.003, rtol=0.02)
    assert reported < 0
    np.testing.assert_allclose(gain(loss=pushed_up, optimizer=lambda config: optax.adam(0.03))[0], 3 * 0.03, rtol=0.02)
    with pytest.raises(jaxrec.UserError, match="no network is trained"):
        jaxrec.fit(model.variant("mine", loss=pushed_up), train, rescored=0)
