"""Wrong flows are refused with every fault and nothing else. Valid ones are never refused."""

import abc
import functools
import io
import json
import operator
import re
import socket
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from enum import Enum, StrEnum
from numbers import Number
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NewType, Optional, Protocol, TypedDict

import pydantic
import pytest

from anabranch import (
    Append,
    Break,
    Context,
    Continue,
    Embed,
    End,
    Engine,
    Flow,
    FlowError,
    Goto,
    Group,
    Loop,
    Partition,
    Retry,
    Scatter,
    Sleep,
    Split,
    Try,
    Wait,
    node,
)


@dataclass
class Author:
    name: str = ""


@dataclass
class Draft:
    text: str = ""


@dataclass
class Post(Draft):
    words: list[str] = field(default_factory=lambda: ["a", "b"])
    loud: list[str] = field(default_factory=list)
    count: int = 0
    author: Author | None = None
    authors: list[Author] = field(default_factory=lambda: [Author("x")])
    errors: list[dict] = field(default_factory=list)
    anything: Any = None

    @property
    def backwards(self):
        return self.words[::-1]


@dataclass
class Order:
    total: int


@node
def tokenize(post: Post) -> Literal["ready", "empty"]:
    return "ready"


@node
def publish(post: Post) -> None:
    post.count += 1


@node
def archive(post: Post) -> None:
    post.text = "archived"


@node
def bill(order: Order) -> None: ...


def shout(word: str) -> str:
    return word.upper()


def double(number: int) -> int: ...
def returns_state(post: Post) -> Post: ...
def returns_text(post: Post) -> str: ...
def reserved(post: Post) -> Literal["ok", "failed"]: ...
def no_state() -> None: ...
def too_many(post: Post, client: object) -> None: ...
def named_context(post: Post, *, ctx: Context) -> None: ...
def connect(word: str) -> socket.socket: ...
def generates(post: Post):
    yield


billing = Flow("billing", Order, [bill])
review = Flow("review", Post, [tokenize.route({"ready": End("good"), "empty": End("bad")})])
both = {"a": publish, "b": archive}


def faults(steps, state=Post, **options):
    with pytest.raises(FlowError) as caught:
        Flow("post", state, steps, **options)
    return list(map(str, caught.value.faults))


