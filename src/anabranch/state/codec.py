"""Values to wire form and back, exactly or not at all."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import partial
from typing import Any

import msgspec

from anabranch.model.errors import ValueRefused
from anabranch.state import custom, libraries
from anabranch.state.blob import Blob
from anabranch.state.custom import TypeCodec
from anabranch.state.masking import refuse_revealed, refused, under
from anabranch.state.readonly import ReadOnlyDict, ReadOnlyList, ReadOnlyRecord, ReadOnlySet, behind
from anabranch.state.records import Shape, is_url, shape_of
from anabranch.state.standard import form_for, form_of
from anabranch.state.watch import Watch
from anabranch.state.wire import BULK, TAG, UNSET, VALUE, Bulk, Packer, Wire, same, text

SCALARS = frozenset({type(None), bool, int, float, str, bytes, Blob})
"""Types whose values never change, and so need no copy."""
are_scalars = SCALARS.issuperset

MAX_DEPTH = 100
_LOW, _HIGH = -(2**63), 2**63
_PLAIN = (str, bytes, float, list, dict)
_USER = "."  # starts the tag of a user's class, which may be called `date` too
_CUSTOM = "!"  # comes before that if the class has a codec


def is_storable_class(cls: type) -> bool:
    """Whether instances can be stored once the flow has declared the class."""
    return shape_of(cls) is not None or issubclass(cls, Enum) or _is_named_tuple(cls) or is_url(cls)


def advice_for(cls: type) -> str:
    """What to do about a class that cannot be stored."""
    if cls.__name__.startswith("Secret"):
        return 'The journal would show it. Keep its name instead: Secret("API_TOKEN").'
    codec = f"pass types=[TypeCodec({cls.__name__}, encode=..., decode=...)] to the Flow"
    if base := next((each for each in cls.__mro__[1:] if each in _PLAIN or form_of(each)), None):
        return f"It would come back as a plain {base.__name__}, so make it one, or {codec}."
    if issubclass(cls, Iterator):
        return "Make it a list, or a Blob if it is a file."
    return f"If it is data, {codec}. Give clients to Engine(deps=...)."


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

    def __init__(self, types: Iterable[type | TypeCodec[Any]] = ()) -> None:
        types = list(types)
        self.custom = {each.cls: each for each in types[::-1] if isinstance(each, TypeCodec)}
        """The user's codecs. The first for a class counts, which is the outermost flow's."""
        classes = (each.cls if isinstance(each, TypeCodec) else each for each in types)
        self._declared = list(dict.fromkeys(classes))
        self._custom_tags: dict[type, str] = {}
        self._tags: dict[type, str] = {}
        self._classes: dict[str, Any] = {}
        self.tags_written = 0
        """It stands still while only plain data is encoded, which is sure to decode."""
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
            if cls in self._tags or cls in self._custom_tags:
                continue
            # Which of two namesakes comes first may differ between processes, so neither wins.
            namesakes = declared if index < len(self._declared) else everywhere
            tag = full = f"{_USER}{cls.__module__}.{cls.__qualname__}"
            if namesakes[cls.__name__] == 1:
                tag = _USER + cls.__name__
            while self._classes.setdefault(tag, cls) is not cls:  # made twice by one function
                tag += "'"
            self._classes.setdefault(full, cls)
            (self._custom_tags if self.codec_for(cls) else self._tags)[cls] = tag

    def codec_for(self, cls: type) -> TypeCodec[Any] | None:
        """The user's codec for a class, or for its nearest base that has one."""
        if not self.custom:
            return None
        for base in cls.__mro__:
            if base in self.custom:
                return self.custom[base]
        return None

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
            if refused:
                refuse_revealed(value)
            return value if len(value) < BULK and value.isascii() else text(value)
        if cls is int:
            if _LOW <= value < _HIGH:
                return value
        elif cls in SCALARS:
            if refused and (cls is bytes or cls is Blob):
                refuse_revealed(value if cls is bytes else value.name)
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
                    if type(key) is str and key.isascii() and not refused:
                        is_short = type(each) is str and len(each) < BULK and each.isascii()
                        wire[key] = each if is_short else encode(each, depth)
                    elif (packed := self.encode_key(key)) not in wire:
                        wire[packed] = encode(each, depth)
                    else:
                        raise ValueRefused("two keys would be the same once stored.")
            except ValueRefused as refusal:
                raise under(refusal, key) from None
            return wire
        self.tags_written += 1
        tag = self._tags.get(cls)
        if tag is None and (form := form_of(cls)):  # type: ignore[arg-type]
            parts = encode(form.split(value), depth - 1)
            if cls is set or cls is frozenset:  # their order differs from process to process
                parts.sort(key=Packer().pack)
            return {TAG: form.tag, VALUE: parts}
        if tag is None:
            if cls is ReadOnlyRecord or cls is ReadOnlySet:
                return encode(set(value) if cls is ReadOnlySet else behind(value), depth - 1)
            if codec := self.codec_for(cls):
                return self._encode_custom(codec, value, depth)
            if kind := libraries.kind_of(cls):
                return self._encode_library(kind, value, depth)
            tag = self.tag(cls)
        wire = {TAG: tag}
        if shape := shape_of(cls):
            fields = shape.read(value)
            wire |= fields
            try:
                for key, each in fields.items():
                    if type(each) is str:
                        if len(each) < BULK and each.isascii() and not refused:
                            continue
                    elif type(each) is int and _LOW <= each < _HIGH:
                        continue
                    wire[key] = encode(each, depth)
                for key in fields.keys() - shape.names if refused else ():
                    if type(key) is str:  # the name of an extra attribute
                        refuse_revealed(key)
            except ValueRefused as refusal:
                raise under(refusal, key) from None
        elif isinstance(value, Enum):
            wire[VALUE] = encode(value.value, depth)
        else:
            wire[VALUE] = encode(list(value) if isinstance(value, tuple) else str(value), depth - 1)
        return wire

    # Both put a list under VALUE. A diff or a merge goes into a dict there, but never into a list.

    def _encode_custom(self, codec: TypeCodec[Any], value: Any, depth: int) -> Wire:
        parts = self.encode(custom.split(codec, value), depth)
        # What cannot be read back has to be refused now, and not when a run is resumed.
        again = type(custom.join(codec, self.decode(parts)))
        if again is not type(value):
            name = type(value).__name__
            raise ValueRefused(
                f"a {name} would come back from {codec} as a {again.__name__}. "
                f"Give {name} a codec of its own."
            )
        return {TAG: _CUSTOM + self._custom_tags[codec.cls], VALUE: [parts]}

    def _encode_library(self, kind: libraries.Kind, value: Any, depth: int) -> Wire:
        parts = libraries.split(kind, value)
        try:
            return {TAG: kind.tag, VALUE: self.encode(parts, depth - 1)}
        except ValueRefused as refusal:
            refusal.path.clear()  # places among the parts would mean nothing to the user
            raise

    def encode_key(self, key: Any) -> str | int | bytes:
        """Text and whole numbers stand for themselves. Any other key is packed into bytes."""
        wire = self.encode(key)
        if type(wire) is Bulk and type(key) is str and key.isascii():
            return key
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
            try:
                for index, each in enumerate(wire):
                    if type(each) not in SCALARS:
                        value[index] = self.decode(each, watch)
            except ValueRefused as refusal:
                raise refusal.under(index) from None
            if watch is not None:
                watch.sequences.append(value)
            return value
        if cls is Bulk:
            return wire.value
        if TAG not in wire:
            value = {}
            try:
                for key, each in wire.items():
                    key = self.decode_key(key, watch) if type(key) is bytes else key
                    value[key] = each if type(each) in SCALARS else self.decode(each, watch)
            except ValueRefused as refusal:
                raise refusal.under(key) from None
            if watch is not None:
                watch.mappings.append(value)
            return value
        if VALUE in wire:
            if (tag := wire[TAG])[:1] == _CUSTOM or ("." in tag and libraries.is_tag(tag)):
                return self._decode_opaque(wire, watch)
            value = self._join(tag, self.decode(wire[VALUE], watch))
            if watch is not None and isinstance(value, set | deque | bytearray):
                watch.sequences.append(value)
            elif watch is not None and isinstance(value, dict):
                watch.add_record(value, _contents)
            elif watch is not None and isinstance(value, tuple | frozenset) and value:
                watch.wrappers.append(value)
            return value
        fields = wire.copy()
        try:
            for key, each in wire.items():
                if type(each) not in SCALARS:
                    fields[key] = self.decode(each, watch)
        except ValueRefused as refusal:
            raise refusal.under(key) from None
        return self.build(fields.pop(TAG), fields, watch)

    def _decode_opaque(self, wire: Wire, watch: Watch | None) -> Any:
        """A value whose changes show only in its encoding."""
        tag = wire[TAG]
        if tag[:1] == _CUSTOM:
            if (codec := self.custom.get(self._class(tag[1:]))) is None:
                raise ValueRefused(f"the flow no longer has a codec for the stored {tag[2:]}.")
            if watch is not None and not codec.frozen:
                # Even with the same encoding it may have gained what a resumed run would not see.
                watch.checks.append(_unsure)
            return custom.join(codec, self.decode(wire[VALUE][0]))
        value = libraries.join(tag, list(map(self.decode, wire[VALUE])))
        if watch is not None and (kind := libraries.kind_of(type(value))) and kind.mutable:
            watch.checks.append(partial(self._still, value, wire))
        return value

    def _still(self, value: Any, wire: Wire) -> bool:
        try:
            return same(self.encode(value), wire)
        except ValueRefused:  # the commit meets it again, and knows the path
            return False

    def decode_key(self, key: bytes, watch: Watch | None = None) -> Any:
        return self.decode(msgspec.msgpack.decode(key, ext_hook=_from_inline), watch)

    def _class(self, tag: str) -> Any:
        if tag not in self._classes:
            self._learn()
        if tag not in self._classes:
            raise ValueRefused(f"the flow no longer declares the stored class {tag.lstrip(_USER)}.")
        return self._classes[tag]

    def _join(self, tag: str, parts: Any) -> Any:
        form = form_for(tag)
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

    def shape(self, tag: str) -> Shape:
        if (shape := shape_of(self._class(tag))) is None:
            raise ValueRefused(f"the stored record {tag.lstrip(_USER)} is no longer a record.")
        return shape

    def build(self, tag: str, fields: dict[Any, Any], watch: Watch | None = None) -> Any:
        shape = shape_of(self._classes.get(tag) or self._class(tag)) or self.shape(tag)
        record = shape.build(fields)
        if watch is not None:
            watch.add_record(record, shape.read)
        return record

    def copy(self, value: Any) -> Any:
        """What `decode(encode(value))` gives. What holds only scalars is spared that trip."""
        cls, flat = type(value), are_scalars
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
    """Reads a value without its flow: records become dicts, enums their values, and what has a
    codec is left encoded.
    """

    def _decode_opaque(self, wire: Wire, watch: Watch | None) -> Any:
        if wire[TAG][:1] == _CUSTOM:
            return _hashable(self.decode(wire[VALUE][0]))
        try:
            return super()._decode_opaque(wire, watch)
        except ValueRefused as refusal:  # the rest of the run should still be seen
            return f"<{refusal.args[0]}>"

    def _join(self, tag: str, parts: Any) -> Any:
        if form_for(tag):
            return super()._join(tag, parts)
        return tuple(parts) if isinstance(parts, list) else parts

    def build(self, tag: str, fields: dict[Any, Any], watch: Watch | None = None) -> Any:
        return _Record({key: value for key, value in fields.items() if key[:1] != UNSET})


class _Record(dict[str, Any]):
    """Can stand in a set or as a key, as the frozen record that it came from could."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))


class _Items(list[Any]):
    def __hash__(self) -> int:  # type: ignore[override]
        return len(self)


def _hashable(value: Any) -> Any:
    """What a codec made of a key, or of a set's member, has to stand there in its place."""
    if isinstance(value, dict):
        return _Record(value)
    if isinstance(value, list | deque):
        return _Items(value)
    if type(value) is tuple:
        return tuple(map(_hashable, value))
    return frozenset(value) if type(value) is set else value


def _unsure() -> bool:
    return False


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
