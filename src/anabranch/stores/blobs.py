"""Content that is stored once, by hash, for as long as a run or an entry holds it."""

import sqlite3
from collections.abc import Iterable

from anabranch.state.blob import Blob


def write_blobs(db: sqlite3.Connection, holder: int, blobs: Iterable[Blob]) -> None:
    for sha256, blob in {blob.sha256: blob for blob in blobs}.items():
        db.execute("INSERT OR IGNORE INTO holds VALUES (?, ?)", (holder, sha256))
        if not db.execute("SELECT 1 FROM blobs WHERE sha256 = ?", (sha256,)).fetchone():
            parts = ((sha256, part, content) for part, content in enumerate(blob.chunks()))
            db.executemany("INSERT INTO blobs VALUES (?, ?, ?)", parts)
