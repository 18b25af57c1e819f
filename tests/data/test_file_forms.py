"""A table as people really save it gives the clean file's result, or a message that names the cause."""

import bz2
import csv
import datetime
import gzip
import io
import json
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io

import jaxrec
from jaxrec.data.io.ids import read_ids
from jaxrec.data.io.loading import read_links, read_rows

HEADER = ["user", "item", "rating", "timestamp"]
ROWS = [["007", "NA", "4.5", "978300760"], ["7", "é", "0", "978300761"], ["null", "1e3", "-2.25", "978300762"]]
EXPECTED = [[user, item, float(rating), float(time)] for user, item, rating, time in ROWS]


def text(rows=(HEADER, *ROWS), between=",", end="\n"):
    return "".join(between.join(row) + end for row in rows)


def each_cell(change):
    return [[change(cell) for cell in row] for row in (HEADER, *ROWS)]


def saved(tmp_path, content, name="table.csv"):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def rows_of(path, **options):
    return jaxrec.load(path, **options).to_frame().to_numpy().tolist()


COMMA_ROWS = [[cell.replace(".", ",") for cell in row] for row in ROWS]
FORMS = {
    "clean": text(),
    "byte-order mark": "\ufeff" + text(),
    "crlf": text(end="\r\n"),
    "cr": text(end="\r"),
    "doubled cr": text(end="\r\r\n"),
    "no last line end": text().rstrip(),
    "quoted": text(each_cell('"{}"'.format)),
    "padded": text(each_cell(" {} ".format)),
    "padded quotes": text(each_cell(' "{}" '.format)),
    "no-break spaces": text(each_cell("{}\u00a0".format)),
    "aligned": text(each_cell("{:>12}".format), between=" "),
    "trailing separators": text(end=",\n"),
    "trailing separators on rows": text([HEADER]) + text(ROWS, end=",\n"),
    "trailing separator on header": text([HEADER], end=",\n") + text(ROWS),
    "header case": text([[" User ID", "Item-Id ", "RATING", "Time Stamp"], *ROWS]),
    "movielens names": text([["userId", "movie_id", "rating", "timestamp"], *ROWS]),
    "amazon names": text([["reviewerID", "asin", "overall", "unixReviewTime"], *ROWS]),
    "recbole names": text([["user_id:token", "item_id:token", "rating:float", "timestamp:float"], *ROWS], "\t"),
    "commented header": "# " + text(),
    "reordered": text([row[::-1] for row in (HEADER, *ROWS)]),
    "pandas index": text([["", *HEADER], *([str(n), *row] for n, row in enumerate(ROWS))]),
    "title": "User ratings by item\n\n" + text(),
    "padded title": "Ratings,,,\nExported,2024-01-31,,\n,,,\n" + text(),
    "title with other separators": "Ratings; all users, 2024\n" + text(between="\t"),
    "excel hint": "sep=;\n" + text(between=";"),
    "comments and no header": "# user ratings\n% of 2024\n" + text(ROWS, " "),
    "blank lines": "\n" + text(end="\n\n"),
    "lines of spaces": text(end="\n  \n"),
    "blank rows": text(end="\n,,,\n"),
    "decimal commas": text([HEADER, *COMMA_ROWS], ";"),
    "decimal commas and no header": text(COMMA_ROWS, ";"),
    "decimal commas and spaces": text(COMMA_ROWS, " "),
    "quoted decimal commas": text([HEADER, *([f'"{cell}"' for cell in row] for row in COMMA_ROWS)]),
    "minus sign": text().replace("-", "\N{MINUS SIGN}"),
    "milliseconds": text([HEADER, *([*row[:3], row[3] + "000"] for row in ROWS)]),
    **{f"{between!r}": text(between=between) for between in (";", "\t", " ", "::", "|")},
    **{f"{between!r} and no header": text(ROWS, between) for between in (",", ";", "\t", " ", "::", "|", ", ")},
}


