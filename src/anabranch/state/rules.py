"""The rules that settle a path which several branches changed."""

from collections.abc import Callable, Sequence
from typing import Any

from anabranch.model.errors import MergeConflict
from anabranch.state.ancestry import Ancestry, Stretch
from anabranch.state.changes import ABSENT, Path, at, has_keys
from anabranch.state.codec import Codec
from anabranch.state.wire import TAG, UNSET, VALUE, Wire, same

Rule = str | Callable[[Any, list[Any]], Any]


def is_bookkeeping(path: Path) -> bool:
    """Whether it only records that a field of a Pydantic model has been set."""
    return bool(path) and type(path[-1]) is bytes and path[-1].startswith(UNSET)


def locate(name: str, states: list[Wire]) -> Path:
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


class Resolver:
    """Applies one rule to one path."""

    def __init__(self, codec: Codec, base: Wire, ancestry: Ancestry, path: Path, rule: Rule):
        self.codec, self.base, self.path, self.rule = codec, base, path, rule
        self.ancestry = ancestry
        self._values = {0: at(base, path)}

    def value(self, writers: int) -> Wire:
        """The value after a set of writers, which includes all those that they saw."""
        if writers not in self._values:
            self._values[writers] = self._settle(writers)
        return self._values[writers]

    def _settle(self, writers: int) -> Wire:
        latest = self.ancestry.latest(writers)
        heads = [self.ancestry.stretches[each] for each in latest]
        values = [at(head.end, self.path) for head in heads]
        if len(heads) == 1:
            return values[0]
        if self.rule in ("first", "last"):
            declared = min if self.rule == "first" else max
            return at(declared(heads, key=lambda head: head.rank).end, self.path)
        if self.rule == "same":
            return self._agreed(heads, values)
        pasts = [self.ancestry.saw[each] & writers for each in latest]
        if all(past == pasts[0] for past in pasts):
            return self._combine(at(heads[0].start, self.path), values)
        # They parted at different points, so each joins from its own base. Otherwise a
        # change that two of them inherited would be summed twice.
        value, joined = values[0], pasts[0]
        for head, past, other in list(zip(heads, pasts, values, strict=True))[1:]:
            common = past & joined
            base = at(head.start, self.path) if common == past else self.value(common)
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
