"""Every kind of state passes through every placement, and the input is never changed."""

from __future__ import annotations

import copy
import datetime as dt
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Any, ClassVar, Final, Generic, TypedDict, TypeVar

import msgspec
import pydantic
import pytest
from pydantic import BaseModel, Field

from anabranch import Context, End, Engine, Flow, Loop, Retry, Scatter, Split, Try, Wait, node

T = TypeVar("T")


@dataclass
class Leaf:
    n: int


@dataclass
class Plain:
    leaves: list[Leaf]
    log: list[str] = field(default_factory=list)
    out: list[int] = field(default_factory=list)
    current: Leaf | None = None
    kind: ClassVar[str] = "plain"


@dataclass(slots=True)
class Slotted:
    leaves: Final[list[Leaf]]
    log: list[str] = field(default_factory=list)
    out: list[int] = field(default_factory=list)
    current: Leaf | None = None


@dataclass(frozen=True, kw_only=True)
class Frozen:
    leaves: list[Leaf]
    log: list[str] = field(default_factory=list)
    out: list[int] = field(default_factory=list)
    current: Leaf | None = None


@dataclass
class Inherited(Slotted):
    more: int = field(default=0, init=False)


@dataclass
class Holder(Generic[T]):
    leaves: list[T]
    log: list[str] = field(default_factory=list)
    out: list[int] = field(default_factory=list)
    current: T | None = None


@dataclass
class Specialised(Holder[Leaf]):
    pass


class Model(BaseModel):
    leaves: list[Leaf]
    log: list[str] = []
    out: list[int] = []
    current: Leaf | None = None


class Checked(Model, validate_assignment=True, extra="allow", validate_by_name=True):
    log: list[str] = Field([], alias="Log", max_length=20)
    _private: int = 3


class FrozenModel(Model, frozen=True):
    pass


class GenericModel(BaseModel, Generic[T]):
    leaves: list[T]
    log: list[str] = []
    out: list[int] = []
    current: T | None = None


@pydantic.dataclasses.dataclass
class Validated:
    leaves: list[Leaf]
    log: list[str] = Field(default_factory=list)
    out: list[int] = Field(default_factory=list)
    current: Leaf | None = None


class Struct(msgspec.Struct):
    leaves: list[Leaf]
    log: list[str] = []
    out: list[int] = []
    current: Leaf | None = None


class FrozenStruct(Struct, frozen=True, kw_only=True, rename="upper"):
    def __post_init__(self):
        pass


class Typed(TypedDict):
    leaves: list[Leaf]
    log: list[str]
    out: list[int]
    current: Leaf | None


KINDS = [
    Plain, Slotted, Frozen, Inherited, Holder[Leaf], Specialised, Model, Checked, FrozenModel,
    GenericModel[Leaf], Validated, Struct, FrozenStruct, Typed, dict,
]  # fmt: skip


def get(state, name):
    return state[name] if isinstance(state, dict) else getattr(state, name)


def say(name):
    return node(lambda state: get(state, "log").append(name), name=name)


def everything(kind, *more):
    failures = [ValueError("once")]

    def grow(state):
        get(state, "leaves")[0].n += 10

    async def note(state):
        get(state, "log").append(f"leaf {get(state, 'current').n}")

    def flaky(state):
        get(state, "log").append("try")
        if failures:
            raise failures.pop()

    steps = [
        grow,
        Split({"a": say("a"), "b": say("b")}),
        Scatter("leaves", lambda leaf: leaf.n * 2, into="out"),
        Loop(note, over="leaves", item="current"),
        Try([say("entry"), flaky], retry=Retry(2, delay=0)),
        *more,
    ]
    return Flow("f", kind, steps, types=[Leaf] if kind is dict else [])


def start(kind):
    return kind(leaves=[Leaf(1), Leaf(2)], log=[], out=[], current=None)


LOG = ["a", "b", "leaf 11", "leaf 2", "entry", "try"]


