"""The parts of a round: its splits, its strands, and its gathers with their policies."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

from anabranch.model.errors import QuorumNotMet
from anabranch.model.graph import (
    MERGE_RULES,
    OUT,
    Break,
    Continue,
    Gather,
    Loop,
    Placement,
    Split,
    Terminal,
)
from anabranch.model.topology import reachable
from anabranch.runtime.failure import Failure
from anabranch.runtime.step import Step
from anabranch.runtime.strand import Strand
from anabranch.state.changes import ABSENT, at
from anabranch.state.codec import Codec
from anabranch.state.merge import Rule, Stretch, dotted, is_bookkeeping


def shorten(key: str) -> str:
    """Keys are built from the keys before them, which a cycle would make ever longer."""
    return key if len(key) < 200 else f"{hashlib.sha256(key.encode()).hexdigest()[:16]}{key[-60:]}"


class Fork:
    """One visit of a split."""

    deadline: float | None = None

    def __init__(self, step: Step[Split], origin: "Leg | None") -> None:
        self.step, self.split, self.origin = step, step.placement, origin
        self.key = "" if origin is None else shorten(f"{origin.key}/{step.id}/")
        self.ranks = {branch: rank for rank, branch in enumerate(step.routes)}
        self.arrived: dict[str, Leg] = {}
        self.hopeless: set[str] = set()
        """The branches that can no longer arrive."""
        self.lacking = {branch: set(needs) for branch, needs in self.split.needs.items() if needs}
        """The branches that have yet to start, and what each waits for."""
        self._dependants: dict[str, list[str]] = {}
        for branch, needs in self.lacking.items():
            for needed in needs:
                self._dependants.setdefault(needed, []).append(branch)

    def unblocked(self, branch: str, leg: "Leg") -> list[str]:
        """The branches that can start, now that this one has arrived."""
        self.arrived[branch] = leg
        ready = []
        for each in self._dependants.pop(branch, ()):
            self.lacking[each].remove(branch)
            if not self.lacking[each]:
                del self.lacking[each]
                ready.append(each)
        return ready

    def give_up(self, branch: str) -> None:
        """It will not arrive, so neither will those that need it."""
        pending = [branch] if branch in self.ranks else []
        for each in pending:
            if each not in self.hopeless:
                self.hopeless.add(each)
                pending += self._dependants.get(each, ())


class Leg(Stretch):
    """A strand from a split or a gather to the next one, or to its end."""

    strand: Strand
    failure: Failure | None = None
    lost = False
    """A gather has fired without it, so nothing that it does counts any more."""
    took = 0.0

    def __init__(
        self, key: str, name: str, rank: tuple[int, ...], parents: Sequence["Leg"],
        forks: dict[str, tuple[Fork, str]], *, gathered: bool,
    ) -> None:  # fmt: skip
        super().__init__(name, rank, parents)
        self.key = key
        self.forks = forks
        """The visit of each split that it came through, and the branch it took."""
        self.gathered = gathered
        """Whether it, or a leg before it, began at a gather."""
        self.rules = rules_of(parents)
        """What the gathers before it settled must be settled again by each later merge."""

    def finish(self) -> None:
        """Keep what its strand came to, for the merge."""
        state = self.strand.state
        self.end, self.swapped = state.settled(), state.swapped or ()

    def within(self) -> list[Fork]:
        """The forks whose gather it has yet to pass, outermost first."""
        return [fork for fork, branch in self.forks.values() if branch in fork.ranks]

    def place(self, split: str | None) -> tuple[Fork | None, str]:
        return self.forks.get(split or "", (None, self.name))


def rules_of(legs: Iterable[Leg]) -> dict[str, Rule]:
    return {path: rule for leg in legs for path, rule in leg.rules.items()}


class Verdict(NamedTuple):
    """How a race was decided. Timing played a part, so it is stored, and a resume repeats it."""

    arrivals: list[str]
    losers: dict[str, str]
    """The branch of each, by its key."""
    unstarted: list[str]
    cancels: bool


class Meeting:
    """One round of one gather."""

    decided = False
    error: BaseException | None = None

    def __init__(
        self, step: Step[Gather], fork: Fork | None, key: str, verdict: Verdict | None
    ) -> None:
        assert step.graph is not None
        self.step, self.gather, self.graph = step, step.placement, step.graph
        self.owner, self.fork, self.key = step.graph.owners[step.id], fork, key
        self.own = fork if fork is not None and fork.split.gather == step.id else None
        """The fork, if its branches are meant to end here."""
        self.verdict = verdict
        self.arrivals: list[Leg] = []
        self.strays: list[Leg] = []
        """Branches that failed on their way to somewhere else. They are only reported."""
        self.successes = 0
        self.quorum = quorum_of(self.gather)

    @property
    def races(self) -> bool:
        """Whether it may be decided before all have come."""
        return self.error is not None or self.gather.join != "all"

    def expects(self, leg: Leg) -> bool:
        """Whether a live leg can still arrive."""
        ahead = self.graph.ahead.get(leg.strand.step.id, ())
        return self.step.id in ahead and leg.place(self.owner)[0] is self.fork and not leg.lost

    def is_fed_by(self, other: "Meeting") -> bool:
        """Whether the strand that another gather has yet to send on can arrive here."""
        if not (other.arrivals or other.error) or other.step is self.step:
            return False
        fork, _ = other.successor([]).place(self.owner)
        return self.step.id in self.graph.ahead[other.step.id] and fork is self.fork

    def admit(self, leg: Leg) -> None:
        """Count an arrival or a failure."""
        self.arrivals.append(leg)
        if leg.failure is None:
            self.successes += 1
        elif self.quorum is None and self.gather.on_error == "fail":
            self.error = self.error or leg.failure
        elif self.own is not None:
            self.own.give_up(leg.place(self.owner)[1])

    def is_settled(self) -> bool:
        """Whether it need not wait for those that are still on their way."""
        if self.verdict is not None:
            return len(self.arrivals) == len(self.verdict.arrivals)
        if self.quorum is None:
            return self.races and bool(self.arrivals)
        if self.successes >= self.quorum:
            return True
        # Where a branch can split again, there is no telling how many more may come.
        if self.own is None or self.step.id in self.graph.widened:
            return False
        return len(self.own.ranks) - len(self.own.hopeless) < self.quorum

    def spoil(self, error: BaseException) -> None:
        """Fail with another gather's error, which has cut off a leg on its way here."""
        if not self.decided:
            self.error = self.error or error

    def decide(self, live: Iterable[Leg], feeders: Iterable["Meeting"]) -> Verdict:
        """The legs that `feeders` have yet to send on lose too, or it would fire again."""
        self.decided = True
        if self.error is None and self.quorum is not None and self.successes < self.quorum:
            failed = [leg for leg in self.in_order() if leg.failure]
            causes = "".join(f" {leg.name!r} failed: {leg.failure}." for leg in failed[:5])
            self.error = QuorumNotMet(
                f"fewer than {self.quorum} of its branches can succeed.{causes}"
            )
        if self.verdict is None:
            # A branch that is on its way to an End cannot win a race, but is in it all the same.
            rivals = self.own if self.races else None
            losers = [leg for leg in live if self.expects(leg) or rivals in leg.within()]
            losers += [each.successor([]) for each in feeders if self.races]
            self.verdict = Verdict(
                [leg.key for leg in self.arrivals],
                {leg.key: leg.place(self.owner)[1] for leg in losers},
                list(self.own.lacking) if self.own else [],
                self.error is not None or self.gather.losers == "cancel",
            )
        return self.verdict

    def closes(self, legs: int) -> bool:
        """Whether none of a round's `legs` could have outlived it, at any speed or by any way."""
        assert self.verdict is not None
        if self.fork is not None and self.fork.origin is None:
            if self.gather.join != "all" and self.gather.losers == "finish":
                return False
            starts, placed = self.fork.split.routes.values(), self.graph.placements
            inside = reachable(starts, self.graph.edges, lambda id: id != self.step.id)
            for each in map(placed.get, inside - {self.step.id}):
                # In a graph that does not nest, the way taken decides how many legs there are.
                crossed = self.own is None and isinstance(each, Split | Gather)
                if crossed or _leaves(each, placed.keys()):
                    return False
        if not self.races:
            return len(self.arrivals) == legs
        return self.verdict.cancels and self.own is not None and self.own.origin is None

    def in_order(self) -> list[Leg]:
        return sorted(self.arrivals, key=lambda leg: leg.rank)

    def rules(self, legs: Sequence[Leg]) -> dict[str, Rule]:
        return rules_of(legs) | declared_rules(self.step)

    def successor(self, parents: list[Leg]) -> Leg:
        """The leg that goes on from here, while other strands of the round are live."""
        origin = self.fork and self.fork.origin
        model = min(self.arrivals, key=lambda leg: leg.rank, default=origin)
        forks, rank = (dict(model.forks), model.rank) if model else ({}, ())
        if self.fork is not None:
            forks[self.fork.step.id] = (self.fork, self.key)
        leg = Leg(self.key, self.step.id, rank, parents, forks, gathered=True)
        leg.rules = self.rules(parents)
        return leg

    def report(self, codec: Codec) -> Mapping[str, Mapping[str, Any]]:
        assert self.verdict is not None
        report = {branch: _entry("skipped") for branch in self.own.ranks} if self.own else {}
        for branch in self.verdict.losers.values():
            report[branch] = _entry("cancelled" if self.verdict.cancels else "running")
        for leg in (*self.strays, *self.in_order()):
            entry = report[leg.place(self.owner)[1]] = _entry("completed")
            entry["time"] = leg.took
            if leg.failure is not None:
                entry["status"] = "timed_out" if leg.failure.matches(TimeoutError) else "failed"
                entry["error"] = leg.failure.summary()
                continue
            for _, path, *_ in leg.changes:
                if not is_bookkeeping(path):
                    value = at(leg.end, path)
                    entry["changes"][dotted(path, leg.end)] = (
                        None if value is ABSENT else codec.decode(value)
                    )
        return report


def _leaves(placement: Placement | None, known: Set[str], *, looping: bool = False) -> bool:
    """Whether a strand can end here, or jump to anywhere but the `known` placements."""
    if placement is None or isinstance(placement, Terminal):
        return True
    if isinstance(placement, Break | Continue):
        return not looping
    for body in placement.bodies().values():
        inner = {OUT, *known, *(each.id for each in body.placements)}
        loops = looping or isinstance(placement, Loop)
        if not inner.issuperset(body.entrypoints.values()) or any(
            _leaves(each, inner, looping=loops) for each in body.placements
        ):
            return True
    return any(target not in known for target in placement.routes.values())


def quorum_of(gather: Gather) -> int | None:
    join = gather.join
    return 1 if join == "any" else None if isinstance(join, str) else join


def declared_rules(step: Step[Gather]) -> dict[str, Rule]:
    code = step.plan.definition.code
    return {
        path: rule if rule in MERGE_RULES else code[rule].function
        for path, rule in step.placement.merge.items()
    }


def _entry(status: str) -> dict[str, Any]:
    return {"status": status, "changes": {}, "error": None, "time": None}
