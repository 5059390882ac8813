"""The shape of a Dagonizer document."""

from collections.abc import Callable, Iterator
from typing import Any

from anabranch.formats.documents.tree import located
from anabranch.model.errors import Fault, nearest, suggest

Tree = dict[str, Any]
_Problem = tuple[Any, Any, str]
"""A mapping, the key in it that is at fault, and what is wrong."""
_Check = Callable[[Any, Any, Any], Iterator[_Problem]]
"""It is given a mapping, a key, and the value or an element of the list at that key."""


def fault(place: str, message: str, holder: Any, key: Any = None) -> Fault:
    """A fault at the line of a key, if the mapping was read from a file."""
    line = getattr(holder, "lines", {}).get(key, getattr(holder, "line", None))
    return Fault(place, message, getattr(holder, "file", None), line)


def checked(document: Tree, faults: list[Fault]) -> Tree | None:
    """What can be checked further: a faulty placement keeps only its id, and is of no kind."""
    place, wrong = str(document.get("@id") or "the document"), set()
    for holder, key, message in _DOCUMENT(document, "the document", document):
        faults.append(fault(place, message, holder, key))
        wrong.add(key if holder is document else "entrypoints")
    placements, sound = document.get("nodes"), []
    for each in placements if isinstance(placements, list) else ():
        if isinstance(each, dict):
            name = str(each.get("name") or each.get("@id") or place)
            found = [fault(name, text, *where) for *where, text in _PLACEMENT(each, "it", each)]
            faults += found
            stub = {"@id": str(each.get("@id") or name), "name": name, "@type": None}
            sound.append(located(stub, each) if found else each)
    if any(key in wrong or key not in document for key in ("@id", "entrypoints", "nodes")):
        return None
    return located({**document, "nodes": sound}, document)


def _is(what: str, test: Callable[[Any], Any]) -> _Check:
    def check(holder: Any, key: Any, value: Any) -> Iterator[_Problem]:
        if not test(value):
            yield holder, key, f"{key!r} must be {what}, not {value!r:.60}."

    return check


def _whole(least: int) -> _Check:
    return _is(
        f"a whole number from {least} up",
        lambda value: type(value) in (int, float) and value % 1 == 0 and value >= least,
    )


_TEXT = _is("text", lambda value: isinstance(value, str))
_NAME = _is("text that is not empty", lambda value: isinstance(value, str) and value)
_FLAG = _is("true or false", lambda value: isinstance(value, bool))
_NUMBER = _is("a number", lambda value: type(value) in (int, float))
_POSITIVE = _is("a number above 0", lambda value: type(value) in (int, float) and value > 0)
_OBJECT = _is("an object", lambda value: isinstance(value, dict))
_COUNT = _whole(1)


def _one_of(*valid: str) -> _Check:
    def check(holder: Any, key: Any, value: Any) -> Iterator[_Problem]:
        if value not in valid:
            yield holder, key, f"{key!r} cannot be {value!r:.60}. {suggest(value, valid)}"

    return check


def _list(element: _Check, least: int = 0) -> _Check:
    def check(holder: Any, key: Any, value: Any) -> Iterator[_Problem]:
        if not isinstance(value, list) or len(value) < least:
            what = "a list that is not empty" if least else "a list"
            yield holder, key, f"{key!r} must be {what}, not {value!r:.60}."
            return
        for each in value:
            yield from element(holder, key, each)

    return check


def _map(entry: _Check, least: int = 0) -> _Check:
    def check(holder: Any, key: Any, value: Any) -> Iterator[_Problem]:
        yield from _OBJECT(holder, key, value)
        if isinstance(value, dict):
            if len(value) < least:
                yield holder, key, f"{key!r} needs at least one entry."
            for name, each in value.items():
                yield from _TEXT(value, name, name)
                yield from entry(value, name, each)

    return check


def _object(fields: dict[str, _Check], *, closed: bool = True) -> _Check:
    """The name of an optional field ends in "?"."""
    checks = {name.removesuffix("?"): each for name, each in fields.items()}

    def check(holder: Any, key: Any, value: Any) -> Iterator[_Problem]:
        yield from _OBJECT(holder, key, value)
        if not isinstance(value, dict):
            return
        subject, meant = "" if holder is value else f"{key!r} ", set()
        for name, each in value.items():
            if name in checks:
                yield from checks[name](value, name, each)
            elif closed:
                meant.add(nearest(name, checks))
                yield value, name, f"{subject}has the unknown key {name!r}. {suggest(name, checks)}"
        for name in fields:
            if name in checks and name not in value and name not in meant:
                yield value, None, f"{subject}needs the key {name!r}."

    return check


