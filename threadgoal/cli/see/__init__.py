"""The commands that only look."""

import sys
from typing import Annotated, Any

from typer import Option

from .. import amounts
from .. import options as o
from ..app import SEE, command, connect
from ..terminal import tell, tell_json, warn


@command(SEE, "status release --json")
async def _status(which: o.One, json: o.Json = False) -> None:
    """Show a goal, its spend and its todos."""
    from ..which import prefix_meant

    async with connect() as session:
        if not json and (prefix := await prefix_meant(session, which.id, None)):
            from . import report, report_views

            return report_views.show(await report.gather(session, prefix, None))
        thread = await session.thread(which.id)
        state, serving = await thread.state(), await session.serving(thread)
        if json:
            return tell_json(state)
        if sys.stdout.isatty():
            from rich.console import Console

            from .panel import panel

            Console().print(panel(state, serving))
        else:
            from .view import lines

            tell(lines(state, serving))
        return session.tell_link(thread)


@command(SEE, "list --phase blocked")
async def _list(phase: o.Phase = None, prefix: o.Prefix = None, json: o.Json = False) -> None:
    """List the threads."""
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
    else:
        warn("No thread matches." if phase or prefix else "No threads yet.")


@command(SEE, "watch release")
async def _watch(which: o.One, prefix: o.Prefix = None, json: o.Json = False) -> int:
    """Follow a goal, or many, until the work stops. Exit codes are those of run."""
    from ..which import prefix_meant
    from .watch import watch_many, watch_one

    async with connect() as session:
        if (prefix := await prefix_meant(session, which.id, prefix)) is not None:
            return await watch_many(session, prefix, json)
        return await watch_one(session, await session.thread(which.id), json)


@command(SEE, "report --since 12h --markdown")
async def _report(
    prefix: o.Prefix = None,
    since: Annotated[
        float | None,
        Option(help="Only goals that changed so lately.", metavar="TIME", parser=amounts.timeout),
    ] = None,
    usage: Annotated[
        str | None,
        Option(help="Print the usage ledger instead, by thread, model or day.", metavar="BY"),
    ] = None,
    markdown: Annotated[bool, o.flag("markdown", "Print Markdown.")] = False,
    json: o.Json = False,
) -> None:
    """Show how each goal ended, what it changed and what to type next."""
    from ..which import folder_list
    from . import report, report_views
    from .usage import tell_usage

    async with connect() as session:
        if usage is not None:
            await tell_usage(session, prefix or "", since, usage, markdown=markdown, json=json)
            return
        if prefix is None and not since and (prefix := await folder_list(session)):
            warn("This is the list of this folder. For every goal, add --prefix ''.")
        found = await report.gather(session, prefix or "", since)
    if json:
        tell_json(found)
    elif markdown:
        tell(report_views.markdown(found))
    else:
        report_views.show(found)


@command(SEE, "log release --full")
async def _log(
    which: o.One,
    full: Annotated[bool, o.flag("full", "The whole conversation.")] = False,
    json: o.Json = False,
) -> None:
    """Show each turn: its spend, tools and outcome."""
    from .log import tell_entries, tell_turns

    async with connect() as session:
        thread = await session.thread(which.id)
        await (tell_entries if full else tell_turns)(thread, json)
        if (await thread.listing()).phase == "working":  # or its turn would seem to be running
            await session.remark_if_idle(thread)
