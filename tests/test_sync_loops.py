"""With no journal, a loop of sync nodes goes to a thread whole, and nothing else shows it."""

import asyncio
import sys
import threading
from contextvars import ContextVar
from typing import Literal

import pytest
from support import Box, until

from anabranch import Break, Continue, End, Engine, Flow, Goto, Loop, Retry, Scatter, Try, node
from anabranch.runtime.threads import Threads


@node
def count(state):
    state.n += 1


@node
def collect(state):
    state.out.append(state.data["item"])


@node
def is_two(state) -> Literal["yes", "no"]:
    return "yes" if state.data["item"] == 2 else "no"


@node
def divide(state):
    state.n = 2 // (2 - state.data["item"])


@node
def misspell(state):
    state.count = 1


@node
def drain(state):
    next(iter([]))


async def later(state, port=None):
    await asyncio.sleep(0)
    state.out.append(6 // state.data["item"])
    return port


def each(body, **options):
    return Loop(body, over="items", item="data.item", **options)


def twice(body, **options):
    return Loop(body, until=lambda state, ctx: ctx.loop.index == 1, name="twice", **options)


last = count.named("last")
SHAPES = {
    "batches": [each(collect, batch=2)],
    "skip": [each(collect, skip=lambda state: state.data["item"] == 2)],
    "until": [each(collect, until=lambda state: state.data["item"] == 2), last],
    "outer pass": [twice(each(collect, skip=lambda state, ctx: ctx.loop.outer.first))],
    "break": [twice(each([is_two.route({"yes": Break(), "no": []}), collect]))],
    "continue": [each([is_two.route({"yes": Continue(), "no": []}), collect])],
    "end": [twice(each([is_two.route({"yes": End("two"), "no": []}), collect])), last],
    "goto": [each([is_two.route({"yes": Goto(last), "no": []}), collect]), count, last],
    "exhausted": [twice(Loop(count, max_iterations=3))],
    "routed exhausted": [Loop(count, max_iterations=3).route({"exhausted": last})],
    "failing node": [twice(each(divide))],
    "failing condition": [twice(each(collect, until=lambda state: 1 / 0))],
    "no list": [twice(Loop(count, over="data.missing"))],
    "misspelt field": [twice(each(misspell))],
    "StopIteration": [twice(each(drain))],
    "awaitable": [twice(each([node(lambda state: later(state), name="later"), count]))],
    "awaitable's port": [each(node(lambda state: later(state, "odd"), name="later"))],
    "failing awaitable": [each([divide, node(lambda state: later(Box()), name="later")])],
}


@pytest.mark.parametrize("shape", SHAPES)
async def test_it_ends_as_when_it_is_walked_step_by_step(shape):
    def seen(run):
        error = run.error and (run.error.type, run.error.message, run.error.address)
        return run.status, run.outcome, error, vars(run.state)

    flow, box = Flow("flow", Box, SHAPES[shape]), Box(items=[1, 2, 3])
    async with Engine(None) as engine:
        watched = await engine.start(flow, box, check=False)  # its events need every step
        assert seen(await engine.run(flow, box, check=False)) == seen(await watched)


async def test_loops_and_the_nodes_around_them_share_one_trip(monkeypatch):
    trips, run, threads = [], Threads.run, set()
    monkeypatch.setattr(Threads, "run", lambda *a, **k: trips.append(1) or run(*a, **k))
    where = node(lambda state: threads.add(threading.current_thread()), name="where")
    async with Engine(None) as engine:
        flow = Flow("flow", Box, [count, twice(each([collect, where])), last])
        done = await engine.run(flow, Box(items=[1, 2, 3]))
    assert (done.state.n, done.state.out, len(trips)) == (2, [1, 2, 3] * 2, 1)
    assert [(each.name, each.daemon) for each in threads] == [("anabranch", True)]


async def test_nothing_is_called_after_the_node_that_a_cancellation_abandons():
    calls, release = [], threading.Event()

    def block(state):
        calls.append(threading.current_thread())
        release.wait(20)

    flow = Flow("flow", Box, [twice(Loop(block, until=calls.append))])
    async with Engine(None) as engine:
        running = asyncio.create_task(engine.run(flow, Box(), id="a", check=False))
        await until(lambda: calls)
        await engine.cancel("a")
        assert (await running).status == "cancelled"
    release.set()
    calls[0].join(20)
    assert len(calls) == 1


async def test_a_busy_loop_that_times_out_leaves_the_next_try_alone(clock):
    passes, interval = [], sys.getswitchinterval()

    def spin(state):
        state.n += 1
        passes.append(1)

    async def enter(state, ctx):
        state.out.append((ctx.tries, state.n))

    endless = Loop(Loop(spin, until=lambda state: True), max_iterations=10**7, name="endless")
    only_once = Loop(endless, skip=lambda state: state.out[0][0] == 20, over="items", name="once")
    retry = Retry(tries=20, backoff=0)
    flow = Flow("flow", Box, [Try([enter, only_once], timeout=1, retry=retry)])
    sys.setswitchinterval(1e-5)
    try:
        async with Engine(None, clock=clock) as engine:
            running = asyncio.create_task(engine.run(flow, Box(items=[1])))
            while not running.done():
                passes.clear()
                await until(lambda: len(passes) > 20 or running.done())
                clock.advance(1)
            assert (running.result().state.out, running.result().state.n) == ([(20, 0)], 0)
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("shape", ["loop", "row", "scatter"])
async def test_a_context_variable_does_not_reach_the_next_sync_call(engine, shape):
    variable, seen = ContextVar("variable", default="unset"), []

    def look(_):
        seen.append(variable.get())
        variable.set("set")

    steps = {
        "loop": Loop(look, over="items"),
        "row": [node(look, name=name) for name in "abc"],
        "scatter": Scatter("items", look, concurrency=1),
    }
    await engine.run(Flow("f", dict, steps[shape]), {"items": [1, 2, 3]})
    assert seen == ["unset"] * 3


async def test_a_condition_that_gives_something_to_await_is_refused(engine):
    loop = Loop(node(lambda state: None, name="idle"), until=lambda state: asyncio.sleep(0, False))
    run = await engine.run(Flow("f", dict, loop), {}, check=False)
    assert "Make it an `async def`" in run.error.message
