"""Real processes that die or are stopped at chosen points."""

import asyncio
import signal
import subprocess
import sys

import psutil
import pytest
from support import until

from anabranch import Engine, Flow, node

APP = """
import os, sys, threading
from anabranch import Engine, Flow, node
store, command = sys.argv[1:]

def step(name):
    def work(state, ctx):
        print(name, ctx.key, flush=True)
        if name == "b" and command == "hang":
            threading.Event().wait()
        if command == "talk":
            ctx.emit("at", name)
            input()
    return node(work, name=name)

flow = Flow("f", dict, [step("a"), step("b"), step("c")])
with Engine(store) as engine:
    engine.sync.run(flow, {}, id="r")
"""


def launch(store, command):
    # A suite that runs in the background passes on an ignored SIGINT.
    prelude = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    arguments = [sys.executable, "-c", prelude + APP, store, command]
    pipe = subprocess.PIPE
    return subprocess.Popen(arguments, stdin=pipe, stdout=pipe, stderr=pipe, text=True)


def output(process):
    out, errors = process.communicate(timeout=60)
    assert process.returncode == 0, errors
    return out.split()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_stopped_process_exits_and_only_its_unfinished_step_runs_again(store, how):
    process = launch(store, "hang")
    process.stdout.readline()
    cut_off = process.stdout.readline().split()
    process.send_signal(how)
    process.communicate(timeout=20)
    assert output(launch(store, "finish"))[:3] == [*cut_off, "c"]
    with Engine(store) as engine:
        run = engine.sync.get("r")
    assert (run.status, run.attempt) == ("completed", 1)


# Each fork is killed one point later than the last: just before a commit, or just after it.
# Points count from the latest step, because the number of commits between two steps varies.
KILLER = """
import itertools, os, signal, sqlite3, sys
from functools import partial
from anabranch import Engine, Flow, node

def step(name):
    def work(state, ctx):
        state["log"].append(name)
        called.append(name)
        print(f"{steps}-{point}", name, ctx.key, flush=True)
    return node(work, name=name)

class Mortal(sqlite3.Connection):
    points = itertools.count()

    def execute(self, statement, *values):
        self.die_around(statement)
        cursor = super().execute(statement, *values)
        self.die_around(statement)
        return cursor

    def die_around(self, statement):
        if statement == "COMMIT" and len(called) == steps and next(self.points) == point:
            os.kill(os.getpid(), signal.SIGKILL)

sqlite3.connect = partial(sqlite3.connect, factory=Mortal)
flow = Flow("f", dict, [step(name) for name in "abc"])
called = []
for steps in range(4):
    for point in range(30):
        if not (child := os.fork()):
            with Engine(f"{sys.argv[1]}/{steps}-{point}.db") as engine:
                engine.sync.run(flow, {"log": []}, id="r")
            os._exit(0)
        if (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            break
    assert code == 0, code
"""


async def test_a_kill_around_any_store_write_repeats_only_the_uncommitted_step(tmp_path):
    killer = subprocess.run(
        [sys.executable, "-c", KILLER, tmp_path], capture_output=True, text=True, timeout=100
    )
    assert killer.returncode == 0, killer.stderr
    calls = [line.split() for line in killer.stdout.splitlines()]
    after, seen = [], set()

    def step(name):
        def work(state, ctx):
            state["log"].append(name)
            after.append([name, ctx.key])

        return node(work, name=name)

    flow = Flow("f", dict, [step(name) for name in "abc"])
    whole = [call for _, *call in calls[-3:]]  # the last fork was spared
    assert [name for name, _ in whole] == list("abc")
    for point in sorted(each.stem for each in tmp_path.glob("*.db")):
        before = [call for at, *call in calls if at == point]
        after.clear()
        async with Engine(tmp_path / f"{point}.db", flows=[flow]) as engine:
            committed = len((await engine.get("r")).state["log"]) if await engine.runs() else 0
            run = await engine.run(flow, {"log": []}, id="r")
        assert (run.status, run.attempt, run.state) == ("completed", 1, {"log": list("abc")})
        assert before in (whole[:committed], whole[: committed + 1]), point
        assert after == whole[committed:], point
        seen.add((len(before), committed))
    assert seen == {(0, 0), (1, 0), (1, 1), (2, 1), (2, 2), (3, 2), (3, 3)}


async def test_events_are_followed_live_from_another_process(store):
    with launch(store, "talk") as process:
        try:
            process.stdout.readline()
            async with Engine(store) as engine, asyncio.timeout(20):
                followed = []
                async for event in engine.events("r"):
                    followed.append(event)
                    if event.kind == "emit":  # the node goes on only once we have seen this
                        print(file=process.stdin, flush=True)
                assert followed == await engine.events("r")
                assert (await engine.get("r")).status == "completed"
            output(process)
        finally:
            process.kill()
    assert [event.data["data"] for event in followed if event.kind == "emit"] == list("abc")


async def test_a_killed_owner_that_nobody_has_reaped_does_not_hold_its_run(store):
    flow = Flow("f", dict, [node(lambda state: None, name=name) for name in "abc"])
    with launch(store, "hang") as process:
        process.stdout.readline()
        process.stdout.readline()
        process.kill()
        await until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_ZOMBIE)
        async with Engine(store, flows=[flow]) as engine:
            assert [(await handle).status for handle in await engine.recover()] == ["completed"]
