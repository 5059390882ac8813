"""A node whose effect must not be repeated. Where it might be, the strand parks and asks."""

from functools import partial
from typing import Any

from anabranch.model.errors import Refusal
from anabranch.model.graph import AGAIN, Single
from anabranch.runtime import keys, single, wait
from anabranch.runtime.context import Context
from anabranch.runtime.entries import RESULT, Conflict
from anabranch.runtime.failure import Failure
from anabranch.runtime.step import Step
from anabranch.runtime.strand import Strand


async def run(strand: Strand, step: Step[Single]) -> Step[Any]:
    return await single.persist(strand, step, _Effect(strand, step).attempt)


class _Effect:
    """What is known of it is in the run's tally, which outlasts a retried or cancelled Try."""

    def __init__(self, strand: Strand, step: Step[Single]) -> None:
        self.strand, self.step, self.root = strand, step, strand.run.root
        address = strand.address(step)
        first = keys.as_first_entered(strand, address)
        self.done = f"done {keys.digest(strand, first, keys.times_undone(strand, address))}"
        # A doubt holds for later visits too: a `catch` may jump back after a timeout.
        place = [frame._replace(visit=0) for frame in address]
        self.doubt = f"doubt {keys.digest(strand, place)}"

    async def attempt(self) -> Step[Any]:
        strand, root = self.strand, self.root
        while True:
            if RESULT not in strand.notes:
                if (port := await self._decision()) != AGAIN:
                    return self._committed(strand.advance(port))
                strand.check()
                root.count(self.doubt, "It was cut off, so it may or may not have had its effect.")
            try:
                return self._committed(await single.attempt(strand, self.step))
            except Failure as failure:
                if not _is_doubtful(failure):
                    root.count(self.doubt, None)
                    raise
                root.count(self.doubt, f"It may or may not have had its effect: {failure.type}.")
                strand.state.discard()
            except Conflict:
                root.count(self.doubt, "It has run, but a key that it read has changed since.")
            except Refusal:
                root.count(self.doubt, "It has run, but its result was refused.")
                raise

    def _committed(self, following: Step[Any]) -> Step[Any]:
        self.root.count(self.doubt, None)
        self.root.count(self.done, "It has run before, in work that is now being redone.")
        return following

    async def _decision(self) -> str:
        strand, tally = self.strand, self.root.tally
        if (why := tally.get(self.doubt) or tally.get(self.done)) is None:
            return AGAIN
        if strand.run.journal is None:
            raise Refusal(f"it has once=True. {why} An engine with no journal cannot ask about it.")
        id = await wait.answered(strand, self.step, partial(self._question, why))
        assert id is not None
        strand.note("asked", strand.notes.get("asked", 0) + 1)
        self.root.count(self.doubt, None)
        self.root.count(self.done, None)
        return str(wait.use(strand, id))

    async def _question(self, why: str) -> wait.Question:
        answers = [AGAIN, *self.step.code.ports]
        return None, {"why": why, "key": Context(self.strand).key, "answers": answers}


def _is_doubtful(failure: Failure) -> bool:
    """Whether the request may have got through, though no reply did."""
    lost = failure.matches(TimeoutError, ConnectionError)
    return lost and not failure.matches(ConnectionRefusedError)
