"""Loops: their elements, conditions and counters."""

from typing import Literal

import pytest
from support import Box, say, until

from anabranch import Break, Context, Continue, End, Engine, Flow, Goto, Loop, Try, Wait, node


@node
async def count(state):
    state.n += 1


@node
async def collect(state):
    state.out.append(state.data["item"])


@node
async def is_two(state) -> Literal["yes", "no"]:
    return "yes" if state.data["item"] == 2 else "no"


def each(body, **options):
    return Loop(body, over="items", item="data.item", **options)


async def run(engine, *steps, items=(1, 2, 3)):
    return await engine.run(Flow("flow", Box, list(steps)), Box(items=list(items)), check=False)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1, 2, 3]),
        ({"batch": 2}, [[1, 2], [3]]),
        ({"skip": lambda state: state.data["item"] == 2}, [1, 3]),
        ({"until": lambda state: state.data["item"] == 2}, [1, 2]),
        ({"until": lambda state: True, "skip": lambda state: state.data["item"] == 1}, [2]),
        ({"max_iterations": 3}, [1, 2, 3]),
    ],
)
async def test_elements_are_taken_in_order(engine, options, expected):
    done = await run(engine, each(collect, **options))
    assert (done.status, done.state.out) == ("completed", expected)


async def test_no_elements_is_no_pass(engine):
    assert (await run(engine, each(say("pass")), say("after"), items=[])).state.log == ["after"]


async def test_an_async_condition_can_ask_for_the_pass(engine):
    async def third(state, ctx: Context):
        return ctx.loop.index == 2

    assert (await run(engine, Loop(count, until=third))).state.n == 3


@pytest.mark.parametrize(
    ("jump", "out", "log"),
    [
        (Break(), [1], ["skipped", "last"]),
        (Continue(), [1, 3], ["skipped", "last"]),
        (Goto("last"), [1], ["last"]),
        (End(), [1], []),
    ],
)
async def test_a_jump_leaves_the_pass_through_a_finally(engine, jump, out, log):
    body = Try([is_two.route({"yes": jump, "no": []}), collect], finally_=count)
    state = (await run(engine, each(body), say("skipped"), say("last"))).state
    assert (state.out, state.log, state.n) == (out, log, len(out) + 1)


async def test_a_break_leaves_the_innermost_loop_only(engine):
    assert (await run(engine, each(Loop([count, Break()])))).state.n == 3


async def test_the_context_tells_of_this_pass_and_the_outer_one(engine):
    async def look(state, ctx: Context):
        loop = ctx.loop
        state.out.append((loop.outer.index, loop.index, loop.total, loop.first, loop.last))
        state.log.append(ctx.key)

    state = (await run(engine, each(each(look)), items="ab")).state
    assert state.out == [(o, i, 2, i == 0, i == 1) for o in (0, 1) for i in (0, 1)]
    assert len(set(state.log)) == 4


async def test_the_body_cannot_change_the_elements_even_across_a_resume(durable):
    async def wreck(state):
        state.items.clear()

    done = await run(durable, each([wreck, Wait("go"), collect]))
    while done.waits:
        done = await durable.signal(done.id, done.waits[0].id)
    assert done.state.out == [1, 2, 3]


async def test_an_endless_loop_fails_after_a_thousand_passes(engine):
    done = await run(engine, Loop(count))
    assert (done.error.type, done.state.n) == ("LoopExhausted", 1000)


async def test_each_entry_into_a_loop_counts_anew(engine):
    inner = Loop(count, max_iterations=2).route({"exhausted": say("exhausted")})
    state = (await run(engine, each(inner))).state
    assert (state.n, state.log) == (6, ["exhausted"] * 3)


async def test_the_count_towards_exhausted_survives_resumes(durable):
    loop = Loop([count, Wait("go")], max_iterations=10).route({"exhausted": End("tired")})
    done = await run(durable, loop)
    for _ in range(10):
        done = await durable.signal(done.id, done.waits[0].id)
    assert (done.outcome, done.state.n) == ("tired", 10)


async def test_a_loop_over_a_list_has_no_limit(engine):
    assert (await run(engine, Loop(count, over="items"), items=range(1500))).state.n == 1500


async def test_twenty_thousand_passes_and_a_chain_of_five_thousand_nodes_finish():
    chain = [count.named(f"count{index}") for index in range(5000)]
    loop = Loop(count, until=lambda state: state.n == 20_000, max_iterations=20_000)
    async with Engine(None) as engine:
        assert (await run(engine, loop, *chain)).state.n == 25_000


async def test_nested_loops_resume_at_the_pair_where_they_stopped(store):
    calls, stuck = [], {(2, 1)}

    async def record(state, ctx: Context):
        calls.append(pair := (ctx.loop.outer.index, ctx.loop.index))
        await until(lambda: pair not in stuck)
        state.out.append(pair)

    flow = Flow("flow", Box, Loop(Loop(record, over="log"), over="items"))
    async with Engine(store) as engine:
        await engine.start(flow, Box(items=[0, 1, 2], log=["a", "b"]), id="run")
        await until(lambda: (2, 1) in calls)
    stuck.clear()
    async with Engine(store, flows=[flow]) as engine:
        done = await engine.resume("run")
    pairs = [(customer, order) for customer in range(3) for order in range(2)]
    assert (done.state.out, calls) == (pairs, [*pairs, (2, 1)])
