"""The node that makes one HTTP request."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

from msgspec import Meta

from anabranch.authoring.nodes import node
from anabranch.expressions.texts import has_expression
from anabranch.model.errors import Refusal
from anabranch.model.retry import Duration
from anabranch.nodes.web import bodies, request, urls
from anabranch.nodes.web.bodies import Reading
from anabranch.nodes.web.errors import BadReply, RequestRefused
from anabranch.nodes.web.guards import names_credentials
from anabranch.nodes.web.headers import Auth, Fields, headers_of
from anabranch.nodes.web.request import Hosts, LinkLocal, Reply, Request
from anabranch.nodes.web.texts import Word, pieces, scrubbed
from anabranch.runtime.context import Context
from anabranch.runtime.parameters import Expression, StatePath
from anabranch.state.blob import Blob

_BODIES = ("json", "form", "multipart", "body")
_MAX_BLOB = 1 << 30


def _faults(given: Mapping[str, Any]) -> Iterator[str]:
    yield from request.common_faults(given)
    if len(kinds := [name for name in _BODIES if given.get(name) is not None]) > 1:
        yield f"has {' and '.join(kinds)}, but a request has one body. Keep one of them."
    if not has_expression(given["url"]):
        try:
            urls.parse(given["url"])
        except RequestRefused as refusal:
            yield str(refusal)


@node(name="http", check=_faults)
async def http(
    state: Any,
    ctx: Context[Any],
    *,
    url: Annotated[Expression[Word], "Where to send it. Values from expressions are escaped."],
    method: Annotated[str | None, "GET, or POST if there is a body, unless given."] = None,
    query: Annotated[dict[str, Any] | None, "Added to the URL. A list repeats its name."] = None,
    headers: Annotated[Fields | None, "Headers by name."] = None,
    json: Annotated[Expression[Any] | None, "A body, sent as JSON."] = None,
    form: Annotated[dict[str, Any] | None, "A body, sent as a URL-encoded form."] = None,
    multipart: Annotated[dict[str, Any] | None, "A body of fields, and Blobs as files."] = None,
    body: Annotated[Word | bytes | Blob | None, "A body, sent as it is."] = None,
    auth: Annotated[Auth, "`bearer`, or `user` and `password`, or `header` and `value`."] = None,
    into: Annotated[StatePath | None, "The path that gets the reply's body."] = None,
    response: Annotated[StatePath | None, "The path that gets `status` and `headers`."] = None,
    read: Annotated[Reading, "How to read the reply. `auto` goes by its Content-Type."] = "auto",
    tolerate: Annotated[Sequence[int], "Statuses that are no failure, besides 2xx."] = (),
    timeout: Annotated[Duration, "A limit for the whole exchange."] = request.TIMEOUT,
    max_size: Annotated[int | None, "Bytes of reply: 16 MB, or 1 GB with `read: blob`."] = None,
    redirects: Annotated[int, Meta(ge=0), "How many to follow."] = request.REDIRECTS,
    hosts: Hosts = (),
    link_local: LinkLocal = False,
) -> None:
    """Make an HTTP request, with the step's key as its Idempotency-Key."""
    content = None
    if json is not None:  # unevaluated, or one that came to null would turn a POST into a GET
        content = bodies.as_json(json())
    elif form is not None:
        content = bodies.as_form(form)
    elif multipart is not None:
        content = bodies.as_multipart(multipart)
    elif body is not None:
        content = bodies.as_is(body)
    if max_size is None:
        max_size = _MAX_BLOB if read == "blob" else request.MAX_SIZE
    address, spelt = urls.compose(pieces(url, url.source))
    asked = Request(
        request.method_of(method or ("GET" if content is None else "POST")),
        urls.parse(address, bodies.as_query(query) if query else ""),
        headers_of(headers, auth),
        content,
        ctx.key,
        spelt=spelt,
        shares_credentials=isinstance(auth, dict) or names_credentials(headers or ()),
        hosts=hosts,
        link_local=link_local,
        timeout=request.limit_of("timeout", timeout),
        max_size=max_size,
        reading=read,
        redirects=redirects,
        tolerate=tolerate,
    )
    reply = await (await ctx.shared(request.client)).send(asked)
    try:
        if into is not None:
            into.write(_value(reply, read))
        if response is not None:
            response.write({"status": reply.status, "headers": headers_in(reply)})
    except (Refusal, ValueError) as error:  # the request has had its effect all the same
        raise BadReply(f"{asked} got a reply that does not fit: {error}") from None


def _value(reply: Reply, read: Reading) -> Any:
    content, content_type = reply.content, reply.headers.get("Content-Type", "")
    if isinstance(content, Blob):
        return content
    if read != "text" and not content:
        return None
    text = bodies.read_text(content, content_type)
    if (bodies.reading_for(content_type) if read == "auto" else read) == "json":
        try:
            return bodies.read_json(text)
        except ValueError:
            if read == "json":
                raise
    return text


def headers_in(reply: Reply) -> Any:
    joined: dict[str, str] = {}
    for name, value in reply.headers.items():
        name, value = name.lower(), value.encode(errors="replace").decode()
        joined[name] = f"{joined[name]}, {value}" if name in joined else value
    return scrubbed(joined, "\n".join(joined.values()))
