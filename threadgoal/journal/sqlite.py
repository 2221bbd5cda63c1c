"""The journal in a file, for the workers of one machine."""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from ..errors import Transient
from . import schema
from .database import Rows, Transaction

T = TypeVar("T")
Write = Callable[[sqlite3.Connection], T]


class SQLite:
    """One connection, which lives in a thread of its own."""

    def __init__(self, path: Path) -> None:
        self.name, self._path, self.has_ledger = str(path), path, True
        self._thread = ThreadPoolExecutor(1, "threadgoal-journal")
        self._connection: sqlite3.Connection | None = None
        self._waiting: list[tuple[Write[Any], asyncio.Future[Any]]] = []
        self._writer: asyncio.Task[None] | None = None

    async def execute(self, sql: str, values: Sequence[Any]) -> Rows:
        def run(connection: sqlite3.Connection) -> Rows:
            rows = connection.execute(sql, values).fetchall()
            if sql.startswith("DELETE"):  # or the erased text would live on in the log
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            return rows

        return await self._in_thread(run)

    async def insert(self, sql: str, values: Sequence[Any]) -> bool:
        return await self._in_next_commit(partial(_insert, sql, values))

    async def transact(self, transaction: Transaction[T]) -> T | None:
        return await self._in_next_commit(partial(_transact, transaction))

    async def find_ledger(self, *, create: bool = False) -> bool:
        return True  # the tables are made when the file is opened

    async def _in_next_commit(self, write: Write[T]) -> T:
        landed: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((write, landed))
        if not self._writer or self._writer.done():
            self._writer = asyncio.create_task(self._write())
        return await landed

    async def _write(self) -> None:
        """What arrives during one commit shares the next, so goals do not queue for the disk."""
        while batch := self._waiting:
            self._waiting = []
            try:
                results = await self._in_thread(partial(_commit, [write for write, _ in batch]))
            except Exception as error:
                for landed in (landed for _, landed in batch if not landed.done()):
                    landed.set_exception(error)
            else:
                for (_, landed), result in zip(batch, results, strict=True):
                    if not landed.done():
                        landed.set_result(result)

    async def _in_thread(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def run() -> T:
            self._connection = self._connection or self._connect()
            return work(self._connection)

        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, run)
        except sqlite3.OperationalError as error:
            raise Transient(f"The journal at {self.name} failed: {error}") from error

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The switch to WAL does not wait for another process, as other statements do.
        with FileLock(f"{self._path}.lock", mode=0o600):
            if not self._path.exists():  # closing an open database file would drop its locks
                self._path.touch(mode=0o600)
            connection = sqlite3.connect(self._path, timeout=30, isolation_level=None)
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA secure_delete = ON")
            connection.executescript(schema.ENTRIES + schema.LEDGER)
        return connection

    async def close(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._close)

    def _close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None


def _commit(writes: list[Write[Any]], connection: sqlite3.Connection) -> list[Any]:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        return [write(connection) for write in writes]


def _insert(sql: str, values: Sequence[Any], connection: sqlite3.Connection) -> bool:
    try:
        return connection.execute(sql, values).rowcount > 0
    except sqlite3.IntegrityError:  # this undoes the one statement only
        return False


def _transact(transaction: Transaction[T], connection: sqlite3.Connection) -> T | None:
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
