"""Follows a page of the manual in one real shell, as a reader would."""

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
MARK = "--- end of block ---"
VARYING = r"\b\d+(\.\d+)? m?s\b|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"


class Block(NamedTuple):
    language: str
    title: str
    text: str

    @property
    def commands(self):
        """In `console`, they are the lines after a prompt, and the other lines are their output."""
        if self.language == "console":
            return re.findall(r"^\$ (.*)", self.text, re.M)
        return self.text.replace("\\\n", "").splitlines() if self.language == "sh" else []


def blocks_of(page):
    fence = r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```'
    return [Block(*each) for each in re.findall(fence, page.read_text("utf-8"), re.M | re.S)]


def blocks(page, language):
    return [each.text for each in blocks_of(page) if each.language == language]


def environment():
    kept = {name: value for name, value in os.environ.items() if not name.startswith("ANABRANCH_")}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return kept | {"PATH": path, "no_proxy": "127.0.0.1", "PYTHONUNBUFFERED": "1"}


def saving(block):
    """A title is `NAME`, or `NAME, in place of TEXT...` to replace the file from there on."""
    name, _, start = block.title.removesuffix("...").partition(", in place of ")
    kept = f"sed '/^{start}/,$d' {name}; " if start else ""
    return f"{{ {kept}printf %s {shlex.quote(block.text)}; }} >draft && mv draft {name}"


def follow(steps, folder, env=None, seconds=100):
    """Saves the blocks that have a title, runs the others, and checks what they show.

    A command of an `sh` block must succeed or park. Returns what each block printed.
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    lines = []
    for block in steps:
        if block.language == "sh":
            lines.append("""trap '[ $? = 3 ] || { echo "Failed: $BASH_COMMAND"; exit 1; }' ERR""")
        lines += [saving(block)] if block.title else block.commands
        lines += ["trap - ERR", f"echo; echo {MARK}"]
    script = "\n".join(lines).replace("127.0.0.1:8000", f"127.0.0.1:{port}")
    script = script.replace("anabranch serve ", f"anabranch serve --port {port} ")
    printed = _bash(script, folder, env or environment(), seconds).split(f"{MARK}\n")
    assert len(printed) == len(steps) + 1, printed[-1]
    for block, output in zip(steps, printed, strict=False):
        if block.language == "console":
            compare(re.sub(r"^\$ .*\n", "", block.text, flags=re.M), output)
    return printed[:-1]


def compare(shown, printed):
    """On a page, `...` stands for any text."""
    pattern = ".*".join(map(re.escape, _plain(shown).split("...")))
    assert re.fullmatch(pattern, _plain(printed), re.S), f"Shown:\n{shown}\nPrinted:\n{printed}"


def _plain(output):
    """Without times, the columns' widths that follow from them, and the shell's word on a kill."""
    output = re.sub(r"^bash: line \d+: +\d+ Killed.*\n", "", output, flags=re.M)
    return re.sub(" +", " ", re.sub(VARYING, "TIME", output)).strip()


def _bash(script, folder, env, seconds):
    with (log := folder.with_suffix(".log")).open("wb") as file:
        shell = subprocess.Popen(
            ["bash", "-c", script], cwd=folder, env=env, start_new_session=True,
            stdin=subprocess.DEVNULL, stdout=file, stderr=file,
        )  # fmt: skip
    try:
        shell.wait(seconds)
    finally:
        with suppress(ProcessLookupError):  # or it has left something in the background
            os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()
    return log.read_text("utf-8")
