"""Who owns a run, and whether they are still there."""

import os
import platform
import threading
import time
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from anabranch.runtime.threads import IN_BROWSER
from anabranch.stores.location import Location, connect
from anabranch.stores.presence import Presence
from anabranch.stores.sql import ERRORS, NOW, Connection

LEASE = 1e9 if IN_BROWSER else 30.0
"""Seconds after which a silent owner counts as dead, even if its process is still there.

A browser has no thread to renew it, and no other process to take a run over.
"""

_open: set[str] = set()
"""This process's owners. One that closed on a full disk could not strike itself out."""

_ENROL = (
    f"INSERT INTO owners VALUES (?, ?, ?, {NOW} + ?)"
    " ON CONFLICT (id) DO UPDATE SET lease = excluded.lease"
)
_RENEW = f"UPDATE owners SET lease = {NOW} + ? WHERE id = ?"


class Owner:
    """One open store, as the owner of runs."""

    def __init__(self, path: Location) -> None:
        self.id = os.urandom(6).hex()
        self._path = path
        self._closed = threading.Event()
        self._renewer: threading.Thread | None = None
        self._renewed = 0.0

    def enrol(self, db: Connection) -> None:
        """Call in each transaction that takes a run."""
        if time.time() > self._renewed + LEASE / 2:
            db.execute(_ENROL, (self.id, _machine(), os.getpid(), LEASE))
            self._renewed = time.time()
        if self._renewer is None:
            _open.add(self.id)
            self._presence = Presence(self._path)
            # Its own thread, so that a node which blocks the event loop does not cost the lease.
            self._renewer = threading.Thread(target=self._keep, name="anabranch", daemon=True)
            if not IN_BROWSER:
                self._renewer.start()

    def doubt(self) -> None:
        """A transaction was rolled back, and our row may have gone with it."""
        self._renewed = 0.0

    def _keep(self) -> None:
        pause = LEASE / 3
        while not self._closed.wait(pause):
            pause = LEASE / 30  # a server that comes back must hear from us before others look
            with suppress(*ERRORS):
                self._presence.check()  # a file that has taken the store's place is not ours
                with closing(connect(self._path)) as db:
                    found = db.execute(_RENEW, (LEASE, self.id)).rowcount
                self._renewed, pause = time.time() if found else 0.0, LEASE / 3

    def retire(self) -> bool:
        """True if it ever owned a run."""
        self._closed.set()
        _open.discard(self.id)
        return self._renewer is not None

    def leave(self, db: Connection) -> None:
        db.execute(f"DELETE FROM owners WHERE id = ? OR lease < {NOW} - 86400", (self.id,))


def is_alive(db: Connection, owner: str) -> bool:
    query = f"SELECT machine, pid FROM owners WHERE id = ? AND lease > {NOW}"
    if (row := db.execute(query, (owner,)).fetchone()) is None:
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
    """Where a process id means the same process.

    Containers can share a host name, and so can machines that were made from one image.
    """
    if IN_BROWSER:  # each start of Python has the same id, and only one has the store
        return "browser"
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text("utf-8").strip()
        return f"{platform.node()} {boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        import uuid

        return f"{platform.node()} {uuid.getnode()}"
