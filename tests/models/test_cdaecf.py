import functools

import jax
import numpy as np
import optax
import pandas as pd
import pytest

import jaxrec
from jaxrec.models import cdaecf
from jaxrec.models.config import Settings
from jaxrec.models.neural import autoencoders, text_reader
from jaxrec.ops import descent, user_tiles
from tests.models import gradients
from tests.models.gradients import KEY, randomised

BRIEF = {"epochs": 3, "patience": 0, "text_weight": 0.1}


def started(data, task, preset=None, **changes):
    config = autoencoders.CDAECF.configured(task, preset, rank=4, **changes)
    sizes, batch = cdaecf.prepare(config, data, task=task, start=randomised(np.zeros((data.user_slots, 4))))
    return config, gradients.random_params(cdaecf, config, sizes), batch


def sigmoid(values):
    return 1 / (1 + np.exp(-values))


def as_matrix(data, values):
    matrix = np.zeros((data.user_slots, data.item_slots))
    matrix[data.user, data.item] = values
    return matrix


def dense_outputs(params, batch, rows, activation):
    hidden = activation(rows @ params["encoder"] + batch.start + params["users"] + params["hidden_bias"])
    return hidden @ params["decoder"].T + params["output_bias"]


def test_the_cnn_follows_its_formulas():
    words, reader = randomised(np.zeros((2, 7, 4))), text_reader.Reader(kernels=5, rank=3)
    weights = randomised(jax.eval_shape(reader.init, KEY, words))
    convolution, dense, rating = (weights["params"][name] for name in ("convolution", "vector", "rating"))
    kernels = convolution["kernel"].T.reshape(5, 3, 4)
    maps = np.array([[[np.sum(kernel * text[n : n + 3]) for kernel in kernels] for n in range(5)] for text in words])
    vector = np.maximum(np.maximum(maps + convolution["bias"], 0).max(axis=1) @ dense["kernel"] + dense["bias"], 0)
    found = reader.apply(weights, words)
    np.testing.assert_allclose(found[0], vector, atol=1e-5)
    np.testing.assert_allclose(found[1], vector @ rating["kernel"][:, 0] + rating["bias"], atol=1e-5)


def test_the_published_autoencoder_follows_its_formulas(tiny):
    config, params, batch = started(tiny, "rating", "paper")
    expected = 5 * dense_outputs(params, batch, as_matrix(tiny, tiny.rating / 5), sigmoid)
    scores = jax.jit(lambda params: cdaecf.score(params, config, batch))(params)
    np.testing.assert_allclose(scores, expected[batch.user[:, None], batch.item], atol=1e-4)
    settings = autoencoders.CDAECF.settings(config, "rating")
    saved = jax.jit(autoencoders.AUTOENCODER.export)(settings, (batch, None), descent.Averaging(None, params, None))
    base, users, items = autoencoders.CDAECF.vectors(settings, saved)
    np.testing.assert_allclose(base[:, None] + users @ items.T, expected, atol=1e-4)


def test_the_ranking_loss_is_that_of_the_dense_matrix_with_its_penalties(tiny):
    config, params, batch = started(tiny, "ranking", noise=0.0, reg=6.0, bias_reg=5.0, learning_rate=1e-9)
    known, users, items = as_matrix(tiny, 1), tiny.user_counts > 0, tiny.item_counts > 0
    rows = known / np.sqrt(np.maximum(known.sum(axis=1, keepdims=True), 1))
    errors = np.where(known, 1, config.zero_weight) * (dense_outputs(params, batch, rows, np.tanh) - known) ** 2
    penalty = 6 * np.sum(params["encoder"][items] ** 2 + params["decoder"][items] ** 2)
    penalty += 5 * np.sum(params["output_bias"][items] ** 2) + 30 * np.sum(params["users"][users] ** 2)
    expected = (errors[users][:, items].sum() + penalty) / 2 / len(tiny)
    assert float(jax.jit(lambda p: cdaecf.loss(p, config, batch, KEY))(params)) == pytest.approx(expected, rel=1e-4)

    one_batch = user_tiles.Batches.of(batch.user, batch.mask, tiny.user_slots, steps=0.5)
    state = descent.Averaging.of(descent.init(cdaecf.optimizer(config), params))
    settings = autoencoders.CDAECF.settings(config, "ranking")
    info = jax.jit(autoencoders.AUTOENCODER.step)(settings, (batch, one_batch), state, KEY)[1]
    assert float(info["loss"]) == pytest.approx(expected, rel=1e-4)


