"""The encoded form of a value, and its bytes.

A *wire* value is None, a bool, a 64-bit int, a float, a short str or bytes, a `Bulk`, a `Blob`,
or a list or dict of wire values. It is never changed once made, so states share its parts
freely. A dict with the key `TAG` is a record, whose other keys are its fields, or a value of a
standard type, which is held under `VALUE`. No key of a user's dict is encoded as None, so data
cannot pose as a tag.
"""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.msgpack import Ext

from anabranch.state.blob import Blob, from_source

Wire = Any
TAG = None
VALUE = 0
UNSET = b"?"
"""Starts the key that marks a Pydantic field as never assigned."""

BULK = 1024
"""From this length on, text and bytes are stored by hash."""

_BLOB, _BYTES, _TEXT, _INLINE_BYTES, _INLINE_TEXT = range(5)


class Bulk:
    """Long text or bytes, or text that is not valid Unicode. It is loaded when first used."""

    __slots__ = ("_blob", "_parts", "_value", "is_text")

    def __init__(self, value: str | bytes | None, blob: Blob | None = None, is_text: bool = False):
        self._value, self._blob = value, blob
        self.is_text = is_text or isinstance(value, str)
        self._parts: tuple[Bulk, Wire] | None = None

    def extended(self, tail: Wire) -> "Bulk":
        """With a tail. They are joined when first used, or a journal of appends would be slow."""
        whole = Bulk(None, None, self.is_text)
        whole._parts = (self, tail)
        return whole

    @property
    def value(self) -> Any:
        if self._parts is not None:
            head, tails = self, []
            while head._parts is not None:
                head, tail = head._parts
                tails.append(tail.value if type(tail) is Bulk else tail)
            self._value, self._parts = head.value[:0].join([head.value, *tails[::-1]]), None
        elif self._value is None:
            content = self.blob().content
            self._value = content.decode(errors="surrogatepass") if self.is_text else content
        return self._value

    def blob(self) -> Blob:
        if self._blob is not None:
            return self._blob
        return Blob(self.value.encode(errors="surrogatepass") if self.is_text else self.value)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Bulk) and self.is_text == other.is_text and self.value == other.value
        )

    __hash__ = None  # type: ignore[assignment]


def text(value: str | bytes) -> Wire:
    """The wire form of a str or of bytes."""
    if len(value) >= BULK:
        return Bulk(value)
    if isinstance(value, str) and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            return Bulk(value)
    return value


def same(a: Wire, b: Wire) -> bool:
    """Equality that tells 1 from True and 0.0 from -0.0, and minds the order of keys."""
    if a is b:
        return True
    kind = type(a)
    if kind is not type(b):
        return False
    if kind is list:
        return len(a) == len(b) and all(map(same, a, b))
    if kind is dict:
        if TAG in a:  # the order of a record's fields is its class's business
            return a.keys() == b.keys() and all(same(value, b[key]) for key, value in a.items())
        return list(a) == list(b) and all(map(same, a.values(), b.values()))
    return bool(a.hex() == b.hex() if kind is float else a == b)


class Packer:
    """Turns wire values into MessagePack, setting aside in `blobs` what is stored by hash."""

    def __init__(self) -> None:
        self.blobs: list[Blob] = []
        self.pack = msgspec.msgpack.Encoder(enc_hook=self._refer).encode

    def _refer(self, value: Blob | Bulk) -> Ext:
        if isinstance(value, Blob):
            code, blob = _BLOB, value
        else:
            code, blob = _TEXT if value.is_text else _BYTES, value.blob()
        self.blobs.append(blob)
        name = blob.name.encode(errors="surrogatepass")
        about = (name, blob.media_type) if code == _BLOB else ()
        return Ext(code, msgspec.msgpack.encode((bytes.fromhex(blob.sha256), blob.size, *about)))

    def take(self) -> list[Blob]:
        blobs, self.blobs = self.blobs, []
        return blobs


class SnapshotPacker(Packer):
    """Refers only to what a store holds already, so that a dropped snapshot leaves nothing."""

    def _refer(self, value: Blob | Bulk) -> Ext:
        if isinstance(value, Blob) or value._blob is not None:
            return super()._refer(value)
        return Ext(_INLINE_TEXT if value.is_text else _INLINE_BYTES, value.blob().content)


def unpacker(fetch: Callable[[str, int], bytes]) -> Callable[[bytes], Wire]:
    """The reverse of `Packer.pack`. `fetch` gives a part of the content with a hash."""

    def resolve(code: int, data: memoryview) -> Blob | Bulk:
        if code >= _INLINE_BYTES:
            return Bulk(str(data, errors="surrogatepass") if code == _INLINE_TEXT else bytes(data))
        digest, size, *about = msgspec.msgpack.decode(data)
        sha256 = digest.hex()
        name, media_type = about or (b"", None)
        name = name.decode(errors="surrogatepass")
        blob = from_source(lambda index: fetch(sha256, index), size, sha256, name, media_type)
        return blob if code == _BLOB else Bulk(None, blob, code == _TEXT)

    return msgspec.msgpack.Decoder(ext_hook=resolve).decode
