"""The journal in a file, for the workers of one machine."""

import asyncio
import sqlite3
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..errors import Transient
from ..home import private_folder


class SQLite:
    def __init__(self, path: Path, schema: str) -> None:
        self.name = str(path)
        self._path, self._schema = path, schema
        self._thread = ThreadPoolExecutor(1, "threadgoal-journal")
        self._connection: sqlite3.Connection | None = None

    async def execute(self, sql: str, values: Sequence[Any]) -> list[tuple[Any, ...]]:
        loop = asyncio.get_running_loop()
        try:
            return await loop.run_in_executor(self._thread, self._execute, sql, values)
        except sqlite3.IntegrityError:
            return []
        except sqlite3.OperationalError as error:
            raise Transient(f"The journal at {self.name} failed: {error}") from error

    def _execute(self, sql: str, values: Sequence[Any]) -> list[tuple[Any, ...]]:
        connection = self._connection = self._connection or self._connect()
        rows = connection.execute(sql, values).fetchall()
        if sql.startswith("DELETE"):  # or the erased text would live on in the log
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return rows

    def _connect(self) -> sqlite3.Connection:
        private_folder(self._path.parent)
        # The switch to WAL does not wait for another process, as other statements do.
        with FileLock(f"{self._path}.lock", mode=0o600):
            if not self._path.exists():  # closing an open database file would drop its locks
                self._path.touch(mode=0o600)
            connection = sqlite3.connect(self._path, timeout=30, isolation_level=None)
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA secure_delete = ON")
            connection.execute(self._schema)
        return connection

    async def close(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._close)

    def _close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