# Each has one fault. A * stands for any text.
WRONG = [
    (tokenize.route({"ready": [], "emtpy": []}), "tokenize: *'emtpy'. Did you mean 'empty'?"),
    (tokenize.route({"ready": []}), "tokenize: has no route for 'empty'"),
    ([tokenize, publish], "tokenize: has no route for 'ready', 'empty'"),
    (publish.route({"yes": archive}), "publish: has no port 'yes'*-> Literal"),
    (publish.route({True: archive}), "publish: has no port 'True'"),
    (publish.route([archive]), "publish: .route() takes a dict"),
    (tokenize.route(["ready", "empty"]), "tokenize: .route() takes a dict"),
    (publish.route({"done": None}), "publish:done: None is no step"),
    (publish.route({"done": "archive"}), "publish:done: 'archive' is no step*Goto('archive')"),
    ([publish, End], "after publish: End is a class. Did you mean End(...)?"),
    ([publish, both], "after publish: *is no step*Split"),
    ([publish, publish], "publish: is placed 2 times*.named("),
    ([publish, Try(publish)], "publish: is placed 2 times"),
    ([Try(publish), Try(publish)], "publish: is placed 2 times"),
    ([Split({"a": publish}), Split({"a": publish})], "publish: is placed 2 times"),
    ([Scatter("words", shout), Scatter("loud", shout)], "scatter:shout: is placed 2 times"),
    ([lambda post: None, lambda post: None], "lambda: is placed 2 times*node(..., name="),
    ([publish.named("")], "*its name must be text"),
    ([Wait(None)], "*its name must be text"),
    ([End(3)], "*its name must be text"),
    ([End("no", "yes")], "end:no: failed= must be True or False"),
    ([publish.route({"failed": End("x", failed=True)}), End("x")], "end:x: is both a failed and"),
    ([publish, Goto("archiv"), archive], "publish: leads to 'archiv'*Did you mean 'archive'?"),
    ([publish, Goto(archive)], "publish: leads to 'archive', which is not in the flow"),
    ([publish, Goto(None)], "publish: Goto takes a step or its id"),
    ([publish, Goto(archive), Try(archive)], "publish: cannot jump to 'archive'"),
    ([Try(publish, finally_=[archive, Goto("x")]), publish.named("x")], "archive: cannot jump"),
    (Try(publish, finally_=End()), "end:done: cannot end the flow from"),
    ([publish, Break()], "break: is not inside a Loop"),
    (Loop(Scatter("authors", [Continue()])), "scatter:continue > continue: is not inside a Loop"),
    ([End(), publish, archive, Split(both | {"a": [], "b": []})], "publish: can never run"),
    ([publish.route({"done": End("x"), "failed": End("x")}), archive], "archive: can never run"),
    (bill, "bill: the state here is Post, but it takes Order"),
    (Loop(Try(Split({"a": bill}))), "bill: the state here is Post, but it takes Order"),
    (returns_state, "returns_state: is declared to return Post. A node changes the state in place"),
    (returns_text, "returns_text: is declared to return str*Literal"),
    (reserved, "reserved: declares the port 'failed'"),
    (no_state, "no_state: takes (), but is called with the state"),
    (too_many, "too_many: takes (post, client)*'client'"),
    (named_context, "named_context: *if it comes second"),
    (generates, "generates: is a generator"),
    (node(publish, batch=True), "publish: has batch=True, so it takes a list of states"),
    (node(publish, retry=3), "publish: retry= must be a Retry"),
    (node(publish, timeout="30"), "publish: timeout must be more than zero seconds"),
    (node(publish, timeout=True), "publish: timeout must be more than zero seconds"),
    (node(publish, retry=Retry(0)), "publish: tries= must be a whole number"),
    (node(publish, retry=Retry(backoff="exponentail")), "publish: *Did you mean 'exponential'?"),
    (node(publish, retry=Retry(on=ValueError())), "publish: on= must be an exception class"),
    (node(publish, retry=Retry(on=Post)), "publish: on= must be an exception class"),
    (node(publish, retry=Retry(delay=None)), "publish: delay must be zero or more"),
    (Split([publish, archive]), "split:publish: branches must be a dict like"),
    (Split(publish), "split:publish: branches must be a dict like"),
    (Split(None), "split: branches must be a dict like"),
    (Split({1: publish}), "split:publish: branches must be a dict like"),
    ([Split({}), publish], "split: has no branches"),
    (Split(both, needs=["a"]), "split:publish: needs must be a dict like"),
    (Split(both, needs={"b": [publish]}), "split:publish: needs must be a dict like"),
    (Split({"store": publish, "b": archive}, needs={"b": ["stor"]}), "*Did you mean 'store'?"),
    (Split(both, needs={"a": ["b"], "b": ["a"]}), "split:publish: has branches that need each"),
    (Split(both, join="ALL"), "split:publish: join='ALL' is not known. Did you mean 'all'?"),
    (Split(both, join=3), "split:publish: has 2 branches, so a quorum of 3"),
    (Split(both, join=None), "split:publish: join= must be"),
    (Split(both, on_error="ignore"), "*Choose from 'fail', 'continue'."),
    (Split(both, merge="sum"), "split:publish: merge must be a dict like"),
    (Split(both, merge={"cuont": "sum"}), "split:publish: merge='cuont'*Did you mean 'count'?"),
    (Split(both, merge={"count": "summ"}), "*Did you mean 'sum'?"),
    (Split(both, merge={"count": lambda values: 0}), "*function of (base, values)"),
    (Split(both, merge={"count": None}), "*function of (base, values)"),
    (Split(both, report="count"), "*a report is dict, but report= holds int"),
    (Scatter("wrods", shout), "scatter:shout: over='wrods': Post has no field*mean 'words'?"),
    (Scatter("author.nme", shout), "*Did you mean 'name'?"),
    (Scatter("text", shout), "scatter:shout: over='text' must be a list, but is str"),
    (Scatter(["a", "b"], shout), "scatter:shout: over= must be a path in the state"),
    (Scatter(None, shout), "scatter:shout: over= must be a path in the state"),
    (Scatter("words", None), "scatter: its body must be a function, not None"),
    (Scatter("words", []), "scatter: has an empty body"),
    (Scatter("words", double), "*an item is str, but double takes int"),
    (Scatter("words", bill), "*an item is str, but the body takes Order"),
    (Scatter("words", shout, into="count"), "*into='count' must be a list, but is int"),
    (Scatter("words", shout, into="authors"), "*a result is str, but into= holds Author"),
    (Scatter("words", shout, into="backwards"), "*has no field 'backwards'"),
    (Scatter("words", shout, into=Append("luod")), "*Did you mean 'loud'?"),
    (Scatter("words", shout, into=Append("count")), "*'count' must be a list, but is int"),
    (Scatter("words", shout, into=Partition({"don": "loud"})), "*Did you mean 'done'?"),
    (Scatter("words", connect, into="anything"), "scatter:connect > result: socket cannot be"),
    (Scatter("words", shout, concurrency=0), "*concurrency= must be a whole number"),
    (Scatter("words", shout, on_error="continue"), "*so it needs errors="),
    (Scatter("words", shout, on_error="contniue", errors="errors"), "*Did you mean 'continue'?"),
    (Scatter("words", shout).route({"partial": []}), '*Only a Scatter with on_error="continue"'),
    (Scatter("words", shout, inputs=["text"]), "*inputs must be a dict like"),
    (Scatter("words", shout, inputs={"extra": "text"}), "scatter:shout: its body takes (word)"),
    (Scatter("anything", [tokenize, publish]), "scatter:tokenize > tokenize: has no route"),
    (Scatter("anything", billing, item="totl"), "*Did you mean 'total'?"),
    (Loop(publish, until="count"), "loop:publish: until= must be a function, not 'count'"),
    (Loop(publish, until=lambda: True), "loop:publish: until= takes ()"),
    (Loop(publish, skip=bill), "loop:publish: the state here is Post, but skip= takes Order"),
    (Loop(publish, item="text"), "*so it needs over="),
    (Loop(publish, over="words", item="count"), "*an element is str, but item= holds int"),
    (Loop(publish, over=range(3)), "*over= must be a path"),
    (Loop(publish, max_iterations=0), "*max_iterations= must be a whole number"),
    (Loop(publish).route({"exausted": []}), "*Did you mean 'exhausted'?"),
    (Try(publish, catch=ValueError), "try:publish:catch: *ValueError*is no step"),
    (Try(publish, catch=archive, fallback={}), "*has both catch= and fallback="),
    (Try(publish, fallback=archive), "try:publish: fallback must be a dict like"),
    (Try(publish, fallback={"count": "none"}), "*expected int, got 'none'"),
    (Try(publish, fallback={"anything": object()}), "*object cannot be stored"),
    (Group("box", publish, on_error="contine"), "box: *Did you mean 'continue'?"),
    (Group([publish], archive), "*its name must be text"),
    (Wait("ok", ask="Is it good?"), "ok: ask='Is it good?': Post has no field"),
    (Wait("ok", into=bool), "ok: into= must be a path"),
    (Wait("ok").route({"timeout": []}), "ok: *Only a Wait with timeout="),
    (Sleep("5s"), "sleep:start: duration must be zero or more seconds"),
    (Sleep(None), "sleep:start: duration must be zero or more seconds"),
    (billing, "billing: Order needs a value for 'total'"),
    (billing.embed(inputs={"totl": "count"}), "billing: *Did you mean 'total'?"),
    (billing.embed(inputs={"total": "text"}), "billing: 'text' is str, but 'total' holds int"),
    (billing.embed(inputs={"total": 3}), "billing: inputs= must be a path"),
    ([review, publish], "review: has no route for 'good', 'bad'"),
    (review.route({"good": [], "badd": []}), "review: has no port 'badd'. Did you mean 'bad'?"),
    (Embed("other"), "other: cannot embed 'other'"),
    (Embed([]), "embed: needs one flow"),
]  # fmt: skip


