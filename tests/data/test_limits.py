"""Input past a limit is refused by a process whose memory and processor time are capped."""

import gzip
import subprocess
import sys
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jaxrec.data.io import limits

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")

CAPPED = """
import resource, sys, time
import pyarrow
pyarrow.set_cpu_count(1)
import jaxrec.data.io.loading
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for path in sys.argv[1:]:
    start = time.process_time()
    try:
        print("loaded", jaxrec.load(path))
    except jaxrec.UserError as error:
        print(f"{time.process_time() - start:.2f} s", error)
"""


def write_oversized(folder):
    """Writes the files, and returns the words that should refuse each."""
    start = "user,item,review\n"
    (folder / "id.csv").write_text(start + "a" * (limits.ID_BYTES + 1) + ",b,c\n")
    (folder / "field.csv").write_text(start + "a,b,c\n" * 200 + "a,b," + "c" * (limits.FIELD_BYTES + 1) + "\n")
    (folder / "quote.csv").write_text(start + 'a,b,"' + "a,b,c\n" * 2_000_000)
    (folder / "wide.csv").write_text("user,item" + ",c" * 1_000_000 + "\na,b\n")
    (folder / "keys.jsonl").write_text("".join(f'{{"user": 1, "item": 1, "{n}": 1}}\n' for n in range(50_000)))
    (folder / "deep.jsonl").write_text('{"user": ' + "[" * 100_000)
    (folder / "padded.csv").write_text("user,item" + ",c" * 9000 + "\n" + "a,b\n" * 500_000)
    (folder / "rows.csv.gz").write_bytes(gzip.compress(b"a,b,1\n" * 2_000_000) * 180)
    (folder / "line.csv.gz").write_bytes(gzip.compress(b"a" * 10_000_000) * 250)
    (folder / "line.json.gz").write_bytes((folder / "line.csv.gz").read_bytes())
    with zipfile.ZipFile(folder / "book.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("xl/sharedStrings.xml", bytes(limits.ALWAYS_UNPACKED_BYTES + 1))
    long_text = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["c" * 500_000])
    ids = np.arange(100_000)
    pq.write_table(pa.table({"user": ids, "item": ids, "review": long_text}), folder / "text.parquet")
    return {
        "id.csv": "limit of 2,000 bytes for an id",
        "field.csv": "limit of 1,000,000 bytes",
        "quote.csv": "a quote is not closed",
        "wide.csv": "more columns than the limit of 10,000",
        "keys.jsonl": "the limit of",
        "deep.jsonl": "too deep",
        "padded.csv": "expands past the limit",
        "rows.csv.gz": "expands past the limit",
        "line.csv.gz": "limit of 8,000,000 bytes a row",
        "line.json.gz": "limit of",
        "book.xlsx": "expands past the limit",
        "text.parquet": "expands past the limit",
    }


def test_each_limit_is_refused_by_name(tmp_path):
    expected = write_oversized(tmp_path)
    result = subprocess.run([sys.executable, "-c", CAPPED, *expected], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    print(result.stdout)
    for (name, words), line in zip(expected.items(), result.stdout.splitlines(), strict=True):
        assert name in line and words in line
