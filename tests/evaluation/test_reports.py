import csv
import re
import shutil

import pytest
from markdown_it import MarkdownIt

import jaxrec

NAME = '=1+A1 <img src=x onerror="document.title=1"> $\\frac{$ | *a* _b_ [c](d) `e` 50% &amp; #~^ 电影'
TITLE = "</title></svg><script>document.title=1</script> \\input{x} \x1b[31m"


@pytest.fixture(scope="module")
def report(tiny, own, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    return jaxrec.compare(tiny.replace(name=TITLE), {NAME: own, "lists": "ials"}, seeds=2, out=folder), folder


def test_the_terminal_gets_no_escape_codes(report):
    assert "\x1b" not in str(report[0])
    assert NAME in str(report[0])


def test_csv_holds_no_formula(report):
    for name in ("results", "table", "activity"):
        with (report[1] / f"{name}.csv").open(encoding="utf-8") as file:
            assert {row["model"] for row in csv.DictReader(file)} == {"mean", "bias", f"'{NAME}"}


def test_markdown_renders_names_as_text(report):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse((report[1] / "report.md").read_text("utf-8"))
    pieces = [child for token in tokens for child in token.children or ()]
    assert {piece.type for piece in pieces} == {"text"}
    assert [piece.content for piece in pieces].count(NAME) == 2


def test_latex_holds_only_its_own_commands(report):
    latex = (report[1] / "table.tex").read_text("utf-8").replace(r"$\pm$", "")
    structure = {"begin", "end", "centering", "caption", "toprule", "midrule", "bottomrule", "textbf"}
    assert all(word in structure or word.startswith("text") for word in re.findall(r"\\([a-z]+)", latex))
    assert not re.search(r"(?<!\\)[%$#_~^]", latex)
    assert {len(re.findall(r"(?<!\\)&", line)) for line in latex.splitlines() if line.endswith(r"\\")} == {5}
    assert f"{report[0].table.rmse[0]:.4f}" in latex


def test_a_notebook_shows_the_verdict_and_no_markup_of_the_users(report):
    html = report[0]._repr_html_()
    assert "bias has the best RMSE" in html
    assert "<img" not in html


@pytest.mark.skipif(shutil.which("chromium") is None, reason="needs chromium on PATH")
def test_the_page_in_a_browser(report):
    from playwright.sync_api import sync_playwright

    comparison, folder = report
    address, requests, complaints = (folder / "report.html").as_uri(), [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])
        page = browser.new_page(viewport={"width": 1100, "height": 700})
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(address)
        assert page.locator(".verdict").inner_text() == comparison.verdict
        assert page.locator(".verdict").bounding_box()["y"] < 200
        assert page.locator("#summary tbody th").all_inner_texts() == ["bias", NAME, "mean"]
        dots = [dot.bounding_box()["x"] for dot in page.locator("#summary circle").all()]
        assert dots[0] < dots[1] < dots[2]
        for figure in ("#time", "#curves"):
            assert page.locator(f"{figure} svg").bounding_box()["height"] > 100
            assert NAME[:15] in page.locator(figure).text_content()
        assert "lists could not run" in page.locator(".note").inner_text()
        assert "jaxrec.compare(data" in page.locator("pre").inner_text()
        page.locator("summary").nth(1).click()
        assert page.get_by_text("noise", exact=True).is_visible()
        assert page.locator("script, img").count() == 0
        assert page.title().startswith("</title>")
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert (requests, complaints) == ([address], [])
