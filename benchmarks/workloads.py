"""The workloads: their sizes, how they are timed, and what their results must be."""

import base64
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

SIZES = {
    "chain": 1000,
    "runs": 2000,
    "fanout": 10_000,
    "durable_chain": 200,
    "durable_fanout": 2000,
    "durable_bigstate": 200,
    "durable_runs": 200,
    "loop": 1000,
    "branches": 200,
    "durable_loop": 200,
    "durable_long_loop": 5000,
    "durable_branches": 200,
    "durable_waits": 50,
}
SETTINGS = "SELECT * FROM pragma_journal_mode, pragma_synchronous"
TELEMETRY_OFF = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "BURR_TELEMETRY_ENABLED": "false",
}


class Unsupported(Exception):
    """The peer cannot express the workload."""


@dataclass
class Bench:
    """One workload at one size, and what was measured."""

    workload: str
    n: int
    folder: Path
    sync: str = ""
    server: str = ""
    """A PostgreSQL URL, to use in place of a SQLite file."""
    report: dict[str, Any] = field(default_factory=dict)

    @property
    def durable(self) -> bool:
        return self.workload.startswith("durable")

    @property
    def fanout(self) -> bool:
        return self.workload.endswith(("fanout", "branches"))

    @property
    def shape(self) -> str:
        return self.workload.rpartition("_")[2]

    @property
    def steps(self) -> int:
        return {"runs": 3, "durable_runs": 5, "durable_waits": 2}.get(self.workload, self.n)

    @property
    def runs(self) -> range:
        return range(self.n if self.workload.endswith(("runs", "waits")) else 1)

    @property
    def db(self) -> str:
        return str(self.folder / "state.db")

    @property
    def pragmas(self) -> list[str]:
        if not self.sync:
            return []
        return ["PRAGMA journal_mode=WAL", f"PRAGMA synchronous={self.sync}"]

    def blob(self) -> str:
        size = 750_000 if self.workload == "durable_bigstate" else 0
        return base64.b64encode(random.Random(0).randbytes(size)).decode()

    def in_memory_only(self, why: str) -> None:
        if self.durable:
            raise Unsupported(why)

    def not_for(self, *shapes: str) -> None:
        if self.shape in shapes:
            raise Unsupported(f"no version with {self.shape} is written for it")

    def configure(self, conn: Any) -> None:
        """Apply the requested pragmas, and record those in force."""
        for pragma in self.pragmas:
            conn.execute(pragma)
        self.record(*conn.execute(SETTINGS).fetchone())

    async def aconfigure(self, conn: Any) -> None:
        for pragma in self.pragmas:
            await conn.execute_fetchall(pragma)
        self.record(*(await conn.execute_fetchall(SETTINGS))[0])

    def record(self, journal: str, synchronous: int) -> None:
        self.report["sqlite"] = f"{journal}/{('OFF', 'NORMAL', 'FULL', 'EXTRA')[synchronous]}"

    @contextmanager
    def clock(self) -> Iterator[None]:
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        units = self.n * self.steps if self.workload == "durable_runs" else self.n
        self.report.update(
            wall_s=round(wall, 6),
            cpu_s=round(cpu, 6),
            us_per_unit=round(wall / units * 1e6, 3),
            cpu_us_per_unit=round(cpu / units * 1e6, 3),
            units_per_s=round(units / wall, 1),
        )

    @contextmanager
    def timed(self) -> Iterator[list[Any]]:
        """Time the block, then check the results that it put in the list."""
        results: list[Any] = []
        with self.clock():
            yield results
        if self.fanout:
            assert sorted(results) == list(range(1, self.n + 1))
        else:
            assert results == [self.steps] * len(self.runs), results[:5]
