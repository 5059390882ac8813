"""A run's events, folded into a row for each placement, however often that is visited."""

import re
import sys
from collections import Counter
from collections.abc import Container, Iterable
from typing import Any, Literal

from anabranch.model.address import Address, Frame
from anabranch.model.graph import FAILED
from anabranch.model.lifecycle import ENDS
from anabranch.runtime.convoy import BATCH
from anabranch.runtime.events import Event

Stage = Literal["running", "retrying", "waiting", "failed", "stopped", "done"]
OPEN: tuple[Stage, ...] = ("running", "retrying", "waiting")

_GATHERED = re.compile(r"#\d+$")
_MOST_SAMPLES = 3
_RECURSION = 6
"""From this depth on, a placement inside itself shares the row of the outer one."""


class Row:
    """A placement; or a branch, a `catch`, a `finally` or a phase, which has no visits."""

    def __init__(self, name: str, parent: "Row | None" = None) -> None:
        self.name, self.parent = name, parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.children: dict[str, Row] = {}
        self.visits: Counter[Stage] = Counter()
        self.is_split = False
        self.is_compacted = False
        """Whether some of its events are gone. The counts under it are then too low."""
        self.strays: set[str] = set()
        """The children that only items from the middle of a compacted stretch have shown."""
        self.units = ""
        """What it counts, "items" or "passes", once that is known."""
        self.total: int | None = None
        self.finished = self.rejected = self.retries = 0
        self.undone = 0
        self.standing: dict[Address, str] = {}
        """The error of each undo that has failed, and has not succeeded since."""
        self.samples: dict[str, str] = {}
        """The errors of the first few items that failed, by address."""
        self.seconds = self.since = 0.0
        self.port = self.error = ""
        self.until: float | None = None

    def child(self, name: str) -> "Row":
        if name not in self.children:
            row = self if self.depth >= _RECURSION else None
            while row is not None:
                if row.name == name and row.visits:
                    return row
                row = row.parent
            self.children[name] = Row(name, self)
        return self.children[name]

    def keep_order(self, name: str, *, is_stray: bool) -> None:
        """Rows stand in the order that an item takes, which only one seen from its start shows."""
        if is_stray and name not in self.children:
            self.strays.add(name)
        elif not is_stray and name in self.strays:
            self.strays.remove(name)
            self.children[name] = self.children.pop(name)


class _Visit:
    """Kept only while it may change, so that memory follows what is open."""

    __slots__ = ("finished", "parts", "rejected", "row", "since", "stage", "total", "unseen")

    def __init__(self, row: Row) -> None:
        self.row = row
        self.stage: Stage | None = None
        self.parts: dict[Any, dict[tuple[str, int], _Visit]] = {}
        self.total = self.finished = self.rejected = 0
        self.since = 0.0
        self.unseen: Container[Any] = ()
        """The items whose first steps were compacted."""

    def move(self, stage: Stage, time: float) -> None:
        row, before, self.stage = self.row, self.stage, stage
        if before is not None:
            row.visits[before] -= 1
        row.visits[stage] += 1
        if stage in OPEN and before not in OPEN:
            self.since = row.since = time
        elif before in OPEN and stage not in OPEN:
            row.seconds += time - self.since

    def count(self, finished: int, rejected: int = 0) -> None:
        self.finished += finished
        self.rejected += rejected
        self.row.finished += finished
        self.row.rejected += rejected

    def reach(self, finished: int, rejected: int) -> None:
        """At least so many have ended."""
        self.count(max(finished - self.finished, 0), max(rejected - self.rejected, 0))

    def forget(self) -> None:
        found = [self]
        for visit in found:
            found += visit.inside()
            visit.count(-visit.finished, -visit.rejected)
            if visit.row.total is not None:
                visit.row.total -= visit.total
            if visit.stage is not None:
                visit.row.visits[visit.stage] -= 1

    def inside(self) -> list["_Visit"]:
        return [visit for part in self.parts.values() for visit in part.values()]


