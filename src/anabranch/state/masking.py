"""Finds the values of secrets in text, however they are commonly spelt."""

import json
import re
import threading
from collections.abc import Iterable, Iterator
from itertools import takewhile
from operator import eq
from urllib.parse import quote, quote_plus

from anabranch.model.errors import ValueRefused

MASK = "***"
MASKED_FROM = 4
REFUSED_FROM = 8
"""A shorter value turns up by chance, and would fail steps that have done nothing wrong."""
_PART = 16
"""Messages cut long values short, so this much of either end, or of one line, is masked too."""
_ORIGIN = re.compile(r"https?://[^/?#@]*[/?]", re.IGNORECASE)

# These only grow, so other threads can read them without the lock.
masked: list[str] = []
refused: list[tuple[str, bytes, str]] = []
"""Each spelling of a revealed value, as text and as bytes, with its secret's name."""

_public: set[str] = set()
"""Beginnings and ends of secrets that stored URLs have too."""
_masked_values: set[str] = set()
_refused_values: set[str] = set()
_lock = threading.Lock()


def _spellings(value: str) -> set[str]:
    found = set()
    for each in {value, value.strip()}:  # one that is read from a file often ends in a newline
        raw = each.encode(errors="surrogatepass")
        quoted = json.dumps(each)[1:-1]
        found |= {each, quote(raw), quote(raw, safe=""), quote_plus(raw)}
        found |= {quoted, quoted.replace("/", "\\/"), json.dumps(each, ensure_ascii=False)[1:-1]}
        # Whether repr escapes an apostrophe depends on the text around the value.
        for shown in (repr(each + '"')[1:-2], ascii(each + '"')[1:-2], repr(raw + b'"')[2:-2]):
            found |= {shown, shown.replace("\\'", "'")}
    return found


def add_masked(value: str) -> None:
    if value not in _masked_values and len(value.strip()) >= MASKED_FROM:
        lines = [line for line in map(str.strip, value.splitlines()) if len(line) >= _PART]
        with _lock:
            masked.extend(_spellings(value).union(lines).difference(masked))
            _masked_values.add(value)


def add_refused(value: str, name: str) -> None:
    if value not in _refused_values and len(value.strip()) >= REFUSED_FROM:
        with _lock:
            refused.extend([(s, s.encode(errors="surrogatepass"), name) for s in _spellings(value)])
            _refused_values.add(value)


def add_public(url: str) -> None:
    """What a stored URL shares with one that is a secret is known, and hiding it would mislead."""
    for each in masked:
        for start, stop in _spans(url, each) if _ORIGIN.match(each) else ():
            part = url[start:stop]
            is_end = start > 0 and stop == len(url) and each.endswith(part)
            if part != each and (is_end or (start == 0 and not _may_be_cut(url, each, stop))):
                _public.add(part)


def _may_be_cut(url: str, secret: str, shared: int) -> bool:
    """Whether it stops well into a segment that goes on in the secret."""
    stops = not url[shared : shared + 1].isalnum() and secret[shared] not in "/?#"
    return stops and len(url[:shared].rpartition("/")[2]) >= MASKED_FROM


def under(refusal: ValueRefused, key: object) -> ValueRefused:
    """Add a user's key to a refusal's path. The key may be what holds the secret."""
    if masked and (hidden := mask_text(shown := str(key))) is not shown:
        key = hidden
    return refusal.under(key)


def refuse_revealed(value: str | bytes) -> None:
    """Masking a state would hand asterisks to the next step, so it is refused instead."""
    if len(value) >= REFUSED_FROM:
        form = type(value) is bytes
        for entry in refused:
            if entry[form] in value:  # type: ignore[operator]
                raise ValueRefused(
                    f"it holds the value of the secret {entry[2]}, which must not be stored. "
                    f"Keep Secret({entry[2]!r}) in the state, and reveal it where it is used."
                )


def mask_text(text: str) -> str:
    """The very same object if it holds no secret."""
    pieces, done = [], -1
    for start, stop in sorted(span for each in masked for span in _hidden(text, each)):
        if start > done:  # those that overlap or touch become one
            pieces += [text[max(done, 0) : start], MASK]
        done = max(done, stop)
    return "".join([*pieces, text[done:]]) if pieces else text


def mask_bytes(data: bytes) -> bytes:
    text = data.decode(errors="surrogateescape")
    hidden = mask_text(text)
    return data if hidden is text else hidden.encode(errors="surrogateescape")


def _hidden(text: str, spelling: str) -> Iterator[tuple[int, int]]:
    for start, stop in _spans(text, spelling):
        part = text[start:stop]
        if part == spelling or not (part in _public or _is_other_url(part, text[stop : stop + 1])):
            yield start, stop


def _is_other_url(part: str, following: str) -> bool:
    """Whether it goes another way than the secret does, with hardly more in common than a host."""
    origin = _ORIGIN.match(part)
    return bool(origin and following.isalnum() and len(part) - origin.end() < MASKED_FROM)


def _spans(text: str, spelling: str) -> Iterable[tuple[int, int]]:
    size = len(spelling)
    for start in _places(text, spelling[:_PART]):
        yield start, start + _shared(spelling, text[start : start + size])
    for start in _places(text, spelling[-_PART:]) if size > _PART else ():
        stop = start + _PART
        before = text[max(stop - size, 0) : stop]
        yield stop - _shared(spelling[::-1], before[::-1]), stop


def _shared(a: str, b: str) -> int:
    return sum(takewhile(bool, map(eq, a, b)))


def _places(text: str, part: str) -> Iterator[int]:
    at = -1
    while (at := text.find(part, at + 1)) >= 0:
        yield at
