"""What data from a stranger may name. Text that becomes a Secret or a Path chooses what is read."""

import os
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Set
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

from anabranch.model.errors import ValueRefused
from anabranch.state.records import fields_in, is_model


class Forbidden(ValueRefused):
    """A value would fit its type, but names what its sender may not."""


class Allowed(NamedTuple):
    secrets: Collection[str] = ()
    folders: Collection[str] = ()
    in_run: bool = False
    """Nodes guard their own paths."""


allowed: ContextVar[Allowed | None] = ContextVar("anabranch.allowed", default=None)
"""None where all data is trusted: in what a program gives to its engine."""
IN_RUN = Allowed(in_run=True)
"""Nobody knows any more where a run's text came from, so none of it names a secret."""


@contextmanager
def keeping_to(rules: Allowed) -> Iterator[None]:
    """For code with no `await` in it: a task that is started here would inherit the rules."""
    previous = allowed.set(rules)
    try:
        yield
    finally:
        allowed.reset(previous)


def check_secret(name: str) -> None:
    if (rules := allowed.get()) is None or name in rules.secrets:
        return
    if rules.in_run:
        raise Forbidden(
            "text from a run's data may not choose a secret. Declare the field as a Secret, or "
            'write Secret("NAME") or {{ secrets.NAME }}.'
        )
    raise Forbidden(
        "data that comes over HTTP may not choose a secret. Give the field a default, or "
        "allow this name with --allow-secret."
    )


def spelt_in(written: Any) -> Iterator[str]:
    if isinstance(written, str):
        yield written
    for _, each in _inside(written):
        yield from spelt_in(each)


def check_paths(value: Any) -> None:
    """Look through a value that was made from such data."""
    if (rules := allowed.get()) is not None and not rules.in_run:
        _check_paths(value, rules)


def _check_paths(value: Any, rules: Allowed) -> None:
    if isinstance(value, os.PathLike) and not _is_allowed(os.fspath(value), rules):
        raise Forbidden(
            "data that comes over HTTP may not choose a file on the server. Send the file as a "
            "Blob, or allow its folder with --allow-folder."
        )
    for key, each in _inside(value):
        try:
            _check_paths(key, rules)
            _check_paths(each, rules)
        except Forbidden as refusal:
            raise refusal.under(key) from None


def _inside(value: Any) -> Collection[tuple[Any, Any]]:
    if is_model(type(value)):  # its defaults are the flow's own
        return [(name, getattr(value, name)) for name in value.model_fields_set]
    if isinstance(fields := fields_in(value) or value, Mapping):
        return fields.items()
    return list(enumerate(value)) if isinstance(value, list | tuple | Set | deque) else ()


def _is_allowed(path: str, rules: Allowed) -> bool:
    try:
        # A node may expand the tilde, and would then be somewhere else.
        real = None if path.startswith("~") else Path(os.path.realpath(path))
    except ValueError:
        return False
    return any(real and real.is_relative_to(os.path.realpath(each)) for each in rules.folders)
