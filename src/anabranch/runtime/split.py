"""Branches that run at once, and the gathers where they rejoin.

A strand that meets a split stands still and directs a *round*. Each branch is a child strand,
which stops at the next gather. When a gather fires with nothing else left in the round, the
strand takes the merged state and walks on; otherwise a new child does. Entering a round again
repeats its decisions from the children's positions, and from notes where timing played a part.
"""

from collections import Counter, deque
from typing import Any

from anabranch.model.errors import QuorumNotMet
from anabranch.model.graph import DONE, FAILED, MERGE_RULES, OUT, Break, Gather, Split, Terminal
from anabranch.runtime.crew import Crew
from anabranch.runtime.failure import Failure, Parked, Stopped
from anabranch.runtime.rounds import Fork, Leg, Meeting, shorten
from anabranch.runtime.step import Body, Step
from anabranch.runtime.strand import Strand
from anabranch.runtime.walk import walk_until
from anabranch.state import paths
from anabranch.state.merge import Rule, merge
from anabranch.state.wire import Wire
from anabranch.state.working import State


async def run(strand: Strand, step: Step[Split]) -> Step[Any]:
    if strand.memo is None:
        strand.memo = _Round(strand, step)
    round: _Round = strand.memo
    return await round.direct()


async def run_lone_gather(strand: Strand, step: Step[Gather]) -> Step[Any]:
    """A gather that a strand reaches with no other one beside it."""
    if isinstance(quorum := step.placement.join, int) and quorum > 1:
        raise QuorumNotMet(f"it needs {quorum} branches, and only one strand came.")
    return strand.advance(DONE)


