"""The workers of a Dask cluster."""

import asyncio
import concurrent.futures
import os
import threading
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any
from uuid import uuid4

from anabranch.contracts.executor import Job, Pool, Worker, WorkerLost
from anabranch.extras import library
from anabranch.model.errors import UsageError

_POLL = 0.2

_running: dict[str, tuple[threading.Event, threading.Event]] = {}
"""In a worker, by key: that a job is abandoned, and that its task can end."""


class Dask:
    """A cluster, by its scheduler's address or by a client, which stays yours to close.

    `blobs` is a folder or an fsspec URL that the engine and every worker can read and write.
    Large blobs then go through it, and not through the scheduler.
    """

    def __init__(self, scheduler: Any, *, blobs: str | os.PathLike[str] | None = None) -> None:
        if not (isinstance(scheduler, str) or hasattr(scheduler, "scheduler_info")):
            raise UsageError(f"Dask takes an address or a client, not {scheduler!r:.60}.")
        self.scheduler = scheduler
        self.blobs = None if blobs is None else os.fspath(blobs)
        if self.blobs is not None and "://" not in self.blobs:
            self.blobs = os.path.abspath(self.blobs)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Pool]:
        distributed = await asyncio.to_thread(library, "distributed", "dask", "Dask")
        address, security = self.scheduler, None
        if not isinstance(address, str):  # a client is tied to its own event loop
            address, security = address.scheduler.address, address.security
        cluster = _Cluster(
            partial(
                distributed.Client, address, security=security, name="anabranch",
                asynchronous=True, set_as_default=False,
            )
        )  # fmt: skip
        await cluster.look()
        watching = asyncio.create_task(cluster.watch())
        try:
            yield cluster
        finally:
            watching.cancel()
            await cluster.client.close()


class _Cluster:
    client: Any = None

    def __init__(self, connect: Any) -> None:
        self._connect, self._connecting = connect, asyncio.Lock()
        self._threads: dict[str, int] = {}
        self._busy = Counter[str]()

    @property
    def size(self) -> int:
        return sum(self._threads.values())

    async def look(self) -> None:
        async with self._connecting:
            if self.client is None or self.client.status == "closed":
                self.client = await self._connect()
        self._threads = await self.client.nthreads()

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_POLL)
            try:
                await self.look()
            except Exception:
                self._threads = {}  # whoever wants a worker looks again, and meets the error

    @asynccontextmanager
    async def worker(self) -> AsyncIterator[Worker]:
        while not (free := +(Counter(self._threads) - self._busy)):
            await self.look()
            if not Counter(self._threads) - self._busy:
                await asyncio.sleep(_POLL)
        [(address, _)] = free.most_common(1)
        self._busy[address] += 1
        try:
            yield partial(self._run, address)
        finally:
            self._busy[address] -= 1

    async def _run(self, address: str, job: Job) -> bytes:
        from distributed import KilledWorker

        key = f"anabranch-{uuid4().hex}"
        # Pinned, or Dask would run a dead worker's task again. It then waits for ever instead.
        future = self.client.submit(_serve, job, key, key=key, workers=[address])
        reply = asyncio.ensure_future(future)
        try:
            while not reply.done() and address in self._threads:
                await asyncio.wait([reply], timeout=_POLL)
            if future.cancelled():
                await self._abandon(address, key)
                raise WorkerLost("the Dask scheduler is gone, or has cancelled the call")
            if reply.done() and not reply.cancelled():
                with suppress(KilledWorker, OSError):
                    return bytes(reply.result())
        except asyncio.CancelledError:
            future.release()
            await self._abandon(address, key)
            raise
        finally:
            if not reply.cancel() and not reply.cancelled():
                reply.exception()  # or asyncio would log that nobody has looked at it
            future.release()
        self._threads.pop(address, None)
        raise WorkerLost(f"the Dask worker at {address} is gone")

    async def _abandon(self, address: str, key: str) -> None:
        with suppress(Exception):
            async with asyncio.timeout(1):
                await self.client.run(_abandon, key, workers=[address])


def _serve(job: Job, key: str) -> bytes:
    abandoned, over = _running[key] = threading.Event(), threading.Event()
    outcome = concurrent.futures.Future[bytes]()

    def work() -> None:
        try:
            outcome.set_result(job(abandoned))
        except BaseException as error:
            outcome.set_exception(error)
        over.set()

    # On a thread of its own, so that code which never returns holds no slot of the cluster.
    threading.Thread(target=work, name="anabranch", daemon=True).start()
    over.wait()
    del _running[key]
    return b"" if abandoned.is_set() else outcome.result()


def _abandon(key: str) -> None:
    for event in _running.get(key, ()):
        event.set()
