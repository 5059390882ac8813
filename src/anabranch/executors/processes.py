"""A pool of processes on this machine."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from anabranch.contracts.executor import Pool
from anabranch.model.errors import UsageError
from anabranch.runtime.threads import not_in_browser


class Processes:
    """A pool of up to `workers` processes, started as needed. By default, one for each core."""

    blobs: str | None = None
    is_local = True

    def __init__(self, workers: int | None = None) -> None:
        if workers is not None and (type(workers) is not int or workers < 1):
            raise UsageError(f"workers must be a whole number from 1, not {workers!r:.60}.")
        self.workers = workers

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Pool]:
        not_in_browser("This executor needs processes", "Bind its role to 'local'.")
        import loky

        from anabranch.executors.pool import ProcessPool

        pool = ProcessPool(self.workers or loky.cpu_count())
        try:
            yield pool
        finally:
            await pool.close()
