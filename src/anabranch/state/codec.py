"""Values to wire form and back, exactly or not at all."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import Any

import msgspec

from anabranch.model.errors import ValueRefused
from anabranch.state.blob import Blob
from anabranch.state.readonly import ReadOnlyDict, ReadOnlyList, ReadOnlyRecord, ReadOnlySet, behind
from anabranch.state.records import is_url, shape_of
from anabranch.state.standard import BY_TAG, FORMS, Form
from anabranch.state.watch import Watch
from anabranch.state.wire import BULK, TAG, UNSET, VALUE, Bulk, Packer, Wire, text

SCALARS = frozenset({type(None), bool, int, float, str, bytes, Blob})
"""Types whose values never change, and so need no copy."""

MAX_DEPTH = 100
_LOW, _HIGH = -(2**63), 2**63
_PLAIN = (str, bytes, float, list, dict)
_USER = "."  # starts the tag of a user's class, which may be called `date` too


def is_storable_class(cls: type) -> bool:
    """Whether instances can be stored once the flow has declared the class."""
    return shape_of(cls) is not None or issubclass(cls, Enum) or _is_named_tuple(cls) or is_url(cls)


def advice_for(cls: type) -> str:
    """What to do about a class that cannot be stored."""
    if cls.__name__.startswith("Secret"):
        return "The journal would show it. Give secrets to Engine(deps=...)."
    if base := next((each for each in cls.__mro__[1:] if each in (*FORMS, *_PLAIN)), None):
        return f"It would come back as a plain {base.__name__}, so make it one."
    if issubclass(cls, Iterator):
        return "Make it a list, or a Blob if it is a file."
    return "Keep plain data and dataclasses in the state, and give clients to Engine(deps=...)."


class TooDeep(ValueRefused):
    def __init__(
        self, reason: str = f"the value contains itself, or is nested over {MAX_DEPTH} deep."
    ) -> None:
        super().__init__(reason)


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


class Codec:
    """Knows the classes that a flow declares. A stored name only ever selects among those.

    Classes go by their bare names, so moving one to another module does not strand a run.
    """

    def __init__(self, classes: Iterable[type] = ()) -> None:
        self._declared = list(dict.fromkeys(classes))
        self._tags: dict[type, str] = {}
        self._classes: dict[str, Any] = {}
        self._learn()

    def _learn(self) -> None:
        """Name the declared classes and their subclasses, some of which may be new."""
        found = list(self._declared)
        for cls in found:
            found += type.__subclasses__(cls)
        found = list(dict.fromkeys(found))
        declared = Counter(cls.__name__ for cls in self._declared)
        everywhere = Counter(cls.__name__ for cls in found)
        for index, cls in enumerate(found):
            if cls in self._tags:
                continue
            # Which of two namesakes comes first may differ between processes, so neither wins.
            namesakes = declared if index < len(self._declared) else everywhere
            tag = full = f"{_USER}{cls.__module__}.{cls.__qualname__}"
            if namesakes[cls.__name__] == 1:
                tag = _USER + cls.__name__
            while self._classes.setdefault(tag, cls) is not cls:  # made twice by one function
                tag += "'"
            self._classes.setdefault(full, cls)
            self._tags[cls] = tag

    def tag(self, cls: type) -> str:
        if cls not in self._tags:
            self._learn()
        if cls in self._tags:
            return self._tags[cls]
        if is_storable_class(cls):
            raise ValueRefused(
                f"the flow does not declare {cls.__name__}, so it could not be read back. "
                f"Name it in the state's type, or pass types=[{cls.__name__}] to the Flow."
            )
        raise ValueRefused(
            f"a value of type {cls.__qualname__} cannot be stored. {advice_for(cls)}"
        )

    def encode(self, value: Any, depth: int = 0) -> Wire:
        cls = type(value)
        if cls is str:
            return value if len(value) < BULK and value.isascii() else text(value)
        if cls is int:
            if _LOW <= value < _HIGH:
                return value
        elif cls in SCALARS:
            return text(value) if cls is bytes else value
        if depth > MAX_DEPTH:
            raise TooDeep
        depth += 1
        encode = self.encode
        wire: Any
        key: Any = 0
        if cls is list or cls is ReadOnlyList:
            wire = []
            try:
                for each in value:
                    wire.append(encode(each, depth))
            except ValueRefused as refusal:
                raise refusal.under(len(wire)) from None
            return wire
        if cls is dict or cls is ReadOnlyDict:
            wire = {}
            try:
                for key, each in value.items():
                    if type(key) is str and key.isascii():
                        wire[key] = encode(each, depth)
                    elif (packed := self.encode_key(key)) not in wire:
                        wire[packed] = encode(each, depth)
                    else:
                        raise ValueRefused("two keys would be the same once stored.")
            except ValueRefused as refusal:
                raise refusal.under(key) from None
            return wire
        tag = self._tags.get(cls)
        if tag is None and (form := FORMS.get(cls)):
            parts = encode(form.split(value), depth - 1)
            if cls is set or cls is frozenset:  # their order differs from process to process
                parts.sort(key=Packer().pack)
            return {TAG: form.tag, VALUE: parts}
        if tag is None:
            if cls is ReadOnlyRecord or cls is ReadOnlySet:
                return encode(set(value) if cls is ReadOnlySet else behind(value), depth - 1)
            tag = self.tag(cls)
        wire = {TAG: tag}
        if shape := shape_of(cls):
            fields = shape.read(value)
            try:
                for key, each in fields.items():
                    wire[key] = encode(each, depth)
            except ValueRefused as refusal:
                raise refusal.under(key) from None
        elif isinstance(value, Enum):
            wire[VALUE] = encode(value.value, depth)
        else:
            wire[VALUE] = encode(list(value) if isinstance(value, tuple) else str(value), depth - 1)
        return wire

    def encode_key(self, key: Any) -> str | int | bytes:
        """Text and whole numbers stand for themselves. Any other key is packed into bytes."""
        wire = key if type(key) is str and key.isascii() else self.encode(key)
        if type(wire) is str or type(wire) is int:
            return wire
        return msgspec.msgpack.Encoder(enc_hook=_inline).encode(wire)

    def decode(self, wire: Wire, watch: Watch | None = None) -> Any:
        """A new value that shares nothing changeable. `watch` is told of its containers."""
        cls = type(wire)
        if cls in SCALARS:
            return wire
        # Loops, because a comprehension's closure would slow every call down on Python 3.11.
        value: Any
        if cls is list:
            value = wire.copy()
            for index, each in enumerate(wire):
                if type(each) not in SCALARS:
                    value[index] = self.decode(each, watch)
            if watch is not None:
                watch.sequences.append(value)
            return value
        if cls is Bulk:
            return wire.value
        if TAG not in wire:
            value = {}
            for key, each in wire.items():
                key = self.decode_key(key, watch) if type(key) is bytes else key
                value[key] = each if type(each) in SCALARS else self.decode(each, watch)
            if watch is not None:
                watch.mappings.append(value)
            return value
        if VALUE in wire:
            value = self._join(wire[TAG], self.decode(wire[VALUE], watch))
            if watch is not None and isinstance(value, set | deque | bytearray):
                watch.sequences.append(value)
            elif watch is not None and isinstance(value, dict):
                watch.add_record(value, _contents)
            return value
        fields = wire.copy()
        for key, each in wire.items():
            if type(each) not in SCALARS:
                fields[key] = self.decode(each, watch)
        return self.build(fields.pop(TAG), fields, watch)

    def decode_key(self, key: bytes, watch: Watch | None = None) -> Any:
        return self.decode(msgspec.msgpack.decode(key, ext_hook=_from_inline), watch)

    def _class(self, tag: str) -> Any:
        if tag not in self._classes:
            self._learn()
        if tag not in self._classes:
            raise ValueRefused(f"the flow no longer declares the stored class {tag.lstrip(_USER)}.")
        return self._classes[tag]

    def _join(self, tag: str, parts: Any) -> Any:
        form: Form | None = BY_TAG.get(tag)
        try:
            if form is not None:
                return form.join(parts)
            cls = self._class(tag)
            if _is_named_tuple(cls) and not issubclass(cls, Enum):
                return cls._make(parts)
            if issubclass(cls, Enum) or is_url(cls):
                return cls(parts)
            raise TypeError("it has become a record.")
        except (TypeError, ValueError, LookupError, ArithmeticError) as error:
            raise ValueRefused(f"the stored {tag.lstrip(_USER)} no longer fits: {error}") from None

    def build(self, tag: str, fields: dict[Any, Any], watch: Watch | None = None) -> Any:
        shape = shape_of(self._classes.get(tag) or self._class(tag))
        if shape is None:
            raise ValueRefused(f"the stored record {tag.lstrip(_USER)} is no longer a record.")
        record = shape.build(fields)
        if watch is not None:
            watch.add_record(record, shape.read)
        return record

    def copy(self, value: Any) -> Any:
        """What `decode(encode(value))` gives. What holds only scalars is spared that trip."""
        cls, flat = type(value), SCALARS.issuperset
        if cls in SCALARS:
            return value
        if cls is list or cls is dict:
            if flat(map(type, value)) and (cls is list or flat(map(type, value.values()))):
                return value.copy()
        elif cls in self._tags and (shape := shape_of(cls)):
            if flat(map(type, (fields := shape.read(value)).values())):
                return shape.build(fields)
        return self.decode(self.encode(value))


class Untyped(Codec):
    """Reads a value without its flow: records become dicts, and enums their values."""

    def _join(self, tag: str, parts: Any) -> Any:
        if tag in BY_TAG:
            return super()._join(tag, parts)
        return tuple(parts) if isinstance(parts, list) else parts

    def build(self, tag: str, fields: dict[Any, Any], watch: Watch | None = None) -> Any:
        return _Record({key: value for key, value in fields.items() if key[:1] != UNSET})


class _Record(dict[str, Any]):
    """Can stand in a set or as a key, as the frozen record that it came from could."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))


def _contents(mapping: dict[Any, Any]) -> dict[Any, Any]:
    """All that can change in a subclass of dict, in its own order."""
    if isinstance(mapping, defaultdict):
        return {**mapping, defaultdict: mapping.default_factory}
    return dict(mapping)


def _inline(value: Blob | Bulk) -> msgspec.msgpack.Ext:
    if isinstance(value, Blob):
        raise ValueRefused("a Blob cannot be a key. Use its sha256.")
    return msgspec.msgpack.Ext(int(value.is_text), value.blob().content)


def _from_inline(is_text: int, data: memoryview) -> Any:
    return str(data, errors="surrogatepass") if is_text else bytes(data)
