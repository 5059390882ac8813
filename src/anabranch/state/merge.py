"""Bringing the changes of branches together, whoever finished first."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from anabranch.model.errors import MergeConflict
from anabranch.state.changes import (
    ABSENT,
    APPEND,
    DROP,
    SET,
    Change,
    Path,
    apply,
    at,
    diff,
    has_keys,
)
from anabranch.state.codec import Codec
from anabranch.state.wire import TAG, UNSET, VALUE, Wire, same

Rule = str | Callable[[Any, list[Any]], Any]


class Stretch:
    """What one strand did between a split or gather and the next. `rank` is its declared order."""

    start: Wire
    end: Wire
    swapped: Collection[Path] = ()

    def __init__(self, name: str, rank: tuple[int, ...], parents: Sequence["Stretch"]) -> None:
        self.name, self.rank, self.parents = name, rank, parents

    @cached_property
    def changes(self) -> list[Change]:
        changes = diff(self.start, self.end)
        holders = (change[1][:length] for change in changes for length in range(1, len(change[1])))
        replaced = dict.fromkeys(path for path in holders if path in self.swapped)
        return changes + [(SET, path, at(self.end, path)) for path in replaced]

    def part(self, parents: Sequence["Stretch"], end: Wire) -> "Stretch":
        """The same stretch without its ancestry, or up to an earlier end."""
        part = Stretch(self.name, self.rank, parents)
        part.start, part.end, part.swapped = self.start, end, self.swapped
        return part


def merge(codec: Codec, base: Wire, heads: Sequence[Stretch], rules: Mapping[str, Rule]) -> Wire:
    """`base` with each change in the ancestry of `heads` applied once."""
    history = _History(heads)
    states = [base, *(each.end for each in heads)]
    ruled = {_locate(name, states): rule for name, rule in rules.items()}
    contested = {
        path: ruled[path]
        for path in sorted(ruled, key=len)  # so the rule for a part overrules that for the whole
        if len(history.writers(path, holders=False)) > 1
    }
    wire = apply(base, history.undisputed(contested))
    for path, rule in contested.items():
        value = _Resolver(codec, base, history, path, rule).value(history.writers(path))
        if not path or type(at(wire, path[:-1])) is dict:  # a later branch may have replaced that
            wire = apply(wire, [(DROP, path) if value is ABSENT else (SET, path, value)])
    return wire


def swaps(heads: Sequence[Stretch]) -> set[Path]:
    """What was replaced in the ancestry of `heads`."""
    found, seen = list(heads), set(heads)
    for each in found:
        found += (fresh := set(each.parents) - seen)
        seen |= fresh
    return {path for each in found for path in each.swapped}


def merge_ends(
    codec: Codec, base: Wire, heads: Sequence[Stretch], rules: Mapping[str, Rule]
) -> Wire:
    """Like `merge`, but from the heads' own start if they share it, however long its ancestry."""
    first, *others = heads
    if not others:
        return first.end
    parents = set(first.parents)
    if all(set(each.parents) == parents and same(each.start, first.start) for each in others):
        base, heads = first.start, [each.part((), each.end) for each in heads]
    return merge(codec, base, heads, rules)


