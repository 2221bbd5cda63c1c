"""The commands that take one thread, or every thread that matches a filter."""

import asyncio
import shutil
import sys
from collections.abc import Awaitable, Callable
from types import SimpleNamespace

import typer

from ..client import Goals, Thread
from ..errors import GoalError, Refused
from .session import Session, open_session, run_folder
from .steer import standing
from .terminal import counted, tell, tell_json, warn

AT_ONCE = 32


async def _chosen(
    session: Session, args: SimpleNamespace, skip: tuple[str | None, ...] = ()
) -> list[Thread]:
    if not (args.phase or args.prefix or args.every):
        if args.phase is not None or args.prefix is not None:  # an unset shell variable
            raise Refused("invalid", "The filter is blank. For every thread, use --all.")
        thread = await session.thread(args.thread)
        await thread.task_queue()
        return [thread]
    if args.thread is not None:
        raise Refused("invalid", "Give a thread or a filter, not both.")
    found = session.goals.threads(phase=args.phase, prefix=args.prefix or "")
    rows = [row async for row in found]
    if skip and (encoded := sum(row.encoded for row in rows)):
        warn(
            f"Left alone, as only the app's own client has the codec: {counted(encoded, 'thread')}."
        )
    rows = [row for row in rows if args.phase or row.phase not in skip]
    for queue in {row.task_queue for row in rows if skip and not args.dry_run}:
        await session.stand_by(queue)
    return [session.goals.thread(name) for name in sorted(row.thread_id for row in rows)]


async def _each(
    threads: list[Thread], args: SimpleNamespace, verb: str, act: Callable[[Thread], Awaitable[str]]
) -> int:
    """One failure does not stop the rest."""
    if args.dry_run or not threads:
        for thread in threads:
            tell(thread.id)
        warn(
            f"Would {verb} {counted(len(threads), 'thread')}." if threads else "No thread matches."
        )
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

    return 0 if all(await asyncio.gather(*map(one, threads))) else 1


async def pause(args: SimpleNamespace) -> int:
    async def act(thread: Thread) -> str:
        return standing(thread.id, await thread.pause(args.reason, hold=args.hold))

    async with open_session() as session:
        threads = await _chosen(session, args, skip=(None, "complete", "budget_limited"))
        return await _each(threads, args, "pause", act)


async def resume(args: SimpleNamespace) -> int:
    async def act(thread: Thread) -> str:
        goal = await thread.resume(args.note, fresh=args.fresh)
        if goal and goal.stopped and not args.fresh:
            way = "Raise it with threadgoal amend." if goal.spent() else "Set a new goal."
            raise Refused("not_active", f"{standing(thread.id, goal)} {way}")
        return standing(thread.id, goal)

    async with open_session() as session:
        skip = (None, "complete", "budget_limited", "working", "approval")
        threads = await _chosen(session, args, skip)
        code = await _each(threads, args, "resume", act)
        if len(threads) == 1 and not args.dry_run:
            await session.remark_if_idle(threads[0])
        return code


async def delete(args: SimpleNamespace) -> int:
    async def act(thread: Thread) -> str:
        await thread.delete(without_journal=args.without_journal)
        shutil.rmtree(run_folder(thread.id))
        return f"{thread.id}: deleted."

    async with open_session() as session:
        threads = await _chosen(session, args)
        if threads and not (args.yes or args.dry_run):
            what = threads[0].id if len(threads) == 1 else counted(len(threads), "thread")
            if not sys.stdin.isatty():
                raise Refused("not_allowed", f"This erases {what} for good. Add --yes to do it.")
            if not typer.confirm(f"Erase {what} for good?"):
                return 1
        return await _each(threads, args, "delete", act)


async def tick(args: SimpleNamespace) -> int:
    async with open_session() as session:
        async for row in session.goals.threads(phase="working"):
            if row.drive == "scheduled" and args.task_queue in (None, row.task_queue):
                await session.stand_by(row.task_queue)
        goals = Goals(session.server.client, task_queue=args.task_queue or "")
        report = await goals.tick(
            idle=args.idle, max_per_tick=args.most, everywhere=not args.task_queue
        )
    if args.json:
        tell_json(report)
    else:
        tell("\n".join(f"{name}: ticked." for name in report.ticked) or "No goal is due.")
    for name, cause in report.failed.items():
        warn(f"Error: {name}: {cause}")
    return 1 if report.failed else 0
