"""What lies outside the engine's process, and so outlives it.

A node's call starts a *job* under its `ctx.key`, as at a service that takes idempotency keys. If
a crash cuts the call off, its repeat joins that job, and ends when the first call would have. So
a crash from which the engine recovers at once must not move anything in time.
"""

import asyncio
import copy
from typing import Any, NamedTuple

from anabranch import Context
from simulation import flows as f
from simulation.script import Act, Script

MOST_CRASHES = 3
"""After so many a step runs apart from the others, and after one more it fails."""


class Job(NamedTuple):
    time: float
    name: str
    seen: Any
    key: str
    act: Act
    address: tuple[Any, ...]
    run: str
    attempt: int
    ended: bool = False
    left: float | None = None
    """When its latest call returned, raised or was cancelled."""


class World:
    def __init__(self, scenario: f.Scenario) -> None:
        self.script = Script(scenario)
        self.jobs: list[Job] = []
        self.cut: dict[str, int] = {}
        """By key, the jobs whose calls a crash may have cut off."""
        self.plans: dict[tuple[Any, ...], float | None] = {("start",): 0.0}
        """When each request is to be made. None once it is done with."""
        self.plans |= {("cancel", at): when for at, when in enumerate(scenario.cancels)}
        self.answers: dict[tuple[Any, ...], Any] = {}
        self.acknowledged: list[tuple[Any, ...]] = []
        self.endings: list[Any] = []
        self.complaints: list[str] = []
        self.attempt = 1
        self.cancelled: tuple[int, float] | None = None
        """The attempt whose cancellation is stored, and from when on its owner must know."""
        self.spent: dict[str, bool] = {}
        """The keys of `once` nodes that may have had their effect, with no "again" since."""
        self.crashes = self.version = 0
        self.records: list[Any] = []
        """The run's whole journal, also what has since been compacted."""
        self.parts: list[Any] = []
        """What members, sources and sinks have done, in order."""
        self.stumbled: dict[Any, bool] = {}
        self.shelves: dict[Any, Any] = {}
        """What each sink holds."""
        self._queues = any(
            step.concurrency < len(scenario.items) and f.may_park(step.bodies())
            for step in scenario.steps()
            if isinstance(step, f.Scatter)
        )

    def copy(self) -> "World":
        other = copy.copy(self)
        vars(other).update({k: v.copy() for k, v in vars(self).items() if type(v) in (list, dict)})
        return other

    def survive(self, now: float, *, quiet: bool, late: bool = False) -> None:
        """The process has died. Unless all was `quiet`, what has just ended may not be stored."""
        self.crashes += 1
        for at, job in enumerate(self.jobs):
            if job.left == now and late and not quiet:  # its repeat cannot be told from a retry
                self.jobs[at] = job._replace(attempt=0)
            elif job.left is None or (job.left == now and not quiet):
                self.cut[job.key] = at
                self.jobs[at] = job._replace(left=now)

    def move_on(self) -> None:
        """An instant is over, and what has not been called again by now was not cut off."""
        if self._queues or self.crashes >= MOST_CRASHES:  # or it waits for a slot, or in quarantine
            for at in self.cut.values():
                self.jobs[at] = self.jobs[at]._replace(attempt=0)
        self.cut.clear()

    def _begin(self, node: f.Node, seen: Any, ctx: Context, now: float) -> int:
        self.version += 1
        self.admit(node, ctx, now)
        if node.once and self.spent.get(ctx.key):
            self.complaints.append(f"repeated: {node.name} has once=True, and nobody said again")
        self.spent[ctx.key] = True
        if (at := self.cut.pop(ctx.key, None)) is None:
            act, address = self.script.act(node, seen, now), tuple(ctx.address)
            self.jobs.append(
                Job(now, node.name, seen, ctx.key, act, address, ctx.run_id, self.attempt)
            )
            return len(self.jobs) - 1
        job = self.jobs[at]
        if (job.name, job.seen) != (node.name, seen):
            self.complaints.append(f"after a crash {node.name} saw {seen}, not {job.seen}")
        if any(job.act.token in _log(other.seen) for other in self.jobs[at + 1 :]):
            if sum(other.act.token == job.act.token for other in self.jobs) == 1:
                self.complaints.append(f"{node.name} ran again, after a step had seen its changes")
        self.jobs[at] = job._replace(left=None)
        return at

    def admit(self, node: f.Node, ctx: Context, now: float) -> None:
        if self.cancelled and not node.shielded and self._is_barred(node, ctx, now):
            self.complaints.append(f"{node.name} started after a cancellation was stored")

    def _is_barred(self, node: f.Node, ctx: Context, now: float) -> bool:
        attempt, since = self.cancelled
        # A scatter's function can start with no commit before it, and so with no look at the inbox.
        late = now > since or (now == since and ctx.address[-1].part is None and not node.member)
        return attempt == self.attempt and ctx.run_id == "run" and late

    def _leave(self, node: f.Node, at: int, now: float, *, ended: bool) -> None:
        self.version += 1
        self.jobs[at] = job = self.jobs[at]._replace(left=now, ended=ended or self.jobs[at].ended)
        if ended and job.act.outcome == "raise":
            self.spent.pop(job.key, None)
        elif ended and node.counts == "set":  # a conflict cuts it off, too
            self.cut[job.key] = at

    def call_now(self, node: f.Node, seen: Any, ctx: Context) -> Act:
        now = asyncio.get_running_loop().clock.time
        self._leave(node, at := self._begin(node, seen, ctx, now), now, ended=True)
        return self.jobs[at].act

    async def call(self, node: f.Node, seen: Any, ctx: Context) -> Act:
        loop = asyncio.get_running_loop()
        clock, known = loop.clock, len(self.jobs)
        job = self.jobs[at := self._begin(node, seen, ctx, clock.time)]
        done, hangs, timer = loop.create_future(), job.act.outcome == "hang", None
        # The engine times each call anew, so a repeat has to time out by itself.
        if not hangs or at < known:
            when = clock.now() - clock.time + job.time + job.act.seconds
            timer = clock.call_at(when, lambda: done.done() or done.set_result(None))
        try:
            if job.act.seconds or loop.chance.random() < 0.5:
                await done
        except asyncio.CancelledError:
            self._leave(node, at, clock.time, ended=False)
            raise
        finally:
            if timer:
                timer.cancel()
        self._leave(node, at, clock.time, ended=not hangs)
        if hangs:
            raise TimeoutError
        return job.act


def _log(seen: Any) -> tuple[Any, ...]:
    return seen[0] if isinstance(seen[0], tuple) else ()
