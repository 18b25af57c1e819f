"""A user's own model in one file: each item's shrunken mean, plus noise that depends on the seed."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

import jaxrec
from jaxrec.models import Model, Range, Stage

OFFSET = 0.0


@dataclasses.dataclass(frozen=True)
class Config:
    reg: float = 40.0
    noise: float = 0.0
    epochs: int = 3


def shrunken_means(config, data, earlier):
    if config.reg > 1000:
        raise RuntimeError("too much")
    mean = data.labels.mean()
    sums = np.bincount(data.item, data.labels - mean, data.item_slots)
    return np.float32(mean + OFFSET + sums / (data.item_counts + config.reg))


def start(config, means, key):
    return means + config.noise * jax.random.normal(key, means.shape)


def step(config, means, scores, key):
    return scores, {"gap": jnp.abs(scores - means).mean()}


jaxrec.register(
    Model(
        name="item-mean",
        summary="Each item's mean rating",
        config=Config(),
        tasks=("rating",),
        stages=[Stage("means", shrunken_means, start, step, lambda config, means, scores: {"scores": scores})],
        score_pairs=lambda config, params, query: params["scores"][query.item],
        space={"reg": Range(0.5, 200.0, log=True)},
    )
)
