"""Pushes as a source, and one flow streaming into another."""

import asyncio
import itertools
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
from streaming import double, eager_fixture, failing_commit  # noqa: F401

from anabranch import Engine, Flow, Scatter, StoreError, UsageError
from anabranch.nodes import Channel, ChannelClosed


def consumer(channel, body=double, **options):
    return Flow("consumer", dict, [Scatter(channel.read, body, into="out", **options)])


async def test_tasks_and_threads_send_and_close_ends_the_stream(tmp_path):
    channel = Channel(4)

    def from_a_thread():
        for n in range(20, 40):
            channel.send_blocking(n)

    async with Engine(tmp_path / "runs.db") as engine:
        early = asyncio.gather(*map(channel.send, range(20)))
        running = await engine.start(consumer(channel), {})
        await asyncio.gather(early, asyncio.to_thread(from_a_thread))
        channel.close()
        out = (await running).state["out"]
    assert [n for n in out if n < 40] == list(range(0, 40, 2))
    assert [n for n in out if n >= 40] == list(range(40, 80, 2))
    with pytest.raises(ChannelClosed, match="closed"):
        await channel.send(1)
    with pytest.raises(UsageError, match="Await send"):
        channel.send_blocking(1)


async def test_senders_wait_for_a_busy_consumer_and_may_give_up():
    channel, busy, gate = Channel(2), asyncio.Event(), asyncio.Event()

    async def slow(n):
        busy.set()
        await gate.wait()
        return n

    async with Engine(None) as engine:
        sends = [asyncio.ensure_future(channel.send(n)) for n in range(10)]
        running = await engine.start(consumer(channel, slow, concurrency=1), {})
        await busy.wait()
        with pytest.raises(TimeoutError):
            await asyncio.to_thread(channel.send_blocking, 10, timeout=0.02)
        assert not any(each.done() for each in sends[2:])
        sends[5].cancel()
        await asyncio.wait([sends[5]])
        channel.close()
        gate.set()
        assert (await running).state["out"] == [0, 1, 2, 3, 4, 6, 7, 8, 9]


async def test_a_consumer_that_fails_leaves_no_sender_waiting_and_can_be_resumed(tmp_path):
    channel, broken = Channel(2), [True]

    async def fussy(n):
        assert not broken
        return n

    async with Engine(tmp_path / "runs.db") as engine:
        sends = [asyncio.ensure_future(channel.send(n, ("me", n))) for n in range(9)]
        run = await engine.run(consumer(channel, fussy, concurrency=1), {}, check=False)
        assert isinstance((await asyncio.gather(*sends, return_exceptions=True))[-1], ChannelClosed)
        with pytest.raises(ChannelClosed, match="Resume its run"):
            await channel.send(9)
        broken.clear()
        resumed = asyncio.ensure_future(engine.resume(run.id))
        for n in range(9):
            while isinstance(
                (await asyncio.gather(channel.send(n, ("me", n)), return_exceptions=True))[0],
                ChannelClosed,
            ):
                await asyncio.sleep(0)
        channel.close()
        assert (await resumed).state["out"] == list(range(9))


async def test_an_item_that_was_confirmed_survives_a_crash_at_any_commit(tmp_path):
    async def attempt(store, numbers, confirmed):
        channel = Channel()

        async def send():
            with suppress(ChannelClosed):
                for n in numbers:
                    await channel.send(n)
                    confirmed.append(2 * n)
            channel.close()

        sender = asyncio.ensure_future(send())
        try:
            async with Engine(store) as engine:
                return await engine.run(consumer(channel), {}, id="r")
        finally:
            sender.cancel()

    for commit in itertools.count():
        confirmed = []
        with failing_commit(commit) as struck, suppress(StoreError):
            await attempt(tmp_path / f"{commit}.db", range(4), confirmed)
        if not struck:
            break
        out = (await attempt(tmp_path / f"{commit}.db", (), [])).state["out"]
        assert out in (confirmed, [*confirmed, 2 * len(confirmed)])
    assert commit > 4


async def chained(store, body=double, count=10):
    channel = Channel(max(3, count // 10))
    producer = Flow("producer", dict, [Scatter("in", body, into=channel.sink(), concurrency=2)])

    async def produce():
        run = await engine.run(producer, {"in": list(range(count))}, id="producer", check=False)
        if run.status == "failed":  # the store failed the consumer alone
            await engine.resume(run.id)
        channel.close()

    async with Engine(store) as engine, asyncio.TaskGroup() as group:
        group.create_task(produce())
        consuming = group.create_task(engine.run(consumer(channel), {}, id="consumer"))
    return consuming.result().state["out"]


async def test_one_flow_streams_into_another_exactly_once_across_any_crash(tmp_path, eager):
    for commit in itertools.count():
        with failing_commit(commit) as struck, suppress(StoreError, ExceptionGroup):
            await chained(tmp_path / f"{commit}.db")
        assert await chained(tmp_path / f"{commit}.db") == list(range(0, 40, 4))
        if not struck:
            break
    assert commit > 4


async def test_a_stopped_engine_leaves_both_flows_to_go_on(tmp_path, eager):
    midway = asyncio.Event()

    async def double(n):
        if n == 30:
            midway.set()
        return 2 * n

    first = asyncio.ensure_future(chained(tmp_path / "runs.db", double, 200))
    await midway.wait()
    first.cancel()
    await asyncio.wait([first])
    assert await chained(tmp_path / "runs.db", double, 200) == list(range(0, 800, 4))


KILLED = """
import asyncio, os, runpy, signal, sys
sys.path.insert(0, os.path.dirname(sys.argv[1]))

async def double(n):
    if n == 1500 and sys.argv[2] == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    return 2 * n

out = asyncio.run(runpy.run_path(sys.argv[1])["chained"]("runs.db", double, 1600))
assert out == list(range(0, 6400, 4))
"""


def test_and_across_a_kill(tmp_path):
    for mode, status in {"die": -signal.SIGKILL, "live": 0}.items():
        command = [sys.executable, "-c", KILLED, __file__, mode]
        assert subprocess.run(command, cwd=tmp_path, timeout=60).returncode == status


async def test_a_producer_that_waits_for_no_consumer_can_be_cancelled():
    channel, begun = Channel(), asyncio.Event()

    async def first(n):
        begun.set()
        return n

    flow = Flow("producer", dict, [Scatter("in", first, into=channel.sink())])
    async with Engine(None) as engine:
        running = asyncio.ensure_future(engine.run(flow, {"in": [1]}, id="r", check=False))
        await begun.wait()
        await engine.cancel("r")
        assert (await running).status == "cancelled"
