"""What only a real process shows: signals, pipes and terminals."""

import fcntl
import os
import pty
import re
import select
import shlex
import signal
import struct
import subprocess
import termios
from contextlib import contextmanager
from pathlib import Path

import pytest
from test_cli_support import PROGRAM, Result, cli_fixture  # noqa: F401

STUCK = """
{}def stuck(post):
    if not Path("go").exists():
        print("stuck", flush=True)
        time.sleep(600)
flow = Flow("post", Post, [first, stuck])
"""


@contextmanager
def started(*argv, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    with subprocess.Popen([*PROGRAM, *argv], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def finished(process):
    out, err = process.communicate(timeout=60)
    return Result(process.returncode, out, err)


@pytest.mark.parametrize(
    ("number", "kind"), [(signal.SIGINT, ""), (signal.SIGTERM, ""), (signal.SIGINT, "async ")]
)
def test_an_interrupted_run_prints_the_command_that_carries_it_on(cli, number, kind):
    cli.write(STUCK.format(kind), "my flow.py")
    with started("run", "my flow.py", "--store", "it's.db") as process:
        assert process.stdout.readline() == "stuck\n"
        process.send_signal(number)
        result = finished(process)
    assert result.status == 128 + number
    assert "Traceback" not in result.err
    Path("go").touch()
    [command] = result.commands
    assert cli.shell(command).status == 0
    assert Path("effects").read_text() == "first\n"


def test_after_kill_9_the_id_is_known_and_nothing_shows_as_running(cli):
    cli.write("""
        async def fatal(post):
            if not Path("go").exists():
                os.kill(os.getpid(), 9)
        flow = Flow("post", Post, [first, fatal])
    """)
    id = cli.process("run", "flow.py").err.split()[1]
    shown = cli("show", id)
    assert "was interrupted" in shown.out
    assert "○ fatal" in shown.out
    assert "interrupted" in cli("runs").out
    Path("go").touch()
    assert cli.follow(shown).status == 0
    assert "✓ fatal" in cli("show", id).out


def test_cancel_reaches_a_run_in_another_process(cli):
    cli.write(STUCK.format(""))
    with started("run", "flow.py", "--id", "r") as process:
        assert process.stdout.readline() == "stuck\n"
        assert "● stuck" in cli("show", "r").out
        assert cli("cancel", "r").status == 0
        result = finished(process)
    assert result.status == 1
    assert "was cancelled" in result.out
    assert "○ stuck" in cli("show", "r").out


def test_json_is_alone_on_standard_output_and_rich_is_not_imported(cli):
    cli.write("""
        import atexit, sys
        print("on import")
        atexit.register(lambda: print("rich" in sys.modules, "at exit"))
        def chatty(post):
            print("from a node")
            os.system("echo from a child")
        flow = Flow("post", Post, [chatty])
    """)
    result = cli.process("run", "flow.py", "--json")
    assert result.json["status"] == "completed"
    for words in ("on import", "from a node", "from a child", "False at exit"):
        assert words in result.err
    assert "\x1b" not in result.err


@pytest.mark.parametrize("argv", ["graph flow.py", "run flow.py --id r"])
def test_a_closed_pipe_is_quiet(cli, argv):
    cli.write("""
        def chatty(post):
            print("words " * 10_000)
        flow = Flow("post", Post, [chatty])
    """)
    reader, writer = os.pipe()
    os.close(reader)
    with started(*argv.split(), stdout=writer) as process:
        os.close(writer)
        result = finished(process)
    assert result.status == 0
    assert result.err in ("", "Run r of 'post'\n")


def test_a_terminal_that_has_only_ascii(cli):
    cli.write('flow = Flow("café", Post, [idle])')
    cli("run", "flow.py", "--id", "r")
    result = cli.shell(f"PYTHONIOENCODING=ascii {shlex.join(PROGRAM)} show r")
    assert "+ idle" in result.out
    assert "caf\\xe9" in result.out


class Terminal:
    def __init__(self, rows):
        self.ours, self.theirs = pty.openpty()
        fcntl.ioctl(self.theirs, termios.TIOCSWINSZ, struct.pack("4H", rows, 100, 0, 0))
        self.seen = b""

    def read_until(self, text):
        while text not in self.text:
            assert select.select([self.ours], [], [], 30)[0], self.text
            self.seen += os.read(self.ours, 65536)

    @property
    def text(self):
        return re.sub(r"\x1b\[[0-9;]*m", "", self.seen.decode(errors="replace"))

    def run(self, *argv):
        env = {name: each for name, each in os.environ.items() if name not in ("LINES", "COLUMNS")}
        return started(*argv, stdin=self.theirs, stderr=self.theirs, env=env | {"TERM": "xterm"})


@pytest.fixture
def terminal():
    terminal = Terminal(rows=12)
    yield terminal
    os.close(terminal.ours)
    os.close(terminal.theirs)


def test_a_terminal_shows_a_live_tree_that_fits(cli, terminal):
    cli.write("""
        async def hold(item):
            while item == 2 and not Path("go").exists():
                await asyncio.sleep(0.01)
        def talk(post):
            print("for the pipe")
        steps = [node(idle).named(f"step {n}") for n in range(40)]
        scatter = Scatter("items", hold, name="[/bold]")
        flow = Flow("post", Post, [steps, scatter, talk, Wait("ok"), idle])
    """)
    with terminal.run("run", "flow.py", "--id", "r", "--input", '{"items": [1, 2, 3]}') as process:
        terminal.read_until("2/3")
        assert "● [/bold]" in terminal.text
        assert "━" in terminal.text
        assert max(frame.count("\n") for frame in terminal.text.split("\x1b[2K")) < 12
        Path("go").touch()
        terminal.read_until("◆ ok")
        result = finished(process)
    assert result.status == 3
    assert result.out.startswith("for the pipe\nRun r of 'post' is parked.")
    with terminal.run("signal", "r", "ok", "null", "--app", "flow.py", "--json") as process:
        terminal.read_until("✓ idle")
        assert finished(process).json["status"] == "completed"
