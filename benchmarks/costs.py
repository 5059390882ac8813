"""What a run costs as its history, its neighbours and its state grow, against fixed limits.

Usage: costs.py [NAME...]

Each figure that is a time is a median, and the two sides of a ratio take turns.
"""

import asyncio
import base64
import gc
import random
import shutil
import sqlite3
import sys
import tempfile
import time
import tracemalloc
from collections.abc import AsyncIterator, Awaitable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from anabranch import Engine, Flow, Loop, Wait, node


class Figure(NamedTuple):
    title: str
    value: float
    limit: float | None = None


@dataclass
class State:
    n: int = 0
    goal: int = 0
    rows: list[Any] = field(default_factory=list)
    text: str = ""


async def count(state: State) -> None:
    state.n += 1


def repeat(step: Any) -> Loop[State]:
    return Loop(step, until=lambda state: state.n == state.goal, max_iterations=10**9)


async def timed(work: Awaitable[Any]) -> float:
    start = time.perf_counter()
    await work
    return (time.perf_counter() - start) * 1e3


def size(store: Path) -> int:
    with closing(sqlite3.connect(store)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return store.stat().st_size


async def resume(folder: Path) -> AsyncIterator[Figure]:
    """The time varies with how long ago the last snapshot was, so each size has several runs."""
    flow = Flow("long", State, [repeat(count), Wait("go")])
    times: dict[int, list[float]] = {1000: [], 100_000: []}
    extras = range(0, 140, 20)
    for steps in times:
        async with Engine(folder / f"{steps}.db") as engine:
            goals = [steps + extra for extra in extras]
            await asyncio.gather(*(engine.run(flow, State(goal=n), id=str(n)) for n in goals))
    for _ in range(3):
        copies = [shutil.copy(folder / f"{n}.db", folder / f"copy {n}.db") for n in times]
        async with Engine(copies[0], flows=[flow]) as few, Engine(copies[1], flows=[flow]) as many:
            for extra in extras:
                for steps, engine in zip(times, (few, many), strict=True):
                    times[steps].append(await timed(engine.signal(str(steps + extra), "go")))
    for steps, taken in times.items():
        yield Figure(f"resuming after {steps:,} steps (ms)", median(taken))
    yield Figure("  the ratio", median(times[100_000]) / median(times[1000]), 2)


async def parked(folder: Path) -> AsyncIterator[Figure]:
    flow = Flow("approval", State, [Wait("go", key="text"), count])
    times: dict[int, list[float]] = {100: [], 100_000: []}

    async def park(engine: Engine, numbers: range) -> None:
        for batch in (numbers[at : at + 500] for at in range(0, len(numbers), 500)):
            await asyncio.gather(*(engine.run(flow, State(text=str(n))) for n in batch))
        await asyncio.sleep(0.2)
        gc.collect()

    async with Engine(folder / "few.db") as few, Engine(folder / "many.db") as many:
        await park(few, range(100))
        await park(many, range(1000))
        tracemalloc.start()
        await park(many, range(1000, 100_000))
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        yield Figure("Python memory that parking 100,000 runs leaves (bytes a run)", held / 1e5, 2)
        cpu = time.process_time()
        await asyncio.sleep(2)
        yield Figure("CPU of two idle engines (%)", (time.process_time() - cpu) * 50)
        for key in random.Random(0).sample(range(100), 100):
            for runs, engine in zip(times, (few, many), strict=True):
                times[runs].append(await timed(engine.correlate(str(key * runs // 100))))
    for runs, taken in times.items():
        yield Figure(f"answering one of {runs:,} parked runs (ms)", median(taken))
    yield Figure("  the ratio", median(times[100_000]) / median(times[100]), 1.25)


async def appends(folder: Path) -> AsyncIterator[Figure]:
    noise, steps = random.Random(0), 2000

    def piece(length: int) -> str:
        return base64.b64encode(noise.randbytes(length)).decode()[:length]

    for kind, length in ((kind, length) for kind in ("list", "text") for length in (1000, 1024)):

        async def append(state: State, kind: str = kind, length: int = length) -> None:
            state.n += 1
            if kind == "list":
                state.rows.append(piece(length))
            else:
                state.text += piece(length)

        async with Engine(store := folder / f"{kind} {length}.db") as engine:
            run = await engine.run(Flow("grow", State, repeat(append)), State(goal=steps))
        assert sum(map(len, run.state.rows)) + len(run.state.text) == steps * length
        title = f"appending {length:,} bytes to a {kind}, 2,000 times (bytes stored a byte)"
        yield Figure(title, size(store) / (steps * length), 3)


async def untouched(folder: Path) -> AsyncIterator[Figure]:
    rows = [
        {"id": n, "name": f"customer {n}", "email": f"c{n}@example.com", "score": n / 7, "on": True}
        for n in range(10_000)  # 1 MB as JSON
    ]

    async def hidden(state: State) -> None:
        vars(state)["n"] += 1

    async def reads(state: State) -> None:
        state.n += state.rows[0]["on"]

    async with Engine(folder / "runs.db") as engine:

        async def step(function: Any, rows: list[Any]) -> float:
            """The difference of two lengths leaves out storing the input."""
            taken = []
            for steps in (20, 220):
                chain = [node(function, name=f"s{n}") for n in range(steps)]
                taken.append(await timed(engine.run(Flow("chain", State, chain), State(rows=rows))))
            return (taken[1] - taken[0]) / 200

        cases = {
            "a step beside nothing": (count, [], None),
            "a step beside an untouched 1 MB list of dicts": (count, rows, 1),
            "  if the node reads the list": (reads, rows, None),
            "  if its code does not show what it uses": (hidden, rows, None),
        }
        for title, (function, data, limit) in cases.items():
            yield Figure(
                f"{title} (ms)", median([await step(function, data) for _ in "12345"]), limit
            )


COSTS = {each.__name__: each for each in (resume, parked, appends, untouched)}


async def main(names: list[str]) -> bool:
    met = True
    for name in names or COSTS:
        with tempfile.TemporaryDirectory(prefix="bench-") as folder:
            async for title, value, limit in COSTS[name](Path(folder)):
                met &= (within := limit is None or value <= limit)
                verdict = f"  {'met' if within else 'MISSED'}: at most {limit:g}" if limit else ""
                print(f"{title:76}{value:8.2f}{verdict}", flush=True)
    return met


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - COSTS.keys():
        sys.exit(f"No cost {unknown.pop()!r}. Choose from {', '.join(COSTS)}.")
    sys.exit(not asyncio.run(main(sys.argv[1:])))
