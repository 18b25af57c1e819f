import functools
import hashlib
import http.server
import io
import os
import threading
import zipfile

import numpy as np
import pandas as pd
import pytest

import jaxrec
from jaxrec.data.named.published import FRAPPE_CONTEXT, PUBLISHED, Download

REAL_DATA = os.environ.get("JAXREC_DATA")


def test_the_demo_is_repeatable_and_labelled():
    data = jaxrec.datasets.load("demo")
    assert "synthetic" in data.name and data.fingerprint == jaxrec.datasets.demo().fingerprint
    assert data.fingerprint != jaxrec.datasets.demo(seed=1).fingerprint
    assert len(data) == 12_000 and set(data.rating) == {1, 2, 3, 4, 5}
    assert not data.to_frame().duplicated(["user", "item"]).any()
    assert jaxrec.inspect(data)["trust_only_users"] >= 20
    assert len(jaxrec.datasets.demo(5, 4, 20)) == 20


def test_each_input_of_the_demo_carries_signal():
    data = jaxrec.datasets.load("demo")
    rows = data.to_frame().merge(data.item_frame())
    for column in ("daytime", "format", rows["review"].str.contains("superb"), rows["price"] > 7.4):
        assert np.ptp(rows.groupby(column, observed=True)["rating"].mean()) > 0.2
    favourite = rows.groupby("user")["genres"].agg(lambda genres: genres.value_counts().index[0]).astype(str)
    links = data.trust_frame()
    assert (links["truster"].map(favourite) == links["trustee"].map(favourite)).mean() > 2 / 6


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Serves FilmTrust's place with the bytes given, from a server on this machine."""

    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    server = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.delenv("JAXREC_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path / "cache")

    def serve(content, sha256=None):
        if content is not None:
            (tmp_path / "set.zip").write_bytes(content)
        download = Download(f"http://127.0.0.1:{server.server_port}/set.zip", ("ratings.txt", "trust.txt"), sha256)
        monkeypatch.setitem(PUBLISHED, "filmtrust", PUBLISHED["filmtrust"]._replace(downloads=(download,)))

    yield serve
    server.shutdown()
    server.server_close()


def archive():
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as packed:
        for name, content in {"set/ratings.txt": "1 1 2\n2 1 4\n", "../trust.txt": "1 3 1\n", "other": ""}.items():
            packed.writestr(name, content)
    return stream.getvalue()


def test_a_set_downloads_once_and_shows_its_credit(publish, tmp_path, capsys):
    publish(content := archive(), hashlib.sha256(content).hexdigest())
    data = jaxrec.datasets.load("filmtrust")
    output = capsys.readouterr()
    assert "Yorke-Smith" in output.err and "100%" in output.err and not output.out
    assert (data.name, data.rating.tolist(), len(data.trust.truster), data.notes) == ("filmtrust", [2, 4], 1, ())
    kept = {str(path.relative_to(tmp_path / "cache/data")) for path in (tmp_path / "cache/data").rglob("*")}
    assert kept == {"filmtrust", "filmtrust/ratings.txt", "filmtrust/trust.txt"}
    (tmp_path / "set.zip").unlink()
    assert jaxrec.datasets.load("filmtrust").fingerprint == data.fingerprint


@pytest.mark.parametrize(
    ("content", "sha256", "reason"),
    [(None, None, "404"), (b"<html>Log in</html>", None, "damaged"), (archive(), "0" * 64, "checksum")],
    ids=["absent", "login page", "altered"],
)
def test_a_failed_download_says_which_file_to_put_where(publish, tmp_path, content, sha256, reason):
    publish(content, sha256)
    with pytest.raises(jaxrec.UserError, match=f"{reason}.*save it as .*cache/data/filmtrust/set.zip"):
        jaxrec.datasets.load("filmtrust")
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    (tmp_path / "cache/data/filmtrust/set.zip").write_bytes(archive())
    assert len(jaxrec.datasets.load("filmtrust")) == 2


def test_nothing_is_downloaded_when_a_folder_is_named(publish, tmp_path, monkeypatch):
    publish(archive())
    monkeypatch.setenv("JAXREC_DATA", str(tmp_path / "own"))
    with pytest.raises(jaxrec.UserError, match="JAXREC_DATA.*own/filmtrust"):
        jaxrec.datasets.load("filmtrust")


def test_frappe_has_two_unused_apps_for_each_log(tmp_path, monkeypatch):
    logs = pd.DataFrame({"user": np.arange(60) % 6, "item": range(60), "cnt": 9} | dict.fromkeys(FRAPPE_CONTEXT, "x"))
    (tmp_path / "frappe").mkdir()
    logs.to_csv(tmp_path / "frappe/frappe.csv", sep="\t", index=False)
    monkeypatch.setenv("JAXREC_DATA", str(tmp_path))
    rows = jaxrec.datasets.load("frappe").to_frame()
    assert "cnt" not in rows and not rows.duplicated(["user", "item"]).any()
    assert rows.groupby(["user", "rating"]).size().tolist() == [20, 10] * 6


def test_an_unknown_name():
    with pytest.raises(jaxrec.UserError, match="Did you mean ml-100k"):
        jaxrec.datasets.load("ml100k")


@pytest.mark.skipif(not REAL_DATA, reason="JAXREC_DATA names no folder of the public sets")
@pytest.mark.parametrize(
    ("name", "rows", "task", "attributes"),
    [
        ("filmtrust", 35_497, "rating", []),
        ("ciaodvd", 72_665, "rating", ["category"]),
        ("epinions", 664_824, "rating", []),
        ("ciao", 284_086, "rating", ["category"]),
        ("lastfm", 92_834, "ranking", []),
        ("ml-100k", 100_000, "rating", ["title", "genres"]),
        ("ml-1m", 1_000_209, "rating", ["title", "genres"]),
        ("frappe", 3 * 96_195, "click", []),
        ("amazon-musical-instruments", 10_261, "rating", []),
    ],
)
def test_public_sets(name, rows, task, attributes):
    data = jaxrec.datasets.load(name)
    assert (len(data), data.task, [] if data.items is None else list(data.items)) == (rows, task, attributes)
