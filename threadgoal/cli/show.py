"""The commands that only look."""

import shutil
import sys
from contextlib import aclosing
from types import SimpleNamespace

from ..embedded import EmbeddedServer
from ..rules.listing import Listing
from ..rules.text import headline
from ..server import configured_address
from .session import open_session
from .terminal import counted, tell, tell_json, warn


async def status(args: SimpleNamespace) -> None:
    async with open_session() as session:
        thread = await session.thread(args.thread)
        state, queue = await thread.state(), await thread.task_queue()
        if args.json:
            return tell_json(state)
        from rich.console import Console

        from . import view

        if sys.stdout.isatty():
            Console().print(view.panel(state, queue))
        else:
            tell(view.lines(state, queue))
        if link := session.server.link(thread.id):
            tell(f"History: {link}")
        if state.goal and state.goal.phase == "working" and state.goal.drive != "external":
            await session.remark_if_idle(thread)
        return None


async def watch(args: SimpleNamespace) -> int | None:
    from .live import Screen, exit_code

    async with open_session() as session:
        thread = await session.thread(args.thread)
        screen = Screen(await thread.task_queue())
        try:
            async with aclosing(thread.watch()) as states:
                first = True
                async for state in states:
                    if first and (state.turn or state.messages):
                        await session.remark_if_idle(thread)
                    first = False
                    if args.json:
                        tell_json(state, indent=None)
                    else:
                        screen.show(state)
                    if (code := exit_code(state)) is not None:
                        return code
        finally:
            screen.close()
    return None


async def list_threads(args: SimpleNamespace) -> None:
    async with open_session() as session:
        found = session.goals.threads(phase=args.phase, prefix=args.prefix or "")
        rows = sorted([row async for row in found], key=lambda row: row.thread_id)
    if args.json:
        tell_json(rows)
    elif rows:
        tell(table(rows))
        warn(counted(len(rows), "thread"))
    else:
        warn("No thread matches." if args.phase or args.prefix else "No threads yet.")


def table(rows: list[Listing]) -> str:
    """Padded by hand: a table widget takes seconds over thousands of rows."""
    cells = [("THREAD", "PHASE", "TURNS", "TOKENS", "COST", "OBJECTIVE")]
    for row in rows:
        cost = f"${row.cost_used:,.2f}" if row.cost_used else "-"
        spend = (str(row.turns_used), f"{row.tokens_used:,}", cost)
        cells.append(
            (
                row.thread_id,
                row.phase or ("encoded" if row.encoded else "no goal"),
                *spend,
                row.objective,
            )
        )
    widths = [max(len(cell[i]) for cell in cells) for i in range(5)]
    starts = [
        "  ".join(f"{cell[i]:{'<<>>>'[i]}{width}}" for i, width in enumerate(widths))
        for cell in cells
    ]
    columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else 1000
    room = max(columns - len(starts[0]) - 2, 12)
    lines = [f"{starts[0]}  OBJECTIVE"]
    for start, row in zip(starts[1:], rows, strict=True):
        lines.append(f"{start}  {headline(row.objective, room)}")
        if sys.stdout.isatty() and row.detail and row.phase != "complete":
            lines.append(f"  ↳ {headline(row.detail, columns - 4)}")
    return "\n".join(lines)


async def server(args: SimpleNamespace) -> int:
    embedded = EmbeddedServer()
    if address := configured_address():
        warn(f"Commands use the server at {address}, not the embedded one.")
    if args.action == "stop":
        tell("Stopped the embedded server." if await embedded.stop() else "It was not running.")
        return 0
    record = await embedded.ensure() if args.action == "start" else embedded.record()
    running = record.process() is not None
    where = {"address": record.address, "ui": record.ui, "pid": record.pid} if running else {}
    if args.json:
        tell_json({"running": running, **where, "data": str(embedded.root)})
    elif running:
        tell(f"Running at {record.address}, process {record.pid}\nWeb UI: {record.ui}")
        tell(f"Data: {embedded.root}")
    else:
        tell("The embedded server is not running. The next command that needs it starts it.")
    return 0 if running else 5
