"""Who owns a run, and whether they are still there."""

import os
import platform
import sqlite3
import threading
import time
from contextlib import closing, suppress
from functools import cache

from anabranch.stores.location import Location, Presence, connect

LEASE = 30.0
"""Seconds after which a silent owner counts as dead, even if its process is still there."""

_open: set[str] = set()
"""This process's owners. One that closed on a full disk could not strike itself out."""


class Owner:
    """One open store, as the owner of runs."""

    def __init__(self, path: Location) -> None:
        self.id = os.urandom(6).hex()
        self._path = path
        self._closed = threading.Event()
        self._renewer: threading.Thread | None = None
        self._renewed = 0.0

    def enrol(self, db: sqlite3.Connection) -> None:
        """Call in each transaction that takes a run."""
        if time.time() > self._renewed + LEASE / 2:
            now = time.time()
            row = (self.id, _machine(), os.getpid(), now + LEASE)
            db.execute("INSERT OR REPLACE INTO owners VALUES (?, ?, ?, ?)", row)
            self._renewed = now
        if self._renewer is None:
            _open.add(self.id)
            self._presence = Presence(self._path)
            # Its own thread, so that a node which blocks the event loop does not cost the lease.
            self._renewer = threading.Thread(target=self._keep, name="anabranch", daemon=True)
            self._renewer.start()

    def doubt(self) -> None:
        """A transaction was rolled back, and our row may have gone with it."""
        self._renewed = 0.0

    def _keep(self) -> None:
        while not self._closed.wait(LEASE / 3):
            with suppress(sqlite3.Error):
                self._presence.check()  # a file that has taken the store's place is not ours
                with closing(connect(self._path)) as db:
                    self._renew(db)

    def _renew(self, db: sqlite3.Connection) -> None:
        db.execute("BEGIN IMMEDIATE")
        now = time.time()  # only now, since the wait for the lock can outlast a lease
        query = "UPDATE owners SET lease = ? WHERE id = ?"
        found = db.execute(query, (now + LEASE, self.id)).rowcount
        db.execute("COMMIT")
        self._renewed = now if found else 0.0

    def retire(self) -> bool:
        """True if it ever owned a run."""
        self._closed.set()
        _open.discard(self.id)
        return self._renewer is not None

    def leave(self, db: sqlite3.Connection) -> None:
        db.execute("DELETE FROM owners WHERE id = ?", (self.id,))


def is_alive(db: sqlite3.Connection, owner: str) -> bool:
    row = db.execute("SELECT machine, pid, lease FROM owners WHERE id = ?", (owner,)).fetchone()
    if row is None or row[2] < time.time():
        return False
    if row[0] != _machine():
        return True
    if row[1] == os.getpid():
        return owner in _open
    import psutil

    try:
        return bool(psutil.Process(row[1]).status() != psutil.STATUS_ZOMBIE)
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)


@cache
def _machine() -> str:
    """Where a process id means the same process. Containers can share a host name, but not that."""
    try:
        return f"{platform.node()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return platform.node()
