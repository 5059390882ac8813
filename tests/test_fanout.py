"""Parallel webhooks, as a step and as a command."""

import json
import re
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from processes import wait_until
from support import until
from test_cli_processes import finished, started
from test_cli_support import cli_fixture  # noqa: F401
from webhooks import (  # noqa: F401
    drop,
    echo,
    other_fixture,
    reply,
    server_fixture,
    stored_bytes,
    token_fixture,
)

from anabranch import Flow, FlowError, Secret, load, node
from anabranch.contracts.clock import SystemClock
from anabranch.nodes import fanout
from anabranch.nodes.web import guards


def flow_of(urls, **parameters):
    return Flow("f", dict, [fanout.with_(urls=urls, into="got", **parameters)])


@pytest.fixture
def call(durable):
    """The step's result, or else its failure."""

    async def call(urls, state=(), **parameters):
        run = await durable.run(
            flow_of(urls, **{"output": "items"} | parameters), dict(state), check=False
        )
        return run.error or run.state["got"]

    return call


async def test_the_default_is_an_array_in_configured_order(engine, server):
    urls = [server.on("/a", server.hold), server.on("/bad", reply(status=500)), server.url]
    handle = await engine.start(flow_of(urls, data="{{ state }}"), {"n": 1})
    await until(lambda: len(server.seen) == 3)
    server.release()
    assert (await handle).state["got"] == {
        "results": [
            {"success": True, "webhookUrl": urls[0], "name": "Webhook_1", "data": {"path": "/a"}},
            {
                "success": False, "webhookUrl": urls[1], "name": "Webhook_2",
                "error": f"POST {urls[1]} got the status 500.",
            },
            {"success": True, "webhookUrl": urls[2], "name": "Webhook_3", "data": {"path": "/"}},
        ]
    }  # fmt: skip
    assert [(each.method, each.json) for each in server.seen] == [("POST", {"n": 1})] * 3
    assert len({each.key for each in server.seen}) == 3


async def test_the_other_outputs_and_metadata(call, server):
    answers = {
        "a": reply({"x": 1, "y": 1}), "b": reply({"y": 2}), "c": reply(text="plain"),
        "d": reply(), "e": reply({"z": 1}, 400),
    }  # fmt: skip
    calls = [{"url": server.on(f"/{name}", each), "name": name} for name, each in answers.items()]
    items = await call(calls)
    assert [each.get("data") for each in items] == [{"x": 1, "y": 1}, {"y": 2}, "plain", "", None]
    assert await call(calls, output="object") == dict(zip(answers, items, strict=True))
    assert await call(calls, output="merged") == {"x": 1, "y": 2, "c": "plain"}
    timed = await call(calls, output="array", metadata=True)
    total = sum(each["executionTime"] for each in timed["results"])
    assert timed["summary"] == {
        "totalExecutions": 5, "successful": 4, "failed": 1, "totalTime": total,
    }  # fmt: skip
    for each in timed["results"]:
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", each["timestamp"])
    assert "summary" in await call(calls, output="merged", metadata=True)
    assert len(await call(calls, metadata=True)) == 5
    assert await call([], output="array") == {"results": []}


@pytest.mark.parametrize("names", [["a", "a"], ["Webhook_2", ""], ["summary", "b"]])
async def test_a_name_that_would_hide_another_is_refused(call, server, names):
    calls = [{"url": server.url, "name": name} for name in names]
    assert "would hide" in (await call(calls, output="object", metadata=True)).message
    assert server.seen == []
    assert len(await call(calls)) == 2


@dataclass
class Hook:
    url: str
    name: str | None = None


async def test_calls_come_from_text_lists_and_records(durable, call, server):
    a, b = server.url + "/a", server.url + "/b"
    text = f"\ufeff {a}\r\n\r\n{b} \n"
    for urls, value in [
        (text, None),
        ("{{ state.v }}", text),
        ("{{ state.v }}", [a, " ", {"url": b}]),
        (["{{ state.v }}", b], {"url": a}),
        (f"{a}\n{server.url}/{{{{ state.v }}}}", "b"),
    ]:
        assert [each["webhookUrl"] for each in await call(urls, {"v": value})] == [a, b]
    flow = Flow("f", dict, [fanout.with_(urls="{{ state.v }}", into="got")], types=[Hook])
    run = await durable.run(flow, {"v": [Hook(a), Hook(b, "bee")]})
    assert [each["name"] for each in run.state["got"]["results"]] == ["Webhook_1", "bee"]


