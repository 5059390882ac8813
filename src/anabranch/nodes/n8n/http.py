"""HTTP Request: a call for each item, and the items that its reply comes to."""

import mimetypes
from asyncio import get_running_loop, sleep
from dataclasses import replace
from http.client import responses as phrases
from itertools import count
from typing import Any

from anabranch.nodes.n8n import fields
from anabranch.nodes.n8n.coercion import stringified
from anabranch.nodes.n8n.errors import NodeError
from anabranch.nodes.n8n.harness import Call, Outputs, Parameters, item_node
from anabranch.nodes.n8n.items import Item, item
from anabranch.nodes.n8n.pages import Pager
from anabranch.nodes.n8n.requests import TIMEOUT, amount, request_for, text_of
from anabranch.nodes.n8n.templates import refuse_withheld
from anabranch.nodes.n8n.values import text
from anabranch.nodes.web import bodies, request
from anabranch.nodes.web.calls import CONCURRENCY
from anabranch.nodes.web.errors import BadReply, RequestRefused, Unreachable
from anabranch.nodes.web.request import Reply, Request
from anabranch.nodes.web.single import headers_in
from anabranch.state.blob import Blob

_TAKES = fields.takes(
    "method", "auth", "query", "arrays", "repeats", "headers", "json", "json_fields", "dots",
    "form", "multipart", "files", "file", "text", "content_type", "read", "into", "split", "full",
    "never_error", "details", "redirects", "batch", "pages", "timeout", "concurrency", "max_size",
    "hosts", "link_local", needs=["url"],
)  # fmt: skip
_QUOTED = 10_000
_SAID = {
    400: "Bad request - please check your parameters",
    401: "Authorization failed - please check your credentials",
    403: "Forbidden - perhaps check your credentials?",
    404: "The resource you are requesting could not be found",
    429: "The service is receiving too many requests from you",
    500: "The service was not able to process your request",
    502: "Bad gateway - the service failed to handle your request",
    504: "Gateway timed out - perhaps try again later?",
}
"""What n8n fails with. Workflows test for these texts."""


class StatusError(NodeError):
    """A reply's status is not one of success."""

    status: int


class ClientError(StatusError):
    """A 4xx. A stored failure keeps only its class, by which a retry can tell it from a 5xx."""


class ServerError(StatusError):
    """A 5xx."""


BY_STATUS = {4: ClientError, 5: ServerError}


