"""CSV, JSON, YAML and Parquet, clean and as people save them."""

import copy
import datetime as dt
import gzip
import json
import os
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_reading_files import (  # noqa: F401
    READERS,
    content,
    here_fixture,
    parsed,
    people,
    read,
    run,
    small_fixture,
)

from anabranch.nodes import read_csv
from anabranch.nodes.tables import json_, text
from anabranch.nodes.tables.places import BadFile

# CSV

CLEAN = 'id,name\n007,"Zoë, Jr"\n2,Bo\n'


@pytest.mark.parametrize(
    "written",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.strip(),
        pytest.param('"",\n' * 20_000 + CLEAN, id="a long run of empty rows"),
        'id, name\n007, "Zoë, Jr"\n2, Bo\n',
        "id;name\n007;Zoë, Jr\n2;Bo\n",
        "id\tname\n007\tZoë, Jr\n2\tBo\n",
        "sep=:\r\nid:name\n007:Zoë, Jr\n2:Bo\n",
        '\n,\n id ,name\xa0\n\n007,"Zoë, Jr"\n,\n  \n2,Bo\n\n',
        ',id,name,,\n,007,"Zoë, Jr",,\n,2,Bo\n',
    ],
)
def test_csv_as_people_save_it(written):
    assert parsed("csv", written) == [{"id": "007", "name": "Zoë, Jr"}, {"id": "2", "name": "Bo"}]


@pytest.mark.parametrize(
    ("written", "cause", "mend"),
    [
        ("Report\n\na,b\n1,2\n", "line 1: this looks like a title.*header=3", {"header": 3}),
        ("Report,\na,b\n1,2\n", "a title.*header=2", {"header": 2}),
        ("Report, May\na;b\n1;2\n", "delimiter|a title", {"header": 2}),
        ("a,a\n1,2\n", "2 columns are called 'a'", {"columns": ["a", "b"]}),
        (",b\n1,2\n", "a title.*header=1", {"columns": ["a", "b"], "header": 1}),
        (",b,c\n1,2,3\n4,5,6\n", "column 1 has values and no name", None),
        ("a,é\n1,2\n".encode("cp1252"), "not utf-8", {"encoding": "cp1252", "columns": ["a", "b"]}),
        ("a;b,c\n1;2,3\n", "',' or ';'. Give 'delimiter'", None),
        ('a,"b\n1,2\n', "quote in the header", None),
        (b"PK\x03\x04....", "zip archive or a workbook", None),
        (gzip.compress(b"a,b\n1,2\n", mtime=0)[:-9], "cut short", None),
    ],
)  # fmt: skip
def test_csv_in_doubt_names_the_cause(written, cause, mend):
    with pytest.raises(BadFile, match=cause):
        parsed("csv", written)
    assert mend is None or parsed("csv", written, **mend) == [{"a": "1", "b": "2"}]


def test_csv_with_no_header_one_column_or_no_rows():
    assert parsed("csv", "1;2\n", header=0, columns=["a", "b"]) == [{"a": "1", "b": "2"}]
    assert parsed("csv", "a\n1\na\n") == [{"a": "1"}, {"a": "a"}]
    assert parsed("csv", "a,b\n") == parsed("csv", "") == []
    assert parsed("csv", "a,b\n1,x|y|z\n2,x|y|z\n3,x|y|z\n")[0] == {"a": "1", "b": "x|y|z"}


def test_bad_rows_of_csv_have_their_lines_and_spare_the_rest(small):
    written = b'a,b\n1,"x\ny"\n2\n3,x,y\n4,"open\n5,x\n6,"x"\na,b\n7,\xe9\n8,%b\n9,"x\n' % (
        b"x" * 2000
    )
    rows = parsed("csv", written + b"10,x\n" * 200)
    assert [row["a"] if type(row) is dict else row[:27] for row in rows] == [
        "1", "line 4: it has 1 cells, and", "line 5: it has 3 cells, and",
        "line 6: a quote is never cl", "5", "6", "line 9: it repeats the head",
        "line 10: it is not utf-8 te", "line 11: it is longer than ",
        "line 12: a quote is never c", *["10"] * 200,
    ]  # fmt: skip


async def test_a_bad_row_is_set_aside_with_its_text():
    Path("f.csv").write_text("a,b\n1,2\n3\n5,6\n")
    done = await run(read_csv.with_(path="f.csv"), on_error="continue", errors="bad")
    [bad] = done.state["bad"]
    assert (len(done.state["rows"]), bad["index"], bad["item"]) == (2, 1, "3")
    assert "f.csv, line 3: it has 1 cells" in bad["failure"]["message"]


