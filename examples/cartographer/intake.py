"""The sources: one for each format, built on Anabranch's readers."""

import re
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from anabranch import Context, Refusal, Source, source
from anabranch.nodes import BadFile, BadRow, read_csv, read_json, read_jsonl, read_yaml

from .events import FIELDS, Event, Reject
from .survey import Survey

READERS: dict[str, Source[..., Iterator[Any]]] = {
    "csv": read_csv,
    "json": read_json,
    "jsonl": read_jsonl,
    "yaml": read_yaml,
}
_SUFFIXES = {"tsv": "csv", "ndjson": "jsonl", "yml": "yaml"} | {each: each for each in READERS}


def format_of(name: str) -> str | None:
    return _SUFFIXES.get(Path(name.lower().removesuffix(".gz")).suffix[1:])


@source
def feed(survey: Survey, ctx: Context, *, format: str) -> Iterator[Event]:
    """An event for each row of each file in one format.

    The cursor is where a resumed run takes it up: the file, the count of its rows so far, and the
    reader's own cursor. It is set after the events that it covers.
    """
    assert survey.feeds is not None
    names = [name for name in survey.files if format_of(name) == format]
    first, row, place = ctx.cursor or (0, 0, None)
    for index, name in enumerate(names[first:], first):
        path = (survey.feeds / name).resolve()
        reading = SimpleNamespace(cursor=place)
        try:
            for value in READERS[format](survey, reading, path=path, numbered=True):
                if reading.cursor is not place:
                    place = reading.cursor
                    ctx.cursor = (index, row, place)
                row += 1
                yield _event(name, row, value)
        except BadFile as error:
            # The rest of the file is out of reach, and totals without it would mislead.
            line, cause = error.line, _discreet(error)
            raise Refusal(f"{name}{f', line {line}' if line else ''}: {cause}") from None
        row, place = 0, None


def _event(name: str, row: int, value: Any) -> Event:
    if isinstance(value, BadRow):
        line, cause = value.line, _discreet(value)
        return Event(name, line, row, reject=Reject(name, line, row, cause))
    line, value = value["line"], value["row"]
    if not isinstance(value, dict):
        return Event(name, line, row, reject=Reject(name, line, row, "it has no named fields."))
    # Other fields, such as a street address, stop here and never reach the journal.
    given: dict[str, str] = {}
    for key, each in value.items():
        known = FIELDS.get(key.lower().replace("_", "").replace(" ", ""))
        if known and each is not None and (text := str(each).strip()):
            if isinstance(each, list | dict) or given.setdefault(known, text) != text:
                reason = f"{known} has more than one value."
                return Event(name, line, row, reject=Reject(name, line, row, reason))
    return Event(name, line, row, given)


def _discreet(error: BadRow | BadFile) -> str:
    """A reader's cause, up to the first place where that may quote the file."""
    return re.sub(r"['\"&].*", "[withheld]", error.cause, flags=re.DOTALL)