@pytest.mark.parametrize("form", FORMS)
def test_text_forms_give_the_clean_result(tmp_path, form):
    assert rows_of(saved(tmp_path, FORMS[form])) == EXPECTED


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst", "zip"])
def test_compressed(tmp_path, suffix):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        packed.writestr("folder/ratings.csv", text())
    pack = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zip": lambda _: archive.getvalue()}
    content = pack.get(suffix, lambda raw: pa.compress(raw, "zstd", asbytes=True))(text().encode())
    assert rows_of(saved(tmp_path, content, f"table.csv.{suffix}")) == EXPECTED
    with pytest.raises(jaxrec.UserError, match="cut.csv.*damaged"):
        jaxrec.load(saved(tmp_path, content[:-12], f"cut.csv.{suffix}"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_must_be_named(tmp_path, encoding):
    path = saved(tmp_path, text().encode(encoding))
    with pytest.raises(jaxrec.UserError, match=r"table.csv, line \d.*--encoding"):
        jaxrec.load(path)
    assert rows_of(path, encoding=encoding) == EXPECTED


@pytest.mark.parametrize("name", ["t.parquet", "t.jsonl", "t.json", "t.jsonl.gz", "t.xlsx"])
def test_structured_formats(tmp_path, name):
    frame, path = pd.DataFrame(EXPECTED, columns=HEADER), tmp_path / name
    if "parquet" in name:
        frame.to_parquet(path, row_group_size=2)
    elif "xlsx" in name:
        frame.to_excel(path, index=False, startrow=2, startcol=1)
    else:
        frame.to_json(path, orient="records", lines="jsonl" in name)
    assert rows_of(path) == EXPECTED


def test_parquet_folder(tmp_path):
    for number, row in enumerate(EXPECTED):
        pd.DataFrame([row], columns=HEADER).to_parquet(tmp_path / f"part-{number}.parquet")
    assert rows_of(tmp_path) == EXPECTED


def test_json_keeps_long_and_mixed_ids_and_late_keys(tmp_path):
    records = [{"user": 2**70 + 1, "item": "2020-01-01"}, {"item": 7, "user": "a", "review": "ok"}]
    path = saved(tmp_path, "\n".join(map(json.dumps, records)), "t.jsonl")
    assert rows_of(path) == [[str(2**70 + 1), "2020-01-01", ""], ["a", "7", "ok"]]


def test_workbook_cells_and_sheets(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "t.xlsx"
    for row in (["Ratings"], HEADER, [7.0, "007", 4.5, datetime.datetime(1970, 1, 2)]):
        book.active.append(row)
    book.create_sheet("Trust").append([7, 8])
    book.save(path)
    with pytest.raises(jaxrec.UserError, match="--sheet"):
        jaxrec.load(path)
    assert rows_of(path, sheet="Sheet") == [["7", "007", 4.5, 86_400]]
    assert jaxrec.load(path, path, sheet="Sheet").trust_frame().to_numpy().tolist() == [["7", "8", 1]]


def test_matlab_matrix(tmp_path):
    scipy.io.savemat(tmp_path / "t.mat", {"rating": np.array([[1.0, 2, 9, 4], [3, 4, 9, 5]])})
    assert rows_of(tmp_path / "t.mat", columns="user,item,_,rating") == [["1", "2", 4], ["3", "4", 5]]


def test_libfm_fields_become_context(tmp_path):
    path = saved(tmp_path, "# clicks\n1 0:1 5:1 8:1 10:0.5\n\n-1 1:1 6:1 9:1 10:2 # note\n", "t.libfm")
    assert rows_of(path) == [["0", "5", 1, "8", 0.5], ["1", "6", -1, "9", 2]]
    assert read_rows(path, context=["field3"]).context["field3"].tolist() == ["8", "9"]


@pytest.mark.parametrize("between", [",", ";", "\t"])
def test_quoted_reviews_of_several_lines(tmp_path, between):
    reviews, stream = ['One, two;\n"three" , four\n\nuser,item', "", 'a 5" disc', "plain"], io.StringIO()
    rows = [["u", str(item), "1", review] for item, review in enumerate(reviews)]
    csv.writer(stream, delimiter=between).writerows([["user", "item", "rating", "review"], *rows])
    assert jaxrec.load(saved(tmp_path, stream.getvalue())).review.tolist() == reviews


def test_rows_may_leave_off_an_empty_last_cell(tmp_path):
    assert rows_of(saved(tmp_path, "user,item,review\na,b\nc,d,good\n")) == [["a", "b", ""], ["c", "d", "good"]]


def test_an_id_that_is_a_column_name_is_no_header(tmp_path):
    rows = [["ann", "a", 1], ["user", "item", 2], ["bob", "book", 3]]
    assert rows_of(saved(tmp_path, text([map(str, row) for row in rows]))) == rows
    assert rows_of(saved(tmp_path, "ann,a\nbob,book\n")) == [["ann", "a"], ["bob", "book"]]


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%dT01:00:00+01:00", "%Y-%m-%d %H:%M UTC"),
        *("%Y/%m/%d", "%Y%m%d", "%Y年%m月%d日", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p"),
        *("%m/%d/%y", "%d-%b-%Y", "%d-%b-%y", "%B %d, %Y", "%a, %d %b %Y %H:%M:%S GMT", "%m %d, %Y"),
    ],
)
def test_date_spellings(tmp_path, spelling):
    dates = [datetime.datetime(2024, 1, day, tzinfo=datetime.UTC) for day in (2, 31)]
    path = saved(tmp_path, "user;item;date\n" + "".join(f"a;{date.day};{date:{spelling}}\n" for date in dates))
    assert jaxrec.load(path).timestamp.tolist() == [date.timestamp() for date in dates]


def test_a_spreadsheets_day_counts_are_dates(tmp_path):
    noon = datetime.datetime(2024, 1, 31, 12, tzinfo=datetime.UTC).timestamp()
    path = saved(tmp_path, "user;item;date\na;b;45322,5\na;c;45323\n")
    assert jaxrec.load(path).timestamp.tolist() == [noon, noon + 43_200]


@pytest.mark.parametrize(
    ("content", "flag", "options", "expected"),
    [
        ("user,item,date\na,b,01/02/1970\n", "--date_order", {"date_order": "dmy"}, ["a", "b", 31 * 86_400]),
        ("user,item,date\na,b,01/02/1970\n", "--date_order", {"date_order": "mdy"}, ["a", "b", 86_400]),
        ("user;item;rating\na;b;1,234\n", "--decimal", {"decimal": ","}, ["a", "b", 1.234]),
        ("user;item;rating\na;b;1,234\n", "--decimal", {"decimal": "."}, ["a", "b", 1234]),
        ("who,what,rating\na,b,1\n", "--columns", {"columns": "user=who,item=what"}, ["a", "b", 1]),
        ("who,what,note\na,b,1\n", "--columns", {"columns": {"who": "user", "what": "item"}}, ["a", "b"]),
        ("who,what,note\na,b,1\n", "--columns", {"columns": ["user", "item", "rating"]}, ["a", "b", 1]),
        ("1,2,3,4,5,6\n", "--columns", {"columns": "user,item,_,_,rating"}, ["1", "2", 5]),
        ("1,2,3,4,5\n", "--columns", {"columns": "rating=4"}, ["1", "2", 4]),
        ('user\titem\treview\na\tb\t"Good\n', "--noquotes", {"quotes": False}, ["a", "b", '"Good']),
        ("a~b\n", "--separator", {"separator": "~"}, ["a", "b"]),
    ],
)
def test_ambiguity_names_the_flag_that_settles_it(tmp_path, content, flag, options, expected):
    path = saved(tmp_path, content)
    with pytest.raises(jaxrec.UserError, match=f"table.csv.*{flag}"):
        jaxrec.load(path)
    assert rows_of(path, **options) == [expected]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("user,item,rating\na,b,1\n\nc,d,n/a\n", "line 4, column 'rating': 'n/a' is not"),
        ("user,item,rating\na,b,1\n,,\nc,d,\n", "line 4, column 'rating': the value is blank"),
        ("Title\nuser,item,rating\na,b,inf\n", "line 3, column 'rating': 'inf'"),
        ("a,b,1\nc,d,1e999\n", "line 2, column 3: '1e999'"),
        ('user,item,review,rating\na,b,"x\ny",1\nc,d,z,?\n', r"line 4, column 'rating': '\?'"),
        ("user,item,rating\na,b,1\nc,d", "line 3, column 'rating': the value is blank"),
        ("user,item,rating\na,b,4,5\nc,d,3,5\n", "line 2: there are 4 fields, but the header has 3"),
        ("user,item\na,b\n ,c\n", "line 3, column 'user': the id is missing"),
        ("user,item,rating\na,b,1\nuser,item,rating\n", "line 3, column 'rating'"),
        ('user,item,review\na,b,"open\nc,d,lost\ne,f,a 5" disc\n', "line 2: a quote is not closed"),
        ("user,item,date\na,b,2024-02-30\n", "line 2, column 'date': '2024-02-30' is not a date"),
        ("user,item,date\na,b,2024-01-01\na,c,now\n", "line 3, column 'date': 'now' is not a date"),
        ("user,item,date\na,b,13/01/2024\na,c,01/13/2024\n", "--date_order"),
        ("user,item,rating,Rating\na,b,1,2\n", "2 columns called 'rating'"),
        ("user,item,rating\na,b,\x1b[2J\n", r"'\\x1b\[2J'"),
        ("user,item\n", "has no rows"),
        ("", "has no rows"),
        ('{"user": 1, "item": 2}\n{"user": 1,\n', "line 2: this is not valid JSON"),
        ("1 0:1 5:1 7:1\n1 0:1 5:1\n", "line 2: there are 2 features"),
        ("1 0:1 5:1\n1 0:1 oops\n", "line 2: a libFM line"),
    ],
)
def test_bad_input_is_named(tmp_path, content, message):
    with pytest.raises(jaxrec.UserError, match=f"table.csv.*{message}"):
        jaxrec.load(saved(tmp_path, content))


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.mat", "t.gz", "t.zip", "t.pkl"])
def test_a_file_that_is_not_what_its_name_says(tmp_path, name):
    with pytest.raises(jaxrec.UserError, match=name):
        jaxrec.load(saved(tmp_path, text(), name))


