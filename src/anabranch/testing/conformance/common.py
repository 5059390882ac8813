"""What the checks share."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from anabranch.authoring.flow import Flow
from anabranch.authoring.steps import Group
from anabranch.engine.engine import Engine
from anabranch.engine.run import Run
from anabranch.model.graph import LOCAL

Check = Callable[[Engine, Path], None]

ROLE = "tested"
DEPS = {"region": "north"}
SECRETS = {"CONFORMANCE_TOKEN": "c0nf-0rm-4nce-t0ken"}


def run(engine: Engine, body: Any, state: Any, role: str = ROLE, **options: Any) -> Run[Any]:
    flow = Flow("conformance", type(state), [Group("all", body, executor=role)], **options)
    return engine.sync.run(flow, state, check=False)


def alike(engine: Engine, body: Any, state: Any, **options: Any) -> Run[Any]:
    """Run it in the executor, and make sure that it comes to the same as in the engine."""
    runs = [run(engine, body, state, role, **options) for role in (LOCAL, ROLE)]
    here, there = ((each.status, repr(each.state), each.error) for each in runs)
    assert here == there, f"In the engine it gives\n  {here}\nand in the executor\n  {there}"
    return runs[1]


def mark(folder: str | Path, name: object) -> int:
    """Count a call, where every process can see it."""
    with open(Path(folder, f"{name}.calls"), "ab", buffering=0) as file:
        file.write(b".")
        return file.tell()


def marks(folder: str | Path, name: object) -> int:
    path = Path(folder, f"{name}.calls")
    return path.stat().st_size if path.exists() else 0


def wait_until(condition: Callable[[], object]) -> None:
    """The limit only turns a hang into a failure."""
    limit = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < limit, "It never happened."
        time.sleep(0.005)
