"""Runs that go on with another version of their flow."""

import asyncio
from dataclasses import dataclass, field, make_dataclass
from typing import TypedDict

import pytest
from support import Box, say, until

from anabranch import (
    Context,
    Engine,
    Flow,
    FlowError,
    Group,
    Loop,
    Migration,
    Retry,
    Scatter,
    Sleep,
    Split,
    Try,
    UsageError,
    Wait,
    node,
)

ASK = Wait("ask")


def boom(state):
    raise OSError("boom")


async def park(store, flow, state=None):
    async with Engine(store) as engine:
        run = await engine.run(flow, Box(items=[1]) if state is None else state, id="r")
        assert run.status == "parked"


async def test_steps_may_come_and_go_away_from_where_it_stands(store):
    await park(store, Flow("f", Box, [say("a"), Group("g", [ASK, say("b")])]))
    flow = Flow("f", Box, [say("new"), Group("g", [ASK, say("c")]), say("d")])
    async with Engine(store, flows=[flow]) as engine:
        assert await engine.incompatible(flow) == {}
        assert (await engine.signal("r", "ask")).state.log == ["a", "c", "d"]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (ASK, Wait("query"), "stands at 'ask', which the flow no longer has"),
        (ASK, Group("g", ASK), "'ask', which has moved into or out of a body"),
        (Group("g", ASK), [Group("g", []), ASK], "'ask', which has moved"),
        (ASK, Sleep(1, name="ask"), "which was a wait and is a sleep"),
        (Group("g", ASK), Loop(ASK, name="g"), "which was a try and is a loop"),
        (Split({"a": ASK}), Split({"b": ASK}), "it is in 'a' of 'split:ask'"),
        (Try(boom, catch=ASK), [Try(boom), ASK], "it is in 'catch' of 'try:boom'"),
        (Loop(ASK, over="items"), Loop(ASK, over="out"), "goes over another list"),
        (Flow("in", Box, ASK), [Flow("in", Box, []), ASK], "stands at 'ask'"),
        ([say("a").undo(say("b")), ASK], [say("a"), ASK], "undo 'a', which has no undo now"),
        (
            Scatter("items", Flow("in", Box, ASK), item="n"),
            Scatter("items", Flow("in", Box, ASK), item="n", into="out"),
            "has not kept the results",
        ),
    ],
)
async def test_a_change_that_breaks_a_run_is_listed_and_refused(store, old, new, reason):
    await park(store, old := Flow("f", Box, old))
    async with Engine(store, flows=[new := Flow("f", Box, new)]) as engine:
        before = await engine.events("r")
        [listed] = (await engine.incompatible(new))["r"]
        assert reason in listed
        with pytest.raises(UsageError, match=reason):
            await engine.signal("r", "ask")
        assert await engine.events("r") == before
    async with Engine(store, flows=[old]) as engine:
        assert (await engine.signal("r", "ask")).status == "completed"


async def test_a_refusal_gives_the_difference(store):
    await park(store, Flow("f", Box, ASK))
    async with Engine(store, flows=[Flow("f", Box, Wait("query"))]) as engine:
        with pytest.raises(UsageError, match="has lost 'ask' and gained 'query'"):
            await engine.signal("r", "query")


class Before(TypedDict):
    a: int


class After(TypedDict):
    b: int


@pytest.mark.parametrize(("old", "new"), [(Before, After), (dict, Box)])
async def test_a_state_of_another_type_does_not_load(store, old, new):
    await park(store, Flow("f", old, ASK), {"a": 1})
    async with Engine(store) as engine:
        assert "no longer loads" in (await engine.incompatible(Flow("f", new, ASK)))["r"][0]


async def test_a_try_may_gain_a_retry_or_an_undo_while_a_run_is_in_it(store):
    await park(store, Flow("f", Box, [say("a"), Try([say("b"), ASK], name="t")]))
    step = Try([say("b"), ASK, say("c").undo(say("d")), boom], retry=Retry(2, backoff=0), name="t")
    async with Engine(store, flows=[Flow("f", Box, [say("a"), step])]) as engine:
        assert (await engine.signal("r", "ask")).state.log == ["a", "b"]
        assert (await engine.signal("r", "ask", check=False)).state.log == ["a", "b", "c", "d"]


def nested(wait, book):
    item = [say(book).undo(say("cancel")), Split({"a": Wait(wait, into="answer"), "b": []})]
    scatter = Scatter("items", item, into="out")
    return Loop(Try(scatter, finally_=say("end")), until=lambda _: True)


