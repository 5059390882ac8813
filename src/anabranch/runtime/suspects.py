"""Finding the step that keeps killing its process, without blaming those that ran beside it.

After a death, the first calls of a run are counted in its tally before they start, and struck
out when they return. One that is on its last chance runs apart from all other suspects.
"""

import asyncio
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from anabranch.model.errors import ProcessKilled
from anabranch.runtime import keys
from anabranch.runtime.calls import ACQUIRE, call
from anabranch.runtime.code import Code
from anabranch.runtime.context import Context

if TYPE_CHECKING:
    from anabranch.runtime.execution import Execution
    from anabranch.runtime.strand import Strand

RECOVERIES = 3

_PREFIX = "cut off "
_stay: ContextVar[ExitStack | None] = ContextVar("stay in quarantine", default=None)


def step_aside() -> None:
    """The caller is about to wait for a run that was cut off too. If it is a suspect, clear it.

    Or it would keep that run's suspects waiting for ever, or be blamed for what they do.
    """
    if (stay := _stay.get()) is not None:
        stay.close()


class Quarantine:
    """Suspects share it, except for one on its last chance."""

    def __init__(self) -> None:
        self._door, self._empty, self._inside = asyncio.Lock(), asyncio.Event(), 0

    async def enter(self, strand: "Strand", *, alone: bool) -> None:
        await call(strand, ACQUIRE, self._door)
        try:
            while alone and self._inside:
                self._empty.clear()
                await call(strand, _WAIT, self._empty)
        except BaseException:
            self._door.release()
            raise
        self._inside += 1
        if not alone:
            self._door.release()

    def leave(self, *, alone: bool) -> None:
        self._inside -= 1
        self._empty.set()
        if alone:
            self._door.release()


_WAIT = replace(ACQUIRE, function=asyncio.Event.wait)


class Suspects:
    def __init__(self, run: "Execution", names: set[str]) -> None:
        self._run, self._names = run, names
        self._wary = True
        """No call has returned since the death, so any that starts may be the one."""

    @classmethod
    def of(cls, run: "Execution", *, orphaned: bool) -> "Suspects | None":
        """A process that was stopped, rather than killed, clears all of them."""
        names = {name for name in run.root.tally if name.startswith(_PREFIX)}
        if orphaned:
            return cls(run, names)
        for name in names:
            run.root.count(name, None)
        return None

    async def call(self, strand: "Strand", code: Code, argument: Any, timeout: float | None) -> Any:
        run, code = self._run, replace(code, watched=False)
        name = _PREFIX + keys.digest(strand, Context(strand).address)
        if not (self._wary or name in self._names):
            return await call(strand, code, argument, timeout)
        self._names.add(name)
        deaths = run.root.tally.get(name, 0)
        alone = deaths == RECOVERIES - 1
        try:
            if deaths >= RECOVERIES:
                raise strand.fail(ProcessKilled(_VERDICT))
            await run.host.quarantine.enter(strand, alone=alone)
            with ExitStack() as stay:
                stay.callback(run.host.quarantine.leave, alone=alone)
                stay.callback(run.root.count, name, None)
                run.root.count(name, deaths + 1)
                token = _stay.set(stay)
                try:
                    return await call(strand, code, argument, timeout)
                finally:
                    with suppress(ValueError):  # an abandoned task is collected in another context
                        _stay.reset(token)
        finally:
            run.root.count(name, None)
            self._names.discard(name)
            self._wary = False
            if not self._names:
                run.suspects = None


_VERDICT = (
    f"the process died in this step in each of {RECOVERIES} recoveries. Look for what exits, "
    "crashes or runs out of memory in it, and then resume the run."
)
