"""Names for an address in a run, which are the same in every process and after a renaming.

They are sent to other systems and kept in stores, so how they are made must never change.
"""

import hashlib
from collections.abc import Iterable, Sequence

from anabranch.model.address import PHASES, UNDO, Address, Frame
from anabranch.model.graph import Try
from anabranch.model.renaming import Renaming
from anabranch.runtime.strand import Strand
from anabranch.state.wire import Wire

FORMER_IDS = "former ids"
"""The root's fact of the id that each renamed placement had when the run started."""
FIRST_VISIT = "first visit"
"""The note of a Try that is being done over."""


def digest(strand: Strand, address: Iterable[Frame], turns: Sequence[Wire] = ()) -> str:
    if former := strand.run.root.facts.get(FORMER_IDS):
        address = map(Renaming(former).frame, address)
    text = repr((strand.run.id, [tuple(frame) for frame in address], list(turns)))
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def turn(strand: Strand) -> Wire:
    """Tells apart the times that its steps were gone through. 0 for the first."""
    return [strand.again, strand.facts["back"]] if "back" in strand.facts else strand.again


def idempotency_key(strand: Strand, address: Address) -> str:
    """Work that was undone, or cleaned up by a `finally_`, is new work when it is done again."""
    turns: list[Wire] = []
    cleaned, undone = False, times_undone(strand, address)
    for each in strand.ancestry():
        if cleaned:
            turns.append(turn(each))
        if each.frame.placement == UNDO:  # it is the same undo, whichever strand comes to run it
            address = Address(address[each.depth - 1 :])
            break
        holder = each.holder()
        cleaned |= isinstance(holder, Try) and holder.finally_ is not None
    return digest(strand, address, [*turns, undone] if undone or any(turns) else ())


def as_first_entered(strand: Strand, address: Address) -> Address:
    """The address that the work had before a new attempt entered a Try around it anew."""
    frames = list(address)
    for each in strand.ancestry():
        if FIRST_VISIT in each.notes and frames[each.depth].placement not in (*PHASES, UNDO):
            frames[each.depth] = frames[each.depth]._replace(visit=each.notes[FIRST_VISIT])
    return Address(frames)


def count_undone(strand: Strand, address: Address) -> None:
    """The address is as it was first entered."""
    root, name = strand.run.root, f"undone {digest(strand, address)}"
    root.count(name, root.tally.get(name, 0) + 1)


def times_undone(strand: Strand, address: Address) -> list[int]:
    """How often the step and each container around it have been undone. Empty if none has."""
    if not (tally := strand.run.root.tally):
        return []
    address = as_first_entered(strand, address)
    ways = ((*address[:at], Frame(*frame[:2])) for at, frame in enumerate(address))
    counts = [tally.get(f"undone {digest(strand, way)}", 0) for way in ways]
    for at, frame in enumerate(address):
        # The steps after a gather can run below its split, and are no part of what it undoes.
        if str(frame.part).startswith(f"{frame.placement}:gather#"):
            counts[at] = 0
    return counts if any(counts) else []
