"""The built-in sources, on clean files and on files as people save them."""

import copy
import csv
import datetime as dt
import gzip
import io
import json
import os
import sys
import tracemalloc
import zipfile
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from anabranch import Engine, Flow, FlowError, Scatter
from anabranch.model.errors import Refusal
from anabranch.nodes import WriteCsv, read_csv, read_json, read_jsonl, read_parquet, read_yaml
from anabranch.nodes.tables import csv_, header, json_, text, yaml_
from anabranch.nodes.tables.places import BadFile
from anabranch.nodes.tables.text import BadRow, FileChanged

READERS = {
    "csv": read_csv, "json": read_json, "jsonl": read_jsonl, "yaml": read_yaml,
    "parquet": read_parquet,
}  # fmt: skip


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small(monkeypatch):
    """Blocks of a few rows, and a limit on a row that a test can reach."""
    for module in (text, json_):
        monkeypatch.setattr(module, "BLOCK", 64)
    for module in (text, json_, yaml_, header, csv_):
        monkeypatch.setattr(module, "LIMIT", 512)


def people(count, start=0):
    return [{"id": str(n), "name": f'Zoë "{n}",\nJr'} for n in range(start, start + count)]


def content(form, rows, encoding="utf-8"):
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), out := io.BytesIO(), row_group_size=7)
        return out.getvalue()
    if form == "csv":
        writer = csv.DictWriter(out := io.StringIO(), list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
        return out.getvalue().encode(encoding)
    if form == "jsonl":
        return "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows).encode(encoding)
    if form == "json":
        return json.dumps(rows, indent=1, ensure_ascii=False).encode(encoding)
    return yaml.safe_dump(rows, allow_unicode=True).encode(encoding)


def read(form, path, cursor=None, **options):
    return list(READERS[form](None, SimpleNamespace(cursor=cursor), path=path, **options))


def parsed(form, written, **options):
    Path("f").write_bytes(written if isinstance(written, bytes) else written.encode())
    rows = read(form, "f", **options)
    return [str(row).partition("f, ")[2] if isinstance(row, BadRow) else row for row in rows]


def cursors(form, path):
    """Each cursor that is set, by the number of rows before it."""
    ctx, found = SimpleNamespace(cursor=None), {}
    for count, _ in enumerate(READERS[form](None, ctx, path=path)):
        if ctx.cursor is not None and ctx.cursor not in found.values():
            found[count] = ctx.cursor
    return found


async def same(row):
    return row


async def run(source, state=None, **options):
    flow = Flow("read", dict, [Scatter(source, same, into="rows", **options)])
    async with Engine(None) as engine:
        return await engine.run(flow, state or {}, check=False)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", READERS)
async def test_a_glob_is_read_in_order_and_every_cursor_leads_to_the_rest(form, pack, small):
    rows = people(60)
    for name, part in {"b": rows[20:40], "a": rows[:20], "c": rows[40:]}.items():
        Path(f"{name}.x").write_bytes(pack(content(form, part)))
    assert (await run(READERS[form].with_(path="*.x"))).state["rows"] == rows
    found = cursors(form, "*.x")
    assert len(found) >= (2 if form == "yaml" else 8)
    for count, cursor in found.items():
        assert read(form, "*.x", cursor) == rows[count:]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("form", ["csv", "json", "jsonl"])
def test_cursors_hold_in_any_marked_encoding(form, encoding, small):
    Path("f").write_bytes(content(form, rows := people(30), encoding))
    assert read(form, "f") == rows
    found = cursors(form, "f")
    assert len(found) > 5
    for count, cursor in found.items():
        assert read(form, "f", cursor) == rows[count:]


@pytest.mark.parametrize("form", ["csv", "json", "jsonl"])
def test_a_resume_seeks_and_checks_a_file_only_if_it_was_touched(form):
    (file := Path("f")).write_bytes(whole := content(form, rows := people(9000)))
    count, cursor = max(cursors(form, "f").items())
    stamp, middle = file.stat(), len(whole) // 2
    file.write_bytes(whole[:middle] + b"?" * 100 + whole[middle + 100 :])
    os.utime(file, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert read(form, "f", cursor) == rows[count:]
    os.utime(file, (1, 1))
    with pytest.raises(FileChanged, match="f has changed before line"):
        read(form, "f", cursor)
    file.write_bytes(content(form, longer := people(9010)))
    assert read(form, "f", cursor) == longer[count:]
    file.write_bytes(content(form, people(10)))
    with pytest.raises(FileChanged):
        read(form, "f", cursor)


@pytest.mark.parametrize("form", READERS)
def test_a_changed_glob_or_earlier_file_is_refused(form, small):
    for name in "bc":
        Path(f"{name}.x").write_bytes(content(form, people(20)))
    cursor = max(cursors(form, "*.x").items())[1]
    Path("a.x").write_bytes(content(form, people(1)))
    with pytest.raises(FileChanged, match="files that match, now 3"):
        read(form, "*.x", cursor)
    Path("a.x").unlink()
    Path("b.x").write_bytes(content(form, people(21)))
    with pytest.raises(FileChanged, match=r"a file before .*c\.x"):
        read(form, "*.x", cursor)


def test_a_changed_parquet_file_is_refused():
    Path("f").write_bytes(content("parquet", people(20)))
    cursor = cursors("parquet", "f")[7]
    Path("f").write_bytes(content("parquet", people(21)))
    with pytest.raises(FileChanged):
        read("parquet", "f", cursor)


@pytest.mark.parametrize("form", ["csv", "jsonl", "json", "yaml"])
async def test_a_mended_row_is_read_by_the_next_attempt(form, small):
    good = content(form, rows := [{"a": f"v{n}", "b": "x"} for n in range(40)])
    faults = {"csv": b"v30,", "yaml": b"!tag v30"}
    Path("f").write_bytes(good.replace(b"v30", faults.get(form, b"v\xff30")))
    flow = Flow("read", dict, [Scatter(READERS[form].with_(path="f"), same, into="rows")])
    async with Engine("runs.db") as engine:
        assert (await engine.run(flow, {}, id="r", check=False)).error.type == "BadRow"
        Path("f").write_bytes(good)
        assert (await engine.resume("r")).state["rows"] == rows


@pytest.mark.parametrize("form", ["csv", "json", "jsonl", "yaml"])
def test_memory_is_flat(form):
    rows = [{"id": str(n), "text": "x" * 2000} for n in range(2000)]
    Path("f").write_bytes(json.dumps(rows).encode() if form == "yaml" else content(form, rows))
    tracemalloc.start()
    try:
        count = sum(1 for _ in READERS[form](None, SimpleNamespace(cursor=None), path="f"))
        assert (count, tracemalloc.get_traced_memory()[1] < 1_000_000) == (2000, True)
    finally:
        tracemalloc.stop()


# Paths


@pytest.mark.parametrize("form", READERS)
def test_urls_are_read_and_resumed(form, small):
    memory, rows = fsspec.filesystem("memory"), people(40)
    memory.pipe(f"/{form}/1", content(form, rows[:20]))
    memory.pipe(f"/{form}/2", gzip.compress(content(form, rows[20:])))
    try:
        count, cursor = max(cursors(form, f"memory://{form}/*").items())
        assert read(form, f"memory://{form}/*", cursor) == rows[count:]
    finally:
        memory.rm(f"/{form}", recursive=True)
    with zipfile.ZipFile("all.zip", "w") as archive:
        archive.writestr("in", content(form, rows))
    assert read(form, "zip://in::all.zip") == rows


@pytest.mark.parametrize(
    ("path", "within", "value", "outcome"),
    [
        ("in/{{ state.f }}.csv", None, "a [1]", "completed"),
        ("in/{{ state.f }}.csv", None, "*", "FileNotFoundError"),
        ("in/{{ state.f }}.csv", None, "../out", "PathRefused"),
        ("{{ state.f }}", "in", "in/a [1].csv", "completed"),
        ("{{ state.f }}", "/", "in/*.csv", "completed"),
        ("{{ state.f }}", "in", "out.csv", "PathRefused"),
        ("{{ state.f }}", "in", "in/*.link", "PathRefused"),
        ("{{ state.f }}", "/", "memory://in/a.csv", "PathRefused"),
        ("{{ state.f }}.csv", None, "memory://in/a", "PathRefused"),
        ("{{ state.f }}.csv", None, "simplecache::out", "PathRefused"),
        ("{{ state.f }}", "memory://in", "memory://in/a.csv", "completed"),
        ("{{ state.f }}", "memory://in", "memory://inner/a.csv", "PathRefused"),
        ("{{ state.f }}", "memory://in", "memory://in/%2e%2e/a.csv", "PathRefused"),
        ("{{ state.f }}", "memory://in", "memory://in/a::out.csv", "PathRefused"),
        ("{{ state.f }}", "memory://in", "out.csv", "PathRefused"),
        ("memory://in/{{ state.f }}.csv", None, "a", "completed"),
        ("memory://in/{{ state.f }}.csv", None, "a::out", "PathRefused"),
        ("memory://{{ state.f }}/a.csv", None, "in", "PathRefused"),
        ("memory://in/nothing.csv", None, "", "FileNotFoundError"),
        ("in", None, "", "BadFile"),
        ("nothing/*.csv", None, "", "FileNotFoundError"),
    ],
)
async def test_values_choose_only_what_the_flow_allows(path, within, value, outcome):
    Path("in").mkdir()
    Path("in/a [1].csv").write_text("a\n1\n")
    Path("out.csv").write_text("a\n2\n")
    Path("in/b.link").symlink_to("../out.csv")
    fsspec.filesystem("memory").pipe("/in/a.csv", b"a\n1\n")
    done = await run(read_csv.with_(path=path, within=within), {"f": value})
    assert (done.error.type if done.error else done.status) == outcome
    assert done.error or done.state["rows"] == [{"a": "1"}]


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"path": "{{ state.f }}"}, "could name any file"),
        ({"delimiter": "ab"}, "one character"),
        ({"header": 0}, "'columns' must name"),
        ({"columns": ["a", "a"]}, "none twice"),
        ({"types": {"a": "integer"}}, "does not fit"),
        ({"encoding": "utf-9"}, "no encoding"),
    ],
)
def test_wrong_parameters_are_refused_when_the_flow_is_built(options, fault):
    with pytest.raises(FlowError, match=fault):
        Flow("f", dict, [Scatter(read_csv.with_(**{"path": "f", **options}), same)])


