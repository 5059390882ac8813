"""The words on a diagram. Each is printable and short, whatever a flow holds."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from anabranch.expressions.texts import has_expression
from anabranch.model import graph as g
from anabranch.model.pace import Adaptive
from anabranch.runtime.code import Code, Definition
from anabranch.runtime.strategy import Sink
from anabranch.state import hints
from anabranch.state.secret import Secret

_WIDTH, _SOURCES = 32, 6
_IRI = re.compile(r"(?<![a-z0-9+.-])(?:[a-z][a-z0-9+.-]*://|urn:)[^\s|]+")
_HOST = re.compile(r"://(?:[^\s/]*@)?([\w.-]+)")
_FIELD = re.compile(r"\{\{\s*(?!secrets)([\w.]+)\s*\}\}")
_PRIVATE = re.compile(
    r"auth(?!or\b)|bearer|cookie|credential|dsn|header|key|pwd|secret|signature|token"
    r"|pass(?:w|phrase|code|$)|(?=[a-z]*\d)[a-z\d]{16}",  # this is how most keys look
    re.IGNORECASE,
)
_EXPRESSION = re.compile(r"\s*\{\{((?:(?!\}\}).)*)\}\}\s*", re.DOTALL)


def short(text: str, width: int = 2 * _WIDTH) -> str:
    """One line, with only the last part of each IRI, and without its middle if it is long."""
    text = _IRI.sub(lambda iri: re.split("[/#:]", iri[0].rstrip("/#:"))[-1], text)
    return _clip(text, width)


def _clip(text: str, width: int) -> str:
    if len(text) > width:
        text = f"{text[: width * 2 // 3]}...{text[3 - width // 3 :]}"
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def wrapped(text: str) -> list[str]:
    """Lines that end at a space if they can, and else after a separator in a name."""
    lines = [""]
    for word in text.split():
        pieces = [word] if len(word) <= _WIDTH else re.split(r"(?<=[_:/.|-])", word)
        for index, piece in enumerate(
            cut for each in pieces for cut in textwrap.wrap(each, _WIDTH)
        ):
            longer = f"{lines[-1]}{'' if index else ' '}{piece}".lstrip()
            lines[-1:] = [longer] if len(longer) <= _WIDTH else [lines[-1], piece]
    return lines if text else []


def title(each: g.Placement) -> str:
    """Its id, or nothing for a container whose id only repeats its kind and its first step."""
    match each:
        case g.Terminal():
            return short(each.name)
        case g.Sleep() | g.Break() | g.Continue() if each.id.partition(":")[0] == each.kind:
            return each.kind
        case g.Split() | g.Scatter() | g.Loop() | g.Try():
            return "" if each.id.partition(":")[0] == each.kind else short(each.id)
    return short(each.id)


def notes(each: g.Placement, flow: Definition) -> list[str]:
    """What it does, and then its settings."""
    settings = list(_settings(each))
    together = ", ".join(settings)
    found = [*_about(each, flow), *([together] if len(together) <= _WIDTH else settings)]
    return [clipped for note in found if (clipped := _clip(note, 2 * _WIDTH))]


def name_of(code: str, each: g.Placement) -> str:
    """Two functions with one name are told apart by their placements' ids."""
    return short(code.removesuffix(f"@{each.id}"))


def _about(each: g.Placement, flow: Definition) -> Iterator[str]:
    match each:
        case g.Single():
            yield from _unless_said(name_of(each.node, each), each)
            yield _hint(each.parameters, flow.code.get(each.node))
        case g.Embedded(flows=[name]):
            yield from _unless_said(short(name), each)
            yield _hint(each.parameters, flow.flows[name].prepare)
        case g.Embedded():
            yield f"one of {len(each.flows)}, by {each.by}"
        case g.Scatter():
            yield from _stream(each, flow)
        case g.Loop():
            if each.over:
                yield f"for each {each.item or 'item'} in {_bare(each.over).rstrip('?')}"
            if each.batch:
                yield f"in batches of {each.batch}"
            for word, condition in (("skip if", each.skip), ("until", each.until)):
                if condition:
                    yield f"{word} {_condition(condition, flow)}"
        case g.Wait():
            yield "waits for an answer"
        case g.Sleep():
            yield _time(each.seconds)
        case g.Terminal(failed=True):
            yield "failed"


