"""Bringing the changes of branches together, whoever finished first."""

import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from anabranch.model.errors import MergeConflict
from anabranch.state.changes import ABSENT, APPEND, DROP, SET, Change, Path, apply, at, diff
from anabranch.state.codec import Codec
from anabranch.state.wire import TAG, UNSET, VALUE, Wire, same

Rule = str | Callable[[Any, list[Any]], Any]


class Stretch:
    """What one strand did between a split or gather and the next. `rank` is its declared order."""

    start: Wire
    end: Wire

    def __init__(self, name: str, rank: tuple[int, ...], parents: Sequence["Stretch"]) -> None:
        self.name, self.rank, self.parents = name, rank, parents

    @cached_property
    def changes(self) -> list[Change]:
        return diff(self.start, self.end)

    @cached_property
    def lineage(self) -> set["Stretch"]:
        """Itself and every stretch whose changes it saw."""
        return _ancestry([self])


def _ancestry(stretches: Iterable[Stretch]) -> set[Stretch]:
    found = set(stretches)
    pending = list(found)
    while pending:
        fresh = set(pending.pop().parents) - found
        found |= fresh
        pending += fresh
    return found


def _in_order(stretches: set[Stretch]) -> list[Stretch]:
    """Ancestors first, and otherwise as declared."""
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


def merge(codec: Codec, base: Wire, heads: Sequence[Stretch], rules: Mapping[str, Rule]) -> Wire:
    """`base` with each change in the ancestry of `heads` applied once."""
    made = [(each, change) for each in _in_order(_ancestry(heads)) for change in each.changes]
    settled: list[Change] = []
    for dotted in sorted(rules, key=len):
        path = _locate(dotted, [base, *(each.end for each in heads)])
        inside = [each for each, change in made if change[1][: len(path)] == path]
        if len(_latest(inside)) > 1:
            writers = [each for each, change in made if _overlap(change[1], path)]
            value = _Resolver(codec, base, path, rules[dotted]).value(writers)
            settled.append((DROP, path) if value is ABSENT else (SET, path, value))
            # They still count against a branch that replaced what holds the path.
            made = [(each, (None, path) if c[1][: len(path)] == path else c) for each, c in made]
    _refuse_conflicts(made)
    return apply(base, [*(change for _, change in made if change[0] is not None), *settled])


def _locate(dotted: str, states: list[Wire]) -> Path:
    """A dotted path in wire form, where a key may be a number or stand inside a Counter."""
    path: Path = ()
    for part in dotted.split("."):
        holders = [each for state in states if type(each := at(state, path)) is dict]
        if any(TAG in each and VALUE in each for each in holders):
            path += (VALUE, "items") if holders[0][TAG] == "defaultdict" else (VALUE,)
            holders = [each for state in states if type(each := at(state, path)) is dict]
        numbered = part.isdecimal() and any(int(part) in each for each in holders)
        path += (int(part) if numbered else part,)
    return path


def _overlap(a: Path, b: Path) -> bool:
    return a[: len(b)] == b[: len(a)]


def _latest(writers: list[Stretch]) -> list[Stretch]:
    """Those whose change no other has seen."""
    seen = _ancestry(parent for each in writers for parent in each.parents)
    return [each for each in dict.fromkeys(writers) if each not in seen]


def _refuse_conflicts(made: list[tuple[Stretch, Change]]) -> None:
    exclusive: dict[Path, list[Stretch]] = {}
    shared: dict[Path, list[Stretch]] = {}
    for stretch, (operation, path, *_) in made:
        if not (path and type(path[-1]) is bytes and path[-1].startswith(UNSET)):
            group = shared if operation in (APPEND, None) else exclusive
            group.setdefault(path, []).append(stretch)
    for group in (exclusive, shared):
        for path, writers in group.items():
            for length in range(len(path) + 1):
                for one in exclusive.get(path[:length], ()):
                    for other in writers:
                        if one not in other.lineage and other not in one.lineage:
                            raise _conflict(path[:length], one, other)


def _conflict(path: Path, one: Stretch, other: Stretch) -> MergeConflict:
    first, second = sorted((one, other), key=lambda each: each.rank)
    where = dotted(path)
    return MergeConflict(
        f"branches {first.name!r} and {second.name!r} both changed {where or 'the state'!r}. "
        f"Let one of them write it, or give the split a rule: merge={{{where!r}: ...}} "
        'with "same", "sum", "first", "last" or a function.'
    )


def dotted(path: Path) -> str:
    return ".".join(str(key) for key in path)


class _Resolver:
    """Applies one rule to one path."""

    def __init__(self, codec: Codec, base: Wire, path: Path, rule: Rule) -> None:
        self.codec, self.base, self.path, self.rule = codec, base, path, rule

    def value(self, writers: list[Stretch]) -> Wire:
        """The value after these writers, which come in order and with those that they saw."""
        heads = _latest(writers)
        if len(heads) < 2:
            return at(heads[0].end if heads else self.base, self.path)
        everyone = set(writers)
        pasts = [(head.lineage - {head}) & everyone for head in heads]
        values = [at(head.end, self.path) for head in heads]
        if all(past == pasts[0] for past in pasts):
            return self._apply([each for each in writers if each in pasts[0]], heads, values)
        # They parted at different points, so each joins from its own base. Otherwise a
        # change that two of them inherited would be summed twice.
        value, joined = values[0], pasts[0]
        for head, past, other in list(zip(heads, pasts, values, strict=True))[1:]:
            common = [each for each in writers if each in past and each in joined]
            value = self._apply(common, [heads[0], head], [value, other])
            joined = joined | past
        return value

    def _apply(self, common: list[Stretch], heads: list[Stretch], values: list[Wire]) -> Wire:
        if self.rule in ("first", "last"):
            return values[0 if self.rule == "first" else -1]
        if self.rule == "same":
            for head, value in zip(heads, values, strict=True):
                if not same(value, values[0]):
                    raise MergeConflict(
                        f"branches {heads[0].name!r} and {head.name!r} gave "
                        f'{dotted(self.path)!r} different values, and its rule is "same".'
                    )
            return values[0]
        base, *decoded = (
            None if each is ABSENT else self.codec.decode(each)
            for each in (self.value(common), *values)
        )
        return self.codec.encode((self.rule if callable(self.rule) else _sum)(base, decoded))


def _sum(base: Any, values: list[Any]) -> Any:
    """The base plus each difference from it, key by key in a dict."""
    total = values[0]
    if isinstance(total, dict):
        for key in dict.fromkeys(key for value in values for key in value):
            start = (base or {}).get(key)
            total[key] = _sum(start, [value[key] for value in values if key in value])
        return total
    for value in values[1:]:
        total += value if base is None else value - base
    return total
