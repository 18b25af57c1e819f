"""Rules for the source that no linter checks, and the examples in its docstrings."""

import doctest
import importlib
import re
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxrec
from jaxrec.models import registry

PACKAGE = Path(jaxrec.__file__).parent
SOURCES = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}


def having(pattern):
    return sorted(name for name, path in SOURCES.items() if re.search(pattern, path.read_text()))


def test_no_model_sees_processes():
    assert [name for name in having(r"(?i)\bteam\b") if name.startswith("jaxrec.models")] == []


def test_only_the_commands_print():
    assert [name for name in having(r"(?m)^ *print\(") if not name.startswith("jaxrec.cli")] == ["jaxrec.host.logs"]


@pytest.mark.slow
@pytest.mark.parametrize("name", having(">>> "))
def test_the_examples_in_docstrings_hold(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_registered", {})
    names = {"jaxrec": jaxrec, "jax": jax, "jnp": jax.numpy, "np": np, "pd": pd}
    result = doctest.testmod(importlib.import_module(name.removesuffix(".__init__")), extraglobs=names)
    assert result.attempted and not result.failed
