"""Typed parameters, and expressions in flows that are written in Python."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated, Any

import pytest

from anabranch import (
    Context,
    End,
    Engine,
    Expression,
    Flow,
    FlowError,
    Loop,
    PerItem,
    Retry,
    Scatter,
    Secret,
    Sleep,
    StatePath,
    Try,
    Wait,
    node,
)
from anabranch.nodes import append, set_
from anabranch.testing import TestEngine, replace


@dataclass
class Line:
    name: str
    count: int = 1


@dataclass
class Cart:
    text: str = ""
    n: int = 0
    lines: list[Line] = field(default_factory=list)
    seen: list = field(default_factory=list)


def keeper(**annotations):
    """A node with one parameter, `value`, and the list of what it is given."""
    given = []

    def keep(state: Any, *, value):
        given.append(value)

    keep.__annotations__ |= annotations
    return node(keep), given


@pytest.mark.parametrize(
    ("hint", "written", "expected"),
    [
        (int, "{{ state.n + 1 }}", 3),
        (str, "n={{ state.n }}", "n=2"),
        (float | timedelta, "90s", timedelta(seconds=90)),
        (list[Line], [{"name": "{{ state.text }}"}], [Line("{{ state.n }}")]),
        (Line | None, None, None),
        (Any, {"id": "{{ run.id }}"}, {"id": "r"}),
        (Secret, "{{ secrets.TOKEN }}", Secret("TOKEN")),
        (str | Secret, Secret("TOKEN"), Secret("TOKEN")),
        (dict[str, str], {"a": Secret("TOKEN")}, {"a": "a value of the parameters' tests"}),
    ],
)
async def test_a_node_gets_the_type_that_it_declares(hint, written, expected, store):
    keep, given = keeper(value=hint)
    async with Engine(store, secrets={"TOKEN": "a value of the parameters' tests"}) as engine:
        await engine.run(
            Flow("f", Cart, keep.with_(value=written)), Cart("{{ state.n }}", 2), id="r"
        )
    assert given == [expected]


async def test_a_value_of_the_wrong_type_fails_the_step_and_is_not_retried(engine):
    keep, given = keeper(value=int)
    flow = Flow("f", Cart, node(keep.with_(value="{{ state.text }}"), retry=Retry(3, delay=60)))
    run = await engine.run(flow, Cart("7"), check=False)
    assert run.error.message == "the value for 'value' does not fit: expected int, got '7'."
    assert given == []


async def test_a_node_cannot_change_what_the_flow_has_written(engine):
    @node
    def grow(cart: Cart, *, values: Any):
        values.append(len(values))
        cart.seen = values

    written = [0]
    flow = Flow("f", Cart, grow.with_(values=written))
    written.append("later")
    assert [(await engine.run(flow, Cart())).state.seen for _ in range(2)] == [[0, 1], [0, 1]]


async def test_a_path_builds_the_type_that_the_state_declares_there(engine):
    @node
    def fill(state: Any, *, into: StatePath, data: Any):
        into.write(data)

    run = await engine.run(Flow("f", Cart, fill.with_(into="lines", data=[{"name": "a"}])), Cart())
    assert run.state.lines == [Line("a")]
    run = await engine.run(Flow("f", Cart, fill.with_(into="n", data="1")), Cart(), check=False)
    assert run.error.message == "at 'n': expected int, got '1'."


async def test_a_node_evaluates_an_expression_when_and_as_often_as_it_likes(engine):
    @node
    def pick(cart: Cart, *, where: PerItem[bool], never: Expression[int]):
        cart.seen = [each.name for at, each in enumerate(cart.lines) if where(item=each, index=at)]

    step = pick.with_(where="{{ item.count > index }}", never="{{ 1 // 0 }}")
    run = await engine.run(Flow("f", Cart, step), Cart(lines=[Line("a"), Line("b"), Line("c", 3)]))
    assert run.state.seen == ["a", "c"]


async def test_ports_may_come_from_parameters(engine):
    @node(ports=lambda written: written["among"])
    def choose(cart: Cart, *, among: list[str]):
        return among[cart.n]

    flow = Flow("f", Cart, [
        choose.with_(among=["a", "b"]).route({"a": End("a"), "b": []}),
        choose.with_(among=["c", "d"]).named("second").route({"c": End("c"), "d": End("d")}),
    ])  # fmt: skip
    assert [(await engine.run(flow, Cart(n=n))).outcome for n in (0, 1)] == ["a", "d"]


def test_a_nodes_own_check_is_asked_once_the_types_are_right():
    @node(check=lambda written: ["is too wide."] * (written["width"] > 9))
    def draw(cart: Cart, *, width: Annotated[int, "In columns."]):
        pass

    def faults(**parameters):
        with pytest.raises(FlowError) as caught:
            Flow("f", Cart, draw.with_(**parameters))
        return [fault.message for fault in caught.value.faults]

    assert faults(width=10) == ["is too wide."]
    assert faults() == ["needs the parameter 'width'. In columns."]
    assert faults(width="10") == ["the value for 'width' does not fit: expected int, got '10'."]


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ([{"nme": "{{ state.text }}"}], "Did you mean 'name'?"),
        ([{"count": "{{ state.n }}"}], "Line needs a value for 'name'"),
        ([{"name": "{{ state.text }}", "count": "x"}], "at '0.count': expected int"),
        ({"name": "{{ state.text }}"}, "expected list[Line], got a dict"),
    ],
)
def test_what_stands_beside_an_expression_is_checked_at_once(written, message):
    with pytest.raises(FlowError) as caught:
        Flow("f", Cart, keeper(value=list[Line])[0].with_(value=written))
    assert message in str(caught.value)


async def test_a_flow_that_prepares_its_state_is_a_step_with_parameters(engine):
    def prepare(outer: Any, ctx: Context, *, words: list[str], times: int = 2):
        return {"words": words * times}

    repeat = Flow("repeat", dict, Scatter("words", str.upper, into="result"), prepare=prepare)
    flow = Flow("f", Cart, repeat.with_(words=["{{ state.text }}"], into="seen"))
    assert (await engine.run(flow, Cart("a"))).state == Cart("a", seen=["A", "A"])
    with pytest.raises(FlowError, match="repeat: needs the parameter 'words'"):
        Flow("f", Cart, repeat)


async def test_prepare_may_be_async(engine):
    async def prepare(outer: Any, *, word: str):
        return {"result": [word, outer.text]}

    flow = Flow("f", Cart, Flow("pair", dict, [], prepare=prepare).with_(word="b", into="seen"))
    assert (await engine.run(flow, Cart("a"))).state == Cart("a", seen=["b", "a"])


async def test_a_sleep_keeps_the_length_that_it_first_came_to():
    flow = Flow("f", Cart, Sleep("{{ state.n }}h"))
    async with TestEngine() as engine:
        began = engine.now()
        await engine.run(flow, Cart(n=2))
        assert engine.now() - began == pytest.approx(7200)


async def test_a_sleep_of_less_than_nothing_fails(engine):
    run = await engine.run(Flow("f", Cart, Sleep("{{ state.n }}")), Cart(n=-1), check=False)
    assert run.error.message == "the duration must be zero or more seconds, not -1.0."


async def test_a_wait_is_found_by_the_key_that_an_expression_gives(durable):
    await durable.run(Flow("f", Cart, Wait("ok", key="cart-{{ state.n }}", into="text")), Cart(n=7))
    assert (await durable.correlate("cart-7", "yes")).state.text == "yes"


async def test_a_fallback_that_cannot_be_evaluated_keeps_the_first_failure(engine):
    def boom(state):
        raise KeyError("first")

    run = await engine.run(
        Flow("f", dict, Try(boom, fallback={"a": "{{ state.b }}"})), {}, check=False
    )
    assert (run.error.type, run.error.cause.type) == ("ExpressionError", "KeyError")


async def test_a_stand_in_gets_the_parameters_that_it_asks_for(engine):
    @node
    def send(cart: Cart, *, to: str, subject: str):
        raise AssertionError

    def fake(cart, *, to):
        cart.text = to

    flow = replace(Flow("f", Cart, send.with_(to="{{ state.n }}@x", subject="s")), send=fake)
    assert (await engine.run(flow, Cart(n=1))).state.text == "1@x"


@pytest.mark.parametrize("kind", [dict, Cart])
async def test_a_commit_finds_what_paths_did_to_large_fields(kind, durable):
    @node
    async def rename(state: Any, *, over: StatePath, at: int):
        over.read()[at]["n"] = -1

    flow = Flow("f", kind, Loop([
        set_.with_(values={"n": "{{ loop.index }}"}),
        append.with_(value={"n": "{{ state.n }}"}, into="seen"),
        set_.with_(values={"text": "{{ state.seen | length }} seen"}),
        rename.with_(over="seen", at="{{ state.n }}"),
        set_.with_(values={"seen.9.n": "{{ state.n }}"}),
    ], until="{{ state.n == 2 }}"))  # fmt: skip
    run = await durable.run(flow, {"seen": [{"n": 0} for _ in range(3000)]})
    stored = (await durable.get(run.id)).state
    numbers = [each["n"] for each in (stored["seen"] if kind is dict else stored.seen)]
    assert numbers == [-1, -1, -1, *[0] * 6, 2, *[0] * 2990, 0, 1, 2]


async def test_append_makes_a_list_and_refuses_what_is_none(engine):
    flow = Flow("f", dict, append.with_(value=1, into="a.b"))
    assert (await engine.run(flow, {})).state == {"a": {"b": [1]}}
    run = await engine.run(flow, {"a": {"b": "x"}}, check=False)
    assert run.error.message == "'a.b' must be a list, but is str."
