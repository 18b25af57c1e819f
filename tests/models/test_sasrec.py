import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special

import jaxrec
from jaxrec.data.log import Log
from jaxrec.fitting import make_trainer
from jaxrec.models.contract import Sizes
from jaxrec.models.neural import sasrec
from jaxrec.ops import windows

pytestmark = pytest.mark.xdist_group("sasrec")

CONFIG, ITEMS = sasrec.Config(rank=8, heads=2, length=6), 12
# One window: the end of one user's history, and the start of another's.
ITEM, PLACE = np.array([[3, 1, 4, 5, 9, 2]]), np.array([[7, 8, 0, 1, 2, 3]])
SMALL = {"rank": 16, "blocks": 1, "length": 8, "dropout": 0.0, "reg": 0.05, "epochs": 12, "patience": 0}


@pytest.fixture(scope="module")
def params():
    shapes = jax.eval_shape(lambda: sasrec.init(jax.random.key(0), CONFIG, Sizes(1, ITEMS)))
    random = np.random.default_rng(0)
    return jax.tree.map(lambda leaf: np.float32(0.5 * random.normal(size=leaf.shape)), shapes)


def naive_output(params, history):
    """F at the last of one user's items, a position and a head at a time."""

    def norm(x, gain):
        return gain * x / np.sqrt(np.mean(x**2) + 1e-6)

    xs = [np.float64(params["items"]["factors"][item]) * np.sqrt(8) for item in history]
    for block in params["blocks"].values():
        q, k, v = np.array([norm(x, block["gains"][0]) @ block["qkv"] for x in xs]).reshape(-1, 3, 2, 4).swapaxes(0, 1)
        for i in range(len(xs)):
            logits = [[q[i, h] @ k[j, h] / 2 + block["by_lag"][h, i - j] for j in range(i + 1)] for h in range(2)]
            x = xs[i] + np.concatenate([special.softmax(logits[h]) @ v[: i + 1, h] for h in range(2)]) @ block["out"]
            xs[i] = x + np.maximum(norm(x, block["gains"][1]) @ block["w1"], 0) @ block["w2"]
    return norm(xs[-1], params["gain"])


def naive_outputs(params):
    return np.array([naive_output(params, ITEM[0, max(0, n - PLACE[0, n]) : n + 1]) for n in range(6)])


encode = jax.jit(lambda params, item, place: sasrec.encode(params, CONFIG, item, place))
loss = jax.jit(lambda params, batch: sasrec.loss(params, CONFIG, batch, None))


def test_the_encoder_matches_a_naive_one(params):
    np.testing.assert_allclose(encode(params, ITEM, PLACE)[0], naive_outputs(params), atol=2e-3)


@pytest.mark.parametrize("changed, moved", [(0, [0, 1]), (1, [1]), (2, [2, 3, 4, 5]), (4, [4, 5])])
def test_a_row_reaches_only_its_own_users_later_rows(params, changed, moved):
    other = np.where(np.arange(6) == changed, 11, ITEM)
    difference = np.abs(encode(params, other, PLACE) - encode(params, ITEM, PLACE))[0].max(axis=1)
    assert np.flatnonzero(difference).tolist() == moved


def test_the_full_loss_is_the_cross_entropy_of_the_rows_that_count(params):
    target, counted = np.array([[1, 4, 5, 9, 2, 6]]), np.array([[True, False, True, True, True, True]])
    skipped = np.broadcast_to(np.isin(np.arange(ITEMS), [0, 9]), (1, 6, ITEMS))
    logits = naive_outputs(params) @ params["items"]["factors"].T + params["items"]["bias"]
    logits[skipped[0] & (np.arange(ITEMS) != target.T)] = -np.inf
    expected = -special.log_softmax(logits, axis=1)[np.arange(6), target[0]][counted[0]].mean()
    batch = sasrec.Batch(ITEM, PLACE, np.arange(ITEMS), 0.0, target, counted, skipped)
    assert loss(params, batch) == pytest.approx(expected, rel=2e-3)


