"""Rows shared among processes, played here by threads, against the same rows in one process."""

import queue
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import jaxrec
from experiments import planted
from jaxrec.data import team as teams
from jaxrec.data.features import ContextCoder
from jaxrec.data.io.scanning import read_share
from jaxrec.data.repeats import merged
from jaxrec.data.validation import Validation
from jaxrec.fitting import make_trainer
from jaxrec.models import registry
from jaxrec.models.common import factors
from jaxrec.ops import rows as layouts
from jaxrec.ops.spread import Spread, spread
from jaxrec.serving.history import History
from jaxrec.training.trainer import first_choices, stages_of


def between(size, work):
    """`work(team)` for each member of a team."""
    mail = [[queue.Queue() for _ in range(size)] for _ in range(size)]

    def member(index):
        def swap(outgoing):
            for box, message in zip(mail[index], outgoing, strict=True):
                box.put(message.copy())
            return [boxes[index].get(timeout=5) for boxes in mail]

        return work(teams.Team(index, size, swap))

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(member, range(size)))


def assert_together(shares, alone):
    """Each array is the same in every process, or else the processes have its lanes or its runs between them."""
    leaves = (jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Spread)) for tree in (alone, *shares))
    for expected, *found in zip(*leaves, strict=True):
        if isinstance(found[0], Spread):
            assert len({each.runs.shape for each in found}) == 1 and len(found[0].runs) < len(expected) / 2
            found = [joined(found)]
        for each in found if np.shape(found[0]) == np.shape(expected) else [np.concatenate(found)]:
            np.testing.assert_allclose(each, expected, rtol=1e-5, atol=1e-6)


def joined(parts):
    whole = np.zeros((2 * len(parts[0]), *parts[0].shape[1:]))
    for part, first in zip(parts, parts[0].firsts, strict=True):
        whole[first : first + len(part.runs)] += part.runs
    return whole[: len(parts[0])]


def refusals(size, source_for):
    def work(team):
        with pytest.raises(jaxrec.UserError) as refusal:
            read_share(source_for(team), team)
        return str(refusal.value)

    return set(between(size, work))


@pytest.fixture
def ratings():
    """Many repeats, and times of which one stretch looks like a spreadsheet's days."""
    rng, count = np.random.default_rng(0), 900
    user = np.char.add("ü", np.sort(rng.integers(60, size=count))[np.arange(count) * 7 % count].astype(str))
    user[-20:] = "late"
    times = np.concatenate([rng.integers(70_000, 70_003, 450), rng.integers(30_000, 30_003, 450)])
    columns = {"user": user, "item": rng.integers(25, size=count), "rating": rng.integers(1, 6, count)}
    return pd.DataFrame(columns | {"timestamp": times})


@pytest.mark.parametrize("size", [2, 5])
@pytest.mark.parametrize("form", ["file", "folder", "untimed", "csv"])
def test_the_shares_add_up_to_what_one_process_loads(ratings, tmp_path, size, form):
    path = tmp_path / {"folder": "parts", "csv": "ratings.csv"}.get(form, "ratings.parquet")
    if form == "folder":
        path.mkdir()
        for number, (first, last) in enumerate([(0, 0), (0, 500), (500, 501), (501, 900)]):
            ratings[first:last].to_parquet(path / f"{number}.parquet", row_group_size=200)
    elif form == "csv":
        ratings.to_csv(path, index=False)
    else:
        ratings.iloc[:, : 3 if form == "untimed" else 4].to_parquet(path, row_group_size=70)
    trust = pd.DataFrame({"truster": ["late", "outsider"], "trustee": ["ü3", "late"]})
    alone = merged(jaxrec.load(path, trust=trust))
    assert len(alone) < len(ratings)

    def work(team):
        share = merged(read_share(jaxrec.scan(path, trust=trust), team))
        return share, share.whole(), share.user_counts, (share.size, share.task, share.scale, share.notes)

    for share, whole, user_counts, facts in between(size, work):
        assert len(share) <= len(ratings) / size
        pd.testing.assert_frame_equal(whole.to_frame(), alone.to_frame())
        pd.testing.assert_frame_equal(share.trust_frame(), alone.trust_frame())
        np.testing.assert_array_equal(user_counts, alone.user_counts)
        assert facts == (len(alone), alone.task, alone.scale, alone.notes)


