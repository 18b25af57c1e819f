"""Defaults against the trivial baselines on public data. These run when JAXREC_DATA names its folder."""

import pytest

import jaxrec


@pytest.mark.parametrize("name", ["nn-mf-tr", "conf-smf", "bayes-mf"])
def test_rating_models_beat_biases_on_filmtrust(real_data, name):
    train, test = jaxrec.split(jaxrec.datasets.load("filmtrust"), seed=7)
    ours, floor = (jaxrec.evaluate(jaxrec.fit(each, train), test)["rmse"] for each in (name, "bias"))
    assert ours < floor - 0.005


def test_ials_is_far_above_popularity_on_lastfm(real_data):
    train, test = jaxrec.split(jaxrec.datasets.load("lastfm"), seed=7)
    ours, floor = (jaxrec.evaluate(jaxrec.fit(each, train), test)["ndcg@10"] for each in ("ials", "popular"))
    assert ours > 3 * floor
