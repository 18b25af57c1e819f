"""The five papers, each one module, and the other models by family. This namespace holds what your own takes."""

from jaxrec.models.config import Range, bounded
from jaxrec.models.contract import Model, Newcomers, Query, Refit, Sizes, Stage
from jaxrec.models.gradient import Batch, GradientConfig, gradient_model
from jaxrec.models.registry import get

__all__ = [
    "Batch",
    "GradientConfig",
    "Model",
    "Newcomers",
    "Query",
    "Range",
    "Refit",
    "Sizes",
    "Stage",
    "bounded",
    "get",
    "gradient_model",
]
