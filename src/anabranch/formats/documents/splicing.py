"""Writing a tree into the YAML text of an earlier one, so that only what differs is changed.

A library that loads and dumps would keep comments but respace the file, and would leave a comment
behind when its step moves.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import yaml

from anabranch.formats.documents.marks import Mark, marks_of
from anabranch.formats.documents.text import parse
from anabranch.formats.documents.tree import Path, plain, same
from anabranch.formats.documents.yaml_ import needs_quotes
from anabranch.model.errors import FlowError, UsageError

_SHORT = 72
"""The most characters of a list or mapping that is put on one line."""
_MERGE = "<<"
_BREAK = re.compile(r"(\r\n|\n|\r)")
_PLAIN = re.compile(r"[\w(/$][^\n]*(?<![\s:])")
_ENDS_A_LINE = re.compile(r" *,? *(#.*)?\n( *(#.*)?\n)* *[\]}]?")
_resolve = yaml.resolver.Resolver().resolve


def spliced(data: bytes, file: str, tree: Any, origins: Mapping[Path, Path | None]) -> bytes:
    """`origins` has the path in the old tree of each step, by its new one, or None if it is new."""
    old = plain(parse(data, file))
    if same(old, tree):
        return data
    text = text_of(data)
    is_ended = text.endswith("\n")
    text = _Splicer(text + "\n" * (not is_ended), old, origins).document(tree)
    # A text in a block may need its last line break.
    for each in (*[text.rstrip("\n")] * (not is_ended), text):
        try:
            if same(plain(parse(made := encoded_like(data, each), file)), tree, ordered=False):
                return made
        except FlowError as error:
            if "deep" in str(error) or " MB" in str(error):
                raise UsageError(f"It cannot be saved: {error.faults[0].message}") from None
    raise UsageError(
        "This change cannot be written without upsetting how the file is laid out. "
        "Make it in the file itself."
    )


def text_of(data: bytes) -> str:
    """With line feeds, whatever the file's line breaks are."""
    return _BREAK.sub("\n", data.decode(json.detect_encoding(data)))


def encoded_like(data: bytes, text: str) -> bytes:
    """A text with line feeds, in a file's encoding. Each line keeps the break that it has there."""
    encoding: str = json.detect_encoding(data)
    parts = _BREAK.split(data.decode(encoding))
    had = dict(zip(parts[::2], parts[1::2], strict=False))
    [(usual, _)] = Counter(parts[1::2] or ["\n"]).most_common(1)
    *lines, last = text.split("\n")
    ended = "".join(line + had.get(line, usual) for line in lines) + last
    mark = data[:2] if encoding == "utf-16" else b""
    encoding = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}.get(mark, encoding)
    return mark + ended.encode(encoding, "replace")


