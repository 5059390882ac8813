"""A run's outline as of now, and the ways from there into one item, pass or embedded flow."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from time import time as now
from typing import Any, NamedTuple

import msgspec

from anabranch.contracts.store import Record, Store, StoredFlow, StoredRun
from anabranch.engine.versions import placements_in
from anabranch.formats.drawings.shape import Box, Drawing
from anabranch.formats.drawings.stored import stored_drawings
from anabranch.model.errors import Unknown
from anabranch.model.topology import ENTRYPOINTS
from anabranch.runtime import records
from anabranch.runtime.convoy import BATCH, MEMBERS
from anabranch.runtime.failure import Failure
from anabranch.runtime.group import numbers_in
from anabranch.runtime.outline import ASIDE, Outline
from anabranch.runtime.outlining import batches
from anabranch.runtime.spans import ACTIVE, Effort, Line, Span, summary

ITEM = "item"
"""The id of the span that stands for an item with no steps on record."""
COMPACTED = "A long scatter has compacted this part of the journal, so its detail is gone."
_BATCHED = "This item travelled in a batch, which keeps no detail of its members."
_SEGMENT = re.compile(r"([\d-]+):(\d{0,15})")
_SAMPLING = 10_000
"""The most records that one look reads for the items that stand for their scatters."""

Entry = tuple[int, Record]


class Kept(list[Any]):
    """A failed item's record, which has outlasted those around it."""


class Chart:
    """The drawings of one version of a flow."""

    def __init__(self, stored: StoredFlow) -> None:
        self.drawings: dict[str, Drawing] = stored_drawings(stored)
        drawn = self.drawings.items()
        self.boxes = {(name, box["key"]): box for name, each in drawn for box in each["boxes"]}
        self.inline = {
            (name, lane["box"])
            for name, each in drawn
            for lane in each["lanes"]
            if lane["name"] == "body" and self.boxes[name, lane["box"] or ""]["kind"] == "scatter"
        }
        self.gathers = {
            (model["name"], each["id"]): each.get("gather")
            for model in msgspec.json.decode(stored.model)
            for each in placements_in(model)
        }


chart_of = lru_cache(64)(Chart)


class Scope(NamedTuple):
    """Where a strand's placements are drawn. `model` is its flow, which may be an inline body."""

    chart: Chart
    drawing: str
    model: str
    prefix: str = ""

    def box(self, span: Span) -> Box | None:
        return self.chart.boxes.get((self.drawing, self.prefix + span.placement))

    def inside(self, span: Span) -> "Scope":
        if (box := self.box(span)) is None:
            return self
        if (self.drawing, box["key"]) in self.chart.inline:
            return self._replace(model=f"{self.model}/{span.placement}", prefix=f"{box['key']}/")
        if opens := box.get("opens"):
            name = span.flow or opens[0]["flow"]
            return Scope(self.chart, name, name)
        return self


@dataclass
class Place:
    """A line, with the way to it. `ending` is the record of an item's result or failure."""

    line: Line
    scope: Scope
    within: str = ""
    above: "Found | None" = None
    ending: Entry | None = None
    gone: str | None = None

    def ancestry(self) -> Iterator["Place"]:
        place: Place | None = self
        while place is not None:
            yield place
            place = place.above.place if place.above else None


@dataclass
class Found:
    place: Place
    span: Span
    box: Box | None = field(init=False)

    def __post_init__(self) -> None:
        self.box = self.place.scope.box(self.span)

    @property
    def ref(self) -> str:
        return self.place.within + self.span.id

    @property
    def drawn(self) -> list[str] | None:
        return [self.place.scope.drawing, self.box["key"]] if self.box else None

    @property
    def kind(self) -> str:
        if self.span.placement.startswith(ENTRYPOINTS):
            return "split"
        return "phase" if self.span.placement in ASIDE else self.box["kind"] if self.box else "node"

    def into(self, line: Line) -> Place:
        within = self.place.within
        if line.is_apart:
            within = f"{self.ref}:{'' if line.part is None else line.part}/"
        return Place(line, self.place.scope.inside(self.span), within, self)


