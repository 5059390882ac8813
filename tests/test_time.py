"""Back-off, deadlines and sleeps, which a restart neither resets nor skips."""

import asyncio
from datetime import timedelta
from itertools import pairwise

import pytest
from support import Box, say, until

from anabranch import (
    Engine,
    Flow,
    Group,
    Retry,
    RunError,
    Sleep,
    Split,
    Try,
    UsageError,
    Wait,
    node,
)

pytestmark = pytest.mark.stores

DAY = 86_400


def failing(times, clock, **options):
    async def down(box):
        times.append(clock.now())
        raise ConnectionError

    return node(down, **options)


async def hang(box):
    await asyncio.Event().wait()


async def pauses(engine, clock, retry):
    times = []
    handle = await engine.start(
        Flow("f", Box, failing(times, clock, retry=retry)), Box(), check=False
    )
    for _ in range(retry.tries - 1):
        await until(lambda: clock.pending)
        await clock.leap(clock.pending[0] - clock.now())
    assert (await handle).error.type == "ConnectionError"
    return [round(after - before, 3) for before, after in pairwise(times)]


async def reaches(engine, id, status):
    async with asyncio.timeout(20):
        while (run := await engine.get(id)).status != status:
            await asyncio.sleep(0.001)
    return run


@pytest.mark.parametrize(
    ("backoff", "expected"),
    [("constant", [2, 2, 2, 2]), ("linear", [2, 4, 6, 8]), ("exponential", [2, 4, 8, 10])],
)
async def test_pauses_follow_the_back_off(engine, clock, backoff, expected):
    assert await pauses(engine, clock, Retry(5, backoff=backoff, delay=2, max_delay=10)) == expected


async def test_decorrelated_pauses_vary_within_their_bounds(engine, clock):
    found = await pauses(engine, clock, Retry(9, backoff="decorrelated", delay=2, max_delay=1e6))
    assert len(set(found)) > 1
    assert all(2 <= pause <= 3 * before + 0.01 for before, pause in pairwise([2, *found]))


@pytest.mark.parametrize(("on", "tries"), [(OSError, 3), ((KeyError, ValueError), 1)])
async def test_only_the_named_classes_and_their_subclasses_are_retried(engine, clock, on, tries):
    times = []
    flow = Flow("f", Box, failing(times, clock, retry=Retry(3, on=on, backoff=0)))
    await engine.run(flow, Box(), check=False)
    assert len(times) == tries


@pytest.mark.parametrize("holder", ["node", "try"])
async def test_tries_and_back_off_are_kept_across_a_restart(store, clock, holder):
    times, retry, start = [], Retry(2, backoff=100), clock.now()
    down = failing(times, clock, retry=retry if holder == "node" else None)
    flow = Flow("f", Box, down if holder == "node" else Try(down, retry=retry))
    async with Engine(store, clock=clock) as engine:
        await engine.start(flow, Box(), id="r")
        await until(lambda: clock.pending)
    clock.advance(40)
    async with Engine(store, clock=clock, flows=[flow]) as engine:
        [handle] = await engine.recover()
        await clock.leap(60)
        assert (await handle).status == "failed"
    assert [round(time - start) for time in times] == [0, 100]


async def test_a_run_times_out(engine, clock):
    handle = await engine.start(Flow("f", Box, hang), Box(), timeout=timedelta(minutes=1))
    await clock.leap(60)
    with pytest.raises(RunError, match=r"timed out.*60 s") as raised:
        await handle
    assert raised.value.run.status == "timed_out"


@pytest.mark.parametrize(("holder", "status"), [("run", "timed_out"), ("try", "failed")])
async def test_a_deadline_is_kept_across_a_restart(store, clock, holder, status):
    flow = Flow("f", Box, Try(hang, timeout=100 if holder == "try" else None))
    async with Engine(store, clock=clock) as engine:
        await engine.start(flow, Box(), id="r", timeout=100 if holder == "run" else None)
        await until(lambda: clock.pending)
    clock.advance(40)
    async with Engine(store, clock=clock, flows=[flow]) as engine:
        [handle] = await engine.recover()
        await clock.leap(60)
        assert (await handle).status == status


@pytest.mark.parametrize("seconds", [1, DAY])
async def test_a_run_waits_through_a_sleep(engine, clock, seconds):
    handle = await engine.start(Flow("f", Box, [say("a"), Sleep(seconds), say("b")]), Box())
    result = asyncio.ensure_future(handle)
    await reaches(engine, handle.id, "parked")
    await clock.leap(seconds)
    run = await result
    assert run.state.log == ["a", "b"]
    assert [change.status for change in run.history][1:] == [
        "running",
        "parked",
        "running",
        "completed",
    ]


