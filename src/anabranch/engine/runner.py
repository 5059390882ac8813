"""What the engine's two ways of running, with a journal and without, have in common."""

from __future__ import annotations

import os
import time
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from anabranch.authoring.flow import Flow
from anabranch.engine.run import NO_LOOSE_ENDS, LooseEnds, OpenWait, Run
from anabranch.model.errors import Conflict, Misfit, UsageError, ValueRefused
from anabranch.model.lifecycle import History
from anabranch.model.retry import Duration, seconds
from anabranch.model.validate import is_duration
from anabranch.runtime import records
from anabranch.runtime.activity import TRACE
from anabranch.runtime.execution import Execution
from anabranch.runtime.host import Host
from anabranch.runtime.strand import Strand
from anabranch.state.changes import SET
from anabranch.state.codec import Codec
from anabranch.state.conform import conform
from anabranch.state.hints import name_of
from anabranch.state.wire import Wire, same
from anabranch.state.working import State

if TYPE_CHECKING:
    from anabranch.contracts.store import Record
    from anabranch.runtime.events import Event

CANCEL_PATIENCE = 2.0
"""Seconds that `cancel` waits for a run that is being worked on to clean up and end."""

_MAX_ID = 200
_BATCH = 32
_spare_ids: dict[int, list[str]] = {}
"""By their second, so that a process which is restored from an image twice makes new ones."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_spare_ids.clear)


def _fresh_id() -> str:
    """They are made in batches, since a system call is a tenth of a short run."""
    second = int(time.time())
    try:
        return _spare_ids[second].pop()
    except LookupError:
        # Ids that grow with time keep a store's index compact.
        start, noise = f"{second:08x}", os.urandom(6 * _BATCH).hex()
        id, *spare = [start + noise[at : at + 12] for at in range(0, len(noise), 12)]
        _spare_ids.clear()
        _spare_ids[second] = spare
        return id


def run_id(given: str | None) -> str:
    if given is None:
        return _fresh_id()
    if not (isinstance(given, str) and 0 < len(given) <= _MAX_ID and given.isprintable()):
        raise UsageError(
            f"A run's id must be 1 to {_MAX_ID} printable characters, not {given!r:.60}."
        )
    return given


class Request:
    """The arguments of `run` or `start`, checked."""

    __slots__ = ("_input", "flow", "given_id", "id", "state", "timeout")

    def __init__(
        self,
        flow: Flow[Any],
        state: Any,
        id: str | None,
        timeout: Duration | None,
        *,
        loose: bool = False,
    ):
        """A `loose` request is never stored or compared, so its input is only copied."""
        if not isinstance(flow, Flow):
            raise UsageError(f"Expected a Flow to run, got {flow!r:.60}.")
        self.flow, self._input, self.given_id = flow, state, id is not None
        self.id = _fresh_id() if id is None else run_id(id)
        self.timeout = None if timeout is None else seconds(timeout)
        if timeout is not None and not is_duration(self.timeout):
            raise UsageError(f"timeout must be more than zero seconds, not {timeout!r}.")
        try:
            codec, state = (
                flow.codec,
                conform(flow.definition.filled(state), flow.state, flow.codec),
            )
            self.state = (
                State.of(codec, codec.copy(state)) if loose else State(codec, codec.encode(state))
            )
        except ValueRefused as refusal:
            why = f"The input does not fit {name_of(flow.state)}: {refusal}"
            raise Misfit(why, refusal.path) from None

    def execution(self, host: Host) -> Execution:
        execution = Execution(host, self.flow.plan, self.flow.codec, self.id)
        execution.root = Strand(execution, self.state)
        execution.root.origin = self.state.wire
        return execution

    def must_repeat(self, flow: str, wire: Wire) -> None:
        """Running an id again is the same request, or a mistake."""
        # A default that differs each time, such as a new UUID, is no part of what was asked.
        given = self.flow.definition.filled(self._input)
        again = self.flow.codec.encode(conform(given, self.flow.state, self.flow.codec))
        if flow != self.flow.name or not _equal(wire, self.state.wire, again):
            what = f"flow, {flow!r}" if flow != self.flow.name else "input"
            raise Conflict(
                f"Run {self.id} exists, with another {what}. Resume it, or choose a new id."
            )


def first_records(
    host: Host, state: Wire, timeout: float | None = None, *, after: Execution | None = None
) -> list[Record]:
    """The journal of a run that waits in the store. `after` is the run that hands off to it."""
    now = host.clock.now()
    facts: dict[str, Wire] = {} if timeout is None else {"timeout": timeout}
    # An engine that keeps no trace still passes on that of an engine that does.
    if trace := (host.observers and host.audience.context()) or (
        after and after.root.facts.get(TRACE)
    ):
        facts[TRACE] = trace
    return [
        (records.OPEN, 0, now, None, "", 0, None, 0, False, [(SET, (), state)]),
        *((records.FACT, 0, now, name, value) for name, value in facts.items()),
        (records.STATUS, 0, now, "pending", 1, time.monotonic()),
    ]


def _equal(stored: Wire, given: Wire, again: Wire) -> bool:
    """Like `same`, but for the order of keys, and for where `given` and `again` differ."""
    kinds = {type(stored), type(given), type(again)}
    if kinds == {dict} and stored.keys() == given.keys() == again.keys():
        return all(_equal(value, given[key], again[key]) for key, value in stored.items())
    if kinds == {list} and len(stored) == len(given) == len(again):
        return all(map(_equal, stored, given, again))
    return same(stored, given) or not same(given, again)


def run_of(
    execution: Execution, waits: Sequence[OpenWait], history: Callable[[], History] | None = None
) -> Run[Any]:
    """For an execution that has ended or parked. Its state is given away, unless it may go on."""
    root = execution.root
    ends = LooseEnds.of(root) if root.tally or execution.plan.undoes else NO_LOOSE_ENDS
    past = history or execution.history
    details: Any
    if execution.may_go_on:
        details = partial(_copied, execution.codec, root.state.wire, past, ends)
    else:
        details = (root.state.loosen(), past, ends)
    return Run(
        execution.id, execution.plan.name, execution.status, execution.attempt,
        execution.outcome, execution.error, waits, details,
    )  # fmt: skip


def _copied(codec: Codec, state: Wire, *rest: Any) -> tuple[Any, ...]:
    return codec.decode(state), *rest


class Started(Protocol):
    """A run that goes on by itself."""

    id: str

    async def settled(self) -> Run[Any]:
        """Wait until it has ended or needs an answer."""

    def events(self, after: int = 0) -> AsyncIterator[Event]:
        """Its events, until it has ended or needs an answer."""
