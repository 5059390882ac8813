"""From the values of HTTP Request's parameters to a request of our client's."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from anabranch.nodes.n8n import fields
from anabranch.nodes.n8n.coercion import as_text, is_nothing, number, parsed, plain
from anabranch.nodes.n8n.errors import NodeError
from anabranch.nodes.n8n.harness import Parameters
from anabranch.nodes.n8n.items import Item
from anabranch.nodes.n8n.templates import SECRET, pieces, pieces_of
from anabranch.nodes.n8n.values import UNDEFINED, text
from anabranch.nodes.web import bodies, request, urls
from anabranch.nodes.web.bodies import Body
from anabranch.nodes.web.guards import names_credentials
from anabranch.nodes.web.headers import Headers, add, basic
from anabranch.nodes.web.request import Reply, Request
from anabranch.state import masking
from anabranch.state.secret import Secret, learn

TIMEOUT, REDIRECTS = 300_000, 21

_ORIGIN = re.compile(r"\s*https?://[^/?#\0]*([/?#]|\Z)", re.IGNORECASE)
_TEXTS = "application/json,text/html,application/xhtml+xml,application/xml,text/*;q=0.9"
_ACCEPT = {"json": "application/json,text/*;q=0.99", "text": f"{_TEXTS}, */*;q=0.1"}


def is_spelt(source: Any) -> bool:
    """Whether a URL as it is written has its whole origin, in its text or in secrets."""
    if not isinstance(source, str):
        return False
    parts = pieces_of(source)
    named = map(SECRET.fullmatch, parts[1::2])
    parts[1::2] = [Secret(each[1]).reveal().strip() if each else "\0" for each in named]
    return bool(_ORIGIN.match("".join(parts)))


def amount(value: Any, name: str) -> float:
    if not 0 <= (made := number(value)) < float("inf"):
        raise NodeError(f"`{name}` must be a number, 0 or more, but is {text(value)!r:.40}.")
    return made


def pairs(given: Any, what: str, *, repeats: bool = False) -> dict[str, Any]:
    """From a mapping, JSON, or a list of names and values. With `repeats`, a name collects."""
    if isinstance(given, list):
        lists: dict[str, list[Any]] = {}
        for each in given:
            lists.setdefault(text(each["name"]), []).append(each["value"])
        given = {name: it if repeats and len(it) > 1 else it[-1] for name, it in lists.items()}
    if not isinstance(made := parsed(given, f"`{what}`"), dict):
        raise NodeError(f"`{what}` must be an object of names and values.")
    return {name: plain(each) for name, each in made.items() if each is not UNDEFINED}


def _flat(name: str, value: Any, arrays: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _flat(f"{name}[{key}]", each, arrays)
    elif isinstance(value, list):
        for at, each in enumerate(value):
            ending = {"repeat": "", "brackets": "[]"}.get(arrays, f"[{at}]")
            yield from _flat(name + ending, each, arrays)
    elif value is not UNDEFINED:
        yield name, "" if value is None else text(value)


def _encoded(values: dict[str, Any], arrays: str = "indices") -> str:
    flat = [pair for name, each in values.items() for pair in _flat(name, each, arrays)]
    return urlencode(flat, quote_via=quote, errors="replace")


def _body(source: Item, given: Parameters) -> Body | None:
    if "json" in given:
        return bodies.as_json(parsed(given["json"], "`json`"))
    if "json_fields" in given:
        json: dict[str, Any] = {}
        for name, value in pairs(given["json_fields"], "json_fields").items():
            fields.put(json, name, value, given.get("dots", True))
        return bodies.as_json(json) if json or given.get("method", "GET") != "GET" else None
    if "form" in given:
        form = given["form"]
        if isinstance(form, str) and not form.lstrip().startswith("{"):
            form = dict(parse_qsl(form, keep_blank_values=True))
        return Body(_encoded(pairs(form, "form")).encode(), "application/x-www-form-urlencoded")
    if "multipart" in given:
        parts = pairs(given["multipart"], "multipart", repeats=True)
        for name, value in parts.items():
            parts[name] = list(map(as_text, value if isinstance(value, list) else [value]))
        for name, value in pairs(given.get("files", {}), "files", repeats=True).items():
            named = value if isinstance(value, list) else [value]
            parts[name] = [fields.file_of(source, each) for each in named if each]
        return bodies.as_multipart(parts)
    if "file" in given:
        return bodies.as_is(fields.file_of(source, given["file"]))
    return None if is_nothing(given.get("text")) else bodies.as_is(as_text(given["text"]))


def _halves(line: str, mark: str, shape: str, source: str) -> tuple[str, str]:
    """Of a credential whose one secret holds a name and a value."""
    name, found, value = line.strip().partition(mark)
    secret = next((it[1] for it in map(SECRET.fullmatch, pieces(source)) if it), "`auth`")
    if not (found and name):
        raise NodeError(f"{secret} must be of the form {shape}.")
    value = value if mark == ":" and shape.startswith("user") else value.strip()
    tokens = [value, value.rpartition(" ")[2]]  # a reply may echo it without its scheme
    learn(tokens)
    masking.add_refused(tokens[1], secret)
    return name.strip(), value


def _authenticate(
    auth: Parameters, written: Parameters, headers: Headers, query: dict[str, Any]
) -> None:
    for kind, value in auth.items():
        if kind == "bearer":
            add(headers, "Authorization", f"Bearer {text(value).strip()}")
        elif kind == "header":
            add(headers, *_halves(text(value), ":", "`Name: value`", written[kind]))
        elif kind == "query":
            query.update([_halves(text(value), "=", "name=value", written[kind])])
        else:
            line = basic(*_halves(text(value), ":", "user:password", written[kind]))
            add(headers, "Authorization", line)


def request_for(source: Item, given: Parameters, written: Parameters, key: str) -> Request:
    if not isinstance(url := given["url"], str):
        raise NodeError(f"the URL must be text, but is {text(url):.60}.")
    headers: Headers = {}
    for name, value in pairs(given.get("headers", {}), "headers").items():
        # The client works the length out from the body.
        if value is not None and name.lower() != "content-length":
            add(headers, name, text(value))
    query = pairs(given.get("query", {}), "query", repeats=given.get("repeats", True))
    _authenticate(auth := given.get("auth", {}), written.get("auth", {}), headers, query)
    read = given.get("read", "autodetect")
    headers.setdefault(
        "accept", ("Accept", _ACCEPT.get(read, f"{_TEXTS}, image/*;q=0.8, */*;q=0.7"))
    )
    if given.get("content_type"):
        add(headers, "Content-Type", text(given["content_type"]))
    parsed_url = urls.parse(url, _encoded(query, given.get("arrays", "indices")))
    if parsed_url.login is not None:
        _hide(basic(*parsed_url.login))
    if "basic" in auth:
        _hide(headers["authorization"][1])
    return Request(
        request.method_of(text(given.get("method", "GET"))),
        parsed_url,
        headers,
        _body(source, given),
        key,
        spelt=is_spelt(written["url"]) and not given.get("elsewhere"),
        shares_credentials=bool(auth) or names_credentials(headers),
        hosts=written.get("hosts", ()),
        link_local=written.get("link_local", False),
        timeout=(amount(given.get("timeout", 0), "timeout") or TIMEOUT) / 1000,
        max_size=written.get("max_size", 1 << 30 if read == "file" else request.MAX_SIZE),
        reading={"autodetect": "auto", "file": "blob"}.get(read, "text"),  # type: ignore[arg-type]
        redirects=int(amount(given.get("redirects", REDIRECTS), "redirects")),
        tolerate=range(1000),
    )


def text_of(reply: Reply) -> str:
    content = reply.content if isinstance(reply.content, bytes) else reply.content.content
    return bodies.read_text(content, reply.headers.get("Content-Type", ""))


def _hide(line: str) -> None:
    """Basic authentication is one more spelling of its password."""
    learn([encoded := line.removeprefix("Basic ")])
    masking.add_refused(encoded, "of basic authentication")
