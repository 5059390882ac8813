"""Does to an object what was done to its copy, editing what was edited and replacing the rest."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from anabranch.state.changes import ABSENT, SWAP, Change, Path, apply, shared
from anabranch.state.codec import Codec
from anabranch.state.records import Shape, is_model, shape_of
from anabranch.state.wire import TAG, VALUE, Wire


def graft(codec: Codec, value: Any, wire: Wire, changes: Sequence[Change]) -> None:
    """`wire` is the encoding of `value`, and `changes` are from a state that minds swaps."""
    swapped = {tuple(change[1]) for change in changes if change[0] == SWAP}
    _Graft(codec, swapped).onto(value, wire, apply(wire, changes), ())


class _Graft:
    def __init__(self, codec: Codec, swapped: set[Path]) -> None:
        self.codec, self.swapped = codec, swapped
        self.toward = {path[:end] for path in swapped for end in range(len(path))}

    def onto(self, value: Any, old: Wire, new: Wire, path: Path) -> Any:
        """`value` itself if it could be edited, and otherwise what takes its place."""
        codec = self.codec
        if path in self.swapped or type(old) is not type(new):
            return codec.decode(new)
        if old is new and path not in self.toward:
            return value
        if type(new) is list:
            kept = shared(old, new)
            value[kept:] = codec.decode(new[kept:])
            return value
        if type(new) is not dict or old.get(TAG) != new.get(TAG):
            return codec.decode(new)
        if TAG in new and VALUE in new:
            return _refilled(value, codec.decode(new), whole=not path)
        shape = shape_of(type(value)) if TAG in new else None
        held, fields = shape.read(value) if shape else value, {}
        for key, each in new.items():
            if key is not TAG:
                name = codec.decode_key(key) if type(key) is bytes and not shape else key
                fields[name] = self.onto(held.get(name), old.get(key, ABSENT), each, (*path, key))
        if shape:
            _refit(shape, value, fields)
        else:
            value.clear()
            value.update(fields)
        return value


def _refit(shape: Shape, record: Any, fields: dict[Any, Any]) -> None:
    if is_model(shape.cls):  # it also knows which fields were set, and may have lost an extra
        record.__setstate__(shape.build(fields).__getstate__())
        return
    for name, value in fields.items():
        shape.put(record, name, value)


def _refilled(value: Any, made: Any, *, whole: bool) -> Any:
    """Nothing can take the place of the `whole` state, so even an opaque one is edited."""
    if isinstance(value, set | dict | deque | bytearray):
        value.clear()
        edited: Any = value
        (edited.update if isinstance(value, set | dict) else edited.extend)(made)
    elif whole and hasattr(value, "__dict__"):
        vars(value).clear()
        vars(value).update(vars(made))
    elif whole and hasattr(value, "__array__"):
        value[...] = made
    else:
        return made
    return value
