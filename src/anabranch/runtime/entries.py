"""Committing a step's writes to the key-value store: with the step, or not at all."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from anabranch.runtime import records
from anabranch.runtime.calls import ACQUIRE, call
from anabranch.runtime.failure import Crashed
from anabranch.runtime.strand import Strand
from anabranch.state.wire import Wire

if TYPE_CHECKING:
    from anabranch.contracts.store import Transaction

T = TypeVar("T")

RESULT = "result"
"""The note of what a call came to. It is stored with the entries, and the step finishes from it."""


class Conflict(Exception):
    """Another step has changed a key that this one read, so this one counts as cut off."""


def take(strand: Strand) -> Transaction | None:
    """What the call that has just returned wants written."""
    draft, strand.draft = strand.draft, None
    return None if draft is None else draft.seal()


async def commit(strand: Strand, transaction: Transaction, result: Wire) -> None:
    await commit_with(strand, transaction, records.NOTE, RESULT, 0, result)


async def commit_with(strand: Strand, transaction: Transaction, kind: int, *fields: Wire) -> None:
    run = strand.run
    assert run.journal is not None
    strand.introduce()
    record = (kind, strand.number, run.now(), *fields)
    obstacle = None if run.crashed else await run.journal.log_if(transaction, record)
    if run.crashed is not None:
        raise Crashed
    if obstacle is not None:
        raise Conflict(obstacle) if isinstance(obstacle, str) else obstacle


async def serially(strand: Strand, once: Callable[[], Awaitable[T]]) -> T:
    """Try until there is no conflict. Losers take turns, or N steps would take N² calls."""
    try:
        return await once()
    except Conflict as conflict:
        turn = strand.run.host.turns.setdefault(conflict.args[0], asyncio.Lock())
    await call(strand, ACQUIRE, turn)
    strand.has_turn = True
    try:
        while True:
            with suppress(Conflict):
                return await once()
    finally:
        strand.has_turn = False
        turn.release()
