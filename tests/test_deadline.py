"""A limit for a whole scatter."""

import asyncio
import threading

import pytest
from support import Box, say, until

from anabranch import Context, Engine, Flow, Retry, Scatter, Sleep, Try, UsageError, Wait, node


def scatter(body, **options):
    options = {"into": "out", "on_error": "continue", "errors": "data.late", **options}
    return Flow("f", Box, [Scatter("items", body, **{"deadline": 30, **options})])


def late(run):
    errors = run.state.data["late"]
    assert {each["failure"]["type"] for each in errors} <= {"TimeoutError"}
    return {each["index"]: each["failure"]["message"].split()[-1] for each in errors}


@pytest.mark.parametrize("options", [{}, {"retry": Retry(3)}], ids=["plain", "retried"])
async def test_finished_results_are_kept_and_the_rest_time_out(engine, clock, options):
    begun = []

    async def work(n):
        begun.append(n)
        if n in (1, 3):
            await asyncio.Event().wait()
        return n

    handle = await engine.start(scatter(work, concurrency=2, **options), Box(items=list(range(6))))
    await until(lambda: 3 in begun)
    assert len(clock.pending) == 1
    await clock.leap(30)
    run = await handle
    assert (run.state.out, sorted(begun)) == ([0, 2], [0, 1, 2, 3])
    assert late(run) == {1: "ended", 3: "ended", 4: "began", 5: "began"}


async def test_a_thread_is_abandoned_and_what_it_finished_is_kept(engine, clock):
    stuck, go = threading.Event(), threading.Event()

    def work(n):
        if n == 2:
            stuck.set()
            go.wait(60)
        return n

    handle = await engine.start(scatter(work, concurrency=1), Box(items=[0, 1, 2, 3]))
    await until(stuck.is_set)
    await clock.leap(30)
    run = await handle
    go.set()
    assert (run.state.out, late(run)) == ([0, 1], {2: "ended", 3: "began"})


async def test_a_scatter_that_ends_in_time_leaves_no_timer(durable, clock):
    flow = Flow("f", Box, [Scatter("items", str, into="out", deadline="{{ state.n }}"), Wait("go")])
    run = await durable.run(flow, Box(items=[1], n=5))
    assert (run.state.out, durable.store.run(run.id).wake) == (["1"], None)


async def test_a_deadline_that_is_no_duration_is_refused(engine):
    run = await engine.run(scatter(str, deadline="{{ state.n }}"), Box(items=[1]), check=False)
    assert "more than zero seconds, not 0" in run.error.message


async def test_it_cuts_a_back_off_short(engine, clock):
    async def work(n):
        raise OSError

    handle = await engine.start(scatter(work, retry=Retry(3, delay=50)), Box(items=[0]))
    await until(lambda: len(clock.pending) == 2)
    await clock.leap(30)
    assert late(await handle) == {0: "ended"}


async def test_without_continue_it_fails_and_a_new_attempt_has_a_new_deadline(durable, clock):
    begun = []

    async def work(n):
        begun.append(n)
        if begun == [0, 1]:
            await asyncio.Event().wait()
        return n

    flow = scatter(work, concurrency=1, on_error="fail", errors=None)
    handle = await durable.start(flow, Box(items=[0, 1, 2]), check=False)
    await until(lambda: 1 in begun)
    await clock.leap(30)
    assert (await handle).error.type == "TimeoutError"
    assert ((await durable.resume(handle.id)).state.out, begun) == ([0, 1, 2], [0, 1, 1, 2])


async def test_a_restart_neither_resets_it_nor_calls_anything_after_it(store, clock):
    begun = []

    async def work(n, ctx: Context):
        begun.append(n)
        if n:
            await asyncio.Event().wait()
        return n

    flow = scatter(work, concurrency=1)
    async with Engine(store, clock=clock) as engine:
        await engine.start(flow, Box(items=[0, 1, 2]), id="r")
        await until(lambda: 1 in begun)
    clock.advance(20)
    async with Engine(store, clock=clock, flows=[flow], timers=False) as engine:
        await engine.resume("r", block=False)
        await until(lambda: len(begun) == 3)
    clock.advance(11)
    async with Engine(store, clock=clock, flows=[flow], timers=False) as engine:
        run = await engine.resume("r")
    assert (run.state.out, list(late(run)), begun) == ([0], [1, 2], [0, 1, 1])


async def test_parked_items_are_closed_and_clean_up_even_across_restarts(store, clock):
    effects = []
    body = [
        say("book", effects).undo(say("unbook", effects)),
        Try(Wait("ask", key="n"), finally_=[Sleep(100), say("clean", effects)]),
    ]
    flow = scatter(body)
    async with Engine(store, clock=clock) as engine:
        run = await engine.run(flow, Box(items=[Box(n=0), Box(n=1)]), id="r")
        assert len(run.waits) == 2
    clock.advance(31)
    async with Engine(store, clock=clock, flows=[flow], timers=False) as engine:
        with pytest.raises(UsageError):
            await engine.signal("r", "1")
        await engine.resume("r", block=False)
        await until(lambda: engine.store.run("r").wake == clock.now() + 100)
    clock.advance(101)
    async with Engine(store, clock=clock, flows=[flow], timers=False) as engine:
        run = await engine.resume("r")
    assert (late(run), run.waits) == ({0: "ended", 1: "ended"}, [])
    assert sorted(effects) == ["book", "book", "clean", "clean", "unbook", "unbook"]


async def test_an_open_engine_fires_it_for_a_parked_run(durable, clock):
    run = await durable.run(scatter([Wait("ask", key="n")]), Box(items=[Box(n=0), Box(n=1)]))
    await durable.signal(run.id, "0")
    assert durable.store.run(run.id).wake == clock.now() + 30
    clock.advance(31)
    run = await durable.join(run.id)
    assert ([each.n for each in run.state.out], late(run)) == ([0], {1: "ended"})


async def test_a_once_node_that_it_cuts_off_asks(durable, clock):
    begun = []

    @node(once=True)
    async def pay(box):
        begun.append(box.n)
        await asyncio.Event().wait()

    handle = await durable.start(scatter(pay, concurrency=1), Box(items=[Box(n=0), Box(n=1)]))
    await until(lambda: begun)
    await clock.leap(30)
    assert [wait.name for wait in (await handle).waits] == ["pay"]
    run = await durable.signal(handle.id, "pay", "done")
    assert ([each.n for each in run.state.out], late(run), begun) == ([0], {1: "began"}, [0])


async def test_a_cancellation_is_no_timeout(engine, clock):
    begun = []

    async def work(n):
        begun.append(n)
        await asyncio.Event().wait()

    handle = await engine.start(scatter(work), Box(items=[0]), check=False)
    await until(lambda: begun)
    run = await engine.cancel(handle.id)
    assert (run.status, run.state.data, clock.pending) == ("cancelled", {}, [])
