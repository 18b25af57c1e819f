"""A model from three functions, and what a researcher reads from any fitted one."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxrec
from jaxrec.models import GradientConfig, gradient_model, registry


def init(key, config, sizes):
    users, items = jnp.split(0.1 * jax.random.normal(key, (sizes.users + sizes.items, config.rank)), [sizes.users])
    return {"users": users, "items": items}


def by_friends(params, config, batch):
    """Knows a user only by whom they trust."""
    taste = jnp.sum(params["users"][batch.trusted] * batch.trusted_mask[..., None], axis=1)
    return jnp.sum(taste * params["items"][batch.item], axis=1)


def bpr(params, config, batch, key):
    own, other = (by_friends(params, config, batch._replace(item=item)) for item in (batch.item, batch.negative))
    return jnp.mean(jax.nn.softplus(other - own))


FRIENDS = gradient_model("friends", GradientConfig(rank=4), init=init, score=by_friends, loss=bpr, uses=("trust",))


@pytest.fixture(scope="module")
def clubs():
    """Four clubs, each with its own ten items and a leader whom its members trust. User 100 has a link and no rows."""
    user, item = np.divmod(np.random.RandomState(0).permutation(1000)[:600], 10)
    links = pd.DataFrame({"truster": range(4, 101), "trustee": np.arange(4, 101) % 4})
    return jaxrec.load(pd.DataFrame({"user": user, "item": 10 * (user % 4) + item}), links)


def test_it_learns_from_trust_stops_early_and_survives_saving(clubs, tmp_path, monkeypatch):
    monkeypatch.setitem(registry._registered, "friends", FRIENDS)
    jaxrec.fit("friends", clubs).save(tmp_path / "model")
    model = jaxrec.restore(tmp_path / "model")
    assert model.describe()["steps stopped at epoch"] < FRIENDS.config.epochs
    listed = model.recommend(100)
    assert sorted(listed.item.astype(int)) == list(range(10)) and set(listed.basis) == {"model"}
    np.testing.assert_allclose(listed.score, model.predict(listed).prediction, rtol=1e-4)
    assert int(model.similar_items(25, top=1).item[0]) // 10 == 2


def test_a_negative_is_never_one_of_the_users_items():
    """Everyone has items 0 to 3 and lacks 4, so the loss is 4 exactly when each negative is that."""
    user, item = np.divmod(np.arange(40), 4)
    rows = pd.DataFrame({"user": user, "item": item})
    data = jaxrec.load(rows, items=pd.DataFrame({"item": [4], "kind": ["new"]}))
    spy = gradient_model(
        "spy",
        GradientConfig(epochs=1, patience=0),
        init=init,
        score=lambda params, config, batch: params["items"][batch.item, 0],
        loss=lambda params, config, batch, key: 1.0 * batch.negative.min(),
        uses=("items",),
    )
    assert jaxrec.fit(spy, data).curve.loss[0] == 4


def test_outside_vectors_line_up_by_id_and_an_unknown_user_gets_the_mean(tiny):
    rows = tiny.to_frame()[["user", "item"]]
    quality = pd.DataFrame({"quality": np.linspace(1, 5, len(tiny.item_ids))}, tiny.item_ids[::-1])

    def score(params, config, batch):
        return params["users"][batch.user] * batch.given["quality"][batch.item, 0]

    model = gradient_model(
        "scaled",
        GradientConfig(learning_rate=0.05, patience=0),
        init=lambda key, config, sizes: {"users": jnp.zeros(sizes.users)},
        score=score,
        loss=lambda params, config, batch, key: jnp.mean((score(params, config, batch) - batch.rating) ** 2),
        task="rating",
        prepare=lambda config, data: {"quality": data.align_items(quality)},
    )
    rated = rows.assign(rating=quality.quality[rows.item].to_numpy())
    pairs = pd.concat([rated, rated.head().assign(user="stranger")])
    np.testing.assert_allclose(jaxrec.fit(model, rated).predict(pairs).prediction, pairs.rating, atol=0.05)
    with pytest.raises(jaxrec.UserError, match="names no item"):
        tiny.align_items(quality.reset_index(drop=True))


@pytest.mark.parametrize("name", ["als", "ials"])
def test_the_product_of_the_vectors_is_the_prediction(name, tiny_split):
    model, pairs = jaxrec.fit(name, tiny_split[0]), tiny_split[0].to_frame()
    users, items = model.user_vectors(), model.item_vectors()
    products = np.sum(users.loc[pairs.user].to_numpy() * items.loc[pairs.item].to_numpy(), axis=1)
    np.testing.assert_allclose(model.scorer.clip(products), model.predict(pairs).prediction, atol=1e-5)
    model.params["users"].clear()
    assert model.user_vectors().equals(users)


def test_a_model_with_no_dot_product_points_to_its_params(tiny):
    with pytest.raises(jaxrec.UserError, match="params"):
        jaxrec.fit("item-knn", tiny).user_vectors()


def test_a_variant_refuses_a_part_that_training_would_ignore_and_keeps_its_settings():
    with pytest.raises(jaxrec.UserError, match="no function 'loss'"):
        jaxrec.models.get("ease").variant("mine", loss=bpr)
    with pytest.raises(jaxrec.UserError, match="no setting 'rnak'"):
        jaxrec.models.get("als").variant("mine", rnak=3)
    variant = jaxrec.models.get("cfm").variant("mine", reg=0.25)
    assert variant.configured("rating") == dataclasses.replace(jaxrec.models.get("cfm").configured("rating"), reg=0.25)
