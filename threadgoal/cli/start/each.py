"""`run --each`: one goal for each item of a list. Running it again picks the list up."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from ...errors import NoThread, Refused
from ...rules import commands
from ...rules.goal import CONTEXT
from ...rules.text import headline
from ..inputs import goal_fields, read
from ..locks import is_in_background, only_run
from ..names import RUN_QUEUE, is_list, slug
from ..options import AgentOptions, GoalOptions, RunOptions
from ..see import report, report_views
from ..see.watch import Narrator, Rows, look, watch_many, worst_code
from ..session import Session
from ..terminal import tell, warn
from ..which import folder_list, remember_list
from . import background, list_file
from .attend import interrupt
from .enqueue import Asked, enqueue
from .list_item import Item
from .runner import awake_while_busy, notices_sent, serving
from .saved_kinds import SavedKinds
from .worker import first_of, stop_signal


async def run_list(
    name: str | None, terms: GoalOptions, options: AgentOptions, how: RunOptions
) -> int:
    fields = goal_fields(terms, "amend")
    if fields.keys() & {"objective", "after"}:
        raise Refused("invalid", "A list has its objectives and its order. Give only limits.")
    prefix = _prefix(name, how.each)
    items = _items(prefix, how.each) if how.each else None
    async with Session() as session:
        with only_run(folder := await session.folder(prefix), prefix):
            detached = is_in_background(folder)
            start = await enqueue(session, Asked(prefix, items, fields, options, how))
            if how.each:
                await remember_list(session, prefix)
            if not start:
                tell("Every goal of this list is complete. To see them: threadgoal report")
                return 0
            if not (detached or how.detach):
                return await _attend(session, prefix, start)
            await start()
            background.start(folder, prefix)
        return 0 if how.detach else await watch_many(session, prefix)


async def list_meant(name: str | None, has_objective: bool) -> str | None:
    """The list that this thread is on, or for a bare `run` the list of this folder."""
    if has_objective if name is None else is_list(name) or "/" not in name:
        return None
    async with Session() as session:
        if name is None:
            return await folder_list(session)
        with suppress(NoThread):
            queue = await session.goals.thread(name).task_queue()
            if queue.startswith(RUN_QUEUE) and is_list(queue):
                return queue.removeprefix(RUN_QUEUE)
    return None


def _items(prefix: str, file: Path) -> dict[str, Item]:
    """By thread id. Each is checked now, so that a mistake leaves nothing half done."""
    found, items = list_file.parse(read(file)), {}
    for item in found.items:
        thread_id = commands.thread_name(prefix + slug(item.objective, repr(item.identity)))
        item.objective += CONTEXT + found.context if found.context else ""
        commands.parse("set_goal", {"objective": item.objective, **item.terms})
        items[thread_id] = item
    if found.context:
        warn(f"Every goal gets the text outside the items: {headline(found.context, 60)}")
    return items


def _prefix(name: str | None, file: Path | None) -> str:
    if name is None:
        assert file
        name = slug(file.stem, f"{Path.cwd().resolve()}\0{file.resolve()}")
    return commands.thread_name(name).removesuffix("/") + "/"


async def _attend(session: Session, prefix: str, start: Callable[[], Awaitable[None]]) -> int:
    """Run the goals in this terminal until none can go on."""
    goal_list, asked, code = session.goal_list(prefix), stop_signal(), None
    async with serving(session, prefix, SavedKinds(outlives_stops=False).plugin(), start):
        following = asyncio.create_task(Narrator().follow(goal_list, awake_while_busy(goal_list)))
        await first_of(following, asked)
        if following.done():
            await notices_sent(session, await goal_list.thread_ids())
        else:
            following.cancel()
            code = 128 + asked.result()
            await goal_list.pause()
            if asked.result() == signal.SIGINT:  # a shutdown is not the user's pause
                await _pause(session, await look(session, prefix))
        rows = await look(session, prefix)
    tell("")
    report_views.show(await report.of(session, rows.values()))
    return worst_code(rows.values()) if code is None else code


async def _pause(session: Session, rows: Rows) -> None:
    at_work = (n for n, row in rows.items() if row.phase == "working" or row.retrying or row.busy)
    await asyncio.gather(*(interrupt(session.goals.thread(name)) for name in at_work))
