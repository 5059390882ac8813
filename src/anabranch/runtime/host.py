"""What the runs of one engine share."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

from anabranch.contracts.clock import Clock
from anabranch.contracts.store import Store
from anabranch.runtime.crew import Bell
from anabranch.runtime.suspects import Quarantine
from anabranch.runtime.threads import Threads
from anabranch.runtime.watchdog import Watchdog
from anabranch.state.wire import Wire

if TYPE_CHECKING:
    from anabranch.runtime.execution import Execution

T = TypeVar("T")


class Host:
    store: Store | None = None
    hand_off: Callable[["Execution", str, Any, Wire], None]
    """Starts a run with this id, flow and state, as part of what the execution logs now."""

    def __init__(self, clock: Clock, deps: Any, secrets: Mapping[str, str] | None = None) -> None:
        self.clock, self.deps, self.secrets = clock, deps, secrets
        self.quarantine = Quarantine()
        self.turns = WeakValueDictionary[str, asyncio.Lock]()
        """By key, for the steps that have met a conflict over it."""
        self.loop = asyncio.get_running_loop()
        self.threads = Threads(self.loop)
        self.tasks: set[asyncio.Task[Any]] = set()
        self.watchers: dict[str, set[Bell]] = {}
        self.breath = 0.0
        """When nodes that never suspend have to let timers and other strands have a turn."""
        self._thread = threading.get_ident()
        self._watchdog = Watchdog(self)
        # Only a loop that is shutting down cancels this, along with every other task.
        self._canary = self.loop.create_task(asyncio.Event().wait(), name="anabranch")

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

    async def close(self, patience: float) -> None:
        """Give interrupted code some time to unwind, and abandon what has not by then."""
        self._watchdog.close()
        self._canary.cancel()
        await asyncio.wait({self._canary, *self.tasks}, timeout=patience)
