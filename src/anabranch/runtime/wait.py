"""Placements that park their strand: until an answer comes, or until a time."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from anabranch.contracts.store import StoredWait
from anabranch.model.address import Frame
from anabranch.model.errors import Refusal
from anabranch.model.graph import DONE, Sleep, Wait
from anabranch.model.retry import Duration, seconds
from anabranch.model.validate import is_duration
from anabranch.runtime import keys
from anabranch.runtime.calls import ask
from anabranch.runtime.failure import Parked
from anabranch.runtime.parameters import setting
from anabranch.runtime.step import Step
from anabranch.runtime.strand import Strand
from anabranch.state import paths
from anabranch.state.masking import refuse_revealed
from anabranch.state.wire import Wire

Question = tuple[str | None, Wire]
"""A wait's key, and what it shows."""


async def run(strand: Strand, step: Step[Wait]) -> Step[Any]:
    run, wait = strand.run, step.placement
    if run.journal is None:
        raise Refusal("an engine with no journal cannot wait for an answer. Give it a store.")
    if (id := await answered(strand, step, partial(_question, strand, step), wait.timeout)) is None:
        if "timeout" not in step.routes:
            raise TimeoutError(
                f'no answer came within {wait.timeout:g} s, and the port "timeout" is not routed.'
            )
        return strand.advance("timeout")
    if wait.into is not None:
        state = strand.working(strand.state.reach_to(wait.into))
        paths.write(state, wait.into, run.codec.decode(run.answers[id]))
    changes = strand.changes()
    use(strand, id)
    return strand.advance(DONE, changes)


async def _question(strand: Strand, step: Step[Wait]) -> Question:
    wait, state, key = step.placement, strand.working(), None
    if wait.key is not None:
        key = paths.read(state, wait.key)
    elif wait.key_function is not None:
        key = await ask(strand, step.plan.definition.code[wait.key_function], state)
    shown = None if wait.ask is None else strand.run.codec.encode(paths.read(state, wait.ask))
    refuse_revealed(str(key))
    return key_of(key), shown


async def answered(
    strand: Strand,
    step: Step[Any],
    question: Callable[[], Awaitable[Question]],
    timeout: float | None = None,
    *,
    insists: bool = False,
) -> str | None:
    """Park until there is an answer, and return the wait's id. None if the time has run out.

    One that `insists` outlasts the deadlines of the steps around it, though not the run's own.
    """

    def is_off() -> bool:
        return strand.stopped and not (insists and strand.overdue)

    run, journal = strand.run, strand.run.journal
    assert journal is not None
    strand.begin(step)
    id = id_of(strand, [Frame(step.id)], strand.notes.get("asked", 0))
    if (strand.noted_for_attempt("wait") or [None])[0] != id and not is_off():
        _open(strand, step, id, await question(), timeout, insists)
    _, deadline = strand.noted_for_attempt("wait") or (id, None)
    if is_off() or (deadline is not None and deadline <= run.now()):
        journal.close_wait(id, used=False)
    elif id not in run.answers:
        run.waiting[id] = strand
        if deadline is not None:
            run.arm(strand, "wait", deadline, strand.wake)
        raise Parked
    run.waiting.pop(id, None)
    run.asked.pop(id, None)
    run.disarm(strand, "wait")
    if id not in run.answers and not strand.stopped and (stored := journal.pending()) is not None:
        await stored  # an answer that was stored before the timeout arrives with this commit
    if is_off():
        strand.check()
    return id if id in run.answers else None


def id_of(strand: Strand, way: Sequence[Frame], asked: int = 0) -> str:
    """Of the wait that the strand comes to if it next goes that way, by first tries and passes."""
    first = Frame(way[0].placement, strand.visits.get(way[0].placement, 0), way[0].part)
    # Another try of an enclosing Try asks anew, so that an old answer cannot settle it.
    turns = [asked, *[0] * (len(way) - 1), *map(keys.turn, strand.ancestry())]
    return keys.digest(strand, (*strand.address(), first, *way[1:]), turns)[:16]


def use(strand: Strand, id: str) -> Wire:
    assert strand.run.journal is not None
    strand.run.journal.close_wait(id, used=True)
    return strand.run.answers.pop(id)


def _open(
    strand: Strand,
    step: Step[Any],
    id: str,
    question: Question,
    timeout: float | None,
    insists: bool,
) -> None:
    run = strand.run
    deadline = None if timeout is None else run.now() + timeout
    limits, shielded = [deadline], False
    for each in strand.ancestry():
        limits.append(None if insists and each.parent else each.deadline)
        if shielded := each.shielded:
            break
    expires = min((limit for limit in limits if limit is not None), default=None)
    strand.note_for_attempt("wait", [id, deadline])
    assert run.journal is not None
    run.asked[id] = StoredWait(id, run.id, step.id, step.plan.name, *question, expires, shielded)
    run.journal.open_wait(run.asked[id])


def key_of(value: object) -> str | None:
    """A key as it is stored and looked up: text that any store can hold."""
    return None if value is None else str(value).encode(errors="backslashreplace").decode()


async def run_sleep(strand: Strand, step: Step[Sleep]) -> Step[Any]:
    run = strand.run
    strand.begin(step)
    if "sleep" not in strand.notes:
        duration = seconds(setting(strand, step.placement.seconds, Duration, "duration"))
        if not is_duration(duration, zero=True):
            raise Refusal(f"the duration must be zero or more seconds, not {duration!r}.")
        strand.note("sleep", run.now() + duration)
    if not strand.stopped and (until := strand.notes["sleep"]) > run.now():
        run.arm(strand, "wait", until, strand.wake)
        raise Parked
    run.disarm(strand, "wait")
    strand.check()
    return strand.advance(DONE)
