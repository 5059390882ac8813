"""What a command has at hand while it works on runs, and how it does so on a store."""

import os
import shlex
import shutil
import sys
import time
from abc import ABC, abstractmethod
from argparse import Namespace
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from anabranch.cli.app import App, built_in
from anabranch.cli.inputs import as_state, read_input
from anabranch.cli.output import Streams
from anabranch.contracts.store import StoredRun
from anabranch.engine.engine import Engine, default_store
from anabranch.engine.handle import Handle
from anabranch.engine.opening import store_exists
from anabranch.engine.run import Run
from anabranch.engine.runner import Request
from anabranch.formats.plain import plain
from anabranch.lazy import later
from anabranch.model.errors import StoreError, UsageError
from anabranch.stores.location import Server, locate
from anabranch.telemetry.journaling import Journaling

if TYPE_CHECKING:
    from anabranch.cli.remote_engine import RemoteEngine
    from anabranch.engine.answers import type_taken
else:
    type_taken = later("anabranch.engine.answers", "type_taken")

Options = Sequence[tuple[str, str | None]]
"""A flag has no value."""


class Launch(NamedTuple):
    """The run that `run` is asked for. `start` stores it, and says so."""

    id: str
    start: Callable[[], Awaitable[None]]
    result: Callable[[], Awaitable[Run[Any]]]


class AnySession(ABC):
    """All in which a store and a server differ, for the commands that work on either."""

    engine: "Engine | RemoteEngine"
    carry_on: str | None = None
    """The command that goes on with the run, once this one has begun to work on it."""
    carry_on_with = "Carry on with"
    is_unused = False

    def __init__(self, args: Namespace, streams: Streams) -> None:
        self.out, self.err = streams.out, streams.err
        self.json: bool = args.json

    @abstractmethod
    def open(self, *, create: bool = False) -> AbstractAsyncContextManager["Engine | RemoteEngine"]:
        """With `create`, a missing store is made."""

    @abstractmethod
    def launch(self, args: Namespace) -> Launch:
        """Read the arguments of `run`, before anything is opened."""

    @abstractmethod
    def work_on(self, id: str, run: Run[Any] | None = None) -> None:
        """Set `carry_on` for a run."""

    @abstractmethod
    async def follow(self, id: str) -> Run[Any]:
        """Wait until others have brought it to an end or a question."""

    @abstractmethod
    async def started_by(self, run: Run[Any]) -> list[str]:
        """Its next run, and those that its embedded flows started unless they are an old story."""

    @abstractmethod
    async def has_to_wait(self, id: str) -> bool:
        """Whether it is queued now."""

    @abstractmethod
    def created(self, run: Run[Any]) -> float:
        """In seconds since 1970."""

    @abstractmethod
    def is_interrupted(self, run: Run[Any]) -> bool:
        """Whether it counts as running, but its process has stopped or died."""

    @abstractmethod
    def is_queued(self, run: Run[Any]) -> bool | None:
        """Whether it has work, and waits for its turn. None if only its flow could tell."""

    @abstractmethod
    def takes(self, run: Run[Any], wait: str) -> str | None:
        """The name of the type of a wait's answer. None if it keeps no answer."""

    @abstractmethod
    def _place(self) -> Options:
        """The options that bring another command here."""

    def plain(self, flow: str, value: Any) -> Any:
        """A value of a flow's, as JSON can hold it."""
        return value

    def sources(self, run: Run[Any] | StoredRun) -> list[str]:
        """What `--app` has to name for a run."""
        return []

    def command(
        self, name: str, *operands: str, app: Sequence[str] = (), options: Options = ()
    ) -> str:
        """A command on the same runs, quoted for a shell."""
        words = []
        for option, value in [*options, *(("--app", source) for source in app), *self._place()]:
            if value is None:
                words.append(option)
            else:
                words += [f"{option}={value}"] if value.startswith("-") else [option, value]
        dashed = any(operand.startswith("-") for operand in operands)
        words = [*words, "--", *operands] if dashed else [*operands, *words]
        return shlex.join([*_program(), name, *words])


