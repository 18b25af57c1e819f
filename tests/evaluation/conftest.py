import runpy
from pathlib import Path

import pytest

from jaxrec.models import registry


@pytest.fixture(scope="session")
def own_file():
    return Path(__file__).with_name("own_model.py")


@pytest.fixture(scope="session")
def own(own_file):
    """The file's model, left unregistered so that it joins no other test's comparison."""
    runpy.run_path(str(own_file))
    return registry._registered.pop("item-mean")


@pytest.fixture
def registered(own, monkeypatch):
    monkeypatch.setitem(registry._registered, own.name, own)
