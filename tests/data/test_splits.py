import numpy as np
import pytest

import jaxrec
from jaxrec.data.splits import holdout_mask, repeating

DATA = jaxrec.datasets.demo(100, 80, 3000)


def pairs(data):
    return set(zip(data.user_ids[data.user], data.item_ids[data.item], strict=True))


@pytest.mark.parametrize("by", ["random", "time", "last"])
def test_a_split_partitions_the_rows_whatever_their_order(by):
    data = DATA.replace(timestamp=DATA.timestamp // 5e6)  # many ties
    train, test = jaxrec.split(data, by=by)
    assert pairs(train) | pairs(test) == pairs(data) and len(train) + len(test) == len(data)
    shuffled = data.rows(np.random.default_rng(0).permutation(len(data)))
    assert pairs(jaxrec.split(shuffled, by=by)[1]) == pairs(test)
    assert train.trust_frame().equals(data.trust_frame()) and train.item_frame().equals(data.item_frame())
    assert test.trust is None and test.user_counts[: len(test.user_ids)].all()


def test_a_row_keeps_its_side_when_others_change():
    part = DATA.rows(DATA.user % 2 == 0).replace(rating=None, trust=None).compact()
    assert pairs(jaxrec.split(part)[1]) == pairs(jaxrec.split(DATA)[1]) & pairs(part)


def test_the_draw_is_pinned_across_versions():
    data = jaxrec.load([(user, "x") for user in range(20)])
    assert jaxrec.split(data)[1].user_ids.tolist() == ["3", "4", "5", "8"]


def test_draws_have_the_share_asked_and_are_independent():
    (train, test), (_, other) = jaxrec.split(DATA, 0.3), jaxrec.split(DATA, 0.3, seed=1)
    assert len(test) / len(DATA) == pytest.approx(0.3, abs=0.03)
    assert len(pairs(test) & pairs(other)) / len(test) == pytest.approx(0.3, abs=0.05)
    assert holdout_mask(train, 0.1, 0).mean() == pytest.approx(0.1, abs=0.02)


def test_for_clicks_context_is_part_of_a_row():
    data = jaxrec.load({"user": ["a"] * 100, "item": ["b"] * 100, "hour": range(100)}, context="hour")
    train, test = jaxrec.split(data, 0.5, task="click")
    assert 35 < len(test) < 65 and not repeating(train, test, "click").any()
    assert repeating(data, test, "click").all() and repeating(train.replace(context=None), test, "click").all()


def test_time_and_last_hold_out_the_newest():
    train, test = jaxrec.split(DATA, by="time")
    assert train.timestamp.max() < test.timestamp.min() and len(test) == 600
    by_user = DATA.to_frame().groupby("user")["timestamp"]
    newest = jaxrec.split(DATA, by="last")[1].to_frame().set_index("user")["timestamp"]
    assert newest.to_dict() == by_user.max()[by_user.size() > 1].to_dict()


def test_each_row_is_in_one_fold():
    folds = jaxrec.folds(DATA, 4)
    assert sum(len(test) for _, test in folds) == len(DATA)
    assert set().union(*(pairs(test) for _, test in folds)) == pairs(DATA)
    assert all(
        len(train) + len(test) == len(DATA) and not repeating(train, test, "rating").any() for train, test in folds
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [({"test": 20}, "share"), ({"by": "age"}, "by must"), ({"by": "time"}, "timestamp"), ({"test": 1e-9}, "no test")],
)
def test_mistakes(options, message):
    with pytest.raises(jaxrec.UserError, match=message):
        jaxrec.split(DATA.replace(timestamp=None), **options)
