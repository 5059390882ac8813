"""Breaks one promise at a time, in a copy of the engine, and shows that the simulator notices."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import anabranch

SOURCE = Path(anabranch.__file__).parent
SEEDS = 800


class Break(NamedTuple):
    """`old` must occur exactly once in the file."""

    name: str
    file: str
    old: str
    new: str
    share: str = "1"
    """Of the crashes of each seed. It is small if a rare flow is needed, and no rare crash."""


BREAKS = [
    Break(
        "a step starts before the one before it is stored", "runtime/calls.py",
        "    if run.journal is not None and (stored := run.journal.pending(alone)) is not None:\n",
        "    if (stored := None) is not None:\n",
    ),
    Break(
        "a resume forgets a scatter's finished items", "runtime/scattering.py",
        "        if len(strand.notes) > 1:\n", "        if False:\n",
    ),
    Break(
        "a key changes when the run is resumed", "runtime/keys.py",
        "    return digest(strand, address, [*turns, undone] if undone or any(turns) else ())\n",
        "    return digest(strand, address, [turns, undone, strand.run.restored])\n",
    ),
    Break(
        "work that a finally_ cleaned up keeps its key", "runtime/keys.py",
        "        if cleaned:\n", "        if False:\n",
    ),
    Break(
        "a failed try leaves its changes", "runtime/calls.py",
        "                raise\n            strand.state.discard()\n", "                raise\n",
    ),
    Break(
        "a crash resets the count of tries", "runtime/calls.py",
        '    failed, _, previous, *_ = strand.noted_for_attempt("retry") or (0, 0, 0)\n',
        '    failed, _, previous, *_ = strand.noted_for_attempt("retry") or (0, 0, 0)\n'
        '    failed, strand.tries = min(failed, getattr(strand, "tries", 0)), failed + 1\n',
    ),
    Break(
        "a crash resets a Try's deadline", "runtime/try_.py",
        'strand.note_for_attempt(f"deadline {again}", deadline := strand.run.now() + timeout)',
        'deadline = strand.run.now() + timeout\n'
        '                strand.remember((f"deadline {again}", strand.run.attempt), deadline)',
    ),
    Break(
        "a resume skips a sleep", "runtime/wait.py",
        'strand.note("sleep", run.now() + duration)',
        'strand.note("sleep", 0)\n'
        '        strand.remember("sleep", run.now() + duration)',
    ),
    Break(
        "a resume decides a race anew", "runtime/split.py",
        "        self._fork(step, None)\n",
        "        self.gatherings.verdicts, legs.losers = {}, {}\n"
        "        self._fork(step, None)\n"
        "        return\n",
    ),
    Break(
        "a merge follows who finished first", "state/ancestry.py",
        "declared, saw = (stretch.rank, stretch.name), 0",
        'declared, saw = getattr(stretch, "took", 0), 0',
    ),
    Break(
        "cancellation stops a finally_", "runtime/try_.py",
        'strand.child("finally", shielded=True)', 'strand.child("finally")',
    ),
    Break(
        "a takeover forgets a stored cancellation", "stores/queue.py",
        " ELSE cancelled END ", " ELSE 0 END ",
    ),
    Break(
        "a takeover misses a stored answer", "stores/queue.py",
        "SET owner = ?, mail = 1, cancelled", "SET owner = ?, cancelled",
    ),
    Break(
        "start returns before the run is stored", "engine/durable.py",
        "            if stored or request.given_id:\n", "            if False:\n",
    ),
    Break(
        "a former owner can still write", "stores/runs.py",
        '\n\ndef insert(',
        '\nAPPEND = "INSERT OR REPLACE INTO journal VALUES (?, ?, ?)"\n\n\ndef insert(',
    ),
    Break(
        "a parked run's timer is not stored", "runtime/execution.py",
        "journal.park(wake, release=not near)", "journal.park(None, release=not near)",
    ),
    Break(
        "undos run first to last", "runtime/undo.py",
        "strand.books().owed, reverse=True)", "strand.books().owed)",
    ),
    Break(
        "a snapshot loses what is to be undone", "runtime/tree.py",
        "(*ledger.owed.values(), *ledger.failed.values())", "ledger.failed.values()",
    ),
    Break(
        "a crash repeats a once node unasked", "runtime/once.py",
        'self._doubt("It was cut off, so it may or may not have had its effect.")',
        "pass",
    ),
    Break(
        "a crash repeats a key-value write", "runtime/single.py",
        "    if strand.notes and RESULT in strand.notes:\n", "    if False:\n",
    ),
    Break(
        "a hand-off starts no run", "runtime/embedded.py",
        "run.host.hand_off(run, id, flow, wire)", "pass",
    ),
    Break(
        "stream: a replayed source skips nothing", "runtime/feed.py",
        "        if not (wanted := self.position.since):\n", "        if not (wanted := 0):\n",
    ),
    Break(
        "stream: a cursor is not stored", "runtime/feed.py",
        "        self._marks.append((self._made, self._codec.encode(cursor)))\n", "",
    ),
    Break(
        "stream: a source is pulled whatever the slots", "runtime/stream.py",
        "feed.ask(share, ", "feed.ask(99, ",
    ),
    Break(
        "stream: a resumed sink starts anew", "runtime/fold.py",
        "read_only(strand.state.snapshot())\n", "read_only(strand.state.snapshot())\n"
        "            position = None\n",
    ),
    Break(
        "stream: a resume forgets that results were put away", "runtime/fold.py",
        "            done.update(chain.from_iterable(range(*each) for each in spans))\n",
        "            self._away = {}\n", share="0.05",
    ),
    Break(
        "stream: a resume forgets where a batch's members stand", "runtime/convoy.py",
        "self.strand.notes.pop(MOVES, ())", "()",
    ),
    Break(
        "stream: a failed call leaves its changes to a batch", "runtime/convoy.py",
        "failure, group = raised, group.anew()", "failure = raised", share="0",
    ),
    Break(
        "stream: a batch mixes keys", "runtime/stream.py",
        "self._batcher.add(indexes, items, keys)", "self._batcher.add(indexes, items, None)",
    ),
]  # fmt: skip


def broken(fault: Break) -> str:
    text = (SOURCE / fault.file).read_text()
    if (count := text.count(fault.old)) != 1:
        raise LookupError(f"{fault.name!r} applies {count} times to {fault.file}. Update it.")
    return text.replace(fault.old, fault.new)


def soak(source: Path, *arguments: str) -> list[str] | None:
    """The lines that tell of the first finding, if there is one."""
    path = os.pathsep.join([str(source.parent), str(Path(__file__).parent.parent)])
    done = subprocess.run(
        [sys.executable, "-m", "simulation", *arguments],
        env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True,
    )  # fmt: skip
    if "Broken promises: " not in done.stdout:
        raise RuntimeError(f"The simulator did not run:\n{done.stderr}")
    return done.stdout.splitlines() if done.returncode else None


def notice(fault: Break) -> str | None:
    """What the simulator finds first, and where. The unbroken engine must pass that seed."""
    with tempfile.TemporaryDirectory() as folder:
        package = shutil.copytree(SOURCE, Path(folder) / "anabranch")
        (package / fault.file).write_text(broken(fault))
        if (lines := soak(package, "--seeds", str(SEEDS), "--share", fault.share)) is None:
            return None
    where = next(line for line in lines if line.startswith("Seed "))
    seed = where.partition(",")[0].removeprefix("Seed ")
    if soak(SOURCE, "--seed", seed, "--seeds", "1", "--share", fault.share):
        raise RuntimeError(f"Seed {seed} fails with nothing broken. Mend that first.")
    return f"{lines[0].removeprefix('FOUND '):.90}\n          {where:.90}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m simulation.breaks", description=__doc__)
    parser.add_argument("word", nargs="?", default="", help="only those with this in their name")
    faults = [each for each in BREAKS if parser.parse_args().word in each.name]
    caught = 0
    for fault in faults:
        found = notice(fault)
        caught += found is not None
        print(f"{'caught' if found else 'MISSED'}    {fault.name}", flush=True)
        print(f"          {found or f'{SEEDS} seeds found nothing'}", flush=True)
    print(f"{caught} of {len(faults)} broken promises were caught.")
    return 0 if faults and caught == len(faults) else 1


if __name__ == "__main__":
    sys.exit(main())
