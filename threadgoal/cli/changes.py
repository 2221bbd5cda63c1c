"""The commands that show what a goal did to its workspace, and take it back."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..rules.text import listed
from . import options as o
from .app import SEE, STEER, command, connect
from .terminal import inert, tell, warn

if TYPE_CHECKING:
    from ..client.thread import Thread
    from ..workspace.history import History
    from ..workspace.undo import Undo
    from .session import Session

_COLOURS = {"+": "green", "-": "red", "@": "cyan", "d": "yellow"}


@command(SEE, "diff release --turn 3")
async def _diff(
    which: o.One,
    prefix: o.Prefix = None,
    turn: Annotated[int | None, typer.Option(help="Only this turn's.", metavar="N")] = None,
    stat: Annotated[bool, o.flag("stat", "Only the files, and how many lines.")] = False,
) -> None:
    """Show what a goal, or each goal of a list, changed in its workspace."""
    from ..errors import Refused
    from ..workspace.history import History, changes_of
    from .which import list_rows, prefix_meant

    if stat and turn is not None:
        raise Refused("invalid", "--stat is for a whole goal. Leave out --turn.")
    async with connect() as session:
        if (prefix := await prefix_meant(session, which.id, prefix)) is None:
            await _warn_of_sub_goals(session, thread := await session.thread(which.id))
            return _show(await _history(thread), turn, stat)
        if turn is not None:
            raise Refused("invalid", "--turn is for one goal. Name its thread.")
        if not (rows := await list_rows(session, prefix)):
            raise Refused("no_thread", f"No thread with a goal starts with {prefix!r}.")
        for row in rows:
            tell(f"# {row.thread_id}: {row.objective}")  # git apply passes over this line
            folder = await session.folder(row.thread_id)
            if changes_of(folder, row.goal_id) and (history := History.stored(folder)):
                _show(history, None, stat)
    return None


async def _warn_of_sub_goals(session: Session, thread: Thread) -> None:
    from .family import changes_below

    if said := await changes_below(session, await thread.listing()):
        warn(said)


def _show(history: History, turn: int | None, stat: bool) -> None:
    from ..workspace.changes import LOST

    if stat:
        tell(history.changes().summary(most=10_000))
        return
    terminal = sys.stdout.isatty()
    patch, left_out = history.diff(turn, binary=not terminal)
    if terminal:
        for line in inert(patch.decode(errors="backslashreplace")).split("\n")[:-1]:
            typer.secho(line, fg=_COLOURS.get(line[:1]))
    else:
        sys.stdout.buffer.write(patch)
        sys.stdout.buffer.flush()
    lost = [name for name in history.changes().lost if name in left_out]
    if others := [name for name in left_out if name not in lost]:
        warn(listed("Changed too, but secret, ignored or too large to show:", others))
    if lost:
        warn(listed(LOST, lost))
    if not (patch or left_out):
        warn("No file changed.")


@command(STEER, "undo release --to 3")
async def _undo(
    which: o.One,
    to: Annotated[
        str, typer.Option(help="The end of this turn. 0 is the start.", metavar="N")
    ] = "0",
    yes: o.Yes = False,
) -> int:
    """Take back what a goal changed in its workspace."""
    from ..errors import Refused
    from ..workspace import undo

    def give_up() -> None:
        raise Refused("not_allowed", "Another goal has a turn in this folder. Nothing was undone.")

    async with connect() as session:
        thread, to = await session.thread(which.id), to.strip()
        await _require_rest(session, thread)
        await _warn_of_sub_goals(session, thread)
        history = await _history(thread, of_any_goal=to.startswith(undo.BEFORE_UNDO))
        async with history.workspace.locked(give_up):
            _describe(planned := undo.plan(history, to))
        if not planned.files:
            return 0
        if not (yes or sys.stdin.isatty()):
            raise Refused("not_allowed", "Nothing was undone. Add --yes to do it.")
        if not (yes or typer.confirm("Undo?")):
            return 1
        await _require_rest(session, thread)
        async with history.workspace.locked(give_up):
            return await _carry_out(thread, history, planned)


async def _carry_out(thread: Thread, history: History, planned: Undo) -> int:
    import shlex

    from ..rules.text import KB, clip, counted
    from ..workspace import undo

    # The thread hears first, so that a kill cannot leave it verified with its files gone.
    news = f"The user put these files back as they were {planned.point}. Read them again:"
    await thread.post("notice", text=clip(listed(news, planned.names), 3 * KB), files_changed=True)
    failed = undo.carry_out(history, planned)
    tell(f"Put back {counted(sum(name not in failed for name in planned.names), 'file')}.")
    back = f"{shlex.quote(thread.id)} --to {undo.BEFORE_UNDO}{planned.number}"
    tell(f"To take this back: threadgoal undo {back}")
    if failed:
        warn(listed("Error: Could not put back:", (f"{n}: {why}" for n, why in failed.items())))
    history.workspace.commit(f"Put the files back as they were {planned.point}")
    return 1 if failed else 0


async def _history(thread: Thread, *, of_any_goal: bool = False) -> History:
    """The snapshots of the thread's latest goal. Those of an earlier goal are never used for it."""
    from ..errors import Refused
    from ..workspace.history import History

    row = await thread.listing()
    if not (history := History.stored(await thread.folder())):
        raise Refused(
            "not_allowed",
            f"This machine has no snapshots of thread {thread.id}. "
            "A worker takes them when it runs a turn in a workspace. For another thread, such as "
            "one of a list, give --thread.",
        )
    if of_any_goal or row.goal_id in (recorded := history.changes().goal_ids):
        return history
    state = await thread.state()
    goals = [goal for goal in (*state.past_goals, state.goal) if goal]
    if goals and goals[-1].first_id not in recorded:
        cause = f"The latest goal of thread {thread.id} has no snapshots on this machine"
        raise Refused("not_allowed", f"{cause}, as it has not worked here.")
    return history


def tell_kept(folder: Path | None) -> None:
    if folder:
        tell(f"The worktree had files that no commit holds. They are now in {folder}")


async def _require_rest(session: Session, thread: Thread) -> None:
    import shlex

    from ..errors import Refused

    state = await thread.state()
    goal, turn = state.goal, state.turn
    if turn and turn.interrupted and not (await session.serving(thread)).has_worker:
        turn = None  # its worker was killed, and the next one will only count what it spent
    due = goal and not goal.stopped
    unfinished = goal and goal.status != "complete"
    if turn and turn.interrupted:
        raise Refused("not_allowed", "The last turn is still stopping. Try again in a moment.")
    if turn or due or (state.messages and not (state.parked or unfinished)):
        cause = "A turn is running" if turn else "A turn may start at any moment"
        way = f"threadgoal pause {shlex.quote(thread.id)}"
        raise Refused("not_allowed", f"{cause}, and would work on these files. Pause first: {way}")


def _describe(undo: Undo) -> None:
    if undo.files:
        marked = (name + " (deleted)" * (not undo.files[name][1]) for name in undo.names)
        tell(listed(f"In {undo.workspace}, these go back to how they were {undo.point}:", marked))
        tell("An edit that anyone made during a turn counts as that turn's.")
    else:
        tell(f"There is nothing to undo. What the goal changed is as it was {undo.point}.")
    if undo.shared:
        also = "These may hold your work or another goal's too. It goes, but a snapshot keeps it:"
        tell(listed(also, undo.shared, most=len(undo.shared)))
    if undo.uncovered:
        tell(listed("These stay as they are, as no snapshot can put them back:", undo.uncovered))
