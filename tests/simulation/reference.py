"""What a scenario must come to, by the design and the docs. It knows nothing of crashes."""

import itertools
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from simulation import flows as f
from simulation import junctions, members, scattering, script
from simulation.calling import Call, Calling
from simulation.strands import Cell, Exit, Strand
from simulation.timeline import Fault, Line, Stop, Timeline, TooLong
from simulation.undoing import Undoing

MOST_STEPS = 300
NEVER = float("inf")
_AGAIN = "(again)"


class Ending(NamedTuple):
    """How an attempt ended. `errors` is a failure and its causes, as (type, token)."""

    time: float | None
    status: str
    outcome: str | None
    errors: list[tuple[str, str]]
    state: Any
    failed_undos: int


@dataclass
class Expected:
    calls: list[Call] = field(default_factory=list)
    endings: list[Ending] = field(default_factory=list)
    counted: int = 0
    """What the key-value store comes to hold."""
    parts: int = 0
    """About how many calls the members of loose scatters make."""
    features: set[str] = field(default_factory=set)
    sure_until: float = NEVER
    doubt: str | None = None
    """Why the result depends, from then on, on more than the reference knows."""


def predict(scenario: f.Scenario, outage: tuple[float, float] | None = None) -> Expected:
    reference = Reference(scenario, outage)
    reference.time.spawn(reference.attempts())
    reference.time.run()
    expected = reference.expected
    if reference.live:
        expected.endings.append(reference.ending(None, "parked"))
    expected.sure_until, expected.doubt = reference.time.doubt or (NEVER, None)
    return expected


