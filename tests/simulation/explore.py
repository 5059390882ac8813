"""One seed: a scenario, run once whole, and again from everything that a crash could leave."""

import itertools
import random
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from simulation import checks
from simulation import flows as f
from simulation.build import Builder
from simulation.generate import Generator
from simulation.generate_streams import Streams
from simulation.loop import Violation, controlled
from simulation.process import Process, Remains, ending
from simulation.reference import NEVER, Expected, predict
from simulation.storage import EXPIRE, Storage, storage
from simulation.timeline import TooLong
from simulation.world import MOST_CRASHES, World

_OPEN_RACE = {"needs", "losers finish"}
_FIRST_FIT = {12: 4913, 60: 2142}
"""Where the search starts for these seeds of the suite, which would take seconds to get there."""


class Found(AssertionError):
    """A broken promise, with all that it takes to see it again."""


def scenario_of(seed: int) -> f.Scenario:
    """The first variant that is neither trivial nor long. An odd seed's has a stream."""
    most = 24 if seed % 5 == 0 else 12  # a scenario's cost grows with the square of its length
    for variant in itertools.count(_FIRST_FIT.get(seed, 0)):
        scenario = (Streams if seed % 2 else Generator)(seed, variant).scenario()
        with suppress(TooLong):
            if len(list(scenario.steps())) <= 40:
                expected = predict(scenario)
                streams = any("source" in each or "batch" in each for each in expected.features)
                is_enough = streams if seed % 2 else len(expected.calls) >= 4
                if seed % 16 == 12:  # a race whose order cannot be worked out again is rare
                    is_enough &= expected.features >= _OPEN_RACE and expected.sure_until == NEVER
                if is_enough and len(expected.calls) + expected.parts // 4 <= most:
                    return scenario
    raise AssertionError


def explore(scenario: f.Scenario, *, share: float = 1.0, server: str | None = None) -> Counter[str]:
    """Counts what was covered. With a `share`, only so many of the crashes are tried."""
    keeps = scenario.seed % 3 != 0
    hooks = controlled(snapshots=scenario.snapshots, eager=scenario.eager, keeps=keeps)
    with storage(server) as kept, hooks:
        exploration = Exploration(scenario, kept, share)
        try:
            exploration.run()
        except Exception as error:
            raise Found(
                f"{error if isinstance(error, Violation) else repr(error)}\n"
                f"Seed {scenario.seed}, {', then '.join(exploration.story)}.\n"
                f"{f.show(scenario)}"
            ) from (None if isinstance(error, Violation) else error)
    return exploration.counts


