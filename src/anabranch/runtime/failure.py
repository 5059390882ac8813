"""How a step can end other than by a port."""

import builtins
import os
import traceback as tracebacks
from collections.abc import Iterable
from contextlib import suppress
from types import TracebackType
from typing import Any, cast

from anabranch.model.address import Address, Frame
from anabranch.model.errors import Refusal
from anabranch.model.retry import Retry, class_name, seconds
from anabranch.runtime.stopping import stops_process
from anabranch.state.codec import Codec
from anabranch.state.masking import masked
from anabranch.state.secret import learn_environment, mask
from anabranch.state.wire import Wire, text

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_NODES = (f"{_OURS}nodes{os.sep}", f"{_OURS}llm{os.sep}")
_BUILT_IN = "In a built-in node:\n"
"""Begins a stored traceback that has none of the user's frames."""
_CAUSES = 10
_plain = Codec()


class Parked(BaseException):
    """Unwinds a strand that has nothing to do until an answer or a timer comes."""


class Stopped(BaseException):
    """Unwinds a strand that was cancelled, lost a race, or ran out of time."""


class Crashed(BaseException):
    """Unwinds every strand without running a handler, as if the process had died."""


class Masked(Exception):
    """Stands for an exception that would print a secret. Its message is that print, masked."""


