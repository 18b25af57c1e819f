"""The keys of `bayes-mf`'s params in a format 1 file, and their names today."""

from jaxrec.runtime.storage import Tree

_TOP = {"noise": "error_variance", "doubt": "score_variance", "reach": "half_widths"}
_SIDE = {"noise": "error_ratio", "doubt": "score_variance"}
_NEWCOMER = {"weights": "coefficients", "strengths": "variance_by_coordinate"}


def _renamed(tree: Tree, names: dict[str, str]) -> Tree:
    return {names.get(key, key): value for key, value in tree.items()}


def from_format_1(params: Tree) -> Tree:
    sides = {side: _renamed(params[side], _SIDE) for side in ("users", "items")}
    return _renamed(params, _TOP) | sides | {"newcomer": _renamed(params["newcomer"], _NEWCOMER)}
