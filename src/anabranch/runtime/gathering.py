"""The gathers of a round: who has come, who still can, and what their policies make of that.

Nothing here starts, stops or merges a strand. `split.py` does, by these answers.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from anabranch.model.errors import QuorumNotMet
from anabranch.model.graph import MERGE_RULES, Gather
from anabranch.runtime.rounds import Fork, Leg, Verdict, rules_of, shorten
from anabranch.runtime.step import Step
from anabranch.runtime.strand import Strand
from anabranch.state import paths
from anabranch.state.changes import ABSENT, at
from anabranch.state.codec import Codec
from anabranch.state.rules import Rule, dotted, is_bookkeeping
from anabranch.state.wire import Wire

BY_RANK = attrgetter("rank")
_VERDICT = "verdict "


class Gathering:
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
        """The fork, if its branches are meant to end here. In a graph they may go anywhere."""
        self.origin = fork.origin if fork else None
        """The leg that came to that split, unless it is the round's own."""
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

    def is_fed_by(self, other: "Gathering") -> bool:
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

    def decide(self, live: Iterable[Leg], feeders: Iterable["Gathering"]) -> Verdict:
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

    def in_order(self) -> list[Leg]:
        return sorted(self.arrivals, key=BY_RANK)

    def rules(self, legs: Sequence[Leg]) -> dict[str, Rule]:
        return rules_of(legs) | declared_rules(self.step)

    def successor(self, parents: list[Leg]) -> Leg:
        """The leg that goes on from here, while other strands of the round are live."""
        model = min(self.arrivals, key=BY_RANK, default=self.origin)
        forks, rank = (dict(model.forks), model.rank) if model else ({}, ())
        if self.fork is not None:
            forks[self.fork.step.id] = (self.fork, self.key)
        leg = Leg(self.key, self.step.id, rank, parents, forks, True)
        leg.rules = self.rules(parents)
        return leg

    def is_cleaning_up(self, live: Mapping[str, Leg]) -> bool:
        """Cancelled losers clean up before it fires, so that nothing of the race outlives it."""
        verdict = self.verdict
        return bool(verdict and verdict.cancels and not live.keys().isdisjoint(verdict.losers))

    def reported(self, codec: Codec, wire: Wire) -> Wire:
        """A state with the report in it, if one is wanted."""
        if self.gather.report is None:
            return wire
        state = codec.decode(wire)
        paths.write(state, self.gather.report, self._report(codec))
        return codec.encode(state)

    def _report(self, codec: Codec) -> Mapping[str, Mapping[str, Any]]:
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
            for _, path, *_ in leg.changes():
                if not is_bookkeeping(path):
                    value = at(leg.end, path)
                    entry["changes"][dotted(path, leg.end)] = (
                        None if value is ABSENT else codec.decode(value)
                    )
        return report


class Gatherings:
    """Those of a round that have yet to fire, and the verdicts that its strand has noted."""

    def __init__(self, strand: Strand) -> None:
        self._strand = strand
        self._opened: Counter[str] = Counter()
        self.open: dict[tuple[str, Fork | None], Gathering] = {}
        self.verdicts = {
            name.removeprefix(_VERDICT): Verdict(*stored)
            for name, stored in strand.notes.items()
            if isinstance(name, str) and name.startswith(_VERDICT)
        }

    def at(self, gather: str, fork: Fork | None) -> Gathering:
        """The one for this visit of the split above it, which opens if need be."""
        if (found := self.open.get((gather, fork))) is None:
            key = f"{fork.key if fork else ''}{gather}"
            self._opened[key] += 1
            key = shorten(f"{key}#{self._opened[key]}")
            step = self._strand.step.plan.steps[gather]
            found = self.open[gather, fork] = Gathering(step, fork, key, self.verdicts.get(key))
        return found

    def close(self, gathering: Gathering) -> None:
        del self.open[gathering.step.id, gathering.fork]

    def keep(self, gathering: Gathering, verdict: Verdict) -> bool:
        """Note a verdict in which timing played a part. False if there is no need."""
        is_news = gathering.races and gathering.key not in self.verdicts
        if is_news:
            self._strand.note(_VERDICT + gathering.key, list(verdict))
        return is_news

    def give_up(self, leg: Leg) -> None:
        """Tell the gathers of its splits that a leg will never come."""
        for fork in leg.within():
            if gathering := self.open.get((fork.split.gather or "", fork)):
                fork.give_up(leg.place(fork.step.id)[1])
                if leg.failure is not None:
                    gathering.strays.append(leg)

    def feeders(self, gathering: Gathering) -> list[Gathering]:
        return [each for each in self.open.values() if gathering.is_fed_by(each)]

    def awaits(self, gathering: Gathering, live: Collection[Leg]) -> bool:
        """Whether a live leg can still come, or one that another gather has yet to send on."""
        if any(map(gathering.expects, live)):
            return True
        # Of two gathers that can reach each other, the one that opened first goes first.
        beyond, earlier = gathering.graph.ahead[gathering.step.id], True
        for other in self.open.values():
            if other is gathering:
                earlier = False
            elif gathering.is_fed_by(other) and (earlier or other.step.id not in beyond):
                return True
        return False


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