class _Splicer:
    def __init__(self, text: str, old: Any, origins: Mapping[Path, Path | None]) -> None:
        self._text, self._root, self._origins = text, marks_of(text, old), origins
        self._anchors: dict[str, Any] = {}
        """What each stands for, of those written so far."""
        self._holders = {path[:size] for path in origins for size in range(len(path) + 1)}
        self._lined = {
            path[:size]
            for path, origin in origins.items()
            if (mark := self._at(origin)) and not mark.in_flow
            for size in range(len(path))
        }
        """What holds a step that has lines of its own, and so may have comments."""

    def document(self, tree: Any) -> str:
        text, root = self._text, self._root
        if not root.is_block:
            return text[: root.start] + self._inline(tree, (), root, True) + text[root.end :]
        first, last = _ends(root)
        body = "".join(map("".join, self._entries(tree, (), root, first.column)))
        return text[: first.top] + body + text[last.bottom :]

    def _at(self, path: Path | None) -> Mark | None:
        mark = None if path is None else self._root
        for key in path or ():
            mark = mark.children.get(key) if mark else None
        return mark

    # Which old value each new one takes after

    def _children(
        self, value: Any, path: Path, old: Mark | None
    ) -> Iterator[tuple[Any, Any, Mark | None]]:
        marks = old.children if old and type(old.value) is type(value) else {}
        if isinstance(value, list):
            left, found = dict(marks), {}
            plainly = [index for index in range(len(value)) if (*path, index) not in self._origins]
            for index in plainly:
                near = (at for at in (index, *left) if at in left)
                at = next((k for k in near if same(left[k].value, value[index])), None)
                if at is not None:
                    found[index] = left.pop(at)
            found |= zip((k for k in plainly if k not in found), left.values(), strict=False)
            for index, each in enumerate(value):
                yield None, each, found.get(index) or self._at(self._origins.get((*path, index)))
            return
        keys, order = list(value), list(marks)
        if _MERGE in marks and (merged := self._merged(marks[_MERGE], value)) is not None:
            keys = [
                k for k in keys if k in marks or k not in merged or not same(merged[k], value[k])
            ]
            keys.insert(order.index(_MERGE), _MERGE)
        for index, key in enumerate(keys):
            mark = marks.get(key)
            if key == _MERGE and key not in value:
                yield key, ..., mark
                continue
            if (origin := self._at(self._origins.get((*path, key)))) is not None:
                mark = origin
            elif mark is None and len(keys) == len(order) and order[index] not in (*keys, _MERGE):
                mark = marks[order[index]]  # it is renamed
            yield key, value[key], mark

    def _merged(self, mark: Mark, value: dict[str, Any]) -> dict[str, Any] | None:
        """What a `<<` gives, if it may stay."""
        merged: dict[str, Any] = {}
        for each in [mark] if mark.alias else mark.children.values():
            if not isinstance(given := self._anchors.get(each.alias or ""), dict):
                return None
            merged = given | merged
        return merged if merged.keys() <= value.keys() and _MERGE not in value else None

    def _stays(self, value: Any, old: Mark) -> bool:
        if value is ...:
            return True
        if old.alias is not None:
            return old.alias in self._anchors and same(self._anchors[old.alias], value)
        return not (old.refers and old.children) and same(old.value, value)

    def _note(self, value: Any, old: Mark) -> str:
        """The anchor that it keeps, as text."""
        if old.anchor is None:
            return ""
        self._anchors[old.anchor] = value
        return f"&{old.anchor} "

    # In lines

    def _entries(
        self, value: Any, path: Path, old: Mark | None, column: int
    ) -> list[tuple[str, str]]:
        """Each as the comments above it, and its own lines."""
        return [
            self._entry(key, each, (*path, index if key is None else key), mark, column)
            for index, (key, each, mark) in enumerate(self._children(value, path, old))
        ]

    def _entry(
        self, key: str | None, value: Any, path: Path, old: Mark | None, column: int
    ) -> tuple[str, str]:
        text = self._text
        if old is None or old.head < 0 or (old.key is None) != (key is None):
            head = "-" if key is None else f"{self._key(key, old)}:"
            return self._fresh(head, value, path, old, column, "")
        above = text[old.top : max(old.top, old.head - old.column)]
        start, head = old.head, " " * old.column
        if key is not None and old.key is not None:
            start, head = old.key[1], head + self._key(key, old)
        # The steps inside may have changed places, though they are all alike.
        if not (old.is_block and path in self._holders) and self._stays(value, old):
            self._note(value, old)
            own = head + text[start : old.bottom]
        elif old.is_block and value and type(value) is type(old.value):
            first, last = _ends(old)
            (lead, line), *rest = self._entries(value, path, old, first.column)
            if first.top == first.head:  # it shares the dash's line
                above, lead = above + _shifted(lead, old.column - first.column), ""
                line = line[first.column :]
            own = head + text[start : first.top] + lead + line + "".join(map("".join, rest))
            own += text[last.bottom : old.bottom]
            self._note(value, old)
        elif self._fits_in_line(value, path, old) and old.start < old.end:
            inline = self._inline(value, path, old, False)
            own = head + text[start : old.start] + inline + text[old.end : old.bottom]
        else:
            after = start if old.is_block or old.style in ("|", ">") else old.end
            found = re.search(r"\s+#.*", text[after : text.index("\n", after)])
            head = "-" if key is None else f"{head.lstrip(' ')}:"
            more, own = self._fresh(head, value, path, old, old.column, found[0] if found else "")
            above += more
        return _shifted(above, column - old.column), _shifted(own, column - old.column)

    def _fits_in_line(self, value: Any, path: Path, old: Mark | None) -> bool:
        if isinstance(value, str) and "\n" in value and _literal(value, 0):
            return bool(old and old.style in ('"', "'"))
        if old and (old.is_block or old.style in ("|", ">")):
            return False
        if not isinstance(value, dict | list) or not value:
            return True
        if path in self._lined:
            return False
        if old and old.children and type(old.value) is type(value):
            return True
        if path in self._holders or "canvas" in path[-1:] or path[-2:] == ("canvas", "boxes"):
            return False
        return len(text := repr(value)) <= _SHORT and "\\n" not in text

    def _fresh(
        self, head: str, value: Any, path: Path, old: Mark | None, column: int, comment: str
    ) -> tuple[str, str]:
        head = " " * column + head
        is_filled = isinstance(value, dict | list) and value
        if self._fits_in_line(value, path, old) or not (is_filled or isinstance(value, str)):
            inline = "" if value is None else f" {self._inline(value, path, old, False)}"
            return "", f"{head}{inline}{comment}\n"
        if isinstance(value, str):
            if literal := "\n" in value and _literal(value, column + 2):
                return "", f"{head} {literal[0]}{comment}\n{literal[1]}"
            return "", f"{head} {_scalar(value, None, False)}{comment}\n"
        (lead, line), *rest = self._entries(value, path, old, column + 2)
        others = "".join(map("".join, rest))
        if head.strip() != "-":
            return "", f"{head}{comment}\n{lead}{line}{others}"
        above = f"{' ' * column}{comment.strip()}\n" * bool(comment) + _shifted(lead, -2)
        return above, f"{head} {line[column + 2 :]}{others}"

    # On one line

    def _key(self, key: str, old: Mark | None) -> str:
        written = self._text[old.key[0] : old.key[1]] if old and old.key else None
        if written is not None and key == (written[1:-1] if written[0] in "\"'" else written):
            return written
        return _scalar(key, None, True)

    def _inline(self, value: Any, path: Path, old: Mark | None, in_flow: bool) -> str:
        text = self._text
        if old and (old.is_block or old.style in ("|", ">") or old.start == old.end):
            old = None
        if old and (old.in_flow or not in_flow or old.style) and self._stays(value, old):
            self._note(value, old)
            return text[old.start : old.end]
        if not isinstance(value, dict | list):
            anchor = self._note(value, old) if old else ""
            return anchor + _scalar(value, old.style if old else None, in_flow)
        children = list(self._children(value, path, old))
        items = [
            ("" if key is None else f"{self._key(key, mark)}: ")
            + self._inline(each, (*path, index if key is None else key), mark, True)
            for index, (key, each, mark) in enumerate(children)
        ]
        opening, closing = "{}" if isinstance(value, dict) else "[]"
        gaps: list[str] = []
        if old and old.children and items and type(old.value) is type(value):
            spans = [((it.key or (it.start,))[0], it.end) for it in old.children.values()]
            if text[old.start : spans[0][0]]:  # a lone pair in a list needs no braces
                opening, closing = text[old.start : spans[0][0]], text[spans[-1][1] : old.end]
                gaps = [text[a[1] : b[0]] for a, b in pairwise(spans)]
                self._note(value, old)
                if all(map(_ENDS_A_LINE.fullmatch, (*gaps, closing))):
                    ends = dict(zip(map(id, old.children.values()), (*gaps, closing), strict=True))
                    owned = [ends.get(id(mark), "") for _, _, mark in children]
                    return _one_a_line(opening, items, owned, closing, text, spans[0][0])
        gaps += [gaps[-1] if gaps and "#" not in gaps[-1] else ", "] * len(items)
        joined = "".join(gap + item for gap, item in zip(["", *gaps], items, strict=False))
        return opening + joined + closing


