"""Input and answers are built from JSON-like data, or refused with the path that is wrong."""

import datetime as dt
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    Protocol,
    Required,
    TypedDict,
    TypeVar,
    Union,
)
from uuid import UUID

import msgspec
import pydantic
import pytest
from typing_extensions import TypeAliasType

from anabranch import Blob, Flow, UsageError, Wait
from anabranch.model.errors import ValueRefused
from anabranch.state.conform import conform


class Size(Enum):
    SMALL = "small"
    LARGE = "large"


@dataclass
class Line:
    price: float
    size: Size = Size.SMALL


@dataclass
class Order:
    lines: list[Line]
    note: str | None = None


class LineModel(pydantic.BaseModel):
    price: float
    size: Size = Size.SMALL


class OrderModel(pydantic.BaseModel):
    lines: list[LineModel]
    note: str | None = pydantic.Field(None, alias="Note")


class LineStruct(msgspec.Struct):
    price: float
    size: Size = Size.SMALL


class OrderStruct(msgspec.Struct, rename={"note": "Note"}):
    lines: list[LineStruct]
    note: str | None = None


class LineDict(TypedDict, total=False):
    price: "Required[float]"
    size: Size


class OrderDict(TypedDict):
    lines: list[LineDict]
    note: "Annotated[NotRequired[str | None], 1]"


KINDS = [Order, OrderModel, OrderStruct, OrderDict]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("given", "parts"),
    [
        ({"lines": [{"price": 1}, {"price": "much"}]}, ["at 'lines.1.price'"]),
        ({"lines": [{"price": 1, "szie": "small"}]}, ["at 'lines.0'", "Did you mean 'size'?"]),
        ({"lines": [{"price": 1, "size": "smal"}]}, ["at 'lines.0.size'", "'small'"]),
        ({"lines": [{}]}, ["at 'lines.0", "price"]),
        ({"liness": []}, ["no field 'liness'. Did you mean 'lines'?"]),
        ({"lines": "none"}, ["at 'lines'", "list"]),
        ({}, ["lines"]),
        (None, ["Order"]),
        ([], ["Order"]),
    ],
)
async def test_input_that_does_not_fit_is_refused_and_starts_no_run(durable, kind, given, parts):
    with pytest.raises(UsageError, match="The input does not fit") as caught:
        await durable.run(Flow("f", kind, []), given)
    assert all(part in str(caught.value) for part in parts), caught.value
    assert await durable.runs() == []


@pytest.mark.parametrize("kind", [OrderModel, OrderStruct])
@pytest.mark.parametrize("key", ["note", "Note"])
def test_a_field_can_be_given_by_its_name_or_its_alias(kind, key):
    assert conform({"lines": [], key: "hi"}, kind).note == "hi"


async def test_input_that_cannot_be_stored_is_refused_with_its_path(engine):
    with pytest.raises(UsageError, match=r"at 'a\.0': a value of type object cannot be stored"):
        await engine.run(Flow("f", dict, []), {"a": [object()]})


class Point(NamedTuple):
    x: int
    y: int = 0


class Priced(Protocol):
    price: float


@dataclass
class Positive:
    n: int
    twice: int = field(init=False)

    def __post_init__(self):
        assert self.n > 0, "n must be positive"
        self.twice = 2 * self.n


T = TypeVar("T")
Many = TypeAliasType("Many", list[T], type_params=(T,))


@pytest.mark.parametrize(
    ("hint", "given", "expected"),
    [
        (float, 1, 1.0),
        (int | float, 1, 1),
        (dt.date | str, "2020-01-02", "2020-01-02"),
        (dt.datetime, "2020-01-02T03:04:05Z", dt.datetime(2020, 1, 2, 3, 4, 5, tzinfo=dt.UTC)),
        (Decimal, "1.10", Decimal("1.10")),
        (UUID, str(UUID(int=1)), UUID(int=1)),
        (Path, "a/b", Path("a/b")),
        (Blob, b"abc", Blob(b"abc")),
        (Literal[Size.LARGE], "large", Size.LARGE),
        (NewType("Id", int), 1, 1),
        (tuple[int, Size], [1, "small"], (1, Size.SMALL)),
        (tuple[float, ...], [1, 2], (1.0, 2.0)),
        (frozenset[int], [1], frozenset({1})),
        (deque[int], deque([1], 3), deque([1], 3)),
        (Sequence[int], (1,), (1,)),
        (Mapping[str, Line], {"a": {"price": 1}}, {"a": Line(1.0)}),
        (dict[int | None, bool], {"1": True}, {1: True}),
        (dict[Size, int], {"small": 1}, {Size.SMALL: 1}),
        (Counter[str], {"a": 1}, Counter("a")),
        (defaultdict[str, list[int]], {"a": [1]}, defaultdict(list, a=[1])),
        (Point, [1], Point(1, 0)),
        (Priced, Line(1), Line(1)),
        (Line | Order, {"lines": []}, Order([])),
        (Positive, {"n": 2}, Positive(2)),
        (Many[Line], [{"price": 1}], [Line(1.0)]),
        (Any, {"a": (1,)}, {"a": (1,)}),
    ],
)
def test_data_becomes_the_declared_type(hint, given, expected):
    assert repr(conform(given, hint)) == repr(expected)


