"""A file's text, a block at a time, with places that can be gone back to."""

import io
import json
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from zlib import crc32

from anabranch.model.errors import Refusal
from anabranch.nodes.tables.places import BadFile, File, FileFault

BLOCK = 1 << 13
"""Small, so that the rows of one block seldom live to meet the garbage collector."""
LIMIT = 1 << 23
"""Characters in one row."""
TOO_LONG = f"it is longer than the limit of {LIMIT:,} characters."

UNDECODED = re.compile("[\udc80-\udcff]")
_OTHERS = {
    b"PK\x03\x04": "a zip archive or a workbook. Save it as CSV, or read 'zip://NAME::PATH'",
    b"\xd0\xcf\x11\xe0": "a workbook. Save it as CSV",
    b"PAR1\x15": "Parquet. Use read_parquet",
}

Chunks = Iterator[tuple[list[Any], Any]]
"""Rows, and the place after them or None."""


class BadRow(FileFault):
    """A row cannot be read. `item` is its text, of which `cause` may quote a name or a tag."""

    def __init__(self, file: str, cause: str, line: int, item: str | None = None) -> None:
        super().__init__(file, cause, line)
        self.item = item


class FileChanged(Refusal):
    """What a run has read is no longer what the files hold."""

    def __init__(self, what: str) -> None:
        super().__init__(what)

    def __str__(self) -> str:
        return f"{self.args[0]} since this run read from it. Put it back, or start a new run."


def lines_in(text: str) -> int:
    """How many end in it."""
    ends = text.count("\n")
    return ends + text.count("\r") - text.count("\r\n") if "\r" in text else ends


def split_lines(text: str) -> list[str]:
    """With their ends. The quicker way also parts lines at characters that a cell may hold."""
    if any(map(text.__contains__, "\v\f\x1c\x1d\x1e\x85\u2028\u2029")):
        return io.StringIO(text, newline="").readlines()
    return text.splitlines(keepends=True)


@contextmanager
def text_of(file: File, encoding: str) -> Iterator["Text"]:
    stamp = file.stamp()
    with file.open() as stream:
        head = stream.peek(8)
        for mark, what in _OTHERS.items():
            if head.startswith(mark):
                raise BadFile(file.name, f"is {what}.")
        if (marked := json.detect_encoding(head)) != "utf-8":
            encoding = marked
        with io.TextIOWrapper(stream, encoding, "surrogateescape", newline="") as decoded:
            yield Text(file.name, stamp, decoded)


class Text:
    """`held` has been read and not yet dropped. It starts on `line`."""

    numbered = False
    """Whether a row is given with its file and line."""

    def __init__(self, name: str, stamp: str, stream: io.TextIOWrapper) -> None:
        self.name, self._stamp, self._stream = name, stamp, stream
        self.held, self.line, self.ended = "", 1, False
        self._dropped = self._sum = 0
        # For each block, the characters before it and what the stream needs to seek there.
        self._starts: deque[tuple[int, int]] = deque()

    def fill(self, size: int) -> bool:
        """Hold at least this many characters. False if there are fewer."""
        while len(self.held) < size and not self.ended:
            self._starts.append((self._dropped + len(self.held), self._stream.tell()))
            try:
                block = self._stream.read(max(BLOCK, size - len(self.held)))
            except UnicodeError:
                raise self.fault(f"here or further on, {self.undecoded}") from None
            self.held += block
            self.ended = not block
        return len(self.held) >= size

    def drop(self, count: int) -> None:
        gone, self.held = self.held[:count], self.held[count:]
        self._sum = crc32(gone.encode(errors="surrogatepass"), self._sum)
        self._dropped += len(gone)
        self.line += lines_in(gone)
        while len(self._starts) > 1 and self._starts[1][0] <= self._dropped:
            self._starts.popleft()

    @property
    def place(self) -> list[Any]:
        start, offset = self._starts[0]
        return [self._stamp, str(offset), start, self._dropped, self._sum, self.line]

    def go_to(self, place: list[Any]) -> None:
        """Seek. In a file that has been touched, read up to there, to see that all is the same."""
        stamp, offset, start, dropped, total, line = place
        if stamp and stamp == self._stamp:
            self._stream.seek(int(offset))
            self._stream.read(dropped - start)
            self._starts = deque([(start, int(offset))])
            self.held, self.ended = "", False
            self._dropped, self._sum, self.line = dropped, total, line
            return
        while self._dropped < dropped and self.fill(1):
            self.drop(dropped - self._dropped)
        if (self._dropped, self._sum) != (dropped, total):
            raise FileChanged(f"{self.name} has changed before line {line}")
        self.line = line

    def lines(self, size: int) -> str:
        """The whole lines among the next `size` characters."""
        if not self.fill(size + 1):
            return self.held
        end = self.held.rfind("\n", 0, size + 1) + 1 or self.held.rfind("\r", 0, size) + 1
        return self.held[:end]

    def chunks(self, parse: Callable[[str, bool], tuple[list[Any], int]]) -> Chunks:
        """`parse` gets whole lines, and whether no more can be had. It gives rows and how many
        characters they took, which is 0 to ask for more."""
        size = BLOCK
        while self.fill(1):
            piece = self.lines(size)
            last = size >= LIMIT or (self.ended and len(piece) == len(self.held))
            rows, used = parse(piece, last) if piece else ([], 0)
            if used:
                self.drop(used)
            elif last:
                rows = [self.bad(TOO_LONG, self.held[:1000])]
                self._drop_line()
            else:
                size *= 2
                continue
            size = BLOCK
            yield rows, self.place

    def _drop_line(self) -> None:
        while self.fill(2) and not (end := re.search(r"\n|\r[^\n]", self.held)):
            self.drop(len(self.held) - 1)
        self.drop(end.start() + 1 if len(self.held) > 1 and end else 1)

    @property
    def undecoded(self) -> str:
        name = self._stream.encoding.removesuffix("-sig")
        return f"it is not {name} text. Give the file's 'encoding', such as cp1252."

    def good(self, row: Any, below: int) -> Any:
        return {"file": self.name, "line": self.line + below, "row": row} if self.numbered else row

    def bad(self, cause: str, row: str | None, below: int = 0) -> BadRow:
        """`below` counts lines from the start of what is held."""
        shown = row and UNDECODED.sub("\ufffd", row.rstrip("\r\n"))
        return BadRow(self.name, cause, self.line + below, shown)

    def fault(self, cause: str, below: int = 0) -> BadFile:
        return BadFile(self.name, cause, self.line + below)


def is_decoded(text: str) -> bool:
    return text.isascii() or not UNDECODED.search(text)
