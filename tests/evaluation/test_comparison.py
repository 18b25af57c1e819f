import numpy as np
import pandas as pd
import pytest

import jaxrec
from jaxrec.evaluation import negatives
from jaxrec.evaluation.line_up import line_up
from jaxrec.evaluation.measuring import Fold, Protocol
from jaxrec.evaluation.significance import paired_tests


def test_each_cell_is_what_fit_and_evaluate_give(tiny, own):
    comparison = jaxrec.compare(tiny, {"own": own, "firm": "bias:reg=30"}, seeds=[4, 7], folds=2)
    assert list(comparison.results) == ["model", "seed", "fold", "metric", "value"]
    values = comparison.results.set_index(["model", "seed", "fold", "metric"]).value
    assert len(values) == 4 * 2 * 2 * 2
    for number, (train, test) in enumerate(jaxrec.folds(tiny, 2), 1):
        assert values["firm", 7, number, "mae"] == jaxrec.evaluate(jaxrec.fit("bias", train, reg=30), test)["mae"]
    table = comparison.table.set_index("model")
    assert list(table.index) == ["bias", "firm", "own", "mean"]
    assert list(table.verdict) == ["best", "worse", "worse", "worse"]
    assert table.rmse_sd["own"] == pytest.approx(values["own"][:, :, "rmse"].std())
    assert 0 < table.low["own"] < table.rmse["own"] - table.rmse["bias"] < table.high["own"]
    assert "No model is shown to be better than the trivial baseline, bias." in comparison.verdict


def test_fits_that_differ_only_by_seed_are_not_told_apart(tiny, own):
    """Two hundred comparisons of one noisy model with itself, through the real measurements."""
    train, test = jaxrec.split(tiny)
    fold = Fold(train, test, Protocol.of("rating", None, None, None, None, ()))
    fits = [fold.measure(jaxrec.fit(own, train, seed=s, noise=0.5, epochs=1, progress=False)) for s in range(60)]
    values, influence = np.array([f.metrics["rmse"] for f in fits]), np.array([f.influence for f in fits])
    draws = [np.random.RandomState(run).permutation(60)[:10].reshape(2, 5) for run in range(200)]
    assert 0.01 <= np.mean([paired_tests(values[draw], influence[draw]).p[0, 1] < 0.05 for draw in draws]) <= 0.08


@pytest.mark.parametrize("task, metric", [("rating", "rmse"), ("rating", "mae"), ("click", "auc"), ("ranking", None)])
def test_a_users_influence_is_what_leaving_them_out_changes(task, metric, tiny):
    train, test = jaxrec.split(tiny.replace(rating=1.0 * (tiny.rating > 3)) if task == "click" else tiny)
    model = jaxrec.fit("popular" if task == "ranking" else "bias", train)
    protocol = Protocol.of(task, metric, None, None, None, ())
    measures = Fold(train, test, protocol).measure(model)
    without = [jaxrec.evaluate(model, test.rows(test.user != user))[protocol.metric] for user in range(12)]
    change = measures.metrics[protocol.metric] - np.array(without)
    np.testing.assert_allclose(measures.influence[:12], change, rtol=0.15, atol=0.05 * np.abs(change).max())


def test_results_by_activity_keep_unknown_users_apart(tiny_split):
    train, test = (part.to_frame()[["user", "item", "rating"]] for part in tiny_split)
    test = pd.concat([test, test.head(7).assign(user="stranger")])
    groups = jaxrec.compare(train, ["mean"], test=test, seeds=1, activity=[10]).by_activity.query("model == 'mean'")
    counts = test.user.map(train.user.value_counts()).fillna(0)
    errors = (test.rating - train.rating.mean()) ** 2
    parts = [errors[counts == 0], errors[counts.between(1, 10)], errors[counts > 10]]
    assert groups.activity.tolist() == ["none", "1-10", "over 10"]
    assert groups.rows.tolist() == list(map(len, parts))
    np.testing.assert_allclose(groups.value, [np.sqrt(part.mean()) for part in parts], rtol=1e-6)


def test_a_model_that_cannot_run_is_listed_with_its_reason(tiny):
    comparison = jaxrec.compare(tiny.replace(trust=None), ["bias", "nn-mf-tr", "ials"], seeds=1)
    assert "needs trust" in comparison.skipped["nn-mf-tr"]
    assert "ials could not run: ials does not do the rating task" in str(comparison)
    assert "With one seed" in str(comparison)


