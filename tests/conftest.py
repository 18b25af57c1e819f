import os
from pathlib import Path

import pytest

import jaxrec
from jaxrec.data.named.demo import demo
from jaxrec.runtime import compile_cache, isolation

# `start.py quick` leaves these out, but for the cases of a few models that compile in a moment.
SLOW = (
    "evaluation/test_comparison.py::test_the_default_comparison_on_ratings_covers_lists",
    "evaluation/test_selection.py::test_on_ratings_it_predicts_as_its_rating_models",
    "experiments/",
    "models/draat/test_draat.py",
    "models/test_cdaecf.py::test_review_vectors_learn_a_signal",
    "models/test_contract.py",
    "models/test_faults.py",
    "models/test_real_data.py",
    "test_docs.py::test_the_examples_run",
    "test_notebooks.py",
    "test_reproducibility.py",
    "training/test_devices.py",
    "training/test_saved_models.py",
)
QUICK_MODELS = ("bias", "popular", "als", "ials")


def pytest_collection_modifyitems(items):
    for item in items:
        model = item.callspec.params.get("name") if hasattr(item, "callspec") else None
        if item.nodeid.removeprefix("tests/").startswith(SLOW) and model not in QUICK_MODELS:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="module", autouse=True)
def room_for_code():
    """Tests that compile without fitting would otherwise never unload any code."""
    isolation.make_room_for_code()


@pytest.fixture(scope="session", autouse=True)
def kept_code():
    """Tests that call a model's functions directly get jaxrec's compile cache too."""
    with compile_cache.active():
        yield


@pytest.fixture(scope="session")
def tiny():
    """A small demo set with every kind of data. Sharing it shares compiled code."""
    return demo(users=100, items=90, rows=2400, seed=0)


@pytest.fixture(scope="session")
def tiny_split(tiny):
    return jaxrec.split(tiny, test=0.2, seed=0)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("JAXREC_DATA"):
        pytest.skip("JAXREC_DATA does not name a folder of real data")
    return Path(os.environ["JAXREC_DATA"])
