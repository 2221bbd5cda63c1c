"""Serving all the goals of one `run`: it starts those that are queued as places come free."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress

from ...display.row import Row
from ...errors import GoalError
from ...rules.text import digest
from ..names import RUN_QUEUE
from ..see.watch import Rows, goes_on, is_out_of_budget, look, looks
from ..session import Session
from .notices import sent
from .saved import Saved
from .saved_kinds import SavedKinds
from .takeover import take_over
from .worker import hosting


class Runner:
    """It keeps nothing that a restart would lose: the goals and their phases are the queue."""

    def __init__(self, session: Session, name: str) -> None:
        self._session, self._name, self._queue = session, name, RUN_QUEUE + name

    async def look(self) -> Rows:
        return await look(self._session, self._name, self._queue)

    @asynccontextmanager
    async def serving(self, *, outlives_stops: bool) -> AsyncIterator[None]:
        await take_over(self._session.client, await self.look(), self._queue)
        plugin = SavedKinds(outlives_stops=outlives_stops).plugin()
        async with hosting(self._session, self._queue, plugin):
            yield

    async def rounds(self) -> AsyncGenerator[Rows]:
        """The goals' rows, each time after it has acted on them."""
        from wakepy import keep

        with ExitStack() as awake:
            was_awake = False
            async for rows in looks(self._session, self._name, self._queue):
                at_work = {name for name, row in rows.items() if is_at_work(row)}
                await self._start_queued(rows, len(at_work))
                has_work = any(goes_on(r, rows) and r.phase != "paused" for r in rows.values())
                if not has_work:
                    awake.close()
                elif not was_awake:
                    awake.enter_context(keep.running(on_fail="pass"))
                was_awake = has_work
                yield rows

    async def _start_queued(self, rows: Rows, at_work: int) -> None:
        unfinished = (name for name, row in rows.items() if row.phase != "complete")
        setups = {name: Saved.load(await self._session.folder(name)) for name in unfinished}
        items = {name: setup.item for name, setup in setups.items() if setup and setup.item}
        places = max((item.parallel for item in items.values()), default=1)
        if is_out_of_budget(rows.values()):
            return
        ready = [rows[name] for name in items if _is_next_in_line(rows[name], rows)]
        ready.sort(key=lambda row: items[row.thread_id].position)
        for row in ready[: max(places - at_work, 0)]:
            # The list may lag and show this row again. With the same id, that changes nothing.
            once = digest(f"start {row.goal_id} {row.updated_at}")
            with suppress(GoalError):
                await self._session.goals.thread(row.thread_id).resume(id=once, goal_id=row.goal_id)

    async def notices_sent(self, rows: Rows) -> None:
        for name in rows:
            if (setup := Saved.load(await self._session.folder(name))) and (
                setup.notify or setup.on_stop
            ):
                await sent(self._session.goals.thread(name))


def is_at_work(row: Row) -> bool:
    """A goal that waits to retry, as at a usage limit, keeps its place: the next would wait too."""
    return row.phase == "working" or row.retrying or row.busy


def _is_next_in_line(row: Row, rows: Rows) -> bool:
    """If the goal before it has stopped, it leaves the queue to wait for that one, and says so."""
    is_behind = any(
        rows[name].phase in ("working", "waiting") for name in row.after if name in rows
    )
    return row.phase == "waiting" and row.queued and not is_behind