class _Round:
    def __init__(self, strand: Strand, step: Step[Split]) -> None:
        assert step.graph is not None
        self.strand, self.step, self.graph, self.run = strand, step, step.graph, strand.run
        self.base = strand.state.settled()
        strand.begin(step, {"branches": list(step.routes)})
        self.crew = Crew(strand)
        self.live: dict[Strand, Leg] = {}
        self.ended: deque[Leg] = deque()
        self.exits: list[Leg] = []
        self.meetings: dict[tuple[str, Fork | None], Meeting] = {}
        self.firings: Counter[str] = Counter()
        self.rules: dict[str, Rule] = {}
        self.failure: Failure | None = None
        self.onward: Step[Any] | None = None
        self._fork(step, None)
        # Branches that had ended before a crash did so in an order, which decides a race.
        self.ended = deque(sorted(self.ended, key=lambda leg: leg.strand.opened + leg.took))

    async def direct(self) -> Step[Any]:
        while True:
            while self.ended or self._review():
                if self.onward is not None:
                    return self.onward
                if self.ended:
                    self._settle(self.ended.popleft())
            while self.crew.ready:
                self.crew.spawn(self._walk, self.live[self.crew.ready.popleft()])
            if self.crew.running:
                await self.crew.wait()
            elif self.live:
                raise Parked
            else:
                return self._finish()

    # Starting strands

    def _fork(self, step: Step[Split], origin: Leg | None) -> None:
        fork, split = Fork(step, origin, None), step.placement
        if split.timeout is not None:
            if (deadline := self.strand.noted_for_attempt(f"deadline {fork.key}")) is None:
                deadline = self.run.now() + split.timeout
                self.strand.note_for_attempt(f"deadline {fork.key}", deadline)
            fork.deadline = deadline
        if split.gather is not None:
            self._meeting(split.gather, fork)
        for branch in step.routes:
            if not split.needs.get(branch):
                self._branch(
                    fork, branch, [origin] if origin else [], origin.end if origin else self.base
                )

    def _branch(self, fork: Fork, branch: str, parents: list[Leg], wire: Wire) -> None:
        origin = fork.origin
        rank = (*(origin.rank if origin else ()), fork.ranks[branch])
        forks = {**(origin.forks if origin else {}), fork.step.id: (fork, branch)}
        gathered = origin is not None and origin.gathered
        first = fork.step.routes[branch]
        leg = Leg(fork.key + branch, branch, rank, parents, forks, first, gathered=gathered)
        self._place(leg, wire)
        self._launch(leg)

    def _place(self, leg: Leg, wire: Wire) -> None:
        leg.strand = child = self.strand.child(leg.key, State(self.run.codec, wire))
        child.is_branch = True
        child.opened = child.opened or self.run.now()
        child.enter(Body(self.graph, leg.first))
        leg.start = child.origin

    def _launch(self, leg: Leg) -> None:
        child, name = leg.strand, f"failure {leg.key}"
        self.live[child] = leg
        if stored := self.strand.notes.get(name) or self.strand.noted_for_attempt(name):
            leg.failure, leg.took = self.strand.revive(stored[0]), stored[1]
            self.ended.append(leg)
        elif child.step.graph is not self.graph or child.step.rejoins:
            leg.took, leg.end = max(0.0, child.moved - child.opened), child.state.wire
            self.ended.append(leg)
        else:
            self.crew.spawn(self._walk, leg)

    async def _walk(self, leg: Leg) -> None:
        child = leg.strand
        limits = [(f.deadline, f.step.placement.timeout) for f in leg.within() if f.deadline]
        try:
            await walk_until(child, *min(limits, default=(None, None)))
            leg.end = child.state.settled()
        except Parked:
            self.crew.park(child)
            return
        except Stopped:
            leg.lost = True
        except Exception as error:
            leg.failure = child.fail(error)
        leg.took = self.run.now() - child.opened
        self.ended.append(leg)

    # Strands that have stopped

    def _settle(self, leg: Leg) -> None:
        del self.live[leg.strand]
        at = leg.strand.step
        if self.strand.stopped and leg.failure and not self.failure:
            self.failure = leg.failure  # its clean-up went wrong
        if leg.lost or self.failure is not None:
            return
        if leg.failure is not None:
            self._settle_failure(leg)
        elif not at.rejoins or at.graph is not self.graph or self._is_foreign(at.id):
            self.exits.append(leg)
        elif isinstance(at.placement, Split):
            self._fork(at, leg)
        else:
            self._admit(self._meeting(at.id, leg.place(self.graph.owners[at.id])[0]), leg)
        if leg.failure is None:
            self.strand.inherit(leg.strand)

    def _is_foreign(self, gather: str) -> bool:
        """Whether it is a gather of the round that our own strand is a branch of."""
        return self.strand.is_branch and gather in self.graph.ahead[self.step.id]

    def _settle_failure(self, leg: Leg) -> None:
        """A failure goes to the gathers that the leg was bound for, and else fails the round."""
        assert leg.failure is not None
        forks = leg.within()
        own = forks[-1].step.placement.gather if forks else None
        gathers = [own] if own else self.graph.nearest(leg.first.id)
        gathers = [id for id in gathers if not self._is_foreign(id)]
        tolerant = bool(gathers)
        for id in gathers:
            gather = self.step.plan.steps[id].placement
            tolerant &= gather.on_error == "continue" and gather.join == "all"
        self._note_failure(leg, handled=tolerant)
        if own is not None and (own, forks[-1]) not in self.meetings:  # it has fired already
            gathers = []
        for id in gathers:
            self._admit(self._meeting(id, leg.place(self.graph.owners[id])[0]), leg)
        if not gathers and not tolerant:
            self._fail(leg.failure)

    def _note_failure(self, leg: Leg, *, handled: bool) -> None:
        """A new attempt redoes a failed branch, unless a gather has dealt with the failure."""
        strand, name = self.strand, f"failure {leg.key}"
        if (
            leg.failure
            and name not in strand.notes
            and (handled or not strand.noted_for_attempt(name))
        ):
            (strand.note if handled else strand.note_for_attempt)(
                name, [strand.keep(leg.failure), leg.took]
            )

    def _fail(self, failure: Failure) -> None:
        self.failure = failure
        self.meetings.clear()
        for child in self.live:
            child.interrupt()

    # Gathers

    def _meeting(self, gather: str, fork: Fork | None) -> Meeting:
        if (gather, fork) not in self.meetings:
            key = f"{fork.key if fork else ''}{gather}"
            self.firings[key] += 1
            step, owner = self.step.plan.steps[gather], self.graph.owners[gather]
            key = shorten(f"{key}#{self.firings[key]}")
            self.meetings[gather, fork] = Meeting(step, owner, fork, key)
        return self.meetings[gather, fork]

    def _admit(self, meeting: Meeting, leg: Leg) -> None:
        chosen = self.strand.notes.get(f"chosen {meeting.key}")
        if meeting.decided or (chosen is not None and leg.key not in chosen):
            meeting.losers.append(leg)
            return
        settled = meeting.admit(leg)
        if settled if chosen is None else len(meeting.arrivals) == len(chosen):
            self._decide(meeting)
            return
        fork, branch = leg.place(meeting.owner)
        if leg.failure is None and fork and fork.step.placement.gather == meeting.step.id:
            for ready in fork.unblocked(branch, leg):
                needed = [fork.arrived[name] for name in fork.step.placement.needs[ready]]
                try:
                    wire = self._merge(meeting, needed)
                except Exception as error:
                    meeting.error = error
                    self._decide(meeting)
                    return
                self._branch(fork, ready, needed, wire)
        elif leg.failure and chosen is None and self._is_hopeless(meeting):
            self._decide(meeting)

    def _is_hopeless(self, meeting: Meeting) -> bool:
        fork = meeting.fork
        if meeting.quorum is None or not fork or fork.step.placement.gather != meeting.step.id:
            return False
        failures = len(meeting.arrivals) - meeting.successes
        return len(fork.ranks) - failures < meeting.quorum

    def _decide(self, meeting: Meeting) -> None:
        meeting.decided = True
        if meeting.error is None:
            meeting.fall_short()
        fork = meeting.fork
        # A branch that is on its way to an End cannot win a race, but is in it all the same.
        races = meeting.error is not None or meeting.gather.join != "all"
        own = races and fork is not None and fork.step.placement.gather == meeting.step.id
        for leg in self.live.values():
            if meeting.expects(leg) or (own and fork in leg.within()):
                leg.lost = True
                meeting.losers.append(leg)
                if meeting.error is not None or meeting.gather.losers == "cancel":
                    leg.strand.interrupt()
        if meeting.error is None or FAILED in meeting.step.routes:
            for leg in meeting.arrivals:
                self._note_failure(leg, handled=True)
            if races and f"chosen {meeting.key}" not in self.strand.notes:
                self.strand.note(f"chosen {meeting.key}", [leg.key for leg in meeting.arrivals])

    def _review(self) -> bool:
        """Fire one gather that has nothing more to wait for. False if there is none."""
        if self.onward is not None:
            return True
        if self.strand.stopped:
            return False
        for key, meeting in self.meetings.items():
            if not meeting.decided and not self._awaits(meeting):
                self._decide(meeting)
            # Cancelled losers clean up first, so that nothing of the race outlives it.
            if meeting.decided and not any(
                leg.strand.stopped and leg.strand in self.live for leg in meeting.losers
            ):
                del self.meetings[key]
                if meeting.arrivals or meeting.error:
                    self._fire(meeting)
                return True
        return False

    def _awaits(self, meeting: Meeting) -> bool:
        if any(map(meeting.expects, self.live.values())):
            return True
        ahead = self.graph.ahead
        feeding = (
            other
            for other in self.meetings.values()
            if other is not meeting and other.arrivals and meeting.step.id in ahead[other.step.id]
        )
        # Of two gathers that can reach each other, the one that opened first goes first.
        order = list(self.meetings.values())
        return any(
            other.step.id not in ahead[meeting.step.id] or order.index(other) < order.index(meeting)
            for other in feeding
        )

    def _merge(self, meeting: Meeting | None, legs: list[Leg]) -> Wire:
        code = self.step.plan.definition.code
        for path, rule in meeting.gather.merge.items() if meeting else ():
            self.rules[path] = rule if rule in MERGE_RULES else code[rule].function
        return merge(self.run.codec, self.base, legs, self.rules)

    def _fire(self, meeting: Meeting) -> None:
        strand, step, codec = self.strand, meeting.step, self.run.codec
        winners = [leg for leg in meeting.in_order() if leg.failure is None]
        origin = meeting.fork and meeting.fork.origin
        before = [origin] if origin else []
        parents, failure, error = before, None, meeting.error
        start = wire = origin.end if origin else self.base
        try:
            if error is None:
                parents = winners or before
                start = wire = self._merge(meeting, parents)
        except Exception as raised:
            parents, error = before, raised
        if meeting.gather.report is not None and (error is None or FAILED in step.routes):
            state = codec.decode(wire)
            paths.write(state, meeting.gather.report, meeting.report(codec))
            wire = codec.encode(state)
        if error is not None:
            failure = strand.fail(error)
        port = DONE if failure is None else FAILED
        alone = not (self.live or self.meetings or strand.find(meeting.key))
        if alone and all(isinstance(leg.strand.step.placement, Terminal) for leg in self.exits):
            if failure is not None and port not in step.routes:
                raise failure
            self._doom()
            self.onward = strand.advance(port, strand.replace(wire), step.routes[port], failure)
            return
        model = (meeting.in_order() or meeting.losers or before or self.exits)[0]
        forks = dict(model.forks)
        if meeting.fork is not None:
            forks[meeting.fork.step.id] = (meeting.fork, meeting.key)
        leg = Leg(meeting.key, step.id, model.rank, parents, forks, step, gathered=True)
        resumed = strand.find(leg.key) is not None
        self._place(leg, start)
        if failure is not None and port not in step.routes:
            leg.first, leg.failure = step.routes[DONE], failure
            self._settle_failure(leg)
            return
        if not resumed or (leg.strand.step is step and not leg.strand.visits):
            leg.strand.advance(port, leg.strand.replace(wire), failure=failure)
        leg.first = step.routes[port]
        self._launch(leg)

    # The end of the round

    def _doom(self) -> None:
        for leg in sorted(self.exits, key=lambda leg: leg.rank):
            end = leg.strand.step.placement
            if isinstance(end, Terminal) and end.failed and "doom" not in self.strand.facts:
                self.strand.establish("doom", end.id)

    def _finish(self) -> Step[Any]:
        """Every strand has ended, or has left the graph."""
        if self.failure is not None:
            raise self.failure
        self.strand.check()
        if not self.exits:
            raise QuorumNotMet("none of its branches reached an end.")
        # A branch that ended before a gather is skipped, unless no strand got any further.
        exits = sorted(self.exits, key=_precedence)
        onward = [leg for leg in exits if leg.gathered or _precedence(leg)[0] < _ENDED]
        if self.step.placement.gather is not None:
            self._merge(self._meeting(self.step.placement.gather, None), [])
        wire = self._merge(None, onward or exits)
        self._doom()
        return self.strand.advance(DONE, self.strand.replace(wire), exits[0].strand.step)


_ENDED = 3


def _precedence(leg: Leg) -> tuple[int, bool, tuple[int, ...]]:
    """Where strands leave a graph by different ways, the one that goes furthest leads."""
    step = leg.strand.step
    if isinstance(step.placement, Terminal):
        way = _ENDED
    else:
        way = 0 if isinstance(step.placement, Break) else 2 if step.id == OUT else 1
    return way, not leg.gathered, leg.rank
