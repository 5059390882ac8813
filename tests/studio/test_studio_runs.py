"""Watching runs in the browser."""

import json
import re
import shutil
from pathlib import Path
from urllib.parse import quote
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


class Shop:
    def __init__(self, served, page):
        self.served, self.page = served, page
        self.status = page.get_by_role("status", name="Status of the run")
        self.step = page.get_by_role("complementary", name="Step")

    def serve(self):
        self.served.start("--app", "watched.py", ANABRANCH_TOKEN="the-token-of-this-test")

    def call(self, path, data=None):
        headers = {
            "authorization": f"Bearer {self.served.token}",
            "content-type": "application/json",
        }
        body = None if data is None else json.dumps(data).encode()
        with urlopen(Request(self.served.url + path, body, headers)) as reply:
            return json.load(reply)

    def start(self, flow, id, wait=0, **state):
        self.call(f"/api/flows/{flow}/runs?id={quote(id, safe='')}&wait={wait}", state)

    def show(self, id):
        self.page.goto(f"{self.served.url}/#/runs/{quote(id, safe='')}")

    def let(self, gate):
        (self.served.folder / gate).touch()

    def box(self, title):
        return self.page.locator(".box").filter(has=self.page.get_by_text(title, exact=True))

    def row(self, name):
        return self.page.get_by_role("treeitem", name=name)

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()


@pytest.fixture
def shop(served, page):
    shutil.copy(Path(__file__).with_name("watched.py"), served.folder)
    (shop := Shop(served, page)).serve()
    page.goto(f"{served.url}/#token={served.token}")
    return shop


def test_a_run_lights_up_outlives_its_server_and_is_answered_inspected_and_resumed(shop, page):
    shop.start("order", id := "2027/01 100%25 #1?", note=MARKUP)
    page.get_by_role("link", name="Runs").click()
    page.get_by_role("link", name=id).click()
    expect(shop.box("quote")).to_contain_text("2 tries")
    expect(shop.row("reserve, running")).to_be_visible()

    shop.served.kill()
    expect(page.get_by_text("Connection lost")).to_be_visible()
    shop.let("reserve")
    shop.serve()
    expect(shop.status).to_have_text("Parked")
    expect(page.get_by_role("treeitem")).to_have_count(4)
    expect(shop.row("reserve, completed, on the critical path")).to_contain_text("2 tries")
    expect(page.get_by_role("region", name="Question review")).to_contain_text(MARKUP)

    shop.press("Approve")
    expect(shop.status).to_have_text("Failed")
    expect(shop.step.get_by_role("figure", name="Traceback")).to_contain_text("raise ValueError")
    shop.box("quote").click()
    expect(shop.step.get_by_role("region", name="price")).to_contain_text(re.compile("0.*42"))
    expect(shop.step.get_by_role("img", name="label.gif")).to_have_js_property("naturalWidth", 1)
    page.reload()
    shop.step.get_by_role("tab", name="Tries (2)").click()
    first = shop.step.get_by_role("group", name="Try 1")
    expect(first).to_contain_text(f"ConnectionError: no answer about {MARKUP}")
    expect(first.get_by_role("list")).to_contain_text(f"asking about {MARKUP}")
    expect(page.locator("main img[src=x], main b:text-is('bold')")).to_have_count(0)

    page.get_by_role("tree").press("ArrowDown")
    expect(shop.step.get_by_role("heading", name="reserve")).to_be_visible()
    shop.let("bank")
    shop.press("Resume")
    expect(shop.status).to_have_text("Completed")
    expect(shop.row("receipt, completed")).to_be_visible()


def test_a_fork_sends_only_its_edits_and_a_cancellation_is_confirmed(shop, page):
    shop.let("reserve")
    shop.start("order", "first", wait=30, note="lamp")
    shop.call("/api/runs/first/waits/review/answer?wait=30", True)
    shop.show("first")
    shop.press("Fork from here")
    dialog = page.get_by_role("dialog", name="Fork this run")
    dialog.get_by_label("Limit").fill("50")
    with page.expect_request("**/api/runs/first/fork") as sent:
        shop.press("Fork")
    assert sent.value.post_data_json["edits"] == {"limit": 50}
    expect(shop.status).to_have_text("Completed")
    expect(shop.box("review")).to_contain_text("earlier")

    shop.show("first")
    expect(shop.step.get_by_role("heading", name="charge")).to_be_visible()
    shop.press("Run again")
    expect(shop.status).to_have_text("Parked")
    shop.press("Cancel")
    shop.press("Let it go on")
    assert len(shop.call("/api/runs?status=parked")["runs"]) == 1
    shop.press("Cancel")
    shop.press("Cancel the run")
    expect(shop.row("review, cancelled")).to_be_visible()

    page.get_by_role("navigation", name="Breadcrumbs").get_by_role("link", name="Runs").click()
    expect(page.get_by_role("row")).to_have_count(4)
    page.get_by_label("Status").select_option("Failed")
    page.get_by_label("Id").press_sequentially("fir")
    expect(page).to_have_url(re.compile(r"\?status=failed&id=fir$"))
    page.reload()
    expect(page.get_by_role("row")).to_have_count(2)
    expect(page.get_by_label("Status")).to_have_value("failed")
    page.get_by_label("Id").fill("second")
    expect(page.get_by_text("No run matches")).to_be_visible()
    shop.start("order", "second", wait=30)
    shop.call("/api/runs/second/waits/review/answer", True)
    expect(page.get_by_role("row", name="second")).to_contain_text("the card was declined")
    shop.show("nothing")
    expect(page.get_by_text("There is no such run")).to_be_visible()