async def test_renaming_carries_waits_and_the_containers_named_for_it(store):
    def flow(wait, book, *migrations):
        return Flow("f", Nest, nested(wait, book), migrations=migrations)

    await park(store, flow("ask", "book"), Nest([Box()]))
    new = flow(
        "question",
        "reserve",
        Migration("one", renamed={"ask": "query", "book": "reserve"}),
        Migration("two", renamed={"query": "question"}),
    )
    async with Engine(store, flows=[new]) as engine:
        assert await engine.incompatible(new) == {}
        with pytest.raises(UsageError, match="does not fit"):
            await engine.signal("r", "question", 5)
        assert [wait.name for wait in (await engine.get("r")).waits] == ["question"]
        run = await engine.signal("r", "question", "yes")
        assert (run.state.out, run.state.log) == ([Box(log=["book"], answer="yes")], ["end"])
        assert (await engine.events("r"))[-1].data["status"] == "completed"


@dataclass
class Nest:
    items: list[Box]
    out: list[Box] = field(default_factory=list)
    log: list[str] = field(default_factory=list)


async def test_a_renamed_step_keeps_its_key_and_a_namesake_gets_another(store):
    keys = []

    async def pay(box, ctx: Context):
        keys.append(ctx.key)
        if len(keys) == 1:
            await asyncio.Event().wait()

    async with Engine(store) as engine:
        await engine.start(Flow("f", Box, pay), Box(), id="r")
        await until(lambda: keys)
    migrations = [Migration("split up", renamed={"pay": "deposit"})]
    flow = Flow("f", Box, [node(pay, name="deposit"), pay], migrations=migrations)
    async with Engine(store, flows=[flow]) as engine:
        await engine.resume("r")
    assert keys[0] == keys[1] != keys[2]


def order(*fields):
    return make_dataclass("Order", [*fields, ("log", list, field(default_factory=list))])


def to_cents(state):
    state["cents"] = round(state.pop("price") * 100)


async def test_every_copy_of_the_state_is_migrated_once_and_only_in_older_runs(store):
    refunds = []

    def flow(state, refund, *migrations):
        inner = Flow("inner", state, Try([say("a"), ASK, boom], retry=Retry(2, backoff=0)))
        steps = [say("pay").undo(refund), Split({"x": inner, "y": say("y")})]
        return Flow("f", state, steps, migrations=migrations)

    def refund(state):
        refunds.append(state.cents)

    await park(store, flow(order(("price", float)), refund), {"price": 1.5})
    new = flow(order(("cents", int)), refund, Migration("cents", state=to_cents))
    async with Engine(store, flows=[new]) as engine:
        await engine.run(new, {"cents": 7}, id="new")
        for id in ("r", "new"):
            assert (await engine.signal(id, "ask")).status == "parked"
            assert (await engine.signal(id, "ask", check=False)).error.message == "boom"
        assert refunds == [150, 7]
        assert (await engine.state("r", after="pay"))["price"] == 1.5
        assert (await engine.fork("r", after="pay")).state.cents == 150


async def test_an_older_version_does_not_go_on_with_a_migrated_run(store):
    steps = [ASK, Wait("next")]
    await park(store, old := Flow("f", dict, steps), {"price": 1})
    new = Flow("f", dict, steps, migrations=[Migration("x", state=lambda s: {"price": 100})])
    async with Engine(store, flows=[new]) as engine:
        assert (await engine.signal("r", "ask")).state == {"price": 100}
    async with Engine(store, flows=[old]) as engine:
        with pytest.raises(UsageError, match="it has had the migration 'x'"):
            await engine.signal("r", "next")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda state: state["nope"], "the migration 'm' raised KeyError"),
        (lambda state: 5, "must return a dict"),
        (lambda state: {"n": "five"}, "at 'n': expected int"),
        (lambda state: {"m": 5}, "Box has no field 'm'"),
    ],
)
async def test_a_migration_that_goes_wrong_changes_nothing(store, change, reason):
    await park(store, old := Flow("f", Box, ASK))
    new = Flow("f", Box, ASK, migrations=[Migration("m", state=change)])
    async with Engine(store, flows=[new]) as engine:
        with pytest.raises(UsageError, match=reason):
            await engine.signal("r", "ask")
    async with Engine(store, flows=[old]) as engine:
        assert (await engine.signal("r", "ask")).state == Box(items=[1])


@pytest.mark.parametrize(
    ("migrations", "message"),
    [
        (Migration("a"), "must be a list"),
        ([Migration("a"), Migration("a")], "2 migrations called 'a'"),
        ([Migration("a", renamed={"x": "z", "y": "z"})], "the same id"),
        ([Migration("a", state=5)], "must be a function"),
    ],
)
def test_wrong_migrations_are_refused_when_built(migrations, message):
    with pytest.raises(FlowError, match=message):
        Flow("f", Box, ASK, migrations=migrations)