def test_the_published_loss_covers_known_ratings_unless_zeros_are_given_a_weight(tiny):
    (config, params, batch), rows = started(tiny, "ranking", "paper", noise=0.0), as_matrix(tiny, tiny.rating / 5)
    errors = (dense_outputs(params, batch, rows, sigmoid) - rows) ** 2 / 2 / len(tiny)
    found = jax.jit(lambda p: [cdaecf.loss(p, config, batch, KEY, zero_weight) for zero_weight in (None, 1.0)])(params)
    expected = errors[rows > 0].sum(), errors[tiny.user_counts > 0][:, tiny.item_counts > 0].sum()
    np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize("task", ["rating", "ranking"])
def test_the_gradient_matches_finite_differences(task, tiny):
    gradients.assert_gradient_matches_differences(cdaecf, *started(tiny, task))


def test_a_plain_optax_loop_learns_more_than_the_biases(tiny_split):
    (train, test), config = tiny_split, cdaecf.Config(rank=16)
    sizes, batch = cdaecf.prepare(config, train)
    pairs = train.user_ids.get_indexer(test.user_ids)[test.user], train.item_ids.get_indexer(test.item_ids)[test.item]
    error = jax.jit(lambda params: ((cdaecf.score(params, config, batch, pairs) - test.rating) ** 2).mean() ** 0.5)
    before, after = (error(gradients.descended(cdaecf, config, sizes, batch, steps)) for steps in (0, 100))
    assert after < 0.97 * before


def test_vmap_over_seeds_and_penalties_equals_the_separate_calls(tiny):
    config = cdaecf.Config(rank=4)
    gradients.assert_vmap_equals_separate_calls(cdaecf, config, *cdaecf.prepare(config, tiny, task="ranking"))


def test_a_swapped_loss_or_optimizer_changes_the_fit(tiny_split):
    (train, test), model = tiny_split, autoencoders.DAE
    whole_row = model.variant("whole-row", loss=functools.partial(cdaecf.loss, zero_weight=1.0))
    still = model.variant("still", optimizer=lambda config: optax.sgd(0.0))
    usual, lower, flat = (
        jaxrec.fit(each, train, preset="paper", epochs=20).predict(test).prediction
        for each in (model, whole_row, still)
    )
    assert lower.mean() < usual.mean() - 1
    assert flat.std() < 0.8 * usual.std()


def test_a_sample_of_a_large_catalogue_weighs_each_item_once_on_average(tiny, monkeypatch):
    monkeypatch.setattr(cdaecf, "_CATALOGUE_IN_A_STEP", 20)
    batch = started(tiny, "ranking")[2]
    items, weights = jax.vmap(functools.partial(cdaecf._catalogue, batch))(jax.random.split(KEY, 20_000))
    assert items.shape[1] == 20
    np.testing.assert_allclose(np.bincount(items.ravel(), weights.ravel()) / 20_000, tiny.item_counts > 0, atol=0.1)


def planted(topics):
    """Each user has an item that all have, and one of their group's, which is held out for half of them."""
    random, user = np.random.default_rng(0), np.repeat(np.arange(600), 2)
    group, special = user % 2, np.arange(len(user)) % 2
    item = special * (1 + 15 * group + random.integers(15, size=len(user)))
    review = [topics[2].join(random.choice(topics[g], 8)) for g in group]
    rows, held = pd.DataFrame({"user": user, "item": item, "review": review}), (special == 1) & (user >= 300)
    return jaxrec.load(rows[~held]), rows[held]


