"""Writing to the standard streams. Whatever users and stores supply is only ever text."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TextIO

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

Span = tuple[str, str]
"""Text, and its Rich style."""
Line = str | list[Span]

_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_ASCII = str.maketrans("✓✗●◆↻○━─├└│…·", "+x*?~o#-|`|.-")


class Stream:
    def __init__(self, file: TextIO) -> None:
        self.file = file
        self.is_terminal = file.isatty() and os.environ.get("TERM") != "dumb"
        self._encoding = file.encoding or "utf-8"

    @cached_property
    def console(self) -> "Console":
        from rich.console import Console

        return Console(file=self.file, markup=False, emoji=False, highlight=False)

    @property
    def width(self) -> int:
        return self.console.width if self.is_terminal else 120

    def write(self, *lines: Line, crop: bool = False) -> None:
        """Without `crop` a terminal wraps long lines itself, so that a command can be copied."""
        if self.is_terminal and not all(isinstance(line, str) for line in lines):
            overflow: Literal["ellipsis", "ignore"] = "ellipsis" if crop else "ignore"
            self.console.print(self.styled(lines), no_wrap=True, overflow=overflow, crop=crop)
        elif lines:
            self.put("\n".join(self._safe(unstyled(line)) for line in lines))

    def write_json(self, data: Any) -> None:
        self.put(json.dumps(data, allow_nan=False))

    def put(self, text: str) -> None:
        with self._reader_may_leave():
            self.file.write(text + "\n")
            self.file.flush()

    def flush(self) -> None:
        with self._reader_may_leave():
            self.file.flush()

    def styled(self, lines: "tuple[Line, ...] | list[Line]") -> "Text":
        from rich.text import Text

        spans = ([(line, "")] if isinstance(line, str) else line for line in lines)
        return Text("\n", no_wrap=True, overflow="ellipsis").join(
            Text.assemble(*((self._safe(text), style) for text, style in line)) for line in spans
        )

    def _safe(self, text: str) -> str:
        text = _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)
        if self._encoding.lower().startswith("utf"):
            return text
        encoded = text.translate(_ASCII).encode(self._encoding, "backslashreplace")
        return encoded.decode(self._encoding)

    @contextmanager
    def _reader_may_leave(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:  # Python would flush once more at exit, and complain
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self.file.fileno())


class Streams(NamedTuple):
    out: Stream
    err: Stream


def unstyled(line: Line) -> str:
    return line if isinstance(line, str) else "".join(text for text, _ in line)


def clip(text: str, width: int) -> str:
    """One line of at most `width` characters."""
    line = " ".join(text[: width + 1].splitlines())
    return line if len(text) <= width else line[: width - 1] + "…"


@contextmanager
def standard_streams(*, exclusive: bool, restore: bool) -> Iterator[Streams]:
    """With `exclusive`, what other code prints goes to standard error, child processes included.

    Unless `restore` is set that lasts until exit, since an abandoned thread may yet print.
    """
    out, undo = sys.stdout, ExitStack()
    if exclusive:
        undo.callback(setattr, sys, "stdout", out)
        with suppress(OSError):  # a stream that is no file has no descriptor to share
            if (descriptor := out.fileno()) == 1:
                out.flush()
                out = undo.enter_context(open(os.dup(descriptor), "w", encoding=out.encoding))  # noqa: SIM115
                undo.callback(os.dup2, out.fileno(), descriptor)
                os.dup2(2, descriptor)
        sys.stdout = sys.stderr
    streams = Streams(Stream(out), Stream(sys.stderr))
    try:
        yield streams
    finally:
        streams.out.flush()
        if restore:
            undo.close()
        elif exclusive and out is not sys.__stdout__:
            out.close()
