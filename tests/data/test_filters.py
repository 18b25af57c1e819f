import networkx as nx
import pytest

import jaxrec

DATA = jaxrec.datasets.demo(100, 80, 800)


@pytest.mark.parametrize("k", [1, 3, 6])
def test_k_core_agrees_with_networkx(k):
    core = nx.k_core(nx.from_pandas_edgelist(DATA.to_frame(), "user", "item"), k)
    kept = jaxrec.k_core(DATA, k)
    assert {frozenset(pair) for pair in kept.to_frame()[["user", "item"]].to_numpy()} == set(map(frozenset, core.edges))
    assert f"removed {800 - len(core.edges)} of 800 rows" in kept.notes[-1]


def test_threshold_gives_ranking_data():
    liked = jaxrec.threshold(DATA, 4)
    assert len(liked) == (DATA.rating >= 4).sum() and liked.task == "ranking"
    assert set(jaxrec.threshold(DATA, 4, keep_ratings=True).rating) == {4, 5}


def test_a_filter_that_leaves_nothing_is_refused():
    for keep in (jaxrec.k_core, jaxrec.threshold):
        with pytest.raises(jaxrec.UserError, match="leaves none"):
            keep(DATA, 100)
