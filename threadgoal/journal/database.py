"""What the journal needs of SQLite or PostgreSQL."""

from collections.abc import Generator, Sequence
from typing import Any, Protocol

Statement = tuple[str, Sequence[Any]]
Rows = list[tuple[Any, ...]]
type Transaction[T] = Generator[Statement, Rows, T]
"""Yields each statement and is sent its rows, so that one text runs on a thread or an event loop.

A statement that selects nothing is sent one empty row for each row that it changed.
"""


class Database(Protocol):
    """A place for the journal's tables."""

    name: str

    async def execute(self, sql: str, values: Sequence[Any]) -> Rows: ...

    async def erase(self, sql: str, values: Sequence[Any]) -> None:
        """Run a DELETE, and give its space back."""

    async def insert(self, sql: str, values: Sequence[Any]) -> bool:
        """One statement that writes. False if a key was taken, or no row changed."""

    async def transact[T](self, transaction: Transaction[T]) -> T | None:
        """Run it in one commit. If a key was taken, all of it is undone and the result is None."""

    async def close(self) -> None: ...
