"""One file a model. This namespace holds what writing your own takes."""

from jaxrec.models.config import Range, bounded
from jaxrec.models.contract import Model, Newcomers, Query, Stage

__all__ = ["Model", "Newcomers", "Query", "Range", "Stage", "bounded"]
