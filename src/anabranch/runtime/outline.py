"""A journal folded into what a person asks first: which steps ran, when, and how each ended.

It stays small however long the run. It counts a scatter's items, and keeps a loop's last passes.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from operator import countOf, itemgetter
from typing import Any, Self

import msgspec

from anabranch.contracts.store import Record
from anabranch.model.address import PHASES, UNDO
from anabranch.model.graph import FAILED
from anabranch.model.lifecycle import ENDS
from anabranch.runtime import records
from anabranch.runtime.rounds import Verdict
from anabranch.runtime.spans import ACTIVE, Effort, Line, Mark, Phase, Span, summary
from anabranch.runtime.strand import BEGUN
from anabranch.state.wire import Wire

TRIES = 20
ASIDE = (*PHASES, UNDO)
_VERSION = 2
_MARKS, _DEPTH, _NESTED = 64, 24, 4
_ROUNDS = 20
"""A cycle through a split whose losers finish keeps this many of its latest rounds."""
_GOING = 256
_VISITS = 100
"""A strand that goes round in a cycle keeps this many of its latest spans."""
_MOST = 1500
"""About how many spans are kept in all."""
_OF_THE_RUN = frozenset((records.STATUS, records.TREE, records.GAP))
_KIND, _STRAND, _INDEX, _FAILURE = map(itemgetter, (0, 1, 3, 6))
_EVERY_PART: Any = object()


@dataclass(slots=True)
class _Live:
    """A strand that may log more. `holder` is the span that it is in, and `span` its own."""

    line: Line
    holder: Span | None = None
    parent: "_Live | None" = None
    span: Span | None = None


class Outline:
    def __init__(self, root: Line | None = None, length: int = 0, only: Any = _EVERY_PART) -> None:
        """With `only`, the root's open span is followed into that one item, pass or flow."""
        self.root, self.length, self._only = root or Line(0, 0.0), length, only
        self.failures: list[tuple[int, Record]] = []
        """The records of failed items, by seq, for the caller to take."""
        self.failed = 0
        self._live: dict[int, _Live] = {}
        self._enliven(_Live(self.root))
        self._time, self._made, self._lines = 0.0, 0, 0
        self._batch: Sequence[Record] = ()
        self._passes: dict[Any, int] = {}
        self._presumed: dict[str, Span] = {}
        """How spans were before a new attempt was taken to go on with them, until a step starts."""

    def pack(self) -> bytes:
        return msgspec.msgpack.encode((_VERSION, self.length, self.failed, self.root))

    @classmethod
    def unpack(cls, data: bytes | None) -> Self:
        """An empty one, unless this version of the code made the data."""
        try:
            version, length, failed, root = _decode(data or b"")
        except msgspec.DecodeError:
            return cls()
        made = cls(root, length) if version == _VERSION else cls()
        made.failed = failed
        return made

    def _enliven(self, live: _Live) -> None:
        self._live[live.line.number] = live
        for span in live.line.spans:
            live.span = span if span.is_open else live.span
            for line in span.lines:
                if line.end is None and line.is_whole:
                    self._enliven(_Live(line, span, live))

    def read(self, batch: Sequence[Record]) -> None:
        """The next records. Most of a long run's are passed over here, so it is kept lean."""
        find, seq = self._live.get, self.length
        item, opening, note = records.ITEM, records.OPEN, records.NOTE
        self._batch, self._passes, is_narrow = batch, {}, self._only is not _EVERY_PART
        is_counted = not is_narrow and self._count(batch)
        seq += is_counted * len(batch)
        for record in () if is_counted else batch:
            seq += 1
            kind = record[0]
            if kind == item:
                if record[6] is not None:
                    self.failures.append((seq, record))
                if (live := find(record[1])) and (span := live.span):
                    span.done += 1
                    span.latest = index = record[3]
                    span.since = span.going.pop(index, 0)
                    if index > span.highest:
                        span.highest = index
                    if is_narrow or record[6] is not None or span.status != "running":
                        self._item(live, span, record)
            elif kind == opening:
                if live := find(record[3]):
                    self._open(live, seq, record)
                elif record[3] is None:
                    self.root.start = record[2]
            elif kind in _OF_THE_RUN:
                seq = self._turn(seq, record)
            elif live := find(record[1]):
                if kind == note and record[3] == "pass" and (span := live.span):
                    span.done = record[5][0]
                    if span.status == "running":
                        continue
                self._apply(live, seq, record)
                if live.span is not None:
                    live.span.seen = seq
        self.length, self._batch = seq, ()
        if batch:
            self._time = max(self._time, batch[-1][2])
            self._tidy()

    def _count(self, batch: Sequence[Record]) -> bool:
        """At the speed of C, if they are all results of one scatter, which is the cheapest step."""
        live = self._live.get(batch[0][1]) if batch and batch[0][0] == records.ITEM else None
        if live is None or (span := live.span) is None or span.status != "running":
            return False
        if countOf(map(_KIND, batch), records.ITEM) < len(batch) or any(map(_FAILURE, batch)):
            return False
        if span.going or countOf(map(_STRAND, batch), live.line.number) < len(batch):
            return False
        span.done, span.latest, span.since = span.done + len(batch), batch[-1][3], 0
        span.highest = max(span.highest, max(map(_INDEX, batch)))
        return True

    def _turn(self, seq: int, record: Record) -> int:
        """Returns the record's last seq."""
        if record[0] == records.STATUS:
            self._status(record[3], record[2])
        else:
            seq = record[3] if record[0] == records.GAP else seq
            self._plant(seq, record[2], record[-1][-1])
        return seq

    # Strands

    def _open(self, above: _Live, seq: int, record: Record) -> None:
        _, number, time, _, placement, visit, part, _, _, changes = record
        if placement not in ASIDE and (span := above.span) and type(part) is int:
            if part > span.highest:
                span.highest = part
            if changes is not None:
                if len(span.going) >= _GOING:
                    span.going.popitem()
                span.going[part] = seq
            # Only a pass shares its state, and only the last few are kept.
            is_kept = changes is None and part >= self._first_kept(record)
            if not (is_kept or (above.line is self.root and part == self._only)):
                return
        self._follow(above, seq, Line(number, time, above.line.depth + 1, part), placement, visit)

    def _first_kept(self, record: Record) -> int:
        if (first := self._passes.get(loop := (record[3], record[4], record[5]))) is None:
            opened = (each for each in reversed(self._batch) if each[0] == records.OPEN)
            last = next(each[6] for each in opened if (each[3], each[4], each[5]) == loop)
            first = self._passes[loop] = last + 1 - _passes_kept(last)
        return first

    def _follow(self, above: _Live, seq: int, line: Line, placement: str, visit: int) -> None:
        part = line.part
        if placement in ASIDE:
            span = self._add(above.line, seq, line.start, placement, visit)
            line.part = placement
        else:
            span = self._at(above, seq, line.start, placement, visit)
            if above.line is self.root and self._only not in (_EVERY_PART, part):
                return
            if span.repeats and type(part) is str:  # a batch, or the fold
                span.is_batched |= part.startswith("batch ")
                return
            if type(part) is int:
                del span.lines[: 1 - _passes_kept(part)]
            elif part == "body" and len(span.lines) >= TRIES and span.lines[0].end is not None:
                del span.lines[0]
            elif _is_next_round(line, above) and above.holder and above.parent:
                # Each such round lies inside the one before, without end. Here it follows it.
                span, above = above.holder, above.parent
                self._forget_rounds(span)
        span.lines.append(line)
        line.is_whole = part is not None or line.depth - self.root.depth < _DEPTH
        if line.is_whole:
            self._live[line.number] = _Live(line, span, above)

    def _forget_rounds(self, span: Span) -> None:
        """The first stays, since the way to the others is by it."""
        rounds = [each for each in span.lines if each.is_onward]
        if len(rounds) > _ROUNDS:
            _, old, following, *_ = rounds
            following.hidden += old.hidden + len(list(old.walk()))
            self._drop(old, old.start)
            span.lines = [each for each in span.lines if each is not old]

    def _drop(self, line: Line, time: float) -> None:
        if line.end is None:
            line.end = time
            live = self._live.pop(line.number, None)
            for span in line.spans:
                self._close(span, "cancelled", time)
            if live and live.holder and live.holder.placement in ASIDE:
                self._end_aside(live.holder, time)

    def _end_aside(self, span: Span, time: float) -> None:
        if span.status in ACTIVE:
            last = next(reversed(span.lines[0].spans), None)
            is_fine = last is None or last.port is not None
            span.finish(
                "completed" if is_fine or not last else last.status, (last and last.end) or time
            )

    def _close(self, span: Span, status: Phase, time: float) -> None:
        for line in span.lines:
            self._drop(line, time)
        span.is_open = False
        span.going.clear()
        if status == "cancelled" and (was := self._presumed.pop(span.id, None)):
            span.status, span.end, span.error = was.status, was.end, was.error  # it starts anew
            span.tries, span.efforts, span.culprit = was.tries, was.efforts, was.culprit
        if span.status in ACTIVE:
            span.finish(status, time)

    # Steps

    def _add(self, line: Line, seq: int, time: float, placement: str, visit: int) -> Span:
        self._made += 1
        span = Span(str(seq), seq, line.number, placement, visit, time, efforts=[Effort(time)])
        span.tries = 1
        line.spans.append(span)
        return span

    def _at(self, live: _Live, seq: int, time: float, placement: str, visit: int) -> Span:
        """The span of this visit, which is made if it is new."""
        span = live.span
        if span is None or span.placement != placement or span.visit != visit:
            if span is not None:
                self._close(span, "cancelled", time)
            span = live.span = self._add(live.line, seq, time, placement, visit)
            span.is_open = True
        return span

    def _revive(self, live: _Live, time: float) -> None:
        """Something goes on in its span, and so in all around it."""
        span: Span | None = live.span
        each: _Live | None = live
        while span is not None and each is not None and span.status != "running":
            if not span.efforts or span.efforts[-1].end is not None:
                span.tries += 1
                span.efforts = [*span.efforts[1 - TRIES :], Effort(time)]
            span.status, span.end, span.until, span.error = "running", None, None, None
            span.text, span.culprit = "", None
            span, each = each.holder, each.parent

    def _go_on(self, live: _Live, time: float) -> None:
        self._revive(live, time)
        if live.parent is not None and live.holder is live.parent.span:
            self._revive(live.parent, time)

    def _apply(self, live: _Live, seq: int, record: Record) -> None:
        kind, time, line = record[0], record[2], live.line
        if kind == records.NOTE:
            self._note(live, time, *record[3:])
        elif kind == records.START:
            before, span = live.span, self._at(live, seq, time, record[3], record[4])
            if span is before and span.status in ("running", "waiting"):
                span.finish("interrupted", time)
            if record[5] and "total" in record[5]:
                span.repeats, span.total = True, record[5]["total"]
            self._presumed.clear()
            self._go_on(live, time)
        elif kind == records.STEP:
            _, _, _, placement, visit, port, to, _, failure = record
            span = self._at(live, seq, time, placement, visit)
            if failure is None:
                self._go_on(live, time)
            else:
                span.error = summary(*failure[:2])
            span.port, span.to, span.last, live.span = port, to, seq, None
            line.visits[placement] = visit + 1
            if span.repeats and span.lines and failure is None:
                span.done = max(span.done, span.highest + 1)  # the pass that broke out
            self._close(span, "completed" if failure is None else "failed", time)
        elif kind == records.FAIL:
            span = self._at(live, seq, time, record[3], record[4])
            self._stop_inside(span, time)
            span.finish("failed", time)
            span.error = summary(record[5], record[6])
        elif kind == records.CLOSE:
            self._drop(line, time)
        elif kind == records.EMIT:
            if record[3] == "tokens" and live.span and type(record[4]) is dict:
                live.span.hear(record[4])
        elif kind == records.UNDONE:
            self._undone(line, time, record[4], record[5])
        elif kind == records.BACK and live.span is not None:
            self._close(live.span, "cancelled", time)
            live.span = None

    def _stop_inside(self, span: Span, time: float) -> None:
        for line in span.lines:
            line.stop(time)

    def _item(self, live: _Live, span: Span, record: Record) -> None:
        span.failed += record[6] is not None
        self._go_on(live, record[2])
        for line in span.lines:
            if line.part == record[3]:
                self._drop(line, record[2])

    def _note(self, live: _Live, time: float, name: str, attempt: int, value: Wire) -> None:
        if (span := live.span) is None or value is None:
            return
        if name == "pass":
            span.done = value[0]
            if span.status != "running":
                self._go_on(live, time)
        elif name == "retry":
            self._go_on(live, time)
            self._stop_inside(span, time)
            span.pause("failed", time)
            span.status, span.until, span.error = "retrying", value[1], summary(*value[3:5])
        elif name in ("wait", "sleep"):
            self._go_on(live, time)
            span.status = "waiting" if name == "wait" else "sleeping"
            span.wait, span.until = value if name == "wait" else (None, value)
        elif name == "folded":
            span.done, span.failed = max(span.done, value[0]), max(span.failed, value[1])
        elif name == "flow":
            span.flow = value
        elif name == "failure" and attempt:
            frame = value[2][live.line.depth :][:1]
            span.culprit = frame[0][2] if frame and type(frame[0][2]) is int else None
        elif name in ("failure", "ending"):  # of a Try, whose handler comes next
            self._stop_inside(span, time)
            for line in span.lines:
                line.is_settled = True
        elif name == "undoing" or (name.startswith("ending ") and name[7:].isdecimal()):
            live.line.stop(time)
        elif name.startswith("failure ") and not attempt:
            for line in span.lines:
                line.is_settled |= line.part == name[8:]
        elif name.startswith("verdict "):
            for line in span.lines:
                line.has_lost |= line.part in Verdict(*value).losers

    def _undone(self, line: Line, time: float, failure: Wire, address: Wire) -> None:
        status: Phase = "failed" if failure else "completed"
        if aside := next((it for it in reversed(line.spans) if it.placement == UNDO), None):
            if aside.status in ACTIVE:
                aside.finish(status, time)
        lines = [self.root]
        span: Span | None = None
        for placement, visit, part in address[self.root.depth :]:
            spans = (it for each in reversed(lines) for it in reversed(each.spans))
            span = next(
                (it for it in spans if (it.placement, it.visit) == (placement, visit)), None
            )
            if span is None:
                return
            lines = [each for each in span.lines if each.part == part]
        if span is not None:
            span.undone = status

    def _status(self, status: str, time: float) -> None:
        self._presumed.clear()
        pauses = self.root.pauses
        if pauses and pauses[-1].end is None:
            pauses[-1].end = time
            if time < pauses[-1].start + 1:
                pauses.pop()
        if status == "parked":
            pauses[:] = *pauses[-_MARKS:], Effort(time, None, "waiting")
        elif status in ENDS:
            for aside in self.root.spans:
                if aside.placement in ASIDE:
                    self._stop_inside(aside, time)
                    self._end_aside(aside, time)
            self.root.stop(time)
        elif status == "running":
            # In a new attempt, these go on without a record that is followed.
            for live in list(self._live.values()):
                span = live.span
                is_quiet = span and span.repeats and not span.lines and span.status not in ACTIVE
                if is_quiet and not any(it.line.is_settled or it.line.has_lost for it in _up(live)):
                    for each in _up(live):
                        if each.span and each.span.status not in ACTIVE:
                            self._presumed[each.span.id] = copy(each.span)
                    self._go_on(live, time)

    # Snapshots

    def _plant(self, seq: int, time: float, tree: Wire) -> None:
        """Of a fork, a migration or a compacted stretch, only where it led is known."""
        present, before = {each["number"] for each in tree}, self._made
        self.root.start = self.root.start or time
        for live in [each for each in self._live.values() if each.line.number not in present]:
            self._drop(live.line, time)
        for strand in tree:
            number, place = strand["number"], strand["place"]
            if number not in self._live and place and (above := self._live.get(place[0])):
                _, placement, visit, part = place
                if type(part) is int and placement not in ASIDE and above.span:
                    above.span.repeats, above.span.highest = True, max(above.span.highest, part)
                is_item = type(part) is int and "state" in strand and placement not in ASIDE
                if not is_item or (above.line is self.root and part == self._only):
                    line = Line(number, time, above.line.depth + 1, part)
                    self._follow(above, seq, line, placement, visit)
            if number in self._live:
                self._infer(self._live[number], seq, time, strand)
        if self._made > before:
            for at, span in enumerate(each for each in self.root.walk() if each.seq == seq):
                span.id = f"{seq}-{at}"

    def _infer(self, live: _Live, seq: int, time: float, strand: Wire) -> None:
        line, position = live.line, strand["position"]
        is_stub = line is self.root and self._only is not _EVERY_PART
        for placement, visits in strand["visits"].items():
            if visits > line.visits.get(placement, 0) and not is_stub:
                line.visits[placement] = visits
                span = self._at(live, seq, time, placement, visits - 1)
                span.is_inferred, live.span = True, None
                self._close(span, "completed", time)
        if line.spans and (last := line.spans[-1]).is_inferred and last.to is None:
            last.port, last.to = strand["port"], position
            last.status = "failed" if last.port == FAILED else last.status
        notes = {key: note for key, note in strand["notes"] if type(key) in (str, int)}
        if BEGUN in notes and position is not None and not is_stub:
            span = self._at(live, seq, time, position, strand["visits"].get(position, 0))
            folded, failed, _ = notes.get("folded") or (0, 0, None)
            ended = {key: note for key, note in notes.items() if type(key) is int and key >= folded}
            span.done = max(span.done, folded + len(ended))
            span.failed = max(span.failed, failed + sum(bool(it[2]) for it in ended.values()))
            span.highest = max(span.highest, folded - 1, *ended)
            span.repeats |= bool(span.done or "pin" in strand or "sources" in notes)
            span.repeats |= "pass" in notes
            for name in ("pass", "sleep", "flow"):
                self._note(live, time, name, 0, notes.get(name))

    # Staying small

    def _tidy(self) -> None:
        for live in self._live.values():
            if (span := live.span) and span.repeats:
                marks = span.marks
                step = (marks[-1].seq - span.seq) // _MARKS if marks else 0
                if not marks or self.length > marks[-1].seq + step:
                    marks.append(Mark(self.length, self._time, span.highest, span.done))
                if len(marks) > 2 * _MARKS:
                    del marks[1::2]
        if self._made > max(_VISITS, self._lines // 2):  # or a wide split would take N² time
            self._made, room, lines = 0, _MOST, [self.root]
            for line in lines:
                if room <= 0 and line.is_apart and line.end is not None:
                    line.is_whole, line.spans, line.visits = False, [], {}
                line.shorten(_VISITS)
                room -= len(line.spans)
                lines += [inner for span in line.spans[::-1] for inner in span.lines[::-1]]
            self._lines = len(lines)


_decode = msgspec.msgpack.Decoder(tuple[int, int, int, Line]).decode


def _passes_kept(last: int) -> int:
    """All of a short loop's. Those of a long one would cost its run time, and tell little."""
    return 20 if last < 20 else 2


def _is_next_round(line: Line, above: _Live) -> bool:
    return line.is_onward and above.line.is_onward and line.depth > _NESTED


def _up(live: _Live | None) -> Iterator[_Live]:
    while live is not None:
        yield live
        live = live.parent
