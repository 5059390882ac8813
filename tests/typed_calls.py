"""Calls that must and must not type-check. It is read by mypy and pyright, and never run.

Each checker must find an error on every line that ends in `# wrong`, and on no other.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import Any, Literal, Protocol, TypedDict, assert_type

from anabranch import (
    Append,
    Break,
    Context,
    End,
    Engine,
    Flow,
    Goto,
    Group,
    Loop,
    Retry,
    Scatter,
    Sleep,
    Split,
    Try,
    Wait,
    node,
)


@dataclass
class Post:
    text: str
    words: list[str] = field(default_factory=list[str])
    loud: list[str] = field(default_factory=list[str])
    approved: bool = False


@node
def tokenize(post: Post) -> Literal["ready", "empty"]:
    post.words = post.text.split()
    return "ready" if post.words else "empty"


async def shout(word: str) -> str:
    return word.upper()


@node(retry=Retry(tries=3), timeout=30)
async def publish(post: Post) -> None:
    if post.approved:
        print(*post.loud)


flow = Flow("post", Post, [
    tokenize.route({"ready": [], "empty": End("nothing")}),
    Scatter("words", shout, into="loud"),
    Wait("review", ask="loud", into="approved"),
    publish,
])  # fmt: skip

with Engine("runs.db", flows=[flow]) as engine:
    run = engine.sync.run(flow, Post("hello world"))
    run = engine.sync.signal(run.id, "review", True)


class Order(TypedDict):
    total: int


class HasText(Protocol):
    text: str


class Verdict(StrEnum):
    YES = "yes"
    NO = "no"


@dataclass
class Deps:
    token: str


@node
def bill(order: Order) -> None: ...


@node
def trim(state: HasText) -> None: ...


@node
async def judge(post: Post, ctx: Context[Deps]) -> Verdict:
    assert_type(ctx.deps, Deps)
    print(ctx.deps.tokne)  # wrong
    return Verdict.YES


@node
def maybe(post: Post, ctx: Context) -> Literal["skip"] | None:
    return None if ctx.deps.anything else "skip"


@node
async def loosely(post: Post, ctx: Context) -> Literal["yes", "no"]:
    return "yes"


@node(timeout=1)
def quietly(state: dict[str, Any], ctx: Context) -> None: ...


@node(batch=True)
def sort(posts: list[Post]) -> list[Literal["good", "bad"]]:
    return ["good" for _ in posts]


@node(batch=True)
async def sort_later(posts: list[Post], ctx: Context) -> list[Literal["good", "bad"]]:
    return ["good" for _ in posts]


def plain(post: Post) -> None: ...
def plain_bill(order: Order) -> None: ...
def add(amount: int, post: Post) -> None: ...
def choose(post: Post) -> Literal["left", "right"]:
    return "left"


class Service:
    @node
    def method(self, post: Post) -> Literal["yes", "no"]:
        return "yes"

    def bound(self, post: Post) -> None: ...


# Every kind of step

Flow("all", Post, [
    trim, plain, node(partial(add, 1)), node(Service().bound), publish.named("again"),
    judge.route({Verdict.YES: [], Verdict.NO: Goto(publish), "failed": End("no", failed=True)}),
    maybe.route({"skip": End(), "done": [trim, plain]}),
    sort.route({"good": publish, "bad": []}),
    Service().method.route({"yes": publish, "no": []}),
    Split({"a": publish, "b": [trim, plain]}, needs={"b": ["a"]}, merge={"text": "first"}),
    Scatter("words", str.upper, into=Append("loud")).route({"partial": publish}),
    Loop([publish, Break()], until=lambda post: post.approved).route({"exhausted": trim}),
    Try([trim, publish], catch=plain, finally_=[publish], retry=Retry(on=(OSError, KeyError))),
    Group("box", [Try(Loop(Split({"a": trim}))), Sleep(1)]),
    Wait("review", timeout=5).route({"timeout": publish}),
    flow, flow.embed(inputs={"text": "text"}).route({"nothing": End()}),
], pre=[trim], post=publish)  # fmt: skip
ahead = tokenize.route({"ready": [], "empty": []})
ended = Wait("w", timeout=1).route({"timeout": End()})
mixed = trim.route({"done": [trim, publish]})
Flow("apart", Post, [ahead, ended, mixed])
Flow("order", Order, [bill, plain_bill])
Flow("loose", dict[str, Any], [Wait("go")])

# Ports

tokenize.route({"ready": [], "emtpy": []})  # wrong
publish.route({"ready": []})  # wrong
maybe.route({"skpi": []})  # wrong
loosely.route({"yse": []})  # wrong
quietly.route({"yes": []})  # wrong
sort.route({"god": []})  # wrong
sort_later.route({"god": []})  # wrong
sort_later.route({"good": [], "bad": []})
judge.route({"maybe": []})  # wrong
Loop(publish).route({"exausted": []})  # wrong
Wait("review").route({"timeuot": []})  # wrong
Scatter("words", shout).route({"partail": []})  # wrong
Service().method.route({"yse": []})  # wrong
node(choose).route({"lfet": []})  # wrong
node(choose, name="pick").route({"lfet": []})  # wrong
node(name="pick")(choose).route({"lfet": []})  # wrong
node(choose, name="pick").route({"left": [], "right": publish})


@node
def undeclared(post: Post) -> Literal["yes"]:
    post.aproved = True  # wrong
    return "no"  # wrong


# The state's type

Flow("f", Post, [publish, bill])  # wrong
Flow("f", Post, bill)  # wrong
Flow("f", Post, [plain_bill])  # wrong
Flow("f", Post, [node(plain_bill, name="bill")])  # wrong
Flow("f", Post, [bill.named("again")])  # wrong
Flow("f", Post, [tokenize.route({"ready": bill, "empty": []})])  # wrong
Flow("f", Post, [trim.route({"done": bill})])  # wrong
Flow("f", Post, [trim.route({"done": publish})])
Flow("f", Post, [Wait("w", timeout=1).route({"timeout": bill})])  # wrong
Flow("f", Post, [Scatter("words", shout).route({"failed": bill})])  # wrong
Flow("f", Post, [flow.route({"nothing": bill})])  # wrong
Flow("f", Post, [Split({"a": publish, "b": bill})])  # wrong
Flow("f", Post, [Try([publish, bill])])  # wrong
Flow("f", Post, [Try(publish, catch=bill)])  # wrong
Flow("f", Post, [Loop(bill)])  # wrong
Flow("f", Post, [Group("box", [Try(Loop(bill))])])  # wrong
Flow("f", Post, [publish], pre=[bill])  # wrong
Flow("f", Order, [ahead])  # wrong
Flow("f", Order, [loosely])  # wrong
Flow("f", Order, [trim])  # wrong

# Options, and what is no node

Split({"a": publish}, join="frist")  # wrong
Split([publish])  # wrong
Scatter("words", shout, on_error="ignore")  # wrong
node(retry=3)  # wrong


def counts(post: Post) -> int:
    return 1


def returns_state(post: Post) -> Post:
    return post


def no_state() -> None: ...


node(counts)  # wrong
node(returns_state)  # wrong
node(returns_state, name="x")  # wrong
node(name="x")(returns_state)  # wrong
node(no_state)  # wrong
node(plain, batch=True)  # wrong


# Nodes stay callable, and a run has its flow's state


async def use(engine: Engine, post: Post, ctx: Context[Deps]) -> None:
    assert_type(tokenize(post), Literal["ready", "empty"])
    assert_type(await publish(post), None)
    assert_type(await judge(post, ctx=ctx), Verdict)
    assert_type(Service().method(post), Literal["yes", "no"])
    tokenize("text")  # wrong
    await judge(post)  # wrong
    assert_type((await engine.run(flow, post)).state, Post)
    assert_type((await engine.run(flow, {"text": "hi"})).state, Post)
    assert_type((await (await engine.start(flow, post))).state, Post)
    assert_type(engine.sync.run(flow, post).state, Post)
    await engine.run(flow, Deps("x"))  # wrong
    engine.sync.run(flow, Deps("x"))  # wrong
