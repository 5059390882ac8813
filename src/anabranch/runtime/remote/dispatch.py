"""The calls that wait for one executor, and the chunks that they go in."""

import asyncio
import pickle
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from math import ceil
from time import monotonic
from typing import Any
from uuid import uuid4

from anabranch.contracts.executor import Executor, Pool, Worker, WorkerLost
from anabranch.model.errors import ProcessKilled, Refusal
from anabranch.runtime.failure import Failure
from anabranch.runtime.remote.errand import Answer, Question
from anabranch.runtime.remote.parcels import Parcel, Shelf
from anabranch.runtime.remote.worker import KEPT, Chunk, Reply
from anabranch.state import secret

DEATHS = 3
"""A call fails once it has lost this many workers, each of which ran nothing else."""

_SHORTEST, _LONGEST = 0.08, 0.25
"""The bounds of the time that a chunk should take. A call waits this long for its chunk-mates."""
_WORTH = 30
"""A chunk should take this many times what it costs to send."""
_BYTES = 4 << 20


class Line:
    """The calls of one step in one run, which may share a chunk."""

    each = _LONGEST
    """Seconds that a call takes, lately."""
    weight = 1.0
    """Its bytes, there and back."""
    largest = 0

    def __init__(self, task: Parcel) -> None:
        self.task = task
        self.waiting: deque[Request] = deque()
        self.secrets: set[str] = set()
        """The names of those that its calls have asked for."""


class Request:
    __slots__ = ("alone", "answer", "call", "deaths", "flight", "once", "parcels", "timer")

    def __init__(self, call: Any, parcels: list[Parcel], timer: Any, *, once: bool) -> None:
        self.call, self.parcels, self.timer, self.once = call, parcels, timer, once
        self.alone = once or timer is not None
        """Nothing else may be stopped with it, or blamed for it."""
        self.answer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.flight: _Flight | None = None
        self.deaths = 0

    def fail(self, error: BaseException) -> None:
        if not self.answer.done():
            # A failure is given the address of its call, so two calls cannot share one.
            own = Failure.decode(error.encode()) if isinstance(error, Failure) else error
            self.answer.set_exception(own)


class _Flight:
    """A chunk that is with a worker."""

    task: asyncio.Task[Any]
    stopped = False
    begun = False
    """Its calls may have run."""
    loading = False
    """Its worker is importing code. If that were stopped, a short timeout would always stop it."""

    def __init__(self, line: Line, requests: list[Request]) -> None:
        self.line, self.requests, self.wanted = line, requests, len(requests)
        self.landed = asyncio.Event()
        for request in requests:
            request.flight = self

    def stop(self) -> None:
        if not (self.stopped or self.landed.is_set()):
            self.stopped = True
            self.task.cancel()


def _doubted(error: Exception) -> WorkerLost:
    """Whatever kept the reply from us, it does not show that the call had no effect."""
    return WorkerLost(f"no reply came: {type(error).__name__}: {error}")


@asynccontextmanager
async def dispatching(
    executor: Executor, secrets: Mapping[str, str] | None
) -> AsyncIterator["Dispatcher"]:
    shelf = Shelf(executor.blobs and f"{executor.blobs.rstrip('/')}/anabranch-{uuid4().hex}")
    async with executor.open() as pool:
        is_local = getattr(executor, "is_local", False)
        dispatcher = Dispatcher(pool, shelf, {} if secrets is None else secrets, is_local)
        try:
            yield dispatcher
        finally:
            await dispatcher.close()
    if shelf.url:
        await asyncio.to_thread(shelf.clear)


