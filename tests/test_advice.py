"""What an exception can tell a Retry, and what a try can ask of its context."""

import asyncio
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest
from support import Box, until

from anabranch import Context, Engine, Flow, Retry, Scatter, Try, Wait, node

RETRY = Retry(tries=3, backoff=7, max_delay=50)


class Busy(Exception):
    def __init__(self, **advice):
        vars(self).update(advice)


def placements(function):
    return {
        "node": node(function, retry=RETRY),
        "try": Try(node(function), retry=RETRY),
        "scatter of a function": Scatter("items", function, retry=RETRY),
        "scatter of a node": Scatter("items", node(function), item="n", retry=RETRY),
    }


PLACES = list(placements(print))


@pytest.mark.parametrize("place", PLACES)
async def test_retry_after_sets_the_pause_and_tries_counts(engine, clock, place):
    tries, start = [], clock.now()

    async def work(_, ctx: Context):
        tries.append((ctx.tries, round(clock.now() - start)))
        if ctx.tries < 3:
            raise Busy(retry_after=[20, 10**400][ctx.tries - 1])

    handle = await engine.start(Flow("f", Box, [placements(work)[place]]), Box(items=[1]))
    await clock.leap(20)
    await clock.leap(50)
    await handle
    assert tries == [(1, 0), (2, 20), (3, 70)]


@pytest.mark.parametrize(
    ("asked", "pause"),
    [(timedelta(seconds=3), 3), ("soon", 7), (-1, 7), (float("nan"), 7), (None, 7)],
)
async def test_a_retry_after_that_is_no_duration_is_ignored(durable, clock, asked, pause):
    async def work(_, ctx: Context):
        if ctx.tries == 1:
            raise Busy(retry_after=asked)

    handle = await durable.start(Flow("f", Box, [node(work, retry=RETRY)]), Box())
    await clock.leap(pause)
    assert (await handle).status == "completed"


@pytest.mark.parametrize("place", PLACES)
async def test_what_is_not_retryable_is_tried_once(engine, place):
    tries = []

    async def work(_, ctx: Context):
        tries.append(ctx.tries)
        raise Busy(retryable=False)

    run = await engine.run(Flow("f", Box, [placements(work)[place]]), Box(items=[1]), check=False)
    assert (run.error.type, tries) == ("Busy", [1])


async def test_not_being_retryable_is_stored_with_the_failure(store):
    tries = []

    async def work(_, ctx: Context):
        tries.append(ctx.tries)
        raise Busy(retryable=False)

    inner = Try(node(work), finally_=Wait("go"))
    flow = Flow("f", Box, [Try(inner, retry=Retry(3, delay=0), name="outer")])
    async with Engine(store) as engine:
        run = await engine.run(flow, Box())
    async with Engine(store, flows=[flow]) as engine:
        run = await engine.signal(run.id, "go", check=False)
    assert (run.status, tries) == ("failed", [1])


async def test_a_shared_value_is_entered_once_and_closed_with_the_engine():
    log = []

    @asynccontextmanager
    async def pool():
        log.append("open")
        task = asyncio.current_task()
        await asyncio.sleep(0)
        yield len(log)
        log.append("close" if task is asyncio.current_task() else "close on another task")

    async def use(_, ctx: Context):
        return await ctx.shared(pool)

    flow = Flow("f", Box, [Scatter("items", use, into="out")])
    async with Engine(None) as engine:
        for _ in range(2):
            assert (await engine.run(flow, Box(items=[1, 2, 3]))).state.out == [1, 1, 1]
        assert log == ["open"]
    assert log == ["open", "close"]


async def test_a_shared_value_that_failed_to_open_is_tried_again(engine):
    problems = [OSError("not yet")]

    @asynccontextmanager
    async def pool():
        if problems:
            raise problems.pop()
        yield "pool"

    @node(retry=Retry(2, delay=0))
    async def use(box, ctx: Context):
        box.log += [await ctx.shared(pool), str(ctx.tries)]

    assert (await engine.run(Flow("f", Box, [use]), Box())).state.log == ["pool", "2"]


async def test_cancelling_the_first_to_ask_leaves_a_shared_value_to_the_others(engine):
    opening, ready = [], asyncio.Event()

    @asynccontextmanager
    async def pool():
        opening.append(True)
        await ready.wait()
        yield "pool"

    @node
    async def use(box, ctx: Context):
        box.answer = await ctx.shared(pool)

    flow = Flow("f", Box, [use])
    first = await engine.start(flow, Box(), check=False)
    await until(lambda: opening)
    assert (await engine.cancel(first.id)).status == "cancelled"
    ready.set()
    assert ((await engine.run(flow, Box())).state.answer, opening) == ("pool", [True])
