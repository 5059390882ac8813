"""A run as it stood after an earlier step, and a new run that goes on from there."""

from collections.abc import Mapping
from functools import partial
from itertools import islice
from time import monotonic
from typing import Any

from anabranch.contracts.store import Record, StoredRun
from anabranch.engine.archive import FLOW, Archive
from anabranch.engine.editing import edited
from anabranch.model.address import UNDO
from anabranch.model.errors import UsageError, suggest
from anabranch.runtime import records
from anabranch.runtime.replay import Replay
from anabranch.runtime.strand import Strand
from anabranch.state.changes import rebase
from anabranch.state.codec import Codec

After = int | str
"""The `seq` of an event, or the id of a placement for the last time that it committed."""


def _moment(archive: Archive, id: str, after: After, codec: Codec) -> tuple[Replay, Strand]:
    """The tree, and the strand that made the step.

    It is always just after a step: other records may be parts of one change.
    """
    if not isinstance(after, str) and (type(after) is not int or after < 0):
        raise UsageError(f"after= takes an event's seq or a step's id, not {after!r:.60}.")
    length = number = seq = 0
    steps: dict[str, None] = {}
    for seq, (kind, strand, _, *fields) in enumerate(archive.store.records(id), 1):
        if isinstance(after, int) and seq > after and length:
            break
        if kind == records.STEP:
            steps[fields[0]] = None
        if isinstance(after, str):
            if kind == records.STEP and fields[0] == after:
                length, number = seq, strand
        elif kind in (records.STEP, records.ITEM) or (kind == records.STATUS and not length):
            length, number = seq, strand
    if not length:
        raise UsageError(f"Run {id} has committed no step {after!r}. {suggest(after, steps)}")
    if isinstance(after, int) and after > seq:
        raise UsageError(f"Run {id} has no event {after}. Its journal ends at {seq}.")
    replay = Replay(islice(archive.store.records(id), length), codec)
    return replay, replay.strands[number]


def state_after(archive: Archive, run: StoredRun, after: After) -> Any:
    _, strand = _moment(archive, run.id, after, Codec())
    return archive.decode(archive.flow(run), strand.state.wire)


def forked(
    archive: Archive, run: StoredRun, after: After, edits: Mapping[str, Any], now: float
) -> tuple[list[Record], int]:
    """The first records of a new run on the flow that is at hand, and the attempt that it is."""
    flow = archive.needed_flow(run)
    replay, strand = _moment(archive, run.id, after, flow.codec)
    if any(each.shielded for each in strand.ancestry()):
        raise UsageError(f"Run {run.id} was cleaning up then. Fork it after an earlier step.")
    root = replay.root
    for each in root.family():
        _disinherit(each)
    upgrade = archive.upgrade(root, _digest_then(archive, run, root), flow)
    upgrade.must_fit(run.id)
    before = strand.state.wire
    state = upgrade.plans[strand].definition.state
    strand.state.wire = edited(flow.codec, before, state, edits)
    for each in strand.ancestry():
        if each.state is strand.state:  # or a retry would take the edits back
            each.revise(partial(rebase, before=before, after=strand.state.wire))
    root.facts = {name: fact for name, fact in root.facts.items() if name != FLOW}
    attempt = replay.history[-1][1] + 1
    replay.history = [("pending", attempt, now, tick := monotonic())]
    tree = (records.TREE, 0, now, replay.snapshot())
    return [tree, (records.STATUS, 0, now, "pending", attempt, tick)], attempt


def _digest_then(archive: Archive, run: StoredRun, root: Strand) -> str:
    """The version of the flow that the run was on, though it may have moved on since."""
    if FLOW in root.facts:
        return str(root.facts[FLOW][1])
    facts = (record[3:] for record in archive.store.records(run.id) if record[0] == records.FACT)
    return next((value[0] for name, value in facts if name == FLOW), run.digest)


def _disinherit(strand: Strand) -> None:
    """Effects belong to the run that had them: a fork that fails must not undo them."""
    strand.ledger, strand.tally = None, {}
    strand.facts = {name: fact for name, fact in strand.facts.items() if name != "next"}
    strand.notes = {key: note for key, note in strand.notes.items() if key != "undoing"}
    strand.children = {key: child for key, child in strand.children.items() if key[0] != UNDO}