class _History:
    """Some stretches and all that they saw: ancestors first, and otherwise as declared.

    A stretch is known by its place in that order, and a set of them is the bits of a number.
    That keeps a merge of thousands of branches, however they need each other, linear.
    """

    def __init__(self, heads: Sequence[Stretch]) -> None:
        self.stretches = _in_order(_ancestry(heads))
        places = {each: place for place, each in enumerate(self.stretches)}
        self.saw: list[int] = []
        for each in self.stretches:
            parents = [places[parent] for parent in each.parents]
            self.saw.append(_union(self.saw[parent] | 1 << parent for parent in parents))

    def writers(self, path: Path, *, holders: bool = True) -> list[int]:
        """Those that changed something at a path, or replaced one of its `holders`."""
        return [
            place
            for place, each in enumerate(self.stretches)
            if any(
                _holds(path, change[1]) or (holders and _holds(change[1], path))
                for change in each.changes
            )
        ]

    def undisputed(self, ruled: Mapping[Path, Rule]) -> list[Change]:
        """The changes that no rule covers. Raises MergeConflict if two of them clash."""
        changes = []
        replaced: dict[Path, int] = defaultdict(int)
        touched: dict[Path, int] = defaultdict(int)
        for place, stretch in enumerate(self.stretches):
            me = 1 << place
            unseen = ~(self.saw[place] | me)
            for change in stretch.changes:
                ways = [change[1][:length] for length in range(len(change[1]) + 1)]
                covered = any(way in ruled for way in ways)
                if not covered:
                    changes.append(change)
                if is_bookkeeping(change[1]):
                    continue
                for way in ways:
                    self._refuse(replaced[way] & unseen, way, stretch)
                if not covered and change[0] != APPEND:
                    self._refuse(touched[ways[-1]] & unseen, ways[-1], stretch)
                    replaced[ways[-1]] |= me
                for way in ways:
                    touched[way] |= me
        return changes

    def _refuse(self, rivals: int, path: Path, stretch: Stretch) -> None:
        if rivals:
            rival = self.stretches[rivals.bit_length() - 1]
            first, second = sorted((rival, stretch), key=lambda each: each.rank)
            where = dotted(path, stretch.start)
            raise MergeConflict(
                f"branches {first.name!r} and {second.name!r} both changed "
                f"{where or 'the state'!r}. Let one of them write it, or give the split a rule: "
                f'merge={{{where!r}: ...}} with "same", "sum", "first", "last" or a function.'
            )


def _union(sets: Iterable[int]) -> int:
    union = 0
    for each in sets:
        union |= each
    return union


def _ancestry(stretches: Iterable[Stretch]) -> list[Stretch]:
    found = list(dict.fromkeys(stretches))
    seen = set(found)
    for each in found:
        fresh = [parent for parent in each.parents if parent not in seen]
        seen.update(fresh)
        found += fresh
    return found


def _in_order(stretches: list[Stretch]) -> list[Stretch]:
    ranked = sorted(stretches, key=lambda each: (each.rank, each.name))
    waiting = [len(each.parents) for each in ranked]
    children: dict[Stretch, list[int]] = {}
    for index, each in enumerate(ranked):
        for parent in each.parents:
            children.setdefault(parent, []).append(index)
    ready = [index for index, count in enumerate(waiting) if not count]
    order = []
    while ready:
        order.append(ranked[heapq.heappop(ready)])
        for index in children.get(order[-1], ()):
            waiting[index] -= 1
            if not waiting[index]:
                heapq.heappush(ready, index)
    return order


def _holds(outer: Path, inner: Path) -> bool:
    return inner[: len(outer)] == outer


def is_bookkeeping(path: Path) -> bool:
    """Whether it only records that a field of a Pydantic model has been set."""
    return bool(path) and type(path[-1]) is bytes and path[-1].startswith(UNSET)


def _locate(name: str, states: list[Wire]) -> Path:
    """A dotted path in wire form, where a key may be a number or stand inside a Counter."""
    path: Path = ()
    for part in name.split(".") if name else ():
        holders = [each for state in states if type(each := at(state, path)) is dict]
        if wrapper := next((each for each in holders if TAG in each and VALUE in each), None):
            path += (VALUE, "items") if wrapper[TAG] == "defaultdict" else (VALUE,)
            holders = [each for state in states if type(each := at(state, path)) is dict]
        numbered = part.isdecimal() and any(int(part) in each for each in holders)
        path += (int(part) if numbered else part,)
    return path


