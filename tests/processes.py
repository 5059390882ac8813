"""Real processes for tests, and a log of effects that outlives them."""

import multiprocessing
import os
import time
from pathlib import Path

SCALE = int(os.environ.get("ANABRANCH_TEST_SCALE", "1"))
"""Multiplies the rounds of the tests that kill at random."""

# A fork of a server that has done the imports starts in milliseconds, and has no threads.
context = multiprocessing.get_context("forkserver")
# Most of them would import psycopg, which takes longer than all else they do.
context.set_forkserver_preload(["anabranch.testing", "psutil", "psycopg", "pytest"])


def pauses():
    """Between looks. They grow with the wait, or looking would take a core from what is awaited."""
    pause = 0.001
    while True:
        yield pause
        pause = min(pause * 1.02, 0.01)


def wait_until(condition, patience=60):
    """The patience only turns a hang into a failure."""
    deadline = time.monotonic() + patience
    pause = pauses()
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(next(pause))
    return result


def exit_code(process):
    process.join(100)
    return process.exitcode


class Effects:
    """Lines in a file. Give it to an engine as `deps`."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()

    def add(self, *words):
        with self.path.open("ab", buffering=0) as file:
            file.write(f"{' '.join(map(str, words))}\n".encode())

    def read(self):
        return self.path.read_text().split("\n")[:-1]

    def wait_for(self, line):
        wait_until(lambda: line in self.read())
