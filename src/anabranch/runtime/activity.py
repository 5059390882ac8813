"""Telling observers what goes on. Only a plan that was compiled for them ever comes here."""

import logging
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar, Token
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from anabranch.contracts.observer import Ending, Kind, Observer
from anabranch.model.address import Address, Frame
from anabranch.runtime.context import Context
from anabranch.runtime.entries import Conflict
from anabranch.runtime.failure import Failure, Parked, Stopped
from anabranch.runtime.step import Step
from anabranch.runtime.stopping import stops_process
from anabranch.runtime.strand import Strand

if TYPE_CHECKING:
    from anabranch.runtime.execution import Execution

T = TypeVar("T")

TRACE = "trace"
"""The root's fact that holds the context of the run's trace."""

current: ContextVar[Any] = ContextVar("anabranch.activity", default=None)
"""The innermost `Activity`. For a try that nobody is told of, only what would make one."""

_SHAPES = {
    "traceparent": re.compile("[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}"),
    "tracestate": re.compile("[ -~]{1,512}"),
}
_log = logging.getLogger("anabranch")


class Audience:
    """An engine's observers, kept from harming its runs."""

    def __init__(self, observers: Sequence[Observer]) -> None:
        self._faulty: set[int] = set()
        self.of: dict[str, list[Observer]] = {kind: [] for kind in get_args(Kind)}
        for each in observers:
            self.guarded(each, self._seat, each)
        self.is_distant = not any(self.of[kind] for kind in self.of.keys() - {"run"})
        """Whether it is told only of runs."""
        self.tracers = [
            each
            for each in observers
            if getattr(type(each), "context", None) is not Observer.context
        ]

    def _seat(self, observer: Observer) -> None:
        for kind in set(observer.kinds):
            self.of[kind].append(observer)

    def guarded(self, observer: Observer, call: Callable[..., T], *args: Any) -> T | None:
        try:
            return call(*args)
        except BaseException as error:
            if stops_process(error):
                raise
            if id(observer) not in self._faulty:
                self._faulty.add(id(observer))
                _log.exception(
                    "The observer %s has failed. Runs go on, and this is logged only once.",
                    type(observer).__qualname__,
                )
            return None

    def context(self) -> dict[str, str]:
        """It is stored and sent in a header, so nothing else gets through."""
        for each in self.tracers:
            if found := self.guarded(each, _context_of, each):
                return found
        return {}


def _context_of(observer: Observer) -> dict[str, str]:
    given = observer.context()
    return {key: str(given[key]) for key, it in _SHAPES.items() if it.fullmatch(given.get(key, ""))}


def innermost() -> "Activity | None":
    """What the calling code runs in."""
    found = current.get()
    activity: Activity | None = Activity("node", *found) if type(found) is tuple else found
    return activity


def trying(strand: Strand, step: Step[Any], visit: int | None, work: Awaitable[T]) -> Awaitable[T]:
    """One try of a node. A mark for `innermost` costs a fifth of what an activity does."""
    if strand.run.host.audience.is_distant:
        current.set((strand, step, visit))  # the next step, or the end of a container, replaces it
        return work
    return Activity("node", strand, step, visit).around(work)


def traceparent() -> str | None:
    """For a request that the calling node sends."""
    activity = innermost()
    return activity.strand.run.host.audience.context().get("traceparent") if activity else None


