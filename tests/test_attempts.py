"""New attempts, the same id again, and recovery."""

import asyncio
from dataclasses import dataclass, field, make_dataclass
from uuid import UUID, uuid4

import pytest
from support import Box, say, until

from anabranch import Context, Engine, Flow, Retry, Split, Try, UsageError, Wait, node


def flaky(failures, effects, name="flaky", **options):
    async def function(box):
        effects.append(name)
        if effects.count(name) <= failures:
            raise OSError
        box.log.append(name)

    return node(function, name=name, **options)


async def test_a_new_attempt_renews_retries_and_redoes_only_what_failed(durable):
    effects = []
    handled = Try(flaky(9, effects, "handled"), fallback={})
    flow = Flow(
        "f", Box, [say("a", effects), handled, flaky(3, effects, retry=Retry(2, backoff=0))]
    )
    run = await durable.run(flow, Box(), check=False)
    run = await durable.resume(run.id)
    assert effects == ["a", "handled", *["flaky"] * 4]
    assert (run.attempt, run.error, run.state.log) == (2, None, ["a", "flaky"])
    assert [(change.attempt, change.status) for change in run.history][2:] == [
        (1, "failed"), (2, "pending"), (2, "running"), (2, "completed"),
    ]  # fmt: skip


@pytest.mark.parametrize("how", ["cancelled", "timed_out"])
async def test_a_new_attempt_clears_cancellation_and_renews_the_deadline(store, clock, how):
    async with Engine(store, clock=clock, timers=False) as engine:
        run = await engine.run(Flow("f", Box, [say("a"), Wait("w"), say("b")]), Box(), timeout=60)
        clock.advance(60 if how == "timed_out" else 30)
        ending = engine.cancel(run.id) if how == "cancelled" else engine.resume(run.id, check=False)
        assert (await ending).status == how
        assert (await engine.resume(run.id)).status == "parked"
        clock.advance(59)
        assert (await engine.signal(run.id, "w")).state.log == ["a", "b"]


async def test_a_try_whose_finally_ran_starts_again_with_new_keys(durable):
    keys = []

    def book(box, ctx: Context):
        keys.append(ctx.key)
        box.log.append("book")

    flow = Flow("f", Box, Try([book, flaky(1, [])], finally_=say("clean")))
    run = await durable.run(flow, Box(), check=False)
    assert (await durable.resume(run.id)).state.log == ["book", "flaky", "clean"]
    assert len(set(keys)) == 2


async def test_a_finally_that_failed_after_a_good_body_is_all_that_is_redone(durable):
    effects = []
    run = await durable.run(
        Flow("f", Box, Try(say("a", effects), finally_=flaky(1, effects))), Box(), check=False
    )
    await durable.resume(run.id)
    assert effects == ["a", "flaky", "flaky"]


async def test_a_catch_that_failed_by_itself_carries_on_where_it_stood(durable):
    effects = []
    catch = [say("refund", effects), flaky(1, effects, "notify")]
    flow = Flow("f", Box, Try([say("a", effects), flaky(1, effects)], catch=catch))
    run = await durable.run(flow, Box(), check=False)
    run = await durable.resume(run.id)
    assert effects == ["a", "flaky", "refund", "notify", "notify"]
    assert run.state.log == ["a", "refund", "notify"]


@pytest.mark.parametrize("translated", [False, True])
async def test_a_failure_that_a_catch_passed_on_redoes_the_bodys_failed_step(durable, translated):
    effects = []

    def pass_on(box, ctx):
        if translated:
            raise RuntimeError("not booked") from ctx.error
        raise ctx.error

    flow = Flow("f", Box, Try([say("a", effects), flaky(1, effects)], catch=pass_on))
    run = await durable.run(flow, Box(), check=False)
    assert run.error.type == ("RuntimeError" if translated else "OSError")
    assert (await durable.resume(run.id)).state.log == ["a", "flaky"]
    assert effects == ["a", "flaky", "flaky"]


