"""What the Studio's forms ask: the palette, the names of secrets, previews and counts of waits."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

import pytest
from looking import look_at
from served import serving

from anabranch import Expression, Flow, Secret, StatePath, Wait, load, node
from anabranch.formats.documents import grammar, names
from anabranch.state import secret

VALUE = "s3cret-value-of-the-key"
FLOW = """
name: shop
state: {total: 1, rows: [{n: 3, unit price: 5}, {n: 4}]}
steps:
  - {id: double, set: {total: "{{ state.total * 2 }}"}}
  - log: "Key {{ secrets.USED }}"
  - loop: [{id: add, set: {total: "{{ state.total + state.row.n }}"}}]
    id: each
    over: rows
    item: row
  - try: [{fail: broken}]
    catch: [{id: told, log: "{{ error.message }}"}]
  - scatter: [{id: inner, set: {twice: "{{ state.row.n * 2 }}"}}]
    over: rows
    item: row
    into: done
    concurrency: 1
"""


@dataclass
class Order:
    at: datetime


@node
def greet(
    state: dict,
    *,
    who: Annotated[str, "Whom to greet."],
    into: StatePath,
    key: Secret | None = None,
    when: Expression[bool] | None = None,
) -> None:
    """Say hello."""


@pytest.fixture
def client(store, tmp_path, monkeypatch):
    monkeypatch.setenv("ELSEWHERE", VALUE + "-2")
    (path := tmp_path / "shop.yaml").write_text(FLOW)
    flows = [
        load(path),
        Flow("hello", dict, greet.with_(who="you", into="said")),
        Flow("order", Order, Wait("sign")),
    ]
    engine = {"secrets": {"USED": VALUE, "SPARE": "p1n42"}}
    with serving(store, flows, engine=engine, allow_secrets=["ALLOWED"]) as client:
        yield client


def preview(client, text, **more):
    reply = client.post("/api/preview", {"flow": "shop", "text": text, **more})
    assert reply.status == 200, reply
    return reply.json


def test_the_palette_has_a_form_for_each_node_and_every_option_that_is_not_drawn(client):
    palette = client.get("/api/palette").json
    items = {each["name"]: each for each in palette["items"]}
    assert (items["greet"]["group"], items["greet"]["about"]) == ("This project", "Say hello.")
    schema = items["greet"]["schema"]
    who, into, key, when = schema["properties"].values()
    assert schema["required"] == ["who", "into"]
    assert who == {"type": "string", "description": "Whom to greet.", "x-computed": True}
    assert (into["format"], when["format"]) == ("path", "condition")
    assert key["anyOf"][0]["title"] == "Secret"
    assert items["filter"]["schema"]["properties"]["where"]["x-per-item"]
    assert (items["switch"]["ports"], items["shop"]["options"]) == (["default"], {"flow": "shop"})
    assert items["http"]["listed"]
    # Its braces are n8n's own, so no form may escape or preview them.
    assert items["n8n.aggregate"]["schema"]["properties"]["parameters"]["x-computed"] is False
    assert not any(it["listed"] for name, it in items.items() if name.startswith(("dag", "n8n.")))
    assert "read_csv" in [each["name"] for each in palette["sources"]]
    for kind, options in grammar.KINDS.items():
        drawn = {key for key, each in options.items() if each.form in ("body", "targets", "mark")}
        assert palette["kinds"][kind]["properties"].keys() == options.keys() - drawn


def test_the_palette_has_the_nodes_of_a_plugin(store, tmp_path, monkeypatch, request):
    (about := tmp_path / "bank-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: bank\nVersion: 1\n")
    (about / "entry_points.txt").write_text(f"[anabranch.plugins]\nbank = {__name__}\n")
    monkeypatch.syspath_prepend(tmp_path)
    names.plugins.cache_clear()
    request.addfinalizer(names.plugins.cache_clear)
    with serving(store, []) as client:
        items = {each["name"]: each for each in client.get("/api/palette").json["items"]}
    assert items["bank.greet"]["about"] == "Say hello."
    assert "who" in items["bank.greet"]["schema"]["properties"]


def test_a_built_in_node_s_traceback_is_masked_and_is_only_for_the_studio(store, tmp_path):
    (path := tmp_path / "f.yaml").write_text("steps: [{http: 'no://{{ secrets.USED }}', into: x}]")
    with serving(store, [load(path)], engine={"secrets": {"USED": VALUE}}) as client:
        look = look_at(client, "f")
        error = look("step", ref=look("failure")["ref"])["tries"][0]["error"]
    assert "single.py" in error["built_in"] and "***" in error["built_in"]
    assert VALUE not in json.dumps(error)
    assert "runtime" not in error["built_in"] and error["traceback"] == ""


def test_secrets_are_listed_by_name_and_the_environment_is_not(client):
    assert client.get("/api/secrets").json["secrets"] == [
        {"name": "ALLOWED", "set": False},
        {"name": "SPARE", "set": True},
        {"name": "USED", "set": True},
    ]
    assert client.get("/api/secrets?name=USED").json == {"secrets": [{"name": "USED", "set": True}]}
    assert client.get("/api/secrets?name=ELSEWHERE").json == {"secrets": []}  # as it does not edit
    assert client.get("/api/secrets?name=lower").status == 422


def test_a_preview_uses_the_defaults_until_there_is_a_run(client):
    given = {"defaults": {"total": 10**20 + 1, "rows": [{"n": 3}]}}
    shown = preview(client, "{{ state.total + 1 }}", **given)
    assert shown == {"basis": "defaults", "shown": str(10**20 + 2)}
    assert "Did you mean 'total'" in preview(client, "{{ state.totl }}", **given)["error"]
    assert "no name 'item'" in preview(client, "{{ item.n }}", **given)["fault"]
    each = {"per_item": True, "condition": True, **given}
    assert preview(client, "{{ item.n }}", over="rows", **each)["shown"] == "true"
    assert "no item" in preview(client, "{{ item.n }}", over="nowhere", **each)["error"]
    inner = [{"over": "rows", "item": "a.row"}]
    assert preview(client, "{{ state.a.row.n }}", scatters=inner, **given)["shown"] == "3"


def test_a_preview_sees_what_the_step_saw(client):
    assert client.start("shop")["state"]["total"] == 9
    inner = {"scatters": [{"over": "rows", "item": "row"}]}
    for text, where, shown, basis in [
        ("{{ state.total }}", {"step": "double"}, "1", "before"),
        ("{{ [state.total, state.row.n, loop.total] }}", {"step": "add"}, "[2, 3, 2]", "before"),
        ("{{ state.total }}", {"step": "each", "after": True}, "9", "after"),
        ("{{ error.message }}", {"step": "told"}, '"broken"', "before"),
        ("{{ state.total }}", {"step": "new"}, "9", "final"),
        ("{{ state.row.n + parent.total }}", {"step": "inner", **inner}, "12", "before"),
        ("{{ state.row.n + parent.total }}", {"step": "new", **inner}, "12", "final"),
    ]:
        assert preview(client, text, **where) == {"basis": basis, "shown": shown}, text
    fields = client.post("/api/preview/fields", {"flow": "shop", "step": "double"}).json["fields"]
    assert {"path": ["state", "rows", 0, "unit price"], "type": "number", "sample": "5"} in fields


def test_a_preview_shows_no_secret_however_it_is_changed(client):
    client.start("shop", {"echo": "<p1n42>"})  # a state may hold a secret that is so short
    assert preview(client, "Key {{ secrets.USED }}")["shown"] == '"Key ***"'
    assert preview(client, "{{ secrets.USED }}")["shown"] == "the secret USED"
    assert preview(client, "Key {{ secrets.ELSEWHERE }}")["shown"] == '"Key ***"'
    for text in ["{{ state.echo | upper }}", "{{ state.echo[:4] }}", "{{ secrets.SPARE | upper }}"]:
        assert "p1n" not in json.dumps(preview(client, text)).lower()
    assert preview(client, "{{ state.echo | length }}")["shown"] == "5"
    assert b"p1n" not in client.post("/api/preview/fields", {"flow": "shop"}).body


def test_a_preview_does_not_tell_whether_a_guess_at_a_secret_is_right(client):
    assert preview(client, VALUE)["shown"] == f'"{VALUE}"'
    assert preview(client, "{{ state.x }}", defaults={"x": VALUE})["shown"] == f'"{VALUE}"'


def test_a_preview_of_a_url_is_escaped_as_the_request_s_would_be(client):
    text = "https://example.com/{{ state.q }}?key={{ secrets.USED }}"
    shown = preview(client, text, url=True, defaults={"q": "a b/c"})["shown"]
    assert shown == '"https://example.com/a%20b%2Fc?key=***"'


def test_a_preview_of_a_large_value_is_short(client):
    defaults = {"rows": [{"n": n} for n in range(100_000)], "text": "x" * 1_000_000}
    assert len(preview(client, "{{ state }}", defaults=defaults)["shown"]) < 250
    assert len(client.post("/api/preview/fields", {"flow": "?", "defaults": defaults}).body) < 1000


def test_a_preview_masks_only_what_it_uses_or_shows(client, monkeypatch):
    rows = [{"n": n, "say": f"p1n42 {n}"} for n in range(5000)]
    client.start("hello", {"rows": rows, "by": {"p1n42": [1]}})
    calls, mask_text = [], secret.mask_text
    monkeypatch.setattr(secret, "mask_text", lambda text: calls.append(text) or mask_text(text))

    def shown(text, **more):
        return preview(client, text, flow="hello", **more)["shown"]

    whole = shown("{{ state.rows }}")
    assert whole.startswith('[{n: 0, say: "*** 0"}, {n: 1') and "null" not in whole
    assert shown("{{ state.rows | length }}") == "5000"
    assert shown("{{ state.rows[4321].say | default('') | upper }}") == '"*** 4321"'
    assert shown("{{ state.by }}") == "{***: [1]}"
    assert shown("{{ item.say[:3] }}", per_item=True, over="rows") == '"***"'
    assert shown("{{ state }}", scatters=[{"over": "rows"}]) == '{n: 0, say: "*** 0"}'
    assert "p1n" not in preview(client, "{{ state.by.x }}", flow="hello")["error"]
    fields = client.post("/api/preview/fields", {"flow": "hello"})
    assert b"p1n" not in fields.body and b"null" not in fields.body
    assert ["state", "rows", 0, "say"] in [each["path"] for each in fields.json["fields"]]
    assert len(calls) < 2000
    assert shown("{{ (state.rows | last).say[:3] }}") == '"***"'


def test_a_run_form_gets_the_defaults_and_knows_a_time(client):
    assert client.get("/api/flows/shop").json["defaults"]["total"] == 1
    schema = client.get("/api/flows/order").json["schema"]
    assert schema["properties"]["at"]["format"] == "date-time"


@pytest.mark.stores
def test_open_waits_are_counted_by_flow(client):
    first, _ = (client.start("order", {"at": "2030-01-01T00:00:00Z"}) for _ in range(2))
    assert client.get("/api/waits/counts").json == {"flows": [{"flow": "order", "waits": 2}]}
    client.post(f"/api/runs/{first['id']}/waits/sign/answer?wait=50", True)
    assert client.get("/api/waits/counts").json == {"flows": [{"flow": "order", "waits": 1}]}
