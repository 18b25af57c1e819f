"""A comparison as text: for the terminal, Markdown and LaTeX. Names and reasons stay text in each."""

import functools
import re
import textwrap
from collections.abc import Callable
from typing import Any

import pandas as pd

from jaxrec.host.terminal import harmless
from jaxrec.reports.contents import Contents

_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {"±": r"$\pm$", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}


def title(metric: str) -> str:
    """`ndcg@10` as `NDCG@10`, and `log_loss` as `log loss`."""
    return re.sub(r"\b(rmse|mae|mse|auc|ndcg|hr|f1)\b", lambda name: name[0].upper(), metric.replace("_", " "))


def summary(comparison: Contents) -> pd.DataFrame:
    """The main table, as the words and numbers to show."""
    table, shown = comparison.table, {"model": comparison.table["model"]}
    for name in comparison.shown:
        shown[title(name)] = _each("{:.4f}".format, table[name]) + _each(" ± {:.4f}".format, table[f"{name}_sd"])
    shown["against best"] = _each("{:+.4f}".format, table["difference"])
    shown["p (Holm)"] = _each(lambda p: "<0.001" if p < 0.001 else f"{p:.3f}", table["p_holm"])
    return pd.DataFrame(shown | {"verdict": table["verdict"], "fit (s)": _each("{:.2f}".format, table["fit_seconds"])})


def activity(comparison: Contents) -> pd.DataFrame:
    """The deciding metric with a column for each group of users, above a row of their numbers."""
    groups = comparison.by_activity
    values = groups.pivot(index="model", columns="activity", values="value").map("{:.4f}".format)
    users = groups.drop_duplicates("activity").set_index("activity")["users"].map("{:,.0f}".format)
    shown = pd.concat([values.loc[comparison.table["model"], users.index], users.to_frame("(users)").T])
    return shown.rename_axis(index="model", columns=None).reset_index()


def text(comparison: Contents) -> str:
    wrapped, lists = functools.partial(textwrap.fill, width=110, break_on_hyphens=False), comparison.lists
    parts = [
        comparison.heading,
        aligned(summary(comparison)),
        f"{title(comparison.metric)} by the user's number of training rows:\n{aligned(activity(comparison))}",
        wrapped(comparison.verdict),
        *(() if lists is None else (f"{lists.heading}:\n{aligned(summary(lists))}", wrapped(lists.verdict))),
        *map(wrapped, comparison.notes),
    ]
    return harmless("\n\n".join(parts))


def aligned(frame: pd.DataFrame) -> str:
    """A table of text in columns, the first to the left and the rest to the right."""
    rows = _rows(frame, _one_line)
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths, strict=True)]) for name, *cells in rows
    )


def markdown(comparison: Contents) -> str:
    of_lists = []
    if (lists := comparison.lists) is not None:
        of_lists = [f"## {lists.heading}", _markdown(lists.verdict), markdown_table(summary(lists))]
    parts = [
        f"# {_markdown(comparison.heading)}",
        _markdown(comparison.verdict),
        markdown_table(summary(comparison)),
        *(f"Note: {_markdown(note)}" for note in comparison.notes),
        *of_lists,
        f"## {title(comparison.metric)} by the user's number of training rows",
        markdown_table(activity(comparison)),
        "## To rerun it",
        "\n".join(f"- {name}: {_markdown(value)}" for name, value in comparison.about.items()),
    ]
    return "\n\n".join(parts) + "\n"


def markdown_table(frame: pd.DataFrame) -> str:
    """Any frame as a Markdown table, without its index."""
    header, *rows = _rows(frame, _markdown)
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def latex(comparison: Contents) -> str:
    main, lists = _latex_table(comparison), comparison.lists
    return main if lists is None else main + _latex_table(lists)


def _latex_table(comparison: Contents) -> str:
    header, *rows = _rows(summary(comparison).drop(columns="verdict"), _latex)
    rows[0][:2] = (rf"\textbf{{{cell}}}" for cell in rows[0][:2])
    header_line, *lines = (" & ".join(row) + r" \\" for row in (header, *rows))
    caption = " ".join([f"{comparison.heading}. Mean ± deviation over the fits.", *comparison.notes])
    opening = [r"\begin{table}", r"\centering", rf"\caption{{{_latex(caption)}}}"]
    opening += [rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\toprule", header_line, r"\midrule"]
    return "\n".join([*opening, *lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


def _each(show: Callable[[float], str], values: pd.Series) -> pd.Series:
    return pd.Series(["" if pd.isna(value) else show(value) for value in values], dtype=object)


def _rows(frame: pd.DataFrame, escape: Callable[[Any], str]) -> list[list[str]]:
    return [list(map(escape, row)) for row in (frame.columns, *frame.itertuples(index=False))]


def _one_line(value: Any) -> str:
    return " ".join(harmless(str(value)).split())


def _markdown(value: Any) -> str:
    """An underscore inside a word and a sign before a digit mean nothing, so they stay readable."""
    special = r"[\\`*\[\]|~$&]|<(?!\d)|(?<![^\W_])_|_(?![^\W_])|^[#>]|^[-+](?= )|(?<=\d)[.)](?= )(?<=^\d.)|:(?=//)"
    return re.sub(special, r"\\\g<0>", _one_line(value))


def _latex(value: Any) -> str:
    return _one_line(value).translate(str.maketrans(_LATEX))
