"""The parts of a round: its splits, its strands and its gathers."""

import hashlib
from collections.abc import Sequence
from typing import Any

from anabranch.model.errors import QuorumNotMet
from anabranch.model.graph import Gather, Split
from anabranch.runtime.failure import Failure
from anabranch.runtime.step import Step
from anabranch.runtime.strand import Strand
from anabranch.state.changes import ABSENT, at
from anabranch.state.codec import Codec
from anabranch.state.merge import Stretch, dotted
from anabranch.state.wire import UNSET


def shorten(key: str) -> str:
    """Keys are built from the keys before them, which a cycle would make ever longer."""
    return key if len(key) < 200 else f"{hashlib.sha256(key.encode()).hexdigest()[:16]}{key[-60:]}"


class Fork:
    """One visit of a split."""

    def __init__(self, step: Step[Split], origin: "Leg | None", deadline: float | None) -> None:
        self.step, self.origin, self.deadline = step, origin, deadline
        self.key = "" if origin is None else shorten(f"{origin.key}/{step.id}/")
        self.ranks = {branch: rank for rank, branch in enumerate(step.routes)}
        self.arrived: dict[str, Leg] = {}
        self.lacking = {branch: set(needs) for branch, needs in step.placement.needs.items()}
        self.dependants: dict[str, list[str]] = {}
        for branch, needs in self.lacking.items():
            for needed in needs:
                self.dependants.setdefault(needed, []).append(branch)

    def unblocked(self, branch: str, leg: "Leg") -> list[str]:
        """The branches that can start, now that this one has arrived."""
        self.arrived[branch] = leg
        waiting = self.dependants.pop(branch, [])
        for each in waiting:
            self.lacking[each].remove(branch)
        return [each for each in waiting if not self.lacking[each]]


class Leg(Stretch):
    """A strand from a split or a gather to the next one, or to its end."""

    strand: Strand
    failure: Failure | None = None
    lost = False
    """A gather has fired without it, so nothing that it does counts any more."""
    took = 0.0

    def __init__(
        self, key: str, name: str, rank: tuple[int, ...], parents: Sequence["Leg"],
        forks: dict[str, tuple[Fork, str]], first: Step[Any], *, gathered: bool,
    ) -> None:  # fmt: skip
        super().__init__(name, rank, parents)
        self.key, self.first = key, first
        self.forks = forks
        """The visit of each split that it came through, and the branch it took."""
        self.gathered = gathered
        """Whether it, or a leg before it, began at a gather."""

    def within(self) -> list[Fork]:
        """The forks whose gather it has yet to pass, outermost first."""
        return [fork for fork, branch in self.forks.values() if branch in fork.ranks]

    def place(self, split: str | None) -> tuple[Fork | None, str]:
        return self.forks.get(split or "", (None, self.name))


class Meeting:
    """One round of one gather."""

    def __init__(self, step: Step[Gather], owner: str | None, fork: Fork | None, key: str) -> None:
        self.step, self.gather = step, step.placement
        self.owner, self.fork, self.key = owner, fork, key
        self.arrivals: list[Leg] = []
        self.successes = 0
        self.decided = False
        self.error: BaseException | None = None
        self.losers: list[Leg] = []
        join = self.gather.join
        self.quorum = 1 if join == "any" else None if isinstance(join, str) else join

    def expects(self, leg: Leg) -> bool:
        """Whether a live leg can still arrive."""
        assert self.step.graph is not None
        ahead = self.step.graph.ahead.get(leg.strand.step.id, ())
        return self.step.id in ahead and leg.place(self.owner)[0] is self.fork and not leg.lost

    def admit(self, leg: Leg) -> bool:
        """Count an arrival or a failure. True if that settles the policy."""
        self.arrivals.append(leg)
        self.successes += leg.failure is None
        if self.quorum is not None:
            return self.successes >= self.quorum
        if leg.failure is not None and self.gather.on_error == "fail":
            self.error = leg.failure
        return self.error is not None or self.gather.join == "first"

    def fall_short(self) -> None:
        """No more can come, or too few."""
        if self.quorum is not None and self.successes < self.quorum:
            failed = [leg for leg in self.in_order() if leg.failure]
            causes = "".join(f" {leg.name!r} failed: {leg.failure}." for leg in failed[:5])
            self.error = QuorumNotMet(
                f"fewer than {self.quorum} of its branches can succeed.{causes}"
            )

    def in_order(self) -> list[Leg]:
        return sorted(self.arrivals, key=lambda leg: leg.rank)

    def report(self, codec: Codec) -> dict[str, dict[str, Any]]:
        own = self.fork is not None and self.fork.step.placement.gather == self.step.id
        report = (
            {branch: _entry("skipped") for branch in self.fork.ranks} if self.fork and own else {}
        )
        for leg in self.losers:
            status = "cancelled" if self.gather.losers == "cancel" else "running"
            report[leg.place(self.owner)[1]] = _entry(status)
        for leg in self.in_order():
            entry = report[leg.place(self.owner)[1]] = _entry("completed")
            entry["time"] = leg.took
            if leg.failure is not None:
                entry["status"] = "timed_out" if leg.failure.matches(TimeoutError) else "failed"
                entry["error"] = leg.failure.summary()
                continue
            for _, path, *_ in leg.changes:
                if not (path and type(path[-1]) is bytes and path[-1].startswith(UNSET)):
                    value = at(leg.end, path)
                    entry["changes"][dotted(path)] = (
                        None if value is ABSENT else codec.decode(value)
                    )
        return report


def _entry(status: str) -> dict[str, Any]:
    return {"status": status, "changes": {}, "error": None, "time": None}