def dotted(path: Sequence[Any], state: Wire = ABSENT) -> str:
    """A path in wire form, as the user would write it. The state tells a Counter from a dict."""
    parts: list[Any] = []
    keys = iter(path)
    for key in keys:
        if key == VALUE and type(state) is dict and TAG in state:
            way = [key, next(keys, None)] if state[TAG] == "defaultdict" else [key]
        else:
            parts += (way := [key])
        state = at(state, way)
    return ".".join(map(str, parts))


class _Resolver:
    """Applies one rule to one path."""

    def __init__(self, codec: Codec, base: Wire, history: _History, path: Path, rule: Rule) -> None:
        self.codec, self.base, self.path, self.rule = codec, base, path, rule
        self.stretches, self.saw = history.stretches, history.saw

    def value(self, writers: list[int]) -> Wire:
        """The value after these writers, which come in order and with those that they saw."""
        seen = _union(self.saw[each] for each in writers)
        places = [each for each in writers if not seen >> each & 1]
        heads = [self.stretches[each] for each in places]
        values = [at(head.end, self.path) for head in heads]
        if len(heads) < 2:
            return values[0] if heads else at(self.base, self.path)
        if self.rule in ("first", "last"):
            declared = min if self.rule == "first" else max
            return at(declared(heads, key=lambda head: head.rank).end, self.path)
        if self.rule == "same":
            return self._agreed(heads, values)
        everyone = _union(1 << each for each in writers)
        pasts = [self.saw[each] & everyone for each in places]
        if all(past == pasts[0] for past in pasts):
            return self._combine(at(heads[0].start, self.path), values)
        # They parted at different points, so each joins from its own base. Otherwise a
        # change that two of them inherited would be summed twice.
        value, joined = values[0], pasts[0]
        for head, past, other in list(zip(heads, pasts, values, strict=True))[1:]:
            common = past & joined
            if common == past:
                base = at(head.start, self.path)
            else:
                base = self.value([each for each in writers if common >> each & 1])
            value, joined = self._combine(base, [value, other]), joined | past
        return value

    def _agreed(self, heads: list[Stretch], values: list[Wire]) -> Wire:
        for head, value in zip(heads, values, strict=True):
            if not same(value, values[0]):
                raise MergeConflict(
                    f"branches {heads[0].name!r} and {head.name!r} gave "
                    f'{dotted(self.path, head.end)!r} different values, and its rule is "same".'
                )
        return values[0]

    def _combine(self, base: Wire, values: list[Wire]) -> Wire:
        if not callable(self.rule):
            return self._sum(base, values, self.path)
        return self.codec.encode(self.rule(self._decode(base), list(map(self._decode, values))))

    def _decode(self, wire: Wire) -> Any:
        return None if wire is ABSENT else self.codec.decode(wire)

    def _sum(self, base: Wire, values: list[Wire], path: Path) -> Wire:
        """The base plus each difference from it, key by key in a dict or a record."""
        values = [value for value in values if not same(value, base)]
        if len(values) < 2:
            return values[0] if values else base
        if all(map(has_keys, values)):
            totals = {
                key: self._sum(at(base, [key]), [at(each, [key]) for each in values], (*path, key))
                for key in dict.fromkeys(key for each in values for key in each)
            }
            return {key: total for key, total in totals.items() if total is not ABSENT}
        present = [self._decode(value) for value in values if value is not ABSENT]
        if not present or path[-1:] == (TAG,) or is_bookkeeping(path):
            return values[0]
        start, total = self._decode(base), present[0]
        try:
            for value in present[1:]:  # not in place, which an array may refuse
                total = total + (value if start is None else value - start)
            for _ in range(len(values) - len(present)):  # a Counter drops what it counts down to 0
                total = total - start
        except (TypeError, ValueError):
            raise MergeConflict(
                f"several branches changed {dotted(path, self.base)!r}, and a "
                f'{type(total).__name__} has no differences to "sum". Give it another rule.'
            ) from None
        return self.codec.encode(total)