def _ends(block: Mark) -> tuple[Mark, Mark]:
    """Its first entry and its last, which may be the same."""
    entries = block.children.values()
    return next(iter(entries)), next(reversed(entries))


def _one_a_line(
    opening: str, items: list[str], owned: list[str], closing: str, text: str, first: int
) -> str:
    """In brackets, each with the comments that followed it."""
    indent = " " * (first - text.rfind("\n", 0, first) - 1)
    made = opening
    for number, (item, gap) in enumerate(zip(items, owned, strict=True), 1):
        is_last = number == len(items)
        comments = re.sub(r"^[ \t]*,", "", gap.rpartition("\n")[0])
        comma = "," * (not is_last or closing.lstrip(" \t").startswith(","))
        made += f"{item}{comma}{comments}\n" + (closing.rpartition("\n")[2] if is_last else indent)
    return made


def _shifted(lines: str, by: int) -> str:
    if by > 0:
        return re.sub(r"(?m)^(?=.)", " " * by, lines)
    return re.sub(rf"(?m)^ {{1,{-by}}}", "", lines) if by else lines


def _literal(text: str, column: int) -> tuple[str, str] | None:
    """The sign and the lines of a text as a block, if it can be one."""
    lines = text.removesuffix("\n").split("\n")
    if not (lines[0][:1].strip() and lines[-1].strip() and "".join(lines).isprintable()):
        return None
    sign = "|" if text.endswith("\n") else "|-"
    return sign, "".join(f"{' ' * column}{line}\n" if line else "\n" for line in lines)


def _scalar(value: Any, style: str | None, in_flow: bool) -> str:
    if value is None or isinstance(value, int) or (type(value) is float and math.isfinite(value)):
        return json.dumps(value)
    if not isinstance(value, str):
        raise UsageError(f"A document cannot hold {value!r:.60}.")
    if style == "'" and value.isprintable():
        return "'" + value.replace("'", "''") + "'"
    is_plain = (
        style is None
        and _PLAIN.fullmatch(value)
        and not re.search(r": | #|[\[\]{},?]" if in_flow else r": | #", value)
        and not needs_quotes(value)
        and _resolve(yaml.ScalarNode, value, (True, False)).endswith(":str")
    )
    if is_plain:
        return value
    return yaml.dump(value, default_style='"', allow_unicode=True, width=1 << 30).rstrip("\n")
