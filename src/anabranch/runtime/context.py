"""What user code may know about where it runs."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any, Generic

from msgspec import Struct

from anabranch.model.address import Address, Frame
from anabranch.model.errors import Refusal
from anabranch.model.graph import FAILED, Loop
from anabranch.model.retry import Duration
from anabranch.runtime import keys, records
from anabranch.runtime.draft import Draft, Entries
from anabranch.runtime.failure import Failure
from anabranch.runtime.strand import Strand
from anabranch.state.changes import ABSENT
from anabranch.state.readonly import read_only
from anabranch.state.secret import mask

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    from anabranch.runtime.host import Factory, T

    Deps = TypeVar("Deps", default=Any, covariant=True)
else:
    from typing import TypeVar

    Deps = TypeVar("Deps", covariant=True)


class Pass(Struct, frozen=True):
    """One pass of a loop. `total` is None, and `last` False, unless the loop has `over`."""

    index: int
    total: int | None
    outer: "Pass | None"

    @property
    def first(self) -> bool:
        return self.index == 0

    @property
    def last(self) -> bool:
        return self.index + 1 == self.total


class Context(Generic[Deps]):
    """The optional second argument of a node, a scatter function, a source or a condition.

    Annotate it as `Context[MyDeps]` to give `deps` a type.
    """

    __slots__ = ("_abandoned", "_draft", "_frame", "_strand")

    def __init__(self, strand: Strand) -> None:
        self._strand = strand
        self._abandoned = False
        self._draft: Draft | None = None
        # An abandoned thread may ask long after the strand has moved on.
        step = getattr(strand, "step", None)
        self._frame = () if step is None else (Frame(step.id, strand.visits.get(step.id, 0)),)

    @property
    def run_id(self) -> str:
        """The id of the run that this step is part of."""
        return self._strand.run.id

    @property
    def address(self) -> Address:
        """Where in the run this step is: each placement around it, with its visit and item."""
        return Address((*self._strand.address(), *self._frame))

    @property
    def key(self) -> str:
        """An idempotency key: the same for every try at this address, in any process."""
        return keys.idempotency_key(self._strand, self.address)

    @property
    def tries(self) -> int:
        """The number of this try, from 1, under the innermost `Retry`."""
        for strand in (self._strand.deputy or self._strand).ancestry():
            step = getattr(strand, "step", None)  # the strand of a scatter's function has none
            if getattr(step.placement if step else strand.holder(), "retry", None):
                return int((strand.noted_for_attempt("retry") or [0])[0]) + 1
        return 1

    def now(self) -> float:
        """Seconds since the epoch by the engine's clock, which a test can move."""
        return self._strand.run.host.clock.now()

    def shared(self, factory: "Factory[T]") -> "Awaitable[T]":
        """The value of `async with factory()`, entered once for the engine and closed with it."""
        return self._strand.run.host.shared(factory)

    def kv(self, namespace: str) -> "Entries":
        """A mapping that outlives the run. What a step writes commits with the step.

        If another step has changed what this one read, this one runs again.
        """
        strand = self._strand
        if strand.run.host.store is None:
            raise Refusal("an engine with no journal has no key-value store. Give it a store.")
        if self._draft is None:
            self._draft = Draft(strand.run.host.store, strand.run.codec)
            if self._is_current():
                strand.draft = self._draft
        return Entries(self._draft, namespace)

    def link(self, wait: str, answer: Any = ABSENT, *, expires: Duration | None = None) -> str:
        """A signed URL that answers the next question of the `Wait` with this name, by POST.

        With `answer` it can give only that. It ends with its question, or after `expires`.
        """
        from anabranch.runtime import links  # most programs never load it

        self.kv("")  # which has the signing key, and knows where there is none to be had
        assert self._draft is not None
        return links.ahead(self._strand, self._draft, wait, answer, expires)

    @property
    def deps(self) -> Deps:
        """What was given to `Engine(deps=)`."""
        deps: Deps = self._strand.run.host.deps
        return deps

    @property
    def parent(self) -> Any:
        """The state around this item or embedded flow, read-only. None in the run's own flow."""
        for strand in self._strand.ancestry():
            above = strand.parent
            if above is not None and above.state is not strand.state and not strand.is_branch:
                if above.view is None:
                    above.view = read_only(above.state.snapshot())
                return above.view
        return None

    @property
    def loop(self) -> Pass | None:
        """The pass of the innermost loop."""
        current = None
        for strand in list((self._strand.deputy or self._strand).ancestry())[::-1]:
            if strand.parent and isinstance(strand.holder(), Loop):
                assert isinstance(strand.frame.part, int)
                current = Pass(strand.frame.part, strand.parent.notes.get("passes"), current)
        return current

    @property
    def error(self) -> Failure | None:
        """The failure that led to this `catch`, `finally_`, `post` or route from `failed`."""
        for strand in self._strand.ancestry():
            if strand.error and (strand.port == FAILED or strand.step.recovers):
                return strand.error
            if strand.handling or strand.shielded:
                return strand.handling
        return None

    @property
    def cursor(self) -> Any:
        """For a source: None at first, and on a resume what it last set here."""
        return None

    @cursor.setter
    def cursor(self, cursor: Any) -> None:
        raise Refusal("only a source has a cursor.")

    async def stored(self) -> None:
        """For an async source: returns once the journal has all that it has yielded."""
        raise Refusal("only a source can wait for its items to be stored.")

    @property
    def cancelled(self) -> bool:
        """Whether the result is no longer wanted. Sync code cannot be stopped, but can ask."""
        return self._abandoned or self._strand.stopped

    @property
    def stopped(self) -> bool:
        """Whether the run was cancelled or has timed out. It is for clean-up, which goes on."""
        return self._strand.run.root.stopped

    def emit(self, name: str, data: Any = None) -> None:
        """Add an event to the run's. `data` is any value that a state could hold."""
        run = self._strand.run
        wire = run.codec.encode(mask([name, data]))
        if run.host.on_loop():
            self._log(wire)
        else:
            run.host.threads.post(self._log, wire)

    def _log(self, wire: Any, kind: int = records.EMIT) -> None:
        if self._is_current():
            self._strand.log(kind, *wire)

    def _is_current(self) -> bool:
        # A task or thread that a node left behind may call when the journal has closed its strand.
        strand = self._strand
        attached = all(
            each.parent is None or each.parent.find(each.frame.part, each.frame.placement) is each
            for each in strand.ancestry()
        )
        current = all(strand.visits.get(at.placement, 0) == at.visit for at in self._frame)
        return attached and current and not self._abandoned

    def _abandon(self) -> None:
        self._abandoned, self._strand.draft = True, None
