"""The commands that take one thread, or every thread that matches a filter."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import Any

import typer

from ...client.erase import erase_lists, threads_under
from ...client.thread import Thread
from ...display.words import standing
from ...errors import GoalError, Refused
from ...local.brake import braking
from ...rules.text import counted
from ..amounts import More
from ..changes import tell_kept
from ..inputs import added_up, goal_fields
from ..options import GoalOptions, Many
from ..session import Session, awaits_worker
from ..terminal import tell, warn
from ..which import folder_list
from .in_order import Lists

AT_ONCE = 32


async def _chosen(
    session: Session, which: Many, skip: tuple[str | None, ...] = (), *, whole: bool = False
) -> list[Thread]:
    if skip and which.id is None and which.prefix is None and not (which.phase or which.every):
        which.prefix = await folder_list(session)
    if not (which.phase or which.prefix or which.every):
        if which.phase is not None or which.prefix is not None:  # an unset shell variable
            raise Refused("invalid", "The filter is blank. For every thread, use --all.")
        thread = await session.thread(which.id, whole=whole)
        await thread.task_queue()
        return [thread]
    if which.id is not None:
        raise Refused("invalid", "Give a thread or a filter, not both.")
    phase: Any = which.phase
    rows = [row async for row in session.goals.threads(phase=phase, prefix=which.prefix or "")]
    if skip and (encoded := sum(row.encoded for row in rows)):
        warn(f"Skipped {counted(encoded, 'thread')} that only an app's payload codec can read.")
    rows = [row for row in rows if which.phase or row.phase not in skip]
    if "queued" in skip:
        rows = [row for row in rows if not (row.queued and row.phase == "waiting")]
    for queue in {row.task_queue for row in rows if skip and not which.dry_run}:
        await session.stand_by(queue)
    return [session.goals.thread(name) for name in sorted(row.thread_id for row in rows)]


async def _each(
    threads: list[Thread],
    which: Many,
    verb: str,
    act: Callable[[Thread], Awaitable[str]],
    lines: list[list[Thread]] | None = None,
) -> int:
    """One failure does not stop the rest. The threads in each of `lines` go one after another."""
    if which.dry_run or not threads:
        for thread in threads:
            tell(thread.id)
        matched = counted(len(threads), "thread")
        warn(f"Would {verb} {matched}." if threads else "No thread matches.")
        return 0
    if len(threads) == 1:
        tell(await act(threads[0]))
        return 0
    slots = asyncio.Semaphore(AT_ONCE)

    async def one(thread: Thread) -> bool:
        async with slots:
            try:
                tell(await act(thread))
            except GoalError as error:
                warn(f"Error: {thread.id}: {str(error).removeprefix(f'{thread.id}: ')}")
                return False
        return True

    async def in_turn(line: list[Thread]) -> bool:
        done = [await one(thread) for thread in line]
        return all(done)

    lines = lines or [[thread] for thread in threads]
    return 0 if all(await asyncio.gather(*map(in_turn, lines))) else 1


async def amend(which: Many, terms: GoalOptions) -> int:
    if not (fields := goal_fields(terms, "amend")):
        raise Refused("invalid", "Give a new objective, a criterion or a limit to amend.")

    async def act(thread: Thread) -> str:
        adds = any(isinstance(value, More) for value in fields.values())
        goal = await thread.amend(**added_up(fields, await thread.goal() if adds else None))
        if len(threads) == 1 and awaits_worker(goal):
            await session.remark_if_idle(thread)
        return standing(thread.id, goal)

    async with Session() as session:
        threads = await _chosen(session, which, skip=(None, "complete"))
        if "objective" in fields and (which.phase or which.prefix):
            raise Refused("invalid", "An objective is for one goal. Name it with --thread.")
        return await _each(threads, which, "amend", act)


async def pause(which: Many, reason: str | None, hold: bool) -> int:
    async def act(thread: Thread) -> str:
        if len(threads) == 1:
            return standing(thread.id, await thread.pause(reason, hold=hold))
        await thread.post("pause", reason=reason, hold=hold)  # nothing refuses a goal's pause
        return f"{thread.id}: paused."

    many = which.every or which.prefix or which.phase
    at_work = many and which.phase in (None, "working") and not (which.dry_run or which.id)
    async with braking(which.prefix or "") if at_work else nullcontext(), Session() as session:
        threads = await _chosen(session, which, skip=(None, "complete"))
        return await _each(threads, which, "pause", act)


async def resume(which: Many, note: str | None, fresh: bool) -> int:
    async def act(thread: Thread) -> str:
        goal = await thread.resume(note, fresh=fresh)
        if goal and goal.stopped and not fresh:
            way = "Set a new goal."
            if goal.status != "complete":
                way = f"Raise it with threadgoal {'amend' if goal.spent() else 'budget'}."
            raise Refused("not_active", f"{standing(thread.id, goal)} {way}")
        return await lists.standing(thread.id, goal)

    async with Session() as session:
        skip = (None, "complete", "budget_limited", "working", "approval", "queued")
        threads = await _chosen(session, which, skip)
        lists = await Lists.of(session, threads)
        code = await _each(threads, which, "resume", act, await lists.lines(threads))
        if len(threads) == 1 and not which.dry_run:
            await session.remark_if_idle(threads[0])
        return code


async def delete(which: Many, yes: bool, without_journal: bool) -> int:
    async def act(thread: Thread) -> str:
        tell_kept(await thread.delete(without_journal=without_journal))
        return f"{thread.id}: deleted."

    async with Session() as session:
        if is_whole := which.id is None and not which.phase and (which.prefix or which.every):
            names = await threads_under(session.goals, which.prefix or "")  # closed ones too
            threads = [session.goals.thread(name) for name in names]
        else:
            threads = await _chosen(session, which, whole=yes)  # nobody sees what a part fits
        if threads and not (yes or which.dry_run):
            what = threads[0].id if len(threads) == 1 else counted(len(threads), "thread")
            if not sys.stdin.isatty():
                raise Refused("not_allowed", f"This erases {what} for good. Add --yes to do it.")
            if not typer.confirm(f"Erase {what} for good?"):
                return 1
        if is_whole and threads and not which.dry_run:
            await erase_lists(session.goals, which.prefix or "")
        return await _each(threads, which, "delete", act)
