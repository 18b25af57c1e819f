"""Accuracy measures for the three tasks, on the host in float64."""

import numpy as np

_LOWER_IS_BETTER = ("rmse", "mae", "mse", "log_loss")
MAIN = {"rating": "rmse", "click": "rmse", "ranking": "ndcg@10"}


def loss_of(metric: str, value: float) -> float:
    """`value`, negated if need be so that lower is better."""
    return value if metric in _LOWER_IS_BETTER else -value


def rating_metrics(truth: np.ndarray, prediction: np.ndarray) -> dict[str, float]:
    error = np.asarray(prediction, np.float64) - truth
    return {"rmse": float(np.sqrt(np.mean(error**2))), "mae": float(np.mean(np.abs(error)))}


def auc(positive: np.ndarray, score: np.ndarray) -> float:
    """The chance that a positive outscores a negative, a tie counting half. NaN unless both occur."""
    hits, misses = np.sort(score[positive]), np.sort(score[~positive])
    if not len(hits) or not len(misses):
        return float("nan")
    below = np.searchsorted(misses, hits, "left") + np.searchsorted(misses, hits, "right")
    return float(below.mean() / (2 * len(misses)))


def click_metrics(truth: np.ndarray, prediction: np.ndarray, low: float, high: float) -> dict[str, float]:
    """`truth` is `low` or `high`, and `prediction` lies between them. Log loss keeps chances within 1e-6 of 0 and 1."""
    positive = truth > (low + high) / 2
    chance = (np.asarray(prediction, np.float64) - low) / (high - low)
    rmse = rating_metrics(truth, prediction)["rmse"]
    return {
        "auc": auc(positive, chance),
        "log_loss": float(-np.log(np.clip(np.where(positive, chance, 1 - chance), 1e-6, 1 - 1e-6)).mean()),
        "mse": rmse**2,
        "rmse": rmse,
        "accuracy": float(np.mean((chance > 0.5) == positive)),
    }


def user_ranking_metrics(hits: np.ndarray, relevant: np.ndarray, cutoff: int) -> dict[str, np.ndarray]:
    """Each user's measures.

    Args:
        hits: bool (users, at least `cutoff`): whether each listed item is relevant.
        relevant: (users,): how many relevant items each has, at least 1. The ideal list comes from this.
    """
    discount = 1 / np.log2(np.arange(cutoff) + 2)
    found = hits[:, :cutoff].sum(axis=1)
    return {
        f"ndcg@{cutoff}": hits[:, :cutoff] @ discount / np.cumsum(discount)[np.minimum(relevant, cutoff) - 1],
        f"recall@{cutoff}": found / relevant,
        f"precision@{cutoff}": found / cutoff,
        f"hr@{cutoff}": (found > 0).astype(np.float64),
    }


def ranking_metrics(hits: np.ndarray, relevant: np.ndarray, cutoff: int) -> dict[str, float]:
    """Means of `user_ranking_metrics`, F1 from two of those means, and all hits over all relevant items."""
    means = {name: float(values.mean()) for name, values in user_ranking_metrics(hits, relevant, cutoff).items()}
    precision, recall = means[f"precision@{cutoff}"], means[f"recall@{cutoff}"]
    return means | {
        f"f1@{cutoff}": 2 * precision * recall / (precision + recall) if recall else 0.0,
        f"pooled_hr@{cutoff}": float(hits[:, :cutoff].sum() / relevant.sum()),
    }
