"""Secrets travel by name. Their values are kept out of states, failures, events and logs."""

import logging
import os
import re
import traceback
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import copy
from functools import cache, wraps
from typing import Any, final

from anabranch.model.errors import Refusal, UsageError
from anabranch.state import masking
from anabranch.state.masking import mask_bytes, mask_text
from anabranch.state.outside import check_secret
from anabranch.state.readonly import ReadOnlyRecord, behind
from anabranch.state.records import fields_in, shape_of

source: ContextVar[Mapping[str, str] | None] = ContextVar("anabranch.secrets", default=None)
"""What was given to `Engine(secrets=)`, for the code that the engine calls."""

NAME = re.compile("[A-Z_][A-Z0-9_]{0,63}")
names: set[str] = set()
_noted: ContextVar[set[str]] = ContextVar("anabranch.secret_names", default=names)
_supplied: dict[str, str] = {}


class MissingSecret(Refusal):
    """A secret has no value here."""


@final
class Secret:
    """The name of a secret, such as `Secret("API_TOKEN")`. Only the name is ever stored."""

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        # Capitals only, because most tokens would pass for a name in mixed case.
        if not isinstance(name, str) or not NAME.fullmatch(name) or name in masking.masked:
            raise UsageError(
                "a Secret takes a name such as API_TOKEN, and never the value: up to 64 capitals, "
                "digits and underscores. What was given is not shown, as it may be the value."
            )
        self._name = str.__str__(name)
        _noted.get().add(self._name)

    @property
    def name(self) -> str:
        """What the value is looked up by."""
        return self._name

    def reveal(self) -> str:
        """The value, from `Engine(secrets=)` or else from the environment."""
        given = source.get()
        value = None if given is None else given.get(self._name)
        if value is None:
            value = os.environ.get(self._name, _supplied.get(self._name))
        if value is None:
            raise MissingSecret(
                f"the secret {self._name} has no value. Set it in the environment, or give it to "
                f"Engine(secrets={{{self._name!r}: ...}})."
            )
        if not isinstance(value, str):
            raise MissingSecret(f"the secret {self._name} is {type(value).__name__}, not text.")
        learn([value])
        masking.add_refused(value, self._name)
        return value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secret) and self._name == other._name

    def __hash__(self) -> int:
        return hash((Secret, self._name))

    def __reduce__(self) -> tuple[Any, ...]:
        return Secret, (self._name,)

    def __repr__(self) -> str:
        return f"Secret({self._name!r})"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_plain_validator_function(
            lambda value: value if isinstance(value, cls) else named(value),
            json_schema_input_schema=core_schema.str_schema(),
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda secret: secret.name, when_used="json", return_schema=core_schema.str_schema()
            ),
        )


def named(text: Any) -> Secret:
    """The secret that data names, if whoever gave the data may choose it."""
    if isinstance(text, str) and NAME.fullmatch(text):
        check_secret(text)
    return Secret(text)


@contextmanager
def apart() -> Iterator[set[str]]:
    """The secrets that are named here go to this set, and the process does not mask them.

    It is for a flow that may never run, in which `secrets.USER` may be half of a name.
    """
    before = _noted.set(found := set[str]())
    try:
        yield found
    finally:
        _noted.reset(before)


def supply(values: Mapping[str, str]) -> None:
    """Values for this process, where the environment has none: those found in an import."""
    learn(values.values())
    _supplied.update(values)


def learn(values: Iterable[str]) -> None:
    """Mask these values from now on, in the whole process."""
    for value in values:
        if isinstance(value, str):
            masking.add_masked(value)
    if masking.masked:
        _guard_logs()


def learn_environment() -> None:
    """A library may read a secret from the environment by itself, and then fail with it."""
    if names:
        learn(os.environ.get(name, "") for name in names.copy())


def mask(value: Any) -> Any:
    """Text, bytes, containers or records, without known secrets. What holds one is copied."""
    return _mask(value, ()) if masking.masked else value


def _mask(value: Any, above: tuple[int, ...]) -> Any:
    if isinstance(value, str):
        return mask_text(value)
    if isinstance(value, bytes | bytearray):
        hidden = mask_bytes(data := bytes(value))
        return value if hidden is data else type(value)(hidden)
    if id(value) in above:  # it contains itself, which is for the codec to refuse
        return value
    above += (id(value),)
    if type(value) is ReadOnlyRecord:
        value = behind(value)
    if (fields := fields_in(value)) is not None:
        made: Any = {name: _mask(each, above) for name, each in fields.items()}
        shape = shape_of(type(value))
        return (
            shape.build(made) if shape and not _unchanged(fields.values(), made.values()) else value
        )
    if isinstance(value, dict):
        keys, values = ([_mask(each, above) for each in side] for side in (value, value.values()))
        if _unchanged(value, keys) and _unchanged(value.values(), values):
            return value
        made = copy(value)
        made.clear()
        made.update(dict(zip(keys, values, strict=True)))
        return made
    if isinstance(value, list | tuple | set | frozenset | deque):
        items = [_mask(each, above) for each in value]
        if _unchanged(value, items):
            return value
        if isinstance(value, deque):
            return deque(items, value.maxlen)
        return getattr(value, "_make", type(value))(items)
    return value


def _unchanged(old: Iterable[Any], new: Iterable[Any]) -> bool:
    return all(a is b for a, b in zip(old, new, strict=True))


@cache
def _guard_logs() -> None:
    """A filter sees only its own logger's records, and a record factory does not see `extra`."""
    make = logging.Logger.makeRecord

    @wraps(make)
    def make_masked(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        _mask_record(record)
        return record

    logging.Logger.makeRecord = make_masked  # type: ignore[method-assign]


_OWN = vars(logging.makeLogRecord({})).keys() - {"msg", "args", "stack_info"}


def _mask_record(record: logging.LogRecord) -> None:
    """Logging never raises for what it is given, so neither does this."""
    fields = vars(record)
    message = None
    with suppress(Exception):
        message = mask_text(record.getMessage())
    for name in fields.keys() - _OWN:
        with suppress(Exception):
            fields[name] = mask(fields[name])
            if name != "args" and (hidden := mask_text(shown := str(fields[name]))) is not shown:
                fields[name] = hidden
    # Some formatters need the arguments, so they go only if masking them was not enough.
    if message is not None and message != _message(record):
        record.msg, record.args = message, ()
    with suppress(Exception):
        if record.exc_info:
            shown = "".join(traceback.format_exception(*record.exc_info))
            if (hidden := mask_text(shown)) is not shown:
                record.exc_info, record.exc_text = None, hidden.rstrip("\n")


def _message(record: logging.LogRecord) -> str | None:
    try:
        return record.getMessage()
    except Exception:
        return None
