"""The commands that show what a goal did to its workspace, and take it back."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from . import options as o
from .app import SEE, STEER, command, connect
from .terminal import inert, tell, warn

if TYPE_CHECKING:
    from ..client.thread import Thread
    from ..workspace.undo import Undo
    from .session import Session

SHOWN = 20
_COLOURS = {"+": "green", "-": "red", "@": "cyan", "d": "yellow"}


@command(SEE, "diff release --turn 3")
async def _diff(
    which: o.One,
    turn: Annotated[int | None, typer.Option(help="Only this turn's.", metavar="N")] = None,
) -> None:
    """Show what a goal changed in its workspace, as a patch."""
    from ..rules.commands import thread_name
    from ..workspace.history import History
    from .names import folder_thread

    history = History(thread_name(folder_thread() if which.id is None else which.id))
    terminal = sys.stdout.isatty()
    patch, left_out = history.diff(turn, binary=not terminal)
    if terminal:
        for line in inert(patch.decode(errors="backslashreplace")).split("\n")[:-1]:
            typer.secho(line, fg=_COLOURS.get(line[:1]))
    else:
        sys.stdout.buffer.write(patch)
        sys.stdout.buffer.flush()
    if left_out:
        warn(_listed("Changed too, but secret, ignored or too large to show:", left_out))
    elif not patch:
        warn("No file changed.")


@command(STEER, "undo release --to 3")
async def _undo(
    which: o.One,
    to: Annotated[
        str, typer.Option(help="The end of this turn. 0 is the start.", metavar="N")
    ] = "0",
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.", metavar="")] = False,
) -> int:
    """Take back what a goal changed in its workspace."""
    import shlex

    from ..errors import Refused
    from ..rules.text import KB, clip, counted
    from ..workspace import undo
    from ..workspace.history import History

    async with connect() as session:
        thread = await session.thread(which.id)
        await _require_rest(session, thread)
        planned = undo.plan(history := History(thread.id), to.strip())
        _describe(planned)
        if not planned.files:
            return 0
        if not (yes or sys.stdin.isatty()):
            raise Refused("not_allowed", "Nothing was undone. Add --yes to do it.")
        if not (yes or typer.confirm("Undo?")):
            return 1
        await _require_rest(session, thread)
        failed = undo.carry_out(history, planned)
        done = [name for name in planned.names if name not in failed]
        tell(f"Put back {counted(len(done), 'file')}.")
        back = f"{shlex.quote(thread.id)} --to {undo.BEFORE_UNDO}{planned.number}"
        tell(f"To take this back: threadgoal undo {back}")
        news = f"The user put these files back as they were {planned.point}. Read them again:"
        try:
            history.close(f"Put the files back as they were {planned.point}")
        finally:
            await thread.notice(clip(_listed(news, done), 3 * KB), files_changed=True)
    if failed:
        warn(_listed("Error: Could not put back:", (f"{n}: {why}" for n, why in failed.items())))
    return 1 if failed else 0


async def _require_rest(session: "Session", thread: "Thread") -> None:
    import shlex

    from ..errors import Refused

    state = await thread.state()
    goal, turn = state.goal, state.turn
    if turn and turn.interrupted and not (await session.place(thread)).has_worker:
        turn = None  # its worker was killed, and the next one will only count what it spent
    due = goal and not goal.stopped
    unfinished = goal and goal.status != "complete"
    if turn and turn.interrupted:
        raise Refused("not_allowed", "The last turn is still stopping. Try again in a moment.")
    if turn or due or (state.messages and not (state.parked or unfinished)):
        cause = "A turn is running" if turn else "A turn may start at any moment"
        way = f"threadgoal pause {shlex.quote(thread.id)}"
        raise Refused("not_allowed", f"{cause}, and would work on these files. Pause first: {way}")


def _describe(undo: "Undo") -> None:
    if undo.files:
        marked = (name + " (deleted)" * (not undo.files[name][1]) for name in undo.names)
        tell(_listed(f"In {undo.workspace}, these go back to how they were {undo.point}:", marked))
        tell("An edit that anyone made during a turn counts as that turn's.")
    else:
        tell(f"There is nothing to undo. What the goal changed is as it was {undo.point}.")
    if undo.shared:
        also = "These may hold your work or another goal's too. It goes, but a snapshot keeps it:"
        tell(_listed(also, undo.shared, most=len(undo.shared)))
    if undo.uncovered:
        tell(_listed("These stay as they are, being ignored or very large:", undo.uncovered))


def _listed(heading: str, names: Iterable[str], most: int = SHOWN) -> str:
    lines = [name.replace("\n", "\\n") for name in names]
    more = [f"and {len(lines) - most:,} more"] if lines[most:] else []
    return "\n  ".join([heading, *lines[:most], *more])
