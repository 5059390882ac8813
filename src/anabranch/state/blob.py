"""Binary content with a name and a media type."""

import hashlib
import io
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, BinaryIO

PART = 1 << 20
"""Content is read, written and stored in parts of this many bytes."""

_IN_MEMORY = 8 * PART
_UNKNOWN = "application/octet-stream"

Parts = Callable[[int], bytes]
"""Gives the part with an index."""


class Blob:
    """Content that never changes. Branches share it, and a store keeps it once, by hash.

    It has a `name`, a `media_type` and a `size` in bytes.
    """

    __slots__ = ("_sha256", "_source", "media_type", "name", "size")
    name: str
    media_type: str
    size: int
    _sha256: str | None
    _source: bytes | Parts

    def __init__(self, content: bytes, name: str = "", media_type: str | None = None) -> None:
        if not isinstance(content, bytes | bytearray | memoryview):
            raise TypeError(
                f"A Blob holds bytes, not {type(content).__name__}. "
                "Encode text first, or use Blob.from_path(...) for a file."
            )
        content = bytes(content)
        self._fill(content, len(content), None, name, media_type)

    def _fill(
        self, source: bytes | Parts, size: int, sha256: str | None, name: str, media: str | None
    ) -> None:
        if media is None and name:
            import mimetypes

            media = mimetypes.guess_type(name)[0]
        values = (sha256, source, str(media or _UNKNOWN), str(name), size)
        for slot, value in zip(self.__slots__, values, strict=True):
            object.__setattr__(self, slot, value)

    @classmethod
    def from_path(
        cls, path: str | os.PathLike[str], name: str | None = None, media_type: str | None = None
    ) -> "Blob":
        """The file as it is now: it may be changed or deleted afterwards."""
        with open(path, "rb") as file:
            chunks = iter(partial(file.read, PART), b"")
            return cls.from_chunks(
                chunks, os.path.basename(path) if name is None else name, media_type
            )

    @classmethod
    def from_chunks(
        cls, chunks: Iterable[bytes], name: str = "", media_type: str | None = None
    ) -> "Blob":
        """Content of any size. Past 8 MB it is kept in a temporary file instead of in memory."""
        spool, digest = _Spool(), hashlib.sha256()
        for chunk in chunks:
            spool.file.write(chunk)
            digest.update(chunk)
        size = spool.file.tell()
        spool.file.seek(0)
        source = spool.file.read() if size <= _IN_MEMORY else spool.part
        return from_source(source, size, digest.hexdigest(), name, media_type)

    def named(self, name: str, media_type: str | None = None) -> "Blob":
        """The same content under another name, with no copy made."""
        return from_source(self._source, self.size, self.sha256, name, media_type)

    @property
    def content(self) -> bytes:
        """All of it, in memory."""
        return self._source if isinstance(self._source, bytes) else b"".join(self.chunks())

    @property
    def sha256(self) -> str:
        """The hash of the content, in hexadecimal."""
        digest = self._sha256 or hashlib.sha256(self.content).hexdigest()
        object.__setattr__(self, "_sha256", digest)
        return digest

    def chunks(self) -> Iterator[bytes]:
        """The content, a megabyte at a time."""
        source = self._source
        for index, start in enumerate(range(0, self.size, PART)):
            yield source[start : start + PART] if isinstance(source, bytes) else source(index)

    def open(self) -> BinaryIO:
        """A seekable file to read the content from."""
        if isinstance(self._source, bytes):
            return io.BytesIO(self._source)
        return io.BufferedReader(_Reader(self._source, self.size))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Blob never changes. Make a new one.")

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Blob) and self._identity() == other._identity())

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[str, str, str]:
        return self.sha256, self.name, self.media_type

    def __copy__(self) -> "Blob":
        return self

    def __deepcopy__(self, memo: object) -> "Blob":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Blob, (self.content, self.name, self.media_type)

    def __repr__(self) -> str:
        return f"Blob(name={self.name!r}, media_type={self.media_type!r}, size={self.size})"

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> Any:
        from pydantic_core import core_schema

        return core_schema.is_instance_schema(cls)


def from_source(
    source: bytes | Parts, size: int, sha256: str, name: str = "", media_type: str | None = None
) -> Blob:
    """A blob whose hash is known, and whose content may be fetched only when it is read."""
    blob = Blob.__new__(Blob)
    blob._fill(source, size, sha256, name, media_type)
    return blob


class _Spool:
    def __init__(self) -> None:
        import tempfile

        self.file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self.file.close)

    def part(self, index: int) -> bytes:
        with self._lock:
            self.file.seek(index * PART)
            return self.file.read(PART)


class _Reader(io.RawIOBase):
    def __init__(self, parts: Parts, size: int) -> None:
        self._parts, self._size, self._at = parts, size, 0
        self._held = (-1, b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        if self._at >= self._size:
            return 0
        index, start = divmod(self._at, PART)
        if self._held[0] != index:
            self._held = (index, self._parts(index))
        piece = self._held[1][start : start + len(buffer)]
        buffer[: len(piece)] = piece
        self._at += len(piece)
        return len(piece)
