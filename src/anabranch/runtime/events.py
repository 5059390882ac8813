"""A journal, read as a story of what happened."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from anabranch.model.address import Address, Frame
from anabranch.runtime import records
from anabranch.runtime.failure import Failure
from anabranch.state.rules import dotted
from anabranch.state.wire import Wire

if TYPE_CHECKING:
    from anabranch.contracts.store import Record

Kind = Literal[
    "status",
    "started",
    "committed",
    "failed",
    "retry",
    "item",
    "pass",
    "wait",
    "sleep",
    "emit",
    "undo",
    "next",
    "batch",
    "folded",
    "compacted",
]


class Event(NamedTuple):
    """Something that happened in a run, as `engine.events` and a `Handle` give it."""

    seq: int
    """It grows within a run. Give the last one seen to `events(after=)` to go on from there."""
    time: float
    """Seconds since 1970."""
    kind: Kind
    """What happened, such as `committed`, `retry`, `wait` or `emit`."""
    address: Address
    """Where in the run it happened."""
    data: dict[str, Any]
    """The details, which depend on `kind`."""


@dataclass(slots=True)
class _Place:
    """Where a strand is, and where its latest step was."""

    number: int
    parent: "_Place | None"
    address: Address
    current: Address
    children: dict[tuple[str, Any], "_Place"]


class Narrator:
    """Give it every record of a run, in order: an address is put together from earlier ones."""

    def __init__(self, decode: Callable[[Wire], Any]) -> None:
        self._decode = decode
        self.seq = 0
        self._strands: dict[int, _Place] = {}

    def tell(self, record: "Record") -> Event | None:
        kind, number, time, *fields = record
        self.seq += 1
        if kind == records.OPEN:
            self._open(number, *fields[:4])
        elif kind == records.TREE:
            self._plant(fields[0][-1])
        elif kind == records.GAP:
            count, self.seq = fields[0] - self.seq + 1, fields[0]
            self._plant(fields[1][-1])
            data = {
                "records": count,
                "open": [each.current for each in self._strands.values()],
                "scatters": list(self._scatters(fields[1][-1])),
            }
            return Event(self.seq, time, "compacted", Address(), data)
        if (strand := self._strands.get(number)) is None:
            return None
        if kind in (records.START, records.STEP, records.FAIL):
            strand.current = Address((*strand.address, Frame(*fields[:2])))
        elif kind == records.MOVE:
            strand.current = Address((*strand.address, *[Frame(fields[0])] * bool(fields[0])))
        if kind in (records.STEP, records.BACK):
            self._forget(list(strand.children.values()))
        elif kind == records.CLOSE:
            self._forget([strand])
        elif kind == records.ITEM and (
            item := strand.children.get((strand.current[-1][0], fields[0]))
        ):
            self._forget([item])
        if (told := self._describe(kind, fields)) is None:
            return None
        address = Address() if kind == records.STATUS else strand.current
        if kind == records.UNDONE:
            address = Address.of(fields[-1])
        return Event(self.seq, time, told[0], address, told[1])

    def _plant(self, tree: Wire) -> None:
        self._strands.clear()
        for strand in tree:
            number, position = strand["number"], strand["position"]
            self._open(number, *strand["place"] or (None, "", 0, None))
            if position is not None:
                place, visit = self._strands[number], strand["visits"].get(position, 0)
                place.current = Address((*place.address, Frame(position, visit)))

    def _scatters(self, tree: Wire) -> Iterator[dict[str, Any]]:
        """How far each that is under way has come, which the lost events would have told."""
        for strand in tree:
            notes = {key: note for key, note in strand["notes"] if type(key) is not list}
            folded, failed, _ = notes.get("folded") or (0, 0, None)
            ended = [note for key, note in notes.items() if type(key) is int and key >= folded]
            if folded or ended:
                yield {
                    "address": self._strands[strand["number"]].current,
                    "items": folded + len(ended),
                    "failed": failed + sum(failure is not None for _, _, failure in ended),
                }

    def _open(self, number: int, parent: Any, placement: str, visit: int, part: Any) -> None:
        above = self._strands.get(parent)
        address = Address((*above.address, Frame(placement, visit, part)) if above else ())
        strand = self._strands[number] = _Place(number, above, address, address, {})
        if above is not None:
            above.children[placement, part] = strand

    def _forget(self, strands: list[_Place]) -> None:
        """Keep memory to what is live, however long the run."""
        for each in strands:
            strands += each.children.values()
            del self._strands[each.number]
            if each.parent is not None:
                del each.parent.children[each.address[-1].placement, each.address[-1].part]

    def _describe(self, kind: int, fields: list[Any]) -> tuple[Kind, dict[str, Any]] | None:
        decode = self._decode
        record: list[Any] = [kind, *fields]
        match record:
            case records.STATUS, status, attempt, monotonic:
                return "status", {"status": status, "attempt": attempt, "monotonic": monotonic}
            case records.START, _, _, details:
                return "started", dict(details or {})
            case records.STEP, _, _, port, _, changes, _:
                paths = list(dict.fromkeys(dotted(each[1]) for each in changes))
                return "committed", {"port": port, "changed": paths}
            case records.FAIL, _, _, type, message, *_:
                return "failed", {"type": decode(type), "message": decode(message)}
            case records.ITEM, index, port, _, failure:
                error = failure and Failure.decode(failure).summary()
                return "item", {"index": index, "port": port, "error": error}
            case records.MOVE, _, spans, _, ports:
                count = sum(end - start for start, end in spans)
                return "batch", {
                    "ports": {ports: count} if isinstance(ports, str) else dict(Counter(ports))
                }
            case records.NOTE, "folded", _, [folded, failed, _]:
                return "folded", {"items": folded, "failed": failed}
            case records.UNDONE, _, failure, _:
                return "undo", {"error": failure and Failure.decode(failure).summary()}
            case records.FACT, "next", id:
                return "next", {"id": id}
            case records.EMIT, name, data:
                return "emit", {"name": decode(name), "data": decode(data)}
            case records.NOTE, "retry", _, [failed, at, _, type, message, *_]:
                cause = {"type": decode(type), "message": decode(message)}
                return "retry", {"try": failed + 1, "at": at, **cause}
            case records.NOTE, "pass", _, [index, True]:
                return "pass", {"index": index}
            case records.NOTE, "wait", _, [id, deadline]:
                return "wait", {"id": id, "deadline": deadline}
            case records.NOTE, "sleep", _, until:
                return "sleep", {"until": until}
        return None