async def test_retry_tells_apart_exception_classes_that_share_a_name(engine):
    effects = []
    namesake = type("OSError", (Exception,), {})
    flow = Flow("f", Box, flaky(1, effects, retry=Retry(on=namesake, delay=0)))
    assert (await engine.run(flow, Box(), check=False)).status == "failed"
    assert effects == ["flaky"]


async def test_two_engines_that_resume_at_once_share_one_attempt(durable, store):
    effects = []
    flow = Flow("f", Box, flaky(1, effects))
    run = await durable.run(flow, Box(), check=False)
    async with Engine(store, flows=[flow]) as other:
        runs = await asyncio.gather(*(each.resume(run.id) for each in (durable, other, durable)))
    assert ([run.attempt for run in runs], len(effects)) == ([2, 2, 2], 2)


async def test_the_same_id_joins_and_another_flow_or_input_is_refused(engine):
    effects, gate = [], asyncio.Event()

    async def hold(box):
        await gate.wait()

    flow = Flow("f", Box, [say("a", effects), hold])
    handles = await asyncio.gather(*(engine.start(flow, Box(), id="r") for _ in range(3)))
    with pytest.raises(UsageError, match="another input"):
        await engine.start(flow, Box(n=1), id="r")
    with pytest.raises(UsageError, match="another flow"):
        await engine.start(Flow("g", Box, hold), Box(), id="r")
    gate.set()
    assert [(await handle).state.log for handle in handles] == [["a"]] * 3
    assert effects == ["a"]


async def test_engines_that_start_one_id_at_once_run_it_once(durable, store):
    effects = []
    flow = Flow("f", Box, Split({"a": say("a", effects), "b": say("b", effects)}))
    async with Engine(store) as other:
        runs = await asyncio.gather(
            *(each.run(flow, Box(), id="r") for each in (durable, other) * 2)
        )
    assert [run.state.log for run in runs] == [["a", "b"]] * 4
    assert sorted(effects) == ["a", "b"]


async def test_the_same_id_resumes_a_failed_run_and_returns_a_completed_one(durable):
    effects = []
    flow = Flow("f", Box, flaky(1, effects))
    runs = [await durable.run(flow, Box(), id="r", check=False) for _ in range(3)]
    assert [(run.status, run.attempt) for run in runs] == [("failed", 1), *[("completed", 2)] * 2]
    assert len(effects) == 2


async def test_recovery_carries_on_unfinished_runs_and_touches_no_other(store):
    effects, gate = [], asyncio.Event()

    async def hold(box):
        effects.append(box.answer)
        if box.answer == "failed":
            raise OSError
        if box.answer in ("running", "queued"):
            await gate.wait()

    flow, asks = Flow("f", Box, hold), Flow("asks", Box, Wait("w"))
    async with Engine(store) as engine:
        for id in ("completed", "failed"):
            await engine.run(flow, Box(answer=id), id=id, check=False)
        await engine.run(asks, Box(), id="parked")
        await engine.start(flow, Box(answer="running"), id="running")
        await until(lambda: "running" in effects)
        await engine.start(flow, Box(answer="queued"), id="queued")
    gate.set()
    effects.clear()
    async with Engine(store, flows=[flow, asks]) as engine:
        await asyncio.gather(*await engine.recover())
        statuses = [run.status for run in await engine.runs()][::-1]
    assert statuses == ["completed", "failed", "parked", "completed", "completed"]
    assert sorted(effects) == ["queued", "running"]  # they run at once


async def test_recovery_never_adopts_a_live_run(durable, store):
    effects, gate = [], asyncio.Event()

    async def hold(box):
        effects.append("hold")
        await gate.wait()

    flow = Flow("f", Box, hold)
    async with Engine(store, flows=[flow]) as other:
        starting = asyncio.create_task(durable.run(flow, Box()))
        while not effects:
            assert await durable.recover() == await other.recover() == []
            await asyncio.sleep(0)
        assert await durable.recover() == await other.recover() == []
        gate.set()
        await starting
    assert effects == ["hold"]


