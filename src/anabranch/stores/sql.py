"""The SQL that the stores share: SQLite's, as far as PostgreSQL has it too or can respell it."""

import sqlite3
from collections.abc import Collection, Iterable
from typing import Any, Protocol

NOW = "((julianday('now') - 2440587.5) * 86400)"
"""The database's own time, on which all machines agree."""

_COLLISIONS = (
    sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY,
    sqlite3.SQLITE_CONSTRAINT_UNIQUE,
    sqlite3.SQLITE_CONSTRAINT_NOTNULL,
)


class Connection(Protocol):
    def execute(self, query: str, values: Any = (), /) -> Any:
        """Returns a cursor."""

    def executemany(self, query: str, rows: Iterable[Any], /) -> object: ...

    def rollback(self) -> None: ...

    def close(self) -> None: ...


class ServerError(Exception):
    """What a database server has refused. psycopg is an extra, so its classes cannot be named."""


class Collision(ServerError):
    """An id or a place is taken."""


class Outage(ServerError):
    """The whole transaction has failed, and no one statement is to blame."""


class Lost(Outage):
    """The server cannot be reached. It may come back."""


class InDoubt(Outage):
    """The server went away, or a signal came, during a commit, which may or may not stand."""


ERRORS = (sqlite3.Error, ServerError)
OUTAGES = (sqlite3.OperationalError, Outage)


def is_collision(error: Exception) -> bool:
    return isinstance(error, Collision) or getattr(error, "sqlite_errorcode", None) in _COLLISIONS


def marks(values: Collection[object]) -> str:
    """Placeholders for a list. PostgreSQL allows no empty one."""
    return ", ".join("?" * len(values)) or "NULL"
