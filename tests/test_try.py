"""Try and Group: retries of a whole body, recovery and clean-up."""

import asyncio
from typing import Literal

import pytest
from support import Box, say, until

from anabranch import (
    Break,
    Context,
    End,
    Engine,
    Flow,
    Goto,
    Group,
    Loop,
    Retry,
    Try,
    Wait,
    node,
)


async def boom(box):
    box.log.append("trace")
    raise OSError("boom")


async def hang(box):
    box.log.append("trace")
    await asyncio.Event().wait()


async def worse(box):
    raise KeyError("worse")


async def test_each_try_starts_at_the_entry_and_catch_sees_the_last(engine):
    effects = []

    def catch(box, ctx: Context):
        box.log.append(f"caught {ctx.error.message} at {ctx.error.address[-1]}")

    step = Try([say("a", effects), boom], retry=Retry(3, backoff=0), catch=catch, finally_=say("f"))
    run = await engine.run(Flow("f", Box, [say("before"), step, say("after")]), Box())
    assert effects == ["a"] * 3
    assert run.state.log == ["before", "a", "caught boom at boom", "f", "after"]


async def test_a_fallback_writes_fresh_values(engine):
    flow = Flow("f", Box, [Try(boom, fallback={"log": ["fallback"], "n": 7}), say("after")])
    for _ in range(2):
        run = await engine.run(flow, Box())
        assert (run.state.log, run.state.n) == (["fallback", "after"], 7)


async def test_a_catch_can_pass_the_failure_on(engine):
    def rethrow(box, ctx: Context):
        raise ctx.error

    run = await engine.run(Flow("f", Box, Try(boom, catch=rethrow)), Box(), check=False)
    assert (run.error.type, str(run.error.address[-1]), run.error.cause) == (
        "OSError",
        "boom",
        None,
    )


@pytest.mark.parametrize("handler", ["catch", "finally_"])
async def test_a_handlers_own_failure_chains_the_original(engine, handler):
    run = await engine.run(Flow("f", Box, Try(boom, **{handler: worse})), Box(), check=False)
    assert (run.error.type, run.error.cause.type) == ("KeyError", "OSError")


@pytest.mark.parametrize(
    ("last", "status", "after"),
    [
        ([], "completed", ["rest", "skipped", "target"]),
        (boom, "failed", []),
        (End("early"), "completed", []),
        (Break(), "completed", ["skipped", "target"]),
        (Goto("target"), "completed", ["target"]),
    ],
    ids=["success", "failure", "end", "break", "goto"],
)
async def test_finally_runs_once_innermost_first_however_the_body_ends(engine, last, status, after):
    @node
    def pick(box) -> Literal["go", "stay"]:
        return "go"

    inner = Try(pick.route({"go": last, "stay": []}), finally_=say("inner"))
    loop = Loop([Try(inner, finally_=say("outer")), say("rest")], until=lambda box: True)
    run = await engine.run(
        Flow("f", Box, [loop, say("skipped"), say("target")]), Box(), check=False
    )
    assert (run.status, run.state.log) == (status, ["inner", "outer", *after])


async def test_the_timeout_is_for_each_try_and_cleans_up_inside(engine, clock):
    effects = []
    body = Try([say("a", effects), hang], finally_=say("clean", effects))
    step = Try(body, timeout=10, retry=Retry(2, backoff=0))
    handle = await engine.start(Flow("f", Box, step), Box(), check=False)
    for tries in (1, 2):
        await until(lambda: effects.count("a") == tries)  # noqa: B023
        await clock.leap(10)
    run = await handle
    assert (run.status, run.error.type) == ("failed", "TimeoutError")
    assert effects == ["a", "clean"] * 2


async def test_catch_never_sees_cancellation_but_finally_does(engine):
    effects = []
    inner = Try([say("a", effects), hang], catch=say("caught"), finally_=say("inner"))
    step = Try(inner, retry=Retry(3, backoff=0), fallback={"n": 1}, finally_=say("outer"))
    handle = await engine.start(Flow("f", Box, [step, say("after")]), Box())
    await until(lambda: effects)
    run = await engine.cancel(handle.id)
    assert (run.status, run.state.log, run.state.n) == ("cancelled", ["a", "inner", "outer"], 0)


