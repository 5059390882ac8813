"""The difference between two wire values, as data."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import compress, count, islice
from operator import eq, is_, is_not
from sys import getrefcount
from typing import Any

from anabranch.model.errors import ValueRefused
from anabranch.state.wire import TAG, VALUE, Bulk, Packer, Wire, same, text

Path = tuple[Any, ...]
Change = Sequence[Any]
"""`(operation, path, *arguments)`."""

SET = 0  # (value)
DROP = 1  # ()
APPEND = 2  # (items), to a list
SPLICE = 3  # (start, stop, items), in a list
EXTEND = 4  # (tail), of long text or bytes
EDIT = 5  # (index, changes), to one item of a list, or to the members of another collection
SWAP = 6  # (): the dict or record here is another object. It changes nothing, but a merge minds it

ABSENT: Any = object()
_SHORT = 32
_SAMPLES = 16
_COLLECTIONS = ("set", "frozenset", "tuple", "deque")


def diff(old: Wire, new: Wire, path: Path = ()) -> list[Change]:
    """Changes that turn `old` into `new`, about as large as what differs."""
    if old is new:
        return []
    kind = type(old)
    if kind is type(new):
        if kind is int or kind is str:  # most changes, and exact under ==
            return [] if old == new else [(SET, path, new)]
        if kind is list:
            return _diff_lists(old, new, path)
        if kind is dict and len(old) > _SAMPLES and (ends := _diff_ends(old, new, path)):
            return ends
        if kind is dict and _comparable(old, new):
            changes: list[Change] = [(DROP, (*path, key)) for key in old if key not in new]
            for key, value in new.items():
                if key not in old:
                    changes.append((SET, (*path, key), value))
                elif value is not old[key]:
                    changes += diff(old[key], value, (*path, key))
            return changes
        if kind is dict and old.get(TAG) in _COLLECTIONS and old[TAG] == new.get(TAG):
            inner = (_diff_sets if old[TAG].endswith("set") else diff)(old[VALUE], new[VALUE])
            return [(EDIT, path, VALUE, inner)] if inner else []
        if same(old, new):
            return []
        if kind is Bulk and old.is_text == new.is_text and new.value.startswith(old.value):
            return [(EXTEND, path, text(new.value[len(old.value) :]))]
    return [(SET, path, new)]


def _diff_ends(old: dict[Any, Wire], new: dict[Any, Wire], path: Path) -> list[Change]:
    """The changes, at the speed of C, if one dict only has more keys at its end than the other."""
    if TAG in old or TAG in new or not all(map(is_, old.values(), new.values())):
        return []
    if not all(map(eq, old, new)):
        return []
    gone: list[Change] = [(DROP, (*path, key)) for key in islice(old, len(new), None)]
    return gone or [(SET, (*path, key), new[key]) for key in islice(new, len(old), None)]


def _comparable(old: dict[Any, Wire], new: dict[Any, Wire]) -> bool:
    """Whether changing `old` key by key can give `new`, in the same order."""
    if TAG in old or TAG in new:
        if old.get(TAG) != new.get(TAG):
            return False
        # A Counter is compared count by count, but the parts of a date make sense only together.
        return VALUE not in old or type(old[VALUE]) is dict
    return keeps_order(old, new)


def keeps_order(old: dict[Any, Any], new: dict[Any, Any]) -> bool:
    """Whether the keys that stay come first, and in the order that they had."""
    keys = list(new)
    if keys[: len(old)] == list(old):
        return True
    kept = [key for key in old if key in new]
    return kept == keys[: len(kept)]


def _diff_sets(old: list[Wire], new: list[Wire]) -> list[Change]:
    """Members are sorted by their bytes, so those that stay keep their order."""
    pack = Packer().pack
    before, after = ({pack(each): at for at, each in enumerate(side)} for side in (old, new))
    if len(before) != len(old) or len(after) != len(new):  # several NaNs
        return diff(old, new)
    gone: list[Change] = [
        (SPLICE, (), at, at + 1, []) for key, at in before.items() if key not in after
    ]
    come = [(SPLICE, (), at, at, [new[at]]) for key, at in after.items() if key not in before]
    if 4 * (len(gone) + len(come)) > len(new) > 0:
        return [(SET, (), new)] if gone or come else []
    return [*gone[::-1], *come]


def _diff_lists(old: list[Wire], new: list[Wire], path: Path) -> list[Change]:
    start = shared(old, new)
    if start == len(old):
        return [(APPEND, path, new[start:])] if len(new) > start else []
    end = shared(old[start:][::-1], new[start:][::-1])
    gone, come = old[start : len(old) - end], new[start : len(new) - end]
    if len(gone) > 1 and come and (slid := _slid(gone, come)):
        stop = start + len(gone) - slid
        return [
            (SPLICE, path, start, start + slid, []),
            (SPLICE, path, stop, stop, come[len(gone) - slid :]),
        ]
    stride = len(gone) // _SAMPLES + 1
    if any(map(_akin, gone[::stride], come[::stride])):
        return _edits(gone, come, path, start)
    return [(SPLICE, path, start, start + len(gone), come)]


def _akin(old: Wire, new: Wire) -> bool:
    """Whether two items have anything in common, so that comparing them could save space."""
    kind = type(old)
    if kind is not type(new):
        return False
    if kind is dict:
        # A few short values in common save less than the edits of all the others would take.
        balance = 0
        for key, value in old.items():
            if key is TAG:
                continue
            if not _akin(value, new.get(key, ABSENT)):
                balance -= 1
            elif type(value) in (list, dict, Bulk) or len(str(value)) > _SHORT:
                return True
            else:
                balance += 1
        return balance >= 0 and len(old) > (TAG in old)
    return any(map(_akin, old, new)) if kind is list else kind is Bulk or same(old, new)


def _slid(old: list[Wire], new: list[Wire]) -> int:
    """How many items have left the front of a window that was added to at the back, or 0."""
    with suppress(ValueError):
        slid = old.index(new[0], 1)
        if shared(old[slid:], new) == len(old) - slid > len(new) // 2:
            return slid
    return 0


def _edits(old: list[Wire], new: list[Wire], path: Path, start: int) -> list[Change]:
    """Changes item by item. They all have the list's path, because an index names nothing."""
    changes: list[Change] = []
    settled = 0  # the items from here up to the one at hand are replaced outright

    def replace(stop: int, items: list[Wire]) -> None:
        if items or stop > settled:
            changes.append((SPLICE, path, start + settled, start + stop, items))

    for index, (before, after) in enumerate(zip(old, new, strict=False)):
        inner = diff(before, after)
        if not inner or inner[0][:2] != (SET, ()):
            replace(index, new[settled:index])
            settled = index + 1
            if inner:
                changes.append((EDIT, path, start + index, inner))
    replace(len(old), new[settled:])
    return changes


