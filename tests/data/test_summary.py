import json

import jaxrec


def test_counts():
    summary = jaxrec.inspect([("a", "x", 1), ("a", "y", 2), ("b", "x", 3), ("b", "x", 6)], [("a", "c"), ("a", "b")])
    assert (summary["rows"], summary["users"], summary["items"], summary["density"]) == (4, 2, 2, 3 / 4)
    assert summary["rating"] == {"min": 1, "mean": 3, "max": 6}
    assert (summary["trust_only_users"], summary["links_per_truster"]["max"]) == (1, 2)
    assert "1 rows repeat" in str(summary) and json.loads(json.dumps(summary)) == summary


def test_names_stay_text_in_a_terminal_and_a_notebook():
    name = "<script>\x1b[2J"
    data = jaxrec.load({"user": [1], "item": [2], name: ["x"]}, context=[name]).replace(name=name)
    assert "\x1b" not in str(jaxrec.inspect(data)) + repr(data)
    assert "<script>" not in data._repr_html_() and "&lt;script&gt;" in data._repr_html_()
