"""The flows of the stores in this folder. Change them only as a user's code may change."""

import asyncio
import datetime as dt
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum
from typing import Any

from anabranch import (
    Append,
    Blob,
    Context,
    End,
    Flow,
    Loop,
    Migration,
    Retry,
    Scatter,
    Secret,
    Sink,
    Sleep,
    Split,
    Try,
    Wait,
    Writer,
    node,
)


class Size(Enum):
    SMALL = "small"


@dataclass
class Job:
    log: list[str] = field(default_factory=list)
    items: list[int] = field(default_factory=lambda: [1, 2, 3])
    out: list[int] = field(default_factory=list)
    n: int = 0
    answer: str = ""
    values: Any = None


@dataclass
class World:
    """While `writing`, the nodes that leave a run half finished hang or fail."""

    writing: bool
    keys: dict[str, str] = field(default_factory=dict)
    calls: list[str] = field(default_factory=list)

    async def stall(self, ctx):
        self.keys[ctx.run_id] = ctx.key
        if self.writing:
            await asyncio.Event().wait()


VALUES = {
    "numbers": (2**80, -0.0, Decimal("1.10"), True),
    "when": dt.datetime(2027, 1, 2, 3, 4, tzinfo=dt.UTC),
    (1, "key"): {Size.SMALL},
    "text": "é" * 2000,
    "file": Blob(bytes(range(256)) * 8, "a.bin"),
    "token": Secret("API_TOKEN"),
}


def say(name):
    async def function(job, ctx: Context):
        ctx.deps.calls.append(name)
        job.log.append(name)

    return node(function, name=name)


async def stall(job: Job, ctx: Context):
    await ctx.deps.stall(ctx)
    job.log.append("stall")


async def fail(job: Job, ctx: Context):
    if ctx.deps.writing:
        raise OSError("down")


async def double(item: int, ctx: Context) -> int:
    ctx.deps.calls.append(f"double {item}")
    if item == 2:
        await ctx.deps.stall(ctx)
    return item * 2


async def count(job: Job):
    job.n += 1


async def remember(job: Job, ctx: Context):
    ctx.kv("memory").add("visits", 1)
    ctx.kv("memory")["values"] = VALUES


def counting(job: Job, ctx: Context):
    """Its cursor is behind, so that some items are replayed and checked."""
    ctx.deps.calls.append(f"from {ctx.cursor}")
    for n in range(ctx.cursor or 0, 40):
        yield {"n": n, "text": f"row {n}"}
        if n % 8 == 7:
            ctx.cursor = n + 1


def holding(n):
    async def hold(row: dict, ctx: Context):
        ctx.deps.calls.append(row["n"])
        if row["n"] == n:
            await ctx.deps.stall(ctx)

    return node(hold)


@node(batch=True)
async def negate(rows: list[dict], ctx: Context):
    ctx.deps.calls.append(f"negate {rows[0]['n']}")
    for row in rows:
        row["n"] *= -1


@node(batch=True)
async def restore(rows: list[dict], ctx: Context):
    ctx.deps.calls.append(f"restore {rows[0]['n']}")
    if rows[0]["n"] == -20:
        await ctx.deps.stall(ctx)
    for row in rows:
        row["n"] *= -1


class Counter(Sink, Writer):
    def open(self, state, ctx, position):
        self.count, self.world = position or 0, ctx.deps
        return self

    def write(self, results):
        self.count += len(results)

    def save(self):
        return self.count

    def finish(self):
        self.world.calls.append(f"wrote {self.count}")


OUT = Append("out", "n")
STREAMS = {
    "stream": Scatter(counting, holding(35), into=OUT, concurrency=1),
    "batch": Scatter(counting, [negate, restore], batch=20, into=OUT, concurrency=1),
    "put away": Scatter(counting, holding(0), into=OUT, concurrency=2),
    "compacted": Scatter(counting, holding(37), into=[OUT, Counter()], concurrency=1),
}
"""Since format 3."""
ASK = Wait("ask", into="answer", key="answer")
BOOK = say("book").undo(say("cancel"))
STEPS = {
    "completed": [say("a"), remember],
    "parked": [say("a"), ASK, say("b")],
    "answered": [ASK, say("b")],
    "asleep": [Sleep(3600), say("b")],
    "branches": Split({"x": [say("a"), stall], "y": say("b"), "z": ASK}),
    "items": Scatter("items", double, into="out"),
    "backing off": [node(fail, retry=Retry(2, backoff=3600)), say("b")],
    "failed": [say("a"), BOOK, fail],
    "undoing": [BOOK, say("fly").undo(stall), End("no", failed=True)],
    "cleaning up": Try([say("a"), fail], finally_=stall),
    "once": [node(stall, once=True), say("b")],
    "long": [BOOK, Loop([count, Try(Flow("inner", Job, []))], over="items"), ASK],
    "handing off": End(start=Flow("next", Job, [say("a"), ASK], types=[Size])),
}
FLOWS = {name: Flow(name, Job, steps, types=[Size]) for name, steps in (STEPS | STREAMS).items()}
FLOWS["migrated"] = Flow(
    "migrated", Job, [Wait("first"), ASK], migrations=[Migration("m", renamed={"old": "first"})]
)
UNMIGRATED = Flow("migrated", Job, [Wait("old"), ASK])
