"""A user's own way to store a class."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, TypeVar

from anabranch.model.errors import ValueRefused

T = TypeVar("T")


@dataclass(frozen=True)
class TypeCodec(Generic[T]):
    """How to store a class and its subclasses. Give it to `Flow(types=[...])`.

    `encode` turns an instance into any storable value, the same one each time, and `decode` turns
    that into an instance. Each commit does both, since a node may have changed the instance in
    place. `frozen` promises that none can, and spares that.
    """

    cls: type[T]
    _: KW_ONLY
    encode: Callable[[T], Any]
    decode: Callable[[Any], T]
    frozen: bool = False

    def __repr__(self) -> str:
        return f"TypeCodec({getattr(self.cls, '__name__', self.cls)})"


def split(codec: TypeCodec[Any], value: Any) -> Any:
    try:
        parts = codec.encode(value)
    except Exception as error:
        raise _raised("encode", codec, error) from None
    if parts is value:
        raise ValueRefused(f"the encode of {codec} returned its argument. Return simpler values.")
    return parts


def join(codec: TypeCodec[Any], parts: Any) -> Any:
    try:
        value = codec.decode(parts)
    except Exception as error:
        raise _raised("decode", codec, error) from None
    if not isinstance(value, codec.cls):
        raise ValueRefused(f"the decode of {codec} returned a {type(value).__name__}.")
    return value


def _raised(which: str, codec: TypeCodec[Any], error: Exception) -> ValueRefused:
    return ValueRefused(f"the {which} of {codec} raised {type(error).__name__}: {error}")