@pytest.mark.parametrize("kind", KINDS)
async def test_a_state_passes_through_every_placement(engine, kind):
    given = start(kind)
    run = await engine.run(everything(kind), given)
    assert run.state == kind(leaves=[Leaf(11), Leaf(2)], log=LOG, out=[22, 4], current=Leaf(2))
    assert type(run.state) is type(given) and given == start(kind)


@pytest.mark.parametrize("kind", KINDS)
async def test_a_state_survives_a_park_and_a_restart(store, kind):
    steps = (Wait("ok", ask="leaves", into="current"), say("after"))
    async with Engine(store) as engine:
        run = await engine.run(everything(kind, *steps), start(kind))
        assert run.waits[0].ask == [Leaf(11), Leaf(2)]
    async with Engine(store, flows=[everything(kind, *steps)]) as engine:
        run = await engine.signal(run.id, "ok", Leaf(7) if kind is dict else {"n": 7})
    log = [*LOG, "after"]
    assert run.state == kind(leaves=[Leaf(11), Leaf(2)], log=log, out=[22, 4], current=Leaf(7))


@pytest.mark.parametrize("kind", KINDS[:-1])
async def test_json_like_input_becomes_the_declared_types_and_is_not_changed(engine, kind):
    given = {"leaves": [{"n": 1}, {"n": 2}], "log": [], "out": [], "current": None}
    before = copy.deepcopy(given)
    run = await engine.run(everything(kind), given)
    assert get(run.state, "leaves") == [Leaf(11), Leaf(2)] and given == before


@pytest.mark.parametrize("kind", KINDS)
async def test_a_state_can_be_an_item_and_an_embedded_flow_s_state(engine, kind):
    inner = Flow("inner", kind, say("inner"), types=[Leaf])
    flow = Flow("f", dict, Scatter("items", [inner, say("item")], into="out"))
    given = {"items": [start(kind)]}
    run = await engine.run(flow, given)
    assert get(run.state["out"][0], "log") == ["inner", "item"]
    assert run.state["items"] == given["items"] == [start(kind)]


async def test_local_classes_are_found_behind_quoted_annotations(engine):
    class Verdict(StrEnum):
        GOOD = "good"
        BAD = "bad"

    @dataclass
    class Inner:
        verdict: Verdict

    @dataclass
    class Outer:
        inner: list[Inner]
        next: Outer | None = None

    @node
    def judge(state: Outer) -> Verdict:
        return state.next.inner[0].verdict

    flow = Flow("f", Outer, judge.route({"good": End("good"), "bad": End("bad")}))
    run = await engine.run(flow, {"inner": [], "next": {"inner": [{"verdict": "bad"}]}})
    assert (run.outcome, run.state) == ("bad", Outer([], Outer([Inner(Verdict.BAD)])))


@pytest.mark.parametrize("base", ["dataclass", "model", "struct"])
async def test_the_code_that_makes_a_state_does_not_run_again(engine, base):
    @dataclass
    class Data:
        log: list[str]

        def __post_init__(self):
            self.log.append("made")

    class Validating(BaseModel):
        log: list[str]

        @pydantic.field_validator("log")
        @classmethod
        def mark(cls, log):
            return [*log, "made"]

    class Initialising(msgspec.Struct):
        log: list[str]
        __post_init__ = Data.__post_init__

    kind = {"dataclass": Data, "model": Validating, "struct": Initialising}[base]
    flow = Flow("f", kind, [say("a"), Split({"b": say("b")}), say("c")])
    assert (await engine.run(flow, {"log": []})).state.log == ["made", "a", "b", "c"]


class Profile(BaseModel, extra="allow", validate_assignment=True):
    name: str = "nobody"
    age: Annotated[int, Field(ge=0)] = 0
    tags: list[str] = []
    _leaf: Leaf | None = None

    @cached_property
    def greeting(self):
        return f"hello {self.name}"


async def test_a_model_keeps_its_private_extra_and_unset_fields(engine):
    def first(state: Profile) -> None:
        state.age, state._leaf, state.more = "3", Leaf(1), []
        state.more.append(state.greeting)
        state.tags.append("in place")

    def second(state: Profile) -> None:
        state._leaf.n += 1
        state.more.append(sorted(state.model_fields_set))

    run = await engine.run(Flow("f", Profile, [first, Split({"a": second})]), Profile())
    assert (run.state._leaf, run.state.tags) == (Leaf(2), ["in place"])
    assert run.state.model_dump(exclude_unset=True) == {
        "age": 3,
        "more": ["hello nobody", ["age", "more"]],
    }


