"""Durable fan-outs against a bare aiohttp script, on a loopback server in a process of its own.

Usage: webhooks.py [NAME...]

Each measurement has a fresh process. Times are medians, and the sides take turns.
"""

import asyncio
import multiprocessing
import resource
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import aiohttp
from aiohttp import web
from costs import Figure

from anabranch import Engine, Flow
from anabranch.nodes import fanout

AT_ONCE, ROUNDS = 50, 5
DATA = {"order": 1042, "customer": "ada@example.com", "lines": [{"sku": "tea", "count": 2}]}

_spawn = multiprocessing.get_context("spawn")


def serve(listener: socket.socket) -> None:
    async def answer(request: web.Request) -> web.Response:
        body = await request.json()
        if delay := int(request.match_info["ms"]):
            await asyncio.sleep(delay / 1000)
        return web.json_response({"call": int(request.match_info["call"]), "order": body["order"]})

    app = web.Application()
    app.router.add_post("/{ms}/{call}", answer)
    web.run_app(app, sock=listener, print=None, access_log=None, backlog=1024)


async def bare(urls: list[str], folder: str) -> list[Any]:
    """Workers that pull, which is faster and smaller than a task for each call."""
    replies: list[Any] = [None] * len(urls)
    calls = enumerate(urls)

    async def work(session: aiohttp.ClientSession) -> None:
        for index, url in calls:
            async with session.post(url, json=DATA) as response:
                replies[index] = await response.json()

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(work(session) for _ in range(AT_ONCE)))
    return replies


async def durable(urls: list[str], folder: str) -> list[Any]:
    """With making the store, and closing it."""
    step = fanout.with_(urls="{{ state.urls }}", data=DATA, concurrency=AT_ONCE, into="got")
    async with Engine(folder) as engine:
        run = await engine.run(Flow("hooks", dict, [step]), {"urls": urls})
    return [each["data"] for each in run.state["got"]["results"]]


SIDES = (bare, durable)


class Taken(NamedTuple):
    seconds: float
    cpu: float
    halfway: float
    """The most memory that the process has had by half of its time, in MB."""
    peak: float


def peak() -> float:
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def measure(side: Callable[..., Any], base: str, calls: int, ms: int) -> Taken:
    urls = [f"{base}/{ms}/{call}" for call in range(calls)]
    replies, peaks = [], []

    async def watched(folder: str) -> None:
        work = asyncio.ensure_future(side(urls, folder))
        while not work.done():
            peaks.append(peak())
            await asyncio.wait([work], timeout=0.05)
        replies.extend(work.result())

    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        start, cpu = time.perf_counter(), time.process_time()
        asyncio.run(watched(folder))
        taken = time.perf_counter() - start, time.process_time() - cpu
    most = peak()
    assert replies == [{"call": call, "order": DATA["order"]} for call in range(calls)]
    return Taken(*taken, median(peaks), most)


def fresh(*arguments: Any) -> Taken:
    with ProcessPoolExecutor(1, _spawn) as pool:
        return pool.submit(measure, *arguments).result()


def race(base: str, calls: int, ms: int, limit: float) -> Iterator[Figure]:
    rounds = [[fresh(side, base, calls, ms) for side in SIDES] for _ in range(ROUNDS)]
    times = {}
    for side, taken in zip(SIDES, zip(*rounds, strict=True), strict=True):
        times[side] = median(each.seconds for each in taken)
        title = f"{calls:,} calls of {ms} ms, {AT_ONCE} at once: {side.__name__} (s)"
        yield Figure(title, times[side])
        yield Figure("  CPU (µs a call)", median(each.cpu for each in taken) / calls * 1e6)
    yield Figure("  the ratio of the times", times[durable] / times[bare], limit)


def memory(base: str) -> Iterator[Figure]:
    """Each side holds every URL and every reply. The peak comes when the result is stored."""
    for side in SIDES:
        for calls in (2000, 20_000):
            taken = fresh(side, base, calls, 0)
            yield Figure(f"{calls:,} calls: {side.__name__}, memory halfway (MB)", taken.halfway)
            yield Figure("  at its peak (MB)", taken.peak)


COSTS: dict[str, Callable[[str], Iterator[Figure]]] = {
    "slow": partial(race, calls=1000, ms=50, limit=1.1),
    "many": partial(race, calls=20_000, ms=0, limit=1.5),
    "memory": memory,
}


def main(names: list[str]) -> bool:
    met = True
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        base = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = _spawn.Process(target=serve, args=(listener,), daemon=True)
        server.start()
        try:
            fresh(bare, base, 100, 0)  # by then the server is up
            for name in names or COSTS:
                for title, value, limit in COSTS[name](base):
                    met &= (within := limit is None or value <= limit)
                    verdict = (
                        f"  {'met' if within else 'MISSED'}: at most {limit:g}" if limit else ""
                    )
                    print(f"{title:76}{value:8.2f}{verdict}", flush=True)
        finally:
            server.kill()
    return met


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - COSTS.keys():
        sys.exit(f"No cost {unknown.pop()!r}. Choose from {', '.join(COSTS)}.")
    sys.exit(not main(sys.argv[1:]))
