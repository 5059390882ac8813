"""The commands, called in this process."""

import io
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from test_cli_support import cli_fixture  # noqa: F401

SIMPLE = 'flow = Flow("post", Post, [first])'
REVIEW = 'flow = Flow("post", Post, [first, Wait("review", ask="items", into="text")])'


def refused(result, *words):
    assert (result.status, result.out) == (2, ""), result
    assert f"anabranch{os.sep}cli" not in result.err
    for word in words:
        assert word in result.err


# Finding the flow


@pytest.mark.parametrize(
    ("reference", "name"),
    [("flow.py", "outer"), ("flow.py:a", "inner"), ("flow.py:inner", "inner"), ("flow:a", "inner")],
)
def test_a_flow_is_found_by_variable_or_name_or_as_the_outermost(cli, reference, name):
    cli.write("""
        a = Flow("inner", Post, [idle])
        b = alias = Flow("outer", Post, [a])
        if __name__ == "__main__":
            raise SystemExit("ran as a script")
    """)
    assert cli("check", reference) == (0, f"Flow {name!r} is fine.\n", "")


def test_several_flows_are_listed_unless_one_is_called_flow(cli):
    two = 'a = Flow("a", Post, [idle]); {} = Flow("b", Post, [idle])'
    cli.write(two.format("b"), "two.py")
    cli.write(two.format("flow"))
    refused(cli("run", "two.py"), "two.py:a", "two.py:b")
    assert "'b' is fine" in cli("check", "flow.py").out


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("flow.py:pots", "Did you mean 'post'?"),
        ("gone.py", "There is no file gone.py"),
        ("gone.module:x", "There is no module 'gone.module'"),
        ("flow.yaml", "Cannot read flow.yaml"),
        ("./", "is a folder"),
        ("", "names no Python file"),
        ("json", "has no flow"),
    ],
)
def test_a_wrong_reference(cli, reference, message):
    cli.write(SIMPLE)
    refused(cli("run", reference), message)
    assert not Path(".anabranch").exists()


def test_a_file_imports_its_siblings_and_never_replaces_a_standard_module(cli):
    cli.write("", "app/shared.py")
    cli.write('import shared\nflow = Flow("post", shared.Post, [idle])', "app/mailbox.py")
    assert cli("run", "app/mailbox.py", "--input", '{"n": 2}', "--json").json["state"]["n"] == 2
    assert not hasattr(sys.modules.get("mailbox"), "flow")


def test_a_file_in_a_package_may_import_relatively(cli):
    cli.write("", "shop/__init__.py")
    cli.write("", "shop/parts.py")
    cli.write('from . import parts\nflow = Flow("post", parts.Post, [idle])', "shop/main.py")
    assert cli("run", "shop/main.py").status == 0


@pytest.mark.parametrize("code", ["import nothing_like_it", "def (", "raise SystemExit(0)"])
def test_a_failed_import_shows_only_the_users_frames(cli, code):
    cli.write(code)
    result = cli("run", "flow.py")
    refused(result, "Cannot import flow.py", 'flow.py", line')
    assert result.err.count('File "') == 1


def test_check_lists_every_fault(cli):
    cli.write('flow = Flow("post", Post, [Wait("a", ask="txet"), Wait("b", into="itmes")])')
    result = cli("check", "flow.py")
    assert result.status == 2
    assert "'text'" in result.out
    assert "'items'" in result.out
    assert [fault["place"] for fault in cli("check", "flow.py", "--json").json["faults"]] == [
        "a",
        "b",
    ]
    refused(cli("run", "flow.py"), "2 faults")


@pytest.mark.parametrize("setting", ['"app/flow.py"', '["app/flow.py"]'])
def test_a_project_names_its_app_once(cli, monkeypatch, setting):
    cli.write(REVIEW, "app/flow.py")
    Path("pyproject.toml").write_text(f"[tool.anabranch]\napp = {setting}\n")
    monkeypatch.chdir("app")
    parked = cli("run", "post")
    assert "--app" not in parked.commands[0]
    assert cli.follow(parked).status == 0


