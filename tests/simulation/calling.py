"""The reference's calls of user code: tries, back-off, keys, and `once`."""

from collections import Counter
from typing import TYPE_CHECKING, Any, NamedTuple

from simulation import flows as f
from simulation import script
from simulation.strands import Address, Strand
from simulation.timeline import Fault, Line, Stop

if TYPE_CHECKING:
    from simulation.reference import Reference


class Call(NamedTuple):
    """One try of a node, as the world sees it. `ended` says that it was not cut short."""

    time: float
    name: str
    seen: Any
    ended: bool
    key: Any


class Result(NamedTuple):
    """What a `once` node has committed."""

    address: Address
    port: str
    written: dict[str, Any]
    logged: list[str]


def _without_parts(address: Address, loops: Any) -> Address:
    """Without the attempts of phases, or the passes of these loops."""
    pairs = zip((None, *address), address, strict=False)
    return tuple(each for last, each in pairs if last not in ("pre", "post", *loops))


class Calling:
    def __init__(self, reference: "Reference") -> None:
        self.reference, self.time, self.saw = reference, reference.time, reference.saw
        self.undone, self.cleaned = Counter[Address](), Counter[Address]()
        """How often a step was undone, or a Try with a `finally_` begun. Either makes new work."""
        self._done: dict[Any, Result] = {}
        self._timed_out: set[Any] = set()
        self._cut_off: set[Any] = set()
        loops = (each for each in reference.scenario.steps() if isinstance(each, f.Loop))
        self._retry_loops = {loop.name for loop in loops if not loop.over}

    async def node(self, strand: Strand, node: f.Node) -> str:
        fault, before = strand.caught or strand.handling, strand.state
        seen = script.sight(before, fault.type if fault and node.error else None)
        act = await self.tries(node, seen, strand.here, strand.line, fault)
        port, strand.state = "done", dict(before)
        if isinstance(act, script.Act):
            script.change(node, act, strand.state)
            port = act.outcome
        elif act and act.address == strand.here and act.port == port:
            strand.write(**act.written, log=before["log"] + act.logged)
        if node.once:
            written = {k: new for k, new in strand.state.items() if new != before[k] and k != "log"}
            logged = strand.state["log"][len(before["log"]) :]
            self._done[self._occasion(strand.here)] = Result(strand.here, port, written, logged)
        return port

    def _occasion(self, address: Address) -> Any:
        undone = sum(self.undone[address[:length]] for length in range(len(address) + 1))
        return _without_parts(address, ()), undone

    async def tries(
        self, node: f.Node, seen: Any, address: Address, line: Line, handling: Fault | None = None
    ) -> script.Act | Result | None:
        """If it was taken as done, what it came to before, if anything."""
        ways = [address[:length] for length in range(len(address) + 1)]
        key = address, tuple((self.undone[way], self.cleaned[way]) for way in ways)
        names = tuple(each[0] if isinstance(each, tuple) else each for each in address)
        place, occasion = _without_parts(names, self._retry_loops), self._occasion(address)
        tries = 0
        while True:
            if node.once:
                doubted = place in self._timed_out or place in self._cut_off
                earlier = None if doubted else self._done.get(occasion)
                if not await self._may_run(node, line, occasion, place):
                    return earlier
            line.check()
            self._cut_off |= {place} if node.once else set()
            try:
                act = await self._call(node, seen, key, line)
            except Stop:
                if not (node.once and line.overdue):
                    raise
                self.saw("once, past an outer deadline")
                act = script.Act("", 0, "hang", 0)
            self._cut_off.discard(place)
            if act.outcome not in ("hang", "raise"):
                self.reference.expected.counted += node.counts is not None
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

    async def _may_run(self, node: f.Node, line: Line, occasion: Any, place: Any) -> bool:
        """Ask, if it may have had its effect. A call that was cut off is run again at once."""
        decision, doubted = "again", place in self._timed_out
        self.saw("once")
        if not (doubted and line.overdue):
            line.check()
        if place not in self._cut_off and (doubted or occasion in self._done):
            self.saw("once, asking")
            delay, decision = self.reference.script.decision(node, self.time.now)
            until = self.time.now + delay
            try:
                await self.time.pause(line, until)
            except Stop:
                if not (doubted and line.overdue):
                    raise
                outlasting = Line(line, self.time.now)
                outlasting.stopped = False
                await self.time.pause(outlasting, until)
        self._done.pop(occasion, None)
        self._timed_out.discard(place)
        return decision == "again"

    def retries(self, retry: f.Retry | None, tries: int, fault: Fault, line: Line) -> bool:
        return retry is not None and tries < retry.tries and not fault.final and not line.stopped

    async def back_off(self, retry: f.Retry, tries: int, line: Line) -> None:
        factor = {"constant": 1, "linear": tries, "exponential": 2 ** (tries - 1)}[retry.backoff]
        await self.time.pause(line, self.time.now + retry.delay * factor)
