"""Random scenarios."""

import itertools
import random
from dataclasses import dataclass, replace

from simulation import flows as f
from simulation.script import TICK


@dataclass(frozen=True)
class Place:
    """What may stand here."""

    depth: int
    jumps: tuple[tuple[str, str], ...] = ()
    in_branch: bool = False
    shielded: bool = False
    undoable: bool = True
    undoing: bool = False
    loose: f.Scatter | None = None
    """The innermost loose scatter around it."""

    @property
    def cleanup(self) -> "Place":
        return Place(
            min(self.depth, 1), shielded=True, undoable=False, undoing=self.undoing,
            loose=self.loose,
        )  # fmt: skip


_ENDS = (("end", "early"), ("end", "bad"))


class Generator:
    """Each scenario leaves out some features, which lets the others meet more often."""

    def __init__(self, seed: int, variant: int) -> None:
        self.seed, self.random = seed, random.Random(f"{seed} {variant}")
        self.numbers = itertools.count()
        self.coarse = seed % 3 == 0
        kinds = [
            self.split,
            self.race,
            self.race,
            self.scatter,
            self.loop,
            self.try_,
            self.try_,
            self.embed,
        ]
        self.containers = self.random.sample(kinds, self.random.randint(2, len(kinds)))
        self.failing = self.pick(0.0, 0.1, 0.25, 0.4)
        self.parking = self.pick(0.0, 0.15, 0.3)
        self.jumping = self.pick(0.0, 0.15, 0.3)
        self.timing = self.pick(0.0, 0.15, 0.4)
        self.undoing = self.pick(0.0, 0.25, 0.5)
        self.asking = self.pick(0.0, 0.0, 0.25)
        self.counting = self.pick(0.0, 0.0, 0.5)

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def name(self, kind: str) -> str:
        return f"{kind}{next(self.numbers)}"

    def seconds(self, most: int) -> float:
        if self.coarse:
            return float(self.random.randint(1, most))
        return self.random.randint(1, int(most / TICK)) * TICK

    def timeout(self, most: int) -> float | None:
        return self.seconds(most) if self.chance(self.timing) else None

    def retry(self, share: float) -> f.Retry | None:
        backoff = self.pick("constant", "linear", "exponential")
        retry = f.Retry(self.pick(2, 2, 3, 4), backoff, self.seconds(2))
        return retry if self.chance(share) else None

    def scenario(self) -> f.Scenario:
        flow = self.flow(Place(self.pick(1, 2, 2, 3, 3)))
        sequel = None
        splits = [step for step in f.walk([flow.body]) if isinstance(step, f.Split)]
        in_branch = any("early" in f.ends(split.bodies()) for split in splits)
        if "early" in f.ends([flow.body]) and not in_branch and self.chance(0.7):
            sequel = f.Flow("sequel", [f.Node(self.name("say")) for _ in "12"])
        return f.Scenario(
            self.seed, flow, self.coarse, self.pick([], [1], [1, 2], [1, 2], [1, 2, 3], [1, 2, 3]),
            timeout=self.seconds(12) if self.chance(0.1) else None,
            cancels=tuple(sorted(self.seconds(10) for _ in range(self.pick(0, 0, 0, 1, 1, 2)))),
            attempts=self.pick(1, 2, 3), sequel=sequel, snapshots=self.pick(None, None, 5, 20),
        )  # fmt: skip

    def flow(self, place: Place) -> f.Flow:
        place = replace(place, jumps=_ENDS, in_branch=False, undoable=True)
        if self.chance(0.12):
            return self.wired(replace(place, undoable=False))
        flow = f.Flow(self.name("flow"), self.body(place, 3))
        # What a phase writes between attempts reaches half-done work in ways that the reference
        # does not follow, so most write nothing.
        writes = self.pick((), (), ("log", "n"))
        if self.chance(0.15):
            flow.pre = [replace(self.node(replace(place, undoable=False)), writes=writes)]
        if self.chance(0.2):
            flow.post = [replace(self.witness(place.cleanup), writes=writes)]
        return flow

    def body(self, place: Place, most: int = 2) -> f.Body:
        steps = []
        for _ in range(self.random.randint(1, most)):
            inner = place
            if steps and self.chance(self.jumping):
                inner = replace(place, jumps=(*place.jumps, ("goto", self.pick(*steps).name)))
            steps.append(self.step(inner))
            if inner.jumps and self.chance(self.jumping if inner is place else 0.7):
                steps.append(self.choice(inner))
        return steps

    def step(self, place: Place) -> f.Step:
        if place.depth and self.chance(0.35 + place.depth / 6):
            step = self.pick(*self.containers)(replace(place, depth=place.depth - 1))
        else:
            step = self.leaf(place)
        if self.chance(self.failing / 2) and not isinstance(step, f.Sleep):
            step.routes["failed"] = [self.witness(place)]
        if place.undoable and self.chance(self.undoing):
            step.undo = self.cleanup(replace(place, undoing=True))
        return step

    def leaf(self, place: Place) -> f.Step:
        if not self.chance(self.parking):
            return self.node(place)
        if self.chance(0.4):
            return f.Sleep(self.name("nap"), self.seconds(5))
        wait = f.Wait(self.name("ask"), self.seconds(4) if self.chance(0.5) else None)
        if wait.timeout and self.chance(0.6):
            wait.routes["timeout"] = [self.plain(place)]
        return wait

    def plain(self, place: Place, kind: str = "say") -> f.Node:
        writes = self.pick(*[("log", "n")] * 3, ("log", "n", "tag"))
        writes += ("refund",) * place.undoing
        return f.Node(self.name(kind), writes=writes, shielded=place.shielded)

    def witness(self, place: Place) -> f.Node:
        """The first node of a handler. Its keys count how often the handler ran."""
        return replace(self.plain(place, "see"), error="reads", fails=self.failing / 3)

    def node(self, place: Place) -> f.Node:
        node = self.plain(place)
        node.style = self.pick(*["async"] * (4 if self.coarse else 14), "sync", "bare")
        if node.style != "bare":
            node.once = self.chance(self.asking)
            node.counts = self.pick("add", "set") if self.chance(self.counting) else None
            if self.chance(self.failing):
                node.fails, node.retry = self.pick(0.4, 0.7), self.retry(0.4)
        if node.style == "async" and (timeout := self.timeout(2)):
            node.timeout, node.retry = timeout, self.retry(0.5)
        return node

    def choice(self, place: Place) -> f.Node:
        kind, name = place.jumps[-1] if self.chance(0.5) else self.pick(*place.jumps)
        jump = f.Jump(name or self.name(kind), kind)
        # A branch that can no longer reach its gather is not waited for. Wired graphs test that.
        before = [] if place.in_branch or self.chance(0.5) else [self.plain(place)]
        routes = {"stay": [], "jump": [*before, jump]}
        return replace(self.plain(place, "if"), ports=("stay", "jump"), routes=routes)

    def cleanup(self, place: Place) -> f.Body:
        place = place.cleanup
        return [self.witness(place), *(self.body(place, 1) if self.chance(0.3) else ())]

    def split(self, place: Place, *, racing: bool = False) -> f.Split:
        kinds = ("end",) if place.in_branch or racing else ("end", "break", "continue")
        jumps = tuple(jump for jump in place.jumps if jump[0] in kinds)
        inner = replace(place, jumps=jumps, in_branch=True)
        names = "abc"[: self.random.randint(2, 3)]
        order = self.random.sample(names, len(names))
        needs = {
            name: needed
            for at, name in enumerate(order)
            if (needed := [each for each in order[:at] if self.chance(0.25)])
        }
        return f.Split(
            self.name("split"), {name: self.body(inner) for name in names}, needs,
            on_error=self.pick("fail", "fail", "continue"), timeout=self.timeout(5),
            rule=self.pick("last", "last", "first", None),
        )  # fmt: skip

    def race(self, place: Place) -> f.Split:
        split = self.split(place, racing=True)
        split.join, split.losers = (
            self.pick("first", "any", 2),
            self.pick(*["cancel"] * 2, "finish"),
        )
        if self.chance(0.5):  # a loser that is slow to clean up keeps the race open over a crash
            name = self.pick(*split.branches)
            body = split.branches[name]
            split.branches[name] = [f.Try(self.name("try"), body, finally_=self.cleanup(place))]
        return split

    def scatter(self, place: Place) -> f.Scatter:
        scatter = f.Scatter(
            self.name("scatter"), self.node(place) if self.chance(0.4) else self.flow(place),
            self.pick(1, 2, 16), self.pick("fail", "continue"),
        )  # fmt: skip
        if isinstance(function := scatter.body, f.Node):
            function.once = False
            scatter.retry, scatter.timeout = function.retry, function.timeout
        else:
            scatter.retry, scatter.timeout = self.retry(0.2), self.timeout(5)
            if f.may_park(scatter.bodies()) and self.chance(0.8):
                scatter.concurrency = 16
        if scatter.on_error == "continue" and self.chance(0.5):
            scatter.routes[self.pick("partial", "all_error", "empty")] = [self.plain(place)]
        return scatter

    def loop(self, place: Place) -> f.Loop:
        jumps = (*place.jumps, ("break", ""), ("continue", ""))
        body = self.body(replace(place, jumps=jumps))
        loop = f.Loop(self.name("loop"), body, over=self.chance(0.6), skips=self.chance(0.2))
        if not loop.over and self.chance(0.8):
            loop.routes["exhausted"] = [self.plain(place)]
        return loop

    def try_(self, place: Place) -> f.Try:
        step = f.Try(self.name("try"), self.body(place, 3), self.retry(0.4), self.timeout(5))
        if self.chance(0.6):
            step.body.append(replace(self.plain(place), fails=0.5))
        if self.chance(0.35):
            step.catch = [self.witness(place), *(self.body(place, 1) if self.chance(0.4) else ())]
            if self.chance(0.25):
                step.catch.append(replace(self.plain(place), error="raises"))
        else:
            step.fallback = self.chance(0.3)
        if self.chance(0.5):
            step.finally_ = self.cleanup(place)
        return step

    def embed(self, place: Place) -> f.Embed:
        step = f.Embed(self.name("embed"), self.flow(place), mapped=self.chance(0.3))
        for end in sorted(f.ends([step.flow.body])):
            if end != "bad" or self.chance(0.5):
                step.routes[end] = [self.plain(place)] if self.chance(0.5) else []
        return step

    def wired(self, place: Place) -> f.Flow:
        names = [self.name("vertex") for _ in range(self.random.randint(4, 7))]
        vertices = []
        for at, name in enumerate(names):
            later = names[max(at + 1, 2) :]
            targets = self.random.sample(later, min(len(later), self.pick(1, 2, 2)))
            vertex = f.Vertex(name, [self.leaf(place)], targets)
            if len(targets) > 1 and self.chance(0.3):
                vertex.chooses = True
                vertex.body.append(replace(self.plain(place, "if"), ports=tuple(targets)))
            if self.chance(0.06):
                vertex.join = self.pick("first", "any")
            vertices.append(vertex)
        graph = f.Wired(self.name("graph"), vertices, [], self.pick("fail", "fail", "continue"))
        graph.entries = [name for name in names if not graph.sources(name)]
        body: f.Body = [graph]
        if self.chance(0.4):
            routes = {"stay": [], "jump": [f.Jump(graph.name, "goto")]}
            body.append(replace(self.plain(place, "if"), ports=("stay", "jump"), routes=routes))
        return f.Flow(self.name("flow"), body)