class Dispatcher:
    """A lane for each busy worker takes chunks from the lines in turn."""

    def __init__(
        self, pool: Pool, shelf: Shelf, secrets: Mapping[str, str], is_local: bool
    ) -> None:
        self.pool, self.shelf, self._secrets, self._is_local = pool, shelf, secrets, is_local
        self._lines: dict[Line, None] = {}
        self._lanes: set[asyncio.Task[None]] = set()
        self._seeking = 0
        """The lanes that have no chunk yet."""
        self._toll = _LONGEST
        """Seconds that a chunk costs beyond its calls."""
        self._stillborn = 0
        """How many workers in a row were lost before they had a chunk."""
        self._closed = False

    async def call(self, line: Line, request: Request) -> Any:
        line.waiting.append(request)
        self._lines[line] = None
        self._staff()
        try:
            return await request.answer
        except asyncio.CancelledError:
            if (flight := request.flight) is not None:
                # Its chunk-mates get the time to finish. A retry or a clean-up must not overlap it.
                flight.wanted -= 1
                grace = 2 * self._span if flight.wanted else 0
                if not flight.loading:
                    asyncio.get_running_loop().call_later(grace, flight.stop)
                    await flight.landed.wait()
            raise

    async def close(self) -> None:
        self._closed = True
        for lane in self._lanes:
            lane.cancel()
        if self._lanes:
            await asyncio.wait(self._lanes)

    @property
    def _span(self) -> float:
        return min(max(_WORTH * self._toll, _SHORTEST), _LONGEST)

    def _staff(self) -> None:
        while len(self._lanes) < max(self.pool.size, 1) and not self._closed:
            if self._seeking >= sum(len(line.waiting) for line in self._lines):
                return
            self._seeking += 1
            self._lanes.add(asyncio.create_task(self._lane()))

    async def _lane(self) -> None:
        """One chunk, from borrowing a worker to giving it back."""
        flight, lane = None, asyncio.current_task()
        assert lane is not None
        try:
            async with self.pool.worker() as worker:
                self._stillborn = 0
                if flight := self._next():
                    self._seeking, flight.task = self._seeking - 1, lane
                    await self._fly(flight, worker)
                    flight.landed.set()
        except WorkerLost as error:
            self._lost(flight, error)
        except Exception as error:
            for request in flight.requests if flight else self._drain():
                request.fail(_doubted(error) if request.once and flight and flight.begun else error)
        finally:
            self._lanes.discard(lane)
            if flight is None:
                self._seeking -= 1
            else:
                self._return(flight)
            if not lane.cancelling() or (flight and flight.stopped):
                self._staff()

    def _drain(self) -> list[Request]:
        lines, self._lines = self._lines, {}
        return [line.waiting.popleft() for line in lines for _ in range(len(line.waiting))]

    def _next(self) -> _Flight | None:
        while self._lines:
            del self._lines[line := next(iter(self._lines))]
            waiting, requests = line.waiting, list[Request]()
            parcels = set[Parcel]()
            # No worker takes more than its share, or the others would idle at the end.
            share = ceil(len(waiting) / max(self.pool.size, 1))
            size = min(self._span / line.each, _BYTES / line.weight, share, 4 * line.largest)
            while waiting and not (requests and (len(requests) >= size or waiting[0].alone)):
                if not (request := waiting.popleft()).answer.done():
                    requests.append(request)
                    parcels.update(request.parcels)
                    if request.alone or len(parcels) > KEPT // 4:
                        break
            if waiting:
                self._lines[line] = None
            if requests:
                return _Flight(line, requests)
        return None

    def _return(self, flight: _Flight) -> None:
        """What has no answer yet goes back to the head of its line."""
        flight.landed.set()
        for request in reversed(flight.requests):
            request.flight = None
            if not request.answer.done():
                request.alone |= flight.stopped  # it may be the slow one, and be stopped again
                flight.line.waiting.appendleft(request)
                self._lines[flight.line] = None

    def _lost(self, flight: _Flight | None, error: WorkerLost) -> None:
        if flight is None:
            self._stillborn += 1
            if self._stillborn >= DEATHS * max(self.pool.size, 1):
                self._stillborn = 0
                for request in self._drain():
                    request.fail(ProcessKilled(f"no worker can be started: {error}."))
            return
        for request in flight.requests:
            if request.timer is not None:
                request.timer.cancel()
            request.deaths += request.alone
            request.alone = True
            if request.once and flight.begun:
                request.fail(error)
            elif request.deaths >= DEATHS:
                advice = "Look for what exits, crashes or runs out of memory in it."
                request.fail(ProcessKilled(f"it lost {DEATHS} workers: {error}. {advice}"))

    async def _fly(self, flight: _Flight, worker: Worker) -> None:
        line, requests = flight.line, flight.requests
        parcels = {each.token: each for request in requests for each in request.parcels}
        parcels = {line.task.token: line.task} | parcels
        calls, timer = [request.call for request in requests], requests[0].timer
        message = (
            list(parcels),
            self._secrets_for(line),
            list(secret.names),
            2 * self._span,
            calls,
        )
        chunk = await self._chunk(message)
        while True:
            began = monotonic()
            if timer is not None:
                timer.start()
            flight.begun = True
            data = await worker(chunk)
            while type(reply := await self._aside(pickle.loads, data)) is Question:
                line.secrets.add(reply.name)
                answer = Answer(reply.errand, self._secrets.get(reply.name))
                data = await worker(await self._chunk(answer))
            if timer is not None:
                timer.cancel()
            if not reply.lacks:
                break
            flight.begun, flight.loading = False, True
            await self._deliver({token: parcels[token] for token in reply.lacks}, worker)
            flight.loading = False
            if flight.wanted < len(requests):
                return
        done = len(reply.outcomes)
        toll = monotonic() - began - reply.seconds
        self._toll = min(toll, 1.05 * self._toll)  # most of a long one is a wait for a busy core
        line.each = max(reply.seconds / done, 1e-6)
        line.weight = len(chunk.message) / len(requests) + len(data) / done
        line.largest = max(line.largest, done)
        for name in reply.revealed:  # so that the value is masked and refused here too
            with suppress(Refusal):
                secret.Secret(name).reveal()
        for request, outcome in zip(requests, reply.outcomes, strict=False):
            if not request.answer.done():
                request.answer.set_result(outcome)

    def _secrets_for(self, line: Line) -> tuple[dict[str, str], set[str]]:
        """Those that go with a chunk, and the names of those that it must ask for."""
        names = set(self._secrets)
        sent = names if self._is_local else names & line.secrets
        return {name: self._secrets[name] for name in sent}, names - sent

    async def _deliver(self, parcels: dict[bytes, Parcel], worker: Worker) -> None:
        while True:
            sent = {token: each.data for token, each in parcels.items()}
            reply: Reply = pickle.loads(await worker(await self._chunk(sent)))
            if reply.unloaded is None:
                return
            token, module, failed = reply.unloaded
            mended = parcels[token].data is not sent[token]  # by another lane, meanwhile
            if not (mended or (module and parcels[token].include(module))):
                raise failed.revive()

    async def _chunk(self, message: Any) -> Chunk:
        return Chunk(await self._aside(self.shelf.pack, message), self.shelf.url)

    async def _aside(self, function: Callable[[Any], Any], value: Any) -> Any:
        """Shared storage may be slow, so it is never used from the event loop."""
        return await asyncio.to_thread(function, value) if self.shelf.url else function(value)
