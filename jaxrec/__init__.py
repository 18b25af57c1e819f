"""Recommendation from ratings, events, trust links, reviews and context, in JAX."""

from jaxrec import source as source  # first, to note how the files stood at import
from jaxrec.errors import Diverged, UnsuitableData, UserError
from jaxrec.version import VERSION as __version__

# isort: split
# `jaxrec --help` needs no pandas, and `jaxrec inspect` no JAX.
lazy import jaxrec.datasets as datasets
lazy import jaxrec.models as models
lazy from jaxrec.data.dataset import Dataset
lazy from jaxrec.data.filters import k_core, threshold
lazy from jaxrec.data.io.loading import inspect, load
lazy from jaxrec.data.io.scanning import scan
lazy from jaxrec.data.splits import folds, split
lazy from jaxrec.evaluation.comparison import compare
lazy from jaxrec.evaluation.protocol import evaluate
lazy from jaxrec.evaluation.tuning import tune
lazy from jaxrec.fitting import fit
lazy from jaxrec.models.registry import list_models, register
lazy from jaxrec.serving.fitted import Fitted, restore

__all__ = ["Dataset", "Diverged", "Fitted", "UnsuitableData", "UserError", "__version__", "compare", "datasets"]
__all__ += ["evaluate", "fit", "folds", "inspect", "k_core", "list_models", "load", "models", "register", "restore"]
__all__ += ["scan", "split", "threshold", "tune"]
