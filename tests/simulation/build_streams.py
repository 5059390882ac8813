"""Real sources, sinks and members' nodes, and a step that audits what a scatter has gathered."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import anabranch as a
from simulation import flows as f
from simulation import lockstep, members, script
from simulation.world import World

_SCALARS = ("n", "item", "tag", "answer", "refund", "who")


@dataclass
class Tally:
    items: list[int]
    log: list[Any] = field(default_factory=list)
    n: int = 0
    item: int = 0
    tag: str = ""
    answer: int = 0
    refund: int = 0
    who: int = 0
    """The item of the loose scatter that it is in."""
    out: list[Any] = field(default_factory=list)
    errors: list[Any] = field(default_factory=list)
    roster: list[Any] = field(default_factory=list)
    crowd: list[int] = field(default_factory=script.CROWD.copy)


class Part(NamedTuple):
    """A "call" of a member's node, a source's "open", "yield" or "stored", or a sink's "write"."""

    kind: str
    name: str
    what: Any
    address: tuple[Any, ...]
    key: str
    attempt: int
    logged: int
    """How long the journal was."""
    crashes: int


def _note(ctx: a.Context, kind: str, name: str, what: Any) -> None:
    world: World = ctx.deps
    world.version += 1
    when = world.attempt, len(world.records), world.crashes
    world.parts.append(Part(kind, name, what, tuple(ctx.address), ctx.key, *when))


def _fields(state: Any) -> script.State:
    """A row has only scalars, so its log is one text."""
    if isinstance(state, Tally):
        return vars(state)
    return script.fresh([], **state | {"log": state["log"].split()})


def _who(item: Any) -> int:
    return item if isinstance(item, int) else _fields(item)["who"]


def _value(value: Any) -> Any:
    return value if isinstance(value, str) else _fields(value)["n"]


def _entry(result: a.Result) -> list[Any]:
    return [result.position, _who(result.item), _value(result.value)]


def _failure(error: dict[str, Any]) -> list[Any]:
    return [error["index"], _who(error["item"]), error["failure"]["type"]]


async def _sleep(seconds: float) -> None:
    loop = asyncio.get_running_loop()
    if seconds or loop.chance.random() < 0.5:
        done = loop.create_future()
        timer = loop.clock.call_at(
            loop.clock.now() + seconds, lambda: done.done() or done.set_result(None)
        )
        try:
            await done
        finally:
            timer.cancel()


def _block(seconds: float) -> None:
    loop = asyncio.get_running_loop()
    if seconds or loop.chance.random() < 0.3:
        lockstep.block(lambda resume: loop.clock.call_at(loop.clock.now() + seconds, resume))


# Gathers


class Roster(a.Strategy):
    def start(self, state: Tally) -> None:
        state.roster = []

    def fold(self, state: Tally, result: a.Result) -> None:
        state.roster.append(_entry(result))


class Shelf(a.Sink):
    """The world keeps what was written, saved or not, as a file may."""

    def __init__(self, label: str, jams: str | None = None) -> None:
        self.label, self.jams = label, jams

    def open(self, state: Any, ctx: a.Context, position: int | None) -> a.Writer:
        return _Shelving(ctx, self.label, self.jams, position or 0)


class _Shelving(a.Writer):
    def __init__(self, ctx: a.Context, label: str, jams: str | None, position: int) -> None:
        self.ctx, self.world, self.label, self.jams = ctx, ctx.deps, label, jams
        self.place = tuple(ctx.address[:-1]), ctx.address[-1].placement, label
        rows, self.saved, _ = self.world.shelves.get(self.place, ((), 0, False))
        if position > self.saved:
            self.world.complaints.append(f"sink: opened at {position}, with {self.saved} saved")
        self.rows, self.saved = rows[:position], position
        self._keep()

    def _keep(self, *, finished: bool = False) -> None:
        self.world.version += 1
        self.world.shelves[self.place] = self.rows, self.saved, finished

    def _jam(self, method: str) -> None:
        if method == self.jams and self.world.attempt == 1 and len(self.rows) > 1:
            raise OSError("it is full")

    def write(self, results: a.Results) -> None:
        if self.label == "bad":
            self.rows += tuple(map(_failure, results.values))
        else:
            self.rows += tuple(map(_entry, results))
            logs = [
                [each] if isinstance(each, str) else _fields(each)["log"] for each in results.values
            ]
            _note(self.ctx, "write", self.place[1], [token for log in logs for token in log])
        self._keep()
        self._jam("write")

    def save(self) -> int:
        self._jam("save")
        self.saved = len(self.rows)
        self._keep()
        return self.saved

    def finish(self) -> None:
        self._jam("finish")
        self._keep(finished=self.saved == len(self.rows))