def like(fault, pattern):
    return re.match(".*".join(map(re.escape, pattern.split("*"))), fault)


@pytest.mark.parametrize(("steps", "expected"), WRONG, ids=[each[:50] for _, each in WRONG])
def test_one_mistake_is_one_fault_with_its_place(steps, expected):
    found = faults(steps)
    assert len(found) == 1 and like(found[0], expected), found


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"pre": "archive"}, "pre: 'archive' is no step"),
        ({"post": bill}, "bill: the state here is Post"),
        ({"post": publish}, "publish: is placed 2 times"),
        ({"types": Author}, "post: types= must be a list of classes"),
        ({"types": [Author()]}, "post: types= must be a list of classes"),
        ({"types": [socket.socket]}, "post: socket cannot be stored"),
        ({"state": Post()}, "post: it takes the state's type, but was given Post("),
        ({"state": list[str]}, "post: its state's type is list[str]. The type must be"),
        ({"state": NamedTuple("Pair", [("a", int)])}, "post: its state's type is Pair"),
    ],
)
def test_a_wrong_argument_of_the_flow_is_one_fault(options, expected):
    found = faults([publish], **options)
    assert len(found) == 1 and like(found[0], expected), found


def test_all_faults_come_at_once():
    steps = [
        tokenize.route({"ready": [], "emtpy": []}),
        Split([publish]),
        Scatter("wrods", shout),
        bill,
        Break(),
        archive,
    ]
    places = [fault.partition(": ")[0] for fault in faults(steps, pre="x")]
    assert sorted(places) == [
        "archive", "bill", "break", "pre", "scatter:shout", "split:publish", "tokenize",
    ]  # fmt: skip