class Progress:
    def __init__(self) -> None:
        self.root = Row("")
        self.status, self.attempt, self.seq = "pending", 0, 0
        self._top = _Visit(self.root)
        self._time = 0.0

    def take(self, event: Event) -> None:
        self.seq, self._time, kind, address, data = event
        if kind == "status":
            self.status, self.attempt = data["status"], data["attempt"]
            if self.status == "parked":
                self._park()
            elif self.status in ENDS:
                self.cut_off()
        elif kind == "undo":
            self._undo(address, data["error"])
        elif kind == "compacted":
            self._skip(data["open"], data["scatters"])
        elif address and kind not in ("emit", "next"):
            self._apply(kind, address, data)

    def _skip(self, open: list[Address], scatters: list[dict[str, Any]]) -> None:
        """Whatever was under way, and is so no longer, has ended among the events that are gone."""
        frames = ((each[:depth], *frame[:2]) for each in open for depth, frame in enumerate(each))
        live, found = set(frames), [(self._top, Address())]
        for holder, address in found:
            for part, visits in list(holder.parts.items()):
                above = Address((*address[:-1], address[-1]._replace(part=part)) if address else ())
                for key, visit in list(visits.items()):
                    if (above, *key) in live:
                        found.append((visit, Address((*above, Frame(*key)))))
                    elif visit.stage in OPEN or type(part) is int:
                        visits.pop(key).forget()
                        visit.row.is_compacted |= type(part) is not int
                if not visits:
                    del holder.parts[part]
        for scatter in scatters:
            visit, depth = self._reach(scatter["address"])[1], len(scatter["address"])
            visit.move("running", self._time)
            visit.row.units, visit.row.is_compacted = "items", True
            visit.unseen = {each[depth - 1].part for each in open if each[depth - 1 :]}
            visit.reach(scatter["items"], scatter["failed"])

    def cut_off(self) -> None:
        """Nothing is running: the run has ended, or its process has."""
        self._stop(self._top.inside(), waits_too=self.status in ENDS)

    def _apply(self, kind: str, address: Address, data: dict[str, Any]) -> None:
        for depth in (len(address) - 1, len(address)):
            if depth and _is_batch(address[depth - 1].part):
                scatter = self._reach(address[:depth])[1]
                if not scatter.row.is_split:  # a branch may have any name
                    self._apply_to_batch(kind, scatter, address[depth:], data)
                    return
        holder, visit = self._reach(address)
        row, time = visit.row, self._time
        if kind == "committed":
            self._commit(holder, visit, address, data["port"])
            return
        visit.move("running", time)
        if kind == "started":
            self._start(visit, data)
        elif kind == "item":
            row.units = "items"
            visit.count(1, data["error"] is not None)
            self._stop(visit.parts.pop(data["index"], {}).values())
            if data["error"] and len(row.samples) < _MOST_SAMPLES:
                row.samples[f"item {data['index']}"] = _describe(data["error"])
        elif kind == "folded":
            row.units = "items"
            visit.reach(data["items"], data["failed"])
        elif kind == "pass":
            row.units = "passes"
            visit.count(data["index"] - visit.finished)
        elif kind in ("wait", "sleep"):
            row.until = data.get("until") or data.get("deadline")
            visit.move("waiting", time)
        elif kind in ("failed", "retry"):
            row.error = _describe(data)
            row.retries += kind == "retry"
            if address[-1].part is None:  # otherwise one item tries again, and the scatter goes on
                self._stop(visit.inside())
                visit.move("failed" if kind == "failed" else "retrying", time)

    def _apply_to_batch(
        self, kind: str, scatter: _Visit, step: tuple[Frame, ...], data: dict[str, Any]
    ) -> None:
        """A batch has no visits: a call that fails is halved, and tells nothing of its members."""
        scatter.move("running", self._time)
        scatter.row.units = "items"
        if kind == "retry":
            scatter.row.retries += 1
        elif kind == "batch" and not step:
            scatter.count(sum(data["ports"].values()))
        elif kind == "batch":
            scatter.row.child(step[0].placement).visits["done"] += sum(data["ports"].values())

    def _commit(self, holder: _Visit, visit: _Visit, address: Address, port: str) -> None:
        row, part = visit.row, address[-2].part if address[1:] else None
        if port == "again" and visit.stage in ("failed", "stopped"):
            visit.forget()  # a new attempt redoes this Try from the top, as a new visit
        else:
            self._stop(visit.inside())
            visit.count(row.units == "passes" and visit.finished < (visit.total or sys.maxsize))
            visit.move("failed" if port == FAILED else "done", self._time)
            row.port = port
        del holder.parts[part][address[-1][:2]]
        if not holder.parts[part]:
            del holder.parts[part]
        if isinstance(part, str) and (race := part.partition(f"/{row.name}#"))[1]:
            for other, visits in holder.parts.items():  # an inner gather has fired
                self._stop(visits.values() if other.startswith(f"{race[0]}/") else ())

    def _undo(self, address: Address, error: dict[str, Any] | None) -> None:
        """Its address is that of the step, whose visit is over."""
        row, part = self.root, None
        for frame in address:
            row, part = _inside(row, part).child(frame.placement), frame.part
        if error is None:
            row.undone += 1
            row.standing.pop(address, None)
        else:
            row.standing[address] = _describe(error)

    def _start(self, visit: _Visit, data: dict[str, Any]) -> None:
        row, total = visit.row, data.get("total")
        visit.count(-visit.finished, -visit.rejected)  # a Try may be doing it all again
        if total is not None:
            row.total, visit.total = (row.total or 0) + total - visit.total, total
        for branch in data.get("branches", ()):
            row.is_split = True
            row.child(branch)

    def _reach(self, address: Iterable[Frame]) -> tuple[_Visit, _Visit]:
        """The visit at an address, after the one around it. All around it are running."""
        holder = visit = self._top
        part = None
        for placement, number, inner in address:
            holder, row = visit, visit.row
            if holder.stage not in (None, "running"):  # a new attempt does not start them again
                holder.move("running", self._time)
            if (visits := holder.parts.get(part)) is None:
                visits = holder.parts[part] = {}
                if part in ("catch", "finally") and not row.is_split:
                    self._stop(holder.inside())
            if (placement, number) not in visits:
                if row.is_compacted:
                    row.keep_order(placement, is_stray=part in holder.unseen)
                visits[placement, number] = _Visit(_inside(row, part).child(placement))
            visit, part = visits[placement, number], inner
        return holder, visit

    def _stop(self, visits: Iterable[_Visit], *, waits_too: bool = True) -> None:
        """No event tells of a step that is cut off. It shows when what is around it ends."""
        found = list(visits)
        for visit in found:
            if visit.stage in OPEN and (waits_too or visit.stage != "waiting"):
                visit.move("stopped", self._time)
            found += visit.inside()

    def _park(self) -> None:
        found = self._top.inside()
        for visit in found:
            found += visit.inside() if visit.stage != "waiting" else ()
        for visit in reversed(found):
            if visit.stage in ("running", "retrying"):
                waits = any(inner.stage == "waiting" for inner in visit.inside())
                visit.move("waiting" if waits else "stopped", self._time)


def _inside(row: Row, part: Any) -> Row:
    """The row that holds the steps of one part of a placement."""
    if isinstance(part, str) and (row.is_split or not (part == "body" or _is_batch(part))):
        for name in [part] if part in row.children else _nesting(part):
            row = row.child(name)
    return row


def _is_batch(part: Any) -> bool:
    return type(part) is str and part.startswith(BATCH)


def _nesting(part: str) -> list[str]:
    """A split inside a branch joins the outer round, where it has parts like `outer/split/inner`.

    What follows its gather has the part `outer/split/gather#1`, and is shown under `outer` again.
    """
    names: list[str] = []
    for name in part.split("/"):
        names = names[:-1] if _GATHERED.search(name) else [*names, name]
    return names


def _describe(error: dict[str, Any]) -> str:
    return f"{error['type']}: {error['message']}" if error["message"] else str(error["type"])