def status_error(status: int, about: str, error: Any = None) -> StatusError:
    kind = BY_STATUS.get(status // 100, StatusError)
    said = _SAID.get(status, f"Request failed with status code {status}")
    made = kind(f"{said} ({about})", error=error)
    made.status = status
    return made


@item_node(name="http", check=_TAKES)
async def http(call: Call) -> Outputs:
    """Make a request for each item, all at once, and items of the replies."""
    return await requested(call)


async def requested(call: Call) -> Outputs:
    written = {name: each for name, each in call.parameters.items() if name != "pages"}
    client, turns = await call.ctx.shared(request.client), count()
    key, clock = call.ctx.key, get_running_loop().time
    began = clock()

    async def send(source: Item, given: Parameters) -> list[Item]:
        index, turn = call.index, next(turns)  # an item whose expression fails has no turn
        if batch := given.get("batch"):
            size = 1 if batch["size"] == -1 else max(int(amount(batch["size"], "batch.size")), 1)
            pause = amount(batch["interval"], "batch.interval") / 1000
            await sleep(began + turn // size * pause - clock())

        async def ask(given: Parameters, page: int = 0) -> tuple[Request, Reply]:
            refuse_withheld(call.name, given)
            try:
                asked = request_for(source, given, written, f"{key}-{index}-{page}")
                return asked, await client.send(asked)
            except RequestRefused as refusal:
                raise NodeError(str(refusal)) from None
            except OSError as error:
                raise NodeError(str(error), error=_unanswered(error, given)) from error

        if "pages" not in call.parameters:
            asked, reply = await ask(given)
            if not (200 <= reply.status < 300 or given.get("never_error")):
                raise _refused(asked, reply, given, index)
            return _items(source, given, asked, reply)
        made, pager = [], Pager(replace(call, inputs=[[source]]), given)
        while True:
            asked, reply = await ask(await pager.request(), pager.count)
            is_last = await pager.is_last(reply)
            if not (200 <= reply.status < 300 or pager.expects(reply)):
                raise _refused(asked, reply, given, index)
            made += _items(source, given, asked, reply)
            if is_last:
                return made

    return await call.each(send, written, at_once=written.get("concurrency", CONCURRENCY))


def _unanswered(error: OSError, given: Parameters) -> dict[str, Any]:
    message, code = str(error), "ERR_BAD_RESPONSE" if isinstance(error, BadReply) else "ECONNRESET"
    if isinstance(error, TimeoutError):
        message, code = (
            f"timeout of {text(given.get('timeout', TIMEOUT))}ms exceeded",
            "ECONNABORTED",
        )
    elif isinstance(error, Unreachable):
        code = "ENOTFOUND" if "is not found" in message else "ECONNREFUSED"
    return {"message": message, "name": "AxiosError", "code": code}


def _refused(asked: Request, reply: Reply, given: Parameters, index: int) -> StatusError:
    status, said = reply.status, text_of(reply)[:_QUOTED]
    try:
        body = bodies.read_json(said)
    except ValueError:
        body = said
    error = {
        "message": f"{status} - {stringified(body if asked.reading == 'text' else said)}",
        "name": "AxiosError",
        "code": "ERR_BAD_REQUEST" if status // 100 == 4 else "ERR_BAD_RESPONSE",
        "status": status,
    }
    quoted = f": {' '.join(said.split()):.200}" if said.strip() else ""
    made = status_error(status, f"{asked} got the status {status}{quoted}", error)
    if given.get("details"):
        message = _SAID.get(status, error["message"])
        details = {"httpCode": str(status), "body": body, "context": {"itemIndex": index}}
        made.beside = {"details": {"message": message} | details}
    return made


def _format(reply: Reply) -> str:
    """n8n takes for a file only the types that it knows, and the rest for text."""
    kind = reply.headers.get("Content-Type", "").lower()
    if "application/json" in kind:
        return "json"
    is_textual = "+json" in kind or "+xml" in kind or "json" in kind.partition(";")[0]
    is_file = isinstance(reply.content, Blob) and not is_textual
    return "file" if is_file or kind.startswith("image/") else "text"


def _items(source: Item, given: Parameters, asked: Request, reply: Reply) -> list[Item]:
    read, into = given.get("read", "autodetect"), text(given.get("into", "data"))
    is_guessed, about = read == "autodetect", dict[str, Any]()
    read = _format(reply) if is_guessed else read
    if given.get("full"):
        status = {"statusCode": reply.status, "statusMessage": phrases.get(reply.status, "")}
        about = {"headers": headers_in(reply), **status}
        if "set-cookie" in about["headers"]:
            lines = reply.headers.items()
            about["headers"]["set-cookie"] = [
                it for name, it in lines if name.lower() == "set-cookie"
            ]
    if read == "file":
        files = source.get("binary", {}) | {into: _file(reply, into)}
        return [item(about or source["json"], files)]
    said = text_of(reply)
    if read == "text":
        return [item(({into: said} if said or not is_guessed else {}) | about)]
    try:
        body = bodies.read_json(said) if said.strip() else {}
    except ValueError as error:
        if not (is_guessed and given.get("never_error")):
            advice = "To take it as it is, set `read` to text."
            raise NodeError(f"the reply to {asked} is no JSON ({error}). {advice}") from None
        body = {}
    if about:
        return [item({"body": body} | about)]
    listed = body if isinstance(body, list) and given.get("split", True) else [body]
    return [item({} if each is None else each) for each in listed]


def _file(reply: Reply, into: str) -> Blob:
    kind = reply.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    if isinstance(reply.content, Blob):
        return reply.content
    return Blob(reply.content, into + (mimetypes.guess_extension(kind) or ""), kind or None)
