"""The commands that change one thread."""

import asyncio
import uuid
from types import SimpleNamespace
from typing import Any

from ..client import Thread
from ..errors import NoThread, Refused, Unanswered
from ..rules import commands, views
from ..rules.goal import Goal
from ..rules.text import headline
from . import inputs
from .session import Session, open_session
from .terminal import tell, tell_json, warn


def standing(thread_id: str, goal: Goal | None) -> str:
    return (
        f"{thread_id}: {goal.phase}. {views.why(goal)}".strip()
        if goal
        else f"{thread_id}: no goal."
    )


def refuse_to_replace(goal: Goal | None, objective: str) -> None:
    if goal and goal.status != "complete" and goal.objective != objective:
        raise Refused(
            "not_allowed",
            f"Thread {goal.thread_id} has an unfinished goal ({goal.phase}): "
            f"{headline(goal.objective)!r}. Add --replace to drop it, or use another --thread.",
        )


async def _send(session: Session, thread: Thread, name: str, **fields: Any) -> None:
    goal = (await thread.send(name, **fields)).goal
    tell(standing(thread.id, goal))
    if goal and goal.phase == "working" and goal.drive != "external":
        await session.remark_if_idle(thread)


async def _steer(args: SimpleNamespace, name: str, **fields: Any) -> None:
    commands.parse(name, fields)  # a mistake should not have to wait for a server to start
    async with open_session() as session:
        await _send(session, await session.thread(args.thread), name, **fields)


async def set_goal(args: SimpleNamespace) -> None:
    flags = {"drive": args.drive, "replaceable": args.replaceable, "if_absent": args.if_absent}
    fields = inputs.terms(args) | {name: value for name, value in flags.items() if value}
    commands.parse("set_goal", fields)
    async with open_session() as session:
        thread = await session.thread(args.thread, args.task_queue)
        if args.task_queue:
            await require_queue(thread, args.task_queue)
        if not (args.replace or args.if_absent):
            refuse_to_replace(await thread.goal(), fields["objective"])
        await _send(session, thread, "set_goal", **fields)


async def require_queue(thread: Thread, wanted: str) -> None:
    try:
        queue = await thread.task_queue()
    except NoThread:
        return
    if queue != wanted:
        raise Refused(
            "not_allowed",
            f"Thread {thread.id} belongs to task queue {queue!r}, and so to another agent. "
            "Use another --thread, or delete this one.",
        )


async def amend(args: SimpleNamespace) -> None:
    if not (fields := inputs.terms(args)):
        raise Refused("invalid", "Give a new objective, a criterion or a limit to amend.")
    await _steer(args, "amend", **fields)


async def approve(args: SimpleNamespace) -> None:
    await _steer(args, "approve", call_id=args.call_id, allow=not args.deny)


async def complete(args: SimpleNamespace) -> None:
    await _steer(args, "complete", evidence=args.evidence)


async def clear(args: SimpleNamespace) -> None:
    await _steer(args, "clear")


async def say(args: SimpleNamespace) -> int:
    message = inputs.read("-") if args.message == "-" else args.message
    if not message.strip():
        raise Refused("invalid", "The message is blank.")
    async with open_session() as session:
        thread = await session.thread(args.thread, args.task_queue)
        message_id = uuid.uuid4().hex
        await thread.user_turn(message, id=message_id)
        reply = asyncio.create_task(thread.say(message, id=message_id))
        while not (await asyncio.wait([reply], timeout=1))[0]:
            if await session.remark_if_idle(thread):
                reply.cancel()
                warn("The message is queued.")
                return 5
        try:
            tell(reply.result())
        except Unanswered as cause:
            warn(str(cause))
            return 4
    return 0


async def todos(args: SimpleNamespace) -> None:
    items = inputs.checklist(inputs.read(args.file)) if args.action == "set" else None
    if items is not None:
        commands.parse("set_todos", {"todos": items})
    async with open_session() as session:
        thread = await session.thread(args.thread, args.task_queue)
        if items is not None:
            await thread.set_todos(items)
        elif args.action != "show":
            await thread.send(f"{args.action}_todos")
        await thread.task_queue()  # a misspelt thread is an error, not an empty list
        checklist = await thread.todos()
    if args.json:
        tell_json(checklist)
    elif checklist.items:
        tell(checklist.markdown)
    else:
        warn("No todos.")
