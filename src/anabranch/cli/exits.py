"""Exit statuses."""

from collections.abc import Collection

from anabranch.model.lifecycle import Status

OK, FAILED, BAD_USAGE, PARKED = range(4)


def exit_status(status: Status) -> int:
    return {"completed": OK, "parked": PARKED}.get(status, FAILED)


def worst(statuses: Collection[int]) -> int:
    """For a command that has worked on several runs: a failure counts before a question."""
    return FAILED if FAILED in statuses else max(statuses, default=OK)


def interrupted_by(signal: int) -> int:
    return 128 + signal
