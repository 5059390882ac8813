"""A flow of three steps for each item, unbatched and durable, beside LangGraph.

Each measurement has a process of its own, and they take turns. LangGraph slows down as the items
grow, so it is measured on few, and its best rate counts.
"""

import asyncio
import json
import operator
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median
from typing import Annotated, Any, TypedDict

from workloads import TELEMETRY_OFF

ROUNDS = 3
CASES = [("ours", 10_000), ("ours", 100_000), ("sync", 100_000), ("peer", 100), ("peer", 1000)]


@dataclass
class Item:
    n: int


async def ours(count: int, store: str, *, sync: bool = False) -> tuple[float, int]:
    from anabranch import Engine, Flow, Reduce, Scatter, node

    def items(state: dict[str, Any]) -> Iterator[Item]:
        yield from map(Item, range(count))

    def blocking(item: Item) -> None:
        item.n += 1

    async def step(item: Item) -> None:
        item.n += 1

    body = [node(blocking if sync else step, name=name) for name in "abc"]
    total = Reduce("total", lambda total, item: total + item.n, 0)
    flow = Flow("items", dict, Scatter(items, body, into=total))
    async with Engine(store) as engine:
        began = time.perf_counter()
        run = await engine.run(flow, {})
        return time.perf_counter() - began, run.state["total"]


async def peer(count: int, store: str) -> tuple[float, int]:
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import START, StateGraph
    from langgraph.types import Send

    class Total(TypedDict):
        total: Annotated[int, operator.add]

    class One(Total):
        n: int

    async def step(state: One) -> dict[str, int]:
        return {"n": state["n"] + 1}

    async def last(state: One) -> dict[str, int]:
        return {"total": state["n"] + 1}

    body: Any = StateGraph(One, output_schema=Total)
    body.add_sequence([("a", step), ("b", step), ("c", last)]).add_edge(START, "a")
    outer: Any = StateGraph(Total).add_node("body", body.compile())
    outer.add_conditional_edges(START, lambda _: [Send("body", {"n": n}) for n in range(count)])
    async with AsyncSqliteSaver.from_conn_string(store) as saver:
        await saver.setup()
        graph, config = outer.compile(checkpointer=saver), {"configurable": {"thread_id": "t"}}
        began = time.perf_counter()
        state = await graph.ainvoke({"total": 0}, config, durability="sync")
        return time.perf_counter() - began, state["total"]


def measure(way: str, count: int) -> None:
    os.environ.update(TELEMETRY_OFF)
    with tempfile.TemporaryDirectory() as folder:
        store = os.path.join(folder, "runs.db")
        work = peer(count, store) if way == "peer" else ours(count, store, sync=way == "sync")
        seconds, total = asyncio.run(work)
        assert total == sum(range(3, count + 3))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(json.dumps([seconds / count * 1e6, peak, os.path.getsize(store) / 2**20]))


def main() -> bool:
    samples: dict[tuple[str, int], list[list[float]]] = {case: [] for case in CASES}
    for _ in range(ROUNDS):
        for way, count in CASES:
            output = subprocess.check_output([sys.executable, __file__, way, str(count)])
            samples[way, count].append(json.loads(output))
    print("| Engine | Items | µs an item | Peak MB | Store MB |\n" + "|---" * 5 + "|")
    names = {"ours": "Anabranch", "sync": "Anabranch, sync nodes", "peer": "LangGraph"}
    times = {}
    for (way, count), taken in samples.items():
        times[way, count], peak, store = map(median, zip(*taken, strict=True))
        print(f"| {names[way]} | {count:,} | {times[way, count]:.0f} | {peak:.0f} | {store:.1f} |")
    faster = min(times["peer", 100], times["peer", 1000]) / times["ours", 100_000]
    growth = times["ours", 100_000] / times["ours", 10_000]
    print(f"\n{faster:.1f} times LangGraph's best rate (at least 10).")
    print(f"An item takes {growth:.2f} times as long among ten times as many (limit 1.25).")
    return faster >= 10 and growth <= 1.25


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1], int(sys.argv[2]))
    else:
        sys.exit(not main())
