"""Runs of plain nodes that no journal, listener or handler watches. Only the calls are left."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from inspect import isawaitable
from time import monotonic
from typing import Any

from anabranch.model.errors import UndeclaredPort
from anabranch.model.graph import Loop
from anabranch.runtime import single
from anabranch.runtime.calls import AWAIT, absorb, call, is_from_outside
from anabranch.runtime.code import Code
from anabranch.runtime.step import Step
from anabranch.runtime.strand import Strand
from anabranch.state.reach import Reach, joint, reach_of
from anabranch.state.working import State


async def sprint(strand: Strand) -> Step[Any]:
    step, graph, visits, host = strand.step, strand.graph, strand.visits, strand.run.host
    state = strand.state.loosen(_reach(strand.state, step) if strand.state.minds_reach else None)
    if not step.quick:
        if left := await call(strand, _GO, partial(Dash(strand, state).go, strand)):
            inner, awaitable = left
            port = await call(inner, AWAIT, awaitable)
            try:
                single.follow(inner, inner.step, port)
            except UndeclaredPort as error:
                raise inner.fail(error)  # noqa: B904
        return strand.step
    strand.port = None
    fields = single.fields_of(state)
    size, keyed = len(fields), fields is state and step.plan.keys
    strand.task = asyncio.current_task(host.loop)
    try:
        while True:
            port = await step.code.function(state)
            if len(fields) != size or keyed:
                size = single.check_fields(state, step)
            try:
                following = step.returns[port]
            except (KeyError, TypeError):
                raise single.undeclared(step, port) from None
            visits[step.id] = visits.get(step.id, 0) + 1
            step = following
            if (
                not step.quick
                or step.graph is not graph
                or strand.stopped
                or monotonic() > host.breath
            ):
                break
    except BaseException as error:
        if is_from_outside(error, strand.task):
            raise
        strand.task, strand.step = None, step
        await absorb(strand)
        strand.check()
        raise strand.fail(error)  # noqa: B904
    task, strand.task, strand.step = strand.task, None, step
    if task is not None and task.cancelling():
        await absorb(strand)
    return step


class _Unawaited(BaseException):
    """A sync node has given back something to await, as a lambda around async code does."""


class Dash:
    """One trip to a thread for all the sync nodes in a row, and the loops of nothing else.

    A hand-over costs more than most nodes. The thread may be abandoned between any two
    instructions, so it is lent the working object once, and keeps away from the `State`.
    """

    def __init__(self, strand: Strand, state: Any) -> None:
        self.state = state
        self.check = strand.check
        """A child that is made just as this strand is stopped may never hear of that."""

    def go(self, strand: Strand) -> tuple[Strand, Any] | None:
        """Returns what has yet to be awaited, and where. A loop can be entered again after that."""
        try:
            self.walk(strand)
        except _Unawaited as unawaited:
            return unawaited.args
        return None

    def walk(self, strand: Strand) -> Step[Any]:
        step, graph, state, check = strand.step, strand.graph, self.state, self.check
        fields = single.fields_of(state)
        size, keyed = len(fields), fields is state and step.plan.keys
        check()
        while step.quick is False and step.graph is graph:
            try:
                if step.bodies:
                    step = self._loop(strand, step)
                    continue
                strand.port = None
                port = copy_context().run(step.code.function, state)  # as on a trip of its own
                check()
                if port is not None and isawaitable(port):
                    raise _Unawaited(strand, port)
                if len(fields) != size or keyed:
                    size = single.check_fields(state, step)
                step = single.follow(strand, step, port)
            except _Unawaited:
                raise
            except BaseException as error:
                check()
                raise strand.fail(error)  # noqa: B904
        return step

    def _loop(self, strand: Strand, step: Any) -> Step[Any]:
        """With a dash to walk its body, the loop's coroutine never suspends."""
        with suppress(StopIteration):
            step.run(strand, step, self).send(None)
        return strand.step


_GO = Code(lambda go: go(), is_async=False, takes_context=False)


def _reach(state: State, step: Step[Any]) -> Reach | None:
    """Of all the code that a sprint from here may come to."""
    plan, graph = step.plan, step.graph
    if graph is not None and graph not in plan.reaches:
        steps = (plan.steps[id] for id in graph.placements)
        quick = (each for each in steps if each.quick is not None)
        plan.reaches[graph] = joint([reach for each in quick for reach in _reaches(state, each)])
    return plan.reaches.get(graph, Reach())


def _reaches(state: State, step: Step[Any]) -> Iterator[Reach | None]:
    if not isinstance(loop := step.placement, Loop):
        yield reach_of(step.code.function)
        return
    yield _reach(state, step.bodies["body"].entry)
    for condition in filter(None, (loop.skip, loop.until)):
        yield reach_of(step.plan.definition.code[condition].function)
    for path in (loop.over, loop.item):
        if path is not None:
            yield state.reach_to(path) if path else None