@pytest.mark.parametrize("turns", range(1, 8))
async def test_a_caller_that_gives_up_on_a_resume_does_not_strand_the_run(durable, turns):
    run = await durable.run(Flow("f", Box, flaky(1, [])), Box(), check=False)
    resuming = asyncio.create_task(durable.resume(run.id))
    for _ in range(turns):
        await asyncio.sleep(0)
    resuming.cancel()
    await asyncio.wait([resuming])
    async with asyncio.timeout(20):
        assert (await durable.resume(run.id)).status == "completed"


async def test_resuming_without_the_flow_says_which_is_needed(store):
    async with Engine(store) as engine:
        await engine.run(Flow("f", Box, flaky(1, [])), Box(), id="r", check=False)
    async with Engine(store) as engine:
        with pytest.raises(UsageError, match=r"needs the flow 'f'.*test_attempts"):
            await engine.resume("r")


async def test_a_run_goes_on_with_a_changed_flow_that_still_has_its_position(store):
    async with Engine(store) as engine:
        await engine.run(Flow("f", Box, [say("a"), Wait("w"), say("b")]), Box(), id="r")
    changed = Flow("f", Box, [say("new"), say("a"), Wait("w"), say("c")])
    async with Engine(store, flows=[changed]) as engine:
        assert (await engine.signal("r", "w")).state.log == ["a", "c"]


async def test_a_flow_that_has_lost_the_runs_position_is_refused_before_anything_runs(store):
    effects = []
    flow = Flow("f", Box, [say("a"), flaky(1, effects), say("b")])
    async with Engine(store) as engine:
        assert (await engine.run(flow, Box(), id="r", check=False)).status == "failed"
    effects.append("changed")
    changed = Flow("f", Box, [say("a", effects), say("b", effects)], pre=[say("pre", effects)])
    async with Engine(store, flows=[changed]) as engine:
        with pytest.raises(UsageError, match="'flaky', which the flow no longer has"):
            await engine.resume("r")
        assert ((await engine.get("r")).attempt, effects[-1]) == (1, "changed")
    async with Engine(store, flows=[flow]) as engine:
        assert (await engine.resume("r")).status == "completed"


async def test_a_flow_whose_state_no_longer_loads_is_refused_before_anything_runs(store):
    effects = []

    def version(field):
        state = make_dataclass("Order", [(field, int)])
        return Flow(
            "f", state, node(lambda order: effects.append(field) or "astray", name="a")
        ), state

    (old, Old), (new, _) = version("total"), version("amount")
    async with Engine(store) as engine:
        assert (await engine.run(old, Old(1), id="r", check=False)).status == "failed"
    async with Engine(store, flows=[new]) as engine:
        with pytest.raises(UsageError, match="its state no longer loads"):
            await engine.resume("r")
    assert effects == ["total"]


async def test_the_same_input_joins_though_a_default_differs_each_time(durable):
    @dataclass
    class Ticket:
        text: str
        serial: UUID = field(default_factory=uuid4)

    flow = Flow("f", Ticket, Wait("w"))
    first = await durable.run(flow, {"text": "hi"}, id="r")
    assert (await durable.run(flow, {"text": "hi"}, id="r")).state == first.state
    for other in ({"text": "ho"}, {"text": "hi", "serial": uuid4()}):
        with pytest.raises(UsageError, match="another input"):
            await durable.run(flow, other, id="r")


async def test_a_start_that_comes_while_its_run_is_failing_joins_it(durable):
    again, over = [], asyncio.Event()

    async def beside(box):
        await over.wait()

    async def boom(box):
        if not again:
            again.append(asyncio.create_task(durable.run(flow, Box(), id="r", check=False)))
        raise OSError

    flow = Flow("f", Box, boom)
    # A lone run would store its end before the other call had a turn.
    other = await durable.start(Flow("other", Box, beside), Box())
    await durable.run(flow, Box(), id="r", check=False)
    assert (await again[0]).attempt == 1
    over.set()
    await other
