"""The snapshot file's life: creating it, sharing it, and what to do when it is unusable."""

import fcntl
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from cardgate.discovery.limits import SNAPSHOT_PATIENCE

VERSION = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE snapshots (
    id INTEGER PRIMARY KEY,
    url TEXT NOT NULL,
    domain TEXT NOT NULL,
    size INTEGER NOT NULL,
    digest TEXT NOT NULL,
    name TEXT NOT NULL,
    trust TEXT NOT NULL,
    key_thumbprint TEXT,
    signer TEXT,         -- the last key that verified; empty if unsigned, null if not known
    verified_at REAL,    -- when a card at this URL last verified
    first_seen REAL NOT NULL,
    last_seen REAL NOT NULL,
    findings TEXT NOT NULL,
    interfaces TEXT NOT NULL,
    raw BLOB NOT NULL
);
CREATE INDEX snapshots_by_url ON snapshots (url, id);
CREATE INDEX snapshots_by_domain ON snapshots (domain, size);
PRAGMA user_version = {VERSION};
COMMIT;
"""
_COLUMNS = (
    "SELECT id, url, domain, size, digest, name, trust, key_thumbprint, signer, verified_at, "
    "first_seen, last_seen, findings, interfaces, raw FROM snapshots LIMIT 0"
)


class SnapshotError(Exception):
    """The store cannot be read."""


class Damaged(sqlite3.DatabaseError):
    """SQLite can open the file, but it does not hold what it should."""


class _Newer(Exception):
    def __str__(self) -> str:
        return f"it is from a newer release (format {self.args[0]}; this one knows {VERSION})"


def _is_damage(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return isinstance(error, Damaged) or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _is_blank(db: sqlite3.Connection) -> bool:
    """Whether the store is yet to be made. Raises if it is not one that this release can use."""
    version, tables = db.execute(
        "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
    ).fetchone()
    if version > VERSION:
        raise _Newer(version)
    if version == tables == 0:
        return True
    try:
        db.execute(_COLUMNS)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
            raise
        raise Damaged("it is some other database") from None
    return False


def read[T](path: Path, query: Callable[[sqlite3.Connection], list[T]]) -> list[T]:
    """Raises SnapshotError."""
    try:
        if not path.exists():
            return []
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as db:
            return [] if _is_blank(db) else query(db)
    except (sqlite3.Error, OSError, _Newer) as error:
        raise SnapshotError(f"cannot read the snapshots in {path}: {error}") from None


class Store:
    """For one thread at a time. It never raises: a snapshot is a record, not a condition."""

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self._path, self._warn = path, warn
        self._db: sqlite3.Connection | None = None
        self._inode: int | None = None
        self._trouble = ""

    def run[T](self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        """None if the store cannot be used now."""
        for _ in range(2):  # Once more after a damaged file has been set aside.
            try:
                try:
                    return work(self._connection())
                except sqlite3.Error as error:
                    if not _is_damage(error):
                        raise
                    self._set_aside(error)
            except (sqlite3.Error, OSError, _Newer) as error:
                self._complain(error)
                break
        return None

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def _complain(self, error: Exception) -> None:
        if str(error) != self._trouble:
            self._trouble = str(error)
            self._warn(
                f"Cannot write snapshots to {self._path}: {error}. The file is left as it is. "
                "Cards are still checked, but changes to them may go unreported."
            )

    def _connection(self) -> sqlite3.Connection:
        if self._db and self._inode == self._inode_now():
            return self._db
        self.close()  # Another process has set the file aside, or a person has removed it.
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._alone():
            db = sqlite3.connect(
                self._path, timeout=SNAPSHOT_PATIENCE, isolation_level=None, check_same_thread=False
            )
            self._inode = self._inode_now()
            try:
                _prepare(db)
            except BaseException:
                db.close()
                raise
        self._db = db
        return db

    def _set_aside(self, error: Exception) -> None:
        if self._db:
            self._db.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, True)
        with self._alone():
            if self._inode == self._inode_now():
                stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
                aside = f"{self._path}.damaged-{stamp}-{os.urandom(3).hex()}"
                for suffix in ("-shm", "-wal", ""):
                    if (part := Path(f"{self._path}{suffix}")).exists():
                        part.rename(aside + suffix)
                self._warn(
                    f"The snapshot store {self._path} is damaged ({error}). It was set aside as "
                    f"{aside} and a new one begun, so changes from earlier cards go unreported."
                )
            self.close()

    def _inode_now(self) -> int | None:
        try:
            return self._path.stat().st_ino
        except FileNotFoundError:
            return None

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Keeps workers from creating or moving the file at the same time."""
        folder = os.open(self._path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)


def _prepare(db: sqlite3.Connection) -> None:
    # Until the file is known to be ours and sound, not even closing it may write to it.
    db.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, True)
    blank = _is_blank(db)
    if db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
        raise Damaged("it fails SQLite's integrity check")
    db.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, False)
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("PRAGMA synchronous = NORMAL")
    db.execute("PRAGMA journal_size_limit = 8388608")
    if blank:
        db.executescript(_SCHEMA)
