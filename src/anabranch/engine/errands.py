"""Blocking calls. The two futures of `run_coroutine_threadsafe` cost more than a short run."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import CancelledError
from contextlib import suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

from anabranch.runtime.stopping import stops_process
from anabranch.runtime.threads import MOMENT, Outcome


class Errand:
    loop: asyncio.AbstractEventLoop | None = None
    task: asyncio.Task[None] | None = None
    is_prompt = False

    def __init__(self, work: Coroutine[Any, Any, Any]) -> None:
        self.work, self.context = work, copy_context()
        self.outcome: SimpleQueue[Outcome] = SimpleQueue()


class Errands:
    """A lone caller who came straight back last time will likely do so again.

    So the engine's own loop stands still for a moment to take the next call, which is cheaper than
    being woken. A run that this starts is then in time for the commit that earlier ones share.
    """

    def __init__(self, *, owns_loop: bool = False) -> None:
        self._owns_loop = owns_loop
        self._sent: SimpleQueue[Errand] = SimpleQueue()
        self._out = 0
        self._listening = False
        self._answered = 0.0

    def send(self, errand: Errand, loop: asyncio.AbstractEventLoop) -> None:
        errand.loop, errand.is_prompt = loop, monotonic() < self._answered + MOMENT
        self._sent.put(errand)
        if not self._listening:  # a loop that stops listening looks once more
            loop.call_soon_threadsafe(self._start_all)

    def call_off(self, errand: Errand) -> None:
        """However far `send` has come."""

        def cancel() -> None:
            self._start_all()
            if errand.task is not None:
                errand.task.cancel()

        if errand.loop is not None:
            with suppress(RuntimeError):  # it has closed
                errand.loop.call_soon_threadsafe(cancel)

    def _start_all(self) -> None:
        while not self._sent.empty():
            self._start(self._sent.get())

    def _start(self, errand: Errand) -> None:
        self._out += 1
        doing = self._do(errand)
        doing.send(None)  # into its `try`, or a task cancelled before its turn would never answer
        errand.task = errand.context.run(asyncio.create_task, doing)

    async def _do(self, errand: Errand) -> None:
        outcome: Outcome
        try:
            await asyncio.sleep(0)
            outcome = await errand.work, None
        except asyncio.CancelledError:
            errand.work.close()
            outcome = None, CancelledError()
        except BaseException as error:
            outcome = None, error
        self._out -= 1
        self._listening = errand.is_prompt and not self._out and self._owns_loop
        self._answered = monotonic()
        errand.outcome.put(outcome)
        if self._listening:
            self._listen()
        elif outcome[1] is not None and stops_process(outcome[1]):
            raise outcome[1]  # it is meant for the program whose loop this is

    def _listen(self) -> None:
        with suppress(Empty):
            self._start(self._sent.get(timeout=MOMENT))
        self._listening = False
        self._start_all()
