"""The journal in a file, for the workers of one machine."""

import asyncio
import sqlite3
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..errors import Transient
from . import schema
from .database import Rows, Transaction

type Write[T] = Callable[[sqlite3.Connection], T]
QUICK_TO_REBUILD = 64 << 20
_SHRINKABLE = "PRAGMA auto_vacuum = INCREMENTAL"


class SQLite:
    """One connection, which lives in a thread of its own."""

    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        self._thread = ThreadPoolExecutor(1, "threadgoal-journal")
        self._connection: sqlite3.Connection | None = None
        self._waiting = deque[tuple[Write[Any], asyncio.Future[Any]]]()
        self._untidy = False

    async def execute(self, sql: str, values: Sequence[Any]) -> Rows:
        return await self._in_thread(lambda connection: connection.execute(sql, values).fetchall())

    async def erase(self, sql: str, values: Sequence[Any]) -> None:
        def delete(connection: sqlite3.Connection) -> None:
            self._untidy |= connection.execute(sql, values).rowcount > 0

        await self._in_thread(delete)
        await self._in_thread(self._tidy)  # a step of its own, which several deletes can share

    def _tidy(self, connection: sqlite3.Connection) -> None:
        if self._untidy:
            with suppress(sqlite3.OperationalError):  # a full disk must not prevent a delete
                _shrink(connection)
                self._untidy = False
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # or the text would stay in the log

    async def insert(self, sql: str, values: Sequence[Any]) -> bool:
        return await self._in_next_commit(partial(_insert, sql, values))

    async def transact[T](self, transaction: Transaction[T]) -> T | None:
        return await self._in_next_commit(partial(_transact, transaction))

    async def _in_next_commit[T](self, write: Write[T]) -> T:
        loop = asyncio.get_running_loop()
        landed: asyncio.Future[T] = loop.create_future()
        self._waiting.append((write, landed))
        self._thread.submit(self._commit_waiting, loop)
        return await landed

    def _commit_waiting(self, loop: asyncio.AbstractEventLoop) -> None:
        """What arrives during one commit shares the next, so goals do not queue for the disk."""
        if not (batch := [self._waiting.popleft() for _ in range(len(self._waiting))]):
            return
        writes, futures = zip(*batch, strict=True)
        try:
            results = self._run(partial(_commit, writes))
        except Exception as error:
            results = [error] * len(batch)
        loop.call_soon_threadsafe(_resolve, futures, results)

    async def _in_thread[T](self, work: Callable[[sqlite3.Connection], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._run, work)

    def _run[T](self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            self._connection = self._connection or self._connect()
            return work(self._connection)
        except sqlite3.OperationalError as error:
            raise Transient(f"The journal at {self.name} failed: {error}") from error

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The switch to WAL does not wait for another process, as other statements do.
        with FileLock(f"{self._path}.lock", mode=0o600):
            if not self._path.exists():  # closing an open database file would drop its locks
                self._path.touch(mode=0o600)
            connection = sqlite3.connect(self._path, timeout=30, isolation_level=None)
            if not self._path.stat().st_size:  # otherwise this would be a write
                connection.execute(_SHRINKABLE)
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA secure_delete = ON")
            connection.executescript(schema.ALL)
        return connection

    async def close(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._close)

    def _close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None


def _shrink(connection: sqlite3.Connection) -> None:
    """Give the space of deleted rows back to the disk.

    Rebuilding the file also clears the stray copies that SQLite can leave when it moves a row. As
    that holds up every writer, a large file only gives back its empty pages, once it is able to.
    """
    size, shrinkable = connection.execute(
        "SELECT (page_count - freelist_count) * page_size, auto_vacuum "
        "FROM pragma_page_count, pragma_freelist_count, pragma_page_size, pragma_auto_vacuum"
    ).fetchone()
    rebuild = size <= QUICK_TO_REBUILD or not shrinkable
    connection.executescript(f"{_SHRINKABLE}; VACUUM" if rebuild else "PRAGMA incremental_vacuum")


def _resolve(futures: Sequence[asyncio.Future[Any]], results: Sequence[Any]) -> None:
    for future, result in zip(futures, results, strict=True):
        if not future.done():
            (future.set_exception if isinstance(result, Exception) else future.set_result)(result)


def _commit(writes: Sequence[Write[Any]], connection: sqlite3.Connection) -> list[Any]:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        return [write(connection) for write in writes]


def _insert(sql: str, values: Sequence[Any], connection: sqlite3.Connection) -> bool:
    try:
        return connection.execute(sql, values).rowcount > 0
    except sqlite3.IntegrityError:  # this undoes the one statement only
        return False


def _transact[T](transaction: Transaction[T], connection: sqlite3.Connection) -> T | None:
    connection.execute("SAVEPOINT one")
    try:
        sql, values = next(transaction)
        while True:
            # SQLite has no row locks, and needs none, as the commit has the whole file.
            cursor = connection.execute(sql.removesuffix(" FOR UPDATE"), values)
            rows = cursor.fetchall() if cursor.description else [()] * cursor.rowcount
            sql, values = transaction.send(rows)
    except StopIteration as finished:
        result: T = finished.value
        return result
    except sqlite3.IntegrityError:
        connection.execute("ROLLBACK TO one")
        return None