async def test_a_bad_url_fails_its_call_and_a_bad_call_fails_the_step(call, server):
    bad, good = await call("{{ state.v }}", {"v": ["nonsense", server.url]}, retries=3)
    assert ("is no URL" in bad["error"], good["success"]) == (True, True)
    failure = await call("{{ state.v }}", {"v": [server.url, {"url": server.url, "spelt": True}]})
    assert ("call 2 does not fit" in failure.message, len(server.seen)) == (True, 1)
    for urls in (["nonsense"], [{"uri": server.url}], [{"url": server.url, "auth": {}}]):
        with pytest.raises(FlowError):
            flow_of(urls)


async def test_shared_own_and_additional_data(call, server):
    calls = [{}, {"data": [1]}, {"data": None}, {"extra": {"b": 2, "c": 2}}, {"extra": "note"}]
    calls = [{"url": server.url, **each} for each in calls]
    await call(calls, data={"a": 1, "b": 1}, concurrency=1)
    await call(calls[::3], concurrency=1)
    assert [each.body and each.json for each in server.seen] == [
        {"a": 1, "b": 1}, [1], b"", {"a": 1, "b": 2, "c": 2}, {"a": 1, "b": 1, "data": "note"},
        b"", {"b": 2, "c": 2},
    ]  # fmt: skip


async def test_a_typed_input_is_passed_on(engine, server):
    calls = [server.url, {"url": server.url, "extra": {"b": 2}}]
    step = fanout.with_(urls=calls, data="{{ state }}", concurrency=1)
    await engine.run(Flow("f", Hook, [step]), Hook("u"))
    assert [each.json for each in server.seen] == [
        {"url": "u", "name": None}, {"url": "u", "name": None, "b": 2},
    ]  # fmt: skip


async def test_auth_for_all_and_for_one_is_stored_by_name(call, server, token, tmp_path):
    url = server.on("/e", echo)
    own = {"header": "Authorization", "value": "Token {{ secrets.HOOK_TOKEN }}"}
    calls = [url + "?k={{ secrets.HOOK_TOKEN }}", {"url": url, "auth": own}]
    calls += [{"url": url, "auth": "none"}, {"url": url, "auth": {"user": "a", "password": "b"}}]
    results = await call(
        calls, auth={"bearer": Secret("HOOK_TOKEN")}, headers={"X-A": "a {{ secrets.HOOK_TOKEN }}"},
        data={"k": Secret("HOOK_TOKEN")}, concurrency=1,
    )  # fmt: skip
    assert [each.headers.get("Authorization") for each in server.seen] == [
        f"Bearer {token}", f"Token {token}", None, "Basic YTpi",
    ]  # fmt: skip
    first = server.seen[0]
    assert (first.target, first.headers["X-A"], first.json) == (
        "/e?k=hook-9f%2B2c%2F7e41d05b", f"a {token}", {"k": token},
    )  # fmt: skip
    assert (results[0]["webhookUrl"], results[0]["data"]["X-A"]) == (url + "?k=***", "a ***")
    assert token[-8:].encode() not in stored_bytes(tmp_path)


async def test_shared_credentials_go_to_run_data_only_on_listed_hosts(call, server, other, token):
    state, auth = {"v": [server.url, other.url]}, {"bearer": Secret("HOOK_TOKEN")}
    listed, unlisted = await call("{{ state.v }}", state, auth=auth, hosts=[server.url])
    assert (listed["success"], "list it in `hosts`" in unlisted["error"]) == (True, True)
    for urls, parameters in [
        ([{"url": "{{ state.v[1] }}", "auth": {"bearer": "literal"}}], {}),
        ("{{ state.v[1] }}", {"headers": {"X-Token": "literal"}}),
        ("{{ state.v[1] }}", {"data": Secret("HOOK_TOKEN")}),
    ]:
        assert "list it in `hosts`" in (await call(urls, state, **parameters))[0]["error"]
    assert other.seen == []


@pytest.mark.parametrize("text", ["HOOK_TOKEN", "{{ secrets.HOOK_TOKEN }}"])
async def test_run_data_cannot_name_a_secret(call, server, token, text):
    own = {"url": server.url, "auth": {"bearer": text}, "headers": {"X-A": text}, "data": text}
    _, named = await call("{{ state.v }}", {"v": [own, {"url": text}]})
    [seen] = server.seen
    assert (seen.headers["Authorization"], seen.headers["X-A"], seen.json) == (
        f"Bearer {text}", text, text,
    )  # fmt: skip
    assert "is no URL" in named["error"]