def test_shares_agree_on_context_that_only_some_of_them_have(ratings, tmp_path):
    mood = np.where(ratings.index < 600, np.array(["tired", None, "calm"])[ratings.index % 3], "angry")
    heat = (ratings.index % 2 + ratings.index // 700).where(ratings.index >= 300)
    ratings.assign(mood=mood, heat=heat).to_parquet(path := tmp_path / "ratings.parquet", row_group_size=100)
    options = {"context": ["mood", "heat"], "numeric": "heat"}
    alone = merged(jaxrec.load(path, **options))
    assert len(merged(jaxrec.load(path))) < len(alone) < len(ratings)

    def work(team):
        share = merged(read_share(jaxrec.scan(path, **options), team))
        return share.whole(), ContextCoder.fit(share), share.notes

    for whole, coder, notes in between(3, work):
        pd.testing.assert_frame_equal(whole.to_frame(), alone.to_frame())
        assert coder.labels == {"mood": ["angry", "calm", "tired"]} and notes == alone.notes
        assert coder.scales["heat"] == pytest.approx((alone.context.heat.mean(), alone.context.heat.std(ddof=0)))


def test_a_process_reads_only_the_row_groups_of_its_share(ratings, tmp_path, monkeypatch):
    ratings.to_parquet(tmp_path / "ratings.parquet", row_group_size=100)
    asked, read = set(), pq.ParquetFile.read_row_groups
    monkeypatch.setattr(
        pq.ParquetFile,
        "read_row_groups",
        lambda file, groups, names: asked.add(tuple(groups)) or read(file, groups, names),
    )
    between(2, lambda team: read_share(tmp_path / "ratings.parquet", team))
    assert asked == {(0, 1, 2, 3, 4), (4, 5, 6, 7, 8)}


def test_a_share_that_loses_every_row_still_takes_part(tmp_path):
    pd.DataFrame({"user": [1, 2, 1, 2], "item": 7, "rating": [5, 5, 0, 1]}).to_parquet(tmp_path / "ratings.parquet")

    def work(team):
        share = merged(read_share(tmp_path / "ratings.parquet", team))
        return len(share), share.task, factors.mean_and_scale(share)

    assert between(2, work) == [(0, "click", (0.5, 0.5)), (2, "click", (0.5, 0.5))]


def test_a_mistake_in_one_share_stops_every_process(ratings, tmp_path):
    path = tmp_path / "ratings.parquet"
    ratings.assign(rating=ratings.rating.where(ratings.index != 800)).to_parquet(path)
    (message,) = refusals(3, lambda team: path)
    assert "row 801, column 'rating'" in message

    ratings.assign(timestamp=ratings.timestamp.where(ratings.index < 450)).to_parquet(path)
    (message,) = refusals(2, lambda team: path)
    assert "times are blank" in message

    ratings[:2].to_parquet(path)
    assert refusals(3, lambda team: path) == {"3 processes cannot share 2 rows. Use one process."}


def test_processes_with_different_data_are_refused(ratings, tmp_path):
    halves = [ratings[:400], ratings[400:]]
    for number, half in enumerate(halves):
        half.to_parquet(tmp_path / f"{number}.parquet")
    for source_for in (lambda team: tmp_path / f"{team.index}.parquet", lambda team: halves[team.index]):
        (message,) = refusals(2, source_for)
        assert "different data" in message


@pytest.mark.parametrize(("size", "lanes"), [(3, 3), (2, 4)])
def test_each_process_lays_out_its_own_lanes(size, lanes):
    rng = np.random.default_rng(0)
    row = np.where(rng.random(9000) < 0.5, 3, rng.zipf(1.5, 9000) % 300).astype(np.int32)  # row 3 is cut into pieces
    column, value = rng.integers(500, size=len(row), dtype=np.int32), rng.normal(size=len(row))
    alone = layouts.group_rows(row, column, 310, value, lanes=lanes)

    def work(team):
        own = team.span(len(row))
        return layouts.group_rows(row[own], column[own], 310, value[own], lanes=lanes, team=team)

    assert_together(between(size, work), alone)


def test_more_rows_than_int32_can_index_are_refused():
    share = np.broadcast_to(np.int32(0), 1_100_000_000)
    with pytest.raises(jaxrec.UserError, match="was given 2,200,000,000"):
        between(2, lambda team: spread(team, share))


ROW_SOLVED = ["als", "ials", "nn-mf-tr", "svd", "pmf", "lfm", "social-mf", "trust-mf", "trust-svd", "cfi"]
SHARING = [
    *(
        (name, {})
        for name in ("mean", "bias", "popular", "trending", *ROW_SOLVED, "conf-smf", "cune-mf", "fm", "nfm", "cfm")
    ),
    ("imf", {"friend_weight": 0}),
    ("ials", {"recency": 0.5, "trend": 1}),
    ("trust-mf", {"solver": "momentum"}),
    ("social-mf", {"task": "ranking"}),
    ("cfm", {"task": "ranking", "loss": "squared"}),
    ("deep-mf", {"use_ratings": True}),
]


def thirds_and_nothing(data, team):
    first, last = np.array([0, 1, 1, 2, 3])[team.index : team.index + 2] * len(data) // 3
    return data.rows(np.arange(first, last)).replace(team=team)


def test_every_model_that_shares_rows_is_checked():
    names = jaxrec.list_models().model
    assert {name for name in names if registry.get(name).shares_rows} == {name for name, _ in SHARING}


@pytest.mark.parametrize(("name", "settings"), SHARING, ids=str)
def test_a_model_prepares_from_shares_what_it_does_from_all_the_rows(tiny, monkeypatch, name, settings):
    monkeypatch.setattr(layouts, "lane_count", lambda entries: 4)
    settings = dict(settings)
    trainer, config = make_trainer(name, tiny, settings, task=settings.pop("task", None))
    config = first_choices(trainer.model, config)
    assert trainer.model.shares_rows(trainer.model.settings(config, trainer.task))
    data, stages, earlier = trainer.loop.data, stages_of(trainer.model, config, trainer.task), {}
    for stage in stages:
        settings = trainer.model.settings(config, trainer.task, stage.reads)
        shares = between(4, lambda team, s=stage, c=settings: s.prepare(c, thirds_and_nothing(data, team), earlier))
        assert_together(shares, stage.prepare(settings, data.replace(), earlier))
        if stage is not stages[-1]:
            earlier[stage.name] = trainer.loop.run(stage, settings, earlier, epochs=0).export


@pytest.mark.parametrize("way", ["time", "last"])
def test_shares_of_a_log_add_up_and_hold_out_the_rows_that_one_process_does(way):
    log = jaxrec.load(planted.groceries(users=100).sample(frac=1, random_state=0))

    def work(team):
        data = merged(read_share(log, team))
        validation = Validation(data.unmerged, "ranking", 0, asked=way)
        return team.gather(data.weight), team.gather(validation.mask())

    for shared in between(3, work):
        for found, expected in zip(shared, work(teams.ALONE), strict=True):
            np.testing.assert_array_equal(found, expected)


def test_every_process_keeps_the_whole_history_on_disk(tiny, monkeypatch):
    monkeypatch.setattr(teams, "_ROWS_TO_DISK_AT_ONCE", 500)

    def history(team):
        share = read_share(tiny, team)
        columns = {"item": share.item, "pair": np.column_stack([share.labels, share.timestamp])}
        return History.of(share.user, share.user_counts, columns, team)

    users = np.arange(len(tiny.user_ids))
    for shared in between(3, history):
        assert isinstance(shared.columns["item"].base.base, np.memmap)
        for name, values in history(teams.ALONE).rows(users).items():
            np.testing.assert_array_equal(shared.rows(users)[name], values)


def test_one_process_fits_a_scan_as_it_does_the_loaded_data(ratings, capsys):
    scanned = jaxrec.fit("bias", jaxrec.scan(ratings.rename(columns={"user": "who"}), columns={"user": "who"}))
    assert "a model learns the latest of each" in capsys.readouterr().err
    pd.testing.assert_frame_equal(scanned.predict(ratings), jaxrec.fit("bias", ratings).predict(ratings))