def test_no_argument_of_any_step_raises_anything_but_a_flow_error():
    steps = [
        publish, Split(both), Scatter("words", shout), Scatter("anything", publish),
        Scatter("anything", review), Loop(publish, over="words"), Try(publish), Group("g", publish),
        Embed(billing, inputs={"total": "count"}), Wait("w"), Sleep(1), End(), Goto("x"), Break(),
    ]  # fmt: skip
    junk = [
        None,
        True,
        -1,
        1.5,
        "",
        "x",
        ["x"],
        [[]],
        {"x": None},
        {1: 2},
        {"x"},
        int,
        shout,
        archive,
    ]
    refused = 0
    for step in steps:
        options = [name for name in (*vars(step), "name") if not name.startswith(("_", "function"))]
        for option, value in ((option, value) for option in options for value in junk):
            try:
                flow = Flow("post", Post, [step._with(**{option: value})])
            except FlowError:
                refused += 1
            else:
                assert json.loads(flow.stored.model)
    assert refused > 500


class Tag(str):
    pass


@pytest.mark.parametrize(
    ("hint", "expected"),
    [
        (socket.socket, "socket cannot be stored*deps="),
        (dict[str, list[socket.socket | None]], "socket cannot be stored"),
        (Callable[[int], int], "Callable[[int], int] cannot be stored"),
        (type[Author], "type[Author] cannot be stored"),
        (Iterator[int], "Iterator[int] cannot be stored. Make it a list"),
        (io.BytesIO, "BytesIO cannot be stored*Blob"),
        (Tag, "Tag cannot be stored. It would come back as a plain str"),
        (pydantic.SecretStr, "SecretStr cannot be stored. The journal would show it"),
    ],
)
def test_a_field_that_can_never_be_stored_is_refused_by_path(hint, expected):
    [fault] = faults([], TypedDict("Outer", {"inner": TypedDict("Inner", {"held": hint})}))
    assert like(fault, f"Outer.inner.held: {expected}"), fault