async def test_the_limit_is_a_pool(engine, server):
    urls = [server.on("/slow", server.hold), *[server.url] * 6]
    handle = await engine.start(flow_of(urls, concurrency=2), {})
    await until(lambda: len(server.seen) == 7)  # waves would wait for the slow one
    server.release()
    await handle
    assert len({each.peer for each in server.seen}) == 2


async def test_no_limit_means_all_at_once(durable, server):
    handle = await durable.start(flow_of([server.on("/a", server.hold)] * 150, concurrency=0), {})
    await until(lambda: len(server.seen) == 150)
    server.release()
    await handle


async def test_a_calls_time_does_not_count_the_queue(call, server):
    slow = {"url": server.on("/slow", server.hold), "timeout": "600ms"}
    *late, last = await call([slow] * 3 + [server.url], concurrency=1, timeout=1.5)
    assert all("timeout of 0.6 s" in each["error"] for each in late)
    assert last["success"]


async def test_at_the_deadline_finished_results_are_kept(engine, clock, server):
    urls = [server.url, server.on("/slow", server.hold), server.url]
    handle = await engine.start(flow_of(urls, concurrency=1, output="items"), {})
    await until(lambda: server.at("/slow"))
    await clock.leap(300)
    done, cut, queued = (await handle).state["got"]
    assert done["data"] == {"path": "/"}
    assert "deadline of 300 s" in cut["error"] and "before it began" in queued["error"]
    assert len(server.seen) == 2


async def test_retries_back_off_honour_retry_after_and_leave_a_4xx_alone(engine, clock, server):
    busy = reply(status=429, headers={"Retry-After": "100000"})
    calls = [
        {
            "url": server.on("/a", reply(status=500), reply(status=500), busy, reply(1)),
            "retries": 3,
        },
        server.on("/b", reply(status=503)),
        server.on("/c", reply(status=404)),
    ]
    handle = await engine.start(flow_of(calls, retries=1, concurrency=1, output="items"), {})
    for pause in (1, 2, 60, 1):
        await clock.leap(pause)
    assert [each["success"] for each in (await handle).state["got"]] == [True, False, False]
    assert [len(server.at(path)) for path in ("/a", "/b", "/c")] == [4, 2, 1]


async def test_stopping_at_the_first_failure_keeps_answers_for_the_next_attempt(durable, server):
    urls = [server.url + "/a", server.on("/b", reply(status=500), reply(1)), server.url + "/c"]
    run = await durable.run(flow_of(urls, on_error="fail", concurrency=1), {}, check=False)
    assert (run.error.type, len(server.seen)) == ("HttpError", 2)
    assert len((await durable.resume(run.id)).state["got"]["results"]) == 3
    assert [each.target for each in server.seen] == ["/a", "/b", "/b", "/c"]


async def test_no_reply_can_spoil_the_others(call, server):
    deep = ["[" * depth + "]" * depth for depth in (64, 99, 4000)]
    odd = [*deep, '"\\ud800"', "1e999", "9" * 5000, "x" * 9001]
    urls = [server.on(f"/{at}", reply(text=text)) for at, text in enumerate(odd)]
    *kept, large = await call(urls, max_size=9000)
    assert [type(each["data"]) for each in kept] == [list, str, str, str, str, str]
    assert "over 9,000 bytes" in large["error"]


def ten_webhooks(server):
    server.on("/3", drop, reply("again"))
    server.on("/6", reply({"error": "this is the service's own field"}))
    return [f"{server.url}/{at}" for at in range(10)]


async def test_scenario_35_only_the_doubtful_write_is_resent_with_its_key(durable, clock, server):
    handle = await durable.start(flow_of(ten_webhooks(server), retries=2, output="items"), {})
    await clock.leap(1)
    assert all(each["success"] for each in (await handle).state["got"])
    first, second = server.at("/3")
    assert (len(server.seen), first.key) == (11, second.key)


@pytest.mark.parametrize("on_error", ["continue", "fail"])
@pytest.mark.parametrize(("answer", "data", "sent"), [("done", None, 10), ("again", "again", 11)])
async def test_scenario_35_it_parks_if_unsafe_to_repeat(
    durable, server, on_error, answer, data, sent
):
    flow = flow_of(ten_webhooks(server), retries=2, once=True, output="items", on_error=on_error)
    run = await durable.run(flow, {})
    [wait] = run.waits
    assert (len(server.seen), wait.ask["key"]) == (10, server.at("/3")[0].key)
    results = (await durable.signal(run.id, wait.id, answer)).state["got"]
    assert all(each["success"] for each in results)
    assert (results[3]["data"], len(server.seen)) == (data, sent)