def test_variants_are_read_from_text(tiny, registered):
    variants, task = line_up("nn-mf-tr:paper, als:rank=8,reg=3,nn-mf-tr:no-trust", tiny, None)
    assert [v.label for v in variants] == ["mean", "bias", "nn-mf-tr:paper", "als:rank=8:reg=3", "nn-mf-tr:no-trust"]
    assert (task, variants[2].preset, variants[3].config(task).reg) == ("rating", "paper", 3.0)
    assert (variants[4].given(tiny).trust, variants[4].config(task).trust_weight) == (None, 0)
    assert line_up(["ials"], tiny, None)[1] == "ranking"
    assert "item-mean" in [variant.label for variant in line_up(None, tiny, None)[0]]
    everything = {variant.label for variant in line_up("all", tiny, "ranking")[0]}
    assert everything == set(jaxrec.list_models().query("tasks.str.contains('ranking')").model)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"models": ["alz"]}, "Did you mean 'als'"),
        ({"models": ["als:rnak=3"]}, "Did you mean 'rank'"),
        ({"models": ["nn-mf-tr:notrust"]}, "Did you mean 'no-trust'"),
        ({"models": {"bias": "als"}}, "both called 'bias'"),
        ({"seed": 1}, "Use seeds"),
        ({"rank": 8}, "after its name"),
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": [1, 1]}, "different seeds"),
        ({"folds": 3, "test": 0.1}, "cannot be used with test"),
        ({"metric": "ndcg@10"}, "cannot be compared by"),
        ({"negatives": 0}, "negatives must be"),
        ({"task": "click", "models": ["bias"]}, "needs ratings of 0 and 1"),
    ],
)
def test_a_mistake_is_named(options, message, tiny):
    with pytest.raises(jaxrec.UserError, match=message):
        jaxrec.compare(tiny, **options)


def test_test_rows_that_were_trained_on_are_pointed_out(tiny):
    with pytest.warns(UserWarning, match="also training rows"):
        comparison = jaxrec.compare(tiny, ["bias"], test=tiny.rows(np.arange(50)), seeds=1)
    assert "50 of 50 test rows are also training rows" in comparison.to_html()


def test_sampled_negatives_are_distinct_unseen_training_items(tiny, tiny_split):
    train, test = tiny_split
    sample = negatives.draw(train, test, 20, None).to_frame()
    drawn, rated = sample[sample.rating == 0], tiny.to_frame()
    assert not sample.duplicated(["user", "item"]).any()
    assert drawn.merge(rated, on=["user", "item"]).empty
    catalogue = set(train.to_frame().item)
    assert set(drawn.item) == catalogue
    for user, items in drawn.groupby("user").item:
        assert len(items) == min(20, len(catalogue - set(rated.item[rated.user == user])))


def test_sampling_every_item_is_the_full_ranking_and_is_labelled(tiny):
    models = ["bias:task=rating"]
    full, every, few = (jaxrec.compare(tiny, models, task="ranking", seeds=1, negatives=n) for n in (None, 500, 5))
    assert every.table["sampled_ndcg@10"].iloc[-1] == pytest.approx(full.table["ndcg@10"].iloc[-1])
    assert few.table["sampled_ndcg@10"][0] > full.table["ndcg@10"][0]
    assert "5 sampled negatives" in few.notes[-1]


def test_trials_tune_each_model_on_training_rows(tiny, tiny_split, own):
    comparison = jaxrec.compare(tiny, [own], seeds=[2], trials=5)
    tuned = jaxrec.tune(own, tiny_split[0], trials=5, seed=2)
    assert comparison.cells[-1].settings["reg"] == tuned.best["reg"] != own.config.reg
    assert comparison.cells[-1].metrics["rmse"] == jaxrec.evaluate(tuned.model, tiny_split[1])["rmse"]


def test_the_default_comparison_on_ratings_covers_lists(tiny_split, tmp_path):
    train, test = tiny_split
    comparison = jaxrec.compare(train, test=test, seeds=1, out=tmp_path)
    lists = comparison.lists.table.set_index("model")["ndcg@10"]
    assert set(lists.index) == {*comparison.table.model, "popular", "trending", "ials", "ease"}
    liked = comparison.lists.protocol.relevant
    assert liked == np.median(train.rating)
    assert lists["als"] == jaxrec.evaluate(jaxrec.fit("als", train), test, relevant=liked)["ndcg@10"]
    assert "popular" in pd.read_csv(tmp_path / "results.csv").model.tolist()
    for text in (
        str(comparison),
        *((tmp_path / name).read_text() for name in ("report.html", "report.md", "table.tex")),
    ):
        assert f"test rating of {liked:g} or more" in text and f"{lists['popular']:.4f}" in text


def test_task_rating_in_a_ranking_comparison_orders_by_the_prediction_alone(tiny_split):
    train, test = tiny_split
    table = jaxrec.compare(train, ["bias:task=rating"], test=test, task="ranking", seeds=1).table.set_index("model")
    expected = jaxrec.evaluate(jaxrec.fit("bias", train), test, cutoffs=10, order="rating")["ndcg@10"]
    assert table["ndcg@10"]["bias:task=rating"] == expected


def test_a_column_that_may_be_the_rating_is_named_in_the_report(tiny):
    with pytest.warns(UserWarning, match="columns"):
        comparison = jaxrec.compare(tiny.to_frame().rename(columns={"rating": "grade"}), ["popular"], seeds=1)
    assert all("grade" in text for text in (str(comparison), comparison.to_markdown(), comparison.to_html()))
