"""Bayesian matrix factorisation by Gibbs sampling, with every penalty sampled (after Salakhutdinov and Mnih 2008).

Model: a rating is the level that holds the latent number

    bᵤ(1 + sᵢ) + bᵢ(1 + sᵤ) + pᵤ·qᵢ + Σ effects + an error of variance σ²σᵤ²σᵢ².

The biases b, slopes s and factors of a user or item are normal about a regression on who rated what, trust and
attributes (`priors`, `features`). The effects are of time, context and categories (`effects`).
Prediction: the mean rating under the posterior (`average`, `ordinal`).
An unknown user or item gets the prior mean of one with very few ratings, and the prior's whole uncertainty.

In `params`, `error_variance` is σ², and a side's `error_ratio` is σᵤ² or σᵢ². `score_variance` is the posterior
variance that a user, an item or (at the top level) the effects add to the latent mean. `variances` has the prior
variance of each group of effects.
"""

import dataclasses
from typing import Any

from jaxrec.models.bayes_mf import folding, sampler, scoring, summary
from jaxrec.models.config import Settings, bounded
from jaxrec.models.contract import Model, Params, Stage


@dataclasses.dataclass(frozen=True)
class Config:
    rank: int = bounded(22, low=1, high=256)
    epochs: int = 20
    solver_steps: int = bounded(3, high=32)


def _describe(config: Settings, params: Params) -> dict[str, Any]:
    parts = {"noise": params["error_variance"], **params["variances"]}
    return {f"latent variance of {name}": round(float(variance), 4) for name, variance in parts.items()}


BAYES_MF = Model(
    name="bayes-mf",
    summary="Bayesian matrix factorisation that needs no tuning and gives intervals",
    config=Config(),
    tasks=("rating", "click"),
    stages=(
        Stage("sample", sampler.prepare, sampler.init, sampler.step, sampler.export, threaded=True),
        Stage("summarise", summary.summarise),
    ),
    score_pairs=scoring.score_pairs,
    score_items=scoring.score_items,
    fold_in=folding.fold_in,
    deviation=scoring.deviation,
    half_width=scoring.half_width,
    describe=_describe,
    uses=("trust", "items", "context", "timestamps"),
    space={"rank": (6, 14, 22, 30, 46)},
)
MODELS = (BAYES_MF,)