def test_a_broken_project_app_does_not_stop_looking_or_cancelling(cli):
    cli.write(REVIEW)
    cli("run", "flow.py", "--id", "r")
    Path("pyproject.toml").write_text("[tool.anabranch]\napp = 3\n")
    refused(cli("resume", "r"), "pyproject.toml", "must be a file or module")
    assert [cli(*argv).status for argv in (["show", "r"], ["runs"], ["cancel", "r"])] == [0, 0, 0]


def test_options_count_before_and_after_the_command(cli):
    cli.write(REVIEW)
    cli.write("", "other.py")
    assert cli("--json", "--store", "a.db", "run", "flow.py", "--id", "r").json["id"] == "r"
    result = cli("--app", "flow.py", "signal", "r", "review", "x", "--app=other.py", "--store=a.db")
    assert result.status == 0


# Input


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("argument", ["in.json", "-"])
def test_input_reads_the_same_in_any_encoding(cli, monkeypatch, encoding, argument):
    cli.write(SIMPLE)
    data = '{\r\n"text": "café"}\r\n'.encode(encoding)
    Path("in.json").write_bytes(data)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert cli("run", "flow.py", "--input", argument, "--json").json["state"]["text"] == "café"


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ('{"n": 1,\n  "text" 2}', "at line 2, column 10"),
        (
            '{"text": "\\"n\\": {", "errors": [{"n": 1}], "n": 1,\n "n": 2}',
            "'n' at line 2, column 2",
        ),
        ("gone.json", "There is no file or folder 'gone.json'"),
        ('{"txet": ""}', "Did you mean 'text'?"),
        ('{"n": "1"}', "expected int"),
        ("[" * 100_000, "nested too deep"),
        (".", "no field of type Path"),
    ],
    ids=range(7),
)
def test_bad_input_is_refused_before_a_store_is_made(cli, argument, message):
    cli.write(SIMPLE)
    refused(cli("run", "flow.py", "--input", argument), message)
    assert not Path(".anabranch").exists()


def test_a_folder_becomes_the_first_path(cli, tmp_path):
    cli.write("""
        @dataclass
        class Job:
            n: int = 0
            source: Path | None = None
            target: Path = Path("out")
        flow = Flow("job", Job, [idle])
    """)
    Path("photos").mkdir()
    state = cli("run", "flow.py", "--input", "photos", "--json").json["state"]
    assert state == {"n": 0, "source": str(tmp_path / "photos"), "target": "out"}


# Waiting


@pytest.mark.parametrize(
    ("value", "text"), [('"yes"', "yes"), ("yes please", "yes please"), ("4.20", "4.20")]
)
def test_the_printed_command_answers_a_wait(cli, value, text):
    cli.write(REVIEW, "my flow.py")
    parked = cli(
        "run", "my flow.py", "--id=-it's", "--store", "a b.db", "--input", '{"items": [7]}'
    )
    assert parked.status == 3
    assert "Wait 'review' asks: [7]" in parked.out
    assert cli.follow(parked, VALUE=value).status == 0
    assert cli("show", "--store", "a b.db", "--json", "--", "-it's").json["state"]["text"] == text
    assert Path("effects").read_text() == "first\n"


def test_an_answer_that_fits_in_neither_way_is_refused(cli):
    cli.write('flow = Flow("post", Post, [Wait("count", into="n")])')
    parked = cli("run", "flow.py", "--json")
    assert parked.json.keys() == {"id", "status", "outcome", "state", "error", "waits"}
    assert parked.json["waits"][0]["name"] == "count"
    refused(cli.follow(parked, VALUE="true"), "expected int, got True")
    assert "n: -4" in cli.follow(parked, VALUE="-4").out


def test_waits_of_one_name_are_answered_by_id(cli):
    cli.write('flow = Flow("post", Post, [Scatter("items", [Wait("ok")], item="n")])')
    result = cli("run", "flow.py", "--input", '{"items": [1, 2]}')
    assert len(result.commands) == 2
    assert [cli.follow(result._replace(out=f"  {each}")).status for each in result.commands] == [
        3,
        0,
    ]