def shared(a: list[Wire], b: list[Wire]) -> int:
    """How many items the two lists start with in common."""
    suspects = compress(count(), map(is_not, a, b))
    return next((at for at in suspects if not same(a[at], b[at])), min(len(a), len(b)))


def apply(wire: Wire, changes: Iterable[Change]) -> Wire:
    """The changed value. Only the containers on the way to a change are copied, once each."""
    edit(top := [wire], changes, (0,))
    return top[0]


def edit(top: Wire, changes: Iterable[Change], within: Path = ()) -> None:
    """Change a container in place, and so each one inside it that nothing else holds."""
    for operation, path, *arguments in changes:
        if operation == SWAP:
            continue
        *way, key = within + tuple(path)
        holder = top
        for part in way:
            holder = _own(holder, part)
        if operation == SET:
            holder[key] = arguments[0]
        elif operation == DROP:
            holder.pop(key, None)
        elif operation == APPEND:
            _own(holder, key).extend(arguments[0])
        elif operation == SPLICE:
            _own(holder, key)[arguments[0] : arguments[1]] = arguments[2]
        elif operation == EDIT:
            edit(_own(holder, key), arguments[1], (arguments[0],))
        else:
            holder[key] = holder[key].extended(arguments[0])


def _holders(holder: Wire, key: Any) -> int:
    return getrefcount(holder[key])


_ONE = _holders([[]], 0)  # it differs between Pythons


def _own(holder: Wire, key: Any) -> Wire:
    if _holders(holder, key) != _ONE:
        holder[key] = holder[key].copy()
    return holder[key]


def rebase(wire: Wire, before: Wire, after: Wire) -> Wire:
    """`wire` with what changed from `before` to `after`, as far as it has those paths."""
    fitting: list[Change] = []
    for change in diff(before, after):
        operation, path = change[:2]
        if type(at(wire, path[:-1])) is dict:
            fits = operation == DROP or (operation == APPEND and type(at(wire, path)) is list)
            fitting.append(change if fits else (SET, path, at(after, path)))
    return apply(wire, fitting)


def has_keys(wire: Wire) -> bool:
    """Whether it is a dict, a record or a Counter, and not a value such as a Decimal."""
    return type(wire) is dict and (TAG not in wire or type(wire.get(VALUE, wire)) is dict)


def added(wire: Wire, amount: Wire) -> Wire:
    """The sum of two numbers or of two lists. `wire` may be absent."""
    kinds = {type(amount)} if wire is ABSENT else {type(wire), type(amount)}
    if dict in kinds and all(each is ABSENT or _exact(each) is not None for each in (wire, amount)):
        return {TAG: "Decimal", VALUE: str(sum(_exact(each) or 0 for each in (wire, amount)))}
    if kinds != {list} and not kinds <= {int, float}:
        raise ValueRefused(
            "only an int, a float or a Decimal can be added to its like, and a list to a list."
        )
    total = amount if wire is ABSENT else wire + amount
    if type(total) is int and total.bit_length() > 63:
        raise ValueRefused("the sum needs more than 64 bits. Read the key and set it instead.")
    return total


def _exact(wire: Wire) -> Decimal | None:
    if type(wire) is dict and wire.get(TAG) == "Decimal":
        wire = wire[VALUE]
    elif type(wire) is not int:
        return None
    return Decimal(wire)


def at(wire: Wire, path: Iterable[Any]) -> Wire:
    """The part at a path, or `ABSENT`."""
    try:
        for key in path:
            wire = wire[key]
    except (LookupError, TypeError):
        return ABSENT
    return wire
