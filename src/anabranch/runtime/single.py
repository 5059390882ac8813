"""A placement that holds one node."""

from collections.abc import Awaitable, Callable, Sized
from functools import partial
from typing import Any

from anabranch.model.errors import UndeclaredPort, suggest
from anabranch.model.graph import DONE, Single
from anabranch.runtime import entries, records
from anabranch.runtime.activity import trying
from anabranch.runtime.calls import call, retrying
from anabranch.runtime.entries import RESULT
from anabranch.runtime.meeting import met
from anabranch.runtime.pace import take_turn
from anabranch.runtime.step import Step
from anabranch.runtime.strand import Strand
from anabranch.state.changes import Change
from anabranch.state.records import shape_of, unknown_field


def run(strand: Strand, step: Step[Single]) -> Awaitable[Step[Any]]:
    if step.placement.retry is None and not step.code.takes_context:
        return attempt(strand, step)
    return persist(strand, step, partial(attempt, strand, step))


def run_observed(strand: Strand, step: Step[Single]) -> Awaitable[Step[Any]]:
    if step.placement.retry is None and not step.code.takes_context:
        return observed_attempt(strand, step)
    return persist(strand, step, partial(observed_attempt, strand, step))


def observed_attempt(strand: Strand, step: Step[Single]) -> Awaitable[Step[Any]]:
    return trying(strand, step, strand.visits.get(step.id, 0), attempt(strand, step))


def persist(
    strand: Strand, step: Step[Single], once: Callable[[], Awaitable[Step[Any]]]
) -> Awaitable[Step[Any]]:
    """Try until it commits or has no tries left."""
    once, retry = partial(entries.serially, strand, once), step.placement.retry
    return once() if retry is None else retrying(strand, retry, once)


async def attempt(strand: Strand, step: Step[Single]) -> Step[Any]:
    if strand.notes and RESULT in strand.notes:
        return conclude(strand, *strand.notes[RESULT])
    code = step.code
    if code.batch and (outcome := await met(strand, step)) is not None:
        return _as_member(strand, step, *outcome)
    if step.placement.rate is not None:
        await take_turn(strand, step.placement.rate)
    state = strand.working(None if code.batch else code.function)
    strand.log(records.START, step.id, strand.visits.get(step.id, 0), None)
    given = [state] if code.batch else state
    port = await call(strand, code, given, step.placement.timeout)
    draft = strand.draft and entries.take(strand)
    if code.batch and not (len(given) == 1 and given[0] is state):
        raise UndeclaredPort("it must leave the members of its batch in their order.")
    if code.batch and port is not None:
        if not isinstance(port, list | tuple) or len(port) != 1:
            raise UndeclaredPort(f"it must return a list with a port for each state, not {port!r}.")
        [port] = port
        if isinstance(port, Exception):
            raise strand.fail(port)
    to = _route(step, port)
    if strand.state.loose or type(state) is dict:
        check_fields(state, step)
    del state, given  # the commit counts who holds it
    port = DONE if port is None else str.__str__(port)
    if not draft:
        return strand.advance(port, strand.changes(), to)
    before = strand.state.wire, strand.state.swapped
    changes = strand.changes()
    try:
        await entries.commit(strand, draft, [port, changes])
    except BaseException:
        strand.state.reset(before[0])
        strand.state.swapped = before[1]
        raise
    return strand.advance(port, changes, to)


def _as_member(strand: Strand, step: Step[Single], port: Any, state: Any) -> Step[Any]:
    """Finish the step with what a call for a whole batch has made of a copy of the state."""
    strand.log(records.START, step.id, strand.visits.get(step.id, 0), None)
    if isinstance(port, Exception):
        raise strand.fail(port)
    to = _route(step, port)
    check_fields(state, step)
    strand.state.settled()
    changes = strand.replace(strand.run.codec.encode(state))
    return strand.advance(DONE if port is None else str.__str__(port), changes, to)


def conclude(strand: Strand, port: str, changes: list[Change]) -> Step[Any]:
    """Finish the step with a stored result."""
    strand.state.redo(changes)
    strand.state.discard()
    return strand.advance(port, changes)


def _route(step: Step[Any], port: Any) -> Step[Any]:
    try:
        return step.returns[port]
    except (KeyError, TypeError):
        raise undeclared(step, port) from None


def follow(strand: Strand, step: Step[Any], port: Any) -> Step[Any]:
    """Move on by a port, where nothing is logged."""
    strand.step = _route(step, port)
    strand.visits[step.id] = strand.visits.get(step.id, 0) + 1
    return strand.step


def undeclared(step: Step[Any], port: Any) -> UndeclaredPort:
    if step.code.ports == (DONE,):
        advice = "A node changes the state in place, and declares ports with `-> Literal[...]`."
    else:
        advice = suggest(port, step.code.ports)
    return UndeclaredPort(f"it returned {port!r:.80}, which is not one of its ports. {advice}")


def fields_of(state: Any) -> Sized:
    """What grows when a node sets a misspelt field. A dict may lose another key meanwhile."""
    return state if type(state) is dict else getattr(state, "__dict__", ())


def check_fields(state: Any, step: Step[Any]) -> int:
    """Refuse a field that the state's type does not have. Returns the size of `fields_of`."""
    if type(state) is dict:
        cls = step.plan.definition.state
        if declared := step.plan.keys:
            for name in state.keys() - declared.keys():
                raise unknown_field(cls, name, declared)
    elif (shape := shape_of(type(state))) and shape.open_ended:
        shape.read(state)
    return len(fields_of(state))
