"""Calling an ordinary node for each member of a batch, as one piece of work."""

import asyncio
from dataclasses import replace
from inspect import isawaitable
from time import monotonic
from typing import Any

from anabranch.model.address import Address, Frame
from anabranch.runtime.calls import is_from_outside
from anabranch.runtime.code import Code
from anabranch.runtime.context import Context
from anabranch.runtime.remote.roles import role_at
from anabranch.runtime.strand import Strand

_STINT = 0.25
"""What has been done is committed this often, so that a crash repeats little slow work."""


class Alone(BaseException):
    """A member needs a strand of its own, on which its call is made again."""


class _MemberContext(Context[Any]):
    __slots__ = ("_index",)
    _index: int

    @property
    def address(self) -> Address:
        return member_address(self._strand, self._index)

    def kv(self, namespace: str) -> Any:
        raise Alone


def member_address(batch: Strand, index: int) -> Address:
    """The address that the member would have on a strand of its own."""
    *above, scatter = batch.address()
    step = getattr(batch, "step", None)
    return Address((*above, scatter._replace(part=index), *([Frame(step.id)] if step else ())))


def roll_call(batch: Strand, code: Code, indexes: list[int], *, strict: bool) -> Code:
    """Gives a port or an exception for the first few members. If `strict`, one ends it."""

    def arguments(row: Any, index: int) -> tuple[Any, ...]:
        if not code.takes_context:
            return (row,)
        context = _MemberContext(batch)
        context._index = index
        return row, context

    def on_thread(rows: list[Any]) -> Any:
        ports: list[Any] = []
        until = monotonic() + _STINT
        for row, index in zip(rows, indexes, strict=True):
            try:
                port = code.function(*arguments(row, index))
            except BaseException as error:
                port = error
            if port is not None and type(port) is not str and isawaitable(port):
                return finish(ports, port)  # a lambda around async code
            ports.append(port)
            if batch.stopped or monotonic() > until or (strict and isinstance(port, BaseException)):
                break
        return ports

    async def finish(ports: list[Any], pending: Any) -> list[Any]:
        return [*ports, await settled(pending)]

    async def settled(pending: Any) -> Any:
        task = asyncio.current_task()
        try:
            return await pending
        except BaseException as error:
            if task is None or task.cancelling() or is_from_outside(error, task):
                raise
            return error

    async def one(row: Any, index: int) -> Any:
        return await code.function(*arguments(row, index))

    async def on_loop(rows: list[Any]) -> list[Any]:
        ports: list[Any] = []
        until = monotonic() + _STINT
        for row, index in zip(rows, indexes, strict=True):
            ports.append(port := await settled(one(row, index)))
            if batch.stopped or monotonic() > until or (strict and isinstance(port, BaseException)):
                break
        return ports

    async def in_chunks(rows: list[Any]) -> list[Any]:
        """Calls that wait together travel together. More and more go at once, while time lasts."""
        ports: list[Any] = []
        until = monotonic() + _STINT
        while len(ports) < len(rows) and not batch.stopped and monotonic() <= until:
            some = slice(len(ports), 8 * len(ports) + 4)
            calls = map(one, rows[some], indexes[some])
            ports += await asyncio.gather(*calls, return_exceptions=True)
            if strict and any(isinstance(port, BaseException) for port in ports[some]):
                break
        return ports

    if code.queued:
        is_away = batch.run.host.executors[batch.step.role or role_at(batch)] is not None
        return replace(code, function=in_chunks if is_away else on_loop, takes_context=False)
    return Code(on_loop if code.is_async else on_thread, code.is_async, takes_context=False)
