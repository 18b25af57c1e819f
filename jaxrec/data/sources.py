"""Opens a path or a frame as a `Table`."""

from typing import Any

import pandas as pd

from jaxrec.data.roles import Wanted
from jaxrec.data.table import Table, from_frame


def open_table(source: Any, wanted: Wanted) -> Table:
    if isinstance(source, pd.DataFrame):
        return from_frame(source, f"The {wanted.kind.noun} frame")
    frame = pd.read_csv(source, dtype=str, keep_default_na=False, encoding=wanted.options.encoding)
    return from_frame(frame, str(source))
