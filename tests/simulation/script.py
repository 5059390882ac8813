"""What the world outside the engine does. Both the reference and the real nodes follow it.

It is all a pure function of the seed, the time and what is seen. So a node that sees a wrong
state, or starts at a wrong time, does something else, and the difference grows.
Times are multiples of `TICK`, which floats add exactly.
"""

from hashlib import blake2b
from typing import Any, NamedTuple

from simulation.flows import Node, Scatter, Scenario, Wait

TICK = 2.0**-12
CROWD = list(range(1, 8))
"""The list of a loose scatter that has no source."""
State = dict[str, Any]


class Act(NamedTuple):
    """One try of a node."""

    token: str
    seconds: float
    outcome: str
    """A port, "raise", or "hang": outlast its timeout, which `seconds` then is."""
    amount: int


def fresh(items: list[int], **values: Any) -> State:
    empty = {"log": [], "n": 0, "item": 0, "tag": "", "answer": 0, "out": [], "errors": []}
    return {**empty, "refund": 0, "who": 0, "items": items, **values}


def inner(state: State, **values: Any) -> State:
    """What an item, or a flow with mapped inputs, starts with."""
    return fresh(state["items"], n=state["n"], who=state["who"], **values)


def sight(state: State, error: str | None = None) -> tuple[Any, ...]:
    """A state in a form that can be compared. The wording of the engine's errors is left out."""
    errors = tuple((each["index"], each["failure"]["type"]) for each in state["errors"])
    scalars = (state[name] for name in ("n", "item", "tag", "answer", "refund", "who"))
    return (tuple(state["log"]), *scalars, tuple(state["out"]), errors, error)


def change(node: Node, act: Act, state: State) -> None:
    """Lists are replaced and never edited, so a shallow copy of a state stays as it was."""
    for name in node.writes:
        if name == "log":
            state["log"] = [*state["log"], act.token]
        else:
            state[name] = act.token if name == "tag" else state[name] + act.amount


def supplies(scatter: Scatter, items: list[int], who: int) -> list[list[int]]:
    """What each source gives, or the list holds. A loose scatter's items tell all members apart."""
    if not scatter.loose:
        return [items]
    return [
        [100 * who + 10 * number + place for place in range(source.count)]
        for number, source in enumerate(scatter.sources, 1)
    ] or [CROWD]


def kind(who: int) -> int:
    """The key by which members are batched."""
    return who % 3


def is_skipped(state: State) -> bool:
    return (state["n"] + state["item"]) % 3 == 0


def is_finished(state: State) -> bool:
    return state["n"] % 3 == 0


class Script:
    def __init__(self, scenario: Scenario) -> None:
        self._seed, self._coarse = scenario.seed, scenario.coarse

    def _dice(self, *facts: object) -> bytes:
        return blake2b(repr((self._seed, facts)).encode(), digest_size=12).digest()

    def _seconds(self, dice: bytes) -> float:
        if self._coarse:
            return (0.0, 0.0, 1.0, 1.0, 2.0)[dice[0] % 5]
        return (1 + int.from_bytes(dice[:2]) % 8191) * TICK

    def act(self, node: Node, seen: object, now: float) -> Act:
        # A bare node cannot be told from its repeat after a crash, so time is nothing to it.
        dice = self._dice(node.name, seen, None if node.style == "bare" else now)
        seconds = self._seconds(dice) if node.style == "async" else 0.0
        outcome = node.ports[dice[2] % len(node.ports)]
        if node.error == "raises" or dice[3] < 256 * node.fails:
            outcome = "raise"
        if node.timeout is not None and seconds >= node.timeout:
            seconds, outcome = node.timeout, "hang"
        return Act(f"{node.name}.{dice[4:8].hex()}", seconds, outcome, 1 + int.from_bytes(dice[8:]))

    def part(self, node: Node, seen: object, *, mended: bool) -> Act:
        """A member's try. Half of what fails is `mended` after the first attempt."""
        dice = self._dice(node.name, seen)
        seconds = self._seconds(dice) if node.style == "async" and not node.brisk else 0.0
        outcome = node.ports[dice[2] % len(node.ports)]
        if node.error == "raises" or (dice[3] < 128 * node.fails and not (mended and dice[4] % 2)):
            outcome = "raise"
        if node.timeout is not None:
            seconds, outcome = (node.timeout, "hang") if dice[5] < 32 else (0.0, outcome)
        return Act(f"{node.name}.{dice[4:8].hex()}", seconds, outcome, 1 + int.from_bytes(dice[8:]))

    def stumbles(self, node: Node, seen: object) -> bool:
        """Whether a member fails the first time that it comes here, which a retry makes good."""
        return node.retry is not None and self._dice("stumble", node.name, seen)[0] < 80

    def lull(self, item: int) -> float:
        """How long a slow source takes over an item."""
        return self._seconds(self._dice("lull", item))

    def answer(self, wait: Wait, ask: int, now: float) -> tuple[float | None, int]:
        """How long a person takes over a wait that opens now, if they answer it, and with what."""
        dice = self._dice(wait.name, ask, None if wait.member else now)
        silent = not wait.member and dice[2] < (8 if wait.timeout is None else 80)
        return None if silent else 2 * self._seconds(dice) or 1.0, 1 + dice[3]

    def decision(self, node: Node, now: float) -> tuple[float, str]:
        """How long a person takes to say whether a `once` node is to run again, and what."""
        dice = self._dice(node.name, now)
        return self._seconds(dice) or 1.0, "again" if dice[2] < 160 else "done"

    def pause(self, attempt: int) -> float:
        """How long a person takes to resume a run whose attempt has ended badly."""
        return self._seconds(self._dice("resume", attempt)) or 1.0
