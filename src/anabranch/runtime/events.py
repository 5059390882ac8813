"""A journal, read as a story of what happened."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from anabranch.contracts.store import Record
from anabranch.model.address import Address, Frame
from anabranch.runtime import records
from anabranch.runtime.failure import Failure
from anabranch.state.merge import dotted
from anabranch.state.wire import Wire

Kind = Literal[
    "status", "started", "committed", "failed", "retry", "item", "pass", "wait", "sleep", "emit"
]


class Event(NamedTuple):
    """`seq` grows within a run. Give the last one seen to `events(after=)` to go on from there."""

    seq: int
    time: float
    kind: Kind
    address: Address
    data: dict[str, Any]


class Narrator:
    """Give it every record of a run, in order: an address is put together from earlier ones."""

    def __init__(self, decode: Callable[[Wire], Any]) -> None:
        self._decode = decode
        self._seq = 0
        self._places: dict[int, Address] = {}
        self._current: dict[int, Address] = {}

    def tell(self, record: Record) -> Event | None:
        kind, strand, time, *fields = record
        self._seq += 1
        if kind == records.OPEN:
            parent = fields[0]
            place = () if parent is None else (*self._places[parent], Frame(*fields[1:4]))
            self._places[strand] = self._current[strand] = Address(place)
            return None
        if kind in (records.START, records.STEP, records.FAIL):
            self._current[strand] = Address((*self._places[strand], Frame(*fields[:2])))
        if kind == records.CLOSE:
            del self._places[strand], self._current[strand]
        elif told := self._describe(kind, fields):
            address = Address() if kind == records.STATUS else self._current[strand]
            return Event(self._seq, time, told[0], address, told[1])
        return None

    def _describe(self, kind: int, fields: list[Any]) -> tuple[Kind, dict[str, Any]] | None:
        decode = self._decode
        record: list[Any] = [kind, *fields]
        match record:
            case records.STATUS, status, attempt, monotonic:
                return "status", {"status": status, "attempt": attempt, "monotonic": monotonic}
            case records.START, _, _, details:
                return "started", dict(details or {})
            case records.STEP, _, _, port, _, changes, _:
                return "committed", {"port": port, "changed": [dotted(each[1]) for each in changes]}
            case records.FAIL, _, _, type, message:
                return "failed", {"type": decode(type), "message": decode(message)}
            case records.ITEM, index, port, _, failure:
                error = failure and Failure.decode(failure).summary()
                return "item", {"index": index, "port": port, "error": error}
            case records.EMIT, name, data:
                return "emit", {"name": decode(name), "data": decode(data)}
            case records.NOTE, "retry", _, [failed, at, _, type, message]:
                cause = {"type": decode(type), "message": decode(message)}
                return "retry", {"try": failed + 1, "at": at, **cause}
            case records.NOTE, "pass", _, [index, True]:
                return "pass", {"index": index}
            case records.NOTE, "wait", _, [id, deadline]:
                return "wait", {"id": id, "deadline": deadline}
            case records.NOTE, "sleep", _, until:
                return "sleep", {"until": until}
        return None
