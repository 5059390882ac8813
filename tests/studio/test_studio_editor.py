"""The editor's gestures, judged by the file that they save."""

import re
import subprocess
import sys

import gestures as do
import pytest
from playwright.sync_api import expect

from anabranch import Engine, load
from anabranch.formats.documents.text import read

CHAIN = """\
# Kept as it is.
state: {seen: []}
steps:
  - {id: a, append: {value: a, into: seen}}
  - {id: b, append: {value: b, into: seen}}
  - id: guard
    try:
      - {id: c, append: {value: c, into: seen}}
"""


@pytest.fixture
def served(shared):
    for file in shared.folder.glob("*.yaml"):
        file.unlink()
    return shared if shared.process else shared.start()


@pytest.fixture
def chain(served, page):
    (file := served.folder / "chain.yaml").write_text(CHAIN)
    do.open_flow(page, served, "chain.yaml")
    return file


def seen(page, file):
    """The order in which the steps run, once saved."""
    do.save(page)
    with Engine(None) as engine:
        return "".join(engine.sync.run(load(file), {}).state["seen"])


def test_a_new_flow_is_built_by_keyboard_and_saved_as_previewed(served, page):
    page.goto(served.link)
    expect(page.get_by_text("Draw your first flow")).to_be_visible()
    do.new_flow(page, "first")
    for title in ["Split", "Try", "Sleep", "Finally", "Sleep"]:
        do.add(page, title)
    expect(page.get_by_text("No faults")).to_be_visible()
    expect(do.graph(page).locator(".box")).to_have_count(5)
    page.keyboard.press("y")
    preview = page.get_by_role("dialog").locator("pre")
    expect(preview).to_contain_text("finally:")
    text = preview.text_content()
    page.keyboard.press("Escape")
    page.keyboard.press("ControlOrMeta+Enter")
    expect(page.get_by_role("dialog", name="Run first")).to_be_visible()
    assert (served.folder / "first.yaml").read_text() == text
    command = [sys.executable, "-m", "anabranch", "check", "first.yaml"]
    subprocess.run(command, cwd=served.folder, check=True, capture_output=True)


def test_boxes_are_dragged_into_and_out_of_containers_and_onto_wires(page, chain):
    do.drag(page, do.head(page, "a"), do.spot(do.wire(page, "c (done) to End of body of guard")))
    expect(do.wire(page, "c (done) to a")).to_be_attached()
    assert seen(page, chain) == "bca"
    assert chain.read_text().startswith("# Kept as it is.")
    do.drag(page, do.head(page, "c"), do.spot(do.wire(page, "Start of the flow to b")))
    assert seen(page, chain) == "cba"

    x, y = do.head(page, "b")
    do.drag(page, (x, y), (x, y + 150))
    do.save(page)
    page.reload()
    assert do.head(page, "b")[1] - do.head(page, "c")[1] == pytest.approx(150, abs=40)
    page.get_by_role("button", name="Lay out again").click()
    do.save(page)
    assert "canvas" not in chain.read_text()

    do.drop(page, "Catch", do.head(page, "guard"))
    do.drop(page, "Sleep", do.lane(page, "guard", "catch"))
    expect(do.wire(page, "Start of catch of guard to Sleep")).to_be_attached()


def test_wires_are_drawn_moved_and_deleted_and_faults_lead_to_their_box(page, chain):
    do.drag(page, do.port(page, "a"), do.head(page, "guard"))
    faults = page.get_by_role("region", name="Faults")
    expect(do.box(page, "b")).to_contain_text("1 fault")
    faults.get_by_role("button").click()
    page.keyboard.press("Delete")
    expect(faults).to_have_count(0)
    assert seen(page, chain) == "ac"
    page.keyboard.press("ControlOrMeta+z")
    page.keyboard.press("ControlOrMeta+z")
    expect(do.wire(page, "a (done) to b")).to_be_attached()

    do.drag(page, do.port(page, "a"), do.head(page, "c"))
    expect(page.get_by_text("A wire leads to a step of its own lane")).to_be_visible()
    page.mouse.click(*do.spot(do.wire(page, "b (done) to guard")))
    page.keyboard.press("Delete")
    expect(do.wire(page, "b (done) to guard")).to_have_count(0)
    end = do.spot(do.wire(page, "a (done) to b").locator("circle"), across=0.3)
    do.drag(page, end, do.head(page, "guard"))
    expect(do.wire(page, "a (done) to guard")).to_be_attached()

    x, y = do.port(page, "a", "failed")
    do.drag(page, (x, y), (x + 100, y + 250))
    page.get_by_role("combobox", name="Search steps").fill("sleep")
    page.keyboard.press("Enter")
    expect(do.wire(page, "a (failed) to Sleep")).to_be_attached()


