"""Merging complete goals in order. One that does not fit goes back to its agent."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ..display import words
from ..display.row import Row
from ..errors import GoalError
from ..rules.goal import Goal
from ..rules.prompt import quoted
from ..rules.text import KB, clip, headline, listed
from ..workspace.check import CommandCheck
from ..workspace.history import History
from ..workspace.merge import Merge
from ..workspace.removal import make_way_for_next_goal
from ..workspace.workspace import Workspace
from ..workspace.worktree import Worktree
from .thread import Thread

SENT_BACK = 2
"""How often one goal may go back, as its conflict may hide a failing check."""
LONGEST_WAIT = timedelta(minutes=5)
_BROUGHT_IN = (
    "Other work has been merged into your workspace, and it does not fit with yours. {cause}\n\n"
    "Make both your objective and that other work hold, and then call goal_complete."
)
_CONFLICT = "These files conflict. Edit each to keep what both sides meant, with no markers left:"


@dataclass
class Branch:
    """A complete goal's work, and what it has to pass."""

    thread: Thread
    row: Row
    worktree: Worktree
    check: CommandCheck | None
    timeout: float


@dataclass(frozen=True)
class Misfit:
    """Why a branch cannot be merged, for a person and for its agent."""

    summary: str
    cause: str


@dataclass
class Merging:
    """One merge of several branches of one repository."""

    merge: Merge
    start_agent: Callable[[Thread], Awaitable[None]]
    """It sees to it that something runs the thread's turns."""
    tell: Callable[[str], None]
    merged: list[Branch] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """The cause, by thread id."""

    async def run(self, branches: Sequence[Branch]) -> None:
        merge = self.merge
        with merge.under_way():
            await asyncio.to_thread(merge.require_room, [b.worktree.tip() for b in branches])
            for branch in branches:
                try:
                    await self._take(branch)
                except GoalError as error:
                    self.left_out[branch.thread.id] = str(error)
                    self.tell(f"{branch.thread.id}: left out.")
            if self.merged:
                async with Workspace.of(merge.repository).locked():
                    await asyncio.to_thread(merge.deliver)

    async def _take(self, branch: Branch) -> None:
        """Add the branch to the work so far, or raise the reason why not."""
        name, history = (
            branch.thread.id,
            History(Workspace.of(branch.worktree), branch.worktree.folder),
        )
        await self._require_verified(branch, history)
        tip, tries = branch.worktree.tip(), SENT_BACK
        while misfit := await self._try(branch, tip):
            if not tries:
                raise GoalError(f"{misfit.summary} Its agent did not fix that.")
            self.tell(f"{name}: {misfit.summary} It goes back to its agent.")
            try:
                await self._send_back(branch, history, misfit)
            except GoalError as error:
                raise GoalError(f"{misfit.summary} {error}") from None
            tip, tries = branch.worktree.tip(), tries - 1
        self.merged.append(branch)
        self.tell(f"{name}: {'passes' if self._checks(branch) else 'fits, with no check to run'}.")

    async def _require_verified(self, branch: Branch, history: History) -> None:
        """A person may have changed the work, in its worktree or on its branch."""
        thread, workspace = branch.thread, history.workspace
        if branch.row.phase != "complete":
            self.tell(f"{thread.id}: An earlier merge sent it back, and its agent goes on.")
            await self.start_agent(thread)
            await _until_complete(thread)
        async with workspace.locked():
            if workspace.folder.is_dir():
                await asyncio.to_thread(workspace.mend)
                await asyncio.to_thread(workspace.commit, "Keep what was uncommitted")
            has_changed = await asyncio.to_thread(history.has_changed_since_verified)
        if (row := await thread.listing()).phase != "complete":
            raise GoalError(f"Its phase is {row.phase} now.")
        if has_changed or row.remedy:
            self.tell(f"{thread.id}: Its work has changed since it was verified, so it is checked.")
            await self.start_agent(thread)
            await _verify_again(thread)

    async def _try(self, branch: Branch, tip: str) -> Misfit | None:
        merge = self.merge
        merged = await asyncio.to_thread(merge.add, tip)
        if branch.worktree.has_others_work and await asyncio.to_thread(merge.adds_nothing, merged):
            raise GoalError("It was sent back, and its agent dropped all of its changes.")
        if not merged.is_clean:
            summary = f"It conflicts in {headline(', '.join(merged.conflicts), 200)}."
            return Misfit(summary, listed(_CONFLICT, merged.conflicts, most=100))
        commit = await asyncio.to_thread(merge.commit, merged, tip, branch.row.objective)
        if await asyncio.to_thread(merge.unresolved, commit):
            cause = (
                "Conflict markers, which begin with <<<<<<< and >>>>>>>, are still in its files."
            )
            return Misfit(cause, cause)
        for (command, subfolder), (check, timeout) in self._checks(branch).items():
            await asyncio.to_thread(merge.check_out, commit)
            result = await replace(check, workspace=merge.workspace(subfolder)).run(timeout)
            if not result.passed:
                output = quoted("output", clip(result.output, 8 * KB))
                cause = f"This check fails on the merged files:\n{output}"
                return Misfit(f"Merged, it fails `{headline(command)}`.", cause)
        merge.head = commit
        return None

    def _checks(self, branch: Branch) -> dict[tuple[str, str], tuple[CommandCheck, float]]:
        """Its own, and those of the goals before it, which it must not break. Each runs once."""
        return {
            (each.check.command, each.worktree.subfolder): (each.check, each.timeout)
            for each in (branch, *self.merged)
            if each.check
        }

    async def _send_back(self, branch: Branch, history: History, misfit: Misfit) -> None:
        thread = branch.thread
        await self.start_agent(thread)
        if (goal := await thread.goal()) and (budget := goal.spent()):
            raise GoalError(f"Its {budget.replace('_', ' ')} is spent, so it cannot go back.")
        if goal and goal.scores:
            raise GoalError("It was run to improve its score, which a change could spoil.")
        async with history.workspace.locked():
            await asyncio.to_thread(self.merge.bring_into, history)
        await thread.user_turn(_BROUGHT_IN.format(cause=misfit.cause))
        await _until_complete(thread)
        await _verify_again(thread)  # a goal of an earlier release takes a message as chat


