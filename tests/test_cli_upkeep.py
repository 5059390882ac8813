"""The commands that look back at runs, move them, carry them on and remove them."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from test_cli_support import cli_fixture  # noqa: F401

REVIEW = """
def count(post):
    post.n += 1
def shout(post):
    post.text = post.text.upper()
flow = Flow("post", Post, [first, count, shout, Wait("review", into="text")])
"""
DIES = """
{}
def dies(post):
    if not Path("go").exists():
        os._exit(9)
    assert post.text != "bad"
    post.n += 1
flow = Flow("post", Post, [first, dies])
"""


def sql(script):
    with closing(sqlite3.connect(".anabranch/runs.db")) as db:
        db.executescript(script)


def statuses(cli):
    return {run["id"]: run["status"] for run in cli("runs", "--json").json}


@pytest.fixture
def parked(cli):
    cli.write(REVIEW)
    assert cli("run", "flow.py", "--id", "r", "--input", '{"text": "hi"}').status == 3


# Export, import and prune


def test_an_imported_run_prints_the_command_that_answers_it_there(cli, parked):
    exported = cli("export", "r", "r.run")
    assert exported.status == 0 and "still has it" in exported.err
    imported = cli("import", "r.run", "--store", "other.db")
    assert imported.status == 0
    assert "completed" in cli.follow(imported, VALUE="yes").out
    assert statuses(cli) == {"r": "parked"}
    assert Path("effects").read_text() == "first\n"


def test_export_and_import_in_json(cli, parked):
    written = cli("export", "r", "r.run", "--json").json
    assert written == {"id": "r", "file": "r.run", "size": Path("r.run").stat().st_size}
    imported = cli("import", "r.run", "--store", "other.db", "--json")
    assert imported.json == cli("show", "r", "--json").json


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["export", "r", "flow.py"], "exists, and was left as it is"),
        (["export", "r", "-"], "Name a file"),
        (["export", "s", "s.run"], "There is no run 's'"),
        (["import", "notes.txt", "--store", "new.db"], "is not an exported run"),
        (["import", "gone.run", "--store", "new.db"], "No such file"),
        (["prune"], "--older-than"),
        (["prune", "--older-than", "30"], "one unit"),
        (["prune", "--older-than", "6M"], "one unit"),
        (["prune", "--older-than=-1d"], "one unit"),
        (["prune", "--older-than", "1d", "--status", "parked"], "invalid choice"),
        (["prune", "--older-than", "1d", "--store", "new.db"], "There is no store"),
        (["check", "flow.py", "--runs", "--store", "new.db"], "There is no store"),
        (["history", "s"], "There is no run 's'"),
        (["show", "r", "--after", "cuont"], "Did you mean 'count'?"),
        (["fork", "r", "--after", "count", "--set", "n"], "PATH=JSON"),
        (["fork", "r", "--after", "count", "--set", "items=[1,"], "is not valid JSON"),
        (["fork", "r", "--after", "count", "--set", "n=1", "--set", "n=2"], "twice"),
        (["fork", "r", "--after", "count", "--set", "n=x", "--app", "flow.py"], "expected int"),
        (["fork", "r", "--after", "count", "--id", "r", "--app", "flow.py"], "Run r exists"),
    ],
    ids=" ".join,
)
def test_a_refusal_changes_nothing(cli, parked, argv, message):
    Path("notes.txt").write_text("no run")
    before = sorted(Path().iterdir())
    result = cli(*argv, "--json")
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert (sorted(Path().iterdir()), statuses(cli)) == (before, {"r": "parked"})


@pytest.mark.parametrize(
    ("age", "seconds"),
    [("90s", 90), ("15m", 900), ("12h", 43_200), ("1.5d", 129_600), ("2w", 1_209_600)],
)
def test_prune_goes_by_age(cli, parked, age, seconds):
    for id, ago in (("old", seconds + 1), ("young", seconds - 60)):
        cli("run", "flow.py", "--id", id)
        cli("cancel", id)
        sql(f"UPDATE runs SET updated = updated - {ago} WHERE id IN ('{id}', 'r')")
    prune = ("prune", "--older-than", age)
    assert cli(*prune, "--status", "failed").out == "Nothing to remove.\n"
    assert "Did you mean 'post'?" in cli(*prune, "--flow", "psot").err
    counts = cli(*prune, "--dry-run", "--json").json
    assert (counts["runs"], counts["blobs"], counts["dry_run"]) == (1, 0, True)
    assert cli(*prune).out.startswith("Removed 1 run and 0 blobs")
    assert statuses(cli) == {"young": "cancelled", "r": "parked"}


# History and forks


def test_history_leads_to_the_state_after_each_step(cli, parked):
    steps = cli("history", "r", "--json").json
    assert [(each["address"], each["port"], each["changed"]) for each in steps] == [
        ("first", "done", []),
        ("count", "done", ["n"]),
        ("shout", "done", ["text"]),
    ]
    for after in ("count", str(steps[1]["seq"])):
        state = cli("show", "r", "--after", after, "--json").json["state"]
        assert (state["n"], state["text"]) == (1, "hi")
    assert "n: 0" in cli("show", "r", "--after", "0").out
    listed = cli("history", "r")
    assert listed.out.splitlines()[2].split()[3:] == ["count", "done", "n"]
    assert 'text: "HI"' in cli.follow(listed).out


def test_a_fork_takes_its_edits_and_repeats_no_earlier_step(cli, parked):
    edits = ("--set", "text=a = b", "--set", "items=[1, 2]")
    missing = cli("fork", "r", "--after", "count", *edits, "--id", "new", "--json")
    assert missing.status == 2
    assert cli.follow(missing).status == 3
    state = cli("show", "new", "--json").json["state"]
    assert (state["text"], state["items"], state["n"]) == ("A = B", [1, 2], 1)
    assert cli("show", "r", "--json").json["state"]["text"] == "HI"
    assert Path("effects").read_text() == "first\n"


def test_a_fork_that_fails_at_once_gets_one_attempt(cli):
    cli.write(DIES.format(""))
    Path("go").touch()
    cli("run", "flow.py", "--id", "r")
    result = cli("fork", "r", "--after", "first", "--set", "text=bad", "--app", "flow.py", "--json")
    assert (result.status, result.json["error"]["type"]) == (1, "AssertionError")
    assert "attempt 3" not in cli("show", result.json["id"]).out


# Checking runs, and recovering them


def test_check_lists_the_runs_that_a_change_would_break(cli, parked):
    assert "its 1 unfinished run" in cli("check", "flow.py", "--runs").out
    cli.write(REVIEW.replace('"review"', '"approve"'), "changed.py")
    result = cli("check", "changed.py", "--runs")
    assert result.status == 1 and "r:\n  it stands at 'review'" in result.out
    assert list(cli("check", "changed.py", "--runs", "--json").json["runs"]) == ["r"]
    assert cli("signal", "r", "review", "yes", "--app", "flow.py").status == 0
    assert cli("check", "changed.py", "--runs").status == 0


def test_where_nothing_has_run_there_is_nothing_to_check_or_recover(cli):
    cli.write(REVIEW)
    checked = cli("check", "flow.py", "--runs")
    assert checked.status == 0 and "There is no store" in checked.out
    assert cli("recover", "--json")[:2] == (0, "[]\n")
    assert not Path(".anabranch").exists()


def test_recover_carries_on_with_the_apps_interrupted_and_due_runs(cli):
    cli.write(DIES.format(""))
    cli.write('flow = Flow("timed", Post, Wait("w", timeout=60).route({"timeout": []}))', "t.py")
    for id in ("good", "bad"):
        assert cli.process("run", "flow.py", "--id", id, "--input", f'{{"text": "{id}"}}')[0] == 9
    cli("run", "t.py", "--id", "later")
    cli.write('flow = Flow("due", Post, Wait("w", timeout=0.5).route({"timeout": []}))', "d.py")
    cli("run", "d.py", "--id", "due")
    Path("go").touch()
    assert cli("recover", "--json")[:2] == (2, "")
    result = cli("recover", "--app", "flow.py", "--app", "t.py", "--json")
    assert result.status == 1
    assert {run["id"]: run["status"] for run in result.json} == {
        "good": "completed",
        "bad": "failed",
    }
    for _ in range(5000):
        assert cli("recover", "--app", "d.py").status == 0
        if statuses(cli)["due"] != "parked":
            break
    assert (statuses(cli)["due"], statuses(cli)["later"]) == ("completed", "parked")
    assert Path("effects").read_text() == "first\n" * 2


def test_a_run_that_no_longer_fits_does_not_stop_the_recovery_of_others(cli):
    cli.write(DIES.format("") + 'other = Flow("other", Post, [first, dies])')
    for id in ("post", "other"):
        cli.process("run", f"flow.py:{id}", "--id", id)
    Path("go").touch()
    cli.write(DIES.format("") + 'other = Flow("other", Post, [first, idle])', "changed.py")
    result = cli("recover", "--app", "changed.py")
    assert result.status == 1 and "Run other cannot go on" in result.err
    assert statuses(cli) == {"post": "completed", "other": "running"}


# Hand-offs, undo and once

CHAIN = """
async def slow(post):
    await asyncio.sleep(0.05)
    post.n += 1
    assert post.text != "bad"
