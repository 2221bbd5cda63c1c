"""The commands that change threads."""

from typing import Annotated, Any, Literal

from typer import Argument, Option

from .. import amounts
from .. import options as o
from ..app import STEER, command, connect
from ..terminal import tell, tell_json, warn


async def _steer(thread: str | None, name: str, **fields: Any) -> None:
    async with connect() as session:
        await session.steer(await session.thread(thread), name, **fields)


@command(STEER, 'say "skip the docs" --thread release')
async def _say(
    message: Annotated[str, Argument(help="The message, or - for standard input.")],
    thread: o.Thread = None,
    task_queue: o.TaskQueue = None,
    new: Annotated[bool, o.flag("new", "Start the thread if there is none.")] = False,
) -> int:
    """Send the agent a message, or send finished work back."""
    from .say import say

    return await say(message, thread, task_queue, new)


@command(STEER, "merge --prefix tonight-596513/ --yes")
async def _merge(which: o.One, prefix: o.Prefix = None, yes: o.Yes = False) -> int:
    """Merge complete goals into your branch, and check the result."""
    from .merge import merge

    return await merge(which.id, prefix, yes)


@command(STEER, "amend --thread release --cost-budget +1usd")
async def _amend(
    terms: o.GoalOptions,
    thread: o.Thread = None,
    phase: o.Phase = None,
    prefix: o.Prefix = None,
    dry_run: o.DryRun = False,
) -> int:
    """Change the wording or limits of one goal or many. A limit of none removes it."""
    from .bulk import amend

    return await amend(o.Many(thread=thread, phase=phase, prefix=prefix, dry_run=dry_run), terms)


@command(STEER, "pause --prefix nightly/ --dry-run")
async def _pause(
    which: o.Many,
    reason: Annotated[str | None, Option(help="Shown with the goal.", metavar="TEXT")] = None,
    hold: Annotated[bool, Option(help="Stay paused when a message comes.", metavar="")] = True,
) -> int:
    """Stop work now, on one thread or many."""
    from .bulk import pause

    return await pause(which, reason, hold)


@command(STEER, "resume --phase error")
async def _resume(
    which: o.Many,
    note: Annotated[str | None, Option(help="For the agent to read.", metavar="TEXT")] = None,
    fresh: Annotated[bool, o.flag("fresh", "With an empty conversation.")] = False,
) -> int:
    """Lift a pause, a halt or a wait, on one thread or many."""
    from .bulk import resume

    return await resume(which, note, fresh)


@command(STEER, "approve --thread release")
async def _approve(
    call_id: Annotated[str | None, Argument(help="Needed if several calls wait.")] = None,
    thread: o.Thread = None,
    deny: Annotated[bool, o.flag("deny", "Refuse the call.")] = False,
    reason: Annotated[str | None, Option(help="Why it is refused.", metavar="TEXT")] = None,
) -> None:
    """Answer a tool call that needs approval."""
    from ...errors import Refused

    async with connect() as session:
        chosen = await session.thread(thread)
        if call_id is None:
            waiting = [call for call in (await chosen.state()).approvals if call.allow is None]
            if len(waiting) != 1:
                ids = ", ".join(f"{call.call_id} ({call.tool})" for call in waiting)
                cause = f"Several calls wait. Name one: {ids}" if ids else "No call waits."
                raise Refused("no_such_call", cause)
            call_id = waiting[0].call_id
        await session.tell_standing(chosen, await chosen.approve(call_id, not deny, reason))


@command(STEER, 'complete release --evidence "v2 is live"')
async def _complete(
    which: o.One,
    evidence: Annotated[str | None, Option(help="Kept with the goal.", metavar="TEXT")] = None,
    result: Annotated[
        str | None, Option(help="Its result, as JSON. - is standard input.", metavar="FILE")
    ] = None,
) -> None:
    """Mark a goal complete, with no check."""
    from ..inputs import read_json

    given = None if result is None else read_json(result)
    await _steer(which.id, "complete", evidence=evidence, result=given)


@command(STEER, "clear release")
async def _clear(which: o.One) -> None:
    """Remove a goal. Its todos and conversation stay."""
    await _steer(which.id, "clear")


@command(STEER, "delete --phase complete --dry-run")
async def _delete(
    which: o.Many,
    yes: o.Yes = False,
    without_journal: Annotated[
        bool, o.flag("without-journal", "Delete it even if its journal cannot be found.")
    ] = False,
) -> int:
    """Erase threads for good, with history and conversation."""
    from .bulk import delete

    return await delete(which, yes, without_journal)


@command(STEER, "todos set PLAN.md --thread release")
async def _todos(
    action: Annotated[Literal["show", "set", "clear", "delete"], Argument()] = "show",
    file: Annotated[str, Argument(help="For set: Markdown or JSON, or - for stdin.")] = "-",
    thread: o.Thread = None,
    task_queue: o.TaskQueue = None,
    json: o.Json = False,
) -> None:
    """Show or change the checklist."""
    from ..inputs import checklist, read

    items = checklist(read(file)) if action == "set" else []
    async with connect() as session:
        chosen = await session.thread(thread, task_queue, whole=action == "set")
        if action == "set":
            await chosen.set_todos(items)
        elif thread is not None:
            await chosen.task_queue()  # a misspelt thread is an error, not an empty list
        if action in ("clear", "delete"):
            await (chosen.clear_todos() if action == "clear" else chosen.delete_todos())
        todos = await chosen.todos()
    if json:
        tell_json(todos)
    elif todos.items:
        tell(todos.markdown)
    else:
        warn("No todos.")


@command(STEER, "tick --idle 30m --max 5")
async def _tick(
    idle: Annotated[
        float | None, Option(parser=amounts.seconds, metavar="TIME", help="Only if idle this long.")
    ] = None,
    most: Annotated[int, Option("--max", min=1, help="At most this many, oldest first.")] = 10,
    task_queue: Annotated[str | None, Option(help="Default: all.", metavar="NAME")] = None,
    json: o.Json = False,
) -> int:
    """Give scheduled goals one turn each."""
    async with connect() as session:
        async for row in session.goals.threads(phase="working"):
            if row.drive == "scheduled" and task_queue in (None, row.task_queue):
                await session.stand_by(row.task_queue)
        session.goals.task_queue = task_queue or ""
        report = await session.goals.tick(
            idle=idle or 0, max_per_tick=most, everywhere=not task_queue
        )
    if json:
        tell_json(report)
    else:
        tell("\n".join(f"{name}: ticked." for name in report.ticked) or "No goal is due.")
    for name, cause in report.failed.items():
        warn(f"Error: {name}: {cause}")
    return 1 if report.failed else 0
