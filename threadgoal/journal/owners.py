"""Which thread each journal belongs to, so that it can be erased after Temporal has forgotten it.

A row with no journal marks a thread that was deleted, so that a late message does not revive it.
"""

from dataclasses import dataclass
from datetime import UTC, datetime

from .database import Database, Transaction

_NOTE = """
INSERT INTO threadgoal_threads_v1 (namespace, thread_id, journal, task_queue, active_at)
VALUES (?, ?, ?, ?, ?) ON CONFLICT (namespace, thread_id, journal)
DO UPDATE SET active_at = excluded.active_at
"""
_OF_THREAD = "FROM threadgoal_threads_v1 WHERE namespace = ? AND thread_id = ?"


@dataclass(frozen=True)
class Owner:
    """A thread. `namespace` is the id that its server gave the namespace, since names repeat."""

    namespace: str
    thread_id: str
    task_queue: str = ""

    def note(self, journal: str, now: datetime) -> Transaction[None]:
        """Record that the thread is writing to this journal."""
        yield _NOTE, (self.namespace, self.thread_id, journal, self.task_queue, now.timestamp())


class Owners:
    """The threads that have a journal here, or had one."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def journals(self, owner: Owner) -> list[str]:
        """There are several if Temporal forgot the thread and its id was used again."""
        sql = f"SELECT journal {_OF_THREAD} AND journal != ''"
        rows = await self._database.execute(sql, (owner.namespace, owner.thread_id))
        return [journal for (journal,) in rows]

    async def thread_of(self, journal: str) -> str | None:
        sql = "SELECT thread_id FROM threadgoal_threads_v1 WHERE journal = ?"
        return next((name for (name,) in await self._database.execute(sql, (journal,))), None)

    async def under(self, namespace: str, prefix: str) -> list[str]:
        rows = await self._database.execute(
            "SELECT DISTINCT thread_id FROM threadgoal_threads_v1 "
            "WHERE namespace = ? AND journal != '' AND substr(thread_id, 1, ?) = ?",
            (namespace, len(prefix), prefix),
        )
        return [thread_id for (thread_id,) in rows]

    async def idle(self, namespace: str, task_queue: str, since: datetime) -> list[str]:
        """The threads of a task queue that have begun no attempt since then."""
        rows = await self._database.execute(
            "SELECT thread_id FROM threadgoal_threads_v1 WHERE namespace = ? AND task_queue = ? "
            "AND journal != '' GROUP BY thread_id HAVING MAX(active_at) < ?",
            (namespace, task_queue, since.timestamp()),
        )
        return [thread_id for (thread_id,) in rows]

    async def forget(self, owner: Owner, journal: str) -> None:
        sql = f"DELETE {_OF_THREAD} AND journal = ?"
        await self._database.execute(sql, (owner.namespace, owner.thread_id, journal))

    async def note(self, owner: Owner, journal: str) -> None:
        await self._database.transact(owner.note(journal, datetime.now(UTC)))

    async def mark_deleted(self, owner: Owner) -> None:
        await self.note(owner, "")

    async def unmark(self, owner: Owner) -> None:
        await self.forget(owner, "")

    async def is_deleted(self, owner: Owner) -> bool:
        sql = f"SELECT 1 {_OF_THREAD} AND journal = ''"
        return bool(await self._database.execute(sql, (owner.namespace, owner.thread_id)))
