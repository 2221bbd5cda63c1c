"""Resuming the goals of a list one by one, as a free place goes to the first that asks."""

import asyncio
from contextlib import aclosing, suppress

from ...client.thread import Thread
from ...display.list_page import NO_PLACE
from ...display.row import Row
from ...display.words import standing
from ...errors import GoalError
from ...rules.goal import Goal
from ...rules.goal_list import LIST_PREFIX
from ..see.watch import rows_of
from ..session import Session


class Lists:
    """The lists that some threads are on."""

    def __init__(self, session: Session, rows: dict[str, Row]) -> None:
        self._session, self._rows = session, rows
        self._names = {
            thread_id: subscriber.removeprefix(LIST_PREFIX)
            for thread_id, row in rows.items()
            for subscriber in row.subscribers
            if subscriber.startswith(LIST_PREFIX)
        }

    @classmethod
    async def of(cls, session: Session, threads: list[Thread]) -> Lists:
        return cls(session, await rows_of(session, [thread.id for thread in threads]))

    async def lines(self, threads: list[Thread]) -> list[list[Thread]]:
        """A line for each list, in its order with begun goals first, and for each other thread."""
        left, lines = {thread.id: thread for thread in threads}, []
        for name in dict.fromkeys(self._names.values()):
            members = await self._session.goal_list(name).thread_ids()
            chosen = [each for each in members if each in left and each in self._names]
            chosen.sort(key=lambda each: self._rows[each].queued)
            lines.append([left.pop(each) for each in chosen])
        return [*lines, *([thread] for thread in left.values())]

    async def standing(self, thread_id: str, goal: Goal | None) -> str:
        """How a resumed goal stands, once its list has heard of it."""
        if goal and (name := self._names.get(thread_id)):
            watching = aclosing(self._session.goal_list(name).watch())
            with suppress(TimeoutError, GoalError):
                async with asyncio.timeout(5), watching as views:
                    async for view in views:
                        row = next((row for row in view.goals if row.thread_id == thread_id), None)
                        if not row or _has_heard(row, goal):
                            if row and row.detail == NO_PLACE:
                                return f"{thread_id}: resumed. {NO_PLACE}"
                            break
        return standing(thread_id, goal)


def _has_heard(row: Row, goal: Goal) -> bool:
    return row.phase == goal.phase or not row.updated_at or row.updated_at >= goal.updated_at
