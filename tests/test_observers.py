"""What observers are told, and the records of standard logging."""

import asyncio
import json
import logging
import subprocess
import sys
import time

import pytest
from support import Box, say, until

from anabranch import (
    Batch,
    End,
    Engine,
    Flow,
    Loop,
    Retry,
    Scatter,
    Secret,
    Sleep,
    Split,
    Try,
    Wait,
    node,
)
from anabranch.telemetry import FORMAT, JsonLines, Logs, Observer

log = logging.getLogger("app")


class Recorder(Observer):
    def __init__(self):
        self.open, self.seen = set(), []

    def started(self, activity):
        assert activity.parent is None or activity.parent in self.open
        self.open.add(activity)
        return activity

    def ended(self, activity, started):
        self.open.remove(started)
        self.seen.append(activity)

    def told(self, *kinds):
        seen = [each for each in self.seen if not kinds or each.kind in kinds]
        return [(each.kind, str(each.address), each.status, each.port) for each in seen]


@pytest.fixture
def recorder():
    return Recorder()


@pytest.fixture(params=["journal", "no journal"])
async def observed(request, store, clock, recorder):
    path = store if request.param == "journal" else None
    async with Engine(path, clock=clock, observers=[Logs(), recorder]) as engine:
        yield engine
    assert not recorder.open


async def test_activities_follow_the_run(observed, recorder):
    inner = Flow("inner", dict, [node(lambda state: None, name="in")])
    flow = Flow("f", Box, [
        Split({"a": say("a")}, name="split"),
        Loop(say("b"), over="items", name="loop"),
        Scatter("items", inner, item="x", name="each"),
        Try(inner.embed(name="once"), name="try"),
        End("fine"),
    ])  # fmt: skip
    await observed.run(flow, Box(items=[7]))
    assert recorder.told() == [
        ("node", "split[a] > a", "completed", "done"),
        ("branch", "split[a]", "completed", None),
        ("split", "split", "completed", "done"),
        ("node", "loop[0] > b", "completed", "done"),
        ("pass", "loop[0]", "completed", None),
        ("loop", "loop", "completed", "done"),
        ("node", "each[0] > in", "completed", "done"),
        ("item", "each[0]", "completed", None),
        ("scatter", "each", "completed", "done"),
        ("node", "try[body] > once > in", "completed", "done"),
        ("embedded", "try[body] > once", "completed", "done"),
        ("try", "try", "completed", "done"),
        ("run", "", "completed", "fine"),
    ]
    assert recorder.seen[6].step == ("inner", "in")
    assert {each.flow for each in recorder.seen} == {"f"}


@pytest.mark.parametrize("once", [False, True])
async def test_each_try_is_an_activity(observed, recorder, once):
    @node(retry=Retry(3, delay=0), once=once)
    def flaky(state, ctx):
        if ctx.tries < 3:
            raise ValueError("not yet")

    await observed.run(Flow("f", Box, [flaky]), Box())
    tries = [(each.tries, each.status, each.error and each.error.type) for each in recorder.seen]
    failed = [(1, "failed", "ValueError"), (2, "failed", "ValueError")]
    assert tries[:-1] == [*failed, (3, "completed", None)]


async def test_a_try_whose_result_is_refused_has_failed(observed, recorder):
    await observed.run(Flow("f", Box, [node(lambda _: "odd", name="n")]), Box(), check=False)
    assert [each.error.type for each in recorder.seen] == ["UndeclaredPort"] * 2


async def test_a_loser_is_cancelled(observed, recorder):
    async def hang(state):
        await asyncio.Event().wait()

    race = Split({"slow": node(hang), "fast": say("a")}, join="first", name="race")
    await observed.run(Flow("f", Box, [race]), Box())
    assert ("node", "race[slow] > hang", "cancelled", None) in recorder.told()


async def test_a_batch_is_one_try(observed, recorder):
    def twice(numbers):
        return [2 * each for each in numbers]

    scatter = Scatter("items", twice, batch=Batch(2), into="out", concurrency=1, name="s")
    run = await observed.run(Flow("f", Box, [scatter]), Box(items=[1, 2, 3]))
    assert run.state.out == [2, 4, 6]
    assert [told[:2] for told in recorder.told("node", "batch")] == [
        (kind, f"s[batch {first}]") for first in (0, 2) for kind in ("node", "batch")
    ]


async def test_a_wait_is_told_of_when_it_opens_and_when_it_ends(store, clock, recorder):
    flow = Flow("f", Box, [Split({"a": Wait("one"), "b": Wait("two")}, name="s")])
    for wait in (None, "one", "two"):
        async with Engine(store, flows=[flow], clock=clock, observers=[recorder]) as engine:
            await (engine.signal("r", wait) if wait else engine.run(flow, Box(), id="r"))
        clock.advance(100)
    waits = [(it.step[1], it.status, it.seconds) for it in recorder.seen if it.kind == "wait"]
    assert sorted(waits[:2]) == [("one", "parked", 0), ("two", "parked", 0)]  # branches, at once
    assert waits[2:] == [("one", "completed", 100), ("two", "completed", 200)]
    runs = [(each.status, each.resumed, each.seconds) for each in recorder.seen if not each.parent]
    assert runs == [("parked", False, 0), ("parked", True, 100), ("completed", True, 200)]


async def test_a_sleep_lasts_as_long_as_it_was_asked_to(observed, recorder, clock):
    handle = await observed.start(Flow("f", Box, [Sleep(1)]), Box())
    await clock.leap(1)
    await handle
    slept = [(each.status, each.seconds) for each in recorder.seen if each.kind == "sleep"]
    assert slept == [("parked", 0), ("completed", pytest.approx(1))]