@pytest.mark.parametrize("how", ["cancelled", "timed_out"])
async def test_finally_ignores_outer_cancellation_and_deadlines(engine, clock, how):
    entered, gate = asyncio.Event(), asyncio.Event()

    async def slow(box):
        entered.set()
        await gate.wait()

    flow = Flow("f", Box, [Try(say("a"), finally_=[slow, say("clean")]), say("after")])
    handle = await engine.start(flow, Box(), timeout=60, check=False)
    await entered.wait()
    if how == "cancelled":
        cancelling = asyncio.create_task(engine.cancel(handle.id))
        for _ in range(20):
            await engine.get(handle.id)
            await asyncio.sleep(0)
        gate.set()
        await cancelling
    else:
        await clock.leap(60)
        gate.set()
    run = await handle
    assert (run.status, run.state.log) == (how, ["a", "clean"])


async def test_a_group_can_contain_a_failure_or_a_timeout(engine, clock):
    flow = Flow("f", Box, [
        Group("one", [say("a"), boom, say("b")], on_error="continue"),
        Group("two", hang, timeout=3, on_error="continue"),
        say("after"),
    ])  # fmt: skip
    handle = await engine.start(flow, Box())
    await clock.leap(3)
    assert (await handle).state.log == ["a", "after"]


async def test_finally_survives_a_restart_and_still_knows_the_failure(store):
    effects, restarted = [], False

    async def clean(box, ctx: Context):
        effects.append(ctx.error.type)
        if not restarted:
            await asyncio.Event().wait()

    flow = Flow("f", Box, Try([say("a", effects), boom], finally_=[say("first", effects), clean]))
    async with Engine(store) as engine:
        await engine.start(flow, Box(), id="r")
        await until(lambda: "OSError" in effects)
    restarted = True
    async with Engine(store, flows=[flow]) as engine:
        run = await engine.resume("r", check=False)
    assert effects == ["a", "first", "OSError", "OSError"]
    assert (run.status, run.attempt, run.error.message) == ("failed", 1, "boom")


async def test_a_wait_in_finally_holds_the_failure_until_it_is_answered(durable):
    run = await durable.run(Flow("f", Box, Try(boom, finally_=Wait("ack", into="answer"))), Box())
    run = await durable.signal(run.id, "ack", "seen", check=False)
    assert (run.status, run.error.type, run.state.answer) == ("failed", "OSError", "seen")


@pytest.mark.parametrize("cancelled_in", ["body", "finally"])
async def test_a_wait_in_finally_can_be_answered_after_cancellation(durable, cancelled_in):
    flow = Flow("f", Box, [Try(Wait("work"), finally_=Wait("ack", into="answer")), say("after")])
    run = await durable.run(flow, Box())
    if cancelled_in == "finally":
        await durable.signal(run.id, "work")
    async with asyncio.timeout(20):
        run = await durable.cancel(run.id)
    assert (run.status, [wait.name for wait in run.waits]) == ("parked", ["ack"])
    run = await durable.signal(run.id, "ack", "seen", check=False)
    assert (run.status, run.state.answer, run.state.log) == ("cancelled", "seen", [])


@pytest.mark.parametrize("recovery", [{"fallback": {"n": 1}}, {"catch": say("caught")}])
async def test_a_clean_up_that_fails_during_a_cancellation_is_not_recovered(engine, recovery):
    started = asyncio.Event()

    async def stall(box):
        started.set()
        await asyncio.Event().wait()

    flow = Flow("f", Box, Try(Try(stall, finally_=boom), name="outer", **recovery))
    handle = await engine.start(flow, Box())
    await started.wait()
    run = await engine.cancel(handle.id)
    assert (run.status, run.state) == ("cancelled", Box())
    assert str(run.error.address).endswith("boom")
