"""The reference's calls of user code: tries, back-off, keys, and `once`."""

from collections import Counter
from typing import TYPE_CHECKING, Any, NamedTuple

from simulation import flows as f
from simulation import script
from simulation.strands import Address, Strand
from simulation.timeline import Fault, Line

if TYPE_CHECKING:
    from simulation.reference import Reference


class Call(NamedTuple):
    """One try of a node, as the world sees it. `ended` says that it was not cut short."""

    time: float
    name: str
    seen: Any
    ended: bool
    key: Any


class Calling:
    def __init__(self, reference: "Reference") -> None:
        self.reference, self.time, self.saw = reference, reference.time, reference.saw
        self.undone, self.cleaned = Counter[Address](), Counter[Address]()
        """How often a step was undone, or a Try with a `finally_` begun. Either makes new work."""
        self._done: set[Any] = set()
        self._timed_out: set[Any] = set()
        self._cut_off: set[Any] = set()

    async def node(self, strand: Strand, node: f.Node) -> str:
        fault = strand.caught or strand.handling
        seen = script.sight(strand.state, fault.type if fault and node.error else None)
        if (act := await self.tries(node, seen, strand.here, strand.line, fault)) is None:
            return "done"
        strand.state = dict(strand.state)
        script.change(node, act, strand.state)
        return act.outcome

    async def tries(
        self, node: f.Node, seen: Any, address: Address, line: Line, handling: Fault | None = None
    ) -> script.Act | None:
        """None if it was taken as done."""
        ways = [address[:length] for length in range(len(address) + 1)]
        work = address, tuple(self.undone[way] for way in ways)
        key = work, tuple(self.cleaned[way] for way in ways)
        place = tuple(each[0] if isinstance(each, tuple) else each for each in address)
        tries = 0
        while True:
            line.check()
            if node.once:
                if not await self._may_run(node, line, work, place):
                    self._done.add(work)
                    return None
                self._cut_off.add(place)
            act = await self._call(node, seen, key, line)
            self._cut_off.discard(place)
            if act.outcome not in ("hang", "raise"):
                self.reference.expected.counted += node.counts is not None
                self._done.add(work)
                return act
            if act.outcome == "raise":
                fault = handling if node.error == "raises" else Fault("ValueError", act.token)
            elif node.once:
                self._timed_out.add(place)
                continue
            else:
                fault = Fault("TimeoutError")
            if not self.retries(node.retry, tries := tries + 1, fault, line):
                raise fault
            self.saw("node retry")
            await self.back_off(node.retry, tries, line)

    async def _call(self, node: f.Node, seen: Any, key: Any, line: Line) -> script.Act:
        calls, act = (
            self.reference.expected.calls,
            self.reference.script.act(node, seen, self.time.now),
        )
        self.saw("node timeout" if act.outcome == "hang" else f"{node.style} node")
        if node.counts:
            self.saw("key-value store")
        at, call = len(calls), Call(self.time.now, node.name, seen, False, key)
        if node.style != "bare":
            calls.append(call)
        await self.time.pause(line, self.time.now + act.seconds)
        if node.style != "bare" and act.outcome != "hang":
            calls[at] = call._replace(ended=True)
        return act

    async def _may_run(self, node: f.Node, line: Line, work: Any, place: Any) -> bool:
        """Ask, if it may have had its effect. A call that was cut off is run again at once."""
        decision = "again"
        self.saw("once")
        if place not in self._cut_off and (work in self._done or place in self._timed_out):
            self.saw("once, asking")
            delay, decision = self.reference.script.decision(node, self.time.now)
            await self.time.pause(line, self.time.now + delay)
        self._done.discard(work)
        self._timed_out.discard(place)
        return decision == "again"

    def retries(self, retry: f.Retry | None, tries: int, fault: Fault, line: Line) -> bool:
        return retry is not None and tries < retry.tries and not fault.final and not line.stopped

    async def back_off(self, retry: f.Retry, tries: int, line: Line) -> None:
        factor = {"constant": 1, "linear": tries, "exponential": 2 ** (tries - 1)}[retry.backoff]
        await self.time.pause(line, self.time.now + retry.delay * factor)
