"""A researcher's own model, in their own file: item biases learnt by gradient steps."""

import dataclasses

import jax.numpy as jnp

import jaxrec
from jaxrec.models import Model, Stage


@dataclasses.dataclass(frozen=True)
class Config:
    epochs: int = 30
    patience: int = 0
    learning_rate: float = 0.5
    shrink: float | None = 1.0


traced = []
prepared = []


def prepare(config, data, earlier):
    prepared.append(len(data))
    return data.item, data.rating - data.rating.mean(), data.item_counts, data.rating.mean()


def step(config, inputs, bias, key):
    traced.append(1)
    item, centred, counts, _ = inputs
    error = centred - bias[item]
    slope = jnp.zeros_like(bias).at[item].add(error) / jnp.maximum(counts, 1)
    return bias + config.learning_rate * slope, {"loss": jnp.mean(error**2)}


LEARN = Stage(
    "learn",
    prepare,
    init=lambda config, inputs, key: jnp.zeros(len(inputs[2])),
    step=step,
    export=lambda config, inputs, bias: {"mean": inputs[3], "bias": bias},
    reads=("epochs", "learning_rate"),
    stops_early=True,
)
SHRINK = Stage(
    "shrink",
    lambda config, data, earlier: earlier["learn"] | {"bias": config.shrink * earlier["learn"]["bias"]},
    reads=("shrink",),
)
MODEL = jaxrec.register(
    Model(
        name="outside",
        summary="Item biases by gradient steps",
        config=Config(),
        tasks=("rating",),
        stages=(LEARN, SHRINK),
        score_pairs=lambda config, params, query: params["mean"] + params["bias"][query.item],
        choices={"shrink": (0.0, 0.9, 3.0)},
    )
)
