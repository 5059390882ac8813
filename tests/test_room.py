"""A worker keeps to `max_runs` under a rush, and no limit, death or drain strands a run."""

import asyncio

import pytest
from support import Box, say, sql, until
from test_queues import Gates, statuses
from test_workers import second_half, worker

from anabranch import End, Engine, Flow, Queue, Retry, Sleep, Try, Wait, node
from anabranch.model.lifecycle import ENDS
from anabranch.stores.store import SqlStore


async def test_answers_that_come_at_once_do_not_overfill_a_worker(either_store):
    flow, ids = Flow("f", Box, [Wait("w"), (gates := Gates()).step]), "abcdef"
    async with worker(either_store, flow, max_runs=2) as engine:
        for id in ids:
            await engine.run(flow, Box(), id=id)
        await asyncio.gather(*(engine.signal(id, "w", block=False) for id in ids))
        await gates.hold(engine, *await first_two(engine))
        gates.open(*ids)
        await asyncio.gather(*map(engine.join, ids))
    assert gates.most == 2


async def first_two(engine):
    await until(lambda: len(engine._runs.live) >= 2)
    return list(engine._runs.live)[:2]


async def test_runs_that_start_during_a_claim_do_not_overfill_a_worker(either_store, monkeypatch):
    flow, claim = Flow("f", Box, (gates := Gates()).step), SqlStore._claim

    async def slowly(*arguments):
        monkeypatch.setattr(SqlStore, "_claim", claim)
        journals = await claim(*arguments)
        for id in "cd":
            await engine.start(flow, Box(), id=id)
        return journals

    async with Engine(either_store) as producer:
        for id in "ab":
            await producer.enqueue(flow, Box(), id=id)
    monkeypatch.setattr(SqlStore, "_claim", slowly)
    async with worker(either_store, flow, max_runs=2) as engine:
        await gates.hold(engine, "a", "b")
        gates.open(*"abcd")
        await asyncio.gather(*map(engine.join, "abcd"))
    assert gates.most == 2


@pytest.mark.parametrize("how", ["run", "enqueue", "sync", "queue"])
async def test_a_full_worker_takes_the_run_that_one_of_its_steps_waits_for(store, how):
    child = Flow("child", Box, say("child"), queue=Queue(1) if how == "queue" else None)

    async def wait(box):
        started = await engine.enqueue(child, Box()) if how == "enqueue" else engine.run(child, box)
        box.log = (await started).state.log

    def block(box):
        box.log = engine.sync.run(child, box).state.log

    parent = Flow("parent", Box, block if how == "sync" else wait)
    async with worker(store, parent, child, max_runs=1) as engine, asyncio.timeout(5):
        runs = await asyncio.gather(*(engine.run(parent, Box()) for _ in range(3)))
    assert [run.state.log for run in runs] == [["child"]] * 3


async def test_a_drain_waits_for_the_run_that_an_answer_is_about_to_claim(store, monkeypatch):
    flow, post, drains = Flow("f", Box, [Wait("w"), say("a")]), SqlStore._post, []

    async def drain():
        await engine.drain()
        return statuses(engine)

    async def overtaken(*arguments):
        drains.append(asyncio.create_task(drain()))
        return await post(*arguments)

    async with worker(store, flow) as engine:
        await engine.run(flow, Box(), id="r")
        monkeypatch.setattr(SqlStore, "_post", overtaken)
        await engine.signal("r", "w", bytes(2000))  # a blob is stored before the run is read
        assert await drains[0] == {"r": "completed"}


@pytest.mark.parametrize("queue", [Queue(1), Queue(key="n")], ids=["slot", "key"])
@pytest.mark.parametrize("owner", ["dead", ""], ids=["killed", "stopped"])
async def test_a_run_that_was_cut_off_goes_first_in_its_queue_with_no_worker(
    either_store, queue, owner
):
    flow = Flow("f", Box, (gates := Gates()).step, queue=queue)
    async with Engine(either_store) as first:
        await first.start(flow, Box(), id="old")
        await gates.hold(first, "old")
    sql(either_store, "UPDATE runs SET owner = nullif(?, ''), wake = NULL", owner)
    gates.open("old", "new")
    async with Engine(either_store) as engine, asyncio.timeout(5):
        await engine.run(flow, Box(), id="new")
    assert (gates.entered, gates.most) == (["old", "old", "new"], 1)


@pytest.mark.parametrize("queue", [Queue(1), Queue(key="n")], ids=["slot", "key"])
async def test_a_death_just_before_a_new_attempt_is_queued_holds_up_no_run(either_store, queue):
    flow = Flow("f", Box, say("a"), queue=queue)
    async with worker(either_store, flow) as engine, asyncio.timeout(5):
        await engine.run(flow, Box())
        sql(
            either_store, "UPDATE runs SET status = 'failed', owner = 'dead'"
        )  # as its claim left it
        assert (await engine.run(flow, Box())).status == "completed"


async def test_recovering_goes_by_priority(either_store):
    flow = Flow("f", Box, say("a"), queue=Queue(1, priority="n"))
    async with Engine(either_store, flows=[flow], timers=False) as engine:
        for n in (1, 3, 2):
            await engine.enqueue(flow, Box(n=n), id=str(n))
        assert [each.id for each in await engine.recover()] == ["3"]


async def test_a_draining_worker_cancels_a_pending_run_at_once(store):
    flow = Flow("f", Box, say("a"), queue=Queue(1))
    async with worker(store, flow) as engine:
        await engine.drain()
        await engine.start(flow, Box(), id="r")
        assert (await engine.cancel("r")).status == "cancelled"


@pytest.mark.parametrize("then", ["finally_", "undo", "back-off", "sleep", "wait", "hand-off"])
async def test_what_follows_a_drained_step_happens_once_elsewhere(store, clock, monkeypatch, then):
    calls, step = [], node((gates := Gates()).step, name="step")
    after = say("after", calls)
    body = {
        "finally_": Try(step, finally_=after),
        "undo": [say("before").undo(after), step],
        "back-off": [Try(step, retry=Retry(2, backoff="constant", delay=1)), after],
        "sleep": [step, Sleep(1), after],
        "wait": [step, Wait("w", timeout=1).route({"done": [], "timeout": after})],
        "hand-off": [step, End(start=Flow("next", Box, after))],
    }
    flow, fails = Flow("f", Box, body[then]), then in ("finally_", "undo", "back-off")
    async with worker(store, flow, clock=clock) as engine:
        await engine.start(flow, Box(data={"fails": fails}), id="r")
        await until(lambda: gates.entered)
        draining = await second_half(engine, monkeypatch)
        gates.open("r")
        await draining
        assert calls == []
    clock.advance(2)
    async with worker(store, flow, clock=clock) as heir:
        await until(lambda: calls and set(statuses(heir).values()) <= ENDS)
    assert (len(gates.entered), calls) == (1 + (then == "back-off"), ["after"])
