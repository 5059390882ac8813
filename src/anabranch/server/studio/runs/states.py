"""What a step did to the state, and where a fork from it would start."""

import re
from contextlib import suppress

from anabranch.model.errors import Unknown
from anabranch.runtime import records
from anabranch.runtime.replay import Replay
from anabranch.runtime.spans import ACTIVE
from anabranch.server.studio.runs.excerpts import changed, excerpt
from anabranch.server.studio.runs.reading import ITEM, Found, Reading
from anabranch.server.studio.runs.shapes import StepState
from anabranch.state.changes import ABSENT
from anabranch.state.codec import Codec
from anabranch.state.wire import Wire


def states_at(reading: Reading, strand: int, *seqs: int) -> list[Wire]:
    """A strand's state after each of these records, in order. `ABSENT` if that was compacted."""
    store, id = reading.store, reading.run.id
    length, tree, states = 0, None, []
    if (last := store.snapshot(id)) and last.length <= seqs[0]:
        length, tree = last.length, last.tree
    for seq in seqs:
        journal = store.records(id, length) if length < seq else ()
        replay = Replay(journal, Codec(), tree, length, seq)
        own = replay.strands.get(strand) if replay.length == seq else None
        states.append(ABSENT if own is None else own.state.wire)
        if seq != seqs[-1]:
            length, tree = (replay.length, replay.snapshot()) if replay.history else (0, None)
    return states


def value_of(reading: Reading, source: str) -> Wire:
    if match := re.fullmatch(r"state (\d{1,12}) ([1-9]\d{0,12})", source):
        if (wire := states_at(reading, int(match[1]), int(match[2]))[0]) is not ABSENT:
            return wire
    elif match := re.fullmatch(r"record ([1-9]\d{0,12})", source):
        for _, record in reading.entries(int(match[1]) - 1, int(match[1])):
            if record[0] in (records.EMIT, records.ITEM):
                return record[4 if record[0] == records.EMIT else 5]
    raise Unknown(f"Run {reading.run.id} does not have that value, or no longer.")


def state_of(reading: Reading, found: Found) -> StepState:
    span = found.span
    made = StepState(committed=bool(span.last), changes=[], more=0, state=None)
    if span.id == ITEM:
        return _item_state(reading, found, made)
    if span.is_inferred or span.strand < 0 or found.kind == "phase":
        return made
    # A container's body writes to the state before the container commits.
    first = span.last - 1 if span.last and not (span.lines or span.repeats) else span.seq
    seqs = [first, span.last] if span.last else [first]
    states = states_at(reading, span.strand, *seqs)
    sources = [f"state {span.strand} {seq}" for seq in seqs]
    if states[-1] is not ABSENT:
        made["state"] = excerpt(states[-1], sources[-1])
        if span.last and states[0] is not ABSENT:
            made["changes"], made["more"] = changed(states[0], states[1], (sources[0], sources[1]))
    return made


def _item_state(reading: Reading, found: Found, made: StepState) -> StepState:
    place = found.place
    index = place.line.part
    assert place.above is not None and type(index) is int
    scatter, options = place.above.span, place.above.box["options"] if place.above.box else {}
    made["committed"] = found.span.status not in ACTIVE
    if place.ending and place.ending[1][6] is None and options.get("into"):
        made["result"] = excerpt(place.ending[1][5], f"record {place.ending[0]}")
    if isinstance(over := options.get("over"), str):
        [wire] = states_at(reading, scatter.strand, scatter.seq)
        path: list[str | int] = [*filter(None, over.split(".")), index]
        with suppress(Unknown):
            if wire is not ABSENT:
                made["item"] = excerpt(wire, f"state {scatter.strand} {scatter.seq}", path)
    return made


def fork_point(found: Found) -> Found | None:
    """The step itself if it has committed, and else the last before it. None for the start."""
    at: Found | None = found
    while at is not None:
        spans = at.place.line.spans
        upto = next(place for place, each in enumerate(spans) if each is at.span)
        for span in reversed(spans[: upto + (at is found)]):
            if span.last and span.strand >= 0:
                return Found(at.place, span)
        at = at.place.above
    return None
