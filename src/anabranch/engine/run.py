"""A run, as callers see it."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from anabranch.model.address import Address
from anabranch.model.errors import AnabranchError
from anabranch.model.lifecycle import Change, History, Status
from anabranch.runtime.failure import Failure
from anabranch.runtime.ledger import FailedUndo
from anabranch.runtime.once import in_doubt
from anabranch.runtime.strand import Strand
from anabranch.runtime.undo import failed_undos

if TYPE_CHECKING:
    from anabranch.contracts.store import StoredWait

S = TypeVar("S", covariant=True)


class OpenWait(NamedTuple):
    """A question that waits for an answer. `ask` is the value to show to whoever gives it."""

    id: str
    name: str
    key: str | None
    ask: Any


class Waits(Sequence[OpenWait]):
    """Reads and compares as a list. A run may have thousands, so each is made when it is read."""

    def __init__(self, stored: "Sequence[StoredWait]", decode: Callable[[Any], Any]) -> None:
        self._stored, self._decode, self._made = stored, decode, dict[str, OpenWait]()

    def __len__(self) -> int:
        return len(self._stored)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return [self[each] for each in range(len(self))[at]]
        if (wait := self._stored[at]).id not in self._made:
            self._made[wait.id] = OpenWait(wait.id, wait.name, wait.key, self._decode(wait.ask))
        return self._made[wait.id]

    def __eq__(self, other: object) -> bool:
        return list(self) == other

    def __repr__(self) -> str:
        return repr(list(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class LooseEnds(NamedTuple):
    failed_undos: Sequence[FailedUndo] = ()
    in_doubt: Sequence[Address] = ()
    next: str | None = None

    @classmethod
    def of(cls, root: Strand) -> "LooseEnds":
        return cls(failed_undos(root), in_doubt(root), root.facts.get("next"))


NO_LOOSE_ENDS = LooseEnds()
Details = tuple[S, History | Callable[[], History], LooseEnds]


class Run(Generic[S]):
    """How a run stood when this was made. `engine.get(run.id)` gives a newer one.

    `status` is pending, running, parked, completed, failed, cancelled or timed_out. `outcome` is
    the name of the terminal that it reached, and `error` the `Failure` that ended it. `waits` is a
    sequence of its open questions, each with `id`, `name`, `key` and `ask`. It also has its `id`,
    the name of its `flow`, and the number of its `attempt`.
    """

    __slots__ = ("_details", "attempt", "error", "flow", "id", "outcome", "status", "waits")

    def __init__(
        self,
        id: str,
        flow: str,
        status: Status,
        attempt: int,
        outcome: str | None,
        error: Failure | None,
        waits: Sequence[OpenWait],
        details: Details[S] | Callable[[], Details[S]],
    ) -> None:
        self.id, self.flow, self.status, self.attempt = id, flow, status, attempt
        self.outcome, self.error, self.waits, self._details = outcome, error, waits, details

    def _loaded(self) -> Details[S]:
        if callable(self._details):  # a listing should not read every journal
            self._details = self._details()
        return self._details

    @property
    def state(self) -> S:
        """The last committed state. Without the flow at hand, records come as dicts."""
        return self._loaded()[0]

    @property
    def history(self) -> list[Change]:
        """Each status that it has had, and when."""
        history = self._loaded()[1]  # a resume has read only the end of a long journal
        return list(map(Change._make, history() if callable(history) else history))

    @property
    def failed_undos(self) -> list[FailedUndo]:
        """The steps whose effects may still stand, last first. A new attempt tries them again."""
        return list(self._loaded()[2].failed_undos)

    @property
    def in_doubt(self) -> list[Address]:
        """The `once` steps that may have had their effect, and that nobody has answered for."""
        return list(self._loaded()[2].in_doubt)

    @property
    def next(self) -> str | None:
        """The id of the run that its terminal has started."""
        return self._loaded()[2].next

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.flow}: {self.status}>"


class RunError(AnabranchError):
    """A run failed, was cancelled or timed out. `run` says how it stands."""

    def __init__(self, run: Run[Any]) -> None:
        super().__init__(run)
        self.run = run
        if run.error is not None:
            self.__cause__ = run.error.__cause__
            if self.__cause__ is None and run.error.traceback:
                self.add_note(run.error.traceback.rstrip())
            if run.error.cause is not None:
                self.add_note(f"It was dealing with {run.error.cause}")

    def __str__(self) -> str:
        run = self.run
        how = {"cancelled": "was cancelled", "timed_out": "timed out"}.get(run.status, "failed")
        return f"Run {run.id} of {run.flow!r} {how}{f': {run.error}' if run.error else '.'}"


def checked(run: Run[S], check: bool) -> Run[S]:
    if check and run.status in ("failed", "cancelled", "timed_out"):
        raise RunError(run)
    return run