def test_a_store_never_causes_an_import(cli):
    cli.write(REVIEW)
    cli("run", "flow.py", "--id", "r")
    del sys.modules["flow"]
    shown, lacking = cli("show", "r"), cli("signal", "r", "review", "a b")
    assert (shown.status, cli("runs").status) == (0, 0)
    assert shown.commands[0].endswith("signal r review VALUE --app flow.py")
    refused(lacking, "needs the flow 'post'")
    refused(cli("resume", "r"), "resume r --app flow.py")
    assert "flow" not in sys.modules
    assert 'text: "a b"' in cli.follow(lacking).out


def test_a_command_leaves_other_runs_timers_alone(cli):
    cli.write("""
        timed = Flow("timed", Post, [Wait("w", timeout=3600).route({"timeout": first})])
        flow = Flow("post", Post, [Sleep(0.15)])
    """)
    cli("run", "flow.py:timed", "--id", "r")
    with closing(sqlite3.connect(".anabranch/runs.db")) as db, db:
        db.execute("UPDATE runs SET wake = 0")
    assert cli("run", "flow.py").status == 0
    with closing(sqlite3.connect(".anabranch/runs.db")) as db:
        assert db.execute("SELECT wake FROM runs WHERE id = 'r'").fetchall() == [(0,)]


# Failing and cancelling


def test_a_failure_shows_its_place_and_the_users_traceback_and_how_to_go_on(cli):
    cli.write("""
        def fragile(post):
            Path("mended").read_text()
        def tidy(post):
            assert Path("mended").exists(), "untidy"
        flow = Flow("post", Post, [first, Try(fragile, finally_=tidy, name="guard")])
    """)
    failed = cli("run", "flow.py", "--id", "r")
    assert failed.status == 1
    for words in ("Failed at guard[finally] > tidy", "untidy", "guard[body] > fragile", "mended"):
        assert words in failed.err
    assert f"{os.sep}runtime{os.sep}" not in failed.err
    assert cli("show", "r", "--json").json["error"]["cause"]["type"] == "FileNotFoundError"
    Path("mended").touch()
    assert cli.follow(failed).status == 0
    assert Path("effects").read_text() == "first\n"
    assert "✗" not in cli("show", "r").out


def test_a_failed_terminal_offers_no_resume(cli):
    cli.write('flow = Flow("post", Post, [End("rejected", failed=True)])')
    result = cli("run", "flow.py")
    assert (result.status, result.commands) == (1, [])
    assert "failed at 'rejected'" in result.out


def test_a_run_times_out(cli):
    cli.write('flow = Flow("post", Post, [Sleep(3600)])')
    result = cli("run", "flow.py", "--timeout", "0.01", "--json")
    assert (result.status, result.json["status"]) == (1, "timed_out")
    refused(cli("run", "flow.py", "--timeout", "0"), "more than zero")


def test_cancel_needs_no_app(cli):
    cli.write(REVIEW)
    cli("run", "flow.py", "--id", "r")
    for _ in range(2):
        result = cli("cancel", "r", "--json")
        assert (result.status, result.json["status"]) == (0, "cancelled")
    assert "waiting" not in cli("show", "r").out


def test_cancel_says_how_to_finish_the_clean_up(cli):
    cli.write('flow = Flow("post", Post, [Try(Wait("w"), finally_=first)])')
    cli("run", "flow.py", "--id", "r")
    result = cli("cancel", "r")
    assert result.status == 0
    assert not Path("effects").exists()
    assert "cancelled" in cli.follow(result).out
    assert Path("effects").exists()


def test_it_is_too_late_to_cancel_a_completed_run(cli):
    cli.write(SIMPLE)
    cli("run", "flow.py", "--id", "r")
    refused(cli("cancel", "r"), "too late")


# Stores


@pytest.mark.parametrize("argv", ["show r", "resume r", "cancel r", "signal r w 1", "runs"])
def test_only_run_makes_a_store(cli, argv):
    refused(cli(*argv.split(), "--store", "new/a.db"), "There is no store")
    assert not Path("new").exists()


