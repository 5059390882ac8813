"""The options of one mapping of a document, held against the grammar."""

import re
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import msgspec

from anabranch.expressions.texts import has_expression
from anabranch.formats.documents.grammar import (
    ADAPTIVE,
    BATCH,
    COMMAS,
    MIGRATION,
    MISPLACED,
    QUEUE,
    RATE,
    RETRY,
    SCHEDULE,
    WEBHOOK,
    Option,
)
from anabranch.formats.documents.tree import Located, LocatedList, located, plain
from anabranch.model.durations import parse_duration
from anabranch.model.errors import Fault, nearest, suggest
from anabranch.model.pace import Adaptive, Rate
from anabranch.model.queue import Queue
from anabranch.model.retry import Retry
from anabranch.model.schedule import Schedule
from anabranch.model.webhook import Webhook

T = TypeVar("T")


class Spot(NamedTuple):
    """Where something is written."""

    file: str | None
    line: int | None
    written: Any = None

    def at(self, value: Any) -> "Spot":
        """Of a value that is written here, or below."""
        if isinstance(value, Located):
            return Spot(value.file, value.line, value)
        return Spot(self.file, self.line, value)

    def under(self, key: str | int) -> "Spot":
        line, holder = self.line, self.written
        if isinstance(holder, Located):
            line = holder.lines.get(str(key), line)
        elif isinstance(holder, LocatedList):
            line = holder.lines[int(key)]
        return Spot(self.file, line, holder[key])

    def each(self) -> list["Spot"]:
        """The elements of a list, or the one value that is written in its place."""
        if not isinstance(self.written, list):
            return [self]
        return [self.under(index).at(each) for index, each in enumerate(self.written)]

    def fault(self, place: str, message: str) -> Fault:
        return Fault(place, message, self.file, self.line)


