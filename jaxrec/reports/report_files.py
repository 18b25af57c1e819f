"""A comparison's reports as files in a folder."""

import functools
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from jaxrec.data.io.writing import write_table
from jaxrec.host import folders
from jaxrec.host.files import PathLike

REPORTS = ("results.csv", "table.csv", "activity.csv", "report.md", "table.tex", "report.html")


def check(folder: PathLike) -> None:
    """Refuses, before any work, a folder where a report would replace a file of the user's."""
    folders.check(folder, "compare", REPORTS)


def save(folder: PathLike, reports: Mapping[str, pd.DataFrame | str]) -> None:
    """Writes each table or text under its name."""
    folders.save(folder, "compare", {name: functools.partial(_write, report) for name, report in reports.items()})


def _write(report: pd.DataFrame | str, path: Path) -> None:
    if isinstance(report, str):
        path.write_bytes(report.encode(errors="replace"))
    else:
        write_table(report, path)