@pytest.mark.parametrize(
    "step", [Sleep(DAY), Wait("w", timeout=DAY).route({"timeout": []})], ids=["sleep", "wait"]
)
async def test_any_open_engine_with_the_flow_fires_a_timer_on_time(store, clock, step):
    times = []
    flow = Flow("f", Box, [step, node(lambda box: times.append(clock.now()), name="after")])
    start = clock.now()
    async with Engine(store, clock=clock) as engine:
        await engine.start(flow, Box(), id="r")
        await reaches(engine, "r", "parked")
    clock.advance(DAY - 1)
    async with (
        Engine(store, clock=clock, flows=[flow]) as one,
        Engine(store, clock=clock, flows=[flow]),
    ):
        assert await one.recover() == []
        clock.advance(1)
        await reaches(one, "r", "completed")
    assert times == [start + DAY]


async def test_a_timed_wait_fails_if_its_timeout_is_not_routed(durable, clock):
    run = await durable.run(Flow("f", Box, Wait("w", timeout=DAY)), Box())
    clock.advance(DAY)
    with pytest.raises(RunError, match='port "timeout" is not routed'):
        await durable.resume(run.id)


@pytest.mark.parametrize("holder", ["wait", "try", "run"])
async def test_an_answer_past_a_deadline_is_refused_before_the_timeout_is_stored(
    store, clock, holder
):
    limit = {holder: DAY}
    flow = Flow("f", Box, Try(Wait("w", timeout=limit.get("wait")), timeout=limit.get("try")))
    async with Engine(store, clock=clock, timers=False) as engine:
        run = await engine.run(flow, Box(), timeout=limit.get("run"))
        clock.advance(DAY)
        with pytest.raises(UsageError, match="timed out"):
            await engine.signal(run.id, "w")
        assert (await engine.get(run.id)).status == "parked"
        assert (await engine.resume(run.id, check=False)).error.type == "TimeoutError"


async def test_the_real_clock_ends_a_sleep_and_a_timeout(store):
    flow = Flow("f", Box, [Sleep(0.01), node(hang, timeout=0.01).route({"failed": say("late")})])
    async with Engine(store) as engine:
        assert (await engine.run(flow, Box())).state.log == ["late"]


async def test_a_splits_deadline_is_kept_across_a_restart(store, clock):
    flow = Flow("f", Box, Split({"slow": hang, "quick": say("a")}, timeout=100))
    async with Engine(store, clock=clock) as engine:
        await engine.start(flow, Box(), id="r")
        await until(lambda: clock.pending)
        [deadline] = set(clock.pending)
    clock.advance(40)
    async with Engine(store, clock=clock, flows=[flow]) as engine:
        [handle] = await engine.recover()
        await until(lambda: clock.pending)
        assert set(clock.pending) == {deadline}
        await clock.leap(60)
        assert (await handle).error.type == "TimeoutError"


async def test_clean_up_can_park_under_a_deadline_that_has_passed(durable, clock):
    body = Try(Sleep(3600), finally_=Wait("confirm", into="answer"))
    handle = await durable.start(
        Flow("f", Box, Group("g", body, timeout=60, on_error="continue")), Box()
    )
    result = asyncio.ensure_future(handle)
    await reaches(durable, handle.id, "parked")
    await clock.leap(60)
    run = await result
    assert [wait.name for wait in run.waits] == ["confirm"]
    run = await durable.signal(run.id, "confirm", "yes")
    assert (run.status, run.state.answer) == ("completed", "yes")
    assert len(run.history) < 12


@pytest.mark.parametrize("order", [("person", "timer"), ("timer", "person")])
async def test_an_overdue_sleep_wins_a_race_against_a_later_answer(store, clock, order):
    bodies = {"person": [Wait("w"), say("answered")], "timer": [Sleep(60), say("slept")]}
    flow = Flow("f", Box, Split({name: bodies[name] for name in order}, join="first"))
    async with Engine(store, clock=clock, timers=False) as engine:
        run = await engine.run(flow, Box())
        clock.advance(61)
        with pytest.raises(UsageError, match="too late"):
            await engine.signal(run.id, "w")
        assert (await engine.get(run.id)).state.log == ["slept"]
