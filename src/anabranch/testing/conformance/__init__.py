"""What must hold in every executor. Each check raises AssertionError if it does not.

    @pytest.mark.parametrize("check", conformance.CHECKS)
    def test_my_executor(check, tmp_path):
        with conformance.engine(MyExecutor(), tmp_path) as engine:
            check(engine, tmp_path)

The checks may share one engine. Workers must be able to write to the folder that each is given.
`DEATHS` are checks too, for an executor that replaces dead workers: they kill some.
"""

from pathlib import Path
from typing import Any

from anabranch.engine.engine import Engine
from anabranch.testing.conformance import faults, results
from anabranch.testing.conformance.common import DEPS, ROLE, SECRETS, Check

__all__ = ["CHECKS", "DEATHS", "engine"]

CHECKS: list[Check] = [*results.CHECKS, *faults.CHECKS]
DEATHS: list[Check] = faults.DEATHS


def engine(executor: Any, folder: Path) -> Engine:
    """An engine for the checks, with its store in `folder`. It has yet to be opened."""
    return Engine(folder / "conformance.db", executors={ROLE: executor}, deps=DEPS, secrets=SECRETS)