class Exploration:
    def __init__(self, scenario: f.Scenario, storage: Storage, share: float) -> None:
        self.scenario, self.seed, self.share = scenario, scenario.seed, share
        self.storage = storage
        self.expected, self.built = predict(scenario), Builder(scenario)
        self.chance = random.Random(self.seed)
        self.counts = Counter[str]()
        self.story = ["with no crash"]

    def run(self) -> None:
        with self.process(World(self.scenario), 0.0, random.Random(self.seed)) as whole:
            whole.remains = remains = []
            whole.open()
            whole.live()
            self.judge(whole, self.expected, NEVER)
            commits = whole.commits.copy()
            self.counts.update(f"runs with {each}" for each in whole.feats())
        if not self.scenario.needs_journal:
            self.story = ["with no journal"]
            self.without_journal()
        for at, each in enumerate(remains):
            if self.chance.random() < self.share:
                self.story = []
                self.recover(at, each, self.expected, NEVER)
        for turn in self.chance.sample(commits, min(2, len(commits))):
            self.story = [f"frozen in turn {turn} until its lease ran out"]
            self.fence(turn)
        self.counts["scenarios"] = 1

    @contextmanager
    def process(self, world: World, now: float, chance: random.Random) -> Iterator[Process]:
        process = Process(self.scenario, self.built, world, now, self.storage, chance)
        try:
            yield process
        except Exception:
            with suppress(Exception):  # it must not hide what went wrong first
                process.close()
            raise
        process.close()
        self.storage.clear()
        for error in process.loop.errors:
            raise Violation(f"the event loop was told: {error}")

    def judge(self, process: Process, expected: Expected, until: float) -> bool:
        """Whether all of it was compared with the reference."""
        until = min(until, expected.sure_until)
        for complaint in checks.judge(self.scenario, process.result(), expected, until):
            raise Violation(complaint)
        return until == NEVER

    def recover(self, at: int, remains: Remains, expected: Expected, until: float) -> None:
        """Most recoveries come at once. The others find that time has passed."""
        chance, world, now = self.chance, remains.world.copy(), remains.now
        quiet, depth = remains.moment == "between", len(self.story) + 1
        late = quiet or chance.random() < 0.05
        world.survive(now, quiet=quiet, late=late)
        if late:
            now += Generator(self.seed, chance.random()).seconds(4)
            try:
                if quiet and expected is self.expected and until == NEVER:
                    expected = predict(self.scenario, (remains.now, now))
                else:
                    until = min(until, remains.now)
            except TooLong:
                return
        if depth == MOST_CRASHES:
            until = min(until, remains.now)
        self.story.append(f"crash {at} ({remains.moment}) at {remains.now}, recovered at {now}")
        again = depth < MOST_CRASHES and chance.random() < 0.1 * depth**2
        with self.process(world, now, random.Random(chance.random())) as process:
            process.remains = later = [] if again else None
            process.open(remains.store)
            process.live()
            exact = self.judge(process, expected, until)
        kinds = [f"crash {remains.moment}", f"crash number {depth}", "crash points"]
        doubt = expected.doubt if expected.sure_until < until else "an outage or a third crash"
        kinds += ["compared to the end" if exact else f"compared up to {doubt}"]
        kinds += ["recovered late"] * late
        self.counts.update([*kinds, *(f"with {each}" for each in expected.features)])
        if later:
            at = chance.randrange(min(len(later), chance.choice([4, 8, 1000])))
            self.recover(at, later[at], expected, until)

    def fence(self, turn: int) -> None:
        """An owner stops just before a write. Another takes over, and then the first goes on."""
        with self.process(World(self.scenario), 0.0, random.Random(self.seed)) as former:
            former.frozen = lambda: former.loop.turns >= turn - 1
            former.open()
            former.live()
            stored = former.engine.store.run("run")
            if not stored or stored.status != "running" or former.requesting:
                return
            self.storage.query(EXPIRE)
            world, now = former.world.copy(), former.clock.time
            world.survive(now, quiet=False)
            with self.process(world, now, random.Random(turn)) as heir:
                lead = self.chance.randint(1, 4)
                heir.frozen = lambda: len(heir.commits) >= lead and self.has_changed_hands(stored)
                heir.open()
                heir.live()
                if len(heir.engine.store.runs()) > 1:  # any engine may take up a hand-off
                    return
                before = self.contents()
                former.frozen = heir.frozen = lambda: False
                former.loop.settle()
                if self.contents() != before:
                    raise Violation("fencing: a former owner has written to the run")
                former.close()
                heir.live()
                self.judge(heir, self.expected, NEVER)
        self.counts["former owners"] += 1

    def has_changed_hands(self, stored) -> bool:
        return not self.storage.query("SELECT 1 FROM runs WHERE owner = ?", stored.owner)

    def contents(self) -> list[object]:
        tables = ("runs", "journal", "waits", "entries")
        return [self.storage.query(f"SELECT * FROM {table} ORDER BY 1, 2") for table in tables]

    def without_journal(self) -> None:
        """An engine with no journal takes other, faster ways, and has to agree."""
        scenario, world = self.scenario, World(self.scenario)
        process = Process(scenario, self.built, world, 0.0, None, random.Random(self.seed))
        run = process.run_unjournalled()
        for complaint in world.complaints:
            raise Violation(complaint)
        expected, until = self.expected, self.expected.sure_until
        first = expected.endings[0]
        if first.time < until:
            actual = ending(run)
            if run.outcome is None:  # it may show what a failing node had half done
                actual = actual._replace(state=first.state)
            for complaint in checks.differences("attempt", [actual], [first]):
                raise Violation(complaint)
        for complaint in checks.calls(world, expected, min(until, first.time)):
            raise Violation(complaint)
        self.counts["runs with no journal"] += 1
