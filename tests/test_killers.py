"""A step that kills its own process."""

import asyncio
import ctypes
import os
import resource
import signal
import sys
import time

import pytest
from processes import exit_code, wait_until
from support import Box

from anabranch import Engine, Flow, Scatter, node

BYSTANDERS = ["before", "after"]


def exits(box, ctx):
    ctx.deps.add("kill")
    time.sleep(0.03)  # so that bystanders are under way
    os._exit(7)


def segfaults(item, ctx):
    ctx.deps.add("kill" if item == 2 else "item")
    time.sleep(0.03 if item == 2 else 0.06)
    if item == 2:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
    return item


async def bystander(box, ctx):
    ctx.deps.add(ctx.run_id)
    # Outlasts the killer whenever both run, which is what gets the innocent blamed.
    await asyncio.sleep(0.15)
    box.log.append("done")


def hangs(box, ctx):
    ctx.deps.add("hang")
    if ctx.deps.read().count("hang") <= 5:
        time.sleep(100)


INNOCENT = Flow("innocent", Box, bystander)
FLOWS = {
    "exit": Flow("exit", Box, exits),
    "segfault": Flow("segfault", Box, Scatter("items", segfaults, into="out")),
    "tolerant": Flow(
        "tolerant",
        Box,
        Scatter("items", segfaults, into="out", on_error="continue", errors="data.bad"),
    ),
}


def serve(store, effects, name):
    async def main():
        flows = {"before": INNOCENT, "r": FLOWS[name], "after": INNOCENT}
        async with Engine(store, flows=flows.values(), deps=effects) as engine:
            if await engine.runs():
                await asyncio.gather(*await engine.recover())
            else:
                state = Box(items=[1, 2, 3])
                await asyncio.gather(*(engine.run(flows[id], state, id=id) for id in flows))

    asyncio.run(main())


@pytest.mark.parametrize("name", FLOWS)
def test_it_fails_its_own_run_after_three_recoveries_and_spares_the_others(
    store, effects, spawn, name
):
    codes = [exit_code(spawn(serve, store, effects, name)) for _ in range(5)]
    assert codes == [7 if name == "exit" else -signal.SIGSEGV] * 4 + [0]
    assert effects.read().count("kill") == 4
    with Engine(store, flows=[INNOCENT, FLOWS[name]]) as engine:
        assert [engine.sync.get(id).state.log for id in BYSTANDERS] == [["done"]] * 2
        run = engine.sync.get("r")
    if name == "tolerant":
        [bad] = run.state.data["bad"]
        assert (run.state.out, bad["item"], bad["failure"]["type"]) == ([1, 3], 2, "ProcessKilled")
    else:
        assert (run.status, run.error.type) == ("failed", "ProcessKilled")
        assert str(run.error.address) == ("exits" if name == "exit" else "scatter:segfaults[1]")


HANGS = Flow("hangs", Box, node(hangs))


def serve_until_stopped(store, effects):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with Engine(store, deps=effects) as engine:
        engine.sync.run(HANGS, Box(), id="r")


def test_a_process_that_is_asked_to_stop_does_not_count_against_its_step(store, effects, spawn):
    for count in range(1, 6):
        process = spawn(serve_until_stopped, store, effects)
        wait_until(lambda: len(effects.read()) == count)  # noqa: B023
        process.terminate()
        assert exit_code(process) == 0
    with Engine(store, flows=[HANGS], deps=effects) as engine:
        assert engine.sync.resume("r").status == "completed"
