"""Code that blocks the event loop."""

import asyncio
import threading
import time

import pytest
from support import Box, say, until

from anabranch import Engine, Flow, Scatter, Split, node
from anabranch.runtime import watchdog
from anabranch.stores import owner


@pytest.fixture(autouse=True)
def _look_often(monkeypatch):
    monkeypatch.setattr(watchdog, "_LOOK", 0.01)


def block_until(condition):
    for _ in range(4000):
        if condition():
            return
        time.sleep(0.005)
    raise TimeoutError


@pytest.mark.parametrize("kind", ["node", "scatter"])
async def test_an_async_node_that_blocks_is_named_once(engine, caplog, kind):
    async def fetch(_):
        block_until(lambda: caplog.records)
        time.sleep(0.05)

    step = fetch if kind == "node" else Scatter("items", fetch, name="fetch")
    flow = Flow("crawl", Box, [say("a"), step, say("b")])
    for _ in range(2):
        await engine.run(flow, Box(items=[1]))
    [warning] = caplog.records
    assert (warning.name, warning.levelname) == ("anabranch", "WARNING")
    assert warning.message.startswith("'fetch' of flow 'crawl' is blocking the event loop")
    assert __file__ in warning.message


async def test_no_node_is_blamed_for_other_code_or_for_waiting(engine, caplog):
    gate = asyncio.Event()

    async def polite(box):
        await gate.wait()

    flow = Flow("f", Box, Split({"a": polite, "b": node(lambda box: time.sleep(0.1), name="sync")}))
    handle = await engine.start(flow, Box())
    await asyncio.sleep(0.02)
    time.sleep(0.1)
    gate.set()
    await handle
    assert caplog.records == []


def test_sync_nodes_overlap_and_the_lease_holds_while_the_loop_is_blocked(
    store, caplog, monkeypatch
):
    monkeypatch.setattr(owner, "LEASE", 0.9)
    together, blocked, release = threading.Barrier(11), threading.Event(), threading.Event()

    def meet(box):
        together.wait(20)

    async def blocker(box):
        while together.n_waiting < 10:
            await asyncio.sleep(0.001)
        together.wait(20)
        blocked.set()
        release.wait(20)

    branches = {f"b{n}": node(meet, name=f"meet{n}") for n in range(10)}
    flow = Flow("f", Box, Split({**branches, "blocker": blocker}))
    with Engine(store) as engine, Engine(store, flows=[flow]) as rival:
        handle = engine.sync.start(flow, Box())
        assert blocked.wait(20)
        time.sleep(owner.LEASE)
        block_until(lambda: caplog.records)
        taken = rival.sync.recover()
        release.set()
        assert (taken, handle.result().status) == ([], "completed")
    assert "'blocker' of flow 'f'" in caplog.text


async def test_a_closed_engine_leaves_no_thread():
    before = set(threading.enumerate())
    async with Engine(None):
        assert set(threading.enumerate()) - before
    await until(lambda: set(threading.enumerate()) <= before)
