"""SQLite's log is lengthened ahead of its commits, which a reader after a crash must not mind."""

import shutil
from pathlib import Path

from anabranch import Engine, Flow, Loop, node


async def test_few_commits_lengthen_the_log_and_a_copy_of_it_recovers(tmp_path):
    store, sizes, copied = tmp_path / "runs.db", [], []

    @node
    async def count(state: dict) -> None:
        state["n"] += 1
        log = Path(f"{store}-wal")
        sizes.append(log.stat().st_size)
        if state["n"] >= 150 and not copied and log.read_bytes().endswith(bytes(8192)):
            copied.append(state["n"])
            for end in ("", "-wal"):  # as a power cut would leave it, with no shared memory
                shutil.copy(f"{store}{end}", f"{tmp_path}/copy.db{end}")

    flow = Flow("count", dict, [Loop(count, until=lambda state: state["n"] == 200)])
    async with Engine(store) as engine:
        await engine.run(flow, {"n": 0}, id="r")
    assert len(set(sizes)) < 15
    assert copied, "the log never had room to spare"
    async with Engine(tmp_path / "copy.db", timers=False) as engine:
        assert (await engine.get("r")).state == {"n": copied[0] - 1}
