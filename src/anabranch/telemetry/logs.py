"""Standard logging, with the run on each record."""

import json
import logging
from datetime import UTC, datetime
from functools import cache, wraps
from typing import Any

from anabranch.contracts.observer import Activity, Observer
from anabranch.model.errors import for_log
from anabranch.runtime.activity import innermost
from anabranch.state.secret import mask

FORMAT = "%(asctime)s %(levelname)s %(name)s [%(flow)s %(run_id)s %(address)s] %(message)s"
"""A format for `logging` that shows each record's flow, run and address. It needs a `Logs`."""

_NOWHERE = "-"
_FIELDS = ("run_id", "flow", "address")
_log = logging.getLogger("anabranch")


class Logs(Observer):
    """An observer that logs failed runs, and tells every log record of the process its run.

    Records get the attributes `run_id`, `flow` and `address`.
    """

    kinds = ("run",)

    def __init__(self) -> None:
        _label_records()

    def ended(self, activity: Activity, started: None) -> None:
        if activity.status in ("failed", "timed_out"):
            error = activity.error
            how = "timed out" if activity.status == "timed_out" else "failed"
            why = for_log(f"{error}\n{error.traceback}".rstrip()) if error else "it was stopped"
            where = {"address": str(error.address) or _NOWHERE} if error else None
            _log.error("Run %s of %r %s: %s", activity.run_id, activity.flow, how, why, extra=where)


@cache
def _label_records() -> None:
    """With a record factory, a library's `extra={"address": ...}` would raise KeyError."""
    make = logging.Logger.makeRecord

    @wraps(make)
    def make_labelled(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        if (activity := innermost()) is not None:
            labels = activity.run_id, activity.flow, str(activity.address) or _NOWHERE
            for name, label in zip(_FIELDS, labels, strict=True):
                vars(record).setdefault(name, mask(label))
        else:
            for name in _FIELDS:
                vars(record).setdefault(name, _NOWHERE)
        return record

    logging.Logger.makeRecord = make_labelled  # type: ignore[method-assign]


class JsonLines(logging.Formatter):
    """A formatter that writes one JSON object for each record, with any traceback in `message`."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname, "logger": record.name}
        labels = {name: getattr(record, name, _NOWHERE) for name in _FIELDS}
        line |= {name: label for name, label in labels.items() if label != _NOWHERE}
        return json.dumps(line | {"message": super().format(record)}, default=str)
