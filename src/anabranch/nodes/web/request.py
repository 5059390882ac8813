"""A request that is ready to be sent, and its reply."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from anabranch.expressions.texts import has_expression
from anabranch.model.retry import Duration, seconds
from anabranch.model.validate import is_duration
from anabranch.model.webhook import TOKEN
from anabranch.nodes.web.bodies import Body, Reading
from anabranch.nodes.web.errors import RequestRefused
from anabranch.nodes.web.guards import check_hosts
from anabranch.nodes.web.headers import Headers, auth_fault
from anabranch.nodes.web.urls import Url
from anabranch.runtime.threads import IN_BROWSER
from anabranch.state.blob import Blob

if TYPE_CHECKING:
    from anabranch.nodes.web.browser import Fetcher
    from anabranch.nodes.web.client import Client

Hosts = Annotated[Sequence[str], "Hosts to trust with credentials, when run data names them."]
LinkLocal = Annotated[bool, "Whether a URL from run data may lead to a link-local address."]

TIMEOUT = 60
MAX_SIZE = 16 << 20
REDIRECTS = 10

_JSON = re.compile(r'\s*(\[\s*)?(\{\s*"|\[\s*")')


@dataclass(slots=True)
class Request:
    method: str
    url: Url
    headers: Headers
    body: Body | None
    key: str
    spelt: bool
    """Whether the flow itself spells out the URL's origin."""
    shares_credentials: bool
    """Whether the headers hold credentials that did not come with the URL."""
    hosts: Sequence[str]
    link_local: bool
    timeout: float
    max_size: int
    reading: Reading = "text"
    redirects: int = REDIRECTS
    tolerate: Collection[int] = ()

    def __str__(self) -> str:
        return f"{self.method} {self.url.shown}"


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    content: bytes | Blob


def client() -> "AbstractAsyncContextManager[Client | Fetcher]":
    """For `ctx.shared`."""
    if IN_BROWSER:
        from anabranch.nodes.web.browser import Fetcher

        return Fetcher()
    from anabranch.nodes.web.client import Client

    return Client()


def method_of(name: str) -> str:
    if not TOKEN.fullmatch(name) or name.upper() == "CONNECT":
        raise RequestRefused(f"{name!r:.40} is no HTTP method for a URL.")
    return name.upper()


def limit_of(name: str, duration: Duration) -> float:
    if not is_duration(limit := seconds(duration)):
        raise RequestRefused(f"`{name}` must be more than zero seconds, not {limit!r}.")
    return limit


def common_faults(given: Mapping[str, Any]) -> Iterator[str]:
    """What is wrong with the parameters that `http` and `fanout` both have, as they are written."""
    if fault := auth_fault(given.get("auth")):
        yield fault
    checks: dict[str, Any] = {"method": method_of, "hosts": check_hosts}
    for name, check in checks.items():
        try:
            if name in given and not has_expression(given[name]):
                check(given[name])
        except RequestRefused as refusal:
            yield str(refusal)
    for name in ("json", "body", "data"):
        text = given.get(name)
        if isinstance(text, str) and has_expression(text) and _JSON.match(text):
            yield (
                f"`{name}` is JSON written as text, which a value with a quote in it would break "
                f"out of. Write it as a mapping{', under `json`' * (name == 'body')}."
            )