async def test_a_result_that_could_not_be_written_is_not_lost(durable, server):
    step = fanout.with_(urls=server.url, output="merged", into="box.got")

    @node
    def open_box(state: dict) -> None:
        state["box"] = boxes.pop()

    boxes = [{}, None]
    run = await durable.run(Flow("f", dict, [step], pre=[open_box]), {}, check=False)
    assert "cannot write" in run.error.message
    assert (await durable.resume(run.id)).state == {"box": {"got": {"path": "/"}}}
    assert len(server.seen) == 1


async def test_in_a_document(durable, server, tmp_path):
    (path := tmp_path / "f.yaml").write_text(
        f"""
        name: hooks
        steps:
          - http: {{url: "{server.on("/list", reply([server.url]))}", into: hooks}}
          - fanout: {{urls: "{{{{ state.hooks }}}}", timeout: 5s, output: merged, into: answers}}
        """
    )
    assert (await durable.run(load(path), {})).state["answers"] == {"path": "/"}


# The command


def test_the_command_prints_json_and_exits_1_if_a_call_failed(cli, server):
    good = cli("fanout", server.url + "/a", "--data", '{"n": 1}', "--output", "merged")
    assert (good.status, good.json, server.seen[0].json) == (0, {"path": "/a"}, {"n": 1})
    bad = cli("fanout", server.url, server.on("/b", reply(status=500)), "--metadata")
    assert (bad.status, bad.json["summary"]["failed"]) == (1, 1)
    assert "1 call failed:\n  Webhook_2: POST" in bad.err


def test_auth_by_the_name_of_a_secret(cli, server, token):
    for option, header, value in [
        (["--bearer", "HOOK_TOKEN"], "Authorization", f"Bearer {token}"),
        (["--auth-header", "X-T:HOOK_TOKEN"], "X-T", token),
        (["--auth-header", "HOOK_TOKEN"], "X-API-Key", token),
        (["--basic", "a:HOOK_TOKEN"], "Authorization", "Basic YTpob29rLTlmKzJjLzdlNDFkMDVi"),
        (["--header", "X-A: {{ b }}"], "X-A", "{{ b }}"),
    ]:
        assert cli("fanout", server.url, *option).status == 0
        assert server.seen.pop().headers[header] == value
    assert token.encode() not in stored_bytes(Path())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_as_people_save_it(cli, server, encoding):
    text = f"# ours\r\n {server.url}/é \r\n\r\n\u00a0{server.url}/b?x=1,2\t"
    Path("urls.txt").write_bytes(text.encode(encoding))
    results = cli("fanout", server.url + "/first", "--urls", "urls.txt", "--output", "items").json
    assert [each["data"]["path"] for each in results] == ["/first", "/é", "/b"]


def test_a_file_of_calls_and_a_file_of_data(cli, server):
    Path("calls.json").write_text(json.dumps([{"url": server.url, "name": "a", "extra": {"b": 2}}]))
    Path("data.json").write_text('{"a": 1}')
    result = cli("fanout", "--urls", "calls.json", "--data", "@data.json", "--output", "object")
    assert (list(result.json), server.seen[0].json) == (["a"], {"a": 1, "b": 2})


@pytest.mark.parametrize(
    ("text", "options", "said"),
    [
        ("", [], "urls.txt has none"),
        ("URL\nurl", [], "urls.txt, line 2: 'url' is no URL"),
        ("URL/a,URL/b", [], "line 1: .* more than one URL"),
        ("URL/a\tname", [], "line 1"),
        ("URL/a;", [], "line 1"),
        ('[{"uri": "URL"}]', [], "Did you mean 'url'"),
        ("URL", ["--data", "{a}"], "not valid JSON"),
        ("URL", ["--data", '{"a": 1, "a": 2}'], "repeats the key"),
        ("URL", ["--bearer", "NO_SUCH_TOKEN"], "has no value"),
        ("URL", ["--bearer", "the-token"], "never the value"),
        ("URL", ["--max-concurrent", "-1"], "less than 0"),
        ("URL", ["--timeout", "0"], "more than zero"),
        ("URL", ["--deadline", "soon"], "expected seconds"),
        ("URL", ["--urls", "missing.txt"], "Cannot read"),
    ],
)
def test_bad_input_sends_nothing(cli, server, text, options, said):
    Path("urls.txt").write_text(text.replace("URL", server.url))
    result = cli("fanout", "--urls", "urls.txt", *options)
    assert (result.status, result.out, server.seen) == (2, "", [])
    assert re.search(said, result.err)
    assert not Path(".anabranch").exists()