def test_a_node_of_another_typed_dict_is_refused():
    class Mine(TypedDict):
        a: int

    class Theirs(TypedDict):
        b: int

    def step(state: Theirs) -> None: ...

    assert faults(step, Mine) == ["step: the state here is Mine, but it takes Theirs."]


# Valid flows


class HasText(Protocol):
    text: str


class Verdict(StrEnum):
    YES = "yes"
    NO = "no"


class OldVerdict(str, Enum):  # noqa: UP042
    YES = "yes"
    NO = "no"


def taking(hint, gives=None, port=None):
    def step(state):
        state.count += 1
        return port

    step.__annotations__ = {"state": hint, "return": gives}
    return step


def passing(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def supplying(function):
    @functools.wraps(function)
    def wrapper(post):
        return function(post, 1)

    return wrapper


def injecting(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args, amount=1)

    return wrapper


async def add(post: Post, amount: int) -> Literal["yes", "no"]:
    post.count += amount
    return "yes"


def add_first(amount: int, post: Post, ctx: Context) -> None:
    post.count += amount * bool(ctx.key)


def add_later(post: Post) -> Awaitable[Literal["yes", "no"]]:
    return add(post, 1)


def own_context(post: Post, context: int = 1) -> None:
    post.count += context


def out_of_reach(post: "Post", ctx: "Context[missing.Deps[int]]") -> "Literal['yes', 'no']":  # noqa: F821
    post.count += bool(ctx.key)
    return "yes"


class Service:
    amount = 1

    def plain(self, post: Post) -> None:
        post.count += self.amount

    @node(retry=Retry(2))
    async def decorated(self, post: Post) -> Literal["yes", "no"]:
        return await add(post, self.amount)

    @classmethod
    def of_class(cls, post: Post) -> None:
        post.count += cls.amount

    async def __call__(self, post: Post, ctx: Context) -> Literal["yes", "no"]:
        return await add(post, self.amount)


def routed(function, yes="yes", no="no"):
    step = function if hasattr(function, "route") else node(function)
    return step.route({yes: [], no: End("wrong", failed=True)})


pause = Sleep(0)

# Each adds one to `count`.
VALID = {
    "optional": taking(Optional[Post]),  # noqa: UP045
    "union": taking(Order | Post),
    "any": taking(Any),
    "object": taking(object),
    "protocol": taking(HasText),
    "annotated": taking(Annotated[Post, "note"], Annotated[None, "note"]),
    "new type": taking(NewType("Mine", Post)),
    "base class": taking(Draft),
    "optional port": routed(taking(Post, Literal["no"] | None), "done"),
    "str enum": routed(taking(Post, Verdict, Verdict.YES), Verdict.YES, Verdict.NO),
    "mixed-in enum": routed(taking(Post, OldVerdict, OldVerdict.YES), OldVerdict.YES),
    "enum names": [Split({Verdict.YES: publish}, name=OldVerdict.NO), End(OldVerdict.YES)],
    "lambda": lambda post: setattr(post, "count", 1),
    "partial by keyword": routed(functools.partial(add, amount=1)),
    "partial by position": functools.partial(add_first, 1),
    "partial of a node": routed(functools.partial(node(add), amount=1)),
    "decorated": routed(passing(functools.partial(add, amount=1))),
    "decorator with its own signature": routed(supplying(add)),
    "decorator that injects": routed(injecting(add)),
    "awaitable": routed(add_later),
    "a context of its own": own_context,
    "annotation out of reach": routed(out_of_reach),
    "bound method": Service().plain,
    "node on a method": routed(Service().decorated),
    "class method": Service.of_class,
    "callable object": routed(Service()),
    "nested lists": [[], ([publish],)],
    "one node twice": [archive, archive.named("again"), publish],
    "equal ends": [publish.route({"failed": End("x")}), End("x")],
    "two loops that break": [Loop([publish, Break()]), Loop([archive, Break()])],
    "jump ahead": [archive.route({"done": Goto(publish), "failed": []}), End("no"), publish],
    "jump out of a body": [Try([archive, Goto(publish)]), End("no"), publish],
    "jump to a sleep": [archive.route({"done": Goto(pause), "failed": End("no")}), pause, publish],
    "durations": Try(publish, timeout=timedelta(hours=1), retry=Retry(backoff=timedelta(0))),
    "none for no mapping": Split({"a": publish}, needs=None, merge=None),
    "path through any": [Try(publish, fallback={"anything.deep.er": 1})],
    "path through optional": Try(publish, fallback={"author.name": "x"}),
    "fallback with odd keys": Try(publish, fallback={"anything": {(1, 2): {"\ud800"}}}),
    "property": [Scatter("backwards", shout, into="loud"), publish],
}


@pytest.mark.parametrize("name", VALID)
async def test_a_valid_flow_builds_and_runs(durable, name):
    run = await durable.run(Flow("post", Post, VALID[name]), Post())
    assert (run.status, run.state.count) == ("completed", 1)


@pytest.mark.parametrize(
    "function",
    [
        str.upper, len, str, list, Path, repr, Author, "-".join, operator.itemgetter(0),
        operator.methodcaller("upper"), json.dumps, functools.cache(shout),
        functools.partial(operator.add, "x"), lambda word, times=2: word * times,
    ],
)  # fmt: skip
async def test_any_callable_can_be_a_scatter_function(engine, function):
    run = await engine.run(Flow("post", Post, Scatter("words", function, into="anything")), Post())
    assert run.state.anything == [function("a"), function("b")]


async def test_an_embedded_flow_that_can_only_fail_is_not_taken_for_done(engine):
    doomed = Flow("doomed", Post, End(failed=True))
    run = await engine.run(Flow("post", Post, doomed), Post(), check=False)
    assert run.status == "failed"


async def test_items_keep_their_own_type_under_a_node_that_asks_for_less(engine):
    class Named(Protocol):
        name: str

    def rename(author: Named) -> None:
        author.name += "!"

    flow = Flow("post", Post, Scatter("authors", node(rename), into=Append("loud", "name")))
    assert (await engine.run(flow, Post())).state.loud == ["x!"]


class Shape(abc.ABC):
    @abc.abstractmethod
    def area(self): ...


@pytest.mark.parametrize(
    "hint",
    [Any, object, Shape, HasText, Number, Sequence[str], Mapping[str, Any], tuple[()], Path,
     tuple[int, ...], Literal[1, "a", Verdict.NO], Annotated[int, print], "Unknown"],
)  # fmt: skip
def test_a_field_that_may_hold_something_storable_is_accepted(hint):
    assert Flow("f", TypedDict("State", {"held": hint}), Wait("w", ask="held")).name == "f"


@pytest.mark.parametrize("wrap", [lambda step: step, Try, lambda step: Split({"a": step})])
def test_the_work_of_building_a_chain_is_linear(wrap):
    def calls(length):
        steps = [wrap(publish.named(f"step {index}")) for index in range(length)]
        counted = 0

        def count(*_):
            nonlocal counted
            counted += 1

        sys.setprofile(count)
        try:
            Flow("chain", Post, steps)
        finally:
            sys.setprofile(None)
        return counted

    assert calls(400) < 4.4 * calls(100)


async def test_a_chain_of_5000_steps_builds_and_runs():
    async def step(post: Post) -> None:
        post.count += 1

    flow = Flow("chain", Post, [node(step, name=f"step {index}") for index in range(5000)])
    async with Engine(None) as engine:
        assert (await engine.run(flow, Post())).state.count == 5000


def test_ids_come_from_names_so_another_step_changes_none():
    steps = [Try(Loop(publish)), Split({"a": archive}), Scatter("words", shout), Wait("ok")]

    def ids(steps):
        return {each.id for each in Flow("post", Post, steps).definition.model.walk()}

    assert ids(steps) == {
        "try:loop:publish", "loop:publish", "publish", "split:archive", "split:archive:gather",
        "archive", "scatter:shout", "ok", "end:done",
    }  # fmt: skip
    assert ids([Try(publish.named("new")), *steps]) == ids(steps) | {"try:new", "new"}
