"""A placement's `retry` and `execution`, as our options."""

import builtins
from collections.abc import Callable
from typing import Any

from anabranch.formats.dagonizer.schema import Tree
from anabranch.formats.documents.names import Names

Say = Callable[[str], None]

_READ = ("maxAttempts", "strategy", "baseDelay", "maxDelay", "multiplier", "retryOn", "abortOn")


def retry_of(retry: Tree, names: Names, note: Say, refuse: Say) -> dict[str, Any]:
    backoff = retry.get("strategy", "exponential").removesuffix("-jitter")
    tries, multiplier = int(retry.get("maxAttempts", 3)), retry.get("multiplier", 2)
    if backoff == "exponential" and multiplier == 1:
        backoff = "constant"
    elif backoff == "exponential" and multiplier != 2 and tries > 2:
        note(f"has the multiplier {multiplier}, but its pauses double.")
    for key, value in retry.items():
        if key not in _READ and value:
            why = "pauses are exact" if key == "jitterFactor" else "Dagonizer never reads it either"
            note(f"has retry.{key}, which has no effect: {why}.")
    ours = {
        "tries": tries,
        "backoff": backoff,
        "delay": f"{int(retry.get('baseDelay', 1000))}ms",
        "max_delay": f"{int(retry.get('maxDelay', 30000))}ms",
    }
    if retry.get("abortOn"):
        refuse("has retry.abortOn. List the exception classes to retry in retryOn instead.")
    for code in retry.get("retryOn", ()):
        found = names.get(code) or getattr(builtins, code, None)
        if not (isinstance(found, type) and issubclass(found, BaseException)):
            refuse(f"has {code!r} in retry.retryOn, but the app has no such exception class.")
    return ours | ({"on": list(retry["retryOn"])} if retry.get("retryOn") else {})


def concurrency_of(execution: Tree, refuse: Say) -> int:
    concurrency = int(execution.get("concurrency", 1))
    throttle = execution.get("throttle", {})
    if "reservoir" in execution:
        refuse("has a reservoir, which is not supported yet. Give it the mode 'item'.")
    if throttle.get("adaptive", {}).get("enabled"):
        refuse("has an adaptive throttle, which is not supported yet. Give it a fixed one.")
    return min(concurrency, int(throttle.get("concurrencyLimit", concurrency)))