class Session(AnySession):
    engine: Engine

    def __init__(self, args: Namespace, streams: Streams, app: App) -> None:
        if args.server is not None:
            raise UsageError(
                f"$ANABRANCH_URL names a server, and `{args.command}` works only on a store. "
                "Name one with --store, or unset the variable."
            )
        super().__init__(args, streams)
        self.app = app
        self.named_store: str | None = args.store
        if args.store is None:
            self.named_store = os.environ.get("ANABRANCH_STORE") or None
        self._where: str = default_store() if args.store is None else args.store
        self.path = locate(self._where)
        self.executors: dict[str, str] = args.executors
        self.began = time.time()
        # Where nothing has run yet, no store is missing. One that was named may be misspelt.
        self.is_unused = not (self.named_store or store_exists(self.path))

    @asynccontextmanager
    async def open(self, *, create: bool = False) -> AsyncIterator[Engine]:
        if not (create or store_exists(self.path)):
            raise StoreError(f"There is no store at {self.path}. Name another with --store.")
        # No timers: a short command must not start on other runs' work and then drop it.
        async with Engine(
            self._where, flows=self.app.flows, executors=self.executors, timers=False,
            observers=[Journaling()],
        ) as self.engine:  # fmt: skip
            self.add_built_in(self.engine.store.flows())
            yield self.engine

    def add_built_in(self, names: Iterable[str]) -> None:
        """Give the engine those of our own flows that have these names, unless the app has."""
        archive = self.engine._durable("have flows").archive
        for flow in filter(None, map(built_in, set(names) - archive.by_name.keys())):
            archive.add(flow)

    def launch(self, args: Namespace) -> Launch:
        flow = self.app.find(args.flow)
        state = as_state(read_input(args.input, flow.state), flow)
        # This refuses bad input before a store is made, and gives the id before any step can crash.
        id = Request(flow, state, args.id, args.timeout).id
        handles: list[Handle[Any]] = []

        async def start() -> None:
            self.err.write(f"Run {id} of {flow.name!r}")
            self.work_on(id)
            begin = self.engine.enqueue if args.detach else self.engine.start
            options = {"id": id, "timeout": args.timeout, "priority": args.priority}
            handles.append(await begin(flow, state, check=False, **options))

        return Launch(id, start, handles.pop)

    def work_on(self, id: str, run: Run[Any] | None = None) -> None:
        app = self.app.sources if run is None else self.sources(run)
        self.carry_on = self.command("resume", id, app=app)

    async def follow(self, id: str) -> Run[Any]:
        async for _ in self.engine.events(id):
            pass
        return await self.engine.get(id)

    async def started_by(self, run: Run[Any]) -> list[str]:
        flow = self.app.flow_for(run.flow)
        if flow and not any(each.starts for each in flow.definition.family()):
            return []
        ids = (each.data["id"] for each in await self.engine.events(run.id) if each.kind == "next")
        return [
            each.id
            for each in map(self.engine.store.run, dict.fromkeys(ids))
            if each is not None  # it may have been pruned
            if each.id == run.next
            or each.updated >= self.began
            or each.owner is not None
            or self.is_stranded(each)
        ]

    async def has_to_wait(self, id: str) -> bool:
        return bool((run := self.engine.store.run(id)) and self.is_queued(run))

    def created(self, run: Run[Any]) -> float:
        return self.stored(run.id).created

    def is_queued(self, run: Run[Any] | StoredRun) -> bool | None:
        if run.status not in ("pending", "parked") or not self.is_stranded(self.stored(run.id)):
            return False
        if (flow := self.app.flow_for(run.flow)) is None:
            return None
        queue = flow.definition.queue
        return queue is not None and not self.engine.store.is_free(self.stored(run.id), queue)

    def takes(self, run: Run[Any], wait: str) -> str | None:
        return type_taken(self.app.flow_for(run.flow), wait)

    def stored(self, id: str) -> StoredRun:
        run = self.engine.store.run(id)
        assert run is not None
        return run

    def plain(self, flow: str, value: Any) -> Any:
        found = self.app.flow_for(flow)
        return plain(value, found.codec if found else None)

    def is_interrupted(self, run: Run[Any]) -> bool:
        return run.status == "running" and self.engine.store.is_free(self.stored(run.id))

    def is_stranded(self, run: StoredRun) -> bool:
        """Whether it has something to do, and no process to do it."""
        due = run.wake is not None and run.wake <= time.time()
        return (due or run.status == "running") and self.engine.store.is_free(run)

    def sources(self, run: Run[Any] | StoredRun) -> list[str]:
        """What the store says is only ever shown."""
        if self.app.flow_for(run.flow):
            return self.app.sources
        origin = Path(self.engine.store.flow(self.stored(run.id).digest).origin or "FILE")
        here = Path.cwd()
        return [str(origin.relative_to(here) if origin.is_relative_to(here) else origin)]

    def _place(self) -> Options:
        options = [("--executor", "=".join(each)) for each in self.executors.items()]
        if isinstance(self.path, Server):  # its URL may hold a password
            is_own = self._where == os.environ.get("ANABRANCH_STORE")
            is_own &= not os.environ.get("ANABRANCH_URL")  # only --store comes before that
            options += [] if is_own else [("--store", str(self.path))]
        elif self.named_store:
            options += [("--store", self.named_store)]
        return options


def _program() -> list[str]:
    """How to start this program again: its environment need not be active."""
    script = sys.argv[0]
    if Path(script).stem != "anabranch":
        return [sys.executable, "-m", "anabranch"]
    found = shutil.which("anabranch")
    return ["anabranch" if found and Path(found).resolve() == Path(script).resolve() else script]