def test_a_foreign_store_and_an_unknown_run(cli):
    cli.write(SIMPLE)
    Path("notes.txt").write_text("mine " * 100)
    refused(cli("run", "flow.py", "--store", "notes.txt"), "not an Anabranch store")
    assert Path("notes.txt").read_text() == "mine " * 100
    cli("run", "flow.py", "--id", "monday")
    refused(cli("show", "mondy"), "Did you mean 'monday'?")
    refused(cli("run", "flow.py", "--id", "monday", "--input", '{"n": 1}'), "another input")


def test_runs_lists_the_newest_first(cli):
    assert cli("runs", "--json") == (0, "[]\n", "")
    cli.write(SIMPLE)
    cli.write(REVIEW, "review.py")
    cli("run", "flow.py", "--id", "a")
    cli("run", "review.py", "--id", "b")
    assert [run["id"] for run in cli("runs", "--json").json] == ["b", "a"]
    assert [run["id"] for run in cli("runs", "--json", "--status", "completed").json] == ["a"]
    limited = cli("runs", "--limit", "1")
    assert limited.out.splitlines()[1].endswith("waits for review")
    assert "--limit" in limited.err


# What is printed


def test_every_storable_value_is_valid_json_with_or_without_the_app(cli):
    cli.write("""
        import datetime, decimal, enum, typing, msgspec, pydantic
        class Hue(enum.Enum):
            RED = "red"
        class Model(pydantic.BaseModel):
            a: int = 1
        class Struct(msgspec.Struct):
            b: int = 2
        class Typed(typing.TypedDict):
            c: int
        def fill(state):
            state.update(
                blob=Blob(b"", "a.png"), bytes=b"\\xff", set={2, 1}, nan=float("nan"),
                keys={1: 0, (2, "x"): 0, None: 0}, clash={1: "a", "1": "b"}, lone="\\ud800",
                decimal=decimal.Decimal("1.10"), path=Path("a"), hue=Hue.RED, huge=1 << 20_000,
                day=datetime.date(2020, 1, 2), records=[Model(), Struct(), Typed(c=3), Post()],
            )
        flow = Flow("all", dict, [fill], types=[Hue, Model, Struct, Post])
    """)
    state = cli("run", "flow.py", "--id", "r", "--json").json["state"]
    assert state == cli("show", "r", "--json").json["state"]
    assert state.pop("blob").keys() == {"name", "media_type", "size", "sha256"}
    assert int(state.pop("huge"), 16) == 1 << 20_000
    assert state.pop("records")[:3] == [{"a": 1}, {"b": 2}, {"c": 3}]
    assert state == {
        "bytes": "/w==", "set": [1, 2], "nan": "NaN", "keys": {"1": 0, '[2, "x"]': 0, "null": 0},
        "clash": [[1, "a"], ["1", "b"]], "lone": "\ud800", "decimal": "1.10", "path": "a",
        "hue": "red", "day": "2020-01-02",
    }  # fmt: skip
    assert 'lone: "\\ud800"' in cli("show", "r").out


def test_users_text_stays_text_and_long_values_are_cut(cli):
    cli.write("""
        def loud(post):
            raise ValueError("[/red]\\x1b[2J")
        flow = Flow("post", Post, [loud])
    """)
    result = cli("run", "flow.py", "--id", "r", "--input", f'{{"text": "{"x" * 5000}"}}')
    assert "(5,000 characters)" in result.out
    assert len(result.out) < 400
    for text in (result.err, cli("show", "r").out, cli("runs").out):
        assert "[/red]\\x1b[2J" in text
        assert "\x1b" not in text


def test_graph(cli):
    cli.write(f'print("noise")\n{SIMPLE}')
    assert cli("graph", "flow.py").out.startswith("flowchart TD")
    assert cli("graph", "flow.py", "--format", "dot").out.startswith('digraph "post"')
    assert cli("graph", "flow.py", "--json").json["format"] == "mermaid"
