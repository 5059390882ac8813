"""The public object."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, get_args

from anabranch.authoring.base import S
from anabranch.authoring.flow import Flow
from anabranch.contracts.clock import Clock, SystemClock
from anabranch.contracts.observer import Observer
from anabranch.engine.bridge import Bridge
from anabranch.engine.handle import Events, Handle
from anabranch.engine.opening import Opening
from anabranch.engine.sync import Blocking
from anabranch.executors import bind
from anabranch.lazy import later
from anabranch.model.errors import Conflict, UsageError, suggest
from anabranch.model.lifecycle import UNFINISHED, Status
from anabranch.model.retry import Duration, seconds
from anabranch.model.validate import is_duration

if TYPE_CHECKING:
    from anabranch.contracts.store import Pruned
    from anabranch.engine import answers, entries, history, inbox, upkeep
    from anabranch.engine.archive import Reader
    from anabranch.engine.following import DurableRun
    from anabranch.engine.run import Run, checked
    from anabranch.engine.runner import Request, Started, run_id
    from anabranch.engine.volatile import Volatile
    from anabranch.runtime.events import Event
    from anabranch.stores import location
else:
    answers = later("anabranch.engine.answers")
    entries = later("anabranch.engine.entries")
    history = later("anabranch.engine.history")
    inbox = later("anabranch.engine.inbox")
    upkeep = later("anabranch.engine.upkeep")
    Reader = later("anabranch.engine.archive", "Reader")
    DurableRun = later("anabranch.engine.following", "DurableRun")
    location = later("anabranch.stores.location")
    checked = later("anabranch.engine.run", "checked")
    Request = later("anabranch.engine.runner", "Request")
    run_id = later("anabranch.engine.runner", "run_id")
    Volatile = later("anabranch.engine.volatile", "Volatile")

_DEFAULT: Any = object()


def default_store() -> str:
    return os.environ.get("ANABRANCH_STORE") or ".anabranch/"


class Engine(Opening):
    """Runs flows. Open it with `with` or `async with`.

    `store` is a SQLite file, a folder for one, or a `postgresql://` URL. By default it is
    `$ANABRANCH_STORE`, or else `.anabranch/`. With None there is no journal: that is fastest, but
    a run cannot wait for an answer or be resumed. `flows` are those whose runs it can carry on.
    While it is open it fires their timers and takes their queued runs, unless `timers` is False.
    `deps` reaches nodes as `ctx.deps`. A `Secret` is looked up in `secrets`, and then in the
    environment. `executors` binds the roles that flows name, each to "local", "process", a Dask
    scheduler's address or client, or an `Executor`. `observers` are told what its runs do.

    Closing it cancels nothing: unfinished runs stay in the store, ready to be resumed.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | location.Memory | None = _DEFAULT,
        *,
        flows: Iterable[Flow[Any]] = (),
        deps: Any = None,
        secrets: Mapping[str, str] | None = None,
        executors: Mapping[str, Any] | None = None,
        observers: Iterable[Observer] = (),
        clock: Clock | None = None,
        timers: bool = True,
    ) -> None:
        store = default_store() if store is _DEFAULT else store
        self._path = (
            store if store is None or isinstance(store, location.Memory) else location.locate(store)
        )
        self._flows, self._deps, self._timers = list(flows), deps, timers
        for flow in self._flows:
            if not isinstance(flow, Flow):
                raise UsageError(f"flows= takes a list of Flows, and {flow!r:.60} is none.")
        self._clock, self._secrets = clock or SystemClock(), secrets
        self._executors, self._observers = bind(executors), list(observers)
        self._bridge = Bridge()
        self.sync = Blocking(self, self._bridge)
        """The same methods, blocking."""

    # Running

    async def run(
        self,
        flow: Flow[S],
        state: S | Mapping[str, Any],
        *,
        id: str | None = None,
        timeout: Duration | None = None,
        check: bool = True,
    ) -> Run[S]:
        """Run a flow on a copy of `state`, until it has ended or needs an answer.

        Raises RunError unless it completed or parked, or `check` is False. An `id` that exists
        joins or resumes that run.
        """
        self._bridge.must_be_open()
        request = Request(flow, state, id, timeout, loose=id is None and self._path is None)
        return checked(await self._bridge.call(self._runs.run(request)), check)

    async def start(
        self,
        flow: Flow[S],
        state: S | Mapping[str, Any],
        *,
        id: str | None = None,
        timeout: Duration | None = None,
        priority: int | None = None,
        again: bool = True,
        check: bool = True,
    ) -> Handle[S]:
        """Like `run`, but it returns as soon as the run is stored.

        `priority` counts if it has to wait for its turn. Unless `again`, an id whose run has
        ended gets no new attempt.
        """

        async def start(request: Request) -> Started:
            if isinstance(self._runs, Volatile):
                return self._runs.start(request)
            return await self._runs.start(request, stored=True, priority=priority, again=again)

        started = await self._bridge.call(start(Request(flow, state, id, timeout)))
        return Handle(self._bridge, started, check)

    async def enqueue(
        self,
        flow: Flow[S],
        state: S | Mapping[str, Any],
        *,
        id: str | None = None,
        timeout: Duration | None = None,
        priority: int | None = None,
        check: bool = True,
    ) -> Handle[S]:
        """Store a run for any engine that has the flow. An `id` that exists is only followed."""

        async def enqueue(request: Request) -> Started:
            runs = self._durable("queue a run")
            runs.archive.know(flow)
            while not (await runs.enqueue(request, priority) or await runs.existing(request)):
                pass  # it was pruned in between
            return DurableRun(runs, request.id, None, drives=False)

        started = await self._bridge.call(enqueue(Request(flow, state, id, timeout)))
        return Handle(self._bridge, started, check)

    async def work(self, max_runs: int = 200) -> None:
        """Be a worker for this engine's flows, until it drains or closes.

        It takes queued runs and those of dead owners, fires timers and schedules, and keeps
        `max_runs` at most in memory. Runs that are started beyond that wait in the store.
        """

        async def work() -> None:
            await self._durable("be a worker").keeper.work(max_runs)

        await self._bridge.call(work())

    async def drain(self, grace: Duration = 25) -> None:
        """Take no more runs, and return once those here have ended, parked or been given up.

        After half of `grace` no step starts, and at its end those under way are cut off.
        """
        if not is_duration(limit := seconds(grace), zero=True):
            raise UsageError(f"grace must be zero or more seconds, not {grace!r:.60}.")

        async def drain() -> None:
            await self._durable("drain").keeper.drain(limit)

        await self._bridge.call(drain())

    @property
    def draining(self) -> bool:
        """Whether `drain` has been called, so that it takes no more runs."""
        return not isinstance(self._runs, Volatile) and self._runs.keeper.draining

    async def resume(self, id: str, *, check: bool = True, block: bool = True) -> Run[Any]:
        """Go on with an interrupted run, or start a new attempt at one that did not complete."""

        async def resume() -> Run[Any]:
            runs = self._durable("resume a run")
            await runs.stored(id)
            return await self._result(await runs.resume(runs.archive.find(id)), block)

        return checked(await self._bridge.call(resume()), check and block)

    async def join(self, id: str, *, check: bool = True) -> Run[Any]:
        """Like `resume`, but it never starts a new attempt. Use it to wait for `run.next`."""

        async def join() -> Run[Any]:
            return await upkeep.join(self._durable("join a run"), id)

        return checked(await self._bridge.call(join()), check)

    async def _result(self, started: DurableRun, block: bool) -> Run[Any]:
        if block:
            return await started.settled()
        await started.stored()
        return await self._get(started.id)

    async def signal(
        self, id: str, wait: str, value: Any = None, *, block: bool = True, check: bool = True
    ) -> Run[Any]:
        """Answer a wait, given by its id, its key, or its name if that is the only one open.

        Unless `block` is False, it then waits as `run` does.
        """

        async def signal() -> Run[Any]:
            started = await inbox.signal(self._durable("take an answer"), id, wait, value)
            return await self._result(started, block)

        return checked(await self._bridge.call(signal()), check and block)

    async def correlate(
        self, key: str, value: Any = None, *, block: bool = True, check: bool = True
    ) -> Run[Any]:
        """Answer the one open wait that has this key, whatever its run."""

        async def find() -> tuple[str, str]:
            wait = answers.correlate(self._durable("take an answer").archive, key)
            return wait.run, wait.id

        return await self.signal(*await self._bridge.call(find()), value, block=block, check=check)

    async def cancel(self, id: str) -> Run[Any]:
        """Cancel a run, whichever process owns it.

        A run that nobody owns is cleaned up here. For any other this waits up to two seconds,
        and then returns the run as it stands.
        """

        async def cancel() -> Run[Any]:
            runs = self._runs
            return await (runs.cancel(id) if isinstance(runs, Volatile) else inbox.cancel(runs, id))

        return await self._bridge.call(cancel())

    async def recover(self) -> list[Handle[Any]]:
        """Go on with every run of this engine's flows whose process stopped or died."""

        async def recover() -> list[DurableRun]:
            return await self._durable("recover runs").recover()

        return [Handle(self._bridge, each, False) for each in await self._bridge.call(recover())]

    async def fork(
        self,
        id: str,
        *,
        after: int | str,
        edits: Mapping[str, Any] | None = None,
        new_id: str | None = None,
        block: bool = True,
        check: bool = True,
    ) -> Run[Any]:
        """Start a new run from where another stood after a step, and wait as `run` does.

        `after` is as for `state`, and `edits` are values by path in the state that that gives.
        """

        async def fork() -> Run[Any]:
            runs, forked = self._durable("fork a run"), run_id(new_id)
            await runs.stored(id)
            archive, run = runs.archive, runs.archive.find(id)
            given = (archive, run, after, edits or {}, self._clock.now(), forked)
            if archive.store.outline(id).data is None:
                pending = history.forked(*given)
            else:  # it is long, and replaying it would hold up every other run
                pending, error = await runs.host.threads.run(history.forked, *given)
                if error is not None:
                    raise error
            if not await runs.add(pending):
                raise Conflict(f"Run {forked} exists. Choose another id for the fork.")
            return await self._result(await runs.resume(archive.find(forked)), block)

        return checked(await self._bridge.call(fork()), check and block)

    # Upkeep

    async def export(self, id: str, path: str | os.PathLike[str]) -> None:
        """Write a run, with its blobs, to a new file. This store still has the run."""

        async def export() -> None:
            await upkeep.export(self._durable("export a run"), id, path)

        await self._bridge.call(export())

    async def import_run(self, path: str | os.PathLike[str]) -> Run[Any]:
        """Add an exported run under its own id, ready to be answered or resumed."""

        async def import_run() -> Run[Any]:
            return await upkeep.import_run(self._durable("import a run"), path)

        return await self._bridge.call(import_run())

    async def prune(
        self,
        older_than: Duration,
        *,
        status: Status | Collection[Status] | None = None,
        flow: Flow[Any] | str | None = None,
        dry_run: bool = False,
    ) -> Pruned:
        """Remove runs that ended longer ago than this, and the blobs that nothing else holds."""

        async def prune() -> Pruned:
            return await upkeep.prune(self._durable("prune"), older_than, status, flow, dry_run)

        return await self._bridge.call(prune())

    # The key-value store

    async def get_kv(self, namespace: str) -> dict[str, Any]:
        """All that a namespace holds. Records of classes that no flow here declares are dicts."""

        async def get() -> dict[str, Any]:
            return entries.read(self._durable("keep entries").archive, namespace)

        return await self._bridge.call(get())

    async def set_kv(
        self, namespace: str, values: Mapping[str, Any] = {}, *, delete: Collection[str] = ()
    ) -> None:
        """Set and delete keys of a namespace, all at once."""

        async def set() -> None:
            await entries.write(self._durable("keep entries").archive, namespace, values, delete)

        await self._bridge.call(set())

    # Looking

    async def state(self, id: str, *, after: int | str) -> Any:
        """The state as a step left it: that of its branch or item, if it ran in one.

        `after` is the step's id, for its last commit, or an event's `seq`. 0 gives the input.
        """

        async def state() -> Any:
            runs = self._durable("show history")
            await runs.stored(id)
            return history.state_after(runs.archive, runs.archive.find(id), after)

        return await self._bridge.call(state())

    async def incompatible(self, flow: Flow[Any]) -> dict[str, list[str]]:
        """Why this version of a flow would refuse its unfinished runs, by id. Changes nothing."""

        async def incompatible() -> dict[str, list[str]]:
            archive, found = self._durable("check runs").archive, {}
            for run in archive.store.runs(status=UNFINISHED, flow=flow.name):
                if problems := archive.problems(run, flow):
                    found[run.id] = problems
                await asyncio.sleep(0)
            return found

        return await self._bridge.call(incompatible())

    async def get(self, id: str) -> Run[Any]:
        """A run as it stands now, whichever process works on it."""
        return await self._bridge.call(self._get(id))

    async def _get(self, id: str) -> Run[Any]:
        if isinstance(self._runs, Volatile):
            return self._runs.find(id).now()
        return self._runs.archive.load(self._runs.archive.find(id))

    async def runs(
        self,
        *,
        status: Status | Collection[Status] | None = None,
        flow: Flow[Any] | str | None = None,
        limit: int | None = None,
        before: str | None = None,
    ) -> list[Run[Any]]:
        """Runs, newest first. For the next page, give the last id as `before`."""
        statuses = [status] if isinstance(status, str) else list(status or ())
        for each in set(statuses) - set(get_args(Status)):
            raise UsageError(f"There is no status {each!r}. {suggest(each, get_args(Status))}")
        if limit is not None and (type(limit) is not int or limit < 0):
            raise UsageError(f"limit must be a whole number of runs, not {limit!r}.")
        name = flow.name if isinstance(flow, Flow) else flow

        async def runs() -> list[Run[Any]]:
            archive = self._durable("list runs").archive
            if before is not None:
                archive.find(before)
            most = -1 if limit is None else limit
            stored = archive.store.runs(status=statuses, flow=name, before=before, limit=most)
            return [archive.load(each, lazily=True) for each in stored]

        return await self._bridge.call(runs())

    def events(self, id: str, *, after: int = 0) -> Events:
        """A run's events with a `seq` past `after`: await the list, or follow with `async for`."""

        async def so_far() -> list[Event]:
            if isinstance(self._runs, Volatile):
                return [event for event in self._runs.find(id).told if event.seq > after]
            return list(Reader(self._runs.archive, id, after))

        async def follow() -> AsyncIterator[Event]:
            runs = self._runs
            started = (
                runs.find(id)
                if isinstance(runs, Volatile)
                else DurableRun(runs, id, None, drives=False)
            )
            async with aclosing(started.events(after)) as events:
                async for event in events:
                    yield event

        return Events(self._bridge, so_far, follow)
