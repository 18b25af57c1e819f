"""Faults that other libraries' users report, and changes to the data that must not matter, for every model."""

import warnings

import jax.export
import numpy as np
import pandas as pd
import pytest

import jaxrec
from jaxrec.ops import cores
from jaxrec.training import checkpoints, loop
from tests.models.every_model import brief, each_engine, each_model, engines_where, fitted, short_budget


def main_metric(model, test):
    return next(iter(jaxrec.evaluate(model, test).values()))


@engines_where(lambda model: "rating" in model.tasks)
def test_predictions_follow_the_rating_scale_and_zero_is_a_rating(name, tiny_split):
    train, test = tiny_split
    usual = fitted(name).predict(test).prediction
    for low, step in ((-10, 5), (0, 0.25), (1e9, 1)):
        rescaled = train.replace(rating=low + step * (train.rating - 1))
        moved = jaxrec.fit(name, rescaled, **short_budget(name)).predict(test).prediction
        assert moved.between(low, low + 4 * step).all()
        assert np.sqrt(np.mean(((moved - low) / step + 1 - usual) ** 2)) < 0.1


@each_engine
def test_row_order_and_the_names_of_ids_change_nothing_beyond_seed_noise(name, tiny_split):
    def renamed(data):
        rng = np.random.default_rng(0)
        return data.replace(user_ids="u" + data.user_ids.str[::-1], item_ids="i" + data.item_ids.str[::-1]).rows(
            rng.permutation(len(data))
        )

    train, test = map(renamed, tiny_split)
    trust = pd.DataFrame(
        {"truster": train.user_ids[train.trust.truster], "trustee": train.user_ids[train.trust.trustee]}
    )
    items = train.items.assign(item=train.item_ids)
    reloaded = jaxrec.load(train.to_frame(), trust, items, context=list(train.context)).replace(split_by="random")
    usual = main_metric(fitted(name), tiny_split[1])
    margin = 0.03 if fitted(name).task == "rating" else 0.15
    assert main_metric(jaxrec.fit(name, reloaded, **short_budget(name)), test) == pytest.approx(usual, rel=margin)


@each_model
def test_five_items_a_user_who_has_them_all_an_empty_review_and_a_user_with_only_a_link(name):
    rows = pd.DataFrame({"user": list("aaaaabbcd"), "item": list("vwxyzvwvx"), "rating": [1, 2, 3, 4, 5, 1, 5, 2, 4]})
    rows = rows.assign(review=["", "good 很好", "bad"] * 3, place=["home", "work", "home"] * 3, timestamp=range(9))
    model = jaxrec.fit(
        name,
        jaxrec.load(rows, pd.DataFrame({"truster": ["e", "b"], "trustee": ["a", "c"]}), context="place"),
        **brief(name),
    )
    lists = model.recommend(list("abe"))
    assert lists.groupby("user").item.agg(sorted).to_dict() == {"b": list("xyz"), "e": list("vwxyz")}
    assert np.isfinite(lists.score).all()
    with warnings.catch_warnings(action="ignore"):
        assert np.isfinite(model.predict(rows.assign(place="never seen")).prediction).all()


@engines_where(lambda model: hasattr(model.config, "learning_rate") and getattr(model.config, "solver", "") != "ridge")
def test_a_wild_learning_rate_stops_with_the_epoch_and_a_remedy(name, tiny_split):
    with pytest.raises(jaxrec.Diverged, match=r"epoch \d+.*learning_rate"):
        jaxrec.fit(name, tiny_split[0], learning_rate=1e12, **brief(name))


@each_engine
def test_a_killed_fit_resumes_to_the_same_bits_and_every_step_lowers_for_accelerators(
    name, tiny_split, tmp_path, monkeypatch
):
    (train, test), steps, run_epoch = tiny_split, [], loop.Loop._epoch

    def watched(self, *arguments):
        steps.append(arguments)
        if len(steps) == kill_at:
            raise KeyboardInterrupt
        return run_epoch(self, *arguments)

    monkeypatch.setattr(loop.Loop, "_epoch", watched)
    monkeypatch.setattr(checkpoints.Checkpoint, "due", lambda self: True)
    kill_at = 0
    unbroken, total = jaxrec.fit(name, train, **brief(name)), len(steps)
    for stage, config, inputs, _, words, epoch in {step[0].name: step for step in steps}.values():
        with cores.as_accelerator():
            state = loop._init.eval_shape(stage.init, config, inputs, words)
            jax.export.export(loop._step, platforms=["cuda", "tpu"])(stage.step, config, inputs, state, words, epoch)
    if total:
        kill_at = 2 * total
        with pytest.raises(KeyboardInterrupt):
            jaxrec.fit(name, train, checkpoint=tmp_path, **brief(name))
    resumed = jaxrec.fit(name, train, checkpoint=tmp_path, **brief(name))
    assert len(steps) == 2 * total + bool(total)
    pd.testing.assert_frame_equal(resumed.predict(test), unbroken.predict(test), check_exact=True)
