"""What the branches of a round did, which of them saw which, and the order that a merge takes."""

from bisect import insort
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from anabranch.state.changes import SET, Change, Path, at, diff
from anabranch.state.wire import Wire


class Stretch:
    """What one strand did between a split or gather and the next. `rank` is its declared order."""

    start: Wire
    end: Wire
    swapped: Collection[Path] = ()

    def __init__(self, name: str, rank: tuple[int, ...], parents: Sequence["Stretch"]) -> None:
        self.name, self.rank, self.parents = name, rank, parents

    def changes(self) -> list[Change]:
        changes = diff(self.start, self.end)
        if not self.swapped:
            return changes
        holders = (change[1][:length] for change in changes for length in range(1, len(change[1])))
        replaced = dict.fromkeys(path for path in holders if path in self.swapped)
        return changes + [(SET, path, at(self.end, path)) for path in replaced]


def swaps(heads: Sequence[Stretch]) -> Iterator[Path]:
    """What was replaced in the ancestry of `heads`."""
    found, seen, paths = list(heads), set(heads), set[Path]()
    for each in found:
        found += (fresh := set(each.parents) - seen)
        seen |= fresh
        paths.update(each.swapped)
    yield from paths  # only a strand that is itself a branch ever asks


class Ancestry:
    """Gives each stretch a number above its parents', so that a set of them is the bits of an int.

    Numbers depend on who finished first, so no result may. `turns` does not: it sorts stretches
    as if the first declared of those whose parents have had their turn always went next.
    """

    def __init__(self) -> None:
        self.stretches: list[Stretch] = []
        self.saw: list[int] = []
        self.turns: list[tuple[Any, ...]] = []
        self._numbers: dict[Stretch, int] = {}

    def add(self, heads: Sequence[Stretch]) -> int:
        """The set of these and all that they saw."""
        numbers, pending = self._numbers, list(heads[::-1])
        while pending:
            if (stretch := pending.pop()) in numbers:
                continue
            if stretch.parents and (new := [it for it in stretch.parents if it not in numbers]):
                pending += stretch, *new
            else:
                self._number(stretch)
        return self._with_ancestors(heads)

    def _number(self, stretch: Stretch) -> None:
        declared, saw = (stretch.rank, stretch.name), 0
        turn: tuple[Any, ...] = ()
        if stretch.parents:
            saw = self._with_ancestors(stretch.parents)
            # It waits for its last parent, and for whichever later declared ones that waited for.
            turn = max(self.turns[self._numbers[each]] for each in stretch.parents)
            while turn and turn[-1] < declared:
                turn = turn[:-1]
        self._numbers[stretch] = len(self.stretches)
        self.stretches.append(stretch)
        self.saw.append(saw)
        self.turns.append((*turn, declared))

    def _with_ancestors(self, stretches: Iterable[Stretch]) -> int:
        found = 0
        for number in map(self._numbers.__getitem__, stretches):
            found |= self.saw[number] | 1 << number
        return found

    def backwards(self, heads: Iterable[Stretch]) -> Iterator[int]:
        """These and all that they saw, last turn first. It costs only as much as is taken."""
        numbers, turn = self._numbers, self.turns.__getitem__
        found = set(map(numbers.__getitem__, heads))
        pending = sorted(found, key=turn)
        while pending:
            yield (number := pending.pop())
            for each in self.stretches[number].parents:
                if (parent := numbers[each]) not in found:
                    found.add(parent)
                    insort(pending, parent, key=turn)

    def latest(self, among: int) -> list[int]:
        """Those of a set that no other in it saw, in turn."""
        found = []
        while among:
            found.append(number := among.bit_length() - 1)
            among &= ~(self.saw[number] | 1 << number)
        return sorted(found, key=self.turns.__getitem__)
