"""The timers of one run. They share one of the clock's, so that all can be put off at once."""

from collections.abc import Callable, Hashable
from heapq import heapify, heappop, heappush
from itertools import count

from anabranch.contracts.clock import Clock, Timer

_Alarm = tuple[float, int, Hashable, Callable[[], None]]
_order = count()


class Alarms:
    first: float | None = None
    """The time of the next one."""
    _timer: Timer | None = None
    _is_stopped = False

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._armed: dict[Hashable, _Alarm] = {}
        self._heap: list[_Alarm] = []
        """It may still have those that were called off, though never at its top."""

    def __len__(self) -> int:
        return len(self._armed)

    def add(self, key: Hashable, when: float, callback: Callable[[], None]) -> bool:
        """False if there is one with that key already."""
        if key in self._armed:
            return False
        self._armed[key] = alarm = (when, next(_order), key, callback)
        heappush(self._heap, alarm)
        self._adjust()
        return True

    def remove(self, key: Hashable) -> None:
        if self._armed.pop(key, None):
            if len(self._heap) > 2 * len(self._armed):
                self._heap = list(self._armed.values())
                heapify(self._heap)
            self._adjust()

    def stop(self) -> None:
        self._is_stopped = True
        if self._timer is not None:
            self._timer.cancel()

    def go_on(self) -> None:
        """Those that have fallen due meanwhile ring at once."""
        self._ring(self._clock.now())
        self._is_stopped = False
        self._wind()

    def _ring(self, until: float) -> None:
        while self.first is not None and self.first <= until:
            _, _, key, callback = self._heap[0]
            self.remove(key)
            callback()

    def _adjust(self) -> None:
        heap = self._heap
        while heap and self._armed.get(heap[0][2]) is not heap[0]:
            heappop(heap)
        if (first := heap[0][0] if heap else None) != self.first:
            self.first = first
            self._wind()

    def _wind(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if (first := self.first) is not None and not self._is_stopped:
            self._timer = self._clock.call_at(first, lambda: self._ring(first))
        else:
            self._timer = None