@pytest.mark.parametrize(
    ("module", "path", "extra"), [("fsspec", "memory://f", "urls"), ("pyarrow", "f", "parquet")]
)
def test_a_missing_extra_says_what_to_install(module, path, extra, monkeypatch):
    Path("f").touch()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(Refusal, match=rf"pip install 'anabranch\[{extra}\]'"):
        read("parquet", path)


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
        (gzip.compress(b"a,b\n1,2\n")[:-9], "cut short", None),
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


def test_a_file_that_shrinks_while_it_is_read_is_not_taken_for_whole():
    Path("f").write_text("n\n" + "1\n" * 100_000)
    rows = READERS["csv"](None, SimpleNamespace(cursor=None), path="f")
    next(rows)
    Path("f").write_text("n\n")
    with pytest.raises(BadFile, match="cut short while it was being read"):
        list(rows)


async def test_a_growing_sink_does_not_empty_the_file_that_is_being_read():
    Path("f").write_text(written := "n\n" + "1\n" * 100_000)
    scatter = Scatter(READERS["csv"].with_(path="f"), same, into=WriteCsv("f", grow=True))
    async with Engine(None) as engine:
        run = await engine.run(Flow("f", dict, scatter), {}, check=False)
    assert "is being read, and grow=True would empty it" in run.error.message
    assert Path("f").read_text() == written


def test_a_time_loses_no_digit():
    written = "t\n2024-01-02T03:04:05.123456000\n2024-01-02T03:04:05.1234567\n"
    exact, finer = parsed("csv", written, types={"t": "datetime"})
    assert exact["t"].microsecond == 123456
    assert finer.startswith("line 3: ") and "microsecond" in finer
