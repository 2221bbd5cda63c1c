"""The journal in PostgreSQL, for workers on several machines."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from ..errors import GoalError, Permanent, Transient
from . import schema
from .database import Rows, Transaction

try:
    from psycopg import AsyncConnection, IntegrityError, OperationalError
    from psycopg.conninfo import conninfo_to_dict
    from psycopg.errors import InsufficientPrivilege
    from psycopg_pool import AsyncConnectionPool
except ImportError as error:
    raise GoalError("A PostgreSQL journal needs threadgoal's postgres extra.") from error


_OPTIONS = {
    "autocommit": True,
    "prepare_threshold": None,  # for PgBouncer
    "client_encoding": "UTF8",  # or a database with no encoding would return text as bytes
}
# At any stricter level, which a server may have as its default, a transaction that has waited for
# a budget's lock would not see what the one before it reserved. And a worker that freezes inside a
# transaction must not keep the budget locked.
_BEGIN = (
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
    "SET LOCAL idle_in_transaction_session_timeout = '10s'"
)
_RIGHTS = "SELECT, INSERT, UPDATE, DELETE"
_WRITERS = """
SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
WHERE pg_class.oid = 'threadgoal_entries_v1'::regclass AND privilege_type = 'INSERT'
"""


class Postgres:
    """A pool of connections, opened on first use."""

    def __init__(self, url: str) -> None:
        parts = conninfo_to_dict(url)
        self.name = f"postgresql://{parts.get('host', '')}/{parts.get('dbname', '')}"
        self._url = url
        self._pool: AsyncConnectionPool | None = None
        self._opening = asyncio.Lock()

    async def execute(self, sql: str, values: Sequence[Any]) -> Rows:
        if self._pool and sql.lstrip().startswith("SELECT"):
            with suppress(Transient):  # a read is tried twice, as a restart kills idle connections
                async with self._connection() as connection:
                    return await _execute(connection, sql, values)
        async with self._connection() as connection:
            return await _execute(connection, sql, values)

    async def erase(self, sql: str, values: Sequence[Any]) -> None:
        await self.execute(sql, values)  # the server's autovacuum frees the space

    async def insert(self, sql: str, values: Sequence[Any]) -> bool:
        try:
            return bool(await self.execute(f"{sql} RETURNING 1", values))
        except IntegrityError:
            return False

    async def transact[T](self, transaction: Transaction[T]) -> T | None:
        try:
            async with self._connection() as connection, connection.transaction():
                await connection.execute(_BEGIN)
                statement = next(transaction)
                while True:
                    try:
                        statement = transaction.send(await _execute(connection, *statement))
                    except StopIteration as finished:
                        result: T = finished.value
                        return result
        except IntegrityError:
            return None

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[AsyncConnection]:
        try:
            pool = self._pool or await self._open()
            async with pool.connection() as connection:
                yield connection
        except InsufficientPrivilege as error:
            raise Permanent(
                f"The journal at {self.name} refused this role: {error.diag.message_primary}. It "
                f"needs {_RIGHTS} on {', '.join(schema.TABLES)}. If some do not exist yet, run "
                "threadgoal budget once as a role that may create tables."
            ) from error
        except OperationalError as error:
            if self._pool:
                await self._pool.drain()  # after a restart, every idle connection is dead too
            raise Transient(f"The journal at {self.name} failed: {error}") from error

    async def _open(self) -> AsyncConnectionPool:
        async with self._opening:
            if not self._pool:
                options: dict[str, Any] = _OPTIONS | {"autocommit": False, "connect_timeout": 10}
                async with await AsyncConnection.connect(self._url, **options) as setup:
                    await setup.execute(_BEGIN)
                    await _create_tables(setup)
                pool: AsyncConnectionPool = AsyncConnectionPool(
                    self._url,
                    min_size=0,
                    max_size=10,
                    timeout=5,
                    kwargs=_OPTIONS,
                    open=False,
                )
                await pool.open()
                self._pool = pool
            return self._pool

    async def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            await pool.close()


async def _execute(connection: AsyncConnection, sql: str, values: Sequence[Any]) -> Rows:
    cursor = await connection.execute(sql.replace("?", "%s").encode(), values)
    return await cursor.fetchall() if cursor.description else [()] * cursor.rowcount


async def _create_tables(connection: AsyncConnection) -> None:
    """Only if some are missing, as a role may have rights on them and none on their schema."""
    # Two workers creating a table at once would collide.
    await connection.execute("SELECT pg_advisory_xact_lock(hashtext('threadgoal'))")
    is_missing = "SELECT 1 WHERE to_regclass(?) IS NULL"
    if missing := [t for t in schema.TABLES if await _execute(connection, is_missing, (t,))]:
        for statement in schema.ALL.split(";"):
            if any(table in statement for table in missing):
                await connection.execute(statement.encode())
        # The roles that write entries get the new tables too, or their workers would stop.
        roles = ", ".join(role for (role,) in await _execute(connection, _WRITERS, ()))
        await connection.execute(f"GRANT {_RIGHTS} ON {', '.join(missing)} TO {roles}".encode())