def test_link_local_addresses_have_to_be_allowed(cli, server, monkeypatch):
    """The loopback stands in for one, so nothing else is ever aimed at."""
    monkeypatch.setattr(guards, "is_link_local", lambda host: True)
    assert "link-local" in cli("fanout", server.url).json["results"][0]["error"]
    assert server.seen == []
    assert cli("fanout", server.url, "--allow-link-local").status == 0


@pytest.mark.parametrize("options", [[], ["--once"], ["--metadata"]])
def test_stop_at_first_prints_what_finished_and_the_command_that_carries_on(cli, server, options):
    urls = [server.url, server.on("/b", reply(status=500), reply(1)), server.url + "/c"]
    result = cli("fanout", *urls, "--stop-at-first", "--max-concurrent", "1", *options)
    assert (result.status, "status 500" in result.err) == (1, True)
    assert [each.get("data") or each["error"] for each in result.json["results"]] == [
        {"path": "/"},
        f"POST {urls[1]} got the status 500.",
        "It had no answer when another call failed.",
    ]
    assert (len(cli.follow(result).json["results"]), len(server.seen)) == (3, 4)


def test_what_the_deadline_cut_off_can_be_sent_under_the_same_key(cli, server):
    urls = [server.url, server.on("/bad", reply(status=404)), server.on("/slow", server.hold)]
    result = cli("fanout", *urls, "--deadline", "2", "--output", "items")
    done, bad, cut = result.json
    assert (result.status, done["data"]) == (1, {"path": "/"})
    assert "status 404" in bad["error"] and "deadline" in cut["error"]
    server.release()
    assert [each["success"] for each in cli.follow(result).json] == [True, False, True]
    first, second = server.at("/slow")
    assert (len(server.seen), first.key) == (4, second.key)


@pytest.mark.parametrize("by_id", [True, False])
def test_resumed_after_its_deadline_it_sends_the_unanswered_calls(cli, server, monkeypatch, by_id):
    urls = [server.url, server.on("/slow", server.hold), server.url + "/queued"]
    argv = ["fanout", *urls, "--max-concurrent", "1", "--id", "r"]
    with started(*argv) as process:
        wait_until(lambda: server.at("/slow"))
        process.kill()
        finished(process)
    server.release()
    monkeypatch.setattr(SystemClock, "now", staticmethod(lambda: time.time() + 3600))
    assert cli(*(["fanout", "--id", "r"] if by_id else argv)).status == 0
    assert [each.target for each in server.seen] == ["/", "/slow", "/slow", "/queued"]
    assert server.seen[1].key == server.seen[2].key
    assert "attempt 2" in cli("show", "r").out


def test_once_asks_and_the_replies_can_then_be_fetched(cli, server):
    result = cli("fanout", *ten_webhooks(server), "--once", "--id", "r")
    assert (result.status, result.out) == (3, "")
    assert cli("signal", "r", "send", "again").status == 0
    assert (cli("fanout", "--id", "r").json["results"][3]["data"], len(server.seen)) == (
        "again",
        11,
    )


@pytest.mark.parametrize("how", ["again", "by id", "resume"])
def test_killed_halfway_only_unanswered_calls_are_sent_again(cli, server, how):
    urls = [f"{server.url}/{at}" for at in range(20)]
    for at in range(10, 14):
        server.on(f"/{at}", server.hold)
    argv = ["fanout", *urls, "--max-concurrent", "4", "--id", "r"]
    with started(*argv) as process:
        wait_until(lambda: len(server.seen) == 14)
        process.kill()
        assert finished(process).status == -signal.SIGKILL
    server.release()
    if how == "resume":
        result = cli("resume", "r", "--json").json["state"]["result"]
    else:
        result = cli(*(argv if how == "again" else ["fanout", "--id", "r"])).json
    assert [each["data"]["path"] for each in result["results"]] == [f"/{at}" for at in range(20)]
    for at in range(20):
        keys = [each.key for each in server.at(f"/{at}")]
        assert (len(keys), len(set(keys))) == (2 if 10 <= at < 14 else 1, 1)


def test_the_documents_in_the_manual_load(tmp_path):
    page = (Path(__file__).parent.parent / "docs/webhooks.md").read_text("utf-8")
    names = []
    for text in re.findall(r"^```yaml\n(.*?)^```", page, re.M | re.S):
        (tmp_path / "f.yaml").write_text(text)
        names.append(load(tmp_path / "f.yaml").name)
    assert names == ["notify", "fetch"]
