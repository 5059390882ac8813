"""Faults that are known from other engines, where no test of one feature covers them."""

import asyncio
import os
import signal
import sys
import threading
from contextlib import suppress

import pytest
from processes import exit_code
from support import Box, say, until

from anabranch import Engine, Flow, Loop, Retry, Try, UsageError, node
from anabranch.testing import Crash


def test_a_refused_duplicate_leaves_the_first_run_fit_to_recover(anabranch_engine):
    engine, effects = anabranch_engine.sync, []
    flow = Flow("f", Box, [say("a", effects), say("b", effects)])
    other = Flow("g", Box, say("other", effects))
    anabranch_engine.crash_after(flow, "a")
    with pytest.raises(Crash):
        engine.run(flow, Box(n=1), id="r")
    for duplicate, state in (other, Box(n=1)), (flow, Box(n=2)):
        with pytest.raises(UsageError, match="exists, with another"):
            engine.start(duplicate, state, id="r")
    assert [handle.result().state for handle in engine.recover()] == [Box(["a", "b"], n=1)]
    assert effects == ["a", "b"]


def test_a_key_of_an_undeclared_kind_of_text_is_refused_after_one_call(anabranch_engine):
    class Tag(str):
        pass

    calls = []

    @node(retry=Retry(tries=3))
    def tag(box):
        calls.append("tag")
        box.data["tags"] = {Tag("new"): 1}

    error = anabranch_engine.sync.run(Flow("f", Box, tag), Box(), check=False).error
    assert (error.type, str(error.address), calls) == ("ValueRefused", "tag", ["tag"])
    assert "data.tags" in error.message


class Declined(LookupError):
    def __init__(self, *, code, session):
        super().__init__(f"code {code}")
        self.session = session


def test_an_exception_that_cannot_be_rebuilt_still_reaches_its_catch_after_a_crash(
    anabranch_engine,
):
    calls = []

    def pay(box):
        calls.append("pay")
        raise Declined(code=51, session=threading.Lock()) from OSError("line down")

    def explain(box, ctx):
        calls.append("explain")
        error = ctx.error
        box.out = [error.matches(Declined), error.matches(LookupError), error.matches(OSError)]
        box.log, box.answer = [error.type, error.message], error.traceback

    flow = Flow("f", Box, Try(pay, catch=explain))
    anabranch_engine.crash_after(flow, "explain", committed=False)
    with pytest.raises(Crash):
        anabranch_engine.sync.run(flow, Box(), id="r")
    state = anabranch_engine.sync.resume("r").state
    assert (state.out, state.log) == ([True, True, False], ["Declined", "code 51"])
    assert "OSError: line down" in state.answer
    assert calls == ["pay", "explain", "explain"]


@pytest.mark.parametrize("swallows", [False, True])
@pytest.mark.parametrize("last", range(1, 7))
async def test_a_loop_that_is_cancelled_in_any_of_its_calls_makes_no_other(engine, last, swallows):
    calls = []

    async def tick(box):
        calls.append("tick")
        if len(calls) == last:
            with suppress(*[asyncio.CancelledError] * swallows):
                await asyncio.Event().wait()
        box.n += 1

    flow = Flow("f", Box, Loop([tick, node(tick, name="tock")], over="items"))
    handle = await engine.start(flow, Box(items=[1, 2, 3, 4]))
    await until(lambda: len(calls) == last)
    run = await engine.cancel(handle.id)
    assert (run.status, len(calls), run.state.n) == ("cancelled", last, last - 1 + swallows)


def dies_once(box, ctx):
    ctx.deps.add("call")
    if ctx.deps.read() == ["call"]:
        os.kill(os.getpid(), signal.SIGKILL)


def run_unaided(store, effects):
    def watch(event, arguments):
        if event in ("socket.connect", "socket.bind", "socket.getaddrinfo", "subprocess.Popen"):
            effects.add(event)

    sys.addaudithook(watch)
    with Engine(store, deps=effects) as engine:
        run = engine.sync.run(Flow("f", Box, [say("a"), dies_once, say("b")]), Box(), id="r")
    effects.add(*run.state.log)


def test_a_run_survives_a_kill_with_one_file_and_no_network(tmp_path, effects, spawn):
    store = tmp_path / "store" / "runs.db"
    assert [exit_code(spawn(run_unaided, store, effects)) for _ in range(2)] == [-9, 0]
    assert effects.read() == ["call", "call", "a b"]
    assert list(store.parent.iterdir()) == [store]