class Reading:
    """One look at a run."""

    def __init__(self, store: Store, run: StoredRun) -> None:
        self.store, self.run = store, run
        stored = store.outline(run.id)
        self.outline = outline = Outline.unpack(stored.data)
        covered = outline.length
        if covered < stored.length:
            for batch in batches(store.records(run.id, covered)):
                outline.read(batch)
                outline.failed += len(outline.failures)
                outline.failures.clear()
        self.unsaved = outline.length - covered
        chart = chart_of(store.flow(run.digest))
        name = next(iter(chart.drawings))
        self.root = Place(outline.root, Scope(chart, name, name))
        self.samples: dict[str, Place] = {}
        """By the ref of a scatter."""
        self._room = _SAMPLING

    def entries(self, start: int, last: int = 0) -> Iterator[Entry]:
        """Those after `start`. A gap has its last seq, and comes after the failures kept of it."""
        seq = start
        for record in self.store.records(self.run.id, start):
            if record[0] == records.GAP:
                for kept in self.store.failures(self.run.id, seq):
                    if kept[0] > record[3]:
                        break
                    if kept[0] > seq:
                        yield kept[0], Kept(kept[1])
            seq = record[3] if record[0] == records.GAP else seq + 1
            yield seq, record
            if last and seq >= last:
                return

    def place(self, within: str) -> Place:
        place = self.root
        for segment in filter(None, within.split("/")):
            if not (match := _SEGMENT.fullmatch(segment)):
                raise Unknown(f"{within!r:.80} names no part of a run.")
            place = self.zoom(self._find(place, match[1]), int(match[2]) if match[2] else None)
        return place

    def step(self, ref: str) -> Found:
        within, _, id = ref.rpartition("/")
        return self._find(self.place(within), id)

    def _find(self, start: Place, id: str) -> Found:
        places = [start]
        for place in places:
            for span in place.line.spans:
                if span.id == id:
                    return Found(place, span)
                places += [Found(place, span).into(it) for it in span.lines if not it.is_apart]
        raise Unknown(f"Run {self.run.id} has no such step among those that it can show.")

    def zoom(self, found: Found, part: int | None) -> Place:
        span = found.span
        for line in reversed(span.lines):
            if line.part == part and line.is_whole:
                return found.into(line)
        if span.repeats == (part is None) or (part or 0) >= (span.total or 1 << 62):
            raise Unknown(f"{span.placement!r} has no item or pass {part}.")
        return _Zoom(self, found, part).place()

    def sample(self, found: Found) -> Place | None:
        """The item that a scatter's body shows: the one that failed it, holds it up or ended it."""
        span, scope = found.span, found.place.scope
        if not found.box or (scope.drawing, found.box["key"]) not in scope.chart.inline:
            return None
        going = list(span.going)
        culprit = span.culprit if span.status == "failed" else None
        for index in dict.fromkeys([culprit, *going[:1], span.latest, *going[-1:]]):
            if index is None or span.is_inferred:
                continue
            if (cost := (span.last or self.outline.length) - _start_of(span, index)) <= self._room:
                self._room -= cost
                place = self.zoom(found, index)
                if place.gone != COMPACTED and any(each.id != ITEM for each in place.line.spans):
                    return self.samples.setdefault(found.ref, place)
        return None

    def failure(self) -> Found | None:
        """The step that the run failed at, or the nearest that is known."""
        place, found = self.root, None
        address = Failure.decode(self.run.error).address
        for depth, (placement, visit, part) in enumerate(address):
            if depth < place.line.depth:  # a later round of a cycle was taken at once
                continue
            spans = [
                it for it in place.line.spans if (it.placement, it.visit) == (placement, visit)
            ]
            if not spans:
                break
            found = Found(place, spans[-1])
            lines = [it for it in found.span.lines if it.part == part or placement in ASIDE]
            lines = [it for it in lines if it.depth == depth + 1] or lines
            if lines and lines[-1].is_onward:
                lines += [
                    it
                    for it in found.span.lines
                    if depth + 1 < it.depth < len(address) and address[it.depth - 1][2] == it.part
                ]
            if type(part) is int and found.span.repeats:
                place = self.zoom(found, part)
                if (own := place.line.spans) and own[0].id == ITEM:
                    return Found(place, own[0])
            elif lines:
                place = found.into(lines[-1]) if lines[-1].is_whole else self.zoom(found, None)
        if found is None and (spans := self.root.line.spans):
            return Found(self.root, spans[-1])
        return found


def start_for(span: Span, index: int) -> int:
    """A seq that no record of this item or pass, or of a later one, comes before."""
    marks = () if span.is_batched else span.marks
    return max((each.seq for each in marks if each.highest < index), default=span.seq - 1)


def _start_of(span: Span, index: int) -> int:
    """A seq that no record of this one item or pass comes before."""
    began = span.going.get(index) or (span.since if index == span.latest else 0)
    return began - 1 if began and not span.is_batched else start_for(span, index)


