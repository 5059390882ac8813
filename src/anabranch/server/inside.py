"""All that the server takes from an engine beyond its public methods."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from anabranch.authoring.flow import Flow
from anabranch.engine.durable import Durable
from anabranch.engine.engine import Engine
from anabranch.runtime.host import must_bind

T = TypeVar("T")


class _Caller(Protocol):
    def __call__(self, work: Coroutine[Any, Any, T]) -> Awaitable[T]: ...


class Inside:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.has_journal = engine._path is not None
        self.flows: list[Flow[Any]] = engine._flows
        self.secrets, self.clock = engine._secrets, engine._clock
        self.call: _Caller = engine._bridge.call
        """Runs a coroutine on the engine's loop."""
        self.continuing: Callable[[Mapping[str, str]], AbstractContextManager[None]] | None = next(
            filter(None, (getattr(each, "continuing", None) for each in engine._observers)), None
        )
        """That of its `Traces`, which is not imported unless it is used."""

    @property
    def is_open(self) -> bool:
        return self._engine._bridge.loop is not None and hasattr(self._engine, "_runs")

    @property
    def is_cut_off(self) -> bool:
        """Whether its latest look at the store, as a worker, has failed."""
        return self._engine._runs.keeper._is_cut_off  # type: ignore[union-attr]

    @property
    def runs(self) -> Durable:
        return self._engine._durable("serve")

    def must_bind(self, flow: Flow[Any]) -> None:
        must_bind(flow.plan.executors, self._engine._executors)

    def replace(self, old: list[Flow[Any]], new: list[Flow[Any]]) -> None:
        """What is sent to the engine after this finds the new flows."""
        self.flows[:] = [*(each for each in self.flows if each not in old), *new]
        if self.is_open and (loop := self._engine._bridge.loop) is not None:
            if loop is _running_loop():
                self.runs.keeper.replace(old, new)
            else:
                loop.call_soon_threadsafe(self.runs.keeper.replace, old, new)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
