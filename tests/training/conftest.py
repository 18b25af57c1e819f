import runpy
import types
from pathlib import Path

import pytest

from jaxrec.models import registry


@pytest.fixture
def outside(monkeypatch):
    """The module of a model registered from outside the package, for one test."""
    monkeypatch.setattr(registry, "_registered", {})
    return types.SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("outside_model.py"))))
