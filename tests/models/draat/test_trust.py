import numpy as np
import pandas as pd
import pytest

import jaxrec
from jaxrec.models import draat
from jaxrec.models.neural import combined_trust

USERS, ITEMS = 9, 10
KIND = np.arange(ITEMS) // 6


def pearson(a, b, weight=1):
    both = ~np.isnan(a * b)
    ab, aa, bb = (np.sum((weight * product)[both]) for product in (a * b, a * a, b * b))
    return ab / np.sqrt(aa * bb) if aa * bb > 1e-9 else 0


def implicit(ratings, u, v, items):
    if np.nanstd(ratings) == 0:
        a, b = ~np.isnan(ratings[[u, v]][:, items])
        return np.sum(a & b) / np.sqrt(max(a.sum() * b.sum(), 1))
    by_item, by_user = (ratings - np.nanmean(ratings, axis=axis, keepdims=True) for axis in (0, 1))
    weights = np.zeros(ITEMS)
    for i in range(ITEMS):
        alike = np.array([pearson(by_item[:, i], by_item[:, j]) for j in range(ITEMS) if j != i and KIND[j] == KIND[i]])
        weights[i] = alike[alike > 1e-6].mean() if (alike > 1e-6).any() else 0
    spread = np.nanstd(ratings, axis=1)
    return spread[v] / spread.max() * max(pearson(by_user[u, items], by_user[v, items], weights[items]), 0)


@pytest.mark.parametrize("levels", [5, 1])
def test_combined_trust_follows_the_formulas_in_each_category(levels):
    rng = np.random.default_rng(0)
    ratings = np.where(rng.random((USERS, ITEMS)) < 0.7, rng.integers(levels, size=(USERS, ITEMS)) + 1, np.nan)
    links = (rng.random((USERS, USERS)) < 0.3) & ~np.eye(USERS, dtype=bool)
    rows = pd.DataFrame(np.argwhere(ratings > 0), columns=["user", "item"]).assign(rating=ratings[ratings > 0])
    items = pd.DataFrame({"item": range(ITEMS), "kind": np.take(["book", "film"], KIND)})
    data = jaxrec.load(rows, pd.DataFrame(np.argwhere(links), columns=["truster", "trustee"]), items)
    config = draat.Config(friends=USERS, trust_threshold=0.2)
    found = combined_trust.of(config, data, implicit=True)

    assert found.category[:ITEMS].tolist() == (1 + KIND).tolist()
    for u in range(USERS):
        expected = {}
        for v in set(range(USERS)) - {u}:
            explicit = links[u, v] * np.sqrt(links[:, v].sum() / max(links[:, v].sum() + links[v].sum(), 1))
            expected[v] = [(explicit + implicit(ratings, u, v, part)) / 2 for part in (KIND >= 0, KIND == 0, KIND == 1)]
        kept = found.friends[u][found.friends[u] >= 0]
        assert set(kept) == {v for v, values in expected.items() if max(values) >= 0.2}
        np.testing.assert_allclose(found.strength[u, : len(kept)], [expected[v] for v in kept], atol=1e-5)
        assert (np.diff(found.strength[u].max(axis=1)) <= 1e-6).all()
