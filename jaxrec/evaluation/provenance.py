"""What someone would need to rerun a comparison."""

import contextlib
import importlib.metadata
import json
import numbers
import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxrec.data.dataset import Dataset
from jaxrec.models.variants import Variant
from jaxrec.ops import cores
from jaxrec.version import VERSION

_TABLES = ("test", "validation")
_USUAL = {"by": "random", "split_seed": 0, "trials": 0, "order": "choice"}


def hardware() -> str:
    """The processor, and any accelerator that JAX is using."""
    processor = platform.processor() or platform.machine()
    with contextlib.suppress(OSError):
        processor = [*re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()), processor][0]
    used = f"{cores.count()} core{'s' * (cores.count() > 1)}"
    return ", ".join(filter(None, [f"{used} of {processor}", cores.accelerator_name()]))


def plain(facts: Mapping[str, Any]) -> dict[str, Any]:
    """`facts` as they would come back from a file."""
    return json.loads(json.dumps(facts, default=lambda value: np.asarray(value).tolist()))


def describe(
    data: Dataset,
    pairs: Sequence[tuple[Dataset, Dataset]],
    split: str,
    variants: Sequence[Variant] | None,
    asked: Mapping[str, Any],
) -> dict[str, Any]:
    """The data, split, software and hardware, and the call that repeats the work. No `variants` means the default."""
    given = [
        f"{name}={value!r}" if name not in _TABLES or isinstance(value, numbers.Real | str) else f"{name}={name}"
        for name, value in asked.items()
        if value is not None and (name not in _USUAL or value != _USUAL[name])
    ]
    models: Any = variants and [variant.text for variant in variants]
    if variants and any(variant.label != variant.text for variant in variants):
        models = {variant.label: variant.text for variant in variants}
    libraries = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("jax", "numpy", "pandas"))
    unknown = sum(np.count_nonzero(~_has_rows(train, test)[test.user]) for train, test in pairs)
    return {
        "data": data.name,
        "size": f"{len(data):,} rows, {len(data.user_ids):,} users, {len(data.item_ids):,} items",
        "fingerprint": data.fingerprint,
        "split": split,
        "test rows": f"{sum(len(test) for _, test in pairs):,}, of which {unknown:,} from users with no training row",
        "seeds": ", ".join(map(str, asked["seeds"])),
        "tuning": f"{asked['trials']} trials before each fit, on validation rows" if asked["trials"] else "none",
        "software": f"jaxrec {VERSION}, {libraries}, Python {platform.python_version()}",
        "hardware": hardware(),
        "rerun": f"jaxrec.compare(data, {models!r}, {', '.join(given)})",
    }


def _has_rows(train: Dataset, test: Dataset) -> np.ndarray:
    """For each test user. One that training lacks reads the last slot, which is empty."""
    return train.user_counts[train.user_ids.get_indexer(test.user_ids)] > 0
