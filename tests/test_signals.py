"""A signal's handler may raise between any two lines of the engine."""

import asyncio
import os
import signal
import sys
from functools import partial
from itertools import count

import pytest
from processes import exit_code

import anabranch
from anabranch import Engine, Flow, Loop, Scatter, Split, node

OURS = os.path.dirname(anabranch.__file__)
START = {"n": 0, "items": [1, 2]}
undone = set()


async def book(state):
    state["n"] += 1


async def give_back(state):
    undone.add(state["n"])


async def echo(item):
    return item


async def idle(state):
    pass


async def fail(state):
    raise ValueError


FLOW = Flow(
    "f",
    dict,
    [
        Loop(node(book).undo(give_back), until=lambda state: state["n"] == 3),
        Split({"a": node(idle, name="a"), "b": node(idle, name="b")}),
        Scatter("items", echo, into="out"),
        fail,
    ],
)


async def run_until_line(store, id, line):
    lines = count(1)

    def trace(frame, event, _):
        if event == "line" and next(lines) == line:
            signal.raise_signal(signal.SIGTERM)
        return trace if frame.f_code.co_filename.startswith(OURS) else None

    async with Engine(store) as engine:
        sys.settrace(trace)
        try:
            await engine.run(FLOW, START, id=id, check=False)
        finally:
            sys.settrace(None)
    return next(lines)


async def go_on(store, id):
    async with Engine(store) as engine:
        return await engine.run(FLOW, START, id=id, check=False)


def stop_everywhere(store, handler, raised, first):
    signal.signal(signal.SIGTERM, handler)
    lines = min(asyncio.run(run_until_line(store, id, 0)) for id in "ab")
    for line in range(first, lines * 9 // 10, 211):
        undone.clear()
        with pytest.raises(raised):
            asyncio.run(run_until_line(store, str(line), line))
        run = asyncio.run(go_on(store, str(line)))
        assert (run.error.type, undone) == ("ValueError", {1, 2, 3}), line


def leave(*arguments):
    sys.exit(0)


@pytest.mark.parametrize(
    ("handler", "raised", "first"),
    [(partial(leave, "why"), SystemExit, 1), (signal.default_int_handler, KeyboardInterrupt, 100)],
)
def test_the_process_ends_and_its_run_goes_on_later(tmp_path, spawn, handler, raised, first):
    assert exit_code(spawn(stop_everywhere, tmp_path / "runs.db", handler, raised, first)) == 0
