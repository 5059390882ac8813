"""The reference's merge, for the one state that scenarios have."""

from dataclasses import dataclass, field

from simulation.script import State
from simulation.timeline import Fault

ASSIGNED = ("item", "tag", "answer", "refund", "out", "errors")


@dataclass(eq=False)
class Stretch:
    """What one line did between two junctions. `rank` is its place in the declared order."""

    rank: tuple[int, ...]
    parents: list["Stretch"]
    start: State
    end: State = field(init=False)

    def ancestors(self) -> set["Stretch"]:
        return {each for parent in self.parents for each in (parent, *parent.ancestors())}


def merge(base: State, heads: list[Stretch], rule: str | None) -> State:
    """`log` concatenates, `n` sums, `tag` follows the rule, and for the rest the last one wins."""
    left = list({each for head in heads for each in (head, *head.ancestors())})
    state, done = dict(base), []
    while left:
        ready = [each for each in left if set(each.parents) <= set(done)]
        done.append(each := min(ready, key=lambda each: each.rank))
        left.remove(each)
        state["log"] = state["log"] + each.end["log"][len(each.start["log"]) :]
        state["n"] += each.end["n"] - each.start["n"]
    for name in ASSIGNED:
        writers = [each for each in done if each.end[name] != each.start[name]]
        latest = [each for each in writers if not any(each in w.ancestors() for w in writers)]
        if name == "tag" and rule is None and len(latest) > 1:
            raise Fault("MergeConflict", final=True)
        if latest:
            choose = min if name == "tag" and rule == "first" else max
            state[name] = choose(latest, key=lambda each: each.rank).end[name]
    return state
