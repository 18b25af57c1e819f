"""What every registered model must do, in every task it supports."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest

import jaxrec
from jaxrec.fitting import make_trainer
from jaxrec.models import registry
from jaxrec.training.trainer import first_choices
from tests.models.every_model import (
    as_clicks,
    brief,
    cases,
    each_model,
    engines_where,
    fitted,
    models_where,
    short_budget,
)

TRIVIAL = {"rating": "mean", "click": "mean", "ranking": "popular"}


@pytest.mark.parametrize("name, task", cases(lambda model: model.tasks))
def test_it_learns_something(name, task, tiny_split):
    test = as_clicks(tiny_split[1]) if task == "click" else tiny_split[1]
    score, floor = (jaxrec.evaluate(fitted(each, task), test) for each in (name, TRIVIAL[task]))
    assert all(np.isfinite(value) for value in score.values())
    if name == TRIVIAL[task]:
        assert score["rows"] == len(test)
    elif task == "ranking":
        assert score["ndcg@10"] > 0.9 * floor["ndcg@10"]  # popularity is hard to beat on these rows; see the next test
    else:
        assert score["rmse"] < 0.98 * floor["rmse"]


@models_where(lambda model: "ranking" in model.tasks and model.name not in ("popular", "trending"))
def test_it_ranks_far_above_popularity_where_tastes_differ(name, tiny_split):
    """Each user's items come from one third of the catalogue. The sizes stay, so that nothing compiles again."""
    train, random = tiny_split[0], np.random.RandomState(0)
    tastes = np.argsort((np.arange(90) % 3 != np.arange(100)[:, None] % 3) + random.rand(100, 90), axis=1)
    nth = pd.Series(train.user).groupby(train.user).cumcount().to_numpy()
    planted = train.replace(item=np.int32(tastes[train.user, nth]))
    users = np.flatnonzero((train.user_counts > 0) & (train.user_counts < 25))
    test = pd.DataFrame({"user": train.user_ids[users.repeat(5)], "item": train.item_ids[tastes[users, 25:30].ravel()]})
    found, floor = (
        jaxrec.evaluate(jaxrec.fit(each, planted, task="ranking", **short_budget(each)), test)["ndcg@10"]
        for each in (name, "popular")
    )
    assert found > 1.5 * floor


@pytest.mark.parametrize("name, preset", cases(lambda model: model.presets))
def test_each_preset_gives_finite_predictions(name, preset, tiny_split):
    model = jaxrec.fit(name, tiny_split[0], preset=preset, **brief(name))
    assert np.isfinite(model.predict(tiny_split[1]).prediction).all()


@each_model
def test_predictions_keep_row_order_and_name_their_basis(name, tiny_split):
    model, row = fitted(name), tiny_split[0].to_frame().iloc[0]
    pairs = pd.DataFrame(
        {"user": [row.user, "?", row.user, "?", row.user], "item": [row["item"]] * 2 + ["?"] * 2 + [row["item"]]}
    )
    result = model.predict(pairs)
    assert list(result.columns[:4]) == ["user", "item", "prediction", "basis"]
    assert result.basis.tolist() == ["model", "unknown-user", "unknown-item", "unknown-both", "model"]
    assert result.user.tolist() == pairs.user.tolist()
    assert np.isfinite(result.prediction).all()
    assert result.prediction[0] == pytest.approx(result.prediction[4], rel=1e-5)
    if model.task == "rating":
        assert result.prediction.between(1, 5).all()


@each_model
def test_lists_are_the_best_unseen_predictions(name, tiny_split):
    model, seen = fitted(name), tiny_split[0].to_frame()
    lists = model.recommend(top=5, order="choice" if model.task == "ranking" else "rating")
    assert set(lists.user) == set(model.user_ids)
    assert lists["rank"].tolist() == [1, 2, 3, 4, 5] * len(model.user_ids)
    assert lists.merge(seen, on=["user", "item"]).empty
    assert np.isfinite(lists.score).all()
    user = seen.user[0]
    unseen = sorted(set(seen.item) - set(seen.item[seen.user == user]))
    predicted = model.predict(pd.DataFrame({"user": user, "item": unseen})).prediction
    np.testing.assert_allclose(lists.score[lists.user == user], predicted.nlargest(5), rtol=1e-3, atol=1e-4)


