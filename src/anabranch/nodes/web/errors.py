"""How a request fails. Each class tells a Retry and a `once` node what it may assume."""

import time
from datetime import UTC

from anabranch.model.errors import Refusal


class RequestRefused(Refusal):
    """The request is malformed, or not allowed. Nothing was sent."""


class Unreachable(OSError):
    """There was no connection, so nothing was sent."""


class NoReply(ConnectionError):
    """The request may have got through, but its reply was lost."""


class BadReply(ConnectionError):
    """The request got through. Its reply is of no use, and another would be the same."""

    retryable = False


class HttpError(Exception):
    """The reply's status is not one of success."""

    def __init__(self, message: str, status: int, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after
        passing = status in (408, 425, 429) or (status >= 500 and status not in (501, 505))
        self.retryable = passing or retry_after is not None
        if status in (502, 504):
            self.__cause__ = NoReply("a gateway lost the reply.")


def retry_after(header: str | None, date: str | None) -> float | None:
    """Seconds, from a number or a date. That is by the server's clock, if it gives its `date`."""
    if header is None:
        return None
    if header.isascii() and header.strip().replace(".", "", 1).isdecimal():
        return float(header)
    then = _moment(header)
    return None if then is None else max(0.0, then - (_moment(date or "") or time.time()))


def _moment(text: str) -> float | None:
    from email.utils import parsedate_to_datetime

    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
