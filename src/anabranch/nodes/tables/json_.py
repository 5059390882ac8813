"""The rows of a JSON list, and of JSON Lines."""

import json
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

from anabranch.model.errors import suggest
from anabranch.nodes.tables.places import BadFile
from anabranch.nodes.tables.text import (
    BLOCK,
    LIMIT,
    TOO_LONG,
    Chunks,
    Text,
    is_decoded,
    lines_in,
    split_lines,
)

_SPACE = re.compile(r"[ \t\r\n]*")
_TWICE = "an object in it has the same key twice."
_UNREADABLE = (ValueError, ArithmeticError, RecursionError)


def real(written: str) -> float | Decimal:
    """A float, unless that would be another number."""
    value = float(written)
    if (len(written) < 16 and 1e-300 < abs(value) < 1e300) or repr(value) == written:
        return value
    exact = Decimal(written)
    # Many programs write a float with 17 digits.
    return value if exact in (Decimal(repr(value)), Decimal(f"{value:.17g}")) else exact


_decode = msgspec.json.Decoder(float_hook=real).decode


def json_lines(text: Text, place: Any) -> Chunks:
    def parse(piece: str, last: bool) -> tuple[list[Any], int]:
        """All at once if all is well, which is far quicker."""
        lines = split_lines(piece)
        with suppress(*_UNREADABLE):
            if not text.numbered and _is_whole(rows := list(map(_decode, lines)), piece):
                return rows, len(piece)
        # Files that were joined end to end keep their marks.
        lines = [line.lstrip("\ufeff").strip() for line in lines]
        return [_line(text, line, at) for at, line in enumerate(lines) if line], len(piece)

    if place is not None:
        text.go_to(place)
    elif re.match(r"\s*(\[\s*[\r\n]|\{\s*[\r\n]|\[\s*\{.*\},\s*[\r\n])", text.lines(BLOCK)):
        raise text.fault("this is JSON over several lines, and not JSON Lines. Use read_json.")
    return text.chunks(parse)


def _line(text: Text, line: str, at: int) -> Any:
    try:
        if not _is_whole(row := _decode(line), line):
            json.loads(line, object_pairs_hook=_unique, parse_int=str)
    except KeyError:
        return text.bad(_TWICE, line, at)
    except _UNREADABLE as error:
        cause = f"it is not JSON: {str(error).removeprefix('JSON is malformed: ')}."
        return text.bad(cause if is_decoded(line) else text.undecoded, line, at)
    return text.good(row, at)


def _is_whole(value: Any, written: str) -> bool:
    """Whether it surely has every key. The library keeps one of two, and a colon goes with it."""
    escapes = "\\" in written and ("\\u003a" in written or "\\u003A" in written)
    return not escapes and msgspec.json.encode(value).count(b":") == written.count(":")


def _unique(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        raise KeyError


class JsonList:
    """Steps through the brackets and commas around the rows, which the library then reads."""

    def __init__(self, text: Text) -> None:
        self._text, self._at = text, 0
        self._doubts: list[str] = []
        self._decode = json.JSONDecoder(
            parse_float=real, parse_constant=self._constant, object_pairs_hook=self._object
        ).raw_decode

    def chunks(self, path: str, place: Any) -> Chunks:
        text, keys = self._text, path.split(".") if path else []
        if place is not None:
            text.go_to(place)
        elif not self._next():
            raise self._fault("the file is empty.")
        else:
            self._enter(keys)
        rows: list[Any] = []
        first = place is None
        try:
            while self._next() != "]":
                if not first:
                    self._take(",", "',' or ']'")
                rows.append(self._row())
                first = False
                if self._at >= BLOCK:
                    self._drop()
                    yield rows, text.place
                    rows = []
            self._take("]")
            self._leave(len(keys))
        except BadFile:
            yield rows, None
            raise
        yield rows, None

    def _enter(self, keys: list[str]) -> None:
        for key in keys:
            self._take("{", f"an object with the key {key!r}")
            seen: list[str] = []
            while self._next() != "}" and (name := self._key(first=not seen)) != key:
                seen.append(name)
                self._skip()
            if self._next() == "}":
                raise self._fault(f"there is no key {key!r}. {suggest(key, seen)}")
        if self._next() == "{":
            raise self._fault(
                "this is an object, and not a list. Give the key of the list in it as 'at'. "
                "If each line is an object, use read_jsonl."
            )
        self._take("[", "a list")

    def _leave(self, depth: int) -> None:
        for _ in range(depth):
            while self._next() != "}":
                self._key(first=False)
                self._skip()
            self._take("}")
        if self._next():
            raise self._fault("more follows the list. If each line is a row, use read_jsonl.")

    def _skip(self) -> None:
        """A list beside the rows may be as long as they are."""
        if self._next() == "[":
            self._take("[")
            while self._next() != "]":
                self._value()
                if self._next() != "]":
                    self._take(",", "',' or ']'")
                if self._at >= BLOCK:
                    self._drop()
            self._take("]")
        else:
            self._value()
        self._drop()

    def _key(self, *, first: bool) -> str:
        if not first:
            self._take(",", "',' or '}'")
        key = self._value()
        self._take(":")
        return str(key)

    def _row(self) -> Any:
        self._next()
        start, text = self._at, self._text
        value = self._value()
        written = text.held[start : self._at]
        if not is_decoded(written):
            self._doubts.append(text.undecoded)
        elif "\\ud" in written or "\\uD" in written:
            try:
                msgspec.json.encode(value)
            except UnicodeError:
                self._doubts.append("it holds half of a surrogate pair.")
        if self._doubts:
            return text.bad(self._doubts[-1], written, lines_in(text.held[:start]))
        return text.good(value, lines_in(text.held[:start])) if text.numbered else value

    def _value(self) -> Any:
        self._next()
        text = self._text
        while True:
            self._doubts.clear()
            ended, size = text.ended, len(text.held) - self._at
            try:
                value, end = self._decode(text.held, self._at)
                if ended or end + 2 < len(text.held):  # a number may go on, even after "e-"
                    self._at = end
                    return value
            except json.JSONDecodeError as error:
                cut = error.pos + 16 > len(text.held) or error.msg.startswith("Unterminated")
                if ended or not cut:
                    self._at = error.pos
                    raise self._fault(f"it is not JSON: {error.msg.removesuffix(' at')}.") from None
            except _UNREADABLE as error:
                raise self._fault(f"it cannot be read: {error}.") from None
            if size > LIMIT:
                raise self._fault(TOO_LONG)
            text.fill(self._at + min(2 * size, LIMIT) + 3)

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(made := dict(pairs)) < len(pairs):
            self._doubts.append(_TWICE)
        return made

    def _constant(self, word: str) -> None:
        self._doubts.append(f"{word} is not a JSON value.")

    def _next(self) -> str:
        """The next character that is not a space. Empty at the end."""
        text = self._text
        while True:
            self._at = _SPACE.match(text.held, self._at).end()  # type: ignore[union-attr]
            if self._at < len(text.held) or not text.fill(self._at + 1):
                return text.held[self._at : self._at + 1]

    def _take(self, mark: str, expected: str = "") -> None:
        if (found := self._next()) != mark:
            what = repr(found) if found else "the end of the file"
            raise self._fault(f"expected {expected or repr(mark)}, but found {what}.")
        self._at += 1

    def _drop(self) -> None:
        self._text.drop(self._at)
        self._at = 0

    def _fault(self, cause: str) -> BadFile:
        return self._text.fault(cause, lines_in(self._text.held[: self._at]))
