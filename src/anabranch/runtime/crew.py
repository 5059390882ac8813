"""Children of one strand that run at once."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from anabranch.runtime.failure import Crashed

if TYPE_CHECKING:
    from anabranch.runtime.strand import Strand


class Bell:
    """Wakes one listener. A ring that comes first is not lost."""

    _rang = False
    _future: asyncio.Future[None] | None = None

    def ring(self) -> None:
        if self._future is not None and not self._future.done():
            self._future.set_result(None)
        else:
            self._rang = True

    def rung(self) -> asyncio.Future[None]:
        self._future = asyncio.get_running_loop().create_future()
        if self._rang:
            self._rang = False
            self._future.set_result(None)
        return self._future


class Crew:
    """A parked child has no task. It moves to `ready` when something wakes it."""

    def __init__(self, strand: "Strand") -> None:
        self.strand = strand
        self.running = 0
        self.parked: set[Strand] = set()
        self.ready: deque[Strand] = deque()
        self.bell = Bell()
        strand.crew = self

    def spawn(self, work: Callable[..., Awaitable[None]], *args: Any) -> None:
        self.running += 1
        self.strand.run.host.spawn(self._serve(work, args))

    async def _serve(self, work: Callable[..., Awaitable[None]], args: tuple[Any, ...]) -> None:
        try:
            await work(*args)
        except BaseException as error:
            self.strand.run.abort(error)
        finally:
            self.running -= 1
            self.bell.ring()

    def park(self, child: "Strand") -> None:
        child.state.discard()  # its committed form is enough until it wakes
        # It may have been woken while it was still unwinding.
        (self.ready.append if child.woken else self.parked.add)(child)

    def rouse(self, child: "Strand") -> None:
        if child in self.parked:
            self.parked.remove(child)
            self.ready.append(child)
        self.bell.ring()

    async def wait(self) -> None:
        run = self.strand.run
        await run.wait(self.bell.rung())
        if run.crashed is not None:
            raise Crashed