async def test_a_model_still_checks_what_a_node_assigns(engine):
    flow = Flow("f", Profile, [say_nothing, lambda state: setattr(state, "age", -1)])
    assert (await engine.run(flow, {}, check=False)).error.type == "ValidationError"


def say_nothing(state: Any) -> None:
    pass


class Site(BaseModel):
    url: pydantic.HttpUrl
    database: pydantic.PostgresDsn
    seen: pydantic.AwareDatetime
    born: pydantic.PastDate
    host: pydantic.IPvAnyAddress
    hits: pydantic.PositiveInt
    id: pydantic.UUID4
    data: pydantic.JsonValue
    tags: pydantic.RootModel[list[str]]


async def test_pydantic_s_own_types_are_stored(store):
    site = Site(
        url="https://example.org/a?b", database="postgres://a:1,b:2/db", born="2000-01-01",
        seen="2020-01-01T00:00+02:00", host="::1", hits=1, data={"a": [1, {"b": None}]}, tags=["a"],
        id="8a6e0804-2bd0-4672-b79d-d97027f9071a",
    )  # fmt: skip
    flow = Flow("f", Site, Wait("link", into="url"))
    async with Engine(store) as engine:
        run = await engine.run(flow, site)
    async with Engine(store, flows=[flow]) as engine:
        run = await engine.signal(run.id, "link", "https://example.com")
    assert run.state == site.model_copy(update={"url": pydantic.HttpUrl("https://example.com")})
    assert type(run.state.url) is pydantic.HttpUrl
    assert run.state.seen.utcoffset() == dt.timedelta(hours=2)


class OpenStruct(Struct, dict=True):
    pass


@pytest.mark.parametrize("kind", [Plain, Inherited, Typed, OpenStruct])
async def test_a_misspelt_field_fails_the_node_that_set_it(engine, kind):
    def typo(state):
        (state if kind is Typed else vars(state))["currnet"] = 1

    run = await engine.run(Flow("f", kind, [typo, say("next")]), start(kind), check=False)
    assert "Did you mean 'current'?" in run.error.message and str(run.error.address) == "typo"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "change",
    [lambda parent: get(parent, "log").append(1), lambda p: setattr(get(p, "leaves")[0], "n", 0)],
)
async def test_the_parent_is_read_only(kind, change):
    def item(leaf: Leaf, ctx: Context) -> None:
        assert get(ctx.parent, "leaves")[1].n == 2
        change(ctx.parent)

    async with Engine(None) as engine:
        flow = Flow("f", kind, Scatter("leaves", item), types=[Leaf])
        run = await engine.run(flow, start(kind), check=False)
    assert "read-only" in run.error.message


async def test_sets_and_tuples_in_the_parent_are_read_only_but_can_be_stored(durable):
    def item(_, ctx):
        with pytest.raises(TypeError, match="read-only"):
            ctx.parent["set"].add(2)
        with pytest.raises(TypeError, match="read-only"):
            ctx.parent["tuple"][0].append(2)
        return ctx.parent

    given = {"items": [0], "set": {1}, "tuple": ([1],)}
    run = await durable.run(Flow("f", dict, Scatter("items", item, into="out")), given)
    assert run.state["out"] == [given] and type(run.state["out"][0]["set"]) is set


@pytest.mark.parametrize("sync", [True, False])
async def test_a_misspelt_key_is_refused_though_it_takes_the_place_of_another(engine, sync):
    def typo(state):
        state["currnet"] = state.pop("current")

    async def async_typo(state):
        typo(state)

    steps = [node(typo if sync else async_typo, name="typo"), say("next")]
    run = await engine.run(Flow("f", Typed, steps), start(Typed), check=False)
    assert (run.status, str(run.error.address)) == ("failed", "typo")
    assert "Did you mean 'current'?" in run.error.message