class Failure(Exception):
    """What went wrong and where, in a form that can be stored. Raise it to pass it on.

    `type` is the name of the exception's class. `cause` is the failure that a `catch`, a
    `finally_` or a phase was dealing with when this one happened.
    """

    is_inconclusive = False
    """Whether a request may have got through, though no reply did. It is not stored."""
    has_run = False
    """Whether code in an executor returned, and then its result was refused. It is not stored."""
    retry_after: float | None = None
    """The pause that the exception asked for. Only the back-off that follows from it is stored."""

    def __init__(
        self,
        type: str,
        message: str,
        address: Address = Address(),  # noqa: B008
        kinds: Iterable[str] = (),
        traceback: str | None = "",
        cause: "Failure | None" = None,
    ) -> None:
        learn_environment()
        super().__init__(type, mask(message))
        self._type, self.address, self.cause = type, address, cause
        self._kinds = tuple(kinds) or (type, class_name(Exception), class_name(BaseException))
        self._traceback = traceback

    @classmethod
    def of(cls, error: BaseException, address: Address) -> "Failure":
        if isinstance(error, Failure):
            error.address = error.address or address
            error._hide_secrets()
            return error
        if isinstance(error, SystemExit) and stops_process(error):
            raise error
        try:
            message = str(error)
        except Exception:
            message = "(its __str__ failed)"
        retryable, retry_after = _advice(error)
        classes = type(error).__mro__[:-1] + (() if retryable else (Refusal,))
        failure = cls(type(error).__name__, message, address, map(class_name, classes), None)
        failure.retry_after = retry_after
        if (theirs := _theirs(error.__traceback__)) is None:
            failure._traceback = _format_built_in(error)
        failure.__cause__ = error.with_traceback(theirs)
        failure.is_inconclusive = _is_inconclusive(error)
        failure._hide_secrets()
        return failure

    def _hide_secrets(self) -> None:
        """Let go of an exception that would print a secret: itself, in a note, or in its chain."""
        if not masked:
            return
        if hasattr(self, "__notes__"):
            self.__notes__: list[str] = mask(self.__notes__)
        error = self.__cause__ or (None if self.__suppress_context__ else self.__context__)
        if error is None:
            return
        shown = ["".join(tracebacks.format_exception(error)), _repr(error)]
        if (hidden := mask(shown)) is not shown:
            self._traceback = self._frames()
            self.__cause__, self.__context__ = Masked(f"\n{hidden[0].rstrip()}"), None
            if isinstance(error.__cause__, Failure):  # `raise ... from ctx.error` passes that on
                error.__cause__._hide_secrets()
                self.__cause__.__cause__ = error.__cause__

    # These mask as they are read, because a secret may be revealed only after the failure.

    @property
    def type(self) -> str:
        """The name of the exception's class."""
        return cast(str, mask(self._type))

    @property
    def message(self) -> str:
        """The exception's message, with secrets masked."""
        return cast(str, mask(self.args[1]))

    @property
    def traceback(self) -> str:
        """The user's frames, as Python prints them. Empty if no user code was involved."""
        return "" if self._is_built_in() else self._frames()

    def _is_built_in(self) -> bool:
        return (self._traceback or "").startswith(_BUILT_IN)

    def _frames(self) -> str:
        if self._traceback is None:
            self._traceback = _format(self.__cause__)
        heading = _BUILT_IN * self._is_built_in()
        return heading + cast(str, mask(self._traceback.removeprefix(heading)))

    def matches(self, *kinds: builtins.type[BaseException] | str) -> bool:
        """Whether the exception's class, or a base of it, has the name of one of these."""
        # By bare names: a script's classes are in `__main__` only until another program resumes it.
        names = {kind.rpartition(":")[2] for kind in self._kinds}
        return any(
            (kind if isinstance(kind, str) else kind.__qualname__) in names for kind in kinds
        )

    def deserves(self, retry: Retry) -> bool:
        wanted = any(
            kind in self._kinds if ":" in kind else self.matches(kind) for kind in retry.on
        )
        return wanted and class_name(Refusal) not in self._kinds

    def after(self, original: "Failure | None") -> "Failure":
        """Chain the failure that was being dealt with."""
        if original is not None and self.cause is None and original != self:
            self.cause = original
        return self

    def summary(self) -> dict[str, Any]:
        return {"type": self.type, "message": self.message, "address": str(self.address)}

    def encode(self, depth: int = 0) -> Wire:
        # Not by a codec, which would refuse a placement or a class whose name holds a secret.
        address = [
            [text(part) if isinstance(part, str) else part for part in frame]
            for frame in self.address
        ]
        kinds = list(map(text, self._kinds))
        what = _plain.encode([self.type, self.message])
        cause = self.cause.encode(depth + 1) if self.cause and depth < _CAUSES else None
        return [*what, address, kinds, text(self._frames()), cause]

    @classmethod
    def decode(cls, wire: Wire) -> "Failure":
        type, message, address, kinds, traceback = _plain.decode(wire[:5])
        frames = Address(Frame(*frame) for frame in address)
        return cls(type, message, frames, kinds, traceback, wire[5] and cls.decode(wire[5]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Failure) and self.summary() == other.summary()

    def __hash__(self) -> int:
        return hash((self.type, self.message))

    def __str__(self) -> str:
        what = f"{self.type}: {self.message}" if self.message else self.type
        return f"{what} (at {self.address})" if self.address else what


def built_in_traceback(failure: Failure) -> str:
    """A built-in node's own frames and their causes, where the user has no frames."""
    return failure._frames().partition("\n")[2] if failure._is_built_in() else ""


def _advice(error: BaseException) -> tuple[bool, float | None]:
    """Its `retryable` and `retry_after`. A library may mean something else by those names."""
    retryable, pause = True, None
    with suppress(Exception):
        retryable = getattr(error, "retryable", True) is not False
        asked = seconds(getattr(error, "retry_after", None))
        pause = asked if asked is not None and asked >= 0 else None
    return retryable, pause


def _is_inconclusive(error: BaseException) -> bool:
    """Libraries wrap a timeout in errors of their own, and a TaskGroup puts it in a group."""
    found = [error]
    for each in found:
        lost = isinstance(each, TimeoutError | ConnectionError)
        if lost and not isinstance(each, ConnectionRefusedError):
            return True
        inner = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        below = (*inner, each.__cause__ or each.__context__)
        found += [one for one in below if one is not None and all(one is not it for it in found)]
    return not isinstance(error, Exception)


def _theirs(entry: TracebackType | None) -> TracebackType | None:
    """Skip the engine's frames that lead up to the user's first."""
    while entry is not None and entry.tb_frame.f_code.co_filename.startswith(_OURS):
        entry = entry.tb_next
    return entry


def _repr(error: BaseException) -> str:
    try:
        return repr(error)
    except Exception:
        return ""


def _format(error: BaseException | None) -> str:
    if error is None or error.__traceback__ is None:
        return ""
    return "".join(tracebacks.format_exception(error))


def _format_built_in(error: BaseException) -> str:
    entry = error.__traceback__
    while entry is not None and not entry.tb_frame.f_code.co_filename.startswith(_NODES):
        entry = entry.tb_next
    if entry is None:
        return ""
    return _BUILT_IN + "".join(tracebacks.format_exception(type(error), error, entry))
