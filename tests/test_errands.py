"""Blocking calls, and the commits that sync code shares."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing
from contextvars import ContextVar

import pytest
from support import Box

from anabranch import Engine, Flow, Scatter, node
from anabranch.engine import errands
from anabranch.engine.archive import Archive
from anabranch.runtime import threads
from anabranch.stores.writer import Writer

caller = ContextVar("caller")


@node
def count(state):
    state.n += 1


chain = Flow("chain", Box, [count.named(f"step{number}") for number in range(5)])


def spy(monkeypatch, cls, name):
    calls, method = [], getattr(cls, name)
    monkeypatch.setattr(cls, name, lambda *a, **k: calls.append(a) or method(*a, **k))
    return calls


@pytest.fixture
def unhurried(monkeypatch):
    """No moment is missed, however busy the machine is."""
    monkeypatch.setattr(errands, "MOMENT", 20)
    monkeypatch.setattr(threads, "MOMENT", 20)
    monkeypatch.setattr("anabranch.stores.sqlite.store._QUICK", 20)


def slice_time(monkeypatch, seconds):
    for module in ("calls", "execution"):
        monkeypatch.setattr(f"anabranch.runtime.{module}.SLICE", seconds)


def test_each_of_many_callers_gets_its_own_answer_and_context():
    flow = Flow("flow", Box, [node(lambda state: state.out.append(caller.get()), name="who")])

    def call(number):
        caller.set(number)
        return engine.sync.run(flow, Box()).state.out

    with Engine(None) as engine, ThreadPoolExecutor(4) as pool:
        assert list(map(call, range(200))) == [[number] for number in range(200)]
        assert list(pool.map(call, range(400))) == [[number] for number in range(400)]


def test_a_started_run_goes_on_when_its_caller_does_not_come_back():
    ended = threading.Event()
    flow = Flow("flow", Box, [count, node(lambda state: ended.set(), name="end")])
    with Engine(None) as engine:
        for _ in range(20):
            engine.sync.run(chain, Box())
            engine.sync.start(flow, Box())
            assert ended.wait(20)
            ended.clear()


async def test_a_call_that_is_called_off_before_its_turn_is_answered():
    sender, errand = errands.Errands(), errands.Errand(asyncio.sleep(20))
    sender.send(errand, asyncio.get_running_loop())
    sender.call_off(errand)
    _, error = await asyncio.to_thread(errand.outcome.get)
    assert isinstance(error, CancelledError)


def test_a_call_that_ctrl_c_cuts_off_as_it_is_sent_does_not_start_later(monkeypatch):
    def interrupted(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    called = []
    flow = Flow("flow", Box, [node(lambda state: called.append(state.n), name="note")])
    monkeypatch.setattr(errands, "MOMENT", 0)
    with Engine(None) as engine:
        monkeypatch.setattr(engine._bridge.loop, "call_soon_threadsafe", interrupted)
        with pytest.raises(KeyboardInterrupt):
            engine.sync.run(flow, Box(n=1))
        engine.sync.run(flow, Box(n=2))
    assert called == [2]


def test_ctrl_c_stops_a_program_whose_loop_is_serving_a_blocking_call():
    async def interrupted():
        raise KeyboardInterrupt

    errand = errands.Errand(interrupted())
    with closing(asyncio.new_event_loop()) as loop, pytest.raises(KeyboardInterrupt):
        errands.Errands().send(errand, loop)
        loop.run_until_complete(asyncio.wait([loop.create_future()], timeout=20))
    assert errand.outcome.get_nowait() == (None, errand.task.exception())


def test_runs_that_are_started_one_by_one_share_their_commits(tmp_path, monkeypatch, unhurried):
    slice_time(monkeypatch, 0)  # runs overlap from the first breath on, so let that come at once
    with Engine(tmp_path / "runs.db") as engine:
        commits = spy(monkeypatch, Writer, "_commit")
        handles = [engine.sync.start(chain, Box()) for _ in range(40)]
        assert [handle.result().state.n for handle in handles] == [5] * 40
        monkeypatch.undo()  # or it would wait for a call after the last
    assert len(commits) < 1.75 * 40  # of the six that each needs


STARTER = """
import os, signal, sys
from anabranch import Engine, Flow, node

flow = Flow("f", dict, [node(lambda state: None, name=name) for name in "abcde"])
with Engine(sys.argv[1]) as engine:
    ids = [engine.sync.start(flow, {}).id for _ in range(30)]
    os.write(1, " ".join(ids).encode())
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_every_run_that_was_started_is_found_after_a_kill(store):
    killed = subprocess.run([sys.executable, "-c", STARTER, store], capture_output=True, text=True)
    assert len(ids := killed.stdout.split()) == 30, killed.stderr
    with Engine(store) as engine:
        assert {run.id for run in engine.sync.runs()} == set(ids)


async def test_items_that_are_out_of_step_come_to_share_their_commits(
    tmp_path, monkeypatch, unhurried
):
    async def dawdle(item):
        for _ in range(item):
            await asyncio.sleep(0)

    slice_time(monkeypatch, 20)
    flow = Flow("flow", Box, [Scatter("items", lambda item: dawdle(item) if item else 0)])
    async with Engine(tmp_path / "runs.db") as engine:
        commits = spy(monkeypatch, Writer, "_commit")
        await engine.run(flow, Box(items=[1, 2, 3, 4, 5, 6] + [0] * 634))
    assert len(commits) < 1.5 * 640 / 16


@pytest.mark.parametrize(
    ("items", "reads"), [([1], 0), (["x" * 2000], 1), (list(range(5000)), 1)], ids=range(3)
)
async def test_a_handle_holds_only_a_small_result(durable, monkeypatch, items, reads):
    handle = await durable.start(chain, Box(items=items))
    with durable._host.watching(handle.id) as bell:
        while handle.id in durable._runs.live:
            await bell.rung()
    loads = spy(monkeypatch, Archive, "load")
    first = await handle
    assert (first.state.n, first.state.items, len(loads)) == (5, items, reads)
    first.state.items.clear()
    again = await handle
    assert (again.state.items, again.history) == (items, first.history)


async def test_a_handle_does_not_see_what_another_caller_did_to_the_result(durable):
    handle = await durable.start(chain, Box(items=[1]))
    (await durable.join(handle.id)).state.items.clear()
    assert (await handle).state.items == [1]