last = Flow("last", Post, [slow])
middle = Flow("middle", Post, [slow, End(start=last)])
flow = Flow("post", Post, [Wait("go", into="text"), End(start=middle)])
"""


def test_a_command_follows_hand_offs_to_their_end(cli):
    cli.write(CHAIN)
    cli("run", "flow.py", "--id", "r")
    result = cli("signal", "r", "go", "yes", "--app", "flow.py", "--json")
    assert (result.status, result.json["state"]["n"]) == (0, 2)
    assert list(statuses(cli).values()) == ["completed"] * 3
    middle = cli("show", "r", "--json").json["next"]
    assert f"and started run {middle}" in cli("show", "r").out
    assert f"started {result.json['id']}" in cli("runs").out
    cli("prune", "--older-than", "0s", "--flow", "middle")
    assert cli("resume", "r", "--json").json["id"] == "r"


def test_following_a_hand_off_never_starts_a_new_attempt(cli):
    cli.write(CHAIN)
    cli("run", "flow.py", "--id", "r")
    failed = cli("signal", "r", "go", "bad", "--app", "flow.py")
    again = cli("resume", "r", "--app", "flow.py")
    assert (failed.status, again.status) == (1, 1)
    assert "'middle' failed." in again.out
    assert "'middle' failed in attempt 2." in cli.follow(again).out


def test_runs_that_embedded_flows_start_are_seen_through_once(cli):
    cli.write(CHAIN + 'flow = Flow("post", Post, [Scatter("errors", middle), Wait("go")])')
    posts = '{"errors": [{"n": 1}, {"n": 2}]}'
    result = cli("run", "flow.py", "--id", "r", "--input", posts, "--json")
    assert (result.status, result.json["id"]) == (3, "r")
    assert sorted(statuses(cli).values()) == ["completed", "completed", "parked"]
    assert "'last'" not in cli("signal", "r", "go", "null", "--app", "flow.py").out


def test_a_pending_run_says_how_to_start_it(cli):
    cli.write("""
        from anabranch.engine.durable import Durable
        if not Path("go").exists():
            Durable._adopt = lambda *_: os._exit(9)
        flow = Flow("post", Post, [End(start=Flow("next", Post, [first]))])
    """)
    assert cli.process("run", "flow.py", "--id", "r").status == 9
    Path("go").touch()
    assert "waits for an engine" in cli("runs").out
    shown = cli("show", cli("show", "r", "--json").json["next"])
    assert "is pending" in shown.out
    assert "is pending" in cli("resume", "r").out
    assert cli.follow(shown).status == 0
    assert Path("effects").read_text() == "first\n"


def test_a_failed_undo_shows_until_an_attempt_has_made_it_good(cli):
    cli.write("""
        def refund(post):
            assert Path("go").exists(), "bank is down"
        def ship(post):
            assert Path("go").exists()
        flow = Flow("post", Post, [node(first).undo(refund), ship])
    """)
    result = cli("run", "flow.py", "--id", "r", "--json")
    [undo] = result.json["failed_undos"]
    assert (undo["step"], undo["error"]["message"]) == ("first", "bank is down")
    assert "1 undo failed" in cli("runs").out
    assert "may stand:\n  first: AssertionError: bank is down" in cli("show", "r").out
    Path("go").touch()
    assert cli.follow(result).status == 0
    assert "undo failed" not in cli("runs").out + cli("show", "r").out


@pytest.mark.parametrize(("choice", "calls"), [(0, 0), (1, 1)], ids=["done", "again"])
def test_the_question_of_a_once_node_comes_with_its_answers(cli, choice, calls):
    cli.write(DIES.format("@node(once=True)"))
    cli.process("run", "flow.py", "--id", "r")
    Path("go").touch()
    assert cli("resume", "r", "--app", "flow.py").status == 3
    assert "asks whether to repeat dies" in cli("runs").out
    shown = cli("show", "r")
    assert "Step 'dies' must not run twice. It was cut off" in shown.out
    assert cli.shell(shown.commands[choice]).status == 0
    assert cli("show", "r", "--json").json["state"]["n"] == calls