def _stream(each: g.Scatter, flow: Definition) -> Iterator[str]:
    """Where its items come from, how they travel, and where they are written."""
    if each.over is not None:
        yield f"for each item in {_bare(each.over).rstrip('?')}"
    for at, (label, source) in enumerate(list(each.sources.items())[:_SOURCES]):
        name, code = name_of(source.function, each), flow.code[source.function]
        about = filter(None, [name * (name != short(label)), _hint(source.parameters, code)])
        yield ", ".join([f"{'and' if at else 'for each item'} from {short(label)}", *about])
    if len(each.sources) > _SOURCES:
        yield f"and from {len(each.sources) - _SOURCES:,} more"
    if batch := each.batch:
        key = batch.key if isinstance(batch.key, str) and not has_expression(batch.key) else "key"
        yield f"in batches of {batch.size:,}" + f" by {key}" * bool(batch.key or each.key_function)
    for what, strategy in (("results", each.strategy), ("errors", each.errors_strategy)):
        parts = flow.strategies[strategy].parts if strategy else ()
        if sinks := dict.fromkeys(part.name for part in parts if isinstance(part, Sink)):
            yield f"{what} to {', '.join(sinks)}"


def _unless_said(name: str, each: g.Placement) -> Iterator[str]:
    if not f"{title(each)}:".startswith(f"{name}:"):
        yield name


def _hint(given: Mapping[str, Any], code: Code | None) -> str:
    """The first parameter that is given. Pictures get shared, so in any doubt it is left out."""
    declared = code.parameters if code else {}
    name = next((each for each in (*declared, *given) if each in given and each != "into"), None)
    if name is None or (name in declared and Secret in hints.options(declared[name].hint)):
        return ""
    value = given[name]
    if isinstance(value, str) and (field := _FIELD.fullmatch(value.strip())):
        return f"{name}: {field[1]}"
    shown = "" if _PRIVATE.search(name) else _gist(name, value)
    return f"{name}: {shown}" if shown and not _PRIVATE.search(shown) else ""


def _gist(name: str, value: Any) -> str:
    match value:
        case str() if "://" in value or re.search("url|uri|hook", name, re.IGNORECASE):
            # The path of a webhook is often its credential.
            found = _HOST.search(value) or _FIELD.match(value)
            return found[1] if found else ""
        case str():
            return _clip(_bare(value), 1000)
        case bool() | float():
            return str(value)
        case int() if abs(value) < 10**15:
            return str(value)
        case dict():
            return ", ".join(map(str, value))
        case list() | tuple():
            return f"{len(value):,} in a list"
    return ""


def _settings(each: g.Placement) -> Iterator[str]:
    match each:
        case g.Single(once=True):
            yield "once"
        case g.Gather(join=join) if join != "all":
            yield f"join {join}"
        case g.Loop(max_iterations=int(most)):
            yield f"at most {most:,} passes"
        case g.Scatter(concurrency=Adaptive() as bounds):
            yield f"{bounds.least} to {bounds.most} at a time"
        case g.Scatter(concurrency=most) if most or not each.executor:
            yield f"{_bare(str(most or g.CONCURRENCY))} at a time"
    if rate := getattr(each, "rate", None):
        yield f"at most {rate.count:,} in {_time(rate.per)}"
    if retry := getattr(each, "retry", None):
        yield f"{retry.tries} tries"
    for limit in ("timeout", "deadline"):
        if time := getattr(each, limit, None):
            yield f"{limit} {_time(time)}"
    if each.executor:
        yield f"runs in {short(each.executor)}"
    if getattr(each, "on_error", "") == "continue" or getattr(each, "fallback", None) == {}:
        yield "goes on after errors"


def _time(seconds: float | str) -> str:
    if isinstance(seconds, str):
        return _bare(seconds)
    for size, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size and not seconds % size:
            return f"{seconds / size:g} {unit}"
    return f"{seconds:g} s"


def _condition(name: str, flow: Definition) -> str:
    if has_expression(name):
        return _bare(name)
    called = str(getattr(flow.code[name].function, "__name__", ""))
    return called if called.isidentifier() else "its condition holds"


def _bare(text: str) -> str:
    """An expression without its braces."""
    return match[1].strip() if (match := _EXPRESSION.fullmatch(text)) else text
