"""Following one goal, or all under a prefix, until the work stops."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import aclosing, closing, nullcontext, suppress
from dataclasses import replace
from itertools import batched

from temporalio.service import RPCError

from ...client import order
from ...client.goal_list import GoalList
from ...client.thread import Thread
from ...display.list_page import ListView
from ...display.row import Row
from ...errors import NoServer, NoThread, NoWorker, Refused, ThreadClosed
from ...rules.goal import QUESTIONS
from ...rules.text import headline
from ..names import serve_command
from ..session import Session
from ..terminal import ring, tell_json, tell_with_time, warn
from . import report, report_views
from .live import EXIT_CODES, HALTED, Screen, exit_code

LOOK_EVERY = 0.5
Rows = dict[str, Row]


async def watch_one(session: Session, thread: Thread, json: bool = False) -> int:
    if (first := await thread.state()).turn or first.messages:
        await session.remark_if_idle(thread)
    with closing(Screen(await session.serving(thread))) as screen:
        steps = nullcontext() if json else screen.following(thread)
        async with steps, aclosing(thread.watch()) as states:
            async for state in states:
                if json:
                    tell_json(state, indent=None)
                else:
                    screen.show(state)
                if (code := exit_code(state)) is not None:
                    break
        screen.serving = replace(
            screen.serving, has_worker=await session.outlives_stops(screen.serving.queue)
        )
    return code or 0


async def watch_many(session: Session, prefix: str, json: bool = False) -> int:
    narrator, rows = Narrator(json), await look(session, prefix)
    if not rows:
        raise Refused("no_thread", f"No thread with a goal starts with {prefix!r}.")
    queues = {row.task_queue for row in rows.values() if goes_on(row, rows)}
    for queue in queues:
        if not await session.has_worker(queue):
            warn(f"No worker is running these goals. Start one: {serve_command(queue)}")
    if queues and not json and (goal_list := _list_under(session, prefix)):
        with suppress(NoThread, NoWorker, ThreadClosed):  # a list tells of each change, if it can
            await narrator.follow(goal_list, goal_list.watch())
            rows = await look(session, prefix)
    rows = await _until_none_goes_on(session, prefix, rows, narrator)
    if not json:
        report_views.show(await report.of(session, rows.values()))
    return worst_code(rows.values())


async def _until_none_goes_on(
    session: Session, prefix: str, rows: Rows, narrator: Narrator
) -> Rows:
    """The server's list lags and may omit a thread, so the threads themselves confirm an end."""
    async for shown in _looks(session, prefix):
        rows |= {name: row for name, row in shown.items() if not _is_older(row, rows.get(name))}
        if rows.keys() - shown.keys() or not any(goes_on(row, rows) for row in rows.values()):
            with suppress(NoServer):
                rows = await rows_of(session, rows)
        narrator.tell(rows)
        if not any(goes_on(row, rows) for row in rows.values()):
            break
    return rows


def _is_older(row: Row, than: Row | None) -> bool:
    return bool(than and than.updated_at and row.updated_at and row.updated_at < than.updated_at)


async def _looks(session: Session, prefix: str) -> AsyncIterator[Rows]:
    """The server's list, again and again. One request covers any number of threads."""
    clock = asyncio.get_running_loop().time
    while True:
        began, rows = clock(), None
        with suppress(RPCError):  # the server may be restarting
            found = session.goals.threads(prefix=prefix)
            rows = {row.thread_id: row async for row in found if row.phase}
        took = clock() - began
        if rows is not None:
            yield rows
        await asyncio.sleep(min(max(LOOK_EVERY, 10 * took), 10))


async def look(session: Session, prefix: str, also: Iterable[str] = ()) -> Rows:
    """The threads with a goal, from the server's list and from a `run` that has this prefix."""
    names = [row.thread_id async for row in session.goals.threads(prefix=prefix)]
    if goal_list := _list_under(session, prefix):
        names += await goal_list.thread_ids()
    return await rows_of(session, [*names, *also])


def _list_under(session: Session, prefix: str) -> GoalList | None:
    """The list that a `run` with this prefix would have. It may not exist."""
    name = prefix.strip().removesuffix("/")
    return session.goal_list(f"{name}/") if name else None


async def rows_of(session: Session, thread_ids: Iterable[str]) -> Rows:
    """The rows of those that are open and have a goal, each read from its own workflow."""
    rows: dict[str, Row | None] = {}
    for batch in batched(dict.fromkeys(thread_ids), 32, strict=False):
        rows |= await order.rows_of(session.client, batch)
    return {name: row for name, row in rows.items() if row and row.phase}


async def listed(session: Session, prefix: str, thread_ids: Iterable[str]) -> None:
    """Wait until the server's list, which lags, shows what these threads have done so far."""
    own = [await session.goals.thread(name).listing(settled=True) for name in thread_ids]
    times = {row.thread_id: row.updated_at for row in own if row.updated_at}
    with suppress(TimeoutError):
        async with asyncio.timeout(15):
            async for rows in _looks(session, prefix):
                shown = {name: row.updated_at for name, row in rows.items() if row.updated_at}
                if all(name in shown and shown[name] >= at for name, at in times.items()):
                    return


def goes_on(row: Row, rows: Rows) -> bool:
    """Whether there is more to wait for. A pause may be lifted from elsewhere."""
    if row.phase != "waiting":
        return row.busy or row.phase in ("working", "paused")
    if any(rows[name].phase != "complete" for name in row.after if name in rows):
        return False  # if the goal before it is still at work, that one answers for both
    return not (row.queued and is_out_of_budget(rows.values()))


def is_out_of_budget(rows: Iterable[Row]) -> bool:
    """Whether a shared budget holds one of these goals, and so would hold the next to begin."""
    return any(row.remedy and row.remedy.step in ("share_more", "count") for row in rows)


def worst_code(rows: Iterable[Row]) -> int:
    """Zero only if every goal is complete."""
    phases = {row.phase for row in rows if row.phase}
    worst = max((EXIT_CODES.get(phase, HALTED) for phase in phases - {"waiting"}), default=HALTED)
    return worst or (HALTED if "waiting" in phases else 0)


class Narrator:
    """Prints a line whenever a goal's phase, or the reason for it, changes."""

    def __init__(self, json: bool = False) -> None:
        self.told: dict[str, str] = {}
        self._json = json

    async def follow(self, goal_list: GoalList, views: AsyncGenerator[ListView]) -> None:
        """Tell of a list's goals until none can go on."""
        async with aclosing(views):
            async for view in views:
                if view.settled:
                    self.tell({row.thread_id: row for row in view.goals if row.phase})
                if not await goal_list.goes_on(view):
                    return

    def tell(self, rows: Rows) -> None:
        for name, row in sorted(rows.items()):
            line = f"{name}: {row.phase}. {headline(row.long_detail or row.detail, 300)}".strip()
            if self.told.get(name) == line:
                continue
            if self._json:
                tell_json(row, indent=None)
            elif name in self.told or not (row.queued and row.phase == "waiting"):
                tell_with_time(line)
                if row.phase in QUESTIONS and name in self.told:
                    ring()
            self.told[name] = line
