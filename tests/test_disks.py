"""A store whose disk fills, or that is locked, deleted or replaced while an engine has it open."""

import os
import resource
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest
from processes import exit_code
from support import Box, say

from anabranch import Engine, Flow, Loop, StoreError, Try, Wait
from anabranch.stores import owner, writer

PASSES = 30


def fill_free_and_resume(store, fill, free, at, size, reopen):
    """The disk is filled during one pass of a loop."""
    calls = []

    def grow(box, ctx):
        calls.append(ctx.loop.index)
        box.items.append(bytes([ctx.loop.index]) * size)
        if len(calls) == at:
            fill()

    loop = Loop(grow, until=lambda box: len(box.items) == PASSES)
    flow = Flow("f", Box, Try(loop, catch=say("catch", calls), finally_=say("finally", calls)))
    with Engine(store, flows=[flow]) as engine:
        with pytest.raises(StoreError, match=r"Cannot write run r .* Resume it"):
            engine.sync.run(flow, Box(), id="r")
        done = len(engine.sync.get("r").state.items)
        assert calls == [*range(done + 1)]
        with pytest.raises(StoreError):
            engine.sync.run(flow, Box(items=[os.urandom(1 << 20)]), id="other")
        if not reopen:
            free()
            engine.sync.resume("r")
    free()
    with Engine(store, flows=[flow]) as engine:
        run = engine.sync.resume("r")
        assert [each.id for each in engine.sync.runs()] == ["r"]
    assert calls == [*range(done + 1), *range(done, PASSES), "finally"]
    assert run.state.items == [bytes([index]) * size for index in range(PASSES)]
    with closing(sqlite3.connect(store)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


CASES = [
    (at, size, reopen) for at, size in [(1, 10), (9, 40_000), (2, 300_000)] for reopen in (0, 1)
]


def under_a_size_limit(store, *case):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill():
        used = len(Path(f"{store}-wal").read_bytes().rstrip(b"\0"))
        resource.setrlimit(resource.RLIMIT_FSIZE, (used, limits[1]))

    try:
        fill_free_and_resume(
            store, fill, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limits), *case
        )
    finally:  # the limit would also hide a traceback
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_file_that_may_not_grow_acts_as_a_crash(store, spawn, case):
    assert exit_code(spawn(under_a_size_limit, store, *case)) == 0


def on_a_small_disk(disk):
    ballast, store = Path(disk, "ballast"), Path(disk, "store", "runs.db")

    def fill():
        if store.exists():  # or its next commits would fit in the room that its log has taken
            with closing(sqlite3.connect(store)) as db:
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        with suppress(OSError), ballast.open("wb", buffering=0) as file:
            for _ in range(64):
                file.write(bytes(1 << 20))
        assert shutil.disk_usage(disk).free == 0

    for case in CASES:
        fill_free_and_resume(store, fill, lambda: ballast.unlink(missing_ok=True), *case)
        shutil.rmtree(store.parent)
    fill()
    with pytest.raises(StoreError, match="Cannot open"), Engine(store):
        pass
    ballast.unlink()
    with Engine(store) as engine:
        engine.sync.run(Flow("f", Box, say("a")), Box())


def test_a_disk_that_fills_acts_as_a_crash(tmp_path):
    def on_a_tmpfs(*command):
        script = 'mount -t tmpfs -o size=32m tmpfs "$0" && exec "$@"'
        command = ["unshare", "-rm", "sh", "-c", script, tmp_path, *command]
        return subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)

    if not shutil.which("unshare") or on_a_tmpfs("true").returncode:
        pytest.skip("this system lets no user mount a tmpfs")
    code = "import sys, test_disks; test_disks.on_a_small_disk(sys.argv[1])"
    done = on_a_tmpfs(sys.executable, "-c", code, tmp_path)
    assert done.returncode == 0, done.stderr


def guarded(harm, calls):
    def first(box):
        calls.append("first")
        if calls == ["first"]:
            harm()

    return Flow("f", Box, Try([first, say("b", calls)], catch=say("catch", calls)))


@pytest.mark.parametrize("reopen", [False, True])
def test_a_lock_that_outlasts_the_patience_acts_as_a_crash(store, monkeypatch, reopen):
    monkeypatch.setattr(writer, "PATIENCE", 0.1)
    calls = []
    with closing(sqlite3.connect(store, check_same_thread=False)) as db:
        flow = guarded(lambda: db.execute("BEGIN IMMEDIATE"), calls)
        with Engine(store) as engine:
            with pytest.raises(StoreError, match=r"locked it for 0\.1 s"):
                engine.sync.run(flow, Box(), id="r")
            assert calls == ["first"]
            if not reopen:
                db.rollback()
                engine.sync.resume("r")
    with Engine(store, flows=[flow]) as engine:
        assert engine.sync.resume("r").state.log == ["b"]
    assert calls == ["first", "first", "b"]


def files(store):
    return {each.name: each.read_bytes() for each in store.parent.glob("*")}


@pytest.mark.parametrize("harm", ["file", "log", "folder", "moved", "new store"])
def test_a_store_that_goes_away_acts_as_a_crash(tmp_path, monkeypatch, harm):
    monkeypatch.setattr(owner, "LEASE", 0.03)
    store, calls, left = tmp_path / "store" / "runs.db", [], []
    with Engine(backup := tmp_path / "backup" / "runs.db") as engine:
        engine.sync.run(Flow("old", Box, Wait("w")), Box(), id="old")

    def take_away():
        if harm in ("file", "log"):
            Path(f"{store}{'-wal' * (harm == 'log')}").unlink()
        else:
            store.parent.rename(tmp_path / "elsewhere")
        if harm == "folder":
            shutil.rmtree(tmp_path / "elsewhere")
        if harm == "new store":
            backup.parent.rename(store.parent)
        left.append(files(store))
        time.sleep(3 * owner.LEASE)

    with Engine(store) as engine:
        for id in "r", "next":
            with pytest.raises(StoreError, match="deleted, moved or replaced"):
                engine.sync.run(guarded(take_away, calls), Box(), id=id)
    assert calls == ["first"]
    if harm == "moved":
        with Engine(tmp_path / "elsewhere", flows=[guarded(None, calls)]) as engine:
            engine.sync.recover()[0].result()
        assert calls == ["first", "first", "b"]
    elif harm != "log":
        assert files(store).keys() <= left[0].keys()
    if harm == "new store":
        assert files(store) == left[0]


@pytest.mark.parametrize("replaced", [False, True])
def test_a_file_that_is_moved_without_its_log_keeps_its_commits_and_harms_no_successor(
    store, tmp_path, replaced
):
    with Engine(backup := tmp_path / "backup.db") as engine:
        engine.sync.run(Flow("old", Box, Wait("w")), Box(), id="old")

    def swap():
        store.rename(tmp_path / "moved.db")
        if replaced:
            backup.rename(store)

    flow = Flow("outer", Box, [say("a"), guarded(swap, [])])
    with Engine(store) as engine, pytest.raises(StoreError, match="replaced"):
        engine.sync.run(flow, Box(), id="r")
    with Engine(store) as engine:
        assert [run.id for run in engine.sync.runs()] == ["old"] * replaced
    with Engine(tmp_path / "moved.db", flows=[flow]) as engine:
        assert engine.sync.resume("r").state.log == ["a", "b"]
