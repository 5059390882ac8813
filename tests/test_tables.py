"""Arrays and tables come back exactly or are refused, and no change to one is missed."""

import datetime as dt
import json
import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import numpy.typing as npt
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa
import pytest
from test_cli_support import cli_fixture  # noqa: F401
from test_values import stored

from anabranch import Flow, FlowError, Loop, Retry, Scatter, Split, UsageError, Wait, node
from anabranch.formats.plain import plain
from anabranch.model.errors import ValueRefused
from anabranch.state.codec import Codec, Untyped
from anabranch.state.conform import conform
from anabranch.state.wire import TAG, VALUE, same
from anabranch.state.working import State

BERLIN = ZoneInfo("Europe/Berlin")
NAN = float("nan")


def locked(array):
    array.flags.writeable = False
    return array


def objects(*items):
    return np.fromiter(items, object, len(items))


def decorated(frame):
    frame.attrs = {"source": ["a", 1]}
    return frame.set_flags(allows_duplicate_labels=False)


PADDED = np.dtype([("a", "u1"), ("b", ">f8", (2,)), ("c", [("d", "U2")])], align=True)
NUMPY = [
    *(np.arange(6).astype(each).reshape(2, 3) for each in "?bBhHiIlLqQefdgFDG"),
    np.array([0.0, -0.0, NAN], ">f4"), np.array(5), np.empty((0, 3)), np.arange(4000.0),
    np.asfortranarray(np.arange(6).reshape(2, 3)), np.arange(20).reshape(4, 5)[::-2, 1::2],
    locked(np.arange(3)), np.broadcast_to(np.arange(2), (3, 2)), np.array(["é", "ab"]),
    np.array([b"a", b""]), np.array(["2020-01-02", "NaT"], "M8[ns]"), np.array([1], "m8[15s]"),
    np.ones(2, PADDED), np.ones(2, PADDED)[0], objects(None, NAN, [1, 2], (3, 4), Decimal("1.0")),
    objects([1], [2], [3], [4]).reshape(2, 2).T, np.array(["a", "é" * 40], np.dtypes.StringDType()),
    np.array(["a", None], np.dtypes.StringDType(na_object=None, coerce=False)),
    np.float64(-0.0), np.float32(0.1), np.int8(-1), np.uint64(2**64 - 1), np.longlong(1), np.True_,
    np.complex64(1j), np.longdouble(1) / 3, np.str_("a\0"), np.str_(""), np.bytes_(b"a\0"),
    np.datetime64("2020-01-02"), np.timedelta64(3, "ns"), np.void(b"ab"),
    np.zeros(1, [(("title", "a"), "i4"), ("b", "?")]),
]  # fmt: skip

TABLE = pa.table(
    {
        "n": [1, None, 3],
        "x": [NAN, None, -0.0],
        "tag": pa.array(["a", "b", "a"]).dictionary_encode(),
        "at": pa.array([1, 2, None], pa.timestamp("ns", "Europe/Berlin")),
        "deep": [[{"a": Decimal("1.10")}], [], None],
        "id": pa.array([b"0123456789abcdef"] * 3, pa.uuid()),
    },
    metadata={"by": "me"},
)
ARROW = [
    TABLE, TABLE.slice(1), TABLE.slice(0, 0), pa.concat_tables([TABLE, TABLE]), pa.table({}),
    TABLE.select([]), TABLE.to_batches()[0], TABLE.to_batches()[0].slice(0, 0), TABLE["n"],
    *(column.chunk(0).slice(1) for column in TABLE.columns), pa.table([[1], ["a"]], ["a", "a"]),
    pa.chunked_array([pa.array([each]).dictionary_encode() for each in "ab"]), pa.nulls(2),
    pa.chunked_array([], pa.int8()), pa.array([], pa.string()), pa.scalar(1.5), pa.scalar(None),
    pa.array(["long enough to lie outside the view"], pa.string_view()), TABLE["tag"][1],
]  # fmt: skip