@pytest.mark.parametrize(
    ("hint", "given", "message"),
    [
        (int, "1", "expected int, got '1'."),
        (int, True, "expected int, got True."),
        (int, 1.0, "expected int, got 1.0."),
        (bool, 1, "expected bool, got 1."),
        (str | None, 1, "expected str | None, got 1."),
        (list[str], "abc", "expected list[str], got 'abc'."),
        (Literal[1], True, "True is not allowed. Choose from 1."),
        (Size | None, "lareg", "'lareg' is not allowed. Did you mean 'large'?"),
        (Line | None, {"prize": 1}, "Line has no field 'prize'. Did you mean 'price'?"),
        (Line | Order, {"lines": [1]}, "at 'lines.0': expected Line, got 1."),
        (tuple[int, int], [1], "expected 2 items, got 1."),
        (dict[int, int], {"one": 1}, "at 'one': expected int, got 'one'."),
        (set[Any], [[1]], "it cannot be made a set"),
        (Decimal, "much", "expected Decimal, got 'much'."),
        (Positive, {"n": 0}, "Positive refused it: n must be positive"),
        (Annotated[int, msgspec.Meta(gt=0)], 0, "Expected `int` >= 1."),
    ],
)
def test_nothing_is_guessed(hint, given, message):
    with pytest.raises(ValueRefused) as caught:
        conform(given, hint)
    assert str(caught.value).startswith(message)


Quoted = Union[Line, list["Quoted"]]  # noqa: UP007
Named = TypeAliasType("Named", "Line | list[Named]")
Forest = TypeAliasType("Forest", "T | list[Forest[T]]", type_params=(T,))


@pytest.mark.parametrize("alias", [Quoted, Named, Forest[Line]])
async def test_an_alias_may_refer_to_itself(engine, alias):
    flow = Flow("f", TypedDict("Tree", {"root": alias}), [])
    run = await engine.run(flow, {"root": [[[[{"price": 1}]]], []]})
    assert run.state == {"root": [[[[Line(1.0)]]], []]}
    with pytest.raises(UsageError, match=r"at 'root\.0\.0\.0\.0\.price': expected float"):
        await engine.run(flow, {"root": [[[[{"price": "x"}]]]]})
    cycle = []
    cycle += [cycle, cycle]
    with pytest.raises(UsageError, match="contains itself"):
        await engine.run(flow, {"root": cycle})


async def test_input_that_contains_itself_is_refused_under_any_union(engine):
    @dataclass
    class Link:
        next: "Link | Mapping[str, Link] | None"

    cycle = {}
    cycle["next"] = cycle
    with pytest.raises(UsageError, match="contains itself"):
        await engine.run(Flow("f", Link, []), cycle)


class Review(pydantic.BaseModel):
    stars: int = pydantic.Field(3, ge=1, le=5)
    due: pydantic.AwareDatetime | None = None
    line: LineModel | None = None


@pytest.mark.parametrize(
    ("into", "wrong", "message", "right", "expected"),
    [
        ("stars", 6, "less than or equal to 5", 5, 5),
        ("stars", "5", "expected int, got '5'", 5, 5),
        ("due", "2020-01-02T00:00:00", "timezone", "2020-01-02T00:00:00Z",
         dt.datetime(2020, 1, 2, tzinfo=dt.UTC)),
        ("line", {"prize": 1}, "Did you mean 'price'", {"price": 1}, LineModel(price=1)),
    ],
)  # fmt: skip
async def test_a_wrong_answer_leaves_the_wait_open(durable, into, wrong, message, right, expected):
    run = await durable.run(Flow("f", Review, Wait("ask", into=into)), {})
    with pytest.raises(UsageError, match=message):
        await durable.signal(run.id, "ask", wrong)
    run = await durable.signal(run.id, "ask", right)
    assert run.state.model_dump(exclude_unset=True).keys() == {into}
    assert getattr(run.state, into) == expected
