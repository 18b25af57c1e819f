import numpy as np
import pandas as pd
import pytest

import jaxrec
from jaxrec.models.common.biases import fit_biases


def weights(rows, counts, shrink):
    norms = np.sqrt(np.sum(rows**2, axis=1) + shrink)
    cosine = np.maximum(rows @ rows.T / np.outer(norms, norms), 0) * (1 - np.eye(len(rows)))
    return np.where(np.argsort(np.argsort(-cosine, axis=1), axis=1) < np.minimum(10 * counts, 15)[:, None], cosine, 0)


@pytest.mark.parametrize("name", ["item-knn", "user-knn"])
def test_predictions_match_the_dense_formula(name, tiny_split):
    train = tiny_split[0]
    users, items, deviation = len(train.user_ids), len(train.item_ids), train.rating.std()
    biases = fit_biases(train, train.rating / deviation - train.rating.mean() / deviation)
    base = train.rating.mean() + deviation * (biases.centre + biases.users[:users, None] + biases.items[:items])
    known, residual = np.zeros((2, users, items))
    known[train.user, train.item] = 1
    residual[train.user, train.item] = (train.rating - base[train.user, train.item]) / deviation
    model = jaxrec.fit(name, train, neighbours=15, shrink=3, damping=0.1)
    if name == "item-knn":
        cosine = weights(residual.T, known.sum(axis=0), 3)
        change = residual @ cosine.T**2 / (known @ cosine.T**2 + 0.1)
        similar = model.similar_items(train.item_ids[0], top=5)
        assert similar.item.tolist() == train.item_ids[np.argsort(-cosine[0])[:5]].tolist()
    else:
        cosine = weights(residual, known.sum(axis=1), 3)
        change = cosine**2 @ residual / (cosine**2 @ known + 0.1)
    pairs = pd.MultiIndex.from_product([train.user_ids, train.item_ids], names=["user", "item"]).to_frame(index=False)
    np.testing.assert_allclose(
        model.predict(pairs).prediction, np.clip(base + deviation * change, 1, 5).ravel(), atol=1e-4
    )


@pytest.mark.parametrize("name", ["item-knn", "user-knn"])
def test_folding_known_users_in_again_changes_little(name, tiny_split):
    model, rows = jaxrec.fit(name, tiny_split[0]), tiny_split[0].to_frame()
    again = model.with_users(rows.head(20)).with_users(rows)
    np.testing.assert_allclose(*(each.predict(tiny_split[1]).prediction for each in (again, model)), atol=0.02)
