"""`pre` and `post`, around each attempt."""

import asyncio

import pytest
from support import Box, say, until

from anabranch import Context, Engine, Flow, Wait


async def boom(box):
    raise OSError("boom")


async def hang(box):
    await asyncio.Event().wait()


async def test_phases_surround_the_flow(engine):
    run = await engine.run(Flow("f", Box, say("a"), pre=[say("pre")], post=[say("post")]), Box())
    assert run.state.log == ["pre", "a", "post"]


async def test_a_failed_pre_skips_the_flow_but_not_post(engine):
    def post(box, ctx: Context):
        box.log.append(ctx.error.message)

    run = await engine.run(Flow("f", Box, say("a"), pre=[boom], post=[post]), Box(), check=False)
    assert (run.status, run.state.log) == ("failed", ["boom"])


async def test_a_failed_post_fails_the_run_and_chains_the_original(engine):
    def post(box):
        raise KeyError

    run = await engine.run(Flow("f", Box, boom, post=[post]), Box(), check=False)
    assert (run.status, run.error.type, run.error.cause.type) == ("failed", "KeyError", "OSError")


@pytest.mark.parametrize("how", ["cancelled", "timed_out"])
async def test_post_runs_after_cancellation_and_timeout(engine, clock, how):
    effects = []
    flow = Flow("f", Box, [say("a", effects), hang], post=[say("post")])
    handle = await engine.start(flow, Box(), timeout=9, check=False)
    await until(lambda: effects)
    await (engine.cancel(handle.id) if how == "cancelled" else clock.leap(9))
    run = await handle
    assert (run.status, run.state.log) == (how, ["a", "post"])


async def test_phases_run_for_each_attempt_but_not_for_each_parking(durable):
    failures = [OSError()]

    def flaky(box):
        if failures:
            raise failures.pop()

    flow = Flow("f", Box, [say("a"), Wait("w"), flaky], pre=[say("pre")], post=[say("post")])
    run = await durable.run(flow, Box())
    assert run.state.log == ["pre", "a"]
    await durable.signal(run.id, "w", check=False)
    assert (await durable.resume(run.id)).state.log == ["pre", "a", "post", "pre", "post"]


async def test_post_survives_a_restart(store):
    effects, gate = [], asyncio.Event()

    async def slow(box):
        effects.append("slow")
        await gate.wait()

    flow = Flow(
        "f", Box, say("a", effects), pre=[say("pre", effects)], post=[say("p", effects), slow]
    )
    async with Engine(store) as engine:
        await engine.start(flow, Box(), id="r")
        await until(lambda: "slow" in effects)
    gate.set()
    async with Engine(store, flows=[flow]) as engine:
        assert (await engine.resume("r")).status == "completed"
    assert effects == ["pre", "a", "p", "slow", "slow"]
