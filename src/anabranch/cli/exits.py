"""Exit statuses."""

from anabranch.model.lifecycle import Status

OK, FAILED, BAD_USAGE, PARKED = range(4)


def exit_status(status: Status) -> int:
    return {"completed": OK, "parked": PARKED}.get(status, FAILED)


def interrupted_by(signal: int) -> int:
    return 128 + signal
