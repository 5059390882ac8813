"""The node `http`, against servers on the loopback."""

import asyncio
import gzip
import random
import socket
import ssl
import subprocess
import sys
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from email import message_from_bytes
from email.policy import HTTP

import pytest
import trustme
from aiohttp import web
from support import until
from webhooks import (  # noqa: F401
    drop,
    echo,
    other_fixture,
    redirect,
    reply,
    server_fixture,
    serving,
    stored_bytes,
    token_fixture,
)

from anabranch import Blob, Engine, Flow, FlowError, Retry, Secret, node
from anabranch.nodes import http
from anabranch.nodes.web import guards, pool


@pytest.fixture(autouse=True, params=["at once", "by the session"])
def way(request, monkeypatch):
    """The two ways of sending, which must agree."""
    if request.param == "by the session":
        monkeypatch.setattr(pool, "_IS_KNOWN", False)


@pytest.fixture
def call(durable):
    """The state after one request, or else its failure."""

    async def call(url, state=(), **parameters):
        flow = Flow("f", dict, [http.with_(url=url, **{"into": "got", **parameters})])
        run = await durable.run(flow, dict(state), check=False)
        return run.error or run.state

    return call


def test_importing_the_nodes_does_not_load_aiohttp():
    code = "import sys, anabranch.nodes, anabranch.cli; assert 'aiohttp' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


async def test_a_get_with_a_query_and_headers(call, server):
    url = server.on("/a", reply({"n": 1}, 201, {"X-Next": "2"}))
    query = {"q": "{{ state.q }}", "tag": [1, True], "no": None, "day": date(2026, 1, 2)}
    state = await call(
        url + "?x=%2F", {"q": "a&b=c d"}, query=query, headers={"X-N": 5}, response="meta"
    )
    [seen] = server.seen
    assert (seen.method, seen.headers["X-N"], seen.body) == ("GET", "5", b"")
    assert seen.target == "/a?x=%2F&q=a%26b%3Dc%20d&tag=1&tag=true&day=2026-01-02"
    assert state["got"] == {"n": 1}
    assert (state["meta"]["status"], state["meta"]["headers"]["x-next"]) == (201, "2")


@pytest.mark.parametrize(
    ("parameters", "method", "media_type", "body"),
    [
        ({"json": {"a": "{{ state.x }}"}}, "POST", "application/json", b'{"a":"\\",\\"b&"}'),
        ({"json": [], "method": "patch"}, "PATCH", "application/json", b"[]"),
        ({"json": "{{ none }}"}, "POST", "application/json", b"null"),
        ({"form": {"a": "{{ state.x }}"}}, "POST", "application/x-www", b"a=%22%2C%22b%26"),
        ({"body": "é", "method": "REPORT"}, "REPORT", "text/plain", "é".encode()),
        ({"body": b"\0", "headers": {"content-type": "a/b"}}, "POST", "a/b", b"\0"),
    ],
)
async def test_bodies(call, server, parameters, method, media_type, body):
    await call(server.url, {"x": '","b&'}, **parameters)
    [seen] = server.seen
    assert (seen.method, seen.body) == (method, body)
    assert seen.headers["Content-Type"].startswith(media_type)


async def test_a_large_blob_goes_up_through_a_redirect_and_comes_down(call, server):
    content = random.Random(0).randbytes(9 << 20)
    named = {"Content-Disposition": 'attachment; filename="../b.png"'}
    url = server.on("/a", redirect("/b"))
    server.on("/b", reply(body=content[::-1], content_type="image/png", headers=named))
    state = await call(url, {"file": Blob(content, "a.pdf")}, body="{{ state.file }}")
    for seen in server.at("/a") + server.at("/b"):
        assert seen.body == content
        assert (seen.headers["Content-Type"], seen.headers["Content-Length"]) == (
            "application/pdf", str(len(content)),
        )  # fmt: skip
    assert state["got"] == Blob(content[::-1], "b.png")


