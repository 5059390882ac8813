"""Undoing the committed steps of a Try or a flow that has failed or was stopped, last first."""

from collections.abc import Awaitable, Callable
from itertools import groupby
from typing import Any

from anabranch.model.address import POST, UNDO, Address
from anabranch.model.graph import Embedded, Gather, Scatter
from anabranch.runtime import keys, records
from anabranch.runtime.failure import Failure, Stopped
from anabranch.runtime.ledger import Debt, FailedUndo, collect, go_back
from anabranch.runtime.remote.roles import role_of
from anabranch.runtime.step import Plan, Step
from anabranch.runtime.strand import Strand
from anabranch.runtime.walk import walk
from anabranch.state.carry import carry
from anabranch.state.working import State

WHOLE = {"": ""}
"""The mapping by which an embedded flow gets all of the state, or gives it all back."""

UNDOING = "undoing"
"""The note of how a scope's work ended, once its undoing has begun."""

_FAILURE = "undo failed"


def owe(strand: Strand, step: Step[Any], address: Address) -> None:
    """Note, in the step's own commit, that its undo is owed."""
    run = strand.run
    if isinstance(step.placement, Gather) and strand.parent and not strand.visits:
        address = strand.parent.address(strand.parent.step)  # it goes on for its split's strand
    address = keys.as_first_entered(strand, address)
    walking = [each for each in strand.ancestry() if hasattr(each, "step")][::-1]
    flows = [plan.name for plan, _ in groupby(each.step.plan for each in walking)][1:]
    floor = max((each.depth for each in walking if _is_isolated(each)), default=0)
    number, run.next_strand = run.next_strand, run.next_strand + 1
    debt = Debt(number, flows, step.id, address, floor, strand.state.settled())
    strand.books().add(debt, strand.depth)
    strand.log(records.OWE, number, flows, step.id, address, floor)


def _is_isolated(strand: Strand) -> bool:
    holder = strand.holder()
    if isinstance(holder, Embedded):
        return not holder.inputs == holder.outputs == WHOLE
    return isinstance(holder, Scatter) or strand.frame.placement == UNDO


async def scope(
    strand: Strand,
    work: Callable[[], Awaitable[Step[Any]]],
    fails: Callable[[Step[Any]], bool] = lambda _: False,
) -> Step[Any]:
    """Do the work, and undo it unless it ends well. Then end as it did, or as an undo did."""
    run, strand.guarded, strand.woken = strand.run, True, False
    if strand.parent is None and run.attempt > 1:
        await _make_amends(strand)
    if (ending := strand.notes.get(UNDOING)) is not None and ending[0] != run.attempt:
        steps = strand.step.plan.steps
        strand.log(records.BACK, run.attempt)
        go_back(strand, run.attempt)
        strand.step, strand.position, ending = steps[strand.position or ""], None, None
    if ending is None:
        exit = failure = None
        try:
            if not fails(exit := await work()):
                return exit
        except Failure as raised:
            failure = raised
        except Stopped:
            pass
        if not any(each.ledger and each.ledger.owed for each in strand.family(shielded=False)):
            return end_as(exit, failure)
        ending = [run.attempt, exit and exit.id, failure and strand.keep(failure)]
        strand.note(UNDOING, ending)
        collect(strand)
        strand.log(records.COLLECT)
    original = ending[2] and strand.revive(ending[2])
    for number in sorted(owed := strand.books().owed, reverse=True):
        await _pay(strand, owed[number], original, strand)
    if (own := strand.noted_for_attempt(_FAILURE)) is not None:
        raise strand.revive(own).after(original)
    return end_as(None if ending[1] is None else strand.step.plan.steps[ending[1]], original)


def end_as(exit: Step[Any] | None, failure: Failure | None) -> Step[Any]:
    """End as the work before a clean-up did."""
    if failure is not None:
        raise failure
    if exit is None:
        raise Stopped
    return exit


async def _make_amends(root: Strand) -> None:
    """A new attempt starts with the undos that have failed, wherever they were."""
    attempt = root.run.attempt
    if root.facts.get("amended") != attempt:
        # Closed later, an earlier `post` would pass on what these undos write as its own changes.
        for each in root.family()[::-1] if _failed(root) else ():
            if each.frame.placement == POST and each.parent is not None:
                each.parent.close(each)
        for holder, debt in _failed(root):
            if not root.noted_for_attempt(f"amended {debt.number}"):
                assert debt.failure is not None
                original = debt.failure.cause  # which may be one from inside the undo
                if ending := holder.notes.get(UNDOING):
                    original = ending[2] and holder.revive(ending[2])
                await _pay(holder, debt, original, root)
                root.note_for_attempt(f"amended {debt.number}", True)
        if (own := root.noted_for_attempt(_FAILURE)) is not None:
            raise root.revive(own)
        root.establish("amended", attempt)


def _failed(root: Strand) -> list[tuple[Strand, Debt]]:
    held = ((each, each.ledger.failed) for each in root.family() if each.ledger)
    found = [(each, debt) for each, debts in held for debt in debts.values()]
    return sorted(found, key=lambda pair: -pair[1].number)


def failed_undos(root: Strand) -> list[FailedUndo]:
    return [FailedUndo(debt.address, debt.failure) for _, debt in _failed(root) if debt.failure]


def has_failed(strand: Strand) -> bool:
    """Whether an undo of this very scope has failed, in this attempt."""
    return strand.noted_for_attempt(_FAILURE) is not None


async def _pay(holder: Strand, debt: Debt, original: Failure | None, judge: Strand) -> None:
    """Run one undo. `judge` is left a note of the first that fails."""
    run, start = holder.run, None
    if holder.find(debt.number, UNDO) is None:
        start = State(run.codec, debt.state())
    child = holder.child(debt.number, start, UNDO, shielded=True)
    child.enter(_plan_of(run.plan, debt).steps[debt.placement].bodies["undo"])
    child.handling, child.guarded = original, True
    child.role = role_of(run.plan, debt) if run.plan.executors else None
    failure = None
    try:
        await walk(child)
    except Failure as own:
        failure = own.after(original)
        if not has_failed(judge):
            judge.note_for_attempt(_FAILURE, judge.keep(failure))
    holder.books().settle(debt.number, failure)
    holder.log(records.UNDONE, debt.number, failure and failure.encode(), debt.address)
    if failure is None:
        if debt.floor <= holder.depth:  # the step's state has become the holder's
            point = holder.books().point
            sides = (child.origin, child.state.settled(), holder.state.settled())
            carried = carry(run.codec, *sides, point and point.state)
            if changes := holder.replace(carried):
                holder.log(records.WRITE, changes)
        holder.close(child)
        keys.count_undone(holder, debt.address)


def _plan_of(plan: Plan, debt: Debt) -> Plan:
    for name in debt.flows:
        plan = plan.flows[name]
    return plan