class Activity:
    """Its address is worked out only for those who ask."""

    tries = 1
    resumed = False
    stored: Mapping[str, str] | None = None
    status: Ending | None = None
    port: str | None = None
    error: Failure | None = None
    seconds = 0.0

    def __init__(
        self, kind: Kind, strand: Strand, step: Step[Any] | None, visit: int | None = None
    ) -> None:
        """With no `visit` it is the strand as a whole, inside the step."""
        self.kind, self.strand, self._step, self._visit = kind, strand, step, visit
        self.parent: Any = step and current.get()

    @property
    def run_id(self) -> str:
        return self.strand.run.id

    @property
    def flow(self) -> str:
        return self.strand.run.plan.name

    @property
    def step(self) -> tuple[str, str]:
        return (self._step.plan.name, self._step.id) if self._step else (self.flow, "")

    @property
    def address(self) -> Address:
        if self._visit is None:
            return self.strand.address()
        return Address((*self.strand.address(), Frame(self.step[1], self._visit)))

    async def around(self, work: Awaitable[T]) -> T:
        token = current.set(self)
        told = None
        if self.strand.run.host.audience.of[self.kind]:
            began, told = monotonic(), self.start()
        try:
            result = await work
        except BaseException as error:
            if leave(token) and told:
                self.seconds = monotonic() - began
                self.fell(error)
                self.end(told)
            raise
        current.reset(token)
        if told:
            self.seconds = monotonic() - began
            self.succeeded()
            self.end(told)
        return result

    def start(self) -> list[tuple[Observer, Any]]:
        audience = self.strand.run.host.audience
        if self.kind == "node":
            self.tries = Context(self.strand).tries
        return [
            (each, audience.guarded(each, _started, each, self)) for each in audience.of[self.kind]
        ]

    def succeeded(self) -> None:
        self.status = "completed"
        if self._visit is not None and self.strand.visits.get(self.step[1], 0) > self._visit:
            self.port = self.strand.port

    def fell(self, error: BaseException) -> None:
        if isinstance(error, Parked | Stopped):
            self.status = "parked" if isinstance(error, Parked) else "cancelled"
        elif isinstance(error, Conflict) or not isinstance(error, Exception | SystemExit):
            self.status = "interrupted"
        else:
            self.status = "failed"
            self.error = error if isinstance(error, Failure) else Failure.of(error, self.address)

    def end(self, told: list[tuple[Observer, Any]]) -> None:
        audience, inside = self.strand.run.host.audience, current.set(self)
        for observer, started in reversed(told):
            audience.guarded(observer, _ended, observer, self, started)
        current.reset(inside)


def _started(observer: Observer, activity: Activity) -> Any:
    return observer.started(activity)


def _ended(observer: Observer, activity: Activity, started: Any) -> None:
    observer.ended(activity, started)


def leave(token: Token[Any]) -> bool:
    try:
        current.reset(token)
    except ValueError:  # an abandoned task is collected in another context
        return False
    return True


class Stay(Activity):
    """A run, while it is in memory. Make it in the context of the task that drives it."""

    def __init__(self, run: "Execution") -> None:
        super().__init__("run", run.root, None)
        self.tries, self.resumed = run.attempt, _is_resumed(run)
        self.stored = run.root.facts.get(TRACE, {}) if run.restored else None
        self._token: Any = current.set(self)
        self._told = self.start()
        keep_trace(run)

    def close(self) -> None:
        run = self.strand.run
        # A run that it hands off to inherits our context, and a chain of them must not add up.
        token, told, self._token, self._told = self._token, self._told, None, []
        if leave(token):
            status: Any = run.status if run.crashed is None else "interrupted"
            self.status, self.port, self.error = status, run.outcome, run.error
            self.seconds = max(0.0, run.now() - _since(run))
            self.end(told)


def _is_resumed(run: "Execution") -> bool:
    return bool(run.earlier) and run.earlier[-1][0] in ("running", "parked")


def _since(run: "Execution") -> float:
    """When its attempt was asked for. A snapshot has only the last status, and the first time."""
    if not run.earlier:
        return run.history[0][2]
    history = (each for each in (*run.earlier, *run.history) if each[1] == run.attempt)
    status, _, time, _ = next(history)
    return run.root.opened if status != "pending" and run.attempt == 1 else time


def keep_trace(run: "Execution") -> None:
    audience = run.host.audience
    if audience.tracers and run.journal is not None and TRACE not in run.root.facts:
        if context := audience.context():
            run.root.establish(TRACE, context)
