"""Where a store is: a file, this process's memory, or a server."""

import os
import re
import sqlite3
import weakref
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from anabranch.model.errors import StoreError
from anabranch.stores.sql import Connection

PATIENCE = 60
"""Seconds to wait for another process's write to end, or for a server to come back."""
BAD_URL = (
    "The store's URL is not one that PostgreSQL takes. Write it as "
    "postgresql://user:password@host:5432/database, with @ / ? & % in a password escaped: "
    "%40 %2F %3F %26 %25."
)
_SCHEMA = "anabranch"
_HOST = r"(?:\[[^]@/?]*\]|[^][@/?:,]*)(?::\d*)?"
_URL = (
    r"(?P<scheme>postgres(?:ql)?://)(?:(?P<user>[^@/:?]*)(?::(?:(?!\?[^@]*=)[^@/])*)?@|(?![^/]*@))"
    rf"(?P<address>{_HOST}(?:,{_HOST})*(?:/[^@?]*)?)(?:\?(?P<query>.*))?"
)
"""Stricter than libpq, which takes the rest of a password with @ or / in it for the address."""
_SHOWN = {"host", "hostaddr", "port", "dbname", "user", "service", "schema"}
_SHOWN |= {"sslmode", "sslrootcert", "sslcert", "sslkey"}
_FOR_A_SERVER = r"(?i)postgres(ql)?:|(host|hostaddr|port|dbname|user|password) *=.* \w+ *="
"""Also a URL that has been through Path, and libpq's other notation: a file's name is no secret."""


class Memory:
    """A store for tests. Engines may share it, and it lasts as long as this object does."""

    def __init__(self) -> None:
        self.uri = f"file:/anabranch-{os.urandom(8).hex()}?vfs=memdb"
        weakref.finalize(self, connect_to_file(self).close)

    def __str__(self) -> str:
        return "in memory"


@dataclass(frozen=True)
class Server:
    """A PostgreSQL database, and the schema in it that holds the store."""

    url: str = field(repr=False)
    schema: str
    name: str
    """The URL with no password: enough to reach the store, given $PGPASSWORD."""

    def __str__(self) -> str:
        return self.name


Location = Path | Memory | Server


def locate(where: str | os.PathLike[str]) -> Path | Server:
    """What a path, a folder, or a `sqlite:///` or `postgresql://` URL names."""
    text = os.fspath(where).removeprefix("sqlite:///")
    if re.match(_FOR_A_SERVER, text.strip()):
        return _server(text.strip())
    if "://" in text or text in ("", ":memory:"):
        raise StoreError(
            f"{text.partition('://')[0]!r} is no kind of store that Anabranch has. Give the path "
            "of a SQLite file, a postgresql:// URL or, in Python, None to keep no journal."
        )
    path = Path(text).expanduser().absolute()
    return path / "runs.db" if path.is_dir() or text.endswith(("/", os.sep)) else path


def _server(url: str) -> Server:
    """`schema` is our own parameter. The rest is for libpq, just as it was written."""
    if (parts := re.fullmatch(_URL, url)) is None:
        raise StoreError(BAD_URL)
    schema, theirs, shown = _SCHEMA, [], []
    for each in filter(None, (parts["query"] or "").split("&")):
        key, is_pair, value = map(unquote, each.partition("="))
        if not is_pair or ("@" in each and key not in ("user", "password", "application_name")):
            raise StoreError(BAD_URL)
        if key == "schema":
            schema = value
        else:
            theirs.append(each)
        shown += [each] * (key in _SHOWN)
    if not re.fullmatch("[a-z_][a-z0-9_]{0,62}", schema):
        raise StoreError("The store's schema= takes up to 63 small letters, digits and _.")
    name = parts["scheme"] + f"{parts['user']}@" * bool(parts["user"]) + parts["address"]
    url, name = f"{url[: parts.end('address')]}?{'&'.join(theirs)}", f"{name}?{'&'.join(shown)}"
    return Server(url.removesuffix("?"), schema, name.removesuffix("?"))


def connect(where: Location) -> Connection:
    if not isinstance(where, Server):
        return connect_to_file(where)
    from anabranch.stores.postgres.connection import PostgresConnection

    return PostgresConnection(where)


def connect_to_file(where: Path | Memory, *, create: bool = False) -> sqlite3.Connection:
    mode = "rwc" if create else "rw"
    uri = where.uri if isinstance(where, Memory) else f"{where.as_uri()}?mode={mode}"
    return sqlite3.connect(
        uri, timeout=PATIENCE, isolation_level=None, check_same_thread=False, uri=True
    )
