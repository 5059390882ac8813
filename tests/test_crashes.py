"""Real processes that die, are stopped, or race each other."""

import signal
import subprocess
import sys

import pytest

from anabranch import Engine

APP = """
import os, sys, threading
from anabranch import Engine, Flow, UsageError, Wait, node
store, command = sys.argv[1:]

def step(name):
    def work(state, ctx):
        print(name, ctx.key, flush=True)
        if name == "b" and command == "hang":
            threading.Event().wait()
    return node(work, name=name)

flow = Flow("f", dict, [step("a"), step("b"), step("c")])
asks = Flow("asks", dict, [Wait("w"), step("ship")])
with Engine(store, flows=[flow, asks]) as engine:
    if command == "answer":
        engine.sync.run(asks, {}, id="r")
        try:
            engine.sync.signal("r", "w")
            print("won")
        except UsageError:
            pass
    elif command == "many":
        quiet = Flow("quiet", dict, node(lambda state: None, name="nothing"))
        for _ in range(200):
            engine.sync.run(quiet, {})
    else:
        engine.sync.run(flow, {}, id="r")
"""


def launch(store, command):
    # A suite that runs in the background passes on an ignored SIGINT.
    prelude = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    arguments = [sys.executable, "-c", prelude + APP, store, command]
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def output(process):
    out, errors = process.communicate(timeout=60)
    assert process.returncode == 0, errors
    return out.split()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_stopped_process_exits_and_only_its_unfinished_step_runs_again(store, how):
    process = launch(store, "hang")
    process.stdout.readline()
    cut_off = process.stdout.readline().split()
    process.send_signal(how)
    process.communicate(timeout=20)
    assert output(launch(store, "finish"))[:3] == [*cut_off, "c"]
    with Engine(store) as engine:
        run = engine.sync.get("r")
    assert (run.status, run.attempt) == ("completed", 1)


def test_of_eight_processes_that_answer_at_once_one_wins(store):
    words = [word for each in [launch(store, "answer") for _ in range(8)] for word in output(each)]
    assert (words.count("won"), words.count("ship")) == (1, 1)


def test_eight_processes_share_one_new_file(store):
    for process in [launch(store, "many") for _ in range(8)]:
        output(process)
    with Engine(store) as engine:
        assert len(engine.sync.runs(status="completed")) == 1600
