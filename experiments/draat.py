"""DRAAT's comparison and studies (Zhang, Niu, Yao and Zhang), and the effect of each part and each repair.

python -m experiments.draat [--datasets=filmtrust] [--parts=rivals,studies] [--trials=8]

As in the paper, users with under five ratings are dropped, a fifth of the rows are held out, and HR is the hits over
all test rows.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from absl import flags

import jaxrec
from experiments.study import Study, main

PARTS = ("rivals", "studies", "parts", "repairs")
_HIT_RATIO, _NDCG, _CUTOFFS = "pooled_hr@10", "ndcg@10", (10, 5, 15, 20)
# DRAAT's published gain in percent, in HR and in NDCG.
_PUBLISHED = {
    "lfm": (10.11, 9.5),
    "pmf": (10.33, 7.5),
    "social-mf": (6.54, 6.6),
    "deep-mf:paper": (6.34, 4.8),
    "nais:paper": (4.57, 3.3),
    "conv-fm:paper": (4.21, 2.4),
}
_SEARCHED = ("lfm", "pmf", "social-mf")
_BASE = "draat:reg=2"  # where the default starts its search, whose luck would otherwise hide small effects
_SWITCHED_OFF = {
    "no trust": "trust_weight=0",
    "no trust attention": "trust_attention=false",
    "no attribute attention": "attribute_attention=false",
    "no item attention": "item_attention=false",
    "no tower": "hidden=()",
    "core alone": "rescored=0",
}
_AS_PUBLISHED = {
    "tower alone gives the score": "residual=false:trust_share=1:history_share=1:tower_share=1:epochs=30",
    "parts kept whole": "trust_share=1:history_share=1:tower_share=1",
    "implicit trust": "implicit_trust=true:trust_threshold=0.1",
    "rank 32": "rank=32",
    "attention width 32": "attention_width=32",
    "learning rate 0.01": "learning_rate=0.01",
    "trust weight 0.3": "trust_weight=0.3",
    "noise 0.5": "noise=0.5",
    "penalty 3": "reg=3",
    "10 encoder epochs": "encoder_epochs=10",
    "200 rescored": "rescored=200",
}


def _with_five_ratings(data: jaxrec.Dataset) -> jaxrec.Dataset:
    return data.rows(np.bincount(data.user)[data.user] >= 5).compact()


def _rivals(study: Study, data: jaxrec.Dataset, trials: int) -> None:
    """Table 2 and figure 5. The paper searched the three factor models' settings, and not the networks'."""
    options = {"task": "ranking", "cutoffs": _CUTOFFS}
    networks = [name for name in _PUBLISHED if name not in _SEARCHED]
    others = study.pick([*networks, "draat", "ease"], quick=[])
    table = study.compare(f"Networks on {data.name}", data, ["draat:paper", *others], **options).table
    searched = study.pick(_SEARCHED, quick=_SEARCHED[:1])
    factors = study.compare(f"Factor models on {data.name}", data, list(searched), trials=trials, **options).table
    table = pd.concat([table, factors]).drop_duplicates("model").set_index("model")

    scores, rivals = table[[_HIT_RATIO, _NDCG]], [name for name in _PUBLISHED if name in table.index]
    rows = [(name, *_PUBLISHED[name], *100 * (scores.loc["draat:paper"] / scores.loc[name] - 1)) for name in rivals]
    columns = ["rival", "HR published", "NDCG published", "HR measured", "NDCG measured"]
    study.table(f"DRAAT's gain in percent on {data.name}", pd.DataFrame(rows, columns=columns))

    by_length = pd.concat(table[f"ndcg@{n}"].rename("ndcg").reset_index().assign(N=n) for n in sorted(_CUTOFFS))
    title = f"NDCG by list length on {data.name}"
    study.lines(title, by_length[by_length.model.isin(["draat:paper", *rivals])], "N", "ndcg", by="model")
    study.table(title, by_length.pivot_table(index="model", columns="N", values="ndcg", sort=False).reset_index())


def _studies(study: Study, data: jaxrec.Dataset) -> None:
    """Figures 4 and 6."""
    title, ranks = f"NDCG by rank on {data.name}", study.pick([8, 16, 32, 64], quick=[32])
    swept = [
        study.sweep(f"{title}, {model}", data, model, {"rank": ranks}, task="ranking").assign(model=model)
        for model in study.pick(["draat:paper", *_PUBLISHED], quick=["draat:paper"])
    ]
    study.lines(title, pd.concat(swept), "rank", _NDCG, by="model", log=True)

    title, weights = f"NDCG by the weight on a user's or an item's own vector on {data.name}", []
    for symbol, field, published in (("α", "trust_weight", 0.3), ("φ", "history_weight", 0.4)):
        grid = {field: study.pick(sorted({0.0, 0.2, published, 0.6, 0.8}), quick=[published])}
        found = study.sweep(f"NDCG by {field} on {data.name}", data, "draat:paper", grid, task="ranking")
        weights.append(found.assign(symbol=symbol, weight=1 - found[field]))
    study.lines(title, pd.concat(weights), "weight", _NDCG, by="symbol")


def _one_at_a_time(study: Study, title: str, data: jaxrec.Dataset, changes: dict[str, str], quick: str) -> None:
    models = {"default": _BASE} | {name: f"{_BASE}:{changes[name]}" for name in study.pick(list(changes), [quick])}
    study.compare(f"{title} on {data.name}", data, models, task="ranking")


def run(study: Study, parts: Sequence[str] = PARTS, trials: int = 0) -> None:
    """The studies use the first data set, as the paper's do."""
    for place, data in enumerate(map(_with_five_ratings, study.datasets())):
        if "rivals" in parts:
            _rivals(study, data, study.pick(trials, quick=0))
        if "studies" in parts and place == 0:
            _studies(study, data)
        if "parts" in parts:
            _one_at_a_time(study, "Each part switched off", data, _SWITCHED_OFF, quick="no trust")
        if "repairs" in parts:
            _one_at_a_time(study, "Each setting as published", data, _AS_PUBLISHED, quick="parts kept whole")


if __name__ == "__main__":
    chosen = flags.DEFINE_list("parts", list(PARTS), "What to run.")
    searches = flags.DEFINE_integer("trials", 8, "Trials to tune each factor model with.", lower_bound=0)
    flags.register_validator(chosen, lambda names: set(names) <= set(PARTS), f"Choose from {', '.join(PARTS)}.")
    main(lambda study: run(study, chosen.value, searches.value), "draat", datasets=["filmtrust", "ciao"])
