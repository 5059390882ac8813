"""The key-value store's side of a transaction: checking what a step read, and writing."""

import sqlite3
from collections.abc import Callable

from anabranch.contracts.store import Transaction
from anabranch.model.errors import ValueRefused
from anabranch.state.changes import ABSENT, added
from anabranch.state.wire import Packer, Wire
from anabranch.stores.blobs import write_blobs

VALUE = "SELECT value FROM entries WHERE namespace = ? AND key = ?"
KEYS = "SELECT key FROM entries WHERE namespace = ? ORDER BY key"
_SET = (
    "INSERT INTO entries (namespace, key, value) VALUES (?1, ?2, ?3)"
    " ON CONFLICT (namespace, key) DO UPDATE SET value = ?3 RETURNING number"
)
_DELETE = "DELETE FROM entries WHERE namespace = ? AND key = ? RETURNING number"


def apply(
    db: sqlite3.Connection, transaction: Transaction, unpack: Callable[[bytes], Wire]
) -> str | ValueRefused | None:
    """Write all of it, or else return what stands in the way: a stale read's name, or a refusal."""

    def version(name: tuple[str, str]) -> bytes | None:
        row = db.execute(VALUE, name).fetchone()
        return row[0] if row else None

    for name, seen in transaction.read.items():
        if version(name) != seen:
            return "/".join(name)
    for namespace, keys in transaction.listed.items():
        if [key for (key,) in db.execute(KEYS, (namespace,))] != keys:
            return namespace
    writes = dict(transaction.writes)
    for name, amount in transaction.additions.items():
        stored = version(name)
        try:
            writes[name] = added(ABSENT if stored is None else unpack(stored), amount)
        except ValueRefused as refusal:
            return refusal.under(name[1]).under(name[0])
    packer = Packer()
    for name, wire in writes.items():
        change = (_DELETE, name) if wire is ABSENT else (_SET, (*name, packer.pack(wire)))
        for (number,) in db.execute(*change).fetchall():
            blobs = packer.take()
            db.execute("DELETE FROM holds WHERE holder = ?", (-number,))
            write_blobs(db, -number, blobs)
    return None