@pytest.mark.parametrize(
    ("kind", "cell", "value", "misfits"),
    [
        ("int", " -12", -12, ["1.0", "1_000", "1e3", "١٢", "1 200"]),
        ("float", "1.5e3", 1500.0, ["nan", "inf", "1e999", "1,5"]),
        ("decimal", "1.10", Decimal("1.10"), ["NaN", "1..", "$5"]),
        ("bool", "TRUE", True, ["maybe", "2"]),
        ("date", "2024-02-01", dt.date(2024, 2, 1), ["01/02/2024", "2024-02-30"]),
        ("datetime", "2024-02-01 03:04", dt.datetime(2024, 2, 1, 3, 4), ["noon"]),
    ],
)
def test_declared_types(kind, cell, value, misfits):
    written = "a;b\n" + "".join(f"{each};NA\n" for each in [cell, "", "NA", *misfits])
    rows = parsed("csv", written, types={"a": kind}, nulls=["NA"])
    assert repr(rows[:3]) == repr([{"a": each, "b": None} for each in (value, None, None)])
    assert [row.partition(" is not")[0] for row in rows[3:]] == [
        f"line {line}: 'a'" for line in range(5, 5 + len(misfits))
    ]


def test_a_decimal_comma_and_a_misspelt_column():
    rows = parsed("csv", "a;b\n1,5;\n1.234;\n", types={"a": "float"}, point=",")
    assert rows == [{"a": 1.5, "b": ""}, "line 3: 'a' is not a number, such as -1200,5."]
    with pytest.raises(BadFile, match="Did you mean 'total'"):
        parsed("csv", "total\n1\n", types={"totl": "int"})


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text('a,;"\r\n é\f', max_size=40), max_size=20), st.integers(2, 50))
def test_any_cells_survive_any_block_size(cells, block):
    rows = [{"n": str(n), "cell": cell} for n, cell in enumerate(["", *cells])]
    with pytest.MonkeyPatch.context() as patch:
        for module in (text, json_):
            patch.setattr(module, "BLOCK", block)
        for form in ("csv", "json", "jsonl"):
            assert parsed(form, content(form, rows)) == rows


# JSON, YAML and Parquet

NUMBERS = "1, 1.0, 0.1, 1234567890123456789012, 0.123456789012345678, 9007199254740993.0, 1e-400"


@pytest.mark.parametrize("form", ["json", "jsonl", "yaml"])
def test_numbers_are_not_changed(form, small):
    rows = parsed(form, NUMBERS.replace(", ", "\n") if form == "jsonl" else f"[{NUMBERS}]")
    assert list(map(type, rows)) == [int, float, float, int, Decimal, Decimal, Decimal]
    assert [Decimal(str(each)) for each in rows] == list(map(Decimal, NUMBERS.split(",")))


def test_bad_rows_of_json_spare_the_rest():
    rows = parsed("jsonl", '{"a":1}\r\n\r\n{"a":\n\ufeff{"a":"\u2028"}\nNaN\n')
    assert [row if type(row) is dict else row[:22] for row in rows] == [
        {"a": 1}, "line 3: it is not JSON", {"a": "\u2028"}, "line 5: it is not JSON",
    ]  # fmt: skip
    assert parsed("json", '[1,\n{"a":1,"a":2},\n[NaN], 2]') == [
        1, "line 2: an object in it has the same key twice.", "line 3: NaN is not a JSON value.", 2,
    ]  # fmt: skip


@pytest.mark.parametrize(
    "twice", ['{"a":1,"a":1}', '[{"b":{"a" :1,"\\u0061":2}}]', '{"a":1,"a":"\\u003a"}']
)
def test_a_key_that_is_twice_on_a_line_makes_a_bad_row(twice):
    assert parsed("jsonl", f'{{"a":"1:2"}}\n{twice}\n') == [
        {"a": "1:2"}, "line 2: an object in it has the same key twice.",
    ]  # fmt: skip
    assert parsed("jsonl", '{"a":{"a":"\\u003A"}}') == [{"a": {"a": ":"}}]


