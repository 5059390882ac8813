"""The strands of a round, and the splits that they came through. `split.py` directs them."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from anabranch.model.graph import Split
from anabranch.runtime.activity import Activity
from anabranch.runtime.crew import Crew
from anabranch.runtime.failure import Failure, Parked, Stopped
from anabranch.runtime.step import Body, Step
from anabranch.runtime.strand import Strand
from anabranch.runtime.walk import walk, walk_until
from anabranch.state.ancestry import Stretch
from anabranch.state.rules import Rule
from anabranch.state.wire import Wire
from anabranch.state.working import State


def shorten(key: str) -> str:
    """Keys are built from the keys before them, which a cycle would make ever longer."""
    return key if len(key) < 200 else f"{hashlib.sha256(key.encode()).hexdigest()[:16]}{key[-60:]}"


class Fork:
    """One visit of a split."""

    limit: tuple[float, float] | None = None
    """Its deadline, and the timeout that gave it."""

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

    def leg(self, branch: str, parents: Sequence["Leg"]) -> "Leg":
        key, rank, forks = self.key + branch, (self.ranks[branch],), {self.step.id: (self, branch)}
        if (origin := self.origin) is None:
            return Leg(key, branch, rank, parents, forks, False)
        return Leg(key, branch, origin.rank + rank, parents, origin.forks | forks, origin.gathered)

    def unblocked(self, branch: str, leg: "Leg") -> Iterator[str]:
        """The branches that can start, now that this one has arrived. Any not taken still lack."""
        self.arrived[branch] = leg
        for each in self._dependants.pop(branch, ()):
            self.lacking[each].remove(branch)
            if not self.lacking[each]:
                del self.lacking[each]
                yield each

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
        forks: dict[str, tuple[Fork, str]], gathered: bool,
    ) -> None:  # fmt: skip
        self.key, self.name, self.rank, self.parents = key, name, rank, parents
        self.forks = forks
        """The visit of each split that it came through, and the branch it took."""
        self.gathered = gathered
        """Whether it, or a leg before it, began at a gather."""
        self.rules = rules_of(parents) if parents else {}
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


class Legs:
    """Walks the legs of a round, each on a child strand, and queues them as they stop."""

    failure: Failure | None = None
    """One that no gather takes, and that the round ends with."""
    are_timed = False
    """Whether any split of the round has a timeout."""

    def __init__(self, strand: Strand, step: Step[Split]) -> None:
        self.strand, self.step, self.run = strand, step, strand.run
        self.crew = Crew(strand)
        self.live: dict[str, Leg] = {}
        """Those that the round has yet to deal with: running, parked or `ended`."""
        self.ended: deque[Leg] = deque()
        self.launched = 0
        self.losers: dict[str, Verdict] = {}
        """The stored verdict against each, by its key."""

    @property
    def are_halted(self) -> bool:
        """Nothing new is decided. What was is still repeated, to find all that must clean up."""
        return self.strand.stopped or self.failure is not None

    def place(self, leg: Leg, first: Step[Any], wire: Wire) -> None:
        """Give it the strand that the journal has left, or else a new one."""
        leg.strand = child = self.strand.child(leg.key, State(self.run.codec, wire))
        child.is_branch = True
        child.state.mind_swaps()
        child.opened = child.opened or self.run.now()
        child.enter(Body(self.step.graph, first))
        leg.start = child.origin

    def launch(self, leg: Leg) -> None:
        strand, child, name = self.strand, leg.strand, f"failure {leg.key}"
        self.live[leg.key] = leg
        self.launched += 1
        if self.failure is not None:
            child.interrupt()
        if verdict := self.losers.get(leg.key):
            self.lose(leg, verdict)
        if stored := strand.notes.get(name) or strand.noted_for_attempt(name):
            leg.failure, leg.took = strand.revive(stored[0]), stored[1]
            self.ended.append(leg)
        elif child.step.graph is not child.graph or child.step.rejoins:
            leg.took = max(0.0, child.moved - child.opened)
            leg.finish()
            self.ended.append(leg)
        else:
            self.crew.spawn(self._walk, leg)

    def wake_one(self) -> None:
        self.crew.spawn(self._walk, self.live[str(self.crew.ready.popleft().frame.part)])

    async def _walk(self, leg: Leg) -> None:
        child = leg.strand
        limits = self.are_timed and [fork.limit for fork in leg.within() if fork.limit]
        try:
            work = walk_until(child, *min(limits)) if limits else walk(child)
            observed = self.run.plan.observed
            await (Activity("branch", child, self.step).around(work) if observed else work)
            leg.finish()
        except Parked:
            self.crew.park(child)
            return
        except Stopped:
            leg.lost = True
        except Exception as error:
            leg.failure = child.fail(error)
            leg.lost |= self.are_halted
            if self.strand.stopped:
                self.failure = self.failure or leg.failure  # its clean-up went wrong
        leg.took = self.run.now() - child.opened
        self.ended.append(leg)

    def lose(self, leg: Leg, verdict: Verdict) -> None:
        leg.lost = True
        if verdict.cancels:
            leg.strand.interrupt()

    def dismiss(self, leg: Leg) -> None:
        """A lost leg has stopped."""
        if (verdict := self.losers.get(leg.key)) and verdict.cancels:
            self.strand.close(leg.strand)  # or a new attempt would clean up after it again
        elif verdict and not self.strand.stopped:
            self.note_failure(leg, handled=True)  # or a resume would try it again

    def fail_with(self, leg: Leg) -> None:
        self.note_failure(leg, handled=False)
        self.failure = self.failure or leg.failure
        for each in self.live.values():
            each.strand.interrupt()

    def note_failure(self, leg: Leg, *, handled: bool) -> None:
        """A new attempt redoes a failed branch, unless a gather has dealt with the failure."""
        strand = self.strand
        if leg.failure is None or (name := f"failure {leg.key}") in strand.notes:
            return
        if handled:
            strand.note(name, [strand.keep(leg.failure), leg.took])
        elif not strand.noted_for_attempt(name):
            strand.note_for_attempt(name, [strand.keep(leg.failure), leg.took])