def test_a_sampled_softmax_estimates_the_full_one(params):
    """The counts are so uneven that a sample with no correction would be far off."""
    counts, target = jnp.repeat(jnp.float32([1, 400, 0]), np.array([6, 6, 500])), np.array([[1, 4, 5, 9, 2, 6]])
    config = sasrec.Config(negatives=500)
    params = params | {"items": params["items"] | {"bias": np.float32([2, 0]).repeat(6)}}
    drawn, log_draws = sasrec._candidates(config, counts, jnp.cumsum(jnp.sqrt(counts)), jax.random.key(0))
    assert set(drawn.tolist()) == set(range(ITEMS))
    full, sampled, uncorrected = (
        float(loss(params, sasrec.Batch(ITEM, PLACE, *sample, target, np.ones((1, 6), bool))))
        for sample in ((np.arange(ITEMS), 0.0), (drawn, log_draws), (drawn, np.log(500 / ITEMS)))
    )
    assert sampled == pytest.approx(full, abs=0.05)
    assert uncorrected != pytest.approx(full, abs=0.15)


def random_log():
    random = np.random.default_rng(1)
    user = np.repeat(np.arange(40, dtype=np.int32), random.integers(0, 15, 40))
    return Log.of(user, random.integers(0, ITEMS, len(user), np.int32), None, None)


def test_seen_items_are_those_of_the_users_rows_so_far():
    log = random_log()
    at = (np.arange(0, len(log.user), 5)[:, None] + np.arange(6)) % len(log.user)
    found = jax.jit(windows.seen)(windows.Stream.of(log), at, np.arange(ITEMS))
    so_far = [np.isin(range(ITEMS), log.item[: n + 1][log.user[: n + 1] == log.user[n]]) for n in at.ravel()]
    np.testing.assert_array_equal(found.reshape(-1, ITEMS), so_far)


def test_users_who_share_a_window_get_the_vectors_they_would_alone(params):
    log = random_log()
    packed = windows.newest(log, 41, 6)
    found = windows.at_newest(lambda item, place: encode(params, item, place), jax.device_put(packed))
    histories = [log.item[log.user == user][-6:] for user in range(41)]
    assert len(set(packed.last[packed.last >= 0] // 6)) < len(set(log.user))
    np.testing.assert_allclose(
        found, [naive_output(params, h) if len(h) else np.zeros(8) for h in histories], atol=5e-3
    )


def walks(steps=6):
    """Half the users walk up a ring of 40 items and half walk down it, so the next item depends on the order."""
    user, step = np.divmod(np.arange(400 * steps), steps)
    return pd.DataFrame({"user": user, "item": (user // 2 + step * (-1) ** user) % 40, "timestamp": step})


@pytest.mark.parametrize("negatives", [0, 16])
def test_the_order_of_a_live_session_decides_its_list(negatives):
    model = jaxrec.fit("sasrec", walks(), negatives=negatives, progress=False, **SMALL)
    session = pd.DataFrame({"user": "new", "item": [20, 21, 22]})
    for times, expected in (([1, 2, 3], "23"), ([3, 2, 1], "19")):
        listed = model.with_users(session.assign(timestamp=times)).recommend("new", top=1)
        assert listed.item.astype(str).tolist() == [expected]


def test_seen_items_stay_in_the_softmax_where_people_come_back_to_them():
    assert make_trainer("sasrec", walks(), {})[1].skip_seen
    assert not make_trainer("sasrec", walks(steps=50), {})[1].skip_seen


def test_a_variant_trains_through_its_own_functions():
    def forgetful(block, config, x, visible):
        return jnp.zeros_like(x)

    model = jaxrec.fit(sasrec.SASREC.variant("last-item", attention=forgetful), walks(), progress=False, **SMALL)
    sessions = pd.DataFrame({"user": list("aabb"), "item": [21, 22, 23, 22], "timestamp": [1, 2, 1, 2]})
    scores = model.with_users(sessions).predict(pd.DataFrame({"user": list("ab"), "item": 24})).prediction
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)


def test_heads_must_divide_the_rank():
    with pytest.raises(jaxrec.UserError, match="multiple of its heads"):
        jaxrec.fit("sasrec", walks(), heads=3, progress=False)
