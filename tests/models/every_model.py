"""Parametrising a test over the built-in models. One model's tests share a worker, and so its compiled code."""

import dataclasses
import functools

import numpy as np
import pytest

import jaxrec
from jaxrec.data.named.demo import demo
from jaxrec.models import registry


def _case(name, *values):
    return pytest.param(name, *values, marks=pytest.mark.xdist_group(name))


# One model for each way of training and scoring. The others are settings or small changes of these.
ENGINES = ["auto", "bias", "popular", "als", "ials", "ease", "item-knn", "bayes-mf", "deep-mf", "trust-svd"]
ENGINES += ["nn-mf-tr", "conf-smf", "draat", "trust-dae", "cdaecf", "cfm", "next-item", "sasrec"]


def models_where(suits=lambda model: True, among=registry.BUILT_IN):
    return pytest.mark.parametrize("name", [_case(name) for name in among if suits(registry.get(name))])


def engines_where(suits=lambda model: True):
    return models_where(suits, ENGINES)


def cases(select):
    return [_case(name, value) for name in registry.BUILT_IN for value in select(registry.get(name))]


each_model, each_engine = models_where(), engines_where()


def as_clicks(data):
    return data.replace(rating=np.where(data.rating > 3, 1.0, 0.0))


def brief(name):
    """Settings that shorten a fit without changing what is compiled."""
    if name == "auto":
        return {"models": "bias,als:epochs=2", "budget": 1e6}  # so that the clock plays no part
    fields = dataclasses.asdict(registry.get(name).config)
    return {field: min(value or 2, 2) for field, value in fields.items() if field.endswith("epochs") and value != 0}


def short_budget(name):
    """Enough for `auto` to compare two models for ratings, and two for lists."""
    return {"budget": 36} if name == "auto" else {}


def usual_task(name):
    tasks = registry.get(name).tasks
    return "rating" if "rating" in tasks else tasks[0]


@functools.cache
def _fitted(name, task):
    train, _ = jaxrec.split(demo(users=100, items=90, rows=2400, seed=0))
    return jaxrec.fit(name, as_clicks(train) if task == "click" else train, task=task, **short_budget(name))


def fitted(name, task=None):
    """The model at its defaults on the training rows of `tiny_split`."""
    return _fitted(name, task or usual_task(name))
