import numpy as np
import pytest
import scipy.stats

from jaxrec.evaluation.significance import holm, paired_tests


def simulate(random, *, models=2, seeds=3, users=300, luck=0.02, lead=0.0):
    """Users' losses under equally good models: each suits some users better, and each fit is lucky or not."""
    losses = random.exponential(size=users) + 0.3 * random.standard_t(5, (models, 1, users))
    losses = losses + 0.2 * random.normal(size=(models, seeds, users)) + luck * random.normal(size=(models, seeds, 1))
    losses[0] -= lead
    values = losses.mean(axis=2)
    return values, (losses - values[..., None]) / users


def rejections(runs, **design):
    random = np.random.RandomState(0)
    return np.mean([(paired_tests(*simulate(random, **design)).p_holm < 0.05).any() for _ in range(runs)])


@pytest.mark.parametrize("seeds, luck", [(3, 0.0), (3, 0.04), (3, 0.3), (5, 0.04), (5, 0.3), (10, 0.1), (1, 0.0)])
def test_equally_good_models_differ_one_time_in_twenty(seeds, luck):
    assert 0.03 <= rejections(2000, seeds=seeds, luck=luck) <= 0.07


def test_the_luckiest_of_six_equal_models_is_rarely_called_better():
    assert rejections(1000, models=6, seeds=5, luck=0.04) <= 0.06


def test_one_seed_cannot_allow_for_seeds():
    assert rejections(200, seeds=1, luck=0.04) > 0.25


def test_a_planted_difference_is_found():
    assert rejections(200, luck=0.04, lead=0.2) > 0.9


def test_with_one_seed_it_is_the_paired_t_test():
    values, influence = simulate(np.random.RandomState(1), seeds=1, users=12)
    losses = values + 12 * influence[:, 0]
    expected, found = scipy.stats.ttest_rel(*losses), paired_tests(values, influence)
    assert found.p[0, 1] == pytest.approx(expected.pvalue)
    assert found.difference[0, 1] + found.margin[0, 1] == pytest.approx(expected.confidence_interval().high)


def test_where_users_agree_it_is_welchs_test():
    values = np.random.RandomState(2).normal(size=(2, 4))
    expected = scipy.stats.ttest_ind(*values, equal_var=False).pvalue
    assert paired_tests(values, np.zeros((2, 4, 50))).p[0, 1] == pytest.approx(expected)


def test_identical_models_do_not_differ():
    values, influence = simulate(np.random.RandomState(3), models=1, seeds=1)
    assert paired_tests(values[[0, 0]], influence[[0, 0]]).p_holm[0, 1] == 1


def test_holm_steps_down():
    np.testing.assert_allclose(holm(np.array([0.04, 0.01, 0.03, 0.6])), [3 * 0.03, 4 * 0.01, 3 * 0.03, 0.6])