@pytest.mark.parametrize(
    "topics",
    [
        (["drum", "snare", "cymbal", "stick"], ["violin", "bow", "rosin", "string"], " "),
        ([*"鼓镲槌敲"], [*"琴弓弦拉"], ""),
    ],
    ids=["English", "Chinese"],
)
def test_review_vectors_learn_a_signal_that_the_ratings_lack(topics):
    (train, test), settings = planted(topics), {"epochs": 20, "patience": 0, "text_weight": 0.1, "reg": 3}
    real, shuffled, without = (
        jaxrec.evaluate(jaxrec.fit("cdaecf", train, **settings | changes), test)["hr@10"]
        for changes in ({}, {"shuffle_text": True}, {"text_weight": 0})
    )
    assert real > 1.5 * max(shuffled, without)


def test_it_reads_reviews_then_item_text_and_otherwise_says_so(tiny_split):
    train = tiny_split[0]
    blank = train.replace(review=train.review.str[:0])
    assert jaxrec.fit("cdaecf", train, **BRIEF).config.text == "reviews"
    assert jaxrec.fit("cdaecf", blank, **BRIEF).config.text == "items"
    with pytest.warns(UserWarning, match="neither reviews nor item text"):
        model = jaxrec.fit("cdaecf", blank.replace(items=None), **BRIEF)
    assert (model.config.text_weight, set(model.curve.stage)) == (0, {"autoencoder"})
    with pytest.raises(jaxrec.UnsuitableData, match="no such text"):
        jaxrec.fit("cdaecf", blank, text="reviews")


@pytest.mark.parametrize("document", ["mean", "sequence"])
def test_empty_and_wordless_reviews_are_served(document, tiny_split):
    train, test = tiny_split
    for review in (train.review.mask(train.user % 2 == 0, ""), train.review.str[:0] + "!?"):
        model = jaxrec.fit("cdaecf", train.replace(review=review), document=document, **BRIEF)
        assert jaxrec.evaluate(model, test)["rmse"] < test.rating.std()


def test_the_sequence_is_a_users_first_words_in_order(monkeypatch):
    monkeypatch.setattr(text_reader, "_SEQUENCE", 4)
    rows = pd.DataFrame({"user": [*"xyxx"], "item": range(4), "review": ["a b", "c a", "", "c b a"]})
    data = jaxrec.load(rows)
    corpus = text_reader._read(Settings.of(cdaecf.Config(text="reviews"), "ranking"), data, {})
    found = text_reader._first_words(corpus, data, np.bincount(corpus.text))
    assert found[:2].tolist() == [[0, 1, 2, 1], [2, 0, 63, 63]]


def test_a_user_who_has_every_item_trains_and_gets_an_empty_list():
    rows = [("all", item) for item in range(12)] + [(user, user % 3 * 4 + n) for user in range(30) for n in range(4)]
    model = jaxrec.fit("dae", pd.DataFrame(rows[:-1], columns=["user", "item"]), patience=0)
    assert model.recommend(["all"]).empty
    assert model.recommend([29], top=1).item.tolist() == ["11"]


@pytest.mark.parametrize("task", ["rating", "ranking"])
def test_folding_a_known_user_in_again_gives_their_scores(task, tiny_split):
    model, rows = jaxrec.fit("cdaecf", tiny_split[0], task=task, **BRIEF), tiny_split[0].to_frame()
    own = rows[rows.user == rows.user[0]]
    np.testing.assert_allclose(model.with_users(own).predict(own).prediction, model.predict(own).prediction, atol=2e-3)


def test_the_rating_scale_changes_nothing(tiny_split):
    train, test = tiny_split
    usual, wider = (
        jaxrec.fit("cdaecf", data, **BRIEF).predict(test)
        for data in (train, train.replace(rating=20 * train.rating - 50))
    )
    np.testing.assert_allclose((wider.prediction + 50) / 20, usual.prediction, atol=0.01)
