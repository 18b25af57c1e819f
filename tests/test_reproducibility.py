"""One seed gives one result, and each paper's model keeps its recorded figure on a small demo set."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxrec
from tests.models.every_model import fitted, models_where

# Seed 0's RMSE on one split of `tiny`, by preset. Other JAX versions and hardware round differently, and a stochastic
# fit magnifies that. DRAAT's presets differ by less than seeds do in NDCG, so tests/models/draat records their losses.
RECORDED = {
    "nn-mf-tr": {"default": 0.777, "paper": 1.470},
    "conf-smf": {"default": 0.788, "paper": 0.812},
    "cdaecf": {"default": 0.745, "paper": 0.772},
    "cfm": {"default": 0.713, "paper": 0.744},
}
TOLERANCE = 0.02

SCRIPT = """
import sys, jaxrec, numpy
from jaxrec.data.named.demo import demo
train, test = jaxrec.split(demo(users=100, items=90, rows=2400, seed=0))
numpy.save(sys.argv[2], jaxrec.fit(sys.argv[1], train).predict(test).prediction)
"""


@models_where(among=[*RECORDED, "draat"])
def test_another_process_gets_the_same_bits_and_another_seed_does_not(name, tiny_split, tmp_path):
    if jax.default_backend() != "cpu":
        pytest.skip("The order of sums varies on an accelerator")
    train, test = tiny_split
    here = fitted(name).predict(test).prediction
    subprocess.run([sys.executable, "-c", SCRIPT, name, tmp_path / "there.npy"], check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "there.npy"), here)
    assert not np.array_equal(jaxrec.fit(name, train, seed=1).predict(test).prediction, here)


@models_where(among=RECORDED)
def test_a_small_run_keeps_its_recorded_figure(name, tiny):
    train, test = jaxrec.split(tiny, task="click")  # which keeps the rows that the figures were recorded on
    models = {preset: jaxrec.fit(name, train, preset=preset) for preset in RECORDED[name]}
    found = {preset: jaxrec.evaluate(model, test)["rmse"] for preset, model in models.items()}
    assert found == pytest.approx(RECORDED[name], abs=TOLERANCE)


def test_a_users_own_jax_settings_change_little(tiny_split, tmp_path):
    settings = {"JAX_ENABLE_X64": "1", "JAX_DEFAULT_PRNG_IMPL": "rbg"}
    subprocess.run(
        [sys.executable, "-c", SCRIPT, "conf-smf", tmp_path / "x.npy"], check=True, env=os.environ | settings
    )
    here = fitted("conf-smf").predict(tiny_split[1]).prediction
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), here, atol=0.02)
