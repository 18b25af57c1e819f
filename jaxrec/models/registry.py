"""Models by name. A built-in model is imported when first asked for; a saved file can import nothing else."""

import importlib

import pandas as pd

from jaxrec.errors import UserError
from jaxrec.models.config import suggest
from jaxrec.models.contract import TASKS, Model

# Each module lists its models in `MODELS`.
_MODULES = {
    "social.nn_mf_tr_stages": ("nn-mf-tr",),
    "ensemble": ("auto",),
    "linear.trivial": ("mean", "bias", "popular", "trending"),
    "linear.als": ("als",),
    "bayes_mf": ("bayes-mf",),
    "linear.ials": ("ials",),
    "linear.ease": ("ease",),
    "linear.next_item": ("next-item",),
    "draat": ("draat",),
    "neural.trust_dae": ("trust-dae",),
    "neural.nais": ("nais",),
    "neural.sasrec": ("sasrec",),
    "neural.conv_fm": ("conv-fm",),
    "neural.deep_mf": ("deep-mf",),
    "social.conf_smf_stages": ("conf-smf", "cune-mf", "imf", "cfi"),
    "social.baselines": ("svd", "pmf", "lfm", "soreg", "social-mf", "trust-mf", "trust-svd"),
    "linear.knn": ("user-knn", "item-knn"),
    "neural.autoencoders": ("cdaecf", "dae"),
    "neural.machines": ("cfm", "fm", "nfm"),
}
BUILT_IN = {name: module for module, names in _MODULES.items() for name in names}

_registered: dict[str, Model] = {}


def register(model: Model) -> Model:
    """Makes your own model available by name. Registering a name again replaces it, as rerunning a cell should.

    Example:
        >>> jaxrec.register(jaxrec.models.get("als").variant("small-als", rank=4)).name
        'small-als'
    """
    if model.name in BUILT_IN:
        raise UserError(f"{model.name!r} is a built-in model. Give yours another name.")
    if not model.tasks or not set(model.tasks) <= set(TASKS):
        raise UserError(f"The tasks of {model.name!r} must be among {', '.join(TASKS)}, not {model.tasks!r}.")
    _registered[model.name] = model
    return model


def names() -> list[str]:
    return [*BUILT_IN, *_registered]


def get(name: str) -> Model:
    """A built-in or registered model.

    Example:
        >>> jaxrec.models.get("cfm").tasks
        ('click', 'rating', 'ranking')
    """
    if name in _registered:
        return _registered[name]
    if name not in BUILT_IN:
        raise UserError(f"There is no model {name!r}. {suggest(name, names())} Register your own before using it.")
    module = importlib.import_module(f"jaxrec.models.{BUILT_IN[name]}")
    return next(model for model in module.MODELS if model.name == name)


def list_models() -> pd.DataFrame:
    """One row a model: its tasks, the data it needs and can use, its presets, and whether it folds users in.

    Example:
        >>> jaxrec.list_models().set_index("model").needs["nn-mf-tr"]
        'trust'
    """
    return pd.DataFrame(
        {
            "model": model.name,
            "tasks": " ".join(model.tasks),
            "needs": " ".join(model.needs),
            "uses": " ".join(model.uses),
            "presets": " ".join(model.presets),
            "fold_in": model.fold_in is not None,
            "summary": model.summary,
        }
        for model in map(get, names())
    )