def test_the_keyboard_wires_copies_and_undoes(page, chain):
    for key in ["ArrowRight", "Shift+ArrowRight", "ControlOrMeta+d"]:
        page.keyboard.press(key)
    assert seen(page, chain) == "ababc"
    page.keyboard.press("Delete")
    do.go_to(page, "guard")
    page.keyboard.press("ControlOrMeta+x")
    do.go_to(page, "a")
    page.keyboard.press("ControlOrMeta+v")
    assert seen(page, chain) == "acb"

    do.go_to(page, "a")
    page.keyboard.press("w")
    page.keyboard.type("b")
    expect(do.wire(page, "a (done) to b")).to_be_attached()
    page.keyboard.press("Escape")
    page.keyboard.press("Enter")
    page.keyboard.press("End")
    page.keyboard.insert_text("pple")  # at once, since a pause would part what is undone
    page.keyboard.press("Escape")
    expect(do.box(page, "apple")).to_be_visible()
    page.keyboard.press("ControlOrMeta+z")
    page.keyboard.press("ControlOrMeta+z")
    expect(do.wire(page, "a (done) to guard")).to_be_attached()
    expect(page.get_by_text("Saved", exact=True)).to_be_visible()


def test_a_selection_is_wrapped_and_collapsed_and_notes_are_kept(page, chain):
    x, y = do.spot(do.box(page, "a"), across=-0.08, down=-1)
    page.keyboard.down("Shift")
    do.drag(page, (x, y), do.spot(do.box(page, "b"), across=1.08, down=2))
    page.keyboard.up("Shift")
    page.get_by_role("complementary", name="Details").get_by_role("button", name="Group").click()
    expect(do.wire(page, re.compile("^b .done. to End of body of"))).to_be_attached()
    do.box(page, "guard").get_by_role("button", name="Collapse").click()
    do.add(page, "Note")
    page.keyboard.press("Enter")
    page.keyboard.type("<b>Mind</b> this")
    x, y = do.spot(do.box(page, "Note").locator(".grip"))
    do.drag(page, (x, y), (x + 80, y + 10))
    page.keyboard.press("ControlOrMeta+d")
    assert seen(page, chain) == "abc"
    first, second = read(str(chain))["canvas"]["notes"]
    assert first["size"] == second["size"] and first["size"][0] > 280
    assert first["at"] != second["at"]
    page.reload()
    expect(do.box(page, "Note")).to_have_text(["<b>Mind</b> this"] * 2)
    expect(do.box(page, "c")).to_have_count(0)
    do.go_to(page, "c")
    expect(do.box(page, "c")).to_be_in_viewport()

    page.keyboard.press("Escape")
    page.get_by_role("button", name="Delete this flow").click()
    page.get_by_role("button", name="Delete the file").click()
    expect(page.get_by_text("Draw your first flow")).to_be_visible()
    assert not chain.exists()


def test_of_a_large_flow_only_what_is_in_view_is_in_the_page(served, page):
    steps = "".join(f"- {{id: s{n}, log: x}}\n" for n in range(150))
    (served.folder / "long.yaml").write_text(f"steps:\n{steps}")
    page.route("**/elk-worker*", lambda route: route.abort())  # it is drawn even so
    do.open_flow(page, served, "long.yaml")
    do.go_to(page, "s149")
    expect(do.box(page, "s149")).to_be_in_viewport()
    assert do.graph(page).locator(".box").count() < 10


