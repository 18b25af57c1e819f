"""Recommendation from ratings, trust links, reviews and context, in JAX."""

import importlib
from typing import Any

from jaxrec import source as source  # first, to note how the files stood at import
from jaxrec.errors import Diverged, UnsuitableData, UserError
from jaxrec.version import VERSION as __version__

# Imported on first use: `jaxrec --help` needs no pandas, and `jaxrec inspect` no JAX.
_HOMES = {
    "Dataset": "jaxrec.data.dataset",
    "load": "jaxrec.data.io.loading",
    "scan": "jaxrec.data.io.scanning",
    "inspect": "jaxrec.data.io.loading",
    "k_core": "jaxrec.data.filters",
    "threshold": "jaxrec.data.filters",
    "split": "jaxrec.data.splits",
    "folds": "jaxrec.data.splits",
    "register": "jaxrec.models.registry",
    "list_models": "jaxrec.models.registry",
    "Fitted": "jaxrec.serving.fitted",
    "restore": "jaxrec.serving.fitted",
    "fit": "jaxrec.fitting",
    "evaluate": "jaxrec.evaluation.protocol",
    "compare": "jaxrec.evaluation.comparison",
    "tune": "jaxrec.evaluation.tuning",
}

__all__ = ["Diverged", "UnsuitableData", "UserError", "__version__", "datasets", "models", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in ("datasets", "models"):
        return importlib.import_module(f"jaxrec.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'jaxrec' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