DAYS = pd.date_range("2020-10-24", periods=3, tz=BERLIN, name="day")
FRAME = pd.DataFrame(
    {
        "n": np.array([1, 2, 3], "i2"),
        "x": [NAN, -0.0, 1.5],
        "mixed": objects(None, NAN, pd.NA),
        "words": pd.Series(["a", "b", None], dtype=object),
        "moments": pd.Series([dt.datetime(2020, 1, 2)] * 3, dtype=object),
        "lists": objects([1], [], {"a": pd.NaT}),
        "text": ["a", None, "é"],
        "string": pd.array(["a", None, ""], "string[pyarrow]"),
        "python": pd.array(["a", None, ""], "string[python]"),
        "python nan": pd.array(["a", None, ""], pd.StringDtype("python", na_value=np.nan)),
        "Int": pd.array([2**63 + 1, None, 3], "UInt64"),
        "Float": pd.arrays.FloatingArray(np.array([NAN, 0, 1]), np.array([False, True, False])),
        "flag": pd.array([True, None, False]),
        "grade": pd.Categorical(["b", None, "b"], ["c", "b"], ordered=True),
        "bins": pd.cut([1, 2, 3], 2),
        "at": DAYS.insert(1, pd.NaT)[:3],
        "naive": np.array(["2020-01-02", "NaT", "1500-01-01"], "M8[s]"),
        "span": pd.to_timedelta([1, None, 3], "ns"),
        "month": pd.period_range("2020-01", periods=3, freq="M"),
        "arrow": pd.array([[1], None, []], pd.ArrowDtype(pa.list_(pa.int8()))),
    }
)
GRID = pd.DataFrame(np.arange(6.0).reshape(3, 2))
PANDAS = [
    FRAME, FRAME.iloc[::-2], FRAME.iloc[:0], FRAME[[]], pd.DataFrame(), GRID,
    decorated(GRID.copy()),
    *(FRAME[label] for label in FRAME), GRID.set_axis(DAYS), GRID.set_axis(["a", "a"], axis=1),
    *(GRID.set_axis(pd.Index(FRAME[label])) for label in FRAME if label != "lists"),
    GRID.set_axis(pd.Index([(1, 2), None], tupleize_cols=False), axis=1),
    GRID.set_axis(pd.MultiIndex.from_tuples([("a", 1), ("a", None)], names=["x", 0]), axis=1),
    FRAME.set_index(["text", "at"]).iloc[1:], pd.Series([1], name=("a", 1)), FRAME.columns, DAYS,
    pd.Series([], dtype=object), pd.timedelta_range(0, periods=2, freq="90min"), pd.RangeIndex(5),
    pd.Timestamp("2020-01-02 03:04:05.000000006"), pd.Timestamp("2020-01-02").as_unit("s"),
    pd.Timestamp(dt.datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=BERLIN)), pd.Timedelta(1, "ns"),
    pd.Timestamp("2020-01-02", tz="+02:00"), pd.Timestamp("2020-01-02", tz="UTC"), pd.NaT, pd.NA,
]  # fmt: skip

POLAR = pl.DataFrame(
    {
        "n": pl.Series([1, None, 3], dtype=pl.Int128),
        "x": [NAN, None, -0.0],
        "text": ["a", None, "long enough to lie outside the view"],
        "tag": pl.Series(["b", "a", None], dtype=pl.Categorical),
        "grade": pl.Series(["b", None, "b"], dtype=pl.Enum(["c", "b"])),
        "at": pl.Series([1000, 2000, None], dtype=pl.Datetime("ns", "Europe/Berlin")),
        "deep": [[{"a": Decimal("1.10")}], [], None],
        "pair": pl.Series([[1, 2], None, [3, 4]], dtype=pl.Array(pl.Int8, 2)),
        "nothing": [None] * 3,
    }
)
POLARS = [
    POLAR, POLAR[1:], POLAR[:0], pl.concat([POLAR, POLAR], rechunk=False), pl.DataFrame(),
    *POLAR.get_columns(), pl.Series([1]),
]  # fmt: skip
EVERYTHING = [*NUMPY, *ARROW, *PANDAS, *POLARS]


