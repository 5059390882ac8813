"""A body with retries, a deadline, recovery and clean-up."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from anabranch.expressions.texts import has_expression
from anabranch.model.errors import Refusal
from anabranch.model.graph import OUT, Try
from anabranch.runtime import undo
from anabranch.runtime.calls import back_off, schedule_retry
from anabranch.runtime.context import Context
from anabranch.runtime.failure import Failure, Stopped
from anabranch.runtime.keys import FIRST_VISIT
from anabranch.runtime.parameters import Scope
from anabranch.runtime.step import Step
from anabranch.runtime.strand import Strand
from anabranch.runtime.walk import walk, walk_until
from anabranch.state import paths


async def run(strand: Strand, step: Step[Try]) -> Step[Any]:
    cleans_up = "finally" in step.bodies
    # With a journal, the flow may gain a retry or a `finally_` while the run is in here.
    if strand.begin(step) and (step.placement.retry or strand.run.journal):
        strand.set_mark()
    if not cleans_up:
        return strand.leave(await _recovering(strand, step))
    attempt, exit, _ = strand.notes.get("ending") or (strand.run.attempt, None, None)
    if exit is None and attempt != strand.run.attempt:
        # An earlier attempt has cleaned up after the unfinished body, so none of it stands.
        strand.rewind()
        first = strand.notes.get(FIRST_VISIT, strand.visits.get(step.id, 0))
        strand.advance("again", to=step, stands=False)
        strand.note(FIRST_VISIT, first)
        return step

    def cleanup() -> Strand:
        child = strand.child("finally", shielded=True)
        child.enter(step.bodies["finally"])
        return child

    return strand.leave(await ensure(strand, "ending", partial(_recovering, strand, step), cleanup))


async def ensure(
    strand: Strand,
    note: str,
    work: Callable[[], Awaitable[Step[Any]]],
    cleanup: Callable[[], Strand],
) -> Step[Any]:
    """Do the work, then walk the clean-up strand however it ended, then end as the work did."""
    if note not in strand.notes:
        exit = failure = None
        try:
            exit = (await work()).id
        except Failure as raised:
            failure = raised
        except Stopped:
            pass
        strand.note(note, [strand.run.attempt, exit, failure and strand.keep(failure)])
    _, exit, stored = strand.notes[note]
    # While other strands clean up, a resume comes by here again, and must not try once more.
    if (failed := strand.noted_for_attempt(f"{note} failed")) is not None:
        raise strand.revive(failed)
    child = cleanup()
    child.handling = failure = stored and strand.revive(stored)
    try:
        await walk(child)
    except Failure as own:
        strand.note_for_attempt(f"{note} failed", strand.keep(own.after(failure)))
        raise
    return undo.end_as(None if exit is None else strand.step.plan.steps[exit], failure)


async def _recovering(strand: Strand, step: Step[Try]) -> Step[Any]:
    placement = step.placement
    if strand.notes.get("passed on") not in (None, strand.run.attempt):
        # An earlier attempt's catch did not handle the failure, so the body has another go.
        strand.close(strand.child("catch"))
        strand.note("failure", None)
        strand.note("passed on", None)
    if strand.notes.get("failure") is None:
        try:
            return await _trying(strand, step)
        except Failure as raised:
            if strand.stopped or (placement.catch is None and placement.fallback is None):
                raise
            if (body := strand.find("body")) and undo.has_failed(body):
                raise
            strand.note("failure", strand.keep(raised))
    if placement.fallback is not None:
        state, values = strand.working(), placement.fallback
        if has_expression(values):
            error = strand.revive(strand.notes["failure"])
            try:
                values = step.arguments[None](Scope(state, Context(strand), error=error))
            except Refusal as refusal:
                raise strand.fail(refusal).after(error)  # noqa: B904
        for path, value in values.items():
            paths.write(state, path, strand.run.codec.copy(value))
        strand.save()
        return step.plan.steps[OUT]
    catch = strand.child("catch")
    catch.enter(step.bodies["catch"])
    catch.handling = strand.revive(strand.notes["failure"])
    try:
        exit = await walk(catch)
    except Failure as own:
        if catch.handling in (own, own.__cause__ and own.__cause__.__cause__):  # `raise ... from`
            strand.note("passed on", strand.run.attempt)
        raise own.after(catch.handling)  # noqa: B904
    strand.inherit(catch)
    return exit


async def _trying(strand: Strand, step: Step[Try]) -> Step[Any]:
    timeout = step.placement.timeout
    while True:
        again = strand.notes.get("again", 0)
        if strand.find("body") is None:
            await back_off(strand)
        deadline = None
        if timeout is not None:
            if (deadline := strand.noted_for_attempt(f"deadline {again}")) is None:
                strand.note_for_attempt(f"deadline {again}", deadline := strand.run.now() + timeout)
        body = strand.child("body", again=again)
        body.enter(step.bodies["body"])
        work = partial(walk_until, body, deadline, timeout)
        try:
            exit = await (undo.scope(body, work) if step.owes else work())
        except Failure as failure:
            # Another try would do again what could not be undone.
            if step.owes and undo.failed_undos(body):
                raise
            if not schedule_retry(strand, step.placement.retry, failure):
                raise
            strand.close(body)
            strand.rewind()
            strand.note("again", again + 1)
        else:
            strand.inherit(body)
            return exit
