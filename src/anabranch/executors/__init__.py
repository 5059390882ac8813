"""Where calls can run, other than in the engine's own process."""

from collections.abc import Mapping
from typing import Any

from anabranch.contracts.executor import Executor, Job, Pool, Worker, WorkerLost
from anabranch.executors.dask import Dask
from anabranch.executors.processes import Processes
from anabranch.model.errors import UsageError
from anabranch.model.graph import LOCAL

__all__ = ["Dask", "Executor", "Job", "Pool", "Processes", "Worker", "WorkerLost"]


def bind(given: Mapping[str, Any] | None) -> dict[str, Executor | None]:
    """The executor for each role. None stands for the engine's own process."""
    if not isinstance(given := {} if given is None else given, Mapping):
        raise UsageError(f'executors= takes a dict like {{"role": "process"}}, not {given!r:.60}.')
    if LOCAL in given:
        raise UsageError(f"The role {LOCAL!r} is the engine's own process, and cannot be bound.")
    pool = given.get("process")
    known: dict[str, Executor | None] = {LOCAL: None}
    known["process"] = pool if isinstance(pool, Processes) else Processes()
    return known | {role: _executor(role, each, known) for role, each in given.items()}


def _executor(role: str, given: Any, known: Mapping[str, Executor | None]) -> Executor | None:
    if isinstance(given, str):
        kind, _, count = given.partition(":")
        if given in known:
            return known[given]
        if kind == "process" and count.isdecimal():
            return Processes(int(count))
        if "://" in given:
            return Dask(given)
    elif isinstance(given, Executor):
        return given
    elif hasattr(given, "scheduler_info"):
        return Dask(given)
    raise UsageError(
        f"Cannot bind the role {role!r} to {given!r:.60}. Give 'local', 'process', 'process:4', "
        "the address of a Dask scheduler such as 'tcp://host:8786', a Dask client or an Executor."
    )
