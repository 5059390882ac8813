"""The members of a batch that go on as strands of their own, and meet again at batch nodes.

They take turns, so that a batch holds one slot. One that comes to a batch node gives up its turn,
and when all have come as far as they can, each such node is called once.
"""

import asyncio
import zlib
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from operator import is_
from typing import Any, NamedTuple

from anabranch.model.graph import DONE, Single
from anabranch.runtime.calls import AWAIT, call
from anabranch.runtime.context import Context
from anabranch.runtime.crew import Bell
from anabranch.runtime.failure import Failure, Stopped
from anabranch.runtime.pace import take_turn
from anabranch.runtime.step import Step
from anabranch.runtime.strand import Strand

Outcome = tuple[Any, Any] | None
"""A member's port or exception and its state; or None, if it has to call the node by itself."""


class _Guest(NamedTuple):
    member: int
    strand: Strand
    state: Any
    outcome: asyncio.Future[Outcome]


class Meeting:
    def __init__(self, batch: Strand) -> None:
        self._batch, self._bell = batch, Bell()
        self._waiting: dict[tuple[Step[Single], Any], list[_Guest]] = {}
        """By node, and by what its context says, if it can ask."""
        self._awaited: dict[int, set[asyncio.Future[Outcome]]] = {}
        self._busy: set[int] = set()
        self._alive = 0

    async def hold(self, members: Iterable[int], go: Callable[[int], Awaitable[None]]) -> None:
        """Until each member has ended or parked."""
        run, fresh = self._batch.run, deque(members)
        answered: deque[tuple[_Guest, Outcome]] = deque()
        while fresh or self._alive:
            if self._busy:
                await run.wait(self._bell.rung())
            elif answered:
                guest, outcome = answered.popleft()
                if not guest.outcome.done():
                    guest.outcome.set_result(outcome)
                    # One that has another branch here cannot go far, and must not keep the turn.
                    if all(each.done() for each in self._awaited[guest.member]):
                        self._busy.add(guest.member)
            elif fresh:
                self._busy.add(index := fresh.popleft())
                self._alive += 1
                run.host.spawn(self._escort(go, index))
            elif self._waiting:
                step, _ = party = next(iter(self._waiting))
                guests = sorted(self._waiting.pop(party), key=lambda each: each.member)
                guests = [each for each in guests if not each.outcome.done()]
                answered += zip(guests, await self._call(step, guests), strict=True)
            else:
                await run.wait(self._bell.rung())

    async def _escort(self, go: Callable[[int], Awaitable[None]], index: int) -> None:
        try:
            await go(index)
        except BaseException as error:
            self._batch.run.abort(error)
        finally:
            self._alive -= 1
            self._busy.discard(index)
            self._bell.ring()

    async def join(self, index: int, strand: Strand, step: Step[Single]) -> Outcome:
        guest = _Guest(index, strand, strand.state.snapshot(), strand.run.host.loop.create_future())
        context = Context(strand)
        told = step.code.takes_context and (context.tries, context.loop)
        self._waiting.setdefault((step, told), []).append(guest)
        self._awaited.setdefault(index, set()).add(guest.outcome)
        self._busy.discard(index)
        self._bell.ring()
        try:
            outcome: Outcome = await call(strand, AWAIT, guest.outcome)
        finally:
            guest.outcome.cancel()
            self._awaited[index].remove(guest.outcome)
        return outcome

    async def _call(self, step: Step[Single], guests: list[_Guest]) -> list[Outcome]:
        batch, states = self._batch, [each.state for each in guests]
        if len(guests) < 2:
            return [None] * len(guests)
        keys = " ".join(Context(each.strand).key for each in guests)
        batch.step, batch.visits[step.id] = step, 1 + zlib.crc32(keys.encode())
        batch.deputy = guests[0].strand
        try:
            if step.placement.rate is not None:
                await take_turn(batch, step.placement.rate)
            ports = await call(batch, step.code, given := states.copy(), step.placement.timeout)
        except (Failure, Stopped):
            return [None] * len(guests)
        finally:
            draft, batch.draft, batch.deputy = batch.draft, None, None
        ports = [DONE] * len(guests) if ports is None else ports
        # Each member commits by itself, so none could take all of them to the key-value store.
        if (draft and draft.seal()) or not is_sound(ports, given, states):
            return [None] * len(guests)
        return list(zip(ports, states, strict=True))


def is_sound(ports: Any, given: list[Any], members: list[Any]) -> bool:
    """Whether there is one port for each member, and they are still in their order."""
    fits = isinstance(ports, list | tuple) and len(ports) == len(given) == len(members)
    return fits and (given is members or all(map(is_, given, members)))


async def met(strand: Strand, step: Step[Single]) -> Outcome:
    if strand.has_turn:  # it must not wait for mates that wait for it
        return None
    for each in strand.ancestry():
        if each.meeting is not None and strand.run.suspects is None:
            meeting, index = each.meeting
            return None if step.placement.once else await meeting.join(index, strand, step)
        if each.shielded:
            break
    return None