async def test_multipart(call, server):
    file = Blob(b"\0\r\n--", 'é "1"\r\nX: y.png')
    fields, headers = {"n": 1, "photo": "{{ state.file }}"}, {"Content-Type": "multipart/form-data"}
    await call(server.url, {"file": file}, multipart=fields, headers=headers)
    [seen] = server.seen
    head = f"Content-Type: {seen.headers['Content-Type']}\r\n\r\n".encode()
    field, photo = message_from_bytes(head + seen.body, policy=HTTP).iter_parts()
    assert (field.get_content(), field.get_filename()) == ("1", None)
    assert (photo.get_content(), photo.get_content_type()) == (file.content, "image/png")
    assert photo.get_filename() == "é %221%22%0D%0AX: y.png"
    assert seen.headers["Content-Length"] == str(len(seen.body))


@pytest.mark.parametrize(
    ("body", "media_type", "read", "value"),
    [
        (b"[1]", "application/problem+json", "auto", [1]),
        (b"\xef\xbb\xbf[1]", "application/json", "auto", [1]),
        (b"oops", "application/json", "auto", "oops"),
        (b"[1]", "text/plain", "auto", "[1]"),
        (b"[1]", "text/plain", "json", [1]),
        (b"\xe9", "text/html; charset=latin-1", "auto", "é"),
        ('["é"]'.encode(), "application/json; charset=ISO-8859-1", "auto", ["é"]),
        ('["é"]'.encode("latin-1"), "application/json; charset=ISO-8859-1", "auto", ["é"]),
        ('["é"]'.encode(), "text/html; charset=utf-16", "json", ["é"]),
        ('["é"]'.encode("utf-16"), "application/json", "auto", ["é"]),
        ("é".encode("utf-8-sig"), "text/plain; charset=latin-1", "auto", "é"),
        (b"a", "text/html; charset=nonsense", "auto", "a"),
        (b"", "application/json", "auto", None),
        (b"[1]", "application/json", "text", "[1]"),
        (b"[1]", "application/json", "blob", Blob(b"[1]", "a", "application/json")),
    ],
)
async def test_reading_a_reply(call, server, body, media_type, read, value):
    url = server.on("/a", reply(body=body, headers={"Content-Type": media_type}))
    assert (await call(url, read=read))["got"] == value


@dataclass
class User:
    id: int


@dataclass
class Typed:
    user: User | None = None


async def test_a_reply_takes_the_type_of_its_path(engine, server):
    url = server.on("/a", reply({"id": 1}), reply({"id": "x"}))
    flow = Flow("f", Typed, [http.with_(url=url, into="user")])
    assert (await engine.run(flow, Typed())).state.user == User(1)
    assert (await engine.run(flow, Typed(), check=False)).error.type == "BadReply"


async def test_a_status_is_a_failure_unless_tolerated(call, server):
    url = server.on("/a", reply({"why": "gone"}, 404))
    failure = await call(url)
    assert failure.type == "HttpError"
    assert failure.message == f'GET {url} got the status 404: {{"why": "gone"}}'
    assert (await call(url, tolerate=[404]))["got"] == {"why": "gone"}


@pytest.mark.parametrize(
    ("status", "tries"), [(400, 1), (401, 1), (404, 1), (501, 1), (408, 3), (429, 3), (503, 3)]
)
async def test_only_what_can_succeed_is_retried_and_under_one_key(engine, server, status, tries):
    step = node(http.with_(url=server.on("/a", reply(status=status))), retry=Retry(3, delay=0))
    await engine.run(Flow("f", dict, [step]), {}, check=False)
    assert (len(server.seen), len({each.key for each in server.seen})) == (tries, 1)


@pytest.mark.parametrize(
    ("header", "pause"),
    [("20", 20), ("Wed, 21 Oct 2026 07:28:30 GMT", 30), ("soon", 7), ("-5", 7), ("9" * 400, 50)],
    ids=["seconds", "date", "junk", "negative", "huge"],
)
async def test_scenario_36_retry_after_is_honoured_capped_and_kept_across_a_restart(
    store, clock, server, header, pause
):
    headers = {"Retry-After": header, "Date": "Wed, 21 Oct 2026 07:28:00 GMT"}
    url = server.on("/a", reply(status=429, headers=headers), reply("ok"))
    step = node(http.with_(url=url, into="got"), retry=Retry(2, backoff=7, max_delay=50))
    flow, due = Flow("f", dict, [step]), clock.now() + pause
    async with Engine(store, clock=clock) as engine:
        await engine.start(flow, {}, id="r")
        await until(lambda: engine.store.run("r").wake == due)
    clock.advance(5)
    async with Engine(store, clock=clock, flows=[flow], timers=False) as engine:
        resumed = asyncio.ensure_future(engine.resume("r"))
        await until(lambda: due in clock.pending)
        assert len(server.seen) == 1
        await clock.leap(pause - 5)
        assert (await resumed).state == {"got": "ok"}


