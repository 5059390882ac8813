"""Write the store that stands for the current format. Run it once for each new format."""

import asyncio
import json
import sqlite3
import sys
import tempfile
import types
from contextlib import closing
from pathlib import Path
from unittest import mock

from anabranch import Engine
from anabranch.runtime import compaction, fold, snapshot
from anabranch.stores.schema import FORMAT

HERE = Path(__file__).parent
START = 1_800_000_000.0


class StoppedClock:
    def now(self):
        return START

    def call_at(self, when, callback):
        return asyncio.get_running_loop().call_later(when - START, callback)


def load_flows():
    """Under a bare file name, which is what a store records of a flow and in a traceback."""
    module = sys.modules["flows"] = types.ModuleType("flows")
    module.__file__ = "flows.py"
    exec(compile((HERE / "flows.py").read_text("utf-8"), "flows.py", "exec"), vars(module))
    return module


async def write(store):
    flows = load_flows()
    world, inputs = flows.World(writing=True), {"long": {"items": [0] * 150}}
    async with Engine(store, deps=world, clock=StoppedClock()) as engine:
        await engine.run(flows.UNMIGRATED, {}, id="migrated")
    async with Engine(
        store, flows=flows.FLOWS.values(), deps=world, clock=StoppedClock()
    ) as engine:
        await engine.signal("migrated", "first")
        for name in (*flows.STEPS, "stream", "batch", "put away"):
            state = flows.Job(answer=name, values=flows.VALUES, **inputs.get(name, {}))
            await engine.start(flows.FLOWS[name], state, id=name)
        await asyncio.sleep(1)  # until each has gone as far as it can
        with (
            mock.patch.object(fold, "EVERY", 3),
            mock.patch.object(compaction, "RECORDS", 10),
            mock.patch.multiple(snapshot, EVERY=8, WORTH=0),
        ):
            await engine.start(flows.FLOWS["compacted"], flows.Job(), id="compacted")
            await asyncio.sleep(1)
        await engine.fork("parked", after="a", new_id="fork")
        assert engine.store.snapshot("long")
    async with Engine(store, timers=False, clock=StoppedClock()) as engine:
        [wait] = engine.store.waits(run="answered")
        await engine.store.answer("answered", wait.id, "stored")
    return world.keys


if __name__ == "__main__":
    target = HERE / f"format-{FORMAT}.db"
    if target.exists():
        sys.exit(f"{target.name} exists, and must stay as it is.")
    with tempfile.TemporaryDirectory() as folder:
        keys = asyncio.run(write(store := Path(folder, "runs.db")))
        with closing(sqlite3.connect(store, isolation_level=None)) as db:
            db.execute("UPDATE runs SET owner = 'dead' WHERE id IN ('items', 'undoing')")
            db.execute("VACUUM INTO ?", (str(target),))
    target.with_suffix(".json").write_text(json.dumps(keys, indent=2, sort_keys=True) + "\n")
