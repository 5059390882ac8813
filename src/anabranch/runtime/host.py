"""What the runs of one engine share."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

from anabranch.contracts.clock import Clock
from anabranch.contracts.executor import Executor
from anabranch.contracts.observer import Observer
from anabranch.model.errors import UsageError, suggest
from anabranch.runtime.activity import Audience, current
from anabranch.runtime.crew import Bell
from anabranch.runtime.suspects import Quarantine
from anabranch.runtime.threads import Threads
from anabranch.runtime.watchdog import Watchdog
from anabranch.state.wire import Wire

if TYPE_CHECKING:
    from anabranch.contracts.store import Store
    from anabranch.runtime.execution import Execution

T = TypeVar("T")
Factory = Callable[[], AbstractAsyncContextManager[T]]


class Host:
    store: Store | None = None
    executors: Mapping[str, Executor | None] = {}
    """By role. None stands for this process."""
    hand_off: Callable[[Execution, str, Any, Wire], None]
    """Starts a run with this id, flow and state, as part of what the execution logs now."""

    def __init__(self, clock: Clock, deps: Any, secrets: Mapping[str, str] | None = None) -> None:
        self.clock, self.deps, self.secrets = clock, deps, secrets
        self.observers: Sequence[Observer] = ()
        self.openings: dict[int, Factory[Any]] = {}
        """What `shared` knows each executor by."""
        self.quarantine = Quarantine()
        self.turns = WeakValueDictionary[str, asyncio.Lock]()
        """By key, for the steps that have met a conflict over it."""
        self.loop = asyncio.get_running_loop()
        self.gates: dict[str | int, Any] = {}
        """What each `Rate` has let through."""
        self.threads = Threads(self.loop)
        self.tasks: set[asyncio.Task[Any]] = set()
        self.starters = 0
        """Callers of `start` who wait. A run that thought itself alone would give them no turn."""
        self.watchers: dict[str, set[Bell]] = {}
        self.breath = 0.0
        """When nodes that never suspend have to let timers and other strands have a turn."""
        self._shared: dict[Factory[Any], asyncio.Future[Any]] = {}
        self._holders: list[asyncio.Task[None]] = []
        self._released = asyncio.Event()
        self._thread = threading.get_ident()
        self._watchdog = Watchdog(self)
        # Only a loop that is shutting down cancels this, along with every other task.
        self._canary = self.loop.create_task(asyncio.Event().wait(), name="anabranch")

    @cached_property
    def audience(self) -> Audience:
        return Audience(self.observers)

    def must_bind(self, roles: Mapping[str, str]) -> None:
        must_bind(roles, self.executors)

    def announce(self, run: str) -> None:
        for bell in self.watchers.get(run, ()):
            bell.ring()

    @contextmanager
    def watching(self, run: str) -> Iterator[Bell]:
        """A bell that rings whenever there may be news of a run."""
        bell = Bell()
        self.watchers.setdefault(run, set()).add(bell)
        try:
            yield bell
        finally:
            self.watchers[run].remove(bell)
            if not self.watchers[run]:
                del self.watchers[run]

    def on_loop(self) -> bool:
        return threading.get_ident() == self._thread

    @property
    def closing(self) -> bool:
        return self._canary.done() or bool(self._canary.cancelling())

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self.loop.create_task(work)
        self.tasks.add(task)  # the loop itself holds tasks only weakly
        task.add_done_callback(self.tasks.discard)
        return task

    async def shared(self, factory: Factory[T]) -> T:
        if (entered := self._shared.get(factory)) is None:
            if self._released.is_set():
                raise UsageError("The engine has closed, and what it shared with it.")
            entered = self._shared[factory] = self.loop.create_future()
            self._holders.append(self.loop.create_task(self._hold(factory, entered)))
        value: T = entered.result() if entered.done() else await asyncio.shield(entered)
        return value

    async def _hold(self, factory: Factory[T], entered: asyncio.Future[T]) -> None:
        """On a task of its own: the first to ask may be cancelled, and one task must also exit."""
        current.set(None)  # it outlives the run that asked
        try:
            async with factory() as value:
                entered.set_result(value)
                await self._released.wait()
        except (Exception, SystemExit) as error:
            del self._shared[factory]
            if entered.done():
                message = f"{factory!r}, which ctx.shared had entered, has failed"
                self.loop.call_exception_handler({"message": message, "exception": error})
            else:
                entered.set_exception(error)
        finally:
            entered.cancel()

    async def close(self, patience: float) -> None:
        """Give interrupted code some time to unwind, and abandon what has not by then."""
        self._watchdog.close()
        self._canary.cancel()
        await asyncio.wait({self._canary, *self.tasks}, timeout=patience)
        self._released.set()
        if self._holders:
            await asyncio.wait(self._holders, timeout=patience)


def must_bind(roles: Mapping[str, str], executors: Mapping[str, Any]) -> None:
    """`roles` has the id of a placement that names each."""
    for role in sorted(roles.keys() - executors.keys()):
        raise UsageError(
            f"{roles[role]!r} runs in the executor {role!r}, which is not bound. "
            f"{suggest(role, executors)} To bind it, give Engine(executors="
            f"{{{role!r}: ...}}), or --executor {role}=ADDRESS on the command line."
        )
