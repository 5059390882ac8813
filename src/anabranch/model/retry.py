"""How often to try, and how long to pause in between."""

import random
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, TypeGuard, overload

Duration = float | timedelta
Backoff = Literal["constant", "linear", "exponential", "decorrelated"]


@overload
def seconds(duration: Duration) -> float: ...
@overload
def seconds(duration: Duration | str) -> float | str: ...  # type: ignore[overload-overlap]
@overload
def seconds(duration: Duration | None) -> float | None: ...
@overload
def seconds(duration: Duration | str | None) -> float | str | None: ...
def seconds(duration: Duration | str | None) -> float | str | None:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def class_name(kind: type) -> str:
    """The name by which a stored failure is matched, without importing anything."""
    return f"{kind.__module__}:{kind.__qualname__}"


def _is_exception(kind: object) -> TypeGuard[type[BaseException]]:
    return isinstance(kind, type) and issubclass(kind, BaseException)


@dataclass(frozen=True, init=False)
class Retry:
    """Try up to `tries` times in all, for the exception classes in `on` and their subclasses.

    The first pause is `delay`. Later ones stay the same, grow by `delay`, double, or are drawn
    between `delay` and three times the previous one, and never pass `max_delay`. A number
    given as `backoff` is a constant pause.

    An exception with a `retry_after` sets the pause itself, up to `max_delay`. One whose
    `retryable` is False is never retried.
    """

    tries: int
    on: tuple[str, ...]
    backoff: Backoff
    delay: float
    max_delay: float

    def __init__(
        self,
        tries: int = 3,
        *,
        on: type[BaseException] | tuple[type[BaseException] | str, ...] = BaseException,
        backoff: Backoff | Duration = "exponential",
        delay: Duration = 0.1,
        max_delay: Duration | None = None,
    ) -> None:
        first = seconds(delay if isinstance(backoff, str) else backoff)
        if max_delay is None:
            max_delay = max(60, first) if isinstance(first, int | float) else 60
        kinds = on if isinstance(on, tuple | list) else (on,)
        vars(self).update(
            tries=tries,
            on=tuple(class_name(kind) if _is_exception(kind) else kind for kind in kinds),
            backoff=backoff if isinstance(backoff, str) else "constant",
            delay=first,
            max_delay=seconds(max_delay),
        )

    def pause(self, failed: int, previous: float, asked: float | None = None) -> float:
        """Seconds to wait after `failed` tries, the last pause having been `previous`."""
        if asked is not None:
            return float(min(asked, self.max_delay))
        match self.backoff:
            case "constant":
                pause = self.delay
            case "linear":
                pause = self.delay * failed
            case "exponential":
                pause = self.delay * 2.0 ** min(failed - 1, 100)
            case "decorrelated":
                pause = random.uniform(self.delay, 3 * max(previous, self.delay))
        return min(pause, self.max_delay)
