"""Installs jaxrec into .venv, if it is not there yet, and runs the demo or the tests.

python3 start.py demo [flags of `jaxrec compare`]
python3 start.py test [pytest arguments]
python3 start.py quick [pytest arguments]    the tests that are not marked slow
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
PYTEST = ["pytest", "--numprocesses=auto", "--maxprocesses=8"]
# What to install, and what to run.
JOBS = {
    "demo": (".", ["jaxrec", "compare"]),
    "test": (".[test]", PYTEST),
    "quick": (".[test]", [*PYTEST, "-m", "not slow"]),
}


def install(job: str) -> None:
    """The marker is a copy of setup.cfg, written last, so a changed or broken install is done again."""
    marker, wanted = ROOT / ".venv" / f"installed-for-{job}", (ROOT / "setup.cfg").read_bytes()
    if marker.exists() and marker.read_bytes() == wanted:
        return
    print("Installing into .venv. This is needed once.", file=sys.stderr)
    if not PYTHON.with_stem("pip").exists():
        venv.create(ROOT / ".venv", with_pip=True, symlinks=os.name != "nt")
    if subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", "--editable", JOBS[job][0]], cwd=ROOT):
        sys.exit("The install failed.")
    marker.write_bytes(wanted)


if __name__ == "__main__":
    if sys.version_info[:2] < (3, 15):  # noqa: UP036
        sys.exit("jaxrec needs Python 3.15 or later.")
    if len(sys.argv) < 2 or sys.argv[1] not in JOBS:
        sys.exit(__doc__)
    install(sys.argv[1])
    sys.exit(subprocess.call([PYTHON, "-m", *JOBS[sys.argv[1]][1], *sys.argv[2:]], cwd=ROOT))
