"""The workloads on Anabranch, with its default settings."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from workloads import Bench

from anabranch import Engine, Flow, Loop, Scatter, Split, Wait, node


@dataclass
class Count:
    x: int = 0
    blob: str = ""


@dataclass
class Items:
    items: list[int]
    out: list[int] = field(default_factory=list)


async def async_step(state: Any) -> None:
    state.x += 1


async def awaiting_step(state: Any) -> None:
    state.x = await async_work(state.x)


def sync_step(state: Any) -> None:
    state.x += 1


async def async_work(item: int) -> int:
    return item + 1


def sync_work(item: int) -> int:
    return item + 1


def _models() -> tuple[Any, Any]:
    from pydantic import BaseModel

    class Count(BaseModel):
        x: int = 0
        blob: str = ""

    class Items(BaseModel):
        items: list[int]
        out: list[int] = []

    return Count, Items


def _branch(number: int, is_sync: bool) -> Any:
    def sync_branch(state: Any) -> None:
        state.out.append(number + 1)

    async def async_branch(state: Any) -> None:
        state.out.append(number + 1)

    return node(sync_branch if is_sync else async_branch, name=f"b{number}")


def _prepare(b: Bench, step: Any, pydantic: bool) -> tuple[Flow[Any], Any]:
    count, items = _models() if pydantic else (Count, Items)
    if b.shape == "branches":
        split = Split({f"b{i}": _branch(i, step is sync_step) for i in range(b.n)})
        return Flow("branches", items, [split]), items(items=[])
    if b.shape == "loop":
        loop = Loop(step, until=lambda state: state.x == b.n, max_iterations=b.n)
        return Flow("loop", count, [loop]), count()
    if b.shape == "waits":
        return Flow("waits", count, [step, Wait("go"), node(step, name="after")]), count()
    if b.fanout:
        scatter = Scatter("items", sync_work if step is sync_step else async_work, into="out")
        return Flow("fanout", items, [scatter]), items(items=list(range(b.n)))
    step = node(step)
    return Flow("chain", count, [step.named(f"s{i}") for i in range(b.steps)]), count(blob=b.blob())


async def anabranch(b: Bench, *, step: Any = async_step, pydantic: bool = False) -> None:
    flow, start = _prepare(b, step, pydantic)
    async with Engine(b.server or (b.db if b.durable else None), flows=[flow]) as engine:
        with b.timed() as out:
            if b.fanout:
                out += (await engine.run(flow, start)).state.out
            elif b.workload == "durable_runs":
                runs = await asyncio.gather(*(engine.run(flow, start) for _ in b.runs))
                out += [run.state.x for run in runs]
            elif b.shape == "waits":
                parked = [await engine.run(flow, start) for _ in b.runs]
                out += [(await engine.signal(run.id, "go")).state.x for run in parked]
            else:
                out += [(await engine.run(flow, start)).state.x for _ in b.runs]


def blocking(b: Bench) -> None:
    """Sync nodes through `engine.sync`: a program with no async code at all."""
    flow, start = _prepare(b, sync_step, pydantic=False)
    with Engine(b.db if b.durable else None, flows=[flow]) as engine, b.timed() as out:
        if b.fanout:
            out += engine.sync.run(flow, start).state.out
        elif b.workload == "durable_runs":
            handles = [engine.sync.start(flow, start) for _ in b.runs]
            out += [handle.result().state.x for handle in handles]
        elif b.shape == "waits":
            parked = [engine.sync.run(flow, start) for _ in b.runs]
            out += [engine.sync.signal(run.id, "go").state.x for run in parked]
        else:
            out += [engine.sync.run(flow, start).state.x for _ in b.runs]
