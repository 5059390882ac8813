"""The built playground in Chromium, from a folder of a plain static host."""

import json
import os
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from libraries import PATHS, Libraries
from playwright.sync_api import expect
from webhooks import reply, server_fixture  # noqa: F401

OUT = Path(__file__).parents[2] / "out"
SLOW = 120_000
pytestmark = pytest.mark.timeout(400)

EVERYTHING = """
from dataclasses import dataclass, field
from anabranch import Context, Engine, Flow, Loop, Retry, Scatter, Sleep, Split, Try
from anabranch.nodes import http

@dataclass
class Sums:
    left: int = 0
    right: int = 0
    doubled: list[int] = field(default_factory=list)
    passes: list[int] = field(default_factory=list)
    reply: object = None

tries = []

def left(sums: Sums) -> None:
    sums.left = 1

async def right(sums: Sums) -> None:
    sums.right = 2

def numbers(sums: Sums):
    yield from range(300)

def double(number: int) -> int:
    return 2 * number

def again(sums: Sums, ctx: Context) -> None:
    sums.passes.append(ctx.loop.index)

def flaky(sums: Sums) -> None:
    tries.append(1)
    sums.left += 10
    if len(tries) < 3:
        raise OSError("not yet")

def blocking(sums: Sums) -> None:
    with Engine(None):
        pass

def explain(sums: Sums, ctx: Context) -> None:
    print(ctx.error.message)

def tell(sums: Sums) -> None:
    is_in_order = sums.doubled == list(range(0, 600, 2))
    print("sums:", sums.left, sums.right, is_in_order, sums.passes, sums.reply)

flow = Flow("sums", Sums, [
    Split({"left": left, "right": right}),
    Scatter(numbers, double, into="doubled"),
    Loop(again, until=lambda sums: len(sums.passes) == 3),
    Try(flaky, retry=Retry(tries=3, delay=0.01)),
    Try(blocking, catch=explain),
    Sleep(0.01),
    http.with_(url="URL", json={"n": "{{ state.right }}"}, into="reply"),
    tell,
])
"""

BUSY = """
from anabranch import Flow, Loop

async def count(state: dict) -> None:
    state["n"] = state.get("n", 0) + 1

flow = Flow("busy", dict, Loop(count, max_iterations=1_000_000))
"""

ENDLESS = """
from anabranch import Flow

def first(state: dict) -> None:
    state["kept"] = "before the loop"

def spin(state: dict) -> None:
    while True:
        print("spinning")

flow = Flow("endless", dict, [first, spin])
"""


def for_any_page(answer):
    async def allowed(request):
        given = await answer(request)
        for what in ("Origin", "Headers"):
            given.headers[f"Access-Control-Allow-{what}"] = "*"
        return given

    return allowed


@pytest.fixture
def served(server):
    """In the place of `anabranch serve`. The page may call only the host and the mocks."""
    if not (OUT / "playground/python/engine.zip").is_file():
        why = "The playground has not been built. Run `make playground`, which needs Node."
        (pytest.fail if os.environ.get("ANABRANCH_REQUIRE_CHROMIUM") else pytest.skip)(why)
    environment = {f"{source.upper()}_URL": server.url for source in PATHS}
    asked = []

    class Host(SimpleHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if self.path != "/playground/environment.json":
                super().do_GET()
                return
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(environment).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Host, directory=OUT)) as host:
        threading.Thread(target=host.serve_forever, daemon=True).start()
        link = f"http://127.0.0.1:{host.server_port}/playground/"
        yield SimpleNamespace(link=link, url=(link, server.url), asked=asked)
        host.shutdown()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def write(page, name, text):
    page.get_by_role("textbox", name=name).press("Control+a")
    page.keyboard.insert_text(text)


def run(page):
    button(page, "Run").click(timeout=SLOW)


def stands(page, status):
    expect(page.get_by_role("status", name="Status of the run")).to_have_text(status, timeout=SLOW)


