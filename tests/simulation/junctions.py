"""The reference's splits and gathers: nested ones, and graphs that are wired by hand."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from simulation import flows as f
from simulation.merging import Stretch, merge
from simulation.strands import Exit, Strand
from simulation.timeline import Fault, Line, Stop, Team

if TYPE_CHECKING:
    from simulation.reference import Reference


@dataclass(eq=False)
class Branch(Stretch):
    strand: Strand
    result: Any = "open"
    """Then None if it has arrived, the jump that it left by, or its failure."""

    @property
    def failed(self) -> bool:
        return isinstance(self.result, Fault)


async def split(reference: "Reference", strand: Strand, step: f.Split) -> str | Exit:
    strand.memo.setdefault("round", _Round(strand, step))
    return await strand.memo["round"].play(reference)


class _Round:
    def __init__(self, strand: Strand, step: f.Split) -> None:
        self.strand, self.step, self.base = strand, step, strand.state
        self.branches: dict[str, Branch] = {}
        self.quorum = {"all": None, "first": None, "any": 1}.get(step.join, step.join)
        self.decided = False
        self.error: Fault | None = None
        self.losers: set[str] = set()

    async def play(self, reference: "Reference") -> str | Exit:
        self.reference, self.time, self.line = reference, reference.time, self.strand.line
        step = self.step
        reference.saw(f"join {step.join if isinstance(step.join, str) else 'quorum'}")
        self.team, self.lines = Team(self.time), {}
        self.live: set[str] = set()
        self.deadline = self.time.now + (step.timeout or float("inf"))
        self.trouble: Fault | None = None
        """A failure in a branch's clean-up, after the split was stopped."""
        if self.error and "failed" not in step.routes:  # it was not handled, so it is tried anew
            self.decided, self.error, self.losers = False, None, set()
        for name, branch in self.branches.items():
            tolerated = self.decided or (step.on_error, step.join) == ("continue", "all")
            if branch.failed and not tolerated:
                branch.result = "open"
            if branch.result == "open" and not (name in self.losers and self.cancels):
                self.launch(name)
        self.consider(None)
        while self.team.size and (not self.decided or self.cancels):
            self.consider((await self.team.next())[0])
        if self.line.stopped and "heir" not in self.strand.memo:
            await self.drain()
            raise self.trouble or Stop
        return await self.gather()

    @property
    def cancels(self) -> bool:
        return self.step.losers == "cancel" or self.error is not None

    def launch(self, name: str) -> None:
        self.lines[name] = line = self.reference.below(self.line)
        self.live.add(name)
        self.team.add(name, self.follow(name, line))

    async def follow(self, name: str, line: Line) -> None:
        branch = self.branches[name]
        try:
            branch.result = await self.reference.limited(branch.strand, line, self.deadline)
        except Fault as fault:
            if self.line.stopped:
                self.trouble = self.trouble or fault
            else:
                branch.result = fault
        else:
            branch.end = branch.strand.state
            self.strand.doomed |= branch.strand.doomed and name not in self.losers
        finally:
            self.live.remove(name)

    async def drain(self) -> None:
        while self.team.size:
            await self.team.next()

    def counted(self) -> dict[str, Branch]:
        names = [name for name in self.step.branches if name in self.branches]
        return {name: self.branches[name] for name in names if name not in self.losers}

    def consider(self, latest: str | None) -> None:
        """Decide the gather if it can be, and otherwise start the branches that can start."""
        step, branches = self.step, self.branches
        if self.decided or self.line.stopped:
            return
        won = [name for name in branches if branches[name].result is None]
        faults = [each.result for each in branches.values() if each.failed]
        hopeless = {name for name in branches if branches[name].result not in (None, "open")}
        for _ in step.branches:
            hopeless |= {name for name, needs in step.needs.items() if hopeless & set(needs)}
        if self.quorum:
            if settled := len(step.branches) - len(hopeless) < self.quorum:
                self.error = Fault("QuorumNotMet")
            settled |= len(won) >= self.quorum
        else:
            self.error = faults[0] if faults and step.on_error == "fail" else None
            settled = bool(self.error or (step.join == "first" and (won or faults)))
        for rank, (name, body) in enumerate(step.branches.items()):
            needs = step.needs.get(name, [])
            if not settled and name not in branches and set(needs) <= set(won):
                parents = [branches[each] for each in needs]
                try:
                    start = merge(self.base, parents, step.rule)
                except Fault as conflict:
                    self.error, settled = conflict, True
                    if len(step.needs) > 1:
                        self.time.unsure("a conflict that keeps other branches from starting")
                    break
                if needs:
                    self.reference.saw("needs")
                branches[name] = Branch(
                    (rank,), parents, start, self.strand.child(name, body, start)
                )
                self.launch(name)
        if settled:
            self.time.contest(line for name, line in self.lines.items() if name != latest)
            if latest is None and step.join != "all":
                self.time.unsure("a race that is decided by an earlier attempt's branches")
            self.losers = set(self.live)
            for name in self.losers:
                self.reference.saw(f"losers {'cancelled' if self.cancels else 'finish'}")
                if self.cancels:
                    self.time.stop(self.lines[name])
        self.decided = settled or not self.live

    async def gather(self) -> str | Exit:
        strand, step, branches = self.strand, self.step, list(self.counted().values())
        winners = [each for each in branches if each.result is None]
        arrivals = [each for each in branches if each.result is None or each.failed]
        leavers = [each for each in branches if isinstance(each.result, f.Jump)]
        jumpers = [each for each in leavers if each.result.kind != "end"]
        doomed = any(each.result.name == "bad" for each in leavers)
        if not arrivals and not self.error:
            strand.state = merge(self.base, jumpers or leavers, step.rule)
            strand.doomed |= doomed
            return min(leavers, key=_precedence).result
        fault, state = self.error, self.base
        try:
            state = state if fault else merge(self.base, winners, step.rule)
        except Fault as conflict:
            self.reference.saw("merge conflict")
            fault = conflict
        if fault and "failed" not in step.routes:
            if self.team.size:
                self.time.unsure("a conflict while losers finish")
            await self.drain()
            raise fault
        # Where a new attempt may go back, a split that can leave a branch behind holds
        # the rest of its body, whether or not it did.
        untidy = step.leaves_branches and self.reference.undoes
        if not (self.team.size or jumpers or "heir" in strand.memo or untidy):
            strand.state = state
            strand.doomed |= doomed
            if fault:
                raise fault
            return "done"
        rank = min(each.rank for each in arrivals or leavers)
        exit = await self.go_on(Stretch(rank, [] if fault else winners, state), fault, jumpers)
        strand.doomed |= doomed
        return exit

    async def go_on(self, rest: Stretch, fault: Fault | None, jumpers: list[Branch]) -> Exit:
        """Walk the rest of the body, while losers finish or a `Break` waits to take effect."""
        strand, step = self.strand, self.step
        if jumpers:
            self.reference.saw("jump from a branch")
        if (heir := strand.memo.get("heir")) is None:
            strand.memo["heir"] = heir = strand.successor(rest.start)
            if not fault:
                heir.begin(step)
                self.reference.undoing.owe(heir, step)
            heir.follow(step, "failed" if fault else "done")
            heir.caught = fault
        line = self.reference.below(self.line)
        try:
            exit = await self.reference.walk(heir, line)
        except (Fault, Stop) as error:
            if isinstance(error, Fault) and not self.line.stopped:
                self.time.contest(self.lines[name] for name in self.live)
                for name in self.live:
                    self.time.stop(self.lines[name])
            await self.drain()
            raise (self.trouble if isinstance(error, Stop) and self.trouble else error) from None
        await self.drain()
        if self.line.stopped:
            raise self.trouble or Stop
        rest.end = heir.state
        strand.state = merge(self.base, [rest, *jumpers], step.rule)
        strand.doomed |= heir.doomed or bool(exit and exit.name == "bad")
        ways = [exit, *(each.result for each in jumpers)]
        return min(ways, key=lambda way: _WAYS.index(way and way.kind))


