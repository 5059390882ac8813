"""A placement's `retry` and `execution`, as our options."""

import builtins
from collections.abc import Callable
from typing import Any

from anabranch.formats.dagonizer.dag import path_of, quoted
from anabranch.formats.dagonizer.schema import Tree
from anabranch.formats.documents.names import Names

Say = Callable[[str], None]

_READ = ("maxAttempts", "strategy", "baseDelay", "maxDelay", "multiplier", "retryOn", "abortOn")
_FOLLOWED = ("enabled", "targetLatencyMs", "minConcurrency", "maxConcurrency")
_UNBOUNDED = 10**9
"""A reservoir holds any number of open groups, and its list is in memory anyway."""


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


def batch_of(execution: Tree) -> dict[str, Any] | None:
    if (reservoir := execution.get("reservoir")) is None:
        return None
    parts = path_of(reservoir["keyField"]).split(".")
    field = "".join(f"[{int(each) if each.isdecimal() else quoted(each)}]" for each in parts)
    key = f"{{{{ item{field} | default('') | string if item is mapping else '' }}}}"
    idle = {"idle": f"{int(reservoir['idleMs'])}ms"} if "idleMs" in reservoir else {}
    return {"size": int(reservoir["capacity"]), "key": key, **idle, "held": _UNBOUNDED}


def concurrency_of(execution: Tree, note: Say) -> int | dict[str, Any]:
    """A throttle is a second cap, so it never takes a scatter above its own."""
    concurrency = int(execution.get("concurrency", 1))
    throttle = execution.get("throttle", {})
    if (adaptive := throttle.get("adaptive", {})).get("enabled"):
        for key in (key for key in adaptive if key not in _FOLLOWED):
            note(f"has adaptive.{key}, which has no effect: only the target and the bounds count.")
        if "targetLatencyMs" in adaptive:
            most = min(concurrency, int(adaptive.get("maxConcurrency", 100)))
            least = min(most, int(adaptive.get("minConcurrency", 1)))
            return {"target": adaptive["targetLatencyMs"] / 1000, "least": least, "most": most}
        note("has an adaptive throttle with no targetLatencyMs, so its limit stays fixed.")
    return min(concurrency, int(throttle.get("concurrencyLimit", concurrency)))