def _with_value(values: list[Any], value: Any) -> list[Any]:
    return [*values, _value(value)]


class Streams:
    def __init__(self, scenario: f.Scenario) -> None:
        self.scenario, self.script = scenario, script.Script(scenario)
        scatters = [each for each in scenario.steps() if isinstance(each, f.Scatter)]
        self._loose = {each.body.name for each in scatters if each.loose}

    def options(self, step: f.Scatter) -> dict[str, Any]:
        """Where its items come from, how they are grouped, and where its results go."""
        is_audited = step.loose or step.sinks
        if isinstance(step.body, f.Node):
            is_path = step.gather == "plain" and not is_audited
            into = "out" if is_path else a.Reduce("out", _with_value, [])
        else:
            gathers = {"plain": a.Append("log", "n"), "map": a.Map({"log": "n"})}
            into = gathers.get(step.gather) or a.Reduce("log", _with_value)
        errors = [a.Reduce("errors", lambda all, one: [*all, one], []), Shelf("bad")]
        sources = {f"s{at}": self.source(step, at) for at in range(len(step.sources))}
        options = {
            "over": sources or ("crowd" if step.loose else "items"),
            "into": [into, Roster(), *[Shelf("good", step.jams)] * step.sinks]
            if is_audited
            else into,
            "errors": None if step.on_error == "fail" else errors if step.sinks else "errors",
        }
        if batch := step.batch:
            text = {"number": "{{ item % 3 }}", "state": "{{ item.who % 3 }}", "row": "kind"}
            keys = {"function": lambda item: script.kind(_who(item)), "text": text[step.shape]}
            options["batch"] = a.Batch(
                batch.size, key=keys.get(batch.key), idle=batch.idle, held=batch.held
            )
        return options

    # Sources

    def source(self, step: f.Scatter, number: int) -> Any:
        source, name = step.sources[number], f"{step.name}_{number}"

        def item(who: int) -> Any:
            if step.shape == "row":
                empty = script.fresh([], who=who)
                return {each: empty[each] for each in _SCALARS} | {
                    "log": "",
                    "kind": script.kind(who),
                }
            return Tally(self.scenario.items, who=who) if step.shape == "state" else who

        def read(state: Any, ctx: a.Context) -> Iterator[Any]:
            """Its items, and between them how long to pause."""
            supply = script.supplies(step, list(state.items), state.who)[number]
            is_first = ctx.deps.attempt == 1
            _note(ctx, "open", name, (start := ctx.cursor or 0, supply))
            for place in range(start, len(supply) + 1):
                yield self.script.lull(place) if source.slow else 0.0
                if (
                    is_first
                    and source.raises is not None
                    and place >= min(source.raises, len(supply))
                ):
                    raise OSError("it has gone")
                if place == len(supply):
                    return
                if source.cursor in ("leads", "names"):
                    ctx.cursor = place + (source.cursor == "leads")
                made = item(supply[place])
                if place in source.bad and (is_first or step.on_error == "continue"):
                    made = ValueError("a bad item")
                    made.item = item(supply[place])
                else:
                    _note(ctx, "yield", name, supply[place])
                yield made
                if source.cursor == "each" or (source.cursor == "some" and place % 2):
                    ctx.cursor = place + 1

        def sync(state, ctx: a.Context):
            for each in read(state, ctx):
                if isinstance(each, float):
                    _block(each)
                else:
                    yield each

        async def slow(state, ctx: a.Context):
            for each in read(state, ctx):
                if isinstance(each, float):
                    await _sleep(each)
                    continue
                yield each
                if source.cursor == "leads" and ctx.cursor % 2:
                    await ctx.stored()
                    _note(ctx, "stored", name, ctx.cursor)

        return a.source(sync if source.style == "sync" else slow, name=name)

    # Members

    def _begin(self, node: f.Node, seen: list[Any], ctx: a.Context) -> list[script.Act]:
        world: World = ctx.deps
        world.admit(node, ctx, asyncio.get_running_loop().clock.time)
        acts = [self.script.part(node, each, mended=world.attempt > 1) for each in seen]
        for at, each in enumerate(seen):
            if self.script.stumbles(node, each) and (node.name, each) not in world.stumbled:
                world.stumbled[node.name, each] = True
                acts[at] = acts[at]._replace(outcome="stumble")
        _note(ctx, "call", node.name, list(zip(seen, acts, strict=True)))
        return acts

    def _code(self, node: f.Node, see: Any, apply: Any) -> Any:
        """`apply` changes a member even if it fails, and gives what is returned for it."""

        def begin(given: Any, ctx: a.Context) -> list[script.Act]:
            return self._begin(
                node, [see(each, ctx) for each in (given if node.batch else [given])], ctx
            )

        def finish(given: Any, acts: list[script.Act], ctx: a.Context) -> Any:
            results = list(map(apply, given if node.batch else [given], acts))
            for at, act in enumerate(acts):
                if act.outcome in ("raise", "stumble"):
                    results[at] = ctx.error if node.error == "raises" else ValueError(act.token)
                    if node.batch != "returns":
                        raise results[at]
            if node.counts:
                good = sum(not isinstance(each, Exception) for each in results)
                if node.counts == "add":
                    ctx.kv("counts").add("members", good)
                else:
                    ctx.kv("counts")["members"] = ctx.kv("counts").get("members", 0) + good
            return results if node.batch else results[0]

        def sync(given, ctx: a.Context):
            return finish(given, begin(given, ctx), ctx)

        async def slow(given, ctx: a.Context):
            acts = begin(given, ctx)
            hangs = any(act.outcome == "hang" for act in acts)
            await _sleep(2 * node.timeout if hangs else acts[0].seconds)
            return finish(given, acts, ctx)

        return sync if node.style == "sync" else slow

    def node(self, node: f.Node) -> Any:
        def see(state: Any, ctx: a.Context) -> Any:
            return script.sight(
                _fields(state), ctx.error.type if node.error and ctx.error else None
            )

        def apply(state: Any, act: script.Act) -> str:
            script.change(node, act, fields := _fields(state))
            if isinstance(state, dict):
                state |= {each: fields[each] for each in _SCALARS} | {
                    "log": " ".join(fields["log"])
                }
            return act.outcome

        function = self._code(node, see, apply)
        function.__annotations__["return"] = (
            list[Literal[node.ports]] if node.batch else Literal[node.ports]
        )
        return function

    def function(self, node: f.Node) -> Any:
        def see(item: int, ctx: a.Context) -> Any:
            return item, None if node.name in self._loose else ctx.parent.n

        function = self._code(node, see, lambda item, act: act.token)
        function.__name__ = function.__qualname__ = node.name
        return function

    # The audit

    def audited(self, step: f.Scatter, routes: dict[str, list[Any]]) -> dict[str, list[Any]]:
        if not (step.loose or step.sinks):
            return routes

        def auditor(port: str) -> Any:
            async def audit(state, ctx: a.Context):
                for complaint in self._audit(step, port, state, ctx):
                    ctx.deps.complaints.append(f"gathered: {step.name} {complaint}")

            return a.node(audit, name=f"audit_{step.name}_{port}")

        tolerant = ("all_success", "partial", "all_error", "empty")
        ports = tolerant if step.on_error == "continue" else ("done",)
        return routes | {port: [auditor(port), *routes.get(port, ())] for port in ports}

    def _audit(self, step: f.Scatter, port: str, state: Tally, ctx: a.Context) -> Iterator[str]:
        world: World = ctx.deps
        good, bad = state.roster, [*map(_failure, state.errors)] if port != "done" else []
        rows = sorted([*good, *bad], key=lambda row: row[0])
        places = [row[0] for row in rows]
        if places != list(range(len(rows))) or any(each != sorted(each) for each in (good, bad)):
            yield f"has results out of order: {good}, {bad}"
        supplies = script.supplies(step, state.items, state.who)
        order = [[row[1] for row in rows if row[1] in supply] for supply in supplies]
        if order != supplies or len(rows) != sum(map(len, supplies)):
            yield f"has results for {rows}, and was given {supplies}"
        due = (
            "partial"
            if good and bad
            else "all_error"
            if bad
            else "all_success"
            if good
            else "empty"
        )
        if port not in ("done", due):
            yield f"left by {port}, and not by {due}"
        for label, held in {"good": good, "bad": bad}.items() if step.sinks else ():
            shelf = world.shelves.get((tuple(ctx.address[:-1]), step.name, label))
            if (label == "good" or port != "done") and shelf != (tuple(held), len(held), True):
                yield f"has {held} in the state, and {shelf} in its sink"
        reported = {
            supply[at]
            for source, supply in zip(step.sources, supplies, strict=False)
            for at in source.bad
            if at < len(supply) and port != "done"
        }
        for row in rows if step.loose else ():
            fates = members.fates(self.scenario, step, row[1], world.attempt)
            if row[1] in reported:
                fates = {members.Fate(None, (("ValueError", ""),))}
            allowed = {fate.errors[0][0] if fate.errors else fate.value for fate in fates or ()}
            if fates and row[2] not in allowed and not (step.deadline and row in bad):
                yield f"has {row[2]} for the item {row[1]}, and the reference {allowed}"