def test_a_visitor_edits_runs_and_stops_a_flow(page, served, server):
    page.goto(f"{served.link}#/yaml")
    faults, graph = (
        page.get_by_role("list", name="Faults"),
        page.get_by_role("region", name="Graph"),
    )
    expect(graph).to_contain_text("check the stock", timeout=SLOW)
    write(page, "order.yaml", "steps:\n  - sleep: 1ms\n  - lgo: hello\n")
    expect(faults).to_contain_text(re.compile(r"Did you mean 'log'\?.*order.yaml:3"))
    expect(button(page, "Run")).to_be_disabled()
    write(page, "order.yaml", "steps:\n  - {log: '{{ state.count * 2 }} <b>', id: greet}\n")
    expect(graph).to_contain_text("greet")
    write(page, "Input as JSON", "{count")
    run(page)
    expect(page.get_by_role("alert")).to_contain_text("JSON")
    write(page, "Input as JSON", '{"count": 21}')
    run(page)
    expect(page.get_by_role("log")).to_contain_text("42 <b>")

    link(page, "Python").click()
    write(page, "post.py", "x = 1\ny = z\n")
    expect(faults).to_have_text("NameError: name 'z' is not definedpost.py:2")
    write(page, "post.py", "import numpy\n")
    expect(faults).to_contain_text("'numpy'. Only Anabranch and Python's standard library")
    write(page, "post.py", "from anabranch import Engine\nwith Engine(None): pass\n")
    expect(faults).to_contain_text("has none. Only define the flow here")
    write(
        page,
        "post.py",
        EVERYTHING.replace("URL", server.on("/hook", for_any_page(reply({"ok": 1})))),
    )
    write(page, "Input as JSON", "{}")
    run(page)
    stands(page, "Completed")
    expect(page.get_by_role("log")).to_contain_text("sums: 11 2 True [0, 1, 2] {'ok': 1}")
    expect(page.get_by_role("log")).to_contain_text("`with Engine()` needs a thread")
    assert server.seen[-1].key and json.loads(server.seen[-1].body) == {"n": 2}

    write(page, "post.py", BUSY)
    run(page)
    stands(page, "Running")
    button(page, "Cancel").click()
    button(page, "Cancel the run").click()
    stands(page, "Cancelled")

    write(page, "post.py", ENDLESS)
    run(page)
    expect(page.get_by_text("Python is busy")).to_be_visible()
    button(page, "Stop").click()
    expect(page.get_by_role("heading", name="endless")).to_be_visible(timeout=SLOW)
    stands(page, "Interrupted")
    button(page, "State").click()
    expect(page.get_by_role("region", name="State")).to_contain_text("before the loop")
    assert not [path for path in served.asked if "cartographer" in path]


def test_a_parked_ticket_outlasts_a_reload_and_moves_to_another_tab(page, served):
    page.goto(f"{served.link}#/dispatcher")
    write(page, "Input as JSON", '{"message": "Is my parcel lost?"}')
    run(page)
    stands(page, "Parked")
    expect(page.get_by_role("region", name="State")).to_contain_text("no model is configured")

    page.reload()
    question = page.get_by_role("region", name="Question operator")
    expect(question).to_contain_text("Is my parcel lost?", timeout=SLOW)
    question.get_by_role("textbox").fill("It left us today.")
    question.get_by_role("button").last.click()
    stands(page, "Completed")

    other = page.context.new_page()
    other.goto(page.url)
    button(other, "Use it here").click()
    expect(page.get_by_text("The playground is open in another tab")).to_be_visible()
    stands(other, "Completed")
    state = other.get_by_role("region", name="State")
    expect(state).to_contain_text(re.compile("It left us today.*written_by.?operator"))
    button(other, "Input").click()
    expect(other.get_by_role("textbox", name="Input as JSON")).to_contain_text("parcel lost")


def test_the_archivist_lists_books_and_the_cartographer_reports(page, served, server):
    libraries = Libraries(server)
    for source in PATHS:
        libraries.always(source, for_any_page(getattr(libraries, source)))
    page.goto(f"{served.link}#/archivist")
    expect(button(page, "Run")).to_be_enabled(timeout=SLOW)
    assert not server.seen
    run(page)
    stands(page, "Completed")
    state = page.get_by_role("region", name="State")
    expect(state).to_contain_text("No model wrote this answer: no model is configured.")
    expect(state).to_contain_text('[1] "Moby Dick" by Herman Melville (1851)')
    assert [each.method for each in server.seen] == ["GET"] * 3  # none had to ask leave first
    assert "origin=%2A" in libraries.asked("wikipedia")[0].target

    link(page, "Cartographer").click()
    write(page, "Input as JSON", '{"sample": 300}')
    run(page)
    stands(page, "Completed")
    expect(page.get_by_role("log")).to_contain_text("rejects")
    said = re.search(r"(\d+) records, (\d+) rejects", page.get_by_role("log").inner_text())
    assert int(said[1]) + int(said[2]) == 300
    link(page, "Report").click()
    report = page.frame_locator("iframe").locator("body")
    expect(report).to_contain_text("Europe")
    expect(report).to_contain_text(said[1])
