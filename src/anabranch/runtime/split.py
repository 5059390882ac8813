"""Branches that run at once, and the gathers where they rejoin.

A strand that meets a split stands still and directs a *round*, whose child strands are *legs*:

1. The split starts a leg for each branch, at once or when those that it needs have arrived.
2. A leg walks until it comes to a gather, ends, leaves the graph or fails. It also stops at a
   split whose branches can reach our gathers, and those become legs of this round.
3. A gather is *decided* once its policy is met or nobody else can come. The rest have lost.
4. It *fires* once its cancelled losers have cleaned up, and merges the winners' changes. If the
   round is then over, the strand walks on with that state. Otherwise a new leg does.
5. If the legs run out first, the strand merges those that got furthest, and follows them.

Entering a round again repeats its decisions from the legs' positions, and from notes where timing
played a part. `rounds.py` walks the legs, and `gathering.py` knows the policies.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any

from anabranch.model.errors import QuorumNotMet
from anabranch.model.graph import DONE, FAILED, OUT, Break, Gather, Split, Terminal
from anabranch.runtime import records
from anabranch.runtime.failure import Failure, Parked, Stopped
from anabranch.runtime.gathering import BY_RANK, Gathering, Gatherings, declared_rules, quorum_of
from anabranch.runtime.handover import may_take_over
from anabranch.runtime.rounds import Fork, Leg, Legs, rules_of
from anabranch.runtime.step import Step
from anabranch.runtime.strand import Strand
from anabranch.state.ancestry import swaps
from anabranch.state.changes import ABSENT
from anabranch.state.merge import Merger
from anabranch.state.wire import Wire


async def run(strand: Strand, step: Step[Split]) -> Step[Any]:
    if strand.memo is None:
        strand.memo = _Round(strand, step)
    round: _Round = strand.memo
    try:
        return await round.direct()
    except (Exception, Parked, Stopped):
        round.show_progress()
        raise


async def run_lone_gather(strand: Strand, step: Step[Gather]) -> Step[Any]:
    """A gather that a strand reaches with no other one beside it."""
    if isinstance(quorum := step.placement.join, int) and quorum > 1:
        raise QuorumNotMet(f"it needs {quorum} branches, and only one strand came.")
    return strand.advance(DONE)


class _Round:
    onward: Step[Any] | None = None
    """Where our strand has gone on to, from a gather."""
    heir: Leg | None = None
    """The leg that went on from the split's own gather instead, because others were still live."""

    def __init__(self, strand: Strand, step: Step[Split]) -> None:
        assert step.graph is not None
        self.strand, self.step, self.graph, self.run = strand, step, step.graph, strand.run
        self.base = strand.state.settled() if strand.mark is ABSENT else strand.mark
        strand.begin(step, {"branches": list(step.routes)})
        self.merger = Merger(self.run.codec, self.base)
        self.legs = legs = Legs(strand, step)
        self.gatherings = Gatherings(strand)
        self.exits: list[Leg] = []
        """The legs that have ended or left the graph."""
        self.foreign = self.graph.ahead[step.id] if strand.is_branch else set()
        """The gathers of the round that our own strand is a leg of."""
        for verdict in self.gatherings.verdicts.values():
            legs.losers |= dict.fromkeys(verdict.losers, verdict)
        self._fork(step, None)
        # Branches that had ended before a crash did so in an order, which decides an open race.
        legs.ended = deque(sorted(legs.ended, key=lambda leg: leg.strand.opened + leg.took))

    async def direct(self) -> Step[Any]:
        legs, crew = self.legs, self.legs.crew
        while self.onward is None:
            if legs.ended:
                self._settle(legs.ended.popleft())
            elif crew.ready:
                legs.wake_one()
            elif self._review():
                continue
            elif crew.running:
                await crew.wait()
            elif legs.live:
                raise Parked
            else:
                return self._finish()
        return self.onward

    def show_progress(self) -> None:
        """Let handlers and readers see the steps after the gather, as if no other had been live.

        The round may yet go on, so the mark keeps the state that it merges into.
        """
        strand, heir = self.strand, self.heir
        if heir is None or heir.strand.state.loose or self.run.crashed is not None:
            return
        if strand.mark is ABSENT:
            strand.set_mark()
        if changes := strand.replace(heir.strand.state.wire):
            strand.log(records.WRITE, changes)

    # 1. Starting legs

    def _fork(self, step: Step[Split], origin: Leg | None) -> None:
        fork, split = Fork(step, origin), step.placement
        if split.timeout is not None:
            name = f"deadline {fork.key}"
            if (deadline := self.strand.noted_for_attempt(name)) is None:
                self.strand.note_for_attempt(name, deadline := self.run.now() + split.timeout)
            fork.limit, self.legs.are_timed = (deadline, split.timeout), True
        if split.gather is not None:
            self.gatherings.at(split.gather, fork)
        parents, wire = self._after(origin)
        for branch in step.routes:
            if branch not in fork.lacking:
                self._start(fork, branch, parents, wire)

    def _after(self, origin: Leg | None) -> tuple[list[Leg], Wire]:
        """The parents and the state of what starts at the split that a leg, or we, came to."""
        return ([origin], origin.end) if origin else ([], self.base)

    def _start(self, fork: Fork, branch: str, parents: list[Leg], wire: Wire) -> None:
        leg = fork.leg(branch, parents)
        self.legs.place(leg, fork.step.routes[branch], wire)
        self.legs.launch(leg)

    def _start_dependant(self, gathering: Gathering, fork: Fork, branch: str) -> bool:
        """False if what it needs cannot be merged, which fails the gather."""
        if gathering.verdict and branch in gathering.verdict.unstarted:
            return True
        needed = [fork.arrived[name] for name in fork.split.needs[branch]]
        try:
            alone = len(needed) == 1
            wire = needed[0].end if alone else self.merger.merge(needed, gathering.rules(needed))
        except Exception as error:
            gathering.error = error
            return False
        self._start(fork, branch, needed, wire)
        return True

    # 2. Legs that have stopped

    def _settle(self, leg: Leg) -> None:
        del self.legs.live[leg.key]
        at = leg.strand.step
        if leg.lost:
            self.legs.dismiss(leg)
            return
        if leg.failure is not None:
            self._settle_failure(leg, at.id)
            return
        self.strand.inherit(leg.strand)
        if not at.rejoins or at.graph is not self.graph or at.id in self.foreign:
            self.exits.append(leg)
            self.gatherings.give_up(leg)
        elif isinstance(at.placement, Split):
            self._fork(at, leg)
        else:
            self._admit(at.id, leg)

    def _settle_failure(self, leg: Leg, at: str) -> None:
        """A failure goes to the gathers that the leg was bound for, and else fails the round."""
        if bound := self._gathers_ahead(at):
            gathers = [self.step.plan.steps[id].placement for id in bound]
            handled = all(each.on_error == "continue" and each.join == "all" for each in gathers)
            self.legs.note_failure(leg, handled=handled)
            for id in bound:
                self._admit(id, leg)
        elif self._is_excused(leg, at):
            self.legs.note_failure(leg, handled=True)
            self.gatherings.give_up(leg)
        else:
            self.legs.fail_with(leg)

    def _gathers_ahead(self, at: str) -> list[str]:
        return [id for id in self.graph.nearest(at) if id not in self.foreign]

    def _is_excused(self, leg: Leg, at: str) -> bool:
        """Whether it failed on its way to an End, in a split that tolerates failures."""
        forks = leg.within()
        if not forks or (id := forks[-1].split.gather) is None:
            return False
        gather = self.step.plan.steps[id].placement
        tolerant = gather.on_error == "continue" or quorum_of(gather) is not None
        return tolerant and at not in self.graph.beyond(id)

    def _admit(self, gather: str, leg: Leg) -> None:
        fork, branch = leg.place(self.graph.owners[gather])
        gathering = self.gatherings.at(gather, fork)
        if gathering.decided:
            return
        gathering.admit(leg)
        # A stored verdict may count on branches that started before it, whoever comes last now.
        own = gathering.own
        if own and own.lacking and leg.failure is None:
            if gathering.verdict or not gathering.is_settled():
                for ready in own.unblocked(branch, leg):
                    if not self._start_dependant(gathering, own, ready):
                        break
        if gathering.is_settled() and self._may_proceed(gathering):
            self._decide(gathering)

    # 3. Deciding a gather

    def _review(self) -> bool:
        """Decide or fire one gather that has nothing more to wait for. False if there is none."""
        live = self.legs.live
        for gathering in self.gatherings.open.values():
            if not self._may_proceed(gathering):
                continue
            if not gathering.decided:
                if gathering.is_settled() or not self.gatherings.awaits(gathering, live.values()):
                    self._decide(gathering)
                    return True
            elif not gathering.is_cleaning_up(live):
                self.gatherings.close(gathering)
                if gathering.arrivals or gathering.error:
                    self._fire(gathering)
                return True
        return False

    def _may_proceed(self, gathering: Gathering) -> bool:
        return not self.legs.are_halted or self.strand.find(gathering.key) is not None

    def _decide(self, gathering: Gathering) -> None:
        legs, feeders = self.legs, self.gatherings.feeders(gathering)
        verdict = gathering.decide(legs.live.values(), feeders)
        unhandled = None if FAILED in gathering.step.routes else gathering.error
        for key in verdict.losers:
            if leg := legs.live.get(key):
                if unhandled is not None and not leg.lost:
                    self._spoil(leg, unhandled)
                legs.lose(leg, verdict)
        if unhandled is not None:
            for each in feeders:
                each.spoil(unhandled)
            return  # nothing is handled, so a new attempt decides anew
        for leg in gathering.arrivals:
            legs.note_failure(leg, handled=True)
        if self.gatherings.keep(gathering, verdict):
            legs.losers |= dict.fromkeys(verdict.losers, verdict)

    def _spoil(self, leg: Leg, error: BaseException) -> None:
        """The next attempt will go on with this leg, so no other gather may fire without it."""
        for id in self._gathers_ahead(leg.strand.step.id):
            self.gatherings.at(id, leg.place(self.graph.owners[id])[0]).spoil(error)

    # 4. Firing it

    def _fire(self, gathering: Gathering) -> None:
        parents, merged = self._after(gathering.origin)
        winners = [leg for leg in gathering.in_order() if leg.failure is None]
        if (error := gathering.error) is None and winners:
            try:
                parents, merged = winners, self.merger.merge(winners, gathering.rules(winners))
            except Exception as raised:
                error = raised
        failure = None if error is None else self.strand.fail(error)
        if self._is_last(gathering):
            self._take_over(gathering, parents, merged, failure)
        else:
            self._send_on(gathering, parents, merged, failure)

    def _is_last(self, gathering: Gathering) -> bool:
        """Whether the round is over, and no leg has gone on from this gather before."""
        legs = self.legs
        if legs.live or self.gatherings.open:
            return False
        if gathering.key in legs.losers or self.strand.find(gathering.key):
            return False
        have_ended = all(isinstance(leg.strand.step.placement, Terminal) for leg in self.exits)
        return have_ended and may_take_over(self.strand, gathering, legs.launched)

    def _take_over(
        self, gathering: Gathering, parents: Sequence[Leg], merged: Wire, failure: Failure | None
    ) -> None:
        """Our own strand goes on from the gather."""
        step, port = gathering.step, DONE if failure is None else FAILED
        if failure is not None and port not in step.routes:
            raise failure
        wire = gathering.reported(self.run.codec, merged)
        self.onward = self._leave(port, step.routes[port], wire, parents, step, failure)

    def _send_on(
        self, gathering: Gathering, parents: list[Leg], merged: Wire, failure: Failure | None
    ) -> None:
        """A new leg goes on from the gather."""
        step, port = gathering.step, DONE if failure is None else FAILED
        wire = gathering.reported(self.run.codec, merged) if port in step.routes else merged
        leg = gathering.successor(parents)
        self.legs.place(leg, step, merged)
        if port not in step.routes:
            leg.failure = failure
            self._settle_failure(leg, step.routes[DONE].id)
            return
        if gathering.own is not None and gathering.origin is None:
            self.heir = leg
            leg.strand.guarded |= self.strand.guarded
        if not leg.strand.visits:
            leg.strand.advance(port, leg.strand.replace(wire), failure=failure)
        self.legs.launch(leg)

    # 5. When the legs have run out

    def _finish(self) -> Step[Any]:
        if self.legs.failure is not None:
            raise self.legs.failure
        self.strand.check()
        if not self.exits:
            raise QuorumNotMet("none of its branches reached an end.")
        # A branch that ended before a gather is skipped, unless no strand got any further.
        exits = sorted(self.exits, key=_precedence)
        onward = [leg for leg in exits if leg.gathered or _precedence(leg)[0] < _ENDED] or exits
        rules = rules_of(onward)
        own = self.step.placement.gather
        gather = None if own is None else self.step.plan.steps[own]
        if gather is not None:
            rules = declared_rules(gather) | rules
        wire = self.merger.merge(onward, rules)
        # If the gather never fired, the branches' changes stand all the same, so its undo is owed.
        return self._leave(DONE, exits[0].strand.step, wire, onward, None if self.heir else gather)

    def _leave(
        self, port: str, to: Step[Any], wire: Wire, legs: Sequence[Leg],
        gather: Step[Gather] | None, failure: Failure | None = None,
    ) -> Step[Any]:  # fmt: skip
        """Finish the split with the state that `legs` merged to, and owe the gather's undo."""
        strand = self.strand
        for leg in sorted(self.exits, key=BY_RANK):
            end = leg.strand.step.placement
            if isinstance(end, Terminal) and end.failed and "doom" not in strand.facts:
                strand.establish("doom", end.id)
        changes = strand.replace(wire, swaps(legs))
        if gather is None or gather.undo is None or failure is not None:
            return strand.advance(port, changes, to, failure)
        address = strand.address(self.step)
        strand.advance(port, changes, to)
        gather.undo(strand, gather, address)
        return to


_ENDED = 3


def _precedence(leg: Leg) -> tuple[int, bool, tuple[int, ...]]:
    """Where strands leave a graph by different ways, the one that goes furthest leads."""
    step = leg.strand.step
    if isinstance(step.placement, Terminal):
        way = _ENDED
    else:
        way = 0 if isinstance(step.placement, Break) else 2 if step.id == OUT else 1
    return way, not leg.gathered, leg.rank
