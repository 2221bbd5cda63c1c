"""The journal in PostgreSQL, for workers on several machines."""

import asyncio
from collections.abc import Sequence
from typing import Any

from ..errors import GoalError, Transient

try:
    from psycopg import AsyncConnection, IntegrityError, OperationalError
    from psycopg.conninfo import conninfo_to_dict
    from psycopg_pool import AsyncConnectionPool
except ImportError as error:
    raise GoalError("A PostgreSQL journal needs threadgoal's postgres extra.") from error


class Postgres:
    """A pool of connections, opened on first use."""

    def __init__(self, url: str, schema: str) -> None:
        parts = conninfo_to_dict(url)
        self.name = f"postgresql://{parts.get('host', '')}/{parts.get('dbname', '')}"
        self._url, self._schema = url, schema
        self._pool: AsyncConnectionPool | None = None
        self._opening = asyncio.Lock()

    async def execute(self, sql: str, values: Sequence[Any]) -> list[tuple[Any, ...]]:
        try:
            pool = self._pool or await self._open()
            async with pool.connection() as connection:
                cursor = await connection.execute(sql.replace("?", "%s").encode(), values)
                return await cursor.fetchall() if cursor.description else []
        except OperationalError as error:
            if self._pool:
                await self._pool.drain()  # after a restart, every idle connection is dead too
            raise Transient(f"The journal at {self.name} failed: {error}") from error

    async def insert(self, sql: str, values: Sequence[Any]) -> bool:
        try:
            return bool(await self.execute(f"{sql} RETURNING 1", values))
        except IntegrityError:
            return False

    async def _open(self) -> AsyncConnectionPool:
        async with self._opening:
            if not self._pool:
                await self._create_table()
                pool: AsyncConnectionPool = AsyncConnectionPool(
                    self._url,
                    min_size=0,
                    max_size=10,
                    timeout=5,
                    kwargs={"autocommit": True, "prepare_threshold": None},  # for PgBouncer
                    open=False,
                )
                await pool.open()
                self._pool = pool
            return self._pool

    async def _create_table(self) -> None:
        """Only if it is missing, as a role may have rights on the table and none on its schema."""
        async with await AsyncConnection.connect(self._url, connect_timeout=10) as setup:
            # Two workers creating the table at once would collide.
            await setup.execute("SELECT pg_advisory_xact_lock(hashtext('threadgoal'))")
            found = await setup.execute(
                "SELECT 1 WHERE to_regclass('threadgoal_entries_v1') IS NULL"
            )
            if found.rowcount:
                await setup.execute(self._schema.encode())

    async def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            await pool.close()