def _tagged(tag: str, kinds: dict[str, dict[str, _Check]]) -> _Check:
    """An object whose fields depend on its value at `tag`."""
    checks = {kind: _object({tag: _TEXT, **fields}) for kind, fields in kinds.items()}
    unknown = _object({tag: _one_of(*kinds)}, closed=False)

    def check(holder: Any, key: Any, value: Any) -> Iterator[_Problem]:
        kind = str(value.get(tag)) if isinstance(value, dict) else ""
        return checks.get(kind, unknown)(holder, key, value)

    return check


def _reference(origin: str) -> _Check:
    fields = {"from": _one_of(origin), "path": _NAME, "candidates": _list(_NAME, 1)}
    dynamic = _tagged("@type", {"DagReference": fields})

    def check(holder: Any, key: Any, value: Any) -> Iterator[_Problem]:
        return (dynamic if isinstance(value, dict) else _NAME)(holder, key, value)

    return check


_PATHS = _map(_TEXT)
_RETRY = {
    "maxAttempts?": _COUNT,
    "strategy?": _one_of("constant", "linear", "exponential", "decorrelated-jitter"),
    "baseDelay?": _whole(0),
    "maxDelay?": _whole(0),
    **dict.fromkeys(("multiplier?", "jitterFactor?"), _NUMBER),
    **dict.fromkeys(("on?", "retryOn?", "abortOn?"), _list(_TEXT)),
}
_ADAPTIVE = {
    "enabled": _FLAG,
    **dict.fromkeys(("targetLatencyMs?", "scaleUpThreshold?", "scaleDownThreshold?"), _POSITIVE),
    **dict.fromkeys(("minConcurrency?", "maxConcurrency?", "sampleWindow?"), _COUNT),
    **dict.fromkeys(("adjustmentInterval?", "stepSize?"), _COUNT),
}
_EXECUTION = {
    "item": {
        "concurrency?": _COUNT,
        "throttle?": _object({"concurrencyLimit": _COUNT, "adaptive?": _object(_ADAPTIVE)}),
    },
    "reservoir": {
        "concurrency?": _COUNT,
        "reservoir": _object({"keyField": _NAME, "capacity": _COUNT, "idleMs?": _COUNT}),
    },
}
_GATHER = {
    "strategy": _NAME,
    **dict.fromkeys(("target?", "field?", "customNode?", "resultField?"), _NAME),
    **dict.fromkeys(("mapping?", "partitions?"), _PATHS),
}
_POLICY = {"mode?": _one_of("all", "any", "quorum"), "quorum?": _COUNT, "includeErrors?": _FLAG}
_PLACED = {"@id": _NAME, "name": _NAME}
_ROUTED = {**_PLACED, "outputs": _map(_NAME)}
_PLACEMENT = _tagged(
    "@type",
    {
        "SingleNode": {**_ROUTED, "node": _NAME, "retry?": _object(_RETRY, closed=False)},
        "EmbeddedDAGNode": {
            **_ROUTED,
            "dag": _reference("state"),
            "stateMapping?": _object({"input?": _PATHS, "output?": _PATHS}),
            "gatherResult?": _object({"resultField": _NAME}),
            "container?": _NAME,
        },
        "ScatterNode": {
            **_ROUTED,
            "source": _NAME,
            "body": _object({"node?": _NAME, "dag?": _reference("item")}),
            **dict.fromkeys(("itemKey?", "reducer?", "container?"), _NAME),
            "stateMapping?": _object({"input?": _PATHS}),
            "execution?": _tagged("mode", _EXECUTION),
        },
        "GatherNode": {
            **_ROUTED,
            "sources": _map(_object({"resultField?": _NAME}), 1),
            "gather": _object(_GATHER),
            "policy?": _object(_POLICY),
        },
        "TerminalNode": {**_PLACED, "outcome": _one_of("completed", "failed")},
        "PhaseNode": {**_PLACED, "node": _NAME, "phase": _one_of("pre", "post")},
    },
)
_DOCUMENT = _object(
    {
        "@context": _OBJECT,
        "@id": _NAME,
        "@type": _one_of("DAG"),
        "name": _TEXT,
        "version": _TEXT,
        "entrypoints": _map(_NAME, 1),
        "nodes": _list(_OBJECT, 1),
    }
)
