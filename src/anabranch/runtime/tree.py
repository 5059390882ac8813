"""A replayed tree of strands in wire form. Its layout is part of the stored format.

Each state is kept as its difference from a related one, so what they share is kept once.
"""

from typing import Any

from anabranch.model.address import PHASES, Address, Frame
from anabranch.runtime.failure import Failure
from anabranch.runtime.ledger import Debt, Ledger, Point
from anabranch.runtime.strand import Strand
from anabranch.state.changes import ABSENT, SET, apply, diff
from anabranch.state.codec import Codec
from anabranch.state.wire import Wire
from anabranch.state.working import State

_PLAIN = ("number", "again", "shielded", "forked", "opened", "moved", "position", "port")
_EARLIER = ("origin", "mark", "pin")
NO_EXECUTION: Any = None
"""What a strand that is only being read has for its run."""


def dump(root: Strand) -> Wire:
    return [_dump(each) for each in root.family()]


def _dump(strand: Strand) -> Wire:
    parent, state = strand.parent, strand.state
    fields = {name: getattr(strand, name) for name in _PLAIN}
    fields |= {
        "place": parent and [parent.number, *strand.frame],
        "visits": dict(strand.visits),
        "facts": dict(strand.facts),
        "tally": dict(strand.tally),
        "notes": list(strand.notes.items()),
        "error": strand.error and strand.error.encode(),
        "ledger": strand.ledger and _dump_ledger(strand.ledger, state.wire, strand.depth),
    }
    own = parent is None or state is not parent.state
    if own:
        whole = [(SET, (), state.wire)]
        fields["state"] = diff(parent.state.wire, state.wire) if parent and strand.forked else whole
        fields["swapped"] = list(state.swapped or ())
    for name in _EARLIER:
        needed = name != "origin" or (parent and (own or strand.frame.placement in PHASES))
        if needed and (wire := getattr(strand, name)) is not ABSENT:
            fields[name] = diff(state.wire, wire)
    return fields


def _dump_ledger(ledger: Ledger, wire: Wire, depth: int) -> Wire:
    point, debts = ledger.point and [*ledger.point[:2], diff(wire, ledger.point.state)], []
    for debt in (*ledger.owed.values(), *ledger.failed.values()):
        place = [debt.number, debt.flows, debt.placement, debt.address, debt.floor]
        if debt.later is not None and debt.later.number in ledger.owed:
            state = [debt.kept, debt.later.number]
        else:
            state = [diff(wire if debt.floor <= depth else None, debt.state()), None]
        debts.append([*place, *state, debt.failure and debt.failure.encode()])
    return [point, debts]


def load(dumped: Wire, codec: Codec) -> dict[int, Strand]:
    """The strands by their numbers."""
    strands: dict[int, Strand] = {}
    for fields in dumped:
        parent = strands[fields["place"][0]] if fields["place"] else None
        if parent is None or "state" in fields:
            state = State(codec, apply(parent and parent.state.wire, fields["state"]))
            state.swapped = frozenset(map(tuple, fields["swapped"])) or None
        else:
            state = parent.state
        strand = strands[fields["number"]] = Strand(NO_EXECUTION, state)
        for name in (*_PLAIN, "visits", "facts", "tally"):
            setattr(strand, name, fields[name])
        for name in fields.keys() & _EARLIER:
            setattr(strand, name, apply(state.wire, fields[name]))
        for key, value in fields["notes"]:
            strand.remember(tuple(key) if type(key) is list else key, value)
        strand.error = fields["error"] and Failure.decode(fields["error"])
        strand.ledger = fields["ledger"] and _load_ledger(state.wire, *fields["ledger"])
        if parent is not None:
            parent.adopt(strand, Frame(*fields["place"][1:]))
    return strands


def _load_ledger(wire: Wire, point: Wire, debts: Wire) -> Ledger:
    ledger = Ledger(point=point and Point(point[0], point[1], apply(wire, point[2])))
    links = []
    for number, flows, placement, frames, floor, changes, later, failure in debts:
        kept = apply(wire, changes) if later is None else changes
        debt = Debt(number, flows, placement, Address.of(frames), floor, kept)
        debt.failure = failure and Failure.decode(failure)
        (ledger.failed if failure else ledger.owed)[number] = debt
        links.append((debt, later))
    for debt, later in links:
        debt.later = ledger.owed.get(later)
    return ledger