def was_sent_back(row: Row, worktree: Worktree) -> bool:
    """Whether the goal is still at work on what a merge that was cut off asked of it."""
    return worktree.has_others_work and row.phase == "working"


async def doubt_if_changed(thread: Thread, goal: Goal) -> None:
    """Mark the goal as outdated if its work has changed since it was verified."""
    history = History.stored(await thread.folder()) if goal.verified_work else None
    if (
        history
        and not goal.outdated
        and await asyncio.to_thread(history.has_changed_since_verified)
    ):
        await thread.notice("The files have changed since they were verified.", files_changed=True)


async def _verify_again(thread: Thread) -> None:
    if goal := await thread.goal():
        await doubt_if_changed(thread, goal)
        await thread.resume()  # which changes nothing unless the goal is outdated
    await _until_complete(thread)


async def _until_complete(thread: Thread) -> None:
    """Wait for the goal to stop, and raise the reason unless it is complete."""
    async with aclosing(thread.watch()) as states:
        async for state in states:
            if not (goal := state.goal):
                raise GoalError("Its goal was cleared.")
            if goal.wake_at and goal.wake_at > datetime.now(UTC) + LONGEST_WAIT:
                break
            held = words.why_unanswered(state) if state.messages else None
            if held and goal.status == "complete":
                raise GoalError(f"Its agent cannot answer, as {held}")
            if goal.stopped and not state.turn and (held or not state.messages):
                break
    if goal and goal.status != "complete":
        raise GoalError(f"Its phase is now {goal.phase}. {headline(words.why(goal), 300)}")


async def tidy(worktrees: Sequence[Worktree]) -> list[Path]:
    """Remove the worktrees and branches that are merged. Returns where any other files went."""
    return [kept for worktree in worktrees if (kept := await make_way_for_next_goal(worktree))]
