"""A durable scatter of CPU-bound items, against a plain loop, a process pool and Dask's own map.

Usage: executors.py [NAME...]

Every side has two workers, which are warm. Times are medians, and the sides take turns.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context
from statistics import median
from typing import Any

from costs import Figure

from anabranch import Engine, Flow, Scatter

WORKERS, ROUNDS = 2, 3
LOOP, OURS = "a plain loop", "a durable scatter"

Side = Callable[[list[int]], list[int]]


def burn(turns: int) -> int:
    total = 0
    for turn in range(turns):
        total = (total + turn * turn) % 1009
    return total


def items_of(ms: float, count: int) -> list[int]:
    """The work is fixed, and not its time, so that a worker which has to wait gains nothing."""
    times = []
    for _ in range(9):
        start = time.process_time()
        burn(200_000)
        times.append(time.process_time() - start)
    turns = round(200_000 * ms / 1000 / median(times))
    return [turns + index % 7 for index in range(count)]


@contextmanager
def durable(executor: Any) -> Iterator[Side]:
    """With the default concurrency, and no word about chunks."""
    flow = Flow("burn", dict, [Scatter("items", burn, into="totals", executor="cores")])
    with (
        tempfile.TemporaryDirectory(prefix="bench-") as folder,
        Engine(folder, executors={"cores": executor}) as engine,
    ):
        yield lambda items: engine.sync.run(flow, {"items": items}).state["totals"]


def timed(sides: Mapping[str, Side], items: list[int]) -> tuple[dict[str, float], list[Figure]]:
    totals = {item: burn(item) for item in set(items)}
    taken: dict[str, list[tuple[float, float]]] = {name: [] for name in sides}
    for side in sides.values():
        side([200_000] * 4 * WORKERS)
    for _ in range(ROUNDS):
        for name, side in sides.items():
            start, cpu = time.perf_counter(), time.process_time()
            results = side(items)
            taken[name].append((time.perf_counter() - start, time.process_time() - cpu))
            assert results == [totals[item] for item in items]
    times = {name: median(each[0] for each in taken[name]) for name in sides}
    figures = [Figure(f"  {name} (s)", seconds) for name, seconds in times.items()]
    cpu = median(each[1] for each in taken[OURS]) / len(items) * 1e6
    return times, [*figures, Figure("  CPU in the engine's process (µs an item)", cpu)]


def processes(ms: float, count: int, chunks: tuple[int, ...]) -> Iterator[Figure]:
    with (
        ProcessPoolExecutor(WORKERS, get_context("spawn")) as pool,
        durable(f"process:{WORKERS}") as ours,
    ):
        maps: dict[str, Side] = {
            f"ProcessPoolExecutor.map, chunks of {size}": (
                lambda items, size=size: list(pool.map(burn, items, chunksize=size))
            )
            for size in chunks
        }
        sides = {LOOP: lambda items: list(map(burn, items)), **maps, OURS: ours}
        times, figures = timed(sides, items_of(ms, count))
    yield Figure(f"Processes, {count:,} items (ms each)", ms)
    yield from figures
    yield Figure("  its time over the loop's", times[OURS] / times[LOOP], round(1 / 1.8, 3))
    yield Figure("  its time over the best map's", times[OURS] / min(map(times.get, maps)), 1.15)


def dask(ms: float, count: int) -> Iterator[Figure]:
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=WORKERS, threads_per_worker=1, host="127.0.0.1", dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
        durable(cluster.scheduler_address) as ours,
    ):  # fmt: skip
        sides = {"client.map": lambda items: client.gather(client.map(burn, items, pure=False))}
        times, figures = timed({**sides, OURS: ours}, items_of(ms, count))
    yield Figure(f"Dask, {count:,} items (ms each)", ms)
    yield from figures
    yield Figure("  its time over that of client.map", times[OURS] / times["client.map"], 0.5)


COSTS: dict[str, Callable[[], Iterator[Figure]]] = {
    "short": partial(processes, 1, 4000, (10, 100, 500)),
    "long": partial(processes, 100, 40, (1, 4)),
    "dask": partial(dask, 1, 4000),
}


def main(names: list[str]) -> bool:
    met = True
    for name in names or COSTS:
        for title, value, limit in COSTS[name]():
            met &= (within := limit is None or value <= limit)
            verdict = f"  {'met' if within else 'MISSED'}: at most {limit:g}" if limit else ""
            print(f"{title:76}{value:8.3f}{verdict}", flush=True)
    return met


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - COSTS.keys():
        sys.exit(f"No cost {unknown.pop()!r}. Choose from {', '.join(COSTS)}.")
    sys.exit(not main(sys.argv[1:]))
