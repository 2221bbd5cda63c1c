"""The journal in PostgreSQL, for workers on several machines."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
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
        self._url, self.has_ledger = url, False
        self._pool: AsyncConnectionPool | None = None
        self._opening = asyncio.Lock()

    async def execute(self, sql: str, values: Sequence[Any]) -> Rows:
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

    async def find_ledger(self, *, create: bool = False) -> bool:
        """The tables come with the first budget, so that a role which sets none needs no more."""
        if not self.has_ledger:
            async with self._connection() as connection:
                if create:
                    await self._create_ledger(connection)
                self.has_ledger = await _exists(connection, "threadgoal_budgets_v1")
        return self.has_ledger

    async def _create_ledger(self, connection: AsyncConnection) -> None:
        """The roles that write entries get the new tables too, or their workers would stop."""
        try:
            async with connection.transaction():
                if await _create(connection, "threadgoal_budgets_v1", schema.LEDGER):
                    roles = ", ".join(role for (role,) in await _execute(connection, _WRITERS, ()))
                    rights = f"SELECT, INSERT, UPDATE, DELETE ON {schema.LEDGER_TABLES}"
                    await connection.execute(f"GRANT {rights} TO {roles}".encode())
        except InsufficientPrivilege as error:
            raise Permanent(
                f"Shared budgets need two more tables in the journal at {self.name}, and this "
                "role may not create them. Set the first budget as a role that may."
            ) from error

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[AsyncConnection]:
        try:
            pool = self._pool or await self._open()
            async with pool.connection() as connection:
                yield connection
        except InsufficientPrivilege as error:
            raise Permanent(
                f"The journal at {self.name} refused this role: {error.diag.message_primary}. It "
                "needs SELECT, INSERT and DELETE on threadgoal_entries_v1. Once a shared budget "
                f"has been set, it needs those and UPDATE on {schema.LEDGER_TABLES}."
            ) from error
        except OperationalError as error:
            if self._pool:
                await self._pool.drain()  # after a restart, every idle connection is dead too
            raise Transient(f"The journal at {self.name} failed: {error}") from error

    async def _open(self) -> AsyncConnectionPool:
        async with self._opening:
            if not self._pool:
                async with await AsyncConnection.connect(self._url, connect_timeout=10) as setup:
                    await setup.execute(_BEGIN)
                    await _create(setup, "threadgoal_entries_v1", schema.ENTRIES)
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


async def _exists(connection: AsyncConnection, table: str) -> bool:
    return bool(await _execute(connection, "SELECT 1 WHERE to_regclass(?) IS NOT NULL", (table,)))


async def _create(connection: AsyncConnection, table: str, statements: str) -> bool:
    """Only if it is missing, as a role may have rights on the table and none on its schema."""
    # Two workers creating the table at once would collide.
    await connection.execute("SELECT pg_advisory_xact_lock(hashtext('threadgoal'))")
    if missing := not await _exists(connection, table):
        await connection.execute(statements.encode())
    return missing