class CanvasNote(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    text: str
    at: tuple[float, float]
    size: tuple[float, float] | None = None


class Canvas(msgspec.Struct, forbid_unknown_fields=True):
    """A box is named by its id. In a scatter's body that follows the scatter's and a slash."""

    boxes: dict[str, tuple[float, float]] = {}
    collapsed: list[str] = []
    notes: list[CanvasNote] = []


class _Wrong(Exception):
    """Its argument says what was expected."""


class Options:
    """What is wrong is reported and left out, so that all else is still checked."""

    def __init__(self, report: Callable[[Spot, str], None]) -> None:
        self._report = report
        self._shared: dict[str, Rate] = {}

    def read(self, spot: Spot, known: Mapping[str, Option]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in spot.written.items():
            if key not in known:
                advice = _advice(key, known)
                self._report(spot.under(key), f"{key!r} does not belong here. {advice}")
            elif known[key].computed and isinstance(value, str) and has_expression(value):
                found[key] = value
            elif value is None and known[key].form != "body":
                found[key] = None
            else:
                try:
                    found[key] = self._value(spot.under(key), known[key])
                except _Wrong as wanted:
                    advice = "".join(f" {each}" for each in wanted.args[1:])
                    message = f"`{key}` must be {wanted.args[0]}, not {plain(value)!r:.60}.{advice}"
                    self._report(spot.under(key), message)
        return found

    def _value(self, spot: Spot, option: Option) -> Any:
        value = spot.written
        match option.form:
            case tuple(choices) if value not in choices:
                raise _Wrong("one of its choices", suggest(value, choices))
            case tuple():
                return sys.intern(value)  # the stored form leaves out a default by identity
            case "join" if value in ("all", "first", "any"):
                return sys.intern(value)
            case "name" | "function":
                return _name(value)
            case "names":
                return list(map(_name, value if isinstance(value, list) else [value]))
            case "text" if not isinstance(value, str):
                raise _Wrong("text")
            case "path":
                return _path(value)
            case "paths":
                return {_path(key): _path(each) for key, each in _mapping(value).items()}
            case "ids" | "rules":
                return {key: _name(each) for key, each in _mapping(value).items()}
            case "needs":
                names = Option("names", "")
                return {key: self._value(spot.under(key), names) for key in _mapping(value)}
            case "count" if type(value) is not int or value < 1:
                raise _Wrong("a whole number from 1 up")
            case "join" if type(value) is not int or value < 1:
                raise _Wrong("all, first, any or a number from 1 up")
            case "mark" if value is not True:
                raise _Wrong("by itself", "It takes no condition: route a `switch` to it.")
            case "duration":
                return _duration(value)
            case "flag" if type(value) is not bool:
                raise _Wrong("true or false")
            case "values":
                return plain(_mapping(value))
            case "targets" | "flows" | "sources":
                return _mapping(value)
            case "into":
                return value if isinstance(value, dict | list) else _path(value)
            case "state":
                return plain(value) if isinstance(value, dict) else _name(value)
            case "retry":
                return self._retry(spot)
            case "batch" | "concurrency" if not isinstance(value, dict):
                return self._value(spot, Option("count", ""))
            case "batch":
                return self._mapped(spot, BATCH)
            case "concurrency":
                return (given := self._mapped(spot, ADAPTIVE)) and Adaptive(**given)
            case "rate":
                return self._rate(spot)
            case "queue" if isinstance(value, dict):
                return self._made(Queue, spot, QUEUE)
            case "queue" if type(value) is not int or value < 1:
                raise _Wrong("a number of runs from 1 up, or a mapping such as {limit: 4}")
            case "queue":
                return Queue(value)
            case "webhook" if not isinstance(value, dict):
                raise _Wrong("a mapping such as {wait: 10s, reply: answer}")
            case "webhook":
                return self._made(Webhook, spot, WEBHOOK)
            case "canvas":
                try:
                    return msgspec.convert(plain(value), Canvas)
                except msgspec.ValidationError as error:
                    raise _Wrong("`boxes`, `collapsed` and `notes`", f"{error}.") from None
            case "schedules":
                return [(self._schedule(at), at) for at in spot.each()]
            case "migrations":
                if not isinstance(value, list) or not all(
                    isinstance(each, dict) and each.get("name") for each in value
                ):
                    raise _Wrong("a list of mappings, each with a `name`")
                return [located(self.read(spot.at(each), MIGRATION), each) for each in value]
        return value

    def _retry(self, spot: Spot) -> Retry:
        if type(spot.written) is int and spot.written > 0:
            return Retry(spot.written)
        if not isinstance(spot.written, dict):
            raise _Wrong("a number of tries, or a mapping such as {tries: 3, delay: 1s}")
        return Retry(**self._mapped(spot, RETRY) or {})

    def _schedule(self, spot: Spot) -> Schedule | None:
        if isinstance(written := spot.written, dict):
            return self._made(Schedule, spot, SCHEDULE)
        if isinstance(written, str):
            is_cron = parse_duration(written) is None
            return Schedule(written) if is_cron else Schedule(every=_duration(written))
        examples = '"0 9 * * 1-5", 15m or {cron: "@daily", timezone: Europe/Paris}'
        advice = f" {COMMAS}" * (type(written) is int and written < 8)
        self._report(spot, f"a schedule is like {examples}, not {plain(written)!r:.60}.{advice}")
        return None

    def _made(self, kind: Callable[..., T], spot: Spot, known: Mapping[str, Option]) -> T | None:
        """None if a part cannot be read, since the rest would have faults for want of it."""
        given = self._mapped(spot, known) or {}
        written = {key for key, each in spot.written.items() if each is not None}
        return kind(**plain(given)) if given.keys() == written else None

    def _mapped(self, spot: Spot, known: Mapping[str, Option]) -> dict[str, Any] | None:
        """None if what it must have is missing or wrong."""
        given = {key: each for key, each in self.read(spot, known).items() if each is not None}
        for key in (key for key, each in known.items() if each.required and key not in given):
            if spot.written.get(key) is None:
                self._report(spot, f"`{key}` is missing. {known[key].about}")
            return None
        return given

    def _rate(self, spot: Spot) -> Rate | None:
        if not isinstance(spot.written, dict):
            short = re.fullmatch(r"([1-9][0-9]{0,11}) ?/ ?([0-9.]*)(.*)", str(spot.written))
            if not short or not parse_duration(per := (short[2] or "1") + short[3]):
                raise _Wrong("like 10/s, 100/5m or {count: 10, per: 1s}")
            return Rate(int(short[1]), _duration(per))
        if (given := self._mapped(spot, RATE)) is None:
            return None
        label = given.pop("share", None)
        rate = Rate(**given)
        if label is not None and self._shared.setdefault(label, rate) != rate:
            self._report(spot, f"the rates that share {label!r} differ. Make them the same.")
        return self._shared.get(label, rate)


def _advice(key: str, known: Mapping[str, Option]) -> str:
    if key in MISPLACED and "steps" not in known:
        return MISPLACED[key]
    if "cron" in known and not key.islower() and not nearest(key, known):
        return COMMAS
    if "node" in known and not nearest(key, known, cutoff=0.75):
        return "A node's parameters go under `with`, and the next step starts with a dash."
    return suggest(key, known)


def _name(value: Any) -> str:
    if isinstance(value, int):  # as it was typed: `end: 404`, `next: true`
        return str(value).lower()
    if not isinstance(value, str) or not value:
        raise _Wrong("a name")
    return value


def _path(value: Any) -> str:
    if not isinstance(value, str):
        raise _Wrong('a path in the state, such as "order.items"')
    return value


def _mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        is_list = isinstance(value, list)
        raise _Wrong("a mapping", *["Write `name: value` lines, with no dashes."] * is_list)
    return value


def _duration(value: Any) -> float:
    if isinstance(value, str) and (seconds := parse_duration(value)) is not None:
        return int(seconds) if seconds == int(seconds) else seconds
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise _Wrong("seconds, or a number with a unit, such as 250ms, 90s, 15m, 12h or 2d")
    return value