def test_edits_outlast_leaving_and_a_change_on_disk(page, chain):
    do.go_to(page, "a")
    page.keyboard.press("Delete")
    page.get_by_role("navigation").get_by_role("link", name="Flows").click()
    page.get_by_role("button", name="Keep editing").click()
    chain.write_text(theirs := CHAIN.replace("value: b", "value: B"))
    page.get_by_role("button", name="Save", exact=True).click()
    page.get_by_role("button", name="Save mine as a new flow").click()
    page.get_by_role("dialog").get_by_label("Name").fill("mine")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="mine")).to_be_visible()
    assert chain.read_text() == theirs
    assert seen(page, chain.with_name("mine.yaml")) == "bc"

    do.go_to(page, "b")
    page.keyboard.press("ControlOrMeta+x")
    page.go_back()
    page.get_by_role("button", name="Discard").click()
    expect(do.box(page, "a")).to_be_visible()
    page.keyboard.press("ControlOrMeta+v")
    assert seen(page, chain) == "aBcb"


def test_what_is_typed_is_saved_whatever_is_in_flight_and_undone_across_saves(page, chain):
    chain.write_text(before := CHAIN.replace("  - {id: b", "  # About b.\n  - {id: new"))
    page.keyboard.press("ControlOrMeta+Enter")  # what would run is not what is shown
    expect(do.box(page, "new")).to_be_visible()
    expect(page.get_by_role("dialog")).to_have_count(0)

    page.route("**/chain.yaml{,/check}", lambda _: None)  # held until it is unrouted
    do.box(page, "new").click()
    with page.expect_request("**/check"):
        do.field(page, "Name").fill(name := 'é/%#"2')
    with page.expect_request("**/chain.yaml"):
        page.keyboard.press("ControlOrMeta+s")
    do.box(page, "a").click()
    do.field(page, "Value").fill("A")
    page.keyboard.press("ControlOrMeta+s")
    page.unroute_all()
    assert seen(page, chain) == "Abc"
    assert read(str(chain))["steps"][1]["id"] == name

    for _ in range(2):
        do.press(page, "Undo")
    do.save(page)
    assert chain.read_text() == before
    do.field(page, "Name").fill("")
    do.save(page)
    assert "id" not in read(str(chain))["steps"][1] and "# About b." in chain.read_text()


def test_a_step_whose_deletion_was_saved_comes_back_with_its_comments(served, page):
    whole = "steps:\n  - {id: a, log: first}\n  # About b.\n  - {id: b, log: second}  # beside it\n"
    (file := served.folder / "two.yaml").write_text(whole)
    do.open_flow(page, served, "two.yaml")
    do.box(page, "b").click()
    page.keyboard.press("Delete")
    do.save(page)
    cut = file.read_text()
    assert "#" not in cut
    for button, text in (("Undo", whole), ("Redo", cut), ("Undo", whole)):
        do.press(page, button)
        do.save(page)
        assert file.read_text() == text


def test_another_tab_pastes_and_cannot_overwrite_and_a_copy_has_the_whole_file(page, served):
    inner = "flows:\n  inner:  # Kept too.\n    steps: [{id: x, log: x}, {id: y, log: y}]\n"
    (file := served.folder / "both.yaml").write_text(CHAIN + inner)
    do.open_flow(page, served, "both.yaml")
    do.go_to(page, "b")
    page.keyboard.press("ControlOrMeta+c")
    do.open_flow(other := page.context.new_page(), served, "both.yaml/inner")
    expect(do.field(other, "Name")).not_to_be_editable()
    do.go_to(other, "x")
    other.keyboard.press("ControlOrMeta+v")
    page.keyboard.press("Delete")
    assert seen(page, file) == "ac"
    other.keyboard.press("ControlOrMeta+s")
    expect(other.get_by_role("alert")).to_contain_text("both.yaml has changed on disk")

    file.unlink()
    other.keyboard.press("ControlOrMeta+s")
    expect(other.get_by_role("alert")).to_contain_text("both.yaml has been deleted")
    do.press(other, "Save mine as a new flow")
    other.get_by_role("dialog").get_by_label("Name").fill(name := 'a/b 100% #1 "é"?')
    other.keyboard.press("Enter")
    expect(other.get_by_role("heading", name=name)).to_be_visible()
    [copy] = served.folder.glob("*.yaml")
    assert "# Kept as it is." in copy.read_text() and "# Kept too." in copy.read_text()
    assert [step["id"] for step in read(str(copy))["flows"]["inner"]["steps"]] == ["x", "b", "y"]
    assert seen(other, copy) == "abc"