def test_items_passes_and_large_values_are_reached_a_page_at_a_time(shop, page):
    shop.start("lines", "long", wait=50, lines=list(range(3000)))
    shop.show("long")
    expect(shop.box("each")).to_contain_text("3,000 items, 3 failed")
    expect(page.get_by_role("button", name=re.compile("^doubled ?2,997 items"))).to_be_visible()
    shop.row("each").click()
    shop.step.get_by_role("link", name="Item 1,077 ValueError").click()
    expect(shop.step.get_by_role("figure", name="Traceback")).to_contain_text("line 1077 is bad")
    crumbs = page.get_by_role("navigation", name="Breadcrumbs")
    expect(crumbs).to_contain_text("each · item 1077")

    crumbs.get_by_role("link", name="lines long").click()
    shop.step.get_by_label("Go to").fill("2500")
    page.keyboard.press("Enter")
    expect(shop.step.get_by_role("region", name="Result")).to_contain_text("5000")

    page.go_back()
    shop.step.get_by_role("tab", name="Changes").click()
    shop.step.get_by_role("button", name="20 of 2,997 items shown").click()
    page.get_by_role("dialog").get_by_label("Go to").fill("2996")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("5998")
    page.keyboard.press("Escape")

    shop.press("Open Pass 2")
    expect(shop.box("again")).to_contain_text("pass 2 of 3")


def test_tokens_come_live_and_a_hidden_tab_holds_no_stream(shop, page):
    streams = set()
    page.on("request", lambda it: "follow=true" in it.url and streams.add(it))
    page.on("requestfailed", lambda it: streams.discard(it))
    shop.start("chat", "chat")
    shop.show("chat")
    graph = page.get_by_role("region", name="Graph")
    expect(graph).to_contain_text("A false start")
    assert len(streams) == 1

    hide = """(value) => {
        Object.defineProperty(document, "hidden", { value, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    with page.expect_event("requestfailed"):
        page.evaluate(hide, True)
    shop.let("try 1")
    assert not streams
    page.evaluate(hide, False)
    expect(graph).to_contain_text("The real answer")
    expect(graph).not_to_contain_text("A false start")
    shop.press("Open helper")
    expect(shop.box("think")).to_contain_text("try 2")
    shop.let("try 2")
    expect(shop.status).to_have_text("Completed")
    assert len(streams) == 1


def test_a_scatter_shows_an_item_and_no_click_lands_on_another_question(shop, page):
    parcels = [{"to": "Oslo"}, {"to": "Lima"}]
    shop.start("parcels", "post", wait=30, parcels=parcels, bills=["rent", "gas"])
    shop.show("post")
    either = re.compile("each shows item [01], one that has not ended")  # whichever began first
    expect(page.get_by_role("note")).to_contain_text(either)
    expect(shop.box("weigh").get_by_role("img", name="Completed")).to_be_visible()

    def question(about):
        return page.get_by_role("region", name="Question").filter(has_text=about)

    def approval(about):
        return question(about).get_by_role("button", name="Approve")

    expect(approval("Lima")).to_be_enabled()
    first, second = (it["ask"] for it in shop.call("/api/waits")["waits"])
    with page.expect_response("**/answer") as answered:
        approval(first).click()
    assert "state" not in answered.value.json()
    expect(page.get_by_role("note")).to_contain_text(f"item {int(second == 'Lima')}")
    expect(approval(first)).to_be_disabled()
    approval(second).click()

    approval("rent").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    question("rent").get_by_role("button", name="Decline").click()
    approval("gas").click()
    expect(shop.status).to_have_text("Completed")
    steps = shop.call("/api/runs/post/history")["events"]
    rent = next(each["seq"] for each in steps if each["frames"][-1][0] == "pay")
    assert shop.call(f"/api/runs/post/state?after={rent}")["state"]["paid"] is False

    page.reload()
    panel = page.get_by_role("complementary", name="Run")
    expect(panel.get_by_role("group").filter(has_text="Final state")).to_contain_text("Oslo")
    panel.get_by_role("button", name="each").press("Enter")
    shop.step.get_by_role("tab", name="Items").press("ArrowRight")
    expect(shop.step.get_by_role("region", name="sent")).to_be_visible()
    shop.box("weigh").click()
    expect(shop.step.get_by_role("link", name="each · item")).to_be_visible()
    expect(shop.step.get_by_role("region", name="kilos")).to_contain_text("3")
