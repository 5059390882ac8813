"""The calls of a fan-out: from what a flow has written to the state that its scatter works on."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal, Required, TypedDict

from msgspec import Meta

from anabranch.authoring.nodes import node
from anabranch.expressions.template import Template
from anabranch.expressions.texts import has_expression
from anabranch.model.errors import ValueRefused
from anabranch.model.retry import Duration
from anabranch.nodes.web import request, urls
from anabranch.nodes.web.errors import RequestRefused
from anabranch.nodes.web.guards import check_hosts, names_credentials
from anabranch.nodes.web.headers import Auth, Fields, auth_fault
from anabranch.nodes.web.request import Hosts, LinkLocal
from anabranch.nodes.web.texts import Word, deferred, pieces
from anabranch.runtime.parameters import Expression
from anabranch.state.conform import conform
from anabranch.state.records import fields_in
from anabranch.state.secret import Secret

MAX_RETRIES, CONCURRENCY, DEADLINE = 100, 100, 300
_BY_PLACE = re.compile("Webhook_([1-9][0-9]{0,17})")

Output = Literal["array", "object", "merged", "items"]
Retries = Annotated[int, Meta(ge=0, le=MAX_RETRIES)]


class Call(TypedDict, total=False):
    """What one call has of its own. `data` replaces the shared data, and `extra` adds to it."""

    url: Required[Word]
    name: str
    timeout: Duration
    retries: Retries
    auth: Auth
    headers: Fields
    data: Any
    extra: Any


class Fanout(TypedDict, total=False):
    """The state of the flow. It holds secrets by name only."""

    calls: list[Any]
    """Each is a URL from run data, or a Call with `spelt` and `shares` as in a Request."""
    shared: dict[str, Any]
    concurrency: int
    deadline: float
    output: Output
    replies: list[Any]
    unanswered: list[Any]
    result: Any


def _faults(given: Mapping[str, Any]) -> Iterator[str]:
    yield from request.common_faults(given)
    written = given["urls"] if isinstance(given["urls"], list | tuple) else [given["urls"]]
    for call in written:
        url = call["url"] if isinstance(call, dict) else call
        try:
            for line in () if has_expression(url) else _lines(url):
                urls.parse(line)
        except RequestRefused as refusal:
            yield str(refusal)
        yield from request.common_faults(call) if isinstance(call, dict) else ()


@node(check=_faults)
def prepare(
    state: Any,
    *,
    urls: Annotated[
        Expression[list[Word | Call] | Word | Call], "URLs or calls: a list, or one URL a line."
    ],
    data: Annotated[Any, "The JSON body of every call. `{{ state }}` passes the input on."] = None,
    method: Annotated[str, "The method of every call."] = "POST",
    headers: Annotated[Expression[Fields] | None, "Headers for every call."] = None,
    auth: Annotated[Expression[Auth] | None, "For every call that has none of its own."] = None,
    timeout: Annotated[Duration, "A limit for each try of a call."] = request.TIMEOUT,
    retries: Annotated[
        int, Meta(ge=0, le=MAX_RETRIES), "How often to send a failed call again."
    ] = 0,
    concurrency: Annotated[int, Meta(ge=0), "Calls at once. 0 is no limit."] = CONCURRENCY,
    deadline: Annotated[Duration, "A limit for all the calls together."] = DEADLINE,
    on_error: Annotated[
        Literal["continue", "fail"], "`fail` stops at the first call that has failed for good."
    ] = "continue",
    once: Annotated[bool, "Ask before sending again what may have got through."] = False,
    output: Annotated[Output, "The shape of the result."] = "array",
    metadata: Annotated[bool, "Add each call's time, and a summary."] = False,
    max_size: Annotated[int, Meta(ge=0), "Bytes of each reply."] = request.MAX_SIZE,
    hosts: Hosts = (),
    link_local: LinkLocal = False,
) -> Any:
    calls = list(distinct(_written(urls, urls.source), output, metadata=metadata))
    shared = common(
        data=data,
        method=method,
        headers=headers and deferred(headers, headers.source, headers()),
        auth=auth and deferred(auth, auth.source, auth()),
        timeout=timeout,
        retries=retries,
        on_error=on_error,
        once=once,
        metadata=metadata,
        max_size=max_size,
        hosts=list(hosts),
        link_local=link_local,
    )
    return {
        "calls": calls,
        "shared": shared,
        "concurrency": concurrency or len(calls) or 1,
        "deadline": request.limit_of("deadline", deadline),
        "output": output,
    }


def common(**shared: Any) -> dict[str, Any]:
    """The parameters of `prepare` that each call needs, checked."""
    check_hosts(shared["hosts"])
    shared["method"] = request.method_of(shared["method"])
    shared["timeout"] = request.limit_of("timeout", shared["timeout"])
    return shared


def name_of(call: Any, index: int) -> str:
    return (type(call) is dict and call.get("name")) or f"Webhook_{index + 1}"


def distinct(calls: Iterable[Any], output: Output, *, metadata: bool) -> Iterable[Any]:
    """The same calls, refused as they pass if a name would hide another."""
    return _distinct(calls, {"summary"} if metadata else set()) if output == "object" else calls


def _distinct(calls: Iterable[Any], taken: set[str]) -> Iterator[Any]:
    """It remembers only the calls that have names of their own."""
    named = set[int]()
    for index, call in enumerate(calls):
        place = _BY_PLACE.fullmatch(name := name_of(call, index))
        if name in taken or (place and int(place[1]) <= index and int(place[1]) not in named):
            raise RequestRefused(
                f"call {index + 1} is named {name!r}, and in an `object` that would hide another "
                "result or the summary. Rename it."
            )
        if name != name_of(None, index):
            taken.add(name)
            named.add(index + 1)
        yield call


def _lines(text: str) -> list[str]:
    return [url for line in text.removeprefix("\ufeff").splitlines() if (url := line.strip())]


def _written(parameter: Expression[Any], source: Any) -> Iterator[Any]:
    """Only the source tells which origins the flow spells out."""
    if isinstance(source, list | tuple):
        for each in source:
            yield from _written(parameter, each)
    elif isinstance(source, dict):
        call = _checked(parameter.within(source)())
        for name in ("auth", "headers"):
            if name in call:
                call[name] = deferred(parameter, source[name], call[name])
        call["url"], call["spelt"] = urls.compose(pieces(parameter, source["url"]))
        call["shares"] = type(call.get("auth")) is dict or names_credentials(
            call.get("headers", ())
        )
        yield call
    elif Template(source).is_whole:
        yield from given(parameter.within(source)())
    else:
        for line in _lines(source):
            url, spelt = urls.compose(pieces(parameter, line))
            yield {"url": url, "spelt": spelt}


def given(value: Any) -> Iterator[Any]:
    """Calls from run data. Only a URL that is a secret is the flow's own."""
    if isinstance(value, str):
        value = _lines(value)
    for index, each in enumerate(value if isinstance(value, list | tuple) else [value]):
        if isinstance(each, str):
            if url := each.strip():
                yield url
        else:
            call = {"url": each} if isinstance(each, Secret) else _checked(each, index)
            yield call | {"spelt": isinstance(call["url"], Secret)}


def _checked(value: Any, index: int | None = None) -> dict[str, Any]:
    which = "a call" if index is None else f"call {index + 1}"
    fields = fields_in(value) or value
    if isinstance(fields, dict):  # a record has None for what it does not set
        fields = {name: each for name, each in fields.items() if each is not None or name == "data"}
    try:
        call: dict[str, Any] = conform(fields, Call)
    except ValueRefused as refusal:
        raise RequestRefused(f"{which} does not fit: {refusal}") from None
    if fault := auth_fault(call.get("auth")):
        raise RequestRefused(f"in {which}, {fault}")
    if "timeout" in call:
        call["timeout"] = request.limit_of("timeout", call["timeout"])
    return call
