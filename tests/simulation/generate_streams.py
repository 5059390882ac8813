"""Random scenarios whose scatters have sources, batches, sinks and deadlines."""

from dataclasses import replace

from simulation import flows as f
from simulation.generate import Generator, Place


class Streams(Generator):
    is_wiring = False

    def __init__(self, seed: int, variant: int) -> None:
        super().__init__(seed, variant)
        self.containers += [self.scatter] * 2
        self.failing = max(self.failing, self.pick(0.0, 0.25, 0.4))
        self.loosening = (0.0, 0.8, 0.8, 0.8)[seed // 2 % 4]

    def scenario(self) -> f.Scenario:
        scenario = super().scenario()
        if self.chance(0.8):
            scenario.eager, scenario.snapshots = self.pick(1, 2, 3), self.pick(5, 8, 20)
        if self.chance(0.3):
            scenario.cancels, scenario.attempts = (self.seconds(5),), 3
        return scenario

    def scatter(self, place: Place) -> f.Scatter:
        # Members of members are told apart by what their sources give.
        if self.chance(0.3 if place.loose else self.loosening):
            return self.loose(place)
        scatter = super().scatter(place)
        if isinstance(scatter.body, f.Node):
            scatter.body.batch = None
        self.gathers(scatter)
        if self.chance(0.7):
            scatter.sources = (self.source(3, slow=False),)
        if self.chance(0.15 if scatter.sources else 0.6):
            scatter.deadline = self.seconds(4)
        if place.loose:
            scatter.deadline = None
            self.enlist(scatter, place.loose)
        return scatter

    def gathers(self, scatter: f.Scatter) -> None:
        scatter.gather, scatter.sinks = self.pick("plain", "reduce", "map"), self.chance(0.6)
        if scatter.sinks and self.chance(0.15):
            scatter.jams = self.pick("write", "save", "finish")

    def source(self, count: int, *, slow: bool) -> f.Source:
        return f.Source(
            self.pick("sync", "async"), self.pick(None, "leads", "names", "each", "some"), count,
            bad=(self.random.randint(0, count),) if self.chance(0.2) else (),
            raises=self.random.randint(0, count) if self.chance(0.1) else None, slow=slow,
        )  # fmt: skip

    def loose(self, place: Place) -> f.Scatter:
        scatter = f.Scatter(
            self.name("scatter"), None, self.pick(1, 2, 2, 16),
            self.pick("fail", "continue", "continue"), loose=True,
            brisk=place.loose.brisk if place.loose else self.chance(0.35),
        )  # fmt: skip
        self.gathers(scatter)
        count = self.pick(0, 1, 1, 1, 2) or int(place.loose is not None)
        sizes = (1, 2) if place.loose else (0, 3, 4) if count > 1 else (1, 5, 7, 9)
        scatter.sources = tuple(
            self.source(self.pick(*sizes), slow=not scatter.brisk and self.chance(0.5))
            for _ in range(count)
        )
        if not count or self.chance(0.8):
            scatter.batch = f.Batch(
                self.pick(1, 2, 3, 3, 4, 8), self.pick(None, None, "function", "text"),
                idle=self.seconds(2) if self.chance(0.4) else None,
                held=self.pick(None, None, 2, 4),
            )  # fmt: skip
        inner = replace(place, loose=scatter, depth=self.pick(0, 0, 1, min(place.depth, 2)))
        if place.loose:
            inner = replace(inner, depth=0)
        if self.chance(0.25):
            scatter.body = function = self.node(inner)
            function.batch = scatter.batch and self.pick("raises", "returns")
            scatter.retry, scatter.timeout = function.retry, function.timeout
        else:
            scatter.body = self.flow(inner)
            scatter.retry = self.retry(0.1)
            is_flat = not (
                inner.depth or scatter.retry or isinstance(scatter.body.body[0], f.Wired)
            )
            if count:
                scatter.shape = self.pick("number", "state", *["row"] * 2 * is_flat)
        if not (scatter.brisk or place.loose) and self.chance(0.15):
            scatter.deadline = self.seconds(8)
        self.enlist(scatter, scatter)
        if scatter.on_error == "continue" and self.chance(0.5):
            scatter.routes[self.pick("partial", "all_error", "empty")] = [self.plain(place)]
        return scatter

    def enlist(self, scatter: f.Scatter, loose: f.Scatter) -> None:
        """Take from its body what would make a member's result depend on time, or on a crash."""
        for step in [scatter, *f.walk(scatter.bodies())]:
            if isinstance(step, f.Node):
                step.member, step.once, step.brisk = True, False, loose.brisk
                step.style = "sync" if step.style == "bare" else step.style
                step.fails *= "refund" not in step.writes
            elif isinstance(step, f.Wait | f.Sleep):
                step.member = True
                if isinstance(step, f.Wait):
                    step.timeout = None
                    step.routes.pop("timeout", None)
            if loose.brisk and getattr(step, "timeout", None):
                step.timeout = None
            if loose.brisk and getattr(step, "retry", None):
                step.retry = replace(step.retry, delay=0.0)

    def flow(self, place: Place) -> f.Flow:
        flow = super().flow(place)
        if place.loose:
            for node in (*flow.pre, *flow.post):
                node.writes = ()
            if self.chance(0.7):  # with either, members do not travel in groups
                flow.pre, flow.post = [], []
        return flow

    def step(self, place: Place) -> f.Step:
        if place.loose and self.chance(0.85):
            place = replace(place, undoable=False)
        if place.loose and not place.shielded and not place.in_branch and self.chance(0.2):
            routes = {"left": [self.leaf(place)], "right": [self.node(place)] * self.chance(0.5)}
            return replace(self.node(place), ports=tuple(routes), routes=routes)
        return super().step(place)

    def leaf(self, place: Place) -> f.Step:
        if place.loose and place.loose.brisk:
            return self.node(place)
        if place.loose and self.chance(0.25):  # only some members park, and the others go ahead
            routes = {"left": [f.Wait(self.name("ask"), None)], "right": []}
            if not place.in_branch and not self.is_wiring:
                return replace(self.plain(place), ports=tuple(routes), routes=routes)
        return super().leaf(place)

    def wired(self, place: Place) -> f.Flow:
        self.is_wiring = True
        flow, self.is_wiring = super().wired(place), False
        return flow

    def plain(self, place: Place, kind: str = "say") -> f.Node:
        node = super().plain(place, kind)
        if place.loose and kind != "see" and self.chance(0.6):
            node.batch = self.pick("raises", "returns")
        return node

    def node(self, place: Place) -> f.Node:
        node = super().node(place)
        if place.loose:
            node.style = "sync" if node.timeout is None and self.chance(0.25) else node.style
            node.retry = node.retry or self.retry(0.15)
            node.fails = node.fails or self.pick(0.0, 0.4)
        return node

    def try_(self, place: Place) -> f.Try:
        step = super().try_(place)
        for node in step.catch:
            if getattr(node, "error", None):
                node.batch = None
        return step
