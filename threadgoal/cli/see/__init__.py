"""The commands that only look."""

import sys
from contextlib import aclosing, closing
from typing import Annotated, Any

from .. import options as o
from ..app import SEE, command, connect
from ..terminal import tell, tell_json, warn


@command(SEE, "status release --json")
async def _status(which: o.One, json: o.Json = False) -> None:
    """Show a goal, its spend and its todos."""
    async with connect() as session:
        thread = await session.thread(which.id)
        state, place = await thread.state(), await session.place(thread)
        if json:
            return tell_json(state)
        from rich.console import Console

        from . import view

        if sys.stdout.isatty():
            Console().print(view.panel(state, place))
        else:
            tell(view.lines(state, place))
        return session.tell_link(thread)


@command(SEE, "list --phase blocked")
async def _list(phase: o.Phase = None, prefix: o.Prefix = None, json: o.Json = False) -> None:
    """List the threads."""
    from ...rules.goal import NEEDING_A_PERSON
    from ...rules.text import counted
    from .table import table

    wanted: Any = phase  # the client names the nearest phase, if this is none
    async with connect() as session:
        found = session.goals.threads(phase=wanted, prefix=prefix or "")
        rows = sorted([row async for row in found], key=lambda row: row.thread_id)
        active = {row.task_queue for row in rows if row.phase in ("working", "waiting")}
        unserved = {queue for queue in active if not (json or await session.has_worker(queue))}
    if json:
        tell_json(rows)
    elif rows:
        tell(table(rows, unserved))
        warn(counted(len(rows), "thread"))
        link = session.server.link_to_stopped()
        if link and any(row.phase in NEEDING_A_PERSON for row in rows):
            warn(f"Those that need a person: {link}")
    else:
        warn("No thread matches." if phase or prefix else "No threads yet.")


@command(SEE, "watch release")
async def _watch(which: o.One, json: o.Json = False) -> int | None:
    """Follow a goal until it stops. Exit codes are those of run."""
    from ..session import Place
    from .live import Screen, exit_code

    async with connect() as session:
        thread = await session.thread(which.id)
        if (first := await thread.state()).turn or first.messages:
            await session.remark_if_idle(thread)
        with closing(Screen(Place(await thread.task_queue()))) as screen:
            async with aclosing(thread.watch()) as states:
                async for state in states:
                    if json:
                        tell_json(state, indent=None)
                    else:
                        screen.show(state)
                    if (code := exit_code(state)) is not None:
                        return code
    return None


@command(SEE, "log release --full")
async def _log(
    which: o.One,
    full: Annotated[bool, o.flag("full", "The whole conversation.")] = False,
    json: o.Json = False,
) -> None:
    """Show each turn: its spend, tools and outcome."""
    from .log import tell_entries, tell_turns

    async with connect() as session:
        await (tell_entries if full else tell_turns)(await session.thread(which.id), json)
