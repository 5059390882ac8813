"""Reads runs out of a store, with their flows if those are at hand."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from anabranch.authoring.flow import Flow
from anabranch.contracts.store import Journal, Store, StoredRun
from anabranch.engine.run import Details, LooseEnds, Run, Waits
from anabranch.model.errors import StoreError, Unknown, UsageError, ValueRefused, suggest
from anabranch.model.lifecycle import UNFINISHED, History
from anabranch.runtime import records, snapshot
from anabranch.runtime.events import Event, Narrator
from anabranch.runtime.failure import Failure
from anabranch.runtime.strand import Strand
from anabranch.state.changes import apply
from anabranch.state.codec import Codec, Untyped
from anabranch.state.wire import Wire

if TYPE_CHECKING:
    from anabranch.engine.upgrade import Upgrade

FLOW = "flow"
"""The fact that a run has gone on with another version of its flow: the two digests."""
_MOST_RETIRED = 16
"""Replaced versions that gather before those that no run needs are looked for."""


class MissingFlow(UsageError):
    """The request needs code that this engine was not given."""

    def __init__(self, run: StoredRun, origin: str) -> None:
        self.run, self.origin = run, origin
        seen = f" It was defined in {shlex.quote(origin)}." if origin else ""
        super().__init__(
            f"Run {run.id} needs the flow {run.flow!r}. Pass it in Engine(flows=[...]).{seen}"
        )


class Archive:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.by_name: dict[str, Flow[Any]] = {}
        self._by_digest: dict[str, Flow[Any]] = {}
        self.retired: WeakSet[Flow[Any]] = WeakSet()
        """Those that were replaced or withdrawn while the engine was open. They keep their runs."""
        self._renewed: set[tuple[str, str]] = set()
        """Runs, each with the version that it has left."""
        self._needed = 0

    def add(self, flow: Flow[Any]) -> None:
        if self.by_name.get(flow.name) is not flow and flow not in self.retired:
            self.by_name[flow.name] = self._by_digest[flow.stored.digest] = flow
            for each in flow.definition.family():
                for started in each.starts.values():
                    if started.name not in self.by_name:
                        self.add(started)

    def replace(self, old: Iterable[Flow[Any]], new: Sequence[Flow[Any]]) -> None:
        with suppress(StoreError):  # it can wait for the next time
            self._forget()
        self.retired.update(old := list(old))
        # A flow that is only handed off to is replaced with the one that names it.
        held = {each for each in _started(old) if self.by_name.get(each.name) is each}
        heirs = [each for each in _started(new) if self.by_name.get(each.name) in held]
        self.retired.update(self.by_name[each.name] for each in heirs)
        for flow in (*heirs, *new):
            self.retired.discard(flow)
            self.add(flow)

    def _forget(self) -> None:
        """The runs that have ended on those versions are then read as after a restart."""
        retired = {key: flow for key, flow in self._by_digest.items() if flow in self.retired}
        if len(retired) >= self._needed + _MOST_RETIRED:
            names = {flow.name for flow in retired.values()}
            runs = (run for name in names for run in self.store.runs(status=UNFINISHED, flow=name))
            idle = retired.keys() - {run.digest for run in runs}
            self._needed = len(retired) - len(idle)
            for digest in idle:
                del self._by_digest[digest]

    def renew(self, run: StoredRun) -> None:
        """A new attempt leaves a version that was replaced, since that is what a fix is for."""
        if self._by_digest.get(run.digest) in self.retired:
            self._renewed.add((run.id, run.digest))

    def latest_flow(self, run: StoredRun) -> Flow[Any]:
        """The run's own, unless that was replaced."""
        return self.by_name[own.name] if (own := self.needed_flow(run)) in self.retired else own

    def know(self, flow: Flow[Any]) -> None:
        """Only to read its runs with."""
        self._by_digest.setdefault(flow.stored.digest, flow)

    def upgrade(self, root: Strand, digest: str, flow: Flow[Any]) -> "Upgrade":
        from anabranch.engine.upgrade import Upgrade  # only a run that is read back needs it

        return Upgrade(
            root, flow, None if digest == flow.stored.digest else self.store.flow(digest)
        )

    def problems(self, run: StoredRun, flow: Flow[Any]) -> list[str]:
        """Why the run cannot go on with this flow."""
        root = snapshot.restore(self.store, run.id, flow.codec).replay.root
        return list(self.upgrade(root, run.digest, flow).problems)

    def flow(self, run: StoredRun | Journal) -> Flow[Any] | None:
        """The very flow that the run started on, or else the latest of its name."""
        own = self._by_digest.get(run.digest)
        if own is None or ((run.id, run.digest) in self._renewed and own in self.retired):
            return self.by_name.get(run.flow)
        return own

    def needed_flow(self, run: StoredRun) -> Flow[Any]:
        if (flow := self.flow(run)) is None:
            raise MissingFlow(run, self.store.flow(run.digest).origin)
        return flow

    def find(self, id: str) -> StoredRun:
        if isinstance(id, str) and id.isprintable() and (run := self.store.run(id)):
            return run
        recent = [run.id for run in self.store.runs(limit=200)]
        advice = suggest(id, recent) if recent else "The store has no runs."
        raise Unknown(f"There is no run {id!r}. {advice.partition('Choose from')[0]}".strip())

    def input(self, id: str) -> Wire:
        """None for a fork, which has none."""
        first = next(self.store.records(id))
        return apply(None, first[-1]) if first[0] == records.OPEN else None

    def history(self, id: str) -> History:
        statuses = (each for each in self.store.records(id) if each[0] == records.STATUS)
        return [(status, attempt, time, tick) for _, _, time, status, attempt, tick in statuses]

    def decode(self, flow: Flow[Any] | None, wire: Wire) -> Any:
        return decoded(flow.codec if flow else Untyped(), wire)

    def load(self, run: StoredRun, *, lazily: bool = False) -> Run[Any]:
        flow = self.flow(run)

        def details() -> Details[Any]:
            root = snapshot.restore(self.store, run.id, Codec()).replay.root
            state, history = self.decode(flow, root.state.wire), partial(self.history, run.id)
            return state, history, LooseEnds.of(root)

        error = run.error and Failure.decode(run.error)
        stored = self.store.waits(run=run.id) if run.status in ("running", "parked") else []
        waits = Waits(stored, partial(self.decode, flow))
        return Run(
            run.id, run.flow, run.status, run.attempt, run.outcome, error, waits,
            details if lazily else details(),
        )  # fmt: skip


def decoded(codec: Codec, wire: Wire) -> Any:
    try:
        return codec.decode(wire)
    except ValueRefused:  # the classes have changed, and the run should still be seen
        return Untyped().decode(wire)


def _started(flows: Sequence[Flow[Any]]) -> list[Flow[Any]]:
    """Those that these hand off to, and those in turn."""
    found = list(flows)
    for flow in found:
        for each in flow.definition.family():
            found += [it for it in each.starts.values() if it not in found]
    return found[len(flows) :]


class Reader:
    """Reads a run's events, going on each time from where it stopped."""

    def __init__(self, archive: Archive, id: str, after: int) -> None:
        flow = archive.flow(archive.find(id))
        self._narrator = Narrator(lambda wire: archive.decode(flow, wire))
        self._store, self._id, self._after = archive.store, id, after

    def __iter__(self) -> Iterator[Event]:
        for record in self._store.records(self._id, self._narrator.seq):
            if (event := self._narrator.tell(record)) and event.seq > self._after:
                yield event
