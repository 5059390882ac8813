"""What `start` and `events` give."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from anabranch.engine.bridge import Bridge
from anabranch.lazy import later

if TYPE_CHECKING:
    from anabranch.engine.run import Run, checked
    from anabranch.engine.runner import Started
    from anabranch.runtime.events import Event
else:
    checked = later("anabranch.engine.run", "checked")

S = TypeVar("S", covariant=True)


class Handle(Generic[S]):
    """A run that has started. Await it for the run, or iterate it for events.

    Blocking code calls `result()`, and iterates with `for`. Dropping it cancels nothing.
    """

    def __init__(self, bridge: Bridge, started: Started, check: bool) -> None:
        self.id = started.id
        self._bridge, self._started, self._check = bridge, started, check

    async def _settled(self) -> Run[S]:
        return checked(await self._bridge.call(self._started.settled()), self._check)

    def __await__(self) -> Generator[Any, None, Run[S]]:
        return self._settled().__await__()

    def result(self) -> Run[S]:
        """Block until the run has ended or needs an answer, as `engine.sync.run` does."""
        return checked(self._bridge.block(self._started.settled()), self._check)

    def __aiter__(self) -> AsyncIterator[Event]:
        return self._bridge.iterate(self._started.events())

    def __iter__(self) -> Iterator[Event]:
        return self._bridge.iterate_blocking(self._started.events())

    def __repr__(self) -> str:
        return f"<Handle {self.id}>"


class Events(Awaitable[list["Event"]]):
    """Await it for the events so far. Iterate it to go on until the run ends or needs an answer."""

    def __init__(
        self,
        bridge: Bridge,
        so_far: Callable[[], Coroutine[Any, Any, list[Event]]],
        follow: Callable[[], AsyncIterator[Event]],
    ) -> None:
        self._bridge, self._so_far, self._follow = bridge, so_far, follow

    def __await__(self) -> Generator[Any, None, list[Event]]:
        return self._bridge.call(self._so_far()).__await__()

    def __aiter__(self) -> AsyncIterator[Event]:
        return self._bridge.iterate(self._follow())