class _Zoom:
    """Reads one line that the outline has passed over, from as near its start as is known."""

    ending: Entry | None = None
    gone: str | None = None
    _batch: int | None = None
    _place = -1

    def __init__(self, reading: Reading, found: Found, part: int | None) -> None:
        self._reading, self._found, self._part = reading, found, part
        self._moves: list[Span] = []
        self._batches: set[int] = set()
        self._since = 0.0
        self._retries: list[Record] = []

    def place(self) -> Place:
        span, part = self._found.span, self._part
        stub = Span(span.id, span.seq, span.strand, span.placement, span.visit, span.start)
        stub.is_open, stub.repeats = True, span.repeats
        depth, start = self._found.place.line.depth, _start_of(span, part or 0)
        outline = Outline(Line(span.strand, 0.0, depth, spans=[stub]), start, part)
        for batch in batches(self._watched(start), 128):
            outline.read(batch)
            if not stub.is_open or (stub.lines and stub.lines[-1].end is not None):
                break
        line = stub.lines[-1] if stub.lines else Line(-1, span.start, depth + 1, part)
        line.spans[:0] = self._moves
        if span.status not in ACTIVE:
            line.stop(span.end or span.start)
        if line.spans and not self._moves:
            self.gone = COMPACTED if any(each.is_inferred for each in line.spans) else None
        elif (part or 0) > span.highest and not span.is_batched:
            self.gone = None
        if self._found.kind == "scatter":
            self._complete(line)
        place = self._found.into(line)
        place.ending, place.gone = self.ending, self.gone
        return place

    def _watched(self, start: int) -> Iterator[Record]:
        span = self._found.span
        for seq, record in self._reading.entries(start, span.last):
            kind = record[0]
            if kind == records.GAP:
                self.gone = COMPACTED
            elif kind == records.ITEM and (record[1], record[3]) == (span.strand, self._part):
                self.ending = seq, record
                self.gone = COMPACTED if type(record) is Kept else self.gone
            elif kind == records.NOTE and record[3] == "retry" and record[5]:
                self._retries.append(record)
            elif span.is_batched:
                self._follow_batch(seq, record)
            yield record
            if self.ending is not None:
                return

    def _follow_batch(self, seq: int, record: Record) -> None:
        kind, strand, time, *fields = record
        if kind == records.OPEN and fields[0] == self._found.span.strand:
            if str(fields[3]).startswith(BATCH):
                self._batches.add(strand)
        elif kind == records.NOTE and strand in self._batches and fields[0] == MEMBERS:
            if any(start <= (self._part or 0) < end for start, end in fields[2][0]):
                self._place = numbers_in(fields[2][0]).index(self._part or 0)
                self._batch, self._since, self.gone = strand, time, _BATCHED
        elif kind == records.MOVE and strand == self._batch:
            placement, places, _, ports = fields
            if self._place in (places := numbers_in(places)):
                move = Span(f"{seq}-0", seq, -1, placement, 0, self._since, time, "completed")
                move.port = ports if isinstance(ports, str) else ports[places.index(self._place)]
                move.efforts, move.tries = [Effort(self._since, time, "completed")], 1
                self._moves.append(move)
                self._since = time

    def _complete(self, line: Line) -> None:
        """A function's item has no steps, and one that was compacted or batched only a failure."""
        span = self._found.span
        failure = self.ending and self.ending[1][6]
        if span.culprit == self._part and span.status == "failed" and not line.spans:
            status, end = "failed", span.end
        elif self.ending is not None:
            status, end = "failed" if failure else "completed", self.ending[1][2]
        elif line.number >= 0 and not line.spans:
            status, end = ("running", None) if span.status in ACTIVE else ("cancelled", span.end)
        else:
            return
        if line.spans and not (failure and all(each.status != "failed" for each in line.spans)):
            return
        frames = failure[2][line.depth :] if failure else []
        start = line.start if line.number >= 0 else end or span.start
        own = Span(ITEM, 0, line.number, frames[0][0] if frames else "", 0, start, end, status)  # type: ignore[arg-type]
        own.efforts = [Effort(start)]
        # A function logs no start, so its next try is taken to have begun when it was due.
        for _, strand, time, _, _, (_, due, _, *why) in self._retries:
            if strand == line.number:
                own.pause("failed", time)
                if self.ending or status == "failed" or due <= (end or now()):
                    own.efforts.append(Effort(min(due, end or due)))
                elif end is None:
                    own.status, own.until, own.error = "retrying", due, summary(*why[:2])
        if end is not None:
            own.pause(own.status, end)
        own.tries = len(own.efforts)
        if failure:
            own.error = summary(*failure[:2])
        line.spans.append(own)