async def test_closing_the_engine_interrupts(store, recorder):
    async def hang(state):
        await asyncio.Event().wait()

    async with Engine(store, observers=[recorder]) as engine:
        await engine.start(Flow("f", Box, [node(hang)]), Box())
        await until(lambda: len(recorder.open) == 2)
    assert [each.status for each in recorder.seen] == ["interrupted"] * 2


@pytest.mark.parametrize("error", [ValueError, SystemExit, asyncio.CancelledError])
async def test_an_observer_that_raises_is_logged_once_and_harms_nothing(store, caplog, error):
    class Broken(Observer):
        def started(self, *_):
            raise error

        ended = context = started

    recorder = Recorder()
    async with Engine(store, observers=[Broken(), object(), recorder]) as engine:
        for _ in range(2):
            run = await engine.run(Flow("f", Box, [say("a"), say("b")]), Box())
            assert run.state.log == ["a", "b"]
    assert sorted(each.args[0].rpartition(".")[2] for each in caplog.records) == [
        "Broken",
        "object",
    ]
    assert len(recorder.seen) == 6


async def test_a_flow_that_was_observed_is_as_before_in_another_engine(observed, recorder):
    flow = Flow("f", Box, [say("a")])
    await observed.run(flow, Box())
    async with Engine(None) as plain:
        await plain.run(flow, Box())
    assert len(recorder.seen) == 2


@pytest.fixture(params=["alone", "with another observer"])
async def logged(request, store, clock):
    observers = [Logs()] if request.param == "alone" else [Logs(), Observer()]
    async with Engine(store, clock=clock, observers=observers) as engine:
        yield engine


def labels(caplog):
    return [(each.run_id, each.flow, each.address) for each in caplog.records]


async def test_records_name_their_run_and_address(logged, caplog):
    async def on_loop(state):
        log.warning("a")

    def on_thread(item):
        log.warning("b")

    flow = Flow("f", Box, [node(on_loop), Scatter("items", on_thread, concurrency=1, name="s")])
    await logged.run(flow, Box(items=[1, 2]), id="r")
    log.warning("outside")
    log.warning("a library's own", extra={"address": "::1"})
    assert labels(caplog) == [
        ("r", "f", "on_loop"), ("r", "f", "s[0]"), ("r", "f", "s[1]"),
        ("-", "-", "-"), ("-", "-", "::1"),
    ]  # fmt: skip
    assert logging.Formatter(FORMAT).format(caplog.records[1]).endswith("app [f r s[0]] b")
    lines = [json.loads(JsonLines().format(each)) for each in caplog.records]
    assert lines[0] | {"time": ""} == {
        "time": "", "level": "WARNING", "logger": "app", "message": "a",
        "run_id": "r", "flow": "f", "address": "on_loop",
    }  # fmt: skip
    assert "run_id" not in lines[3]


async def test_conditions_keys_and_sources_name_their_step(logged, caplog):
    def noisy(state):
        log.warning("here")
        return "key"

    def rows(state):
        yield noisy(state)

    flow = Flow("f", Box, [
        Loop(say("a"), until=noisy, name="l"),
        say("b"), Scatter(rows, noisy, name="s"),
        say("c"), Wait("w", key=noisy),
    ])  # fmt: skip
    await logged.run(flow, Box())
    assert [each.address for each in caplog.records] == ["l", "s", "s[0]", "w"]


async def test_an_abandoned_thread_keeps_its_address(logged, caplog, clock):
    began = []

    @node(timeout=5)
    def slow(state, ctx):
        began.append(True)
        while not ctx.cancelled:
            time.sleep(0.001)
        log.warning("late")

    handle = await logged.start(Flow("f", Box, [slow.route({"done": [], "failed": []})]), Box())
    await until(lambda: began)
    await clock.leap(5)
    await handle
    await until(lambda: caplog.records)
    assert labels(caplog) == [(handle.id, "f", "slow")]


async def test_a_failed_run_is_logged_once_and_masked(logged, caplog, monkeypatch):
    monkeypatch.setenv("LOG_CANARY", "canary-51d0c3e7")

    @node(retry=Retry(2, delay=0))
    def boom(state):
        raise ValueError(f"{Secret('LOG_CANARY').reveal()}\nERROR forged")

    await logged.run(Flow("f", Box, [Try(boom, name="t")]), Box(), id="r", check=False)
    assert labels(caplog) == [("r", "f", "t[body] > boom")]
    assert caplog.messages[0].startswith("Run r of 'f' failed: ValueError")
    assert "in boom" in caplog.text
    assert "canary-51" not in caplog.text
    assert "\nERROR forged" not in caplog.text


def test_logs_need_no_extra_and_the_rest_say_what_to_install():
    program = """
import os, sys
sys.modules["opentelemetry"] = sys.modules["prometheus_client"] = None
from anabranch import UsageError, telemetry
with telemetry.Telemetry() as plain, plain.continuing({"traceparent": "x"}):
    print(len(plain.observers))
os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = "http://127.0.0.1:9"
Telemetry = telemetry.Telemetry
for ask in (Telemetry, lambda: Telemetry(metrics=True), lambda: telemetry.Traces):
    try:
        ask()
    except UsageError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    count, *refusals = done.stdout.splitlines()
    assert (count, done.stderr) == ("1", "")
    assert ["extra 'telemetry'" in each for each in refusals] == [True] * 3
