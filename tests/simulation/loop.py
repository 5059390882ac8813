"""An event loop that is turned by hand, and all else that would make two runs of a seed differ."""

import asyncio
import contextvars
import heapq
import itertools
import random
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from pkgutil import iter_modules
from typing import Any
from unittest import mock

from anabranch.engine import durable, history, warm  # noqa: F401 (so that their clocks are replaced)
from anabranch.runtime import compaction, fold, snapshot, threads
from anabranch.runtime.threads import Threads
from anabranch.state import field
from anabranch.stores.writer import Writer
from simulation.lockstep import Grants, Lockstep

EPOCH = 2.0**20
MOST_TURNS = 20_000
# What is imported on first use would come too late to be given the loop's time.
for _package in ("engine", "runtime", "stores.sqlite"):
    _path = import_module(f"anabranch.{_package}").__path__
    for _module in iter_modules(_path, f"anabranch.{_package}."):
        import_module(_module.name)

_SERVER = "anabranch.stores.postgres"


class Violation(Exception):
    """The engine has broken a promise."""


class Call:
    """A callback that is to come."""

    def __init__(self, function: Callable[..., object], args: Any = (), context: Any = None):
        self.function, self.args = function, args
        self.context = contextvars.copy_context() if context is None else context

    def cancel(self) -> None:
        self.function = None

    def __call__(self) -> None:
        if self.function is not None:
            self.context.run(self.function, *self.args)


class Agenda:
    """Callbacks by time. Those of one instant come in random order."""

    def __init__(self, time: float, chance: random.Random) -> None:
        self.time, self._chance, self._heap, self._order = time, chance, [], itertools.count()

    def add(self, when: float, call: Call) -> Call:
        heapq.heappush(self._heap, (when, self._chance.random(), next(self._order), call))
        return call

    def next(self) -> float | None:
        while self._heap and self._heap[0][-1].function is None:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def due(self) -> Iterator[Call]:
        while self._heap and self._heap[0][0] <= self.time:
            yield heapq.heappop(self._heap)[-1]


class Clock(Agenda):
    """The engine's clock, on which the scenario's time passes."""

    def now(self) -> float:
        return EPOCH + self.time

    def call_at(self, when: float, callback: Callable[[], object]) -> Call:
        return self.add(when - EPOCH, Call(callback))


class Loop(asyncio.AbstractEventLoop):
    """Callbacks keep their order, as asyncio promises. All else is shuffled.

    The loop's own time, which only the engine's polls go by, passes when `poll` says so.
    """

    on_commit: Callable[[Writer, Callable[[], Any]], Any]

    def __init__(self, chance: random.Random, now: float) -> None:
        self.chance, self.clock, self._own = chance, Clock(now, chance), Agenda(0.0, chance)
        self.ready: deque[Call] = deque()
        self.errors: list[dict[str, Any]] = []
        self.turns = 0
        self.threads: list[Lockstep] = []
        self.lag = chance.choice([0, 0, 2, 6])
        """The most turns that a timer, a thread or a node is late by."""
        self._ticks, self._tick = 0.0, chance.choice([0.0, 0.0, 0.002, 0.02])

    def time(self) -> float:
        return self._own.time

    def ticks(self) -> float:
        """Stands in for the clocks by which the engine ends a time slice, or finds a disk slow."""
        self._ticks += self._tick * self.chance.random() ** 4
        return self._ticks

    def call_soon(self, callback, *args, context=None):
        self.ready.append(call := Call(callback, args, context))
        return call

    def call_soon_threadsafe(self, callback, *args, context=None):
        callback(*args)  # only the watchdog has a real thread, and it must not add turns

    def call_at(self, when, callback, *args, context=None):
        return self._own.add(when, Call(callback, args, context))

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.time() + delay, callback, *args, context=context)

    def call_late(self, call: Callable[[], None], turns: int | None = None) -> None:
        turns = self.chance.randint(0, self.lag) if turns is None else turns
        self.call_soon(*((self.call_late, call, turns - 1) if turns else (call,)))

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **options):
        return asyncio.Task(coro, loop=self, **options)

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context):
        self.errors.append(context)

    def settle(self, frozen: Callable[[], bool] = lambda: False) -> bool:
        """Turn until nothing is left to do in this instant. False if it was `frozen` first."""
        asyncio._set_running_loop(self)
        try:
            while not frozen():
                for call in (*self.clock.due(), *self._own.due()):
                    self.call_late(call)
                if not self.ready:
                    return True
                self.turns += 1
                if self.turns > MOST_TURNS:
                    raise Violation(f"stuck: it is still busy after {MOST_TURNS} turns of the loop")
                for _ in range(len(self.ready)):
                    self.ready.popleft()()
            return False
        finally:
            asyncio._set_running_loop(None)

    def poll(self) -> None:
        """Let the loop's next timer fall due."""
        self._own.time = self._own.next() or self._own.time


@contextmanager
def controlled(*, snapshots: int | None, eager: int | None, keeps: bool) -> Iterator[None]:
    """The simulator's hooks: commits, threads, thresholds, and the clocks of real effort."""
    commit, begin = Writer._commit, fold.Fold.__init__

    def watched(writer: Writer, jobs: Any) -> Any:
        return asyncio.get_running_loop().on_commit(writer, lambda: commit(writer, jobs))

    def on_thread(_: Threads, function: Callable[..., Any], *args: Any, alone: bool = False) -> Any:
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        if getattr(function, "__qualname__", "").startswith("Threads.attend."):
            loop.threads.append(Lockstep(loop, partial(function, *args)))
            return future
        try:
            outcome = function(*args), None
        except Exception as error:
            outcome = None, error
        if alone and loop.chance.random() < 0.5:
            future.set_result(outcome)
        else:
            loop.call_late(lambda: future.done() or future.set_result(outcome))
        return future

    def narrow(self: fold.Fold, strand: Any, step: Any, item: Any, width: int) -> None:
        """Its thresholds grow with the width, which is more than most scenarios have items."""
        begin(self, strand, step, item, min(width, eager - 1))

    def post(self: Threads, *call: Any) -> None:
        self._loop.call_soon(*call)

    def ticks() -> float:
        return asyncio.get_running_loop().ticks()

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(Writer, "_commit", watched))
        stack.enter_context(mock.patch.object(Threads, "run", on_thread))
        stack.enter_context(mock.patch.object(Threads, "post", post))
        stack.enter_context(mock.patch.object(threads, "SimpleQueue", Grants))
        if eager:
            stack.enter_context(mock.patch.object(field, "LARGE", 2))
            stack.enter_context(mock.patch.object(fold, "EVERY", eager))
            stack.enter_context(mock.patch.object(fold.Fold, "__init__", narrow))
            stack.enter_context(mock.patch.object(compaction, "RECORDS", 4 * eager))
        if keeps:
            stack.enter_context(mock.patch.object(warm, "FEWEST", 0))
        if snapshots:
            stack.enter_context(mock.patch.multiple(snapshot, EVERY=snapshots, WORTH=0))
        if server := sys.modules.get(f"{_SERVER}.store"):  # its thread would tell at any moment
            stack.enter_context(mock.patch.object(server.PostgresStore, "_listen", lambda _: None))
        ours = [name for name in sys.modules if name.startswith("anabranch.")]
        for module in [sys.modules[name] for name in ours if not name.startswith(_SERVER)]:
            for name in ("monotonic", "perf_counter"):
                if getattr(module, name, None) is getattr(time, name):
                    stack.enter_context(mock.patch.object(module, name, ticks))
        yield