_WAYS = ("break", "goto", "continue", None, "end")


def _precedence(branch: Branch) -> Any:
    return _WAYS.index(branch.result.kind), branch.rank


async def wired(reference: "Reference", strand: Strand, graph: f.Wired) -> str:
    """A vertex starts once nothing that is under way can lead to it, if anything has."""
    reference.saw("wired graph")
    time, memo, team = reference.time, strand.memo, Team(reference.time)
    vertices = {vertex.name: vertex for vertex in graph.vertices}
    base = memo.setdefault("base", strand.state)
    arrivals = memo.setdefault("arrivals", {name: [] for name in vertices})
    branches: dict[str, Branch] = memo.setdefault("branches", {})
    lines: dict[str, Line] = {}

    def onward(name: str) -> list[str]:
        vertex, branch = vertices[name], branches.get(name)
        return [branch.strand.port] if vertex.chooses and branch else vertex.targets

    def is_over(name: str) -> bool:
        if name in branches:
            return branches[name].result != "open"
        return not arrivals[name] and all(map(is_over, graph.sources(name)))

    def is_alone(name: str) -> bool:
        sources = graph.sources(name)
        if len(sources) == 1 and branches[sources[0]].strand.cell is strand.cell:
            return len(onward(sources[0])) == 1
        begun = [each for each in vertices if each in branches or arrivals[each]]
        return len(sources) > 1 and all(map(is_over, set(begun) - {name}))

    def start() -> None:
        for name, vertex in vertices.items():
            if name not in branches and name in graph.entries:
                rank, parents = (graph.entries.index(name),), []
            elif name not in branches and arrivals[name] and not strand.line.stopped:
                if vertex.join != "all":
                    time.unsure("a race in a wired graph")
                if not all(map(is_over, graph.sources(name))):
                    continue
                rank, parents = min(each.rank for each in arrivals[name]), arrivals[name]
            elif name not in branches:
                continue
            if name not in branches:
                state = merge(base, parents, "last")
                branches[name] = Branch(
                    rank, parents, state, strand.child(name, vertex.body, state)
                )
                if is_alone(name):  # it works on the flow's own state, where a failure shows it
                    strand.state, branches[name].strand.cell = state, strand.cell
            if branches[name].result == "open" and name not in lines:
                lines[name] = reference.below(strand.line)
                team.add(name, reference.walk(branches[name].strand, lines[name]))

    fault = None
    start()
    while team.size:
        name, result = await team.next()
        branch = branches[name]
        if isinstance(result, Fault):
            races = any(vertex.join != "all" for vertex in graph.vertices)
            if (races or graph.on_error == "continue") and vertices[name].targets:
                time.unsure("a tolerated failure in a wired graph")
            fault = fault or result
            time.contest(line for other, line in lines.items() if other != name)
            for line in lines.values():
                time.stop(line)
        elif result is None:
            branch.result, branch.end = None, branch.strand.state
            for at, target in enumerate(targets := onward(name)):
                edge = Stretch((*branch.rank, *[at] * (len(targets) > 1)), [branch], branch.end)
                edge.end = edge.start
                arrivals[target].append(edge)
            if not fault:
                start()
    last = branches.get(graph.vertices[-1].name)
    if fault or not last or last.result == "open":
        raise fault or Stop
    strand.state = last.end
    return "done"
