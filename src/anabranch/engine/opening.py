"""Opening an engine's store and event loop, and closing them."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self, cast

from anabranch.authoring.flow import Flow
from anabranch.contracts.clock import Clock
from anabranch.engine.bridge import Bridge
from anabranch.extras import needing
from anabranch.lazy import later
from anabranch.model.errors import StoreError, UsageError

if TYPE_CHECKING:
    from anabranch.contracts.executor import Executor
    from anabranch.contracts.observer import Observer
    from anabranch.contracts.store import Store
    from anabranch.engine.durable import Durable
    from anabranch.engine.volatile import Volatile
    from anabranch.runtime.host import Host
    from anabranch.state import secret
    from anabranch.stores import location
    from anabranch.stores.store import SqlStore
else:
    Durable = later("anabranch.engine.durable", "Durable")
    location = later("anabranch.stores.location")
    secret = later("anabranch.state.secret")
    Volatile = later("anabranch.engine.volatile", "Volatile")
    Host = later("anabranch.runtime.host", "Host")

_CLOSE_PATIENCE = 1.0


class Opening:
    _path: location.Location | None
    _flows: list[Flow[Any]]
    _deps: Any
    _secrets: Mapping[str, str] | None
    _executors: Mapping[str, Executor | None]
    _observers: list[Observer]
    _clock: Clock
    _timers: bool
    _bridge: Bridge
    _runs: Durable | Volatile
    _store_type: type[SqlStore] | None = None

    async def __aenter__(self) -> Self:
        self._must_be_closed()
        await self._open()
        self._bridge.loop = asyncio.get_running_loop()
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            # Closing halfway would leave its runs owned by an engine that is gone.
            await asyncio.shield(self._close())
        finally:
            self._bridge.stop()

    def __enter__(self) -> Self:
        self._must_be_closed()
        self._bridge.start_thread()
        try:
            self._bridge.block(self._open())
        except BaseException:
            self._bridge.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._bridge.block(self._close())
        finally:
            self._bridge.stop()

    def _must_be_closed(self) -> None:
        if self._bridge.loop is not None:
            raise UsageError("The engine is open already.")

    async def _open(self) -> None:
        self._host = host = Host(self._clock, self._deps, self._secrets)
        host.executors, host.observers = self._executors, self._observers
        secret.learn((self._secrets or {}).values())
        if self._path is None:
            self._runs = Volatile(host)
            return
        try:
            kind = self._store_type or _kind_at(self._path)
            store = kind(self._path, host.threads, self._clock.now)
            await store.open()
        except BaseException:
            await host.close(_CLOSE_PATIENCE)
            host.threads.close()
            raise
        self._runs = Durable(host, store, timers=self._timers)
        for flow in self._flows:
            self._runs.archive.add(flow)

    async def _close(self) -> None:
        await self._runs.close()
        await self._host.close(_CLOSE_PATIENCE)
        if self._path is not None:
            await self.store.close()
        self._host.threads.close()

    def _durable(self, to: str) -> Durable:
        if self._path is None:
            raise UsageError(f"An engine with no journal cannot {to}. Give it a store.")
        return cast("Durable", self._runs)

    @property
    def store(self) -> Store:
        """The open store, for tools that need more than a `Run` says."""
        return self._durable("show its store").store


def store_exists(path: location.Location) -> bool:
    return _kind_at(path).exists(path)


def _kind_at(path: location.Location) -> type[SqlStore]:
    if not isinstance(path, location.Server):
        from anabranch.stores.sqlite.store import SqliteStore

        return SqliteStore
    with needing("postgres", "A PostgreSQL store", StoreError):
        from anabranch.stores.postgres.store import PostgresStore
    return PostgresStore