def cells(values):
    return [(type(each), repr(each)) for each in values]


def assert_exact(got, wanted):
    """By each library's own comparison, and by `repr`, which tells None from NaN and 0 from -0."""
    assert type(got) is type(wanted)
    if isinstance(wanted, np.ndarray | np.generic):
        assert (got.dtype, got.dtype.type) == (wanted.dtype, wanted.dtype.type)
        assert (got.shape, cells(got.flat)) == (wanted.shape, cells(wanted.flat))
        if isinstance(wanted, np.ndarray):
            assert got.flags.writeable == wanted.flags.writeable
            assert got.flags.fnc == wanted.flags.fnc
    elif isinstance(wanted, pd.DataFrame | pd.Series):
        assert_exact(got.index, wanted.index)
        assert (got.attrs, got.flags) == (wanted.attrs, wanted.flags)
        if isinstance(wanted, pd.Series):
            pd.testing.assert_series_equal(got, wanted, check_exact=True)
            assert (cells(got), repr(got.dtype)) == (cells(wanted), repr(wanted.dtype))
        else:
            assert_exact(got.columns, wanted.columns)
            for (_, a), (_, b) in zip(got.items(), wanted.items(), strict=True):
                assert_exact(a, b)
    elif isinstance(wanted, pd.Index):
        pd.testing.assert_index_equal(got, wanted, exact=True)
        assert (cells(got), repr(got)) == (cells(wanted), repr(wanted))
    elif isinstance(wanted, pl.DataFrame):
        polars.testing.assert_frame_equal(got, wanted, check_exact=True)
        assert repr(got.rows()) == repr(wanted.rows())
    elif isinstance(wanted, pl.Series):
        assert_exact(got.to_frame(), wanted.to_frame())
    elif isinstance(wanted, pa.Table | pa.RecordBatch):
        assert got.schema.equals(wanted.schema, check_metadata=True)
        assert (got.shape, repr(got.to_pydict())) == (wanted.shape, repr(wanted.to_pydict()))
    elif isinstance(wanted, pa.Array | pa.ChunkedArray):
        assert (got.type, repr(got.to_pylist())) == (wanted.type, repr(wanted.to_pylist()))
    else:
        assert repr(got) == repr(wanted)
        assert getattr(got, "unit", None) == getattr(wanted, "unit", None)


@pytest.mark.parametrize("value", EVERYTHING, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_exactly_and_then_encodes_the_same(value):
    codec = Codec()
    wire = stored(codec.encode(value))
    assert_exact(back := codec.decode(wire), value)
    assert same(codec.encode(back), wire)
    state = State(codec, {"value": wire})
    assert json.dumps(plain(state.working), allow_nan=False)
    assert state.commit() == []


class Weight(pa.ExtensionType):
    def __init__(self):
        super().__init__(pa.int64(), "test.weight")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage, serialized):
        return cls()


class Sheet(pd.DataFrame):
    pass


WEIGHTS = pa.ExtensionArray.from_storage(Weight(), pa.array([1]))