@pytest.mark.parametrize(
    "content", ["truster,trustee\na,b\n", " a b 1\n", "userID\tfriendID\r\na\tb\r\n", "Links\nto;from\nb;a\n", "a::b\n"]
)
def test_trust_forms(tmp_path, content):
    assert read_links(saved(tmp_path, content)).to_numpy().tolist() == [["a", "b", 1]]


@pytest.mark.parametrize(
    "content",
    [
        "007\nAnn Lee\nNA\n",
        "\ufeffUser ID\r\n007\r\n\r\n Ann Lee\r\nNA",
        'Users to write to\nuser\n"007"\n"Ann Lee"\n"NA"\n',
        "sep=,\nuser\n007\nAnn Lee\nNA\n",
        "age;user\n1;007\n2;Ann Lee\n3;NA\n",
    ],
)
def test_id_list_forms(tmp_path, content):
    assert read_ids(saved(tmp_path, content)).tolist() == ["007", "Ann Lee", "NA"]


def test_ids_across_one_line_are_not_cut_to_the_first(tmp_path):
    with pytest.raises(jaxrec.UserError, match="one id on each line"):
        read_ids(saved(tmp_path, "1,2,3\n"))


@pytest.mark.parametrize("between", ["::", "|", "\t"])
def test_items_with_no_header(tmp_path, between):
    path = saved(tmp_path, text([["1", "Heat, The (1995)", "Crime"], ["2", "Up (2009)", "Drama"]], between))
    data = jaxrec.load([("a", 1)], items=path, item_columns="item,title,genre")
    assert data.item_frame().to_numpy().tolist() == [["1", "Heat, The (1995)", "Crime"], ["2", "Up (2009)", "Drama"]]


def test_prices_as_a_spreadsheet_saves_them(tmp_path):
    content = "Key;Sales\nitem;price\na;1\u00a0234,5\nb;#DIV/0!\nc;2,5\n"
    data = jaxrec.load({"user": [1], "item": ["a"]}, items=saved(tmp_path, content))
    np.testing.assert_array_equal(data.items["price"], [1234.5, np.nan, 2.5])
    data = jaxrec.load({"user": [1], "item": ["a"]}, items=saved(tmp_path, "item,price\na,1.5\nb,$2.5\n"))
    assert "line 3, column 'price': '$2.5' is not a number" in data.notes[0]
