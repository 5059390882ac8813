"""One step's tries, read from its own stretch of the journal."""

from collections.abc import Iterator
from math import inf
from typing import Any

from anabranch.runtime import records
from anabranch.runtime.failure import Failure, built_in_traceback
from anabranch.runtime.spans import Phase
from anabranch.server.studio.runs.excerpts import excerpt
from anabranch.server.studio.runs.reading import COMPACTED, ITEM, Entry, Found, Reading, start_for
from anabranch.server.studio.runs.shapes import Said, Traced, TryDetail
from anabranch.state.codec import Untyped
from anabranch.state.masking import mask_text
from anabranch.state.wire import Wire

_SAID, _TRIES, _TEXT = 300, 50, 100_000
MESSAGE, _TRACEBACK = 2000, 30_000
"""A traceback ends with the message, so it has more of a long one."""
_INHERITED = "This step ran before a fork or a migration, or its records were compacted."
_untyped = Untyped()


def shortened(wire: Wire, most: int = _TEXT) -> str:
    text = mask_text(str(_untyped.decode(wire)))
    return text if len(text) <= most else f"{text[: most // 2]}\n…\n{text[-most // 2 :]}"


def _traced(failure: Failure | None) -> Traced | None:
    return failure and Traced(  # type: ignore[return-value]
        type=failure.type, message=shortened(failure.message, MESSAGE),
        address=str(failure.address), traceback=shortened(failure.traceback, _TRACEBACK),
        built_in=shortened(built_in_traceback(failure), _TRACEBACK), cause=_traced(failure.cause),
    )  # fmt: skip


class Tries:
    gone: str | None = None

    def __init__(self, reading: Reading, found: Found) -> None:
        self._span = span = found.span
        self.tries: list[TryDetail] = []
        self._reply = ""
        self._try: Any = None
        if span.is_inferred or (span.strand < 0 and span.id != ITEM):
            self.gone = _INHERITED if span.is_inferred else found.place.gone
            return
        self._begin(span.start)
        if span.id == ITEM:
            self.gone, entries = found.place.gone, _of_item(reading, found)
        elif span.lines or span.repeats:
            entries = self._of_container(reading)
        else:
            entries = reading.entries(span.seq - 1, span.last or span.seen or span.seq)
        for seq, record in entries:
            if record[0] == records.GAP:
                self.gone = COMPACTED
            elif record[1] == span.strand or span.id == ITEM:
                if not self._take(seq, record):
                    break
        is_all = self.gone or self.tries[-1]["number"] >= span.tries
        last = self.tries[-1] if is_all else self._current(inf)
        if last["end"] is None:
            last["status"], last["end"] = span.status, span.end
        if span.status == "failed" and last["error"] is None and span.error:
            type, _, message = span.error.partition(": ")
            last["error"] = _traced(Failure(type, message))

    def _of_container(self, reading: Reading) -> Iterator[Entry]:
        """All that a long one has to say of itself is at its end."""
        span = self._span
        last = span.last or span.seen or span.seq
        start = max([span.seq, *(each.seq for each in span.marks[-2:-1])])
        entries = reading.entries(min(start, last - 1), last)
        own = (records.FAIL, records.STEP, records.NOTE, records.EMIT, records.LOG)
        return (each for each in entries if each[1][0] in own)

    def _begin(self, time: float) -> None:
        number = self.tries[-1]["number"] + 1 if self.tries else 1
        new = TryDetail(
            number=number, start=time, end=None, status="running", error=None, said=[], more=0,
            text="",
        )  # fmt: skip
        self.tries = [*self.tries[1 - _TRIES :], new]

    def _end(self, status: Phase, time: float, failure: Failure | None = None) -> None:
        last = self.tries[-1]
        last["status"], last["end"], last["error"] = status, time, _traced(failure)
        if status != "completed":
            last["text"] = ""

    def _current(self, time: float) -> TryDetail:
        """Only a node logs the start of each try."""
        span, last = self._span, self.tries[-1]
        if (end := last["end"]) is not None and (last["number"] < span.tries or span.id == ITEM):
            starts = [each.start for each in span.efforts if end <= each.start <= time]
            self._begin(min(starts, default=end))
        return self.tries[-1]

    def _take(self, seq: int, record: Any) -> bool:
        """False once the strand has gone on to another step."""
        span, (kind, _, time, *fields) = self._span, record
        if kind in (records.START, records.STEP, records.FAIL) and span.id != ITEM:
            if fields[:2] != [span.placement, span.visit]:
                return False
        if kind == records.START and seq != span.seq:
            if self.tries[-1]["end"] is None:
                self._end("interrupted", time)
            self._begin(time)
        elif kind == records.FAIL:
            self._current(time)
            self._end("failed", time, _failure(fields[2:]))
        elif kind == records.NOTE and fields[0] == "retry" and fields[2]:
            self._current(time)
            self._end("failed", time, _failure(fields[2][3:]))
        elif kind in (records.STEP, records.ITEM):
            if fields[-1] is None or kind == records.ITEM:
                self._current(time)
            failure = fields[-1] and Failure.decode(fields[-1])
            self._end("failed" if failure else "completed", time, failure)
            return False
        elif kind == records.EMIT or (
            kind == records.LOG and (fields[3] is None or span.id == ITEM)
        ):
            self._say(self._current(time), seq, record)
        return True

    def _say(self, current: TryDetail, seq: int, record: Any) -> None:
        kind, _, time, name, data, *rest = record
        fields = data if type(data) is dict else {}
        if name == "tokens" and kind == records.EMIT and "try" in fields:
            if fields.get("dropped"):
                current["text"] = current["text"].removesuffix(self._reply)
                self._reply = ""
            elif len(current["text"]) < _TEXT:
                if fields["try"] != self._try:
                    self._try, self._reply = fields["try"], ""
                self._reply += (text := shortened(fields.get("text", "")))
                current["text"] += text
            return
        if len(current["said"]) >= _SAID:
            current["more"] += 1
            return
        said = Said(seq=seq, time=time, name=shortened(data if kind == records.LOG else name, 200))
        if kind == records.LOG:
            said["level"], said["message"] = name, shortened(rest[0])
        elif name == "log" and fields.keys() == {"level", "message"}:
            said["level"], said["message"] = (
                shortened(data["level"], 20),
                shortened(data["message"], 4000),
            )
        else:
            said["data"] = excerpt(data, f"record {seq}", room=50)
        current["said"].append(said)


def _failure(fields: list[Wire]) -> Failure:
    """From a type, a message and, if it was stored, all of it."""
    type, message, whole, *_ = *fields, None
    return Failure.decode(whole) if whole else Failure(shortened(type), shortened(message))


def _of_item(reading: Reading, found: Found) -> Iterator[Entry]:
    """A function's item logs on its own strand if it has one, and else on its scatter's."""
    place = found.place
    index = place.line.part
    assert place.above is not None and type(index) is int
    scatter, last = place.above.span, place.ending[0] if place.ending else place.above.span.last
    for seq, record in reading.entries(start_for(scatter, index), last):
        kind, strand = record[:2]
        if strand == scatter.strand:
            is_own = (kind == records.ITEM and record[3] == index) or (
                kind == records.LOG and record[6] == index
            )
            if is_own or (kind == records.FAIL and scatter.culprit == index):
                yield seq, record
        elif strand == found.span.strand and kind != records.START:
            yield seq, record