@pytest.mark.parametrize(
    ("value", "why"),
    [
        (objects(1, object()), "type object cannot be stored"),
        (np.zeros(1, [("a", object)]), "holds objects"),
        (np.zeros(1, np.dtype("i4", metadata={"unit": "m"})), "metadata"),
        (np.ma.array([1], mask=[True]), "MaskedArray cannot be stored.*TypeCodec"),
        (np.rec.array([(1,)], [("a", "i4")])[0], "class of its own"),
        (pa.table({"w": WEIGHTS}), "test.weight is defined in Python"),
        (pa.ListArray.from_arrays([0, 1], WEIGHTS), "test.weight is defined in Python"),
        (pd.DataFrame({"a": [print]}), "builtin_function_or_method cannot be stored"),
        (pd.DataFrame({"a": pd.arrays.SparseArray([1])}), "Sparse"),
        (pd.Series([1], pd.bdate_range("2020", periods=1, freq="C", holidays=["2021"])), "freq"),
        (Sheet(), "Sheet cannot be stored"),
        (pl.DataFrame({"a": pl.Series([object()], dtype=pl.Object)}), "Python objects"),
        (POLAR.lazy(), "LazyFrame cannot be stored"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_would_not_come_back_is_refused(value, why):
    with pytest.raises(ValueRefused, match=f"at 'field.*{why}"):
        Codec().encode({"field": value})


@pytest.mark.parametrize(
    ("tag", "parts"),
    [
        ("numpy.ndarray", ["O", [1], b"\1" * 8, "C", True]),
        ("numpy.ndarray", ["O,i8", [1], b"\1" * 16, "C", True]),
        ("numpy.ndarray", ["<f8", [2], b"\1" * 8, "C", True]),
        ("numpy.load", ["file"]),
        ("pyarrow.Table", [b"junk"]),
        ("polars.DataFrame", [b"junk"]),
    ],
)
def test_a_damaged_value_is_refused_and_the_rest_can_be_seen(tag, parts):
    wire = {"bad": {TAG: tag, VALUE: parts}, "n": 1}
    with pytest.raises(ValueRefused, match=f"at 'bad': the stored {tag} cannot be read"):
        Codec().decode(wire)
    assert Untyped().decode(wire)["n"] == 1


def small():
    return pd.DataFrame({"x": [0.0, 1.0], "text": ["a", "b"], "lists": objects([1], None)})


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: np.zeros(4000), "v[1234] = -0.0"),
        (lambda: np.zeros(4), "v[::2] += 1"),
        (lambda: np.zeros(4), "v.resize((2, 2))"),
        (lambda: np.zeros(4), "v.flags.writeable = False"),
        (lambda: np.ones(1, PADDED)[0], "v['a'] = 2"),
        (lambda: objects([1], 1), "v[0].append(2)"),
        (lambda: objects([1], 1), "v[1] = True"),
        (small, "v.loc[0, 'x'] = -0.0"),
        (small, "v.loc[0, 'text'] = 'c'"),
        (small, "v.loc[2] = [2.0, 'c', None]"),
        (small, "v.at[0, 'lists'].append(2)"),
        (small, "v.at[1, 'lists'] = float('nan')"),
        (small, "v.index.name = 'row'"),
        (small, "v.attrs['by'] = 'me'"),
        (small, "v.columns = ['y', 'text', 'lists']"),
        (small, "del v['x']"),
        (lambda: small()["x"], "v.name = 'y'"),
        (lambda: small()["x"], "v.array[0] = 5"),
        (lambda: pd.Index([1]), "v.name = 'y'"),
        (lambda: pl.DataFrame({"x": [0.0, 1.0]}), "v[0, 'x'] = -0.0"),
        (lambda: pl.DataFrame({"x": [0.0, 1.0]}), "v.extend(v.clone())"),
        (lambda: pl.DataFrame({"x": [0.0, 1.0]}), "v.columns = ['y']"),
        (lambda: pl.Series([2, 1]), "v.sort(in_place=True)"),
        (lambda: pl.Series([2, 1]), "v[0] = 3"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
@pytest.mark.parametrize("nested", [False, True])
def test_a_change_in_place_is_committed(make, change, nested):
    codec, wanted = Codec(), make()
    state = State(codec, codec.encode({"v": [(make(),)] if nested else make()}))

    def inner(whole):
        return whole["v"][0][0] if nested else whole["v"]

    for value in (wanted, inner(state.working)):
        exec(change, {"v": value})
    assert state.commit()
    assert_exact(inner(codec.decode(stored(state.wire))), wanted)
    assert state.commit() == []


def test_an_untouched_arrow_table_is_neither_looked_at_nor_written_again(monkeypatch):
    codec = Codec()
    state = State(codec, codec.encode({"table": TABLE, "tables": {"a": TABLE}}))
    table = state.working["table"]
    monkeypatch.setattr(pa.ipc, "new_stream", lambda *_: pytest.fail("it was written again"))
    state.working["tables"]["a"], state.working["tables"]["n"] = table, 1
    assert [change[1] for change in state.commit()] == [("tables", "n")]
    assert state.working["table"] is table


@dataclass
class Data:
    matrix: npt.NDArray[np.float32] = field(default_factory=lambda: np.zeros(3, "f4"))
    frame: pd.DataFrame = field(default_factory=FRAME.copy)
    polar: pl.DataFrame | None = field(default_factory=lambda: POLARS[3].clone())
    table: pa.Table = field(default_factory=lambda: ARROW[3])
    rows: list[int] = field(default_factory=lambda: [0, 1, 2])
    out: list[Any] = field(default_factory=list)


async def test_branches_that_leave_tables_alone_do_not_conflict_and_arrays_are_summed(engine):
    def bump(data):
        data.matrix += 1
        data.out.append(data.frame["n"].sum())

    branches = {name: node(bump, name=name) for name in "ab"}
    flow = Flow("tables", Data, Split(branches, merge={"matrix": "sum"}))
    state = (await engine.run(flow, Data())).state
    assert_exact(state.matrix, np.full(3, 2, "f4"))
    assert cells(state.out) == cells([np.int64(6)] * 2)
    for name in ("frame", "polar", "table"):
        assert_exact(getattr(state, name), getattr(Data(), name))


async def test_changes_to_different_columns_conflict(engine):
    branches = {
        "a": node(lambda data: data.frame.insert(0, "a", 1), name="a"),
        "b": node(lambda data: data.frame.insert(0, "b", 1), name="b"),
    }
    run = await engine.run(Flow("tables", Data, Split(branches)), Data(), check=False)
    assert "both changed 'frame'" in run.error.message


async def test_a_failed_try_leaves_no_trace_and_the_input_is_untouched(engine):
    tries, given = [], Data()

    @node(retry=Retry(tries=2, backoff=0))
    def flaky(data):
        data.matrix += 1
        data.frame.loc[0, "n"] += 1
        data.polar[0, "x"] = data.polar[2, "x"] = data.polar[2, "x"] + 1
        tries.append(1)
        if len(tries) == 1:
            raise OSError

    state = (await engine.run(Flow("tables", Data, flaky), given)).state
    assert (state.matrix[0], state.frame.loc[0, "n"], state.polar[0, "x"]) == (1, 2, 1)
    assert (given.matrix[0], given.frame.loc[0, "n"], given.polar[2, "x"]) == (0, 1, 0)


async def test_items_read_the_parents_array_and_return_their_own(engine):
    def row(index, ctx) -> np.ndarray:
        with pytest.raises(ValueError, match="read-only"):
            ctx.parent.matrix[index] = 9
        return ctx.parent.matrix + index + len(ctx.parent.table)

    run = await engine.run(Flow("tables", Data, Scatter("rows", row, into="out")), Data())
    assert [each.tolist() for each in run.state.out] == [[6] * 3, [7] * 3, [8] * 3]


async def test_a_table_is_asked_and_answered(durable):
    flow = Flow("tables", Data, Wait("review", ask="frame", into="polar"))
    run = await durable.run(flow, Data())
    assert_exact(run.waits[0].ask, FRAME)
    assert_exact((await durable.signal(run.id, "review", POLAR)).state.polar, POLAR)


async def test_untouched_tables_and_columns_are_stored_once(durable, store):
    def step(state):
        state["frame"]["n"] = state["n"] = state["n"] + 1

    numbers = np.random.default_rng(0).random((4, 20_000))
    state = {
        "array": numbers[0],
        "table": pa.table({"x": numbers[1]}),
        "polar": pl.DataFrame({"x": numbers[2]}),
        "frame": pd.DataFrame({"x": numbers[3], "n": np.int8(0)}),
        "n": np.int8(0),
    }
    loop = Loop(step, until=lambda state: bool(state["n"] == 8))
    await durable.run(Flow("tables", dict, loop), state)
    with closing(sqlite3.connect(store)) as db:
        [(pages,)], [(size,)] = db.execute("PRAGMA page_count"), db.execute("PRAGMA page_size")
    assert numbers.nbytes < pages * size < 1.75 * numbers.nbytes


@pytest.mark.parametrize(
    ("hint", "data", "wanted"),
    [
        (np.ndarray, [[1, 2]], np.array([[1, 2]])),
        (npt.NDArray[np.float32], [1, 0.1], np.array([1, 0.1], "f4")),
        (npt.NDArray[np.uint8], [], np.array([], "u1")),
        (np.int8, 3, np.int8(3)),
        (pd.DataFrame, [{"a": 1}, {"a": 2}], pd.DataFrame({"a": [1, 2]})),
        (pd.Timestamp, "2020-01-02", pd.Timestamp("2020-01-02")),
        (pl.DataFrame, {"a": [1, None]}, pl.DataFrame({"a": [1, None]})),
        (pa.Table | None, {"a": ["x"]}, pa.table({"a": ["x"]})),
    ],
)
def test_input_may_be_json(hint, data, wanted):
    assert_exact(conform(data, hint), wanted)


@pytest.mark.parametrize(
    ("hint", "data"),
    [
        (np.ndarray, [1, "2"]), (np.ndarray, [[1], [2, 3]]), (np.ndarray, "12"), (np.int8, 300),
        (npt.NDArray[np.int64], [1.5]), (npt.NDArray[np.int64], ["1"]), (np.int8, True),
        (np.int8, [1]), (pd.DataFrame, {"a": 1}), (pl.DataFrame, "a"), (pa.Table, FRAME),
    ],
)  # fmt: skip
def test_nothing_is_guessed_from_input(hint, data):
    with pytest.raises(ValueRefused, match="expected"):
        conform(data, hint)


async def test_types_and_input_are_checked_before_a_run(engine):
    @dataclass
    class Lazy:
        query: pl.LazyFrame

    with pytest.raises(FlowError, match=r"Lazy\.query: LazyFrame cannot be stored"):
        Flow("lazy", Lazy, [])
    with pytest.raises(UsageError, match="at 'frame': expected DataFrame"):
        await engine.run(Flow("tables", Data, []), {"frame": 1})


def test_the_command_line_shows_tables_with_or_without_their_library(cli):
    cli.write("""
        import numpy as np, pandas as pd, polars as pl, pyarrow as pa
        def fill(state):
            state["array"] = np.array([[1.5, np.nan]])
            state["when"] = np.array(["2020-01-02"], "M8[ns]")
            state["frame"] = pd.DataFrame({"a": [1, pd.NA]}, pd.Index(["x", "y"], name="k"))
            state["polar"], state["table"] = pl.DataFrame({"b": [True]}), pa.table({"c": ["z"]})
        flow = Flow("tables", dict, fill)
    """)
    wanted = {
        "array": [[1.5, "NaN"]],
        "when": ["2020-01-02T00:00:00.000000000"],
        "frame": {"k": ["x", "y"], "a": [1, None]},
        "polar": {"b": [True]},
        "table": {"c": ["z"]},
    }
    assert cli("run", "flow.py", "--id", "r", "--json").json["state"] == wanted
    assert 'polar: {"b": [true]}' in cli("show", "r").out
    code = "import sys; sys.modules['polars'] = None; from anabranch.cli import main; main()"
    shown = cli.shell(f'{sys.executable} -c "{code}" show r --json').json["state"]
    missing = "<reading the stored polars.DataFrame needs polars. Install it.>"
    assert shown == wanted | {"polar": missing}


def test_no_library_is_imported_until_it_is_met(cli):
    cli.write("""
        import sys
        def loaded():
            return sorted({"numpy", "pandas", "polars", "pyarrow"} & sys.modules.keys())
        def fill(state):
            print(loaded())
            import polars
            state["frame"] = polars.DataFrame({"a": [1]})
        with Engine("runs.db") as engine:
            engine.sync.run(Flow("f", dict, [idle, fill]), {"at": Path("a")})
        print("pandas" in loaded(), "pyarrow" in loaded())
    """)
    assert cli.shell(f"{sys.executable} flow.py") == (0, "[]\nFalse False\n", "")
