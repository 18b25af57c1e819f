import dataclasses
import functools

import jax
import numpy as np
import pandas as pd
import pytest

import jaxrec
from jaxrec.models import cdaecf
from jaxrec.models.cdaecf import autoencoder, reading
from jaxrec.models.config import Settings

KEY, BRIEF = jax.random.key(0), {"epochs": 3, "patience": 0, "text_weight": 0.1}


def randomised(tree):
    random = np.random.default_rng(0)
    return jax.tree.map(lambda leaf: random.normal(0, 0.3, leaf.shape).astype(np.float32), tree)


def started(data, task, **changes):
    config = Settings.of(dataclasses.replace(cdaecf.DAE.config, rank=4, user_input=True, **changes), task)
    inputs = autoencoder.prepare(config, data, {})
    inputs = jax.device_put(inputs._replace(start=randomised(inputs.start)))
    state = jax.jit(autoencoder.init)(config, inputs, KEY)
    weights = randomised(state.average)
    return config, inputs, state._replace(descending=state.descending._replace(weights=weights), average=weights)


def as_matrix(data, values):
    matrix = np.zeros((data.user_slots, data.item_slots))
    matrix[data.user, data.item] = values
    return matrix


def dense_outputs(inputs, weights, rows, activation):
    tables, bias = weights["tables"], weights["net"]["params"]["bias"]
    hidden = activation(rows @ tables["encoder"] + np.asarray(inputs.start) + tables["users"] + bias)
    return hidden @ tables["decoder"].T + tables["bias"]


def test_the_cnn_follows_its_formulas():
    words, reader = randomised(np.zeros((2, 7, 4))), reading.Reader(kernels=5, rank=3)
    weights = randomised(jax.eval_shape(reader.init, KEY, words))
    convolution, dense, rating = (weights["params"][name] for name in ("convolution", "vector", "rating"))
    kernels = convolution["kernel"].T.reshape(5, 3, 4)
    maps = np.array([[[np.sum(kernel * text[n : n + 3]) for kernel in kernels] for n in range(5)] for text in words])
    vector = np.maximum(np.maximum(maps + convolution["bias"], 0).max(axis=1) @ dense["kernel"] + dense["bias"], 0)
    found = reader.apply(weights, words)
    np.testing.assert_allclose(found[0], vector, atol=1e-5)
    np.testing.assert_allclose(found[1], vector @ rating["kernel"][:, 0] + rating["bias"], atol=1e-5)


def test_the_published_autoencoder_follows_its_formulas(tiny):
    config, inputs, state = started(tiny, "rating", activation="sigmoid", normalise_input=False, biases=False)
    params = jax.jit(autoencoder.export)(config, inputs, state)
    base, users, items = cdaecf.DAE.vectors(config, params)
    expected = 5 * dense_outputs(
        inputs, state.average, as_matrix(tiny, tiny.rating / 5), lambda x: 1 / (1 + np.exp(-x))
    )
    np.testing.assert_allclose(base[:, None] + users @ items.T, expected, atol=1e-4)


def test_the_ranking_loss_is_that_of_the_dense_matrix(tiny, monkeypatch):
    monkeypatch.setattr(autoencoder, "_FEWEST_STEPS", 0.5)  # one batch holds every user whole
    config, inputs, state = started(tiny, "ranking", noise=0.0, batch_size=1000, reg=6.0, shown_weight=1.0)
    known = as_matrix(tiny, 1)
    rows = known / np.sqrt(np.maximum(known.sum(axis=1, keepdims=True), 1))
    errors = np.where(known, 1, config.zero_weight) * (dense_outputs(inputs, state.average, rows, np.tanh) - known) ** 2
    expected = errors[tiny.user_counts > 0][:, tiny.item_counts > 0].sum() / 2 / len(tiny)
    assert float(jax.jit(autoencoder.step)(config, inputs, state, KEY)[1]["loss"]) == pytest.approx(expected, rel=1e-4)


def test_a_sample_of_a_large_catalogue_weighs_each_item_once_on_average(tiny, monkeypatch):
    monkeypatch.setattr(autoencoder, "_CATALOGUE_IN_A_STEP", 20)
    inputs = started(tiny, "ranking")[1]
    items, weights = jax.vmap(functools.partial(autoencoder._catalogue, inputs))(jax.random.split(KEY, 20_000))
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
    monkeypatch.setattr(reading, "_SEQUENCE", 4)
    rows = pd.DataFrame({"user": [*"xyxx"], "item": range(4), "review": ["a b", "c a", "", "c b a"]})
    data = jaxrec.load(rows)
    corpus = reading._read(Settings.of(cdaecf.Config(text="reviews"), "ranking"), data, {})
    found = reading._first_words(corpus, data, np.bincount(corpus.text))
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