@each_model
def test_a_saved_model_restores_to_the_same_results(name, tiny_split, tmp_path):
    fitted(name).save(tmp_path / "model")
    restored = jaxrec.restore(tmp_path / "model")
    assert restored.config == fitted(name).config
    pd.testing.assert_frame_equal(
        restored.predict(tiny_split[1]), fitted(name).predict(tiny_split[1]), check_exact=True
    )
    pd.testing.assert_frame_equal(restored.recommend(top=5), fitted(name).recommend(top=5), check_exact=True)
    assert (
        tiny_split[0].review[tiny_split[0].review.str.len().idxmax()].encode() not in (tmp_path / "model").read_bytes()
    )


@engines_where(lambda model: model.stages)
def test_validation_rows_change_no_bit_of_what_is_learnt_and_other_rows_do(name, tiny_split):
    """Also shows that one seed gives one result."""
    train = tiny_split[0]
    settings = brief(name) | ({"patience": 0} if hasattr(registry.get(name).config, "patience") else {})
    held = make_trainer(name, train, settings)[0].validation.mask()

    def learnt(changed):
        item = np.where(changed, (train.item + 7) % len(train.item_ids), train.item)
        rating, review = np.where(changed, 6 - train.rating, train.rating), train.review.mask(changed, "leak")
        trainer, config = make_trainer(name, train, settings)
        data = trainer.loop.data
        changes = {"item": item.astype(np.int32), "rating": rating, "review": None if data.review is None else review}
        trainer = dataclasses.replace(trainer, loop=dataclasses.replace(trainer.loop, data=data.replace(**changes)))
        params = trainer.validating(held).run(first_choices(trainer.model, config)).params
        return [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(params)]

    assert learnt(np.zeros_like(held)) == learnt(held) != learnt(np.roll(held, 1))


@models_where(lambda model: "rating" in model.tasks)
def test_a_rating_models_lists_are_no_worse_than_popularity(name, tiny_split):
    found, floor = (jaxrec.evaluate(fitted(each), tiny_split[1], relevant=4)["ndcg@10"] for each in (name, "popular"))
    assert found >= floor


@each_model
def test_it_is_refused_without_what_it_needs(name, tiny_split):
    model, bare = registry.get(name), jaxrec.load(tiny_split[0].to_frame()[["user", "item", "rating"]])
    assert set(model.needs) <= set(model.uses)
    assert {*model.space, *model.choices} <= set(dataclasses.asdict(model.config))
    if model.needs:
        with pytest.raises(jaxrec.UnsuitableData, match="needs"):
            jaxrec.fit(name, bare)
    if "trust" in model.needs:
        strangers = pd.DataFrame({"truster": ["x", "y"], "trustee": ["y", "z"]})
        with pytest.raises(jaxrec.UnsuitableData, match="names a user"):
            jaxrec.fit(name, jaxrec.load(bare.to_frame(), trust=strangers))


@each_model
def test_fold_in_serves_a_newcomer(name, tiny_split):
    model, rows = fitted(name), tiny_split[0].to_frame()
    twin = rows.user.value_counts().index[0]
    history = rows[rows.user == twin].assign(user="newcomer")
    grown = model.with_users(history)
    listed = grown.recommend(["newcomer"], top=5)
    assert listed.basis.tolist() == ["fold-in"] * 5
    assert not set(listed.item) & set(history.item)
    pd.testing.assert_frame_equal(grown.predict(tiny_split[1]), model.predict(tiny_split[1]))
    items = rows.item.unique()
    new, old = (grown.predict(pd.DataFrame({"user": user, "item": items})).prediction for user in ("newcomer", twin))
    assert np.sqrt(np.mean((new - old) ** 2)) <= 0.75 * old.std() + 1e-6


@models_where(lambda model: "ranking" in model.tasks)
def test_a_newcomer_who_dislikes_everything_gets_none_of_it_back(name, tiny_split):
    rows = tiny_split[0].to_frame().drop_duplicates("item").head(5).assign(user="grump", rating=-1)
    listed = fitted(name, "ranking").with_users(rows).recommend("grump", top=100)
    assert len(listed) == tiny_split[0].to_frame().item.nunique() - 5
    assert not set(listed.item) & set(rows.item)


def test_a_model_with_no_fold_in_refuses_newcomers(tiny_split):
    model = jaxrec.fit(dataclasses.replace(registry.get("bias"), name="fixed", fold_in=None), tiny_split[0])
    with pytest.raises(jaxrec.UserError, match="cannot fold"):
        model.with_users(tiny_split[1])