async def cut_short(request):
    response = web.StreamResponse(headers={"Content-Length": "10"})
    await response.prepare(request)
    await response.write(b"12345")
    request.transport.close()
    return response


def raw(*parts, close=False):
    async def answer(request):
        for part in parts:
            request.transport.write(part)
            await asyncio.sleep(0)
        if close:
            request.transport.close()
        await asyncio.Event().wait()

    return answer


OK = b"HTTP/1.1 200 OK\r\n"


@pytest.mark.parametrize(
    ("answer", "got"),
    [
        (raw(b"HTTP/1.1 103 Hints\r\n\r\n", OK + b"Content-Length: 1\r\n\r\na"), "a"),
        (raw(OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n", b"0\r\n\r\n"), "a"),
        (raw(b"HTTP/1.0 200 OK\r\n\r\na", b"b", close=True), "ab"),
        (raw(b"HTTP/1.1 204 No Content\r\n\r\n"), None),
        (raw(b"SSH-2.0\r\n\r\n"), "NoReply"),
        (raw(OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\nx\r\n"), "NoReply"),
        (raw(OK + b"Content-Encoding: gzip\r\nContent-Length: 4\r\n\r\nabcd"), "NoReply"),
    ],
    ids=["interim", "chunks", "until closed", "no content", "no HTTP", "bad chunk", "bad gzip"],
)
async def test_framing(call, server, answer, got):
    result = await call(server.on("/a", answer))
    assert (result["got"] if isinstance(result, dict) else result.type) == got


async def test_a_connection_that_was_asked_to_close_is_not_reused(call, server, monkeypatch):
    monkeypatch.setattr(pool, "_IS_KNOWN", True)  # the session goes by the reply alone
    url = server.on("/a", raw(OK + b"Content-Length: 1\r\n\r\na"))
    for _ in range(2):
        assert (await call(url, headers={"Connection": "Close"}, timeout=5))["got"] == "a"
    assert len({each.peer for each in server.seen}) == 2


async def test_a_long_header_in_a_reply(call, server):
    url = server.on("/a", reply(1, headers={"Content-Security-Policy": "a" * 20_000}))
    assert (await call(url))["got"] == 1


@pytest.mark.parametrize(("status", "then"), [(301, ("POST", b"1")), (302, ("GET", b""))])
async def test_a_post_to_what_has_moved_for_good_is_delivered(call, server, status, then):
    await call(server.on("/a", redirect("/b", status)), json=1)
    assert [(each.method, each.body) for each in server.at("/b")] == [then]


async def test_no_reply_is_left_on_a_connection_for_the_next_request(call, server):
    large = server.on("/large", reply(text="x" * 3_000_000))
    assert (await call(large, method="HEAD"))["got"] is None
    assert (await call(server.url + "?1"))["got"] == {"path": "/"}
    assert (await call(large, max_size=1)).type == "BadReply"
    assert (await call(server.url + "/2"))["got"] == {"path": "/2"}
    assert (await call(server.on("/slow", server.hold), timeout=0.1)).type == "TimeoutError"
    server.release()
    assert (await call(server.url + "/3", method="POST"))["got"] == {"path": "/3"}
    assert server.seen[-1].headers["Content-Length"] == "0"
    assert len((await call(large))["got"]) == 3_000_000


@pytest.mark.parametrize("given", [b"attachment; filename=a b;;", b'inline; filename="\xe9"'])
async def test_a_download_with_an_odd_name(call, server, given):
    answer = raw(OK + b"Content-Disposition: " + given + b"\r\nContent-Length: 1\r\n\r\na")
    assert (await call(server.on("/a", answer), read="blob"))["got"].content == b"a"


def closed_port():
    """Bound, so that nothing else can take it, and not listening."""
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    return held


@pytest.mark.parametrize("method", ["POST", "GET", "PUT"])
@pytest.mark.parametrize("loss", ["drop", "cut short", "timeout", "gateway", "too large"])
async def test_a_lost_reply_parks_a_once_node_and_is_not_resent(durable, server, method, loss):
    answer = {
        "drop": drop, "cut short": cut_short, "timeout": server.hold,
        "gateway": reply(status=504), "too large": reply("x" * 200),
    }[loss]  # fmt: skip
    timeout = 0.2 if loss == "timeout" else 60
    step = http.with_(url=server.on("/a", answer), method=method, timeout=timeout, max_size=100)
    warm = http.with_(url=server.url).named("warm")
    flow = Flow("f", dict, [warm, node(step, once=True, retry=Retry(3, delay=0))])
    assert (await durable.run(flow, {})).status == "parked"
    await until(lambda: server.at("/a"))
    assert len(server.at("/a")) == 1


async def test_no_connection_is_no_doubt_unless_a_redirect_came_first(durable, server):
    with closed_port() as held:
        nowhere = f"http://127.0.0.1:{held.getsockname()[1]}"
        flow = Flow("f", dict, [node(http.with_(url="{{ state.url }}"), once=True)])
        run = await durable.run(flow, {"url": nowhere}, check=False)
        assert run.error.message == f"GET {nowhere} could not connect: connection refused."
        run = await durable.run(flow, {"url": server.on("/a", redirect(nowhere, 303))})
        assert run.status == "parked"


@pytest.mark.parametrize("read", ["text", "blob"])
async def test_the_size_limit_counts_what_is_decompressed(call, server, read):
    packed = gzip.compress(b"0" * 1_000_000)
    url = server.on("/a", reply(body=packed, headers={"Content-Encoding": "gzip"}))
    assert "over 999,999 bytes" in (await call(url, read=read, max_size=999_999)).message
    assert "got" in await call(url, read=read, max_size=1_000_000)


async def test_connections_are_reused_and_cookies_are_not(call, server):
    url = server.on("/a", reply("", headers={"Set-Cookie": "id=1"})).replace(
        "127.0.0.1", "localhost"
    )
    await call(url)
    await call(url)
    first, second = server.seen
    assert (first.peer, "Cookie" in second.headers) == (second.peer, False)
    assert first.key != second.key


async def test_idle_connections_are_kept_to_a_few_origins(call, server, other, monkeypatch):
    monkeypatch.setattr(pool, "_KEPT_ORIGINS", 1)
    monkeypatch.setattr(pool, "_KEEP_ALIVE", 3600)
    for each in (server, other, server, other):
        await call(each.url)
    assert [len({seen.peer for seen in each.seen}) for each in (server, other)] == [1, 2]


# Run data stays data


@pytest.mark.parametrize(
    ("path", "value", "target"),
    [
        ("/u/{{ state.v }}/x", "../a?b#c d%41", "/u/..%2Fa%3Fb%23c%20d%2541/x"),
        ("/u?q={{ state.v }}&n=1", "a&n=2#+", "/u?q=a%26n%3D2%23%2B&n=1"),
        ("/{{ state.v }}", "/localhost\r\n", "/%2Flocalhost%0D%0A"),
        ("/u?q={{ state.v }}", "..", "/u?q=.."),
        ("/é {{ state.v }}", 7, "/%C3%A9%207"),
    ],
)
@pytest.mark.parametrize("base", ["spelt", "data"])
async def test_values_in_a_url_are_escaped(call, server, base, path, value, target):
    url = (server.url if base == "spelt" else "{{ state.base }}") + path
    await call(url, {"v": value, "base": server.url})
    assert [each.target for each in server.seen] == [target]


@pytest.mark.parametrize("value", ["a\r\nX-Admin: 1", "a\nb", "a\0"])
async def test_a_value_cannot_start_another_header(call, server, value):
    failure = await call(server.url, {"v": value}, headers={"X-A": "is {{ state.v }}"})
    assert (failure.type, server.seen) == ("RequestRefused", [])


@pytest.mark.parametrize(
    ("parameters", "said"),
    [
        ({"json": 1, "form": {}}, "has json and form"),
        ({"url": "example.test"}, "must begin with http"),
        ({"auth": {"bearer": "a", "user": "b"}}, "`auth` takes"),
        ({"method": "GET /"}, "no HTTP method"),
        ({"hosts": ["a b"]}, "`hosts` takes"),
        ({"body": '{"a": "{{ state.a }}"}'}, "Write it as a mapping"),
        ({"redirects": -1}, "redirects"),
    ],
)
def test_faults_show_when_the_flow_is_built(parameters, said):
    with pytest.raises(FlowError, match=said):
        Flow("f", dict, [http.with_(**{"url": "http://127.0.0.1", **parameters})])


# Credentials


async def test_each_kind_of_auth(call, server, token):
    secret = Secret("HOOK_TOKEN")
    basic = "Basic " + b64encode(f"ada:{token}".encode()).decode()
    for auth, name, value in [
        ({"bearer": secret}, "Authorization", f"Bearer {token}"),
        ({"bearer": "HOOK_TOKEN"}, "Authorization", "Bearer HOOK_TOKEN"),
        ({"user": "ada", "password": secret}, "Authorization", basic),
        ({"value": secret}, "X-API-Key", token),
        ({"header": "X-T", "value": "t {{ secrets.HOOK_TOKEN }}"}, "X-T", f"t {token}"),
        ("none", "Authorization", None),
    ]:
        await call(server.url, auth=auth)
        assert server.seen.pop().headers.get(name) == value
    await call(server.url.replace("//", "//ada:{{ secrets.HOOK_TOKEN }}@"))
    assert server.seen.pop().headers["Authorization"] == basic


CREDENTIALS = [
    {"auth": {"bearer": "literal"}},
    {"headers": {"X-Api-Key": "literal"}},
    {"headers": {"X-Other": "is {{ secrets.HOOK_TOKEN }}"}},
    {"query": {"k": "{{ secrets.HOOK_TOKEN }}"}},
    {"json": {"k": "{{ secrets.HOOK_TOKEN }}"}},
    {"multipart": {"k": "{{ secrets.HOOK_TOKEN }}"}},
]


@pytest.mark.parametrize("given", CREDENTIALS)
@pytest.mark.parametrize("url", ["{{ state.url }}", "http://{{ state.host }}/a"])
async def test_credentials_go_to_run_data_only_on_listed_hosts(call, server, token, url, given):
    state = {"url": server.url, "host": f"127.0.0.1:{server.port}"}
    for hosts in ([], ["127.0.0.1:1"], [f"https://127.0.0.1:{server.port}"]):
        assert "list it in `hosts`" in (await call(url, state, hosts=hosts, **given)).message
    assert server.seen == []
    assert "got" in await call(url, state, hosts=["127.0.0.1"], **given)
    assert "got" in await call(url, state, headers={"Accept": "a/b"}, json=1)


async def test_credentials_follow_a_redirect_only_within_the_origin(call, server, other, token):
    url = server.on("/a", redirect("b"))
    server.on("/b", redirect(other.on("/c", redirect(server.url + "/d"))))
    headers = {"X-Own": "1", "Cookie": "a=1", "Accept": "a/b"}
    await call(url, auth={"bearer": Secret("HOOK_TOKEN")}, headers=headers, json=1)
    private = {"Authorization", "X-Own", "Cookie"}
    assert private <= set(server.at("/b")[0].headers)
    for seen in other.at("/c") + server.at("/d"):
        assert (private & set(seen.headers), seen.headers["Accept"], seen.json) == (set(), "a/b", 1)
    failure = await call(url, json={"k": Secret("HOOK_TOKEN")})
    assert ("a secret to another origin" in failure.message, len(other.seen)) == (True, 1)


async def test_redirects_change_the_method_and_end(call, server):
    await call(server.on("/a", redirect("/b", 303)), json=1)
    assert [(each.method, each.body) for each in server.seen] == [("POST", b"1"), ("GET", b"")]
    url = server.on("/loop", redirect("/loop"))
    assert "over 2 redirects" in (await call(url, redirects=2)).message
    assert "status 307" in (await call(url, redirects=0)).message
    assert "no http or https" in (await call(server.on("/f", redirect("file:///a")))).message


async def test_secrets_reach_no_result_error_or_store(call, server, token, tmp_path):
    server.on(f"/{token}", drop, reply(token, 500), reply(body=b"\0"), echo)
    url, auth = server.url + "/{{ secrets.HOOK_TOKEN }}", {"user": Secret("HOOK_TOKEN")}
    lost, refused, file, echoed = [await call(url, auth=auth) for _ in range(4)]
    assert lost.message.startswith(f"GET {server.url}/*** got no whole reply")
    assert refused.message.endswith('500: "***"')
    assert (file["got"].name, echoed["got"]["Authorization"]) == ("***", "Basic ***")
    assert token[:8].encode() not in stored_bytes(tmp_path)


async def test_a_url_that_is_a_secret_is_the_flows_own(call, server, monkeypatch):
    monkeypatch.setenv("HOOK_URL", server.url + "/services/T1/B2/own-url-1")
    state = await call("{{ secrets.HOOK_URL }}/{{ state.v }}", {"v": "a/b"}, auth={"bearer": "t"})
    assert server.seen[0].target == "/services/T1/B2/own-url-1/a%2Fb"
    assert state["got"] == {"path": "/services/T1/B2/own-url-1/a/b"}


async def test_the_guard_is_asked_about_literals_names_and_redirects(
    call, server, other, monkeypatch
):
    """The loopback stands in for a link-local address here, so nothing else is ever aimed at."""
    monkeypatch.setattr(guards, "is_link_local", lambda host: host == "127.0.0.1")
    named = f"http://localhost:{other.port}"
    assert "got" in await call(named)  # which leaves a connection open
    for url in (other.url, named):
        assert "link-local" in (await call("{{ state.u }}", {"u": url})).message
        assert "link-local" in (await call("{{ state.u }}", {"u": url}, hosts=["*"])).message
        assert "link-local" in (await call(server.on("/a", redirect(url)))).message
    assert len(other.seen) == 1
    assert "got" in await call("{{ state.u }}", {"u": named}, link_local=True)
    assert "got" in await call("{{ state.u }}", {"u": named}, hosts=["localhost"])


# The environment


@pytest.fixture
def secure(tmp_path, server):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with serving(context) as secure:
        yield secure


async def test_an_unknown_authority_is_not_trusted(call, secure):
    assert "certificate is not trusted" in (await call(secure.url)).message


@pytest.mark.parametrize("name", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
async def test_an_authority_from_the_environment(call, secure, tmp_path, monkeypatch, name):
    monkeypatch.setenv(name, str(tmp_path / "ca.pem"))
    assert (await call(secure.url))["got"] == {"path": "/"}


async def test_a_proxy_from_the_environment_and_no_netrc(
    call, server, other, monkeypatch, tmp_path
):
    (tmp_path / "netrc").write_text("default login ada password private\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("HTTP_PROXY", f"me:pw@127.0.0.1:{other.port}")
    monkeypatch.setenv("NO_PROXY", "localhost")
    await call("{{ state.u }}", {"u": server.url + "/a"})
    await call(f"http://localhost:{server.port}/b")
    [proxied], [direct] = other.seen, server.seen
    assert (proxied.headers["Host"], direct.target) == (f"127.0.0.1:{server.port}", "/b")
    assert proxied.headers["Proxy-Authorization"] == "Basic " + b64encode(b"me:pw").decode()
    assert "Authorization" not in [*proxied.headers, *direct.headers]


async def test_https_goes_through_a_tunnel(secure, tmp_path, monkeypatch):
    asked, over = [], asyncio.Event()

    async def pump(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).split()[:2])
        inner = await asyncio.open_connection("127.0.0.1", secure.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pump(reader, inner[1]), pump(inner[0], writer))
        over.set()

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        async with Engine(None) as engine:
            run = await engine.run(Flow("f", dict, [http.with_(url=secure.url, into="got")]), {})
        await over.wait()
    assert run.state["got"] == {"path": "/"}
    assert asked == [[b"CONNECT", f"127.0.0.1:{secure.port}".encode()]]
