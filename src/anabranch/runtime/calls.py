"""Calling user code: on the loop or a thread, under a timeout, and again after a failure."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from inspect import isawaitable, iscoroutine
from time import monotonic
from typing import Any, TypeVar

from anabranch.contracts import store
from anabranch.contracts.clock import Timer
from anabranch.model.errors import Refusal
from anabranch.model.retry import Retry
from anabranch.runtime.code import Code
from anabranch.runtime.context import Context
from anabranch.runtime.crew import Bell
from anabranch.runtime.failure import Failure
from anabranch.runtime.stopping import stops_process
from anabranch.runtime.strand import Strand
from anabranch.state.codec import SCALARS

T = TypeVar("T")

SLICE = 0.005
"""Seconds for which steps that never suspend may keep the event loop."""

AWAIT = Code(lambda awaitable: awaitable, is_async=True, takes_context=False, watched=False)
"""Awaits its argument, as interruptibly as user code."""
ACQUIRE = replace(AWAIT, function=asyncio.Lock.acquire)


class Countdown:
    """The timeout of a call that may have to wait for a worker, which does not count."""

    _timer: Timer | None = None

    def __init__(self, strand: Strand, timeout: float) -> None:
        self._strand, self._timeout = strand, timeout

    def start(self) -> None:
        run = self._strand.run
        self._timer = run.host.clock.call_at(run.now() + self._timeout, self._strand.poke)

    def cancel(self) -> None:
        if self._timer is not None:
            self._timer.cancel()


async def call(strand: Strand, code: Code, argument: Any, timeout: float | None = None) -> Any:
    """One try. All that was logged before is stored first: that is the engine's one barrier."""
    run = strand.run
    if run.suspects is not None and code.watched:
        return await run.suspects.call(strand, code, argument, timeout)
    host = run.host
    alone = len(host.tasks) + host.starters < 2
    if run.journal is not None and (stored := run.journal.pending(alone)) is not None:
        await stored
        host.breath = monotonic() + SLICE  # the loop has just had its turn
    if strand.stopped:
        strand.check()
    args = (argument, Context(strand)) if code.takes_context else (argument,)
    timer: Timer | None = None
    if code.queued:
        timer = strand.countdown = None if timeout is None else Countdown(strand, timeout)
    elif timeout is not None:
        timer = host.clock.call_at(run.now() + timeout, strand.poke)
    strand.task = task = asyncio.current_task(host.loop)
    assert task is not None
    result = error = None
    try:
        if code.is_async:
            result = await code.function(*args)
        else:
            alone = len(run.host.tasks) < 2
            result, error = await run.host.threads.run(code.function, *args, alone=alone)
            if type(result) not in SCALARS and isawaitable(result):  # a lambda around async code
                result = await result
    except BaseException as raised:
        if is_from_outside(raised, task):
            raise
        error = raised
    finally:
        strand.task = None
        if timer is not None:
            timer.cancel()
            if strand.poked and not strand.stopped:  # even if the node has called `uncancel`
                error = TimeoutError()
    if error is None and not task.cancelling():
        return result
    # Code that ran to its end in spite of a cancellation has had its effect, so it counts.
    # After a timeout it does not: the next try, or a handler, has been promised a clean state.
    if await absorb(strand) and not strand.stopped:
        error = TimeoutError(f"it took over {timeout:g} s")
    if error is None:
        return result
    if code.takes_context:
        args[-1]._abandon()
    strand.check()
    raise strand.fail(error)


def is_from_outside(error: BaseException, task: asyncio.Task[Any] | None) -> bool:
    """Whether it is a signal, or an abandoned task being collected, and so no failure of a node."""
    if not isinstance(error, GeneratorExit):
        return stops_process(error)
    return task is None or asyncio.current_task(task.get_loop()) is not task


async def absorb(strand: Strand) -> bool:
    """Deal with the cancellation requests on this task. True if one of them was the strand's."""
    task = asyncio.current_task()
    assert task is not None
    poked, strand.poked = strand.poked, False
    if task.cancelling():
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0)  # a request that user code never met must not hit a commit
        if poked:
            task.uncancel()
        strand.run.disturbed(task)
    return poked


def schedule_retry(strand: Strand, retry: Retry | None, failure: Failure) -> bool:
    """Whether there is to be another try. Its number and time are stored."""
    if retry is None or strand.stopped or not failure.deserves(retry):
        return False
    failed, _, previous, *_ = strand.noted_for_attempt("retry") or (0, 0, 0)
    if failed + 1 >= retry.tries:
        return False
    pause = retry.pause(failed + 1, previous, failure.retry_after)
    cause = strand.run.codec.encode([failure.type, failure.message])
    if strand.run.journal is not None:
        cause = [*cause, failure.encode()]
    strand.note_for_attempt("retry", [failed + 1, strand.run.now() + pause, pause, *cause])
    return True


async def back_off(strand: Strand) -> None:
    """Wait for the time of the next try. The strand keeps its slot, to spare what is failing."""
    scheduled = strand.noted_for_attempt("retry")
    if scheduled is not None and scheduled[1] > strand.run.now():
        bell = Bell()
        strand.run.expect(scheduled[1])
        timer = strand.run.host.clock.call_at(scheduled[1], bell.ring)
        try:
            await call(strand, AWAIT, bell.rung())
        finally:
            timer.cancel()
        # A scatter function logs no start, and only a commit tells an owner that it is one no more.
        if (run := strand.run).journal is not None and run.log is not None:
            run.log(store.FENCE)


async def retrying(strand: Strand, retry: Retry, once: Callable[[], Awaitable[T]]) -> T:
    while True:
        await back_off(strand)
        try:
            return await once()
        except Failure as failure:
            if not schedule_retry(strand, retry, failure):
                raise
            strand.state.discard()
        await strand.run.breathe()  # neither a try nor its commit need suspend


async def ask(strand: Strand, code: Code, argument: Any) -> Any:
    """Call a quick, pure function, such as `until`. A thread would cost more than it does."""
    if code.is_async:
        answer = await call(strand, code, argument)
    else:
        args = (argument, Context(strand)) if code.takes_context else (argument,)
        try:
            answer = code.function(*args)
        except BaseException as error:
            strand.draft = None
            if is_from_outside(error, asyncio.current_task(strand.run.host.loop)):
                raise
            raise Failure.of(error, strand.address(strand.step))  # noqa: B904
    draft, strand.draft = strand.draft, None
    if type(answer) not in SCALARS and isawaitable(answer):
        if iscoroutine(answer):
            answer.close()
        raise Refusal("its function gave something to await. Make it an `async def` that does so.")
    if draft is not None and draft.seal() is not None:
        raise Refusal("only a node or a scatter function can write to the key-value store.")
    return answer
