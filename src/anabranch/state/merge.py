"""Bringing the changes of branches together, whoever finished first.

A round merges for each branch that has several needs, and most of each merge is that of an
earlier one. So a stretch is looked at once, and a merge goes on from a state that is known.
Sets of stretches are the bits of an int, as in `Ancestry`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from anabranch.model.errors import MergeConflict
from anabranch.state.ancestry import Ancestry, Stretch
from anabranch.state.changes import ABSENT, APPEND, DROP, SET, Change, Path, apply, at
from anabranch.state.codec import Codec
from anabranch.state.rules import Resolver, Rule, dotted, is_bookkeeping, locate
from anabranch.state.wire import Wire

_FEW = 8


class Merger:
    """Merges stretches that all descend from `base`."""

    def __init__(self, codec: Codec, base: Wire) -> None:
        self._codec, self._base, self._ancestry = codec, base, Ancestry()
        self._changes: list[list[Change]] = []
        self._touched: dict[Path, int] = defaultdict(int)
        """Who changed something at a path or below it."""
        self._replaced: dict[Path, int] = defaultdict(int)
        """Who changed that very path, other than by appending."""
        self._disputed: dict[Path, int] = defaultdict(int)
        """One of each two that clash over a path, unless a rule covers it."""
        self._folds: dict[tuple[Path, ...], _Fold] = {}
        self._resolvers: dict[tuple[Path, int], Resolver] = {}

    def merge(self, heads: Sequence[Stretch], rules: Mapping[str, Rule]) -> Wire:
        """The base with each change in the ancestry of `heads` applied once."""
        everyone = self._ancestry.add(heads)
        for stretch in self._ancestry.stretches[len(self._changes) :]:
            self._index(stretch.changes())
        contested = self._contested(heads, everyone, rules) if rules else {}
        for path, disputants in self._disputed.items():
            if disputants & everyone and not _is_under(path, contested):
                self._refuse_first_clash(heads, contested)
                break
        if (fold := self._folds.get(paths := tuple(contested))) is None:
            fold = self._folds[paths] = _Fold(self._base, self._changes, paths)
        wire = fold.state(everyone, self._ancestry.backwards(heads))
        for path, rule in contested.items():
            value = self._resolve(path, rule, everyone)
            if not path or type(at(wire, path[:-1])) is dict:  # a later branch may have replaced it
                wire = apply(wire, [(DROP, path) if value is ABSENT else (SET, path, value)])
        return wire

    def _index(self, changes: list[Change]) -> None:
        number = len(self._changes)
        self._changes.append(changes)
        me = 1 << number
        unseen = ~(self._ancestry.saw[number] | me)
        for change in changes:
            for path, _ in self._clashes(change, unseen):
                self._disputed[path] |= me
            path = change[1]
            for length in range(len(path) + 1):
                self._touched[path[:length]] |= me
            if _replaces(change):
                self._replaced[path] |= me

    def _clashes(self, change: Change, among: int) -> Iterator[tuple[Path, int]]:
        """Each path over which a change clashes with some of a set, and with whom."""
        path = change[1]
        for length in range(len(path) + 1) if self._replaced else ():
            if rivals := self._replaced.get(path[:length], 0) & among:
                yield path[:length], rivals
        if _replaces(change) and (rivals := self._touched.get(path, 0) & among):
            yield path, rivals

    def _refuse_first_clash(self, heads: Sequence[Stretch], ruled: Collection[Path]) -> None:
        ancestry, earlier = self._ancestry, 0
        for number in reversed(list(ancestry.backwards(heads))):
            for change in self._changes[number]:
                for path, rivals in self._clashes(change, earlier & ~ancestry.saw[number]):
                    if not _is_under(path, ruled):
                        rival = ancestry.stretches[ancestry.latest(rivals)[-1]]
                        raise _conflict(ancestry.stretches[number], rival, path)
            earlier |= 1 << number

    def _contested(
        self, heads: Sequence[Stretch], everyone: int, rules: Mapping[str, Rule]
    ) -> dict[Path, Rule]:
        """The rules that have something to settle. That for a part overrules, so it comes later."""
        states = [self._base, *(each.end for each in heads)]
        ruled = {locate(name, states): rule for name, rule in rules.items()}
        return {
            path: ruled[path]
            for path in sorted(ruled, key=len)
            if (self._touched.get(path, 0) & everyone).bit_count() > 1
        }

    def _resolve(self, path: Path, rule: Rule, everyone: int) -> Wire:
        writers = self._touched[path]
        for length in range(len(path)):
            writers |= self._replaced.get(path[:length], 0)
        if (key := (path, id(rule))) not in self._resolvers:  # a callable may have no hash
            self._resolvers[key] = Resolver(self._codec, self._base, self._ancestry, path, rule)
        return self._resolvers[key].value(writers & everyone)


class _Fold:
    """Applies, in turn, the changes that are not under a `ruled` path."""

    def __init__(self, base: Wire, changes: list[list[Change]], ruled: Collection[Path]) -> None:
        self._all, self._ruled = changes, set(ruled)
        self._changes: list[list[Change]] = []
        self._writers = 0
        self._states = {0: base}
        """What each of these sets of writers has led to."""

    def state(self, everyone: int, backwards: Iterator[int]) -> Wire:
        """The state after a set of stretches, which `backwards` lists from the last turn."""
        for changes in self._all[len(self._changes) :]:
            if self._ruled:
                changes = [each for each in changes if not _is_under(each[1], self._ruled)]
            if changes:
                self._writers |= 1 << len(self._changes)
            self._changes.append(changes)
        known, missing = everyone & self._writers, []
        while known not in self._states:
            if self._changes[number := next(backwards)]:
                known ^= 1 << number
                missing.append(number)
        missing.reverse()
        # Later merges differ from this one mostly near its end, so the state halfway is kept too.
        half = len(missing) // 2 if len(missing) > _FEW else 0
        wire = self._states[known]
        for part in filter(None, (missing[:half], missing[half:])):
            changes = []
            for number in part:
                changes += self._changes[number]
                known |= 1 << number
            wire = self._states[known] = apply(wire, changes)
        return wire


def _replaces(change: Change) -> bool:
    return change[0] != APPEND and not is_bookkeeping(change[1])


def _is_under(path: Path, ruled: Collection[Path]) -> bool:
    return any(path[:length] in ruled for length in range(len(path) + 1))


def _conflict(stretch: Stretch, rival: Stretch, path: Path) -> MergeConflict:
    first, second = sorted((rival, stretch), key=lambda each: each.rank)
    where = dotted(path, stretch.start)
    return MergeConflict(
        f"branches {first.name!r} and {second.name!r} both changed "
        f"{where or 'the state'!r}. Let one of them write it, or give the split a rule: "
        f'merge={{{where!r}: ...}} with "same", "sum", "first", "last" or a function.'
    )