def test_a_fault_has_its_file_line_and_cause():
    Path("f").write_text("n\n1\nx\n")
    file, bad = str(Path("f").resolve()), read("csv", "f", types={"n": "int"})[1]
    for each in (bad, copy.copy(bad)):
        assert (each.file, each.line, each.item) == (file, 3, "x")
        assert each.cause == "'n' is not a whole number, such as -1200."
    for form, line, cause in [("json", 1, "expected a list"), ("parquet", None, "cannot be read")]:
        with pytest.raises(BadFile) as raised:
            read(form, "f")
        assert (raised.value.file, raised.value.line) == (file, line)
        assert raised.value.cause.startswith(cause)


@pytest.mark.parametrize("form", ["json", "yaml"])
def test_a_list_under_keys(form, small):
    rows = people(30)
    written = json.dumps({"n": {"rows": [0]}, "data": {"rows": rows, "z": [1]}, "end": 1})
    assert parsed(form, written, at="data.rows") == rows
    with pytest.raises(BadFile, match="Did you mean 'rows'"):
        parsed(form, written, at="data.row")


@pytest.mark.parametrize(
    ("form", "written", "cause"),
    [
        ("json", "", "empty"),
        ("json", '{"rows": []}', "'at'"),
        ("json", "[1]\n[2]\n", "line 2: more follows.*read_jsonl"),
        ("json", "[1,\n2", "line 2: expected ',' or ']', but found the end"),
        ("json", '[1,\n{"a": 1,}]', "line 2: it is not JSON"),
        ("json", f'["{"x" * 2000}"]', "longer than the limit"),
        ("jsonl", '[\n{"a": 1}\n]', "Use read_json"),
        ("yaml", "- a: 1\n\t- b", "line 2: it is not valid YAML"),
        ("yaml", b"- a\n- \xe9", "line 2: it is not utf-8"),
        ("yaml", "a,b\n1,2", "neither a list nor a mapping"),
        ("parquet", "a,b\n1,2\n3,4", "cannot be read as Parquet"),
        ("parquet", b"PAR1" + b"\xff" * 40 + content("parquet", people(9))[44:], "as Parquet"),
        ("csv", content("parquet", people(1)), "Use read_parquet"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_file_that_cannot_be_read_on_names_the_cause(form, written, cause, small):
    with pytest.raises(BadFile, match=cause):
        parsed(form, written)


def test_yaml_retypes_nothing_and_sets_bad_rows_aside(small):
    written = f"""\
- &a {{country: NO, zip: 01234, at: 12:30, day: 2024-01-02, n: 1, is: true, no: ~}}
- {{<<: *a, n: '2'}}
- {{a: [1], a: 2}}
- [!!python/name:os.getcwd x]
- [&b [{"x" * 200}], *b, *b]
---
a: 1
---
"""
    first = {"country": "NO", "zip": "01234", "at": "12:30", "day": "2024-01-02"}
    first |= {"n": 1, "is": True, "no": None}
    assert [row if type(row) is dict else row[:20] for row in parsed("yaml", written)] == [
        first, first | {"n": "2"},
        "line 3: it has the k", "line 4: the tag 'tag", "line 5: it is longer", {"a": 1},
    ]  # fmt: skip


def test_parquet_gives_the_columns_that_are_asked_for():
    assert parsed("parquet", content("parquet", people(1)), columns=["id"]) == [{"id": "0"}]
    with pytest.raises(BadFile, match="Did you mean 'name'"):
        read("parquet", "f", columns=["nam"])


@pytest.mark.parametrize(
    ("kind", "head", "row", "tail"),
    [
        ("csv", "n,text\n", '\n{},"a\nb"\n', ""),
        ("jsonl", "\n", '\n{{"n": {}}}\r\n\n', ""),
        ("json", "[\n", '\n{{"n":\n{}}},\n', "0]"),
        ("yaml", "# rows\n", "\n- n: {}\n  text: a\n", ""),
    ],
)
def test_a_numbered_row_has_the_line_that_it_starts_on(small, kind, head, row, tail):
    Path("f").write_text(head + "".join(map(row.format, range(3000))) + tail, newline="")
    rows = list(READERS[kind](None, SimpleNamespace(cursor=None), path="f", numbered=True))[:3000]
    assert [(int(each["row"]["n"]), each["line"]) for each in rows] == [
        (n, 3 + 3 * n) for n in range(3000)
    ]
    assert {each["file"] for each in rows} == {os.path.realpath("f")}


def test_a_time_loses_no_digit():
    written = "t\n2024-01-02T03:04:05.123456000\n2024-01-02T03:04:05.1234567\n"
    exact, finer = parsed("csv", written, types={"t": "datetime"})
    assert exact["t"].microsecond == 123456
    assert finer.startswith("line 3: ") and "microsecond" in finer
