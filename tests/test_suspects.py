"""A step that waits for another run, whose step keeps killing their process."""

import asyncio
import os

import pytest
from processes import exit_code
from support import Box

from anabranch import Engine, Flow


async def exits(box, ctx):
    await asyncio.sleep(0.03)  # so that the step that waits for it is under way
    os._exit(7)


CHILD = Flow("child", Box, exits)


async def awaits(box, ctx):
    box.answer = (await ctx.deps[0].run(CHILD, Box(), id="child", check=False)).error.type


def blocks(box, ctx):
    box.answer = ctx.deps[0].sync.run(CHILD, Box(), id="child", check=False).error.type


def serve(store, step):
    async def main():
        flow, deps = Flow("parent", Box, step), []
        async with asyncio.timeout(20), Engine(store, flows=[flow, CHILD], deps=deps) as engine:
            deps.append(engine)
            assert (await engine.run(flow, Box(), id="parent")).state.answer == "ProcessKilled"

    asyncio.run(main())


@pytest.mark.parametrize("step", [awaits, blocks])
def test_it_neither_keeps_the_killer_from_its_last_chance_nor_is_blamed(store, spawn, step):
    assert [exit_code(spawn(serve, store, step)) for _ in range(5)] == [7, 7, 7, 7, 0]
