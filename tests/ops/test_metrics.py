import ir_measures
import numpy as np
import pytest
import sklearn.metrics
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxrec.ops import metrics

seeded = settings(max_examples=20, derandomize=True, deadline=None, database=None)


def test_the_ideal_list_comes_from_the_truth():
    found = metrics.ranking_metrics(np.array([[True, False, False]]), np.array([2]), 3)
    assert found["ndcg@3"] == pytest.approx(1 / (1 + 1 / np.log2(3)))


def test_f1_comes_from_the_means_and_pooled_hits_from_the_sums():
    found = metrics.ranking_metrics(np.array([[True, True], [False, False]]), np.array([4, 1]), 2)
    assert found["f1@2"] == pytest.approx(2 * 0.5 * 0.25 / (0.5 + 0.25))
    assert found["pooled_hr@2"] == pytest.approx(2 / 5)


@seeded
@given(st.integers(0, 2**32), st.sampled_from([0, -1]))
def test_click_and_rating_metrics_agree_with_scikit_learn(seed, low):
    rng = np.random.default_rng(seed)
    positive, chance = rng.permutation(60) < 25, rng.integers(1, 10, 60) / 10  # with many ties
    truth, prediction = low + (1 - low) * positive, low + (1 - low) * chance
    assert metrics.click_metrics(truth, prediction, low, 1) | metrics.rating_metrics(
        truth, prediction
    ) == pytest.approx(
        {
            "auc": sklearn.metrics.roc_auc_score(positive, chance),
            "log_loss": sklearn.metrics.log_loss(positive, chance),
            "mse": sklearn.metrics.mean_squared_error(truth, prediction),
            "rmse": sklearn.metrics.root_mean_squared_error(truth, prediction),
            "mae": sklearn.metrics.mean_absolute_error(truth, prediction),
            "accuracy": sklearn.metrics.accuracy_score(positive, chance > 0.5),
        }
    )


@seeded
@given(st.integers(0, 2**32), st.integers(1, 12))
def test_ranking_metrics_agree_with_ir_measures(seed, cutoff):
    rng = np.random.default_rng(seed)
    lists = [rng.permutation(30)[:12] for _ in range(8)]
    truths = [rng.permutation(30)[: rng.integers(1, 15)] for _ in lists]
    hits = np.array([np.isin(listed, truth) for listed, truth in zip(lists, truths, strict=True)])
    found = metrics.ranking_metrics(hits, np.array([len(truth) for truth in truths]), cutoff)
    run = {str(u): {str(item): -float(rank) for rank, item in enumerate(listed)} for u, listed in enumerate(lists)}
    judged = {str(u): {str(item): 1 for item in truth} for u, truth in enumerate(truths)}
    theirs = {"ndcg": ir_measures.nDCG, "recall": ir_measures.R, "precision": ir_measures.P, "hr": ir_measures.Success}
    for name, measure in theirs.items():
        assert found[f"{name}@{cutoff}"] == pytest.approx((measure @ cutoff).calc_aggregate(judged, run))
