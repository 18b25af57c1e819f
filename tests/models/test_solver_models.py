"""als, ials and nn-mf-tr against their objectives, written out densely in float64."""

import numpy as np
import pandas as pd
import pytest

import jaxrec


def dense(model, data):
    """The rating matrix, NaN where unknown, in the model's order and padded like its tables."""
    params, rows = model.scorer.params, data.to_frame()
    matrix = np.full((len(params["users"]["factors"]), len(params["items"]["factors"])), np.nan)
    matrix[model.user_ids.get_indexer(rows.user), model.item_ids.get_indexer(rows.item)] = rows.rating
    return matrix


def tables(model):
    return [
        {name: np.float64(table) for name, table in model.scorer.params[side].items()} for side in ("users", "items")
    ]


def offsets(model, data):
    users, _ = tables(model)
    links = np.zeros((len(users["z"]),) * 2)
    links[tuple(model.user_ids.get_indexer(data.user_ids[end]) for end in data.trust[:2])] = 1
    return sum(
        t @ users[name] / np.sqrt(t.sum(axis=1, keepdims=True).clip(1)) for t, name in ((links, "z"), (links.T, "w"))
    )


def test_als_never_raises_its_objective(tiny):
    values = []
    for epochs in (1, 2, 3, 6):
        model = jaxrec.fit("als", tiny, epochs=epochs, reg=3.0, reg_per_rating=0.1, bias_reg=2.0)
        z, (users, items) = (dense(model, tiny) - tiny.rating.mean()) / tiny.rating.std(), tables(model)
        value = np.nansum((z - users["factors"] @ items["factors"].T - users["bias"][:, None] - items["bias"]) ** 2)
        for side, counts in ((users, np.isfinite(z).sum(axis=1)), (items, np.isfinite(z).sum(axis=0))):
            bias = side["bias"][counts > 0]
            value += (3 + 0.1 * counts) @ np.sum(side["factors"] ** 2, axis=1) + 2 * np.sum((bias - bias.mean()) ** 2)
        values.append(value)
    assert np.all(np.diff(values) < 0)


def test_ials_items_solve_the_dense_weighted_problem(tiny):
    model = jaxrec.fit(
        "ials", tiny.replace(trust=None, timestamp=None), rank=8, reg=2.0, confidence=3.0, epochs=3, solver_steps=0
    )
    seen, (users, items) = np.isfinite(dense(model, tiny)), tables(model)
    p = users["factors"]
    for column, q in zip(seen.T, items["factors"], strict=True):
        weight, penalty = 1 + 3.0 * column, 2 + model.config.reg_per_rating * column.sum()
        np.testing.assert_allclose(
            q, np.linalg.solve(p.T * weight @ p + penalty * np.eye(8), p.T @ (weight * column)), atol=1e-4
        )


@pytest.mark.parametrize("exact", [False, True])
def test_nn_mf_tr_users_follow_the_printed_or_the_exact_step(tiny, exact):
    model = jaxrec.fit("nn-mf-tr", tiny, preset="paper", reg_per_rating=0.1, exact_step=exact, epochs=2)
    (users, items), offset = tables(model), offsets(model, tiny)
    assert np.abs(offset).max() > 0.1
    for ratings, p, s in zip(dense(model, tiny), users["factors"], offset, strict=True):
        v, r = items["factors"][np.isfinite(ratings)], ratings[np.isfinite(ratings)]
        u = np.linalg.solve(v.T @ v + max(0.1 * len(r), 1e-9) * np.eye(30), v.T @ (r - exact * v @ s))
        np.testing.assert_allclose(p, u + s, atol=2e-3)


def test_trust_serves_users_who_have_no_ratings():
    rng = np.random.default_rng(0)
    user, item = np.nonzero(rng.random((120, 60)) < 0.4)
    rows = pd.DataFrame({"user": user, "item": item, "rating": np.where(user % 2 == item % 2, 5.0, 1.0)})
    truster = np.arange(120).repeat(8)
    trust = pd.DataFrame({"truster": truster, "trustee": (truster + 2 * rng.integers(1, 60, len(truster))) % 120})
    train, test = jaxrec.load(rows[rows.user < 100], trust=trust), rows[rows.user >= 100]
    on, off = (jaxrec.evaluate(jaxrec.fit("nn-mf-tr", train, trust_weight=w), test)["rmse"] for w in (1.0, 0.0))
    assert on < 0.7 * off


def test_a_newcomer_with_friends_alone_gets_their_offset(tiny):
    model, friends = jaxrec.fit("nn-mf-tr", tiny), tiny.user_ids[tiny.trust.truster[[0, -1]]]
    grown = model.with_users(trust=pd.DataFrame({"truster": "new", "trustee": friends}))
    expected = tables(model)[0]["z"][model.user_ids.get_indexer(friends)].sum(axis=0) / np.sqrt(2)
    np.testing.assert_allclose(tables(grown)[0]["factors"][grown.user_ids.get_loc("new")], expected, atol=1e-6)
    assert set(grown.recommend("new").basis) == {"fold-in"}