class Reference:
    def __init__(self, scenario: f.Scenario, outage: tuple[float, float] | None) -> None:
        self.scenario, self.script, self.time = scenario, script.Script(scenario), Timeline(outage)
        self.expected = Expected()
        self.saw = self.expected.features.add
        self.calling, self.undoing = Calling(self), Undoing(self)
        self.undoes = any(step.undo for step in scenario.steps())
        self.root = Strand(None, scenario.flow.body, Cell(script.fresh(scenario.items)), ())
        self.attempt = 0
        self.live = self.cancelled = False
        self._fuel, self._cancels = itertools.count(), list(scenario.cancels)

    # The run

    async def attempts(self) -> None:
        time, scenario, top = self.time, self.scenario, Line(None, 0.0)
        for when in scenario.cancels:
            time.at(when, None, self.cancel)
        while True:
            self.attempt += 1
            self.live, self.cancelled = True, False
            self.line = line = Line(top, time.now)
            if time.now in self._cancels:
                time.unsure("a tie")
            timer = time.limit(line, time.now + (scenario.timeout or NEVER))
            outcome = fault = None
            try:
                outcome = await self.flow(self.root, scenario.flow, line)
            except Fault as raised:
                fault = raised
            except Stop:
                fault = Fault("TimeoutError") if line.expired else None
            timer.action, self.live = None, False
            if outcome is None:
                status = "cancelled" if self.cancelled else "failed"
                status = "timed_out" if line.expired else status
            else:
                status = "failed" if outcome == "bad" else "completed"
                fault = Fault("FailedEnd") if outcome == "bad" else None
            self.expected.endings.append(self.ending(time.now, status, outcome, fault))
            self.saw(f"run {status}")
            if outcome == "early" and (sequel := scenario.sequel):
                self.saw("hand-off")
                await self.walk(Strand(None, sequel.body, Cell(self.root.state), ("sequel",)), top)
            if status == "completed" or self.attempt == scenario.attempts:
                return
            await time.pause(top, time.now + self.script.pause(self.attempt))
            self.saw(f"new attempt, {status}")

    def ending(
        self, time: float | None, status: str, outcome: str | None = None, fault: Any = None
    ) -> Ending:
        errors, state = fault.chain() if fault else [], script.sight(self.root.state)
        return Ending(time, status, outcome, errors, state, len(self.undoing.failed))

    def cancel(self) -> None:
        self._cancels.append(self.time.now)  # an outage may have put it off
        if self.live:
            self.time.contest([self.line])
            self.cancelled = True
            self.time.stop(self.line)

    async def flow(self, strand: Strand, flow: f.Flow, line: Line) -> str:
        """Returns the name of its end."""

        async def phase(name: str, body: f.Body, fault: Fault | None = None) -> None:
            phase = Strand(strand, body, strand.cell, (*strand.address, name, self.attempt))
            phase.is_sealed, phase.handling, before = True, fault, strand.state
            if body:
                self.saw(name)
                await self.walk(phase, self.below(line, shielded=name == "post"))
            matters = name == "pre" or self.attempt < self.scenario.attempts
            if matters and strand.state != before and (strand.memo or strand.back):
                self.time.unsure("a phase that writes between attempts")

        try:
            try:
                await phase("pre", flow.pre)
            except Stop:
                if not strand.todo or isinstance(strand.todo[0], f.Jump):
                    raise
            if strand is self.root:
                await self.undoing.amend(line)
            exit = await self.undoing.scope(strand, line, self.walk, is_flow=True)
        except (Fault, Stop) as error:
            fault = error if isinstance(error, Fault) else None
            try:
                await phase("post", flow.post, fault)
            except Fault as own:
                raise own.after(fault) from None
            raise
        await phase("post", flow.post)
        return "bad" if strand.doomed else exit.name if exit else "done"

    def below(self, line: Line, *, shielded: bool = False) -> Line:
        return Line(line, self.time.now, shielded=shielded)

    # Bodies

    async def walk(self, strand: Strand, line: Line) -> Exit:
        strand.line = line
        while strand.todo:
            if next(self._fuel) > MOST_STEPS:
                raise TooLong
            step = strand.todo[0]
            if isinstance(step, f.Jump):
                self.saw(step.kind if step.name != "bad" else "failed end")
                if strand.take(step):
                    continue
                return step
            if not strand.memo:
                line.check()
                strand.begin(step)
            try:
                port = await self.step(strand, step)
            except Fault as fault:
                if "failed" not in step.routes or line.stopped or "heir" in strand.memo:
                    raise
                self.saw("failed port")
                strand.follow(step, "failed")
                strand.caught = fault
                continue
            if port is _AGAIN:
                continue
            if "heir" not in strand.memo:
                self.undoing.owe(strand, step)
            if isinstance(port, str):
                strand.follow(step, port)
            else:  # its body jumped, or it has walked the rest of ours
                strand.follow(step, "")
                strand.todo = [port] if port else []
        return None

    async def step(self, strand: Strand, step: f.Step) -> str | Exit:
        match step:
            case f.Node():
                return await self.calling.node(strand, step)
            case f.Sleep():
                self.saw("sleep")
                seconds = 0.0 if step.member else step.seconds
                until = strand.memo.setdefault("until", self.time.now + seconds)
                await self.time.pause(strand.line, until)
                return "done"
            case f.Wait():
                return await self.wait(strand, step)
            case f.Loop():
                return await self.loop(strand, step)
            case f.Try():
                return await self.try_(strand, step)
            case f.Embed():
                return await self.embed(strand, step)
            case f.Scatter(loose=True):
                return await members.scatter(self, strand, step)
            case f.Scatter():
                return await scattering.scatter(self, strand, step)
            case f.Split():
                return await junctions.split(self, strand, step)
            case f.Wired():
                return await junctions.wired(self, strand, step)
        raise TypeError(step)

    async def limited(self, strand: Strand, line: Line, deadline: float) -> Exit:
        timer = self.time.limit(line, deadline)
        try:
            return await self.walk(strand, line)
        except Stop:
            if line.expired and not line.parent.stopped:
                self.saw("deadline")
                raise Fault("TimeoutError") from None
            raise
        finally:
            timer.action = None

    # Steps

    async def wait(self, strand: Strand, wait: f.Wait) -> str:
        time = self.time
        delay, value = self.script.answer(wait, strand.state["n"], time.now)
        answered = time.possible(time.now + (0.0 if wait.member else delay or NEVER))
        deadline = time.now + (wait.timeout or NEVER)
        if answered == deadline < NEVER:
            time.unsure("a tie")
        await time.pause(strand.line, min(answered, deadline))
        if answered < deadline:
            self.saw("answer")
            strand.write(answer=value)
            return "done"
        self.saw("wait timeout")
        if "timeout" not in wait.routes:
            raise Fault("TimeoutError")
        return "timeout"

    async def loop(self, strand: Strand, loop: f.Loop) -> str | Exit:
        self.saw("loop")
        memo, items = strand.memo, strand.state["items"]
        for index in range(memo.get("index", 0), len(items) if loop.over else 2):
            memo["index"] = index
            if index not in memo:
                strand.line.check()
                if loop.over:
                    strand.write(item=items[index])
                if loop.skips and script.is_skipped(strand.state):
                    continue
            body = strand.child(index, loop.body)
            exit = await self.walk(body, self.below(strand.line))
            strand.doomed |= body.doomed
            if exit and exit.kind != "continue":
                return "done" if exit.kind == "break" else exit
            if not loop.over and script.is_finished(strand.state):
                return "done"
        if loop.over:
            return "done"
        memo["index"] = 2
        if "exhausted" not in loop.routes:
            raise Fault("LoopExhausted")
        return "exhausted"

    async def try_(self, strand: Strand, step: f.Try) -> str | Exit:
        memo, line = strand.memo, strand.line
        entry = memo.setdefault("entry", strand.state)
        if memo.get("cleaned up"):
            self.saw("new attempt enters a Try anew")
            strand.state, strand.memo = entry, {}
            return _AGAIN
        if not step.finally_:
            return await self.recovering(strand, step) or "done"
        error = None
        if "exit" not in memo:
            self.calling.cleaned[strand.here] += 1
            try:
                memo["exit"] = await self.recovering(strand, step) or "done"
            except (Fault, Stop) as raised:
                error, memo["cleaned up"] = raised, True
        self.saw(f"finally after {type(error).__name__ if error else 'success'}".lower())
        cleanup = strand.child("finally", step.finally_)
        cleanup.is_sealed = True
        cleanup.handling = fault = error if isinstance(error, Fault) else None
        try:
            await self.walk(cleanup, self.below(line, shielded=True))
        except Fault as own:
            raise own.after(fault) from None
        if error:
            raise error
        return memo["exit"]

    async def recovering(self, strand: Strand, step: f.Try) -> Exit:
        memo, line = strand.memo, strand.line
        if memo.pop("passed on", False):
            del memo["catch"], memo["fault"]
        if "fault" not in memo:
            try:
                return await self.trying(strand, step)
            except Fault as fault:
                escapes = fault.escapes is memo.get("body", step)
                if line.stopped or escapes or not (step.catch or step.fallback):
                    raise
                memo["fault"] = fault
        self.saw("fallback" if step.fallback else "catch")
        if step.fallback:
            strand.write(tag=step.name)
            return None
        catch = strand.child("catch", step.catch)
        catch.handling = memo["fault"]
        try:
            exit = await self.walk(catch, self.below(line))
        except Fault as own:
            memo["passed on"] = own is catch.handling
            raise own.after(catch.handling) from None
        strand.doomed |= catch.doomed
        return exit

    async def trying(self, strand: Strand, step: f.Try) -> Exit:
        for tries in itertools.count(1):
            body, line = strand.child("body", step.body), self.below(strand.line)
            work = partial(self.limited, deadline=self.time.now + (step.timeout or NEVER))
            try:
                exit = await self.undoing.scope(body, line, work, is_flow=False)
            except Fault as fault:
                again = self.calling.retries(step.retry, tries, fault, strand.line)
                if not again or self.undoing.has_failed_in(body):
                    raise
            else:
                strand.doomed |= body.doomed
                return exit
            self.saw("Try retry")
            del strand.memo["body"]
            strand.state = strand.memo["entry"]
            await self.calling.back_off(step.retry, tries, strand.line)
        raise AssertionError

    async def embed(self, strand: Strand, step: f.Embed) -> str:
        self.saw("mapped flow" if step.mapped else "embedded flow")
        state = strand.state
        start = script.inner(state) if step.mapped else state
        child = strand.child("flow", step.flow.body, start)
        child.is_isolated = step.mapped
        end = await self.flow(child, step.flow, self.below(strand.line))
        if end == "bad" and end not in step.routes:
            raise Fault("FailedEnd")
        if step.mapped:
            strand.write(answer=child.state["n"], out=child.state["log"])
        else:
            strand.state = child.state
        return end
