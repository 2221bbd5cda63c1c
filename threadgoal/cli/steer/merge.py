"""`merge`: choosing the goals, asking, and telling what came of it."""

import asyncio
import sys
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

import typer

from ...client.merging import Branch, Merging, Work, tidy, was_sent_back
from ...client.thread import Thread
from ...display.row import Row
from ...errors import GoalError, Refused
from ...rules.text import counted, listed
from ...settings import Settings
from ...workspace.check import CommandCheck
from ...workspace.merge import Merge
from ...workspace.workspace import Workspace
from ...workspace.worktree import Worktree
from ..changes import tell_kept
from ..session import Session
from ..start.saved import Saved
from ..terminal import tell, warn
from ..which import list_rows, prefix_meant
lazy from ..start.saved_agent import SavedAgent


async def merge(thread_id: str | None, prefix: str | None, yes: bool) -> int:
    async with Session() as session:
        if (prefix := await prefix_meant(session, thread_id, prefix)) is None:
            rows = [await (await session.thread(thread_id)).listing()]
        elif not (rows := await list_rows(session, prefix) if prefix.strip() else []):
            raise Refused("no_thread", f"No thread with a goal starts with {prefix!r}.")
        branches, merged, unfinished = await _sort_out(session, rows)
        if unfinished:
            warn(listed("These are not complete, so they are left out:", unfinished))
        left_out: dict[str, str] = {}
        if branches:
            into = Merge(branches[0].worktree.repository)
            if not _is_agreed(into, branches, yes):
                return 1
            async with AsyncExitStack() as workers:
                merging = Merging(into, _Agents(session, workers).start, tell, _earlier(branches))
                await merging.run(branches)
            _tell_outcome(merging)
            merged += [branch.worktree for branch in merging.merged]
            left_out = merging.left_out
        else:
            tell("There is nothing to merge.")
        for kept in await tidy(merged):
            tell_kept(kept)
        for worktree in (each for each in merged if each.start):
            warn(f"{worktree.thread_id} has changed since it was merged, so its branch stays.")
    return 4 if left_out or unfinished else 0


async def _sort_out(
    session: Session, rows: list[Row]
) -> tuple[list[Branch], list[Worktree], list[str]]:
    """The branches to merge, the worktrees that are merged already, and the unfinished goals."""
    branches, merged, unfinished = [], [], []
    for row in rows:
        folder = await session.folder(row.thread_id)
        setup, worktree = Saved.load(folder), Worktree.of(folder)
        if not (setup and setup.worktree and worktree):
            warn(f"{row.thread_id} did not work with --worktree, so it has no branch.")
        elif row.phase != "complete" and not was_sent_back(row, worktree):
            unfinished.append(f"{row.thread_id}: {row.phase or 'no goal'}")
        elif await asyncio.to_thread(worktree.has_work_to_merge):
            thread = session.goals.thread(row.thread_id)
            branch = Branch(worktree, *_check(setup, worktree), thread, row)
            branches.append((setup.item.position if setup.item else 0, branch))
        elif worktree.start:
            merged.append(worktree)
    if len({branch.worktree.repository for _, branch in branches}) > 1:
        raise Refused("invalid", "These goals are of several repositories. Give a longer --prefix.")
    return [branch for _, branch in sorted(branches, key=lambda p: p[0])], merged, unfinished


def _check(setup: Saved, worktree: Worktree) -> tuple[CommandCheck | None, float]:
    check = setup.own_check().command_check(Workspace.of(worktree))
    return check, setup.check_timeout or Settings().check_timeout


def _earlier(branches: list[Branch]) -> list[Work]:
    """The repository's goals that are merged already."""
    waiting = {branch.worktree.folder for branch in branches}
    return [
        Work(other, *_check(setup, other))
        for other in branches[0].worktree.others()
        if other.folder not in waiting and other.is_merged() and (setup := Saved.load(other.folder))
    ]


@dataclass
class _Agents:
    """A worker starts when a goal first needs it, and stays to the end, as handovers take time."""

    session: Session
    stack: AsyncExitStack
    started: set[str] = field(default_factory=set)

    async def start(self, thread: Thread) -> None:
        if (queue := await thread.task_queue()) in self.started:
            return
        await self.session.stand_by(queue, anywhere=True)
        if not (agent := await SavedAgent.of(self.session, thread)):
            raise GoalError("Its agent cannot be started from here. Use threadgoal run.")
        await self.stack.enter_async_context(agent.running(thread))
        self.started.add(queue)


def _is_agreed(merge: Merge, branches: list[Branch], yes: bool) -> bool:
    heading = f"To merge into {merge.branch} of {merge.repository}, in this order:"
    tell(listed(heading, (branch.row.objective for branch in branches), most=len(branches)))
    if not (yes or sys.stdin.isatty()):
        raise Refused("not_allowed", "Nothing was merged. Add --yes to do it.")
    return yes or typer.confirm("Merge? A goal that does not fit goes back to its agent.")


def _tell_outcome(merging: Merging) -> None:
    merge, goals = merging.merge, counted(len(merging.merged), "goal")
    moved = f"Merged {goals}. {merge.branch} moved from {merge.start[:7]} to {merge.head[:7]}."
    tell(moved if merging.merged else "Nothing was merged.")
    if causes := [f"{name}: {cause}" for name, cause in merging.left_out.items()]:
        tell(listed("Left out:", causes, most=len(causes)))
