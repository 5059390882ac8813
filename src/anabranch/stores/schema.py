"""The SQLite file: its tables, and opening it."""

import sqlite3
import time
from pathlib import Path

from anabranch.model.errors import StoreError
from anabranch.stores.location import PATIENCE, Location, connect

FORMAT = 3
OLDEST = 2
"""The formats from this one on differ only in the kinds of record that they may hold."""
APPLICATION_ID = int.from_bytes(b"AnBr")
SPAN = 1 << 32
"""A journal row's place is its run's number times this, plus the index of its first record."""

_TABLES = """
CREATE TABLE flows (
    digest TEXT PRIMARY KEY, name TEXT NOT NULL, model BLOB NOT NULL, origin TEXT NOT NULL,
    cleans_up INTEGER NOT NULL
);
CREATE TABLE runs (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, flow TEXT NOT NULL,
    digest TEXT NOT NULL, status TEXT NOT NULL, attempt INTEGER NOT NULL, outcome TEXT, error BLOB,
    created REAL NOT NULL, updated REAL NOT NULL, wake REAL, owner TEXT,
    cancelled INTEGER NOT NULL DEFAULT 0,
    mail INTEGER NOT NULL DEFAULT 0  -- the inbox holds something that the owner has not seen
);
CREATE INDEX runs_due ON runs (wake) WHERE wake IS NOT NULL;
CREATE INDEX runs_mail ON runs (owner) WHERE mail;
-- One row holds the records of one run in one commit. Its key is what refuses a former
-- owner's writes: whoever takes a run over fills the place that the old owner would use next.
-- It is a rowid, since any other key would give each row of over 1 KB a page of its own.
CREATE TABLE journal (place INTEGER PRIMARY KEY, count INTEGER NOT NULL, records BLOB NOT NULL);
CREATE TABLE snapshots (run INTEGER PRIMARY KEY, length INTEGER NOT NULL, tree BLOB NOT NULL);
CREATE TABLE entries (
    number INTEGER PRIMARY KEY, namespace TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL,
    UNIQUE (namespace, key)
);
CREATE TABLE waits (
    run INTEGER NOT NULL, id TEXT NOT NULL, name TEXT NOT NULL, flow TEXT, key TEXT, ask BLOB,
    expires REAL, shielded INTEGER, answer BLOB,
    state TEXT NOT NULL,  -- early, open, answered, used or closed
    UNIQUE (run, id)
);
CREATE INDEX waits_key ON waits (key) WHERE state = 'open' AND key IS NOT NULL;
CREATE INDEX waits_answered ON waits (run) WHERE state = 'answered';
CREATE TABLE blobs (sha256 TEXT, part INTEGER, content BLOB NOT NULL, PRIMARY KEY (sha256, part));
-- A holder is the number of a run, or that of an entry made negative.
CREATE TABLE holds (holder INTEGER, sha256 TEXT, PRIMARY KEY (holder, sha256)) WITHOUT ROWID;
CREATE INDEX holds_content ON holds (sha256);
CREATE TABLE owners (
    id TEXT PRIMARY KEY, machine TEXT NOT NULL, pid INTEGER NOT NULL, lease REAL NOT NULL
) WITHOUT ROWID
"""

ANSWERABLE = (
    "state = 'open' AND status IN ('running', 'parked') AND (shielded OR NOT cancelled)"
    " AND (expires IS NULL OR expires > ?)"
)
"""Whether a wait, joined with its run, takes an answer at a given time."""


def open_for_writing(path: Location) -> sqlite3.Connection:
    """Make the store if the file is new or empty. Any other file that is not ours is left alone."""
    db = None
    try:
        if isinstance(path, Path):
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_file() and path.stat().st_size == 1:  # SQLite would take it for empty
                raise _not_ours(path)
        db = connect(path, create=True)
        new = _is_new(db, path)
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA fullfsync = ON")  # on macOS a plain fsync leaves data in the drive
        _use_wal(db)
        if new:
            db.execute("BEGIN IMMEDIATE")
            if _is_new(db, path):  # another process may have got there first
                for statement in _TABLES.split(";"):
                    db.execute(statement)
                db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                db.execute(f"PRAGMA user_version = {FORMAT}")
            db.execute("COMMIT")
        elif db.execute("PRAGMA user_version").fetchone()[0] < FORMAT:
            db.execute(f"PRAGMA user_version = {FORMAT}")
    except (sqlite3.Error, OSError, StoreError) as error:
        if db is not None:
            db.close()
        if isinstance(error, StoreError):
            raise
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
            raise _not_ours(path) from None
        raise StoreError(f"Cannot open the store {path}: {error}.") from None
    return db


def _is_new(db: sqlite3.Connection, path: Location) -> bool:
    application, version, tables = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or version or tables):
        return True
    if application != APPLICATION_ID:
        raise _not_ours(path)
    if version > FORMAT:
        raise StoreError(
            f"The store {path} has format {version}, and this version of Anabranch reads up to "
            f"{FORMAT}. Upgrade Anabranch. The store was left as it is."
        )
    if version < OLDEST:
        raise StoreError(
            f"The store {path} has format {version}, which no release of Anabranch has had. "
            "Delete it, or name another file."
        )
    return False


def _not_ours(path: Location) -> StoreError:
    return StoreError(
        f"{path} is not an Anabranch store, and was left as it is. Name another file."
    )


def _use_wal(db: sqlite3.Connection) -> None:
    # This pragma upgrades a read lock, so SQLite reports "busy" at once rather than wait.
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if not is_busy(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return


def is_busy(error: BaseException) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
