import dataclasses
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxrec
from jaxrec.runtime import isolation
from jaxrec.training import checkpoints, loop


def item_means(data):
    return data.to_frame().groupby("item").rating.mean()


def test_an_outside_model_gets_ids_lists_and_saving(outside, tiny, tmp_path):
    jaxrec.fit("outside", tiny).save(tmp_path / "model")
    model, means = jaxrec.restore(tmp_path / "model"), item_means(tiny)
    found = model.predict(pd.DataFrame({"user": tiny.user_ids[0], "item": means.index}))
    np.testing.assert_allclose(found.prediction, means, atol=1e-4)
    assert model.recommend(tiny.user_ids[0], top=1, repeats=True, order="rating").score[0] == pytest.approx(
        means.max(), abs=1e-4
    )


@pytest.mark.skipif(sys.platform != "linux" or jax.default_backend() != "cpu", reason="Counts Linux's maps of CPU code")
def test_compiled_code_is_unloaded_before_memory_maps_run_out(tiny, monkeypatch):
    def maps():
        return Path("/proc/self/maps").read_text().count("\n")

    jaxrec.fit("als", tiny)
    monkeypatch.setattr(isolation, "MOST_MAPS", (before := maps()) - 50)
    jaxrec.fit("mean", tiny)
    assert maps() < before - 100


def test_a_new_float_or_epoch_count_does_not_recompile(outside, tiny, monkeypatch):
    monkeypatch.setattr(isolation, "make_room_for_code", lambda: None)
    jaxrec.fit("outside", tiny, learning_rate=0.3, epochs=3)
    jaxrec.fit("outside", tiny, learning_rate=1, epochs=4, seed=5)
    assert len(outside.traced) == 1


def test_validation_chooses_a_setting_reusing_stages_and_then_every_row_is_learnt(outside, tiny):
    model = jaxrec.fit("outside", tiny, shrink=None)
    assert model.config.shrink == 0.9
    assert outside.prepared == [pytest.approx(0.9 * len(tiny), rel=0.03), len(tiny)]


def test_training_stops_at_the_best_validation_epoch(outside, tiny):
    model = jaxrec.fit("outside", tiny, patience=2, epochs=200, learning_rate=0.2)
    best = int(model.curve.validation.idxmin()) + 1
    assert model.report["stopped_at"] == {"learn": best}
    assert len(model.curve) == best + 2 < 200
    plain = jaxrec.fit("outside", tiny, epochs=best, learning_rate=0.2)
    pd.testing.assert_frame_equal(model.predict(tiny), plain.predict(tiny))


def test_divergence_names_the_epoch_and_a_remedy(outside, tiny):
    with pytest.raises(jaxrec.Diverged, match=r"epoch \d+ .* lower learning_rate"):
        jaxrec.fit("outside", tiny, learning_rate=1000)


@pytest.mark.parametrize("share_done", [0.2, 0.5, 0.9])
def test_a_killed_fit_resumes_to_the_same_bits(outside, tiny, tmp_path, monkeypatch, share_done):
    settings, epochs, run_epoch = {"patience": 2, "learning_rate": 0.2}, [], loop.Loop._epoch
    monkeypatch.setattr(checkpoints.Checkpoint, "due", lambda self: True)

    def counted(*arguments):
        epochs.append(1)
        if len(epochs) == limit:
            raise KeyboardInterrupt
        return run_epoch(*arguments)

    monkeypatch.setattr(loop.Loop, "_epoch", counted)
    limit = 0
    unbroken, total = jaxrec.fit("outside", tiny, **settings), len(epochs)
    limit = total + int(share_done * total) + 1
    with pytest.raises(KeyboardInterrupt):
        jaxrec.fit("outside", tiny, checkpoint=tmp_path, **settings)
    resumed = jaxrec.fit("outside", tiny, checkpoint=tmp_path, **settings)
    assert len(epochs) == 2 * total + 1
    pd.testing.assert_frame_equal(resumed.predict(tiny), unbroken.predict(tiny), check_exact=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("change", ["data", "setting"])
def test_a_checkpoint_is_never_used_for_another_fit(outside, tiny, tmp_path, change):
    def fail(*arguments):
        raise KeyboardInterrupt

    broken = dataclasses.replace(
        outside.MODEL, stages=(outside.LEARN, dataclasses.replace(outside.SHRINK, prepare=fail))
    )
    with pytest.raises(KeyboardInterrupt):
        jaxrec.fit(broken, tiny, checkpoint=tmp_path, epochs=2)
    assert list(tmp_path.iterdir())
    data, rate = (tiny.replace(rating=6 - tiny.rating), 0.5) if change == "data" else (tiny, 0.1)
    fits = [jaxrec.fit("outside", data, checkpoint=folder, epochs=2, learning_rate=rate) for folder in (tmp_path, None)]
    pd.testing.assert_frame_equal(*(model.predict(tiny) for model in fits), check_exact=True)


@pytest.mark.parametrize(
    "request_, message",
    [
        ({"model": "alss"}, "Did you mean 'als'"),
        ({"rnak": 3}, "Did you mean 'rank'"),
        ({"rank": 0}, "rank must be a whole number from 1"),
        ({"rank": 2.5}, "rank must be a whole number"),
        ({"rank": 10**9}, "rank must be a whole number from 1 to 2048"),
        ({"reg": -1}, "reg must be a number of at least 0"),
        ({"reg": "nan"}, "reg must be a number"),
        ({"preset": "paper"}, "no preset 'paper'"),
        ({"task": "ranking"}, "does not do the ranking task"),
        ({"task": "click"}, "needs ratings of 0 and 1"),
        ({"seed": -1}, "seed must be"),
        ({"devices": 99}, "devices must be"),
    ],
)
def test_a_mistake_is_named(tiny, request_, message):
    with pytest.raises(jaxrec.UserError, match=message):
        jaxrec.fit(**{"model": "als", "data": tiny, **request_})


def test_a_rating_model_refuses_data_with_no_ratings(tiny):
    with pytest.raises(jaxrec.UnsuitableData, match="has no ratings"):
        jaxrec.fit("als", tiny.replace(rating=None))


def test_negative_clicks_are_not_liked_items():
    rows = pd.DataFrame({"user": list("aabbc"), "item": list("xyxyz"), "rating": [0, 1, 0, 1, 1]})
    assert jaxrec.fit("popular", rows).recommend("c").item.tolist() == ["y"]


def test_a_model_too_large_for_memory_is_refused_before_it_starts(outside, tiny):
    huge = dataclasses.replace(outside.LEARN, init=lambda config, inputs, key: jnp.zeros((10**6, 10**6)))
    with pytest.raises(jaxrec.UnsuitableData, match="GiB"):
        jaxrec.fit(dataclasses.replace(outside.MODEL, stages=(huge,)), tiny)
