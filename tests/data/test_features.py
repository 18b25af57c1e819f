import json

import numpy as np
import pandas as pd
import pytest

import jaxrec
from jaxrec.data.features import MOST_LABELS, ContextCoder, item_features, item_text

RATINGS = pd.DataFrame({"user": 1, "item": [*"abc"], "day": ["mon", 7, "sun"], "heat": [10, 30, 99]})
ITEMS = pd.DataFrame({"item": [*"ab"], "title": ["Up", None], "genre": ["Drama| Crime", "Drama"], "price": [0.5, 1.5]})


def named(features, item):
    return {features.names[i]: v for i, v in zip(features.index[item], features.value[item], strict=True) if v}


def test_item_features():
    data = jaxrec.load(RATINGS, items=ITEMS)
    features = item_features(data)
    assert features.field == ("genre", "genre", "price") and features.index.shape == (data.item_slots, 3)
    assert named(features, 0) == {"genre=Crime": 1, "genre=Drama": 1, "price": -1}
    assert named(features, 1) == {"genre=Drama": 1, "price": 1}
    assert not features.value[2:].any()
    assert item_text(data).tolist() == ["Up Drama  Crime", "Drama", ""]


def test_the_commonest_labels_survive_the_cap():
    items = pd.DataFrame({"item": [*"ab"], "tag": ["|".join("abcdefghijklmnoz"), "z"]})
    labels = named(item_features(jaxrec.load(RATINGS, items=items)), 0)
    assert len(labels) == MOST_LABELS and "tag=z" in labels


@pytest.mark.parametrize("items", [None, ITEMS[["item"]], ITEMS[["item"]].assign(empty=None)])
def test_no_attributes_and_no_context(items):
    data = jaxrec.load(RATINGS, items=items)
    assert item_features(data).index.shape == (data.item_slots, 0) and item_text(data).tolist() == [""] * 3
    assert ContextCoder.fit(data).encode(None, 5)[0].shape == (5, 0)


def test_context_is_learnt_from_the_rows_given_and_survives_json():
    train = jaxrec.load(RATINGS, context="day,heat", numeric="heat").rows(np.arange(2))
    coder = ContextCoder.from_json(json.loads(json.dumps(ContextCoder.fit(train).to_json())))
    assert coder == ContextCoder.fit(train) and coder.size == len(coder.names) == 5 and coder.numeric == ("heat",)
    index, value = coder.encode(pd.DataFrame({"day": [7.0, "sun"], "heat": ["40", None]}), 2)
    assert np.take(coder.names, index).tolist() == [["day=7", "heat"], ["day=(unknown)", "heat=(unknown)"]]
    assert value.tolist() == [[1, (40 - 20) / 10], [1, 1]]
    assert coder.encode(None, 1)[0].tolist() == [index[1].tolist()]
    assert coder.encode(pd.DataFrame({"day": [7]}), 3)[0][:, 0].tolist() == [index[0, 0]] * 3
