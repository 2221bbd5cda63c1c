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
from ..workspace.check_run import CheckRun
from ..workspace.history import History
from ..workspace.merge import Merge
from ..workspace.removal import make_way_for_next_goal
from ..workspace.runners import Report
from ..workspace.workspace import Workspace
from ..workspace.worktree import Worktree, markers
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
class Work:
    """A goal's work, and what it has to pass."""

    worktree: Worktree
    check: CommandCheck | None
    timeout: float


@dataclass
class Branch(Work):
    """The work of a complete goal, which waits to be merged."""

    thread: Thread
    row: Row
    onto: str = ""
    """The commit that it was added to."""
    tip: str = ""
    """Its own commit that was tried last."""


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
    earlier: list[Work] = field(default_factory=list)
    """What was merged before this merge began."""
    merged: list[Branch] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """The cause, by thread id."""

    async def run(self, branches: Sequence[Branch]) -> None:
        merge = self.merge
        with merge.under_way():
            await asyncio.to_thread(merge.require_room, [b.worktree.tip() for b in branches])
            while branches:
                for branch in branches:
                    try:
                        await self._take(branch)
                    except GoalError as error:
                        self._leave_out(branch, str(error))
                branches = await self._take_back_what_changed()
            if self.merged:
                async with Workspace.of(merge.repository).locked():
                    await asyncio.to_thread(merge.deliver)

    def _leave_out(self, branch: Branch, cause: str) -> None:
        self.left_out[branch.thread.id] = cause
        self.tell(f"{branch.thread.id}: left out.")

    async def _take_back_what_changed(self) -> list[Branch]:
        """A goal may get a message or an edit after it passed. Returns those to try again."""
        for place, branch in enumerate(self.merged):
            row = await branch.thread.listing()
            is_idle = row.phase == "complete" and not row.remedy
            if not (is_idle and await _committed(branch.worktree) == branch.tip):
                self._leave_out(branch, "It got a message or an edit meanwhile. Merge it again.")
                later, self.merge.head = self.merged[place + 1 :], branch.onto
                del self.merged[place:]
                return later
        return []

    async def _take(self, branch: Branch) -> None:
        """Add the branch to the work so far, or raise the reason why not."""
        name, tries, branch.onto = branch.thread.id, SENT_BACK, self.merge.head
        history = History(Workspace.of(branch.worktree), branch.worktree.folder)
        if lacking := await asyncio.to_thread(self.merge.lacks, branch.worktree):
            raise GoalError(f"It builds on unmerged work of {headline(', '.join(lacking), 300)}.")
        await self._require_verified(branch, history)
        while misfit := await self._try(branch):
            if not tries:
                raise GoalError(f"{misfit.summary} Its agent did not fix that.")
            self.tell(f"{name}: {misfit.summary} It goes back to its agent.")
            try:
                await self._send_back(branch, history, misfit)
            except GoalError as error:
                raise GoalError(f"{misfit.summary} {error}") from None
            tries -= 1
        self.merged.append(branch)
        self.tell(f"{name}: {'passes' if self._checks(branch) else 'fits, with no check to run'}.")

    async def _require_verified(self, branch: Branch, history: History) -> None:
        """A person may have changed the work, in its worktree or on its branch."""
        thread = branch.thread
        if was_sent_back(branch.row, branch.worktree):
            self.tell(f"{thread.id}: An earlier merge sent it back, and its agent goes on.")
            await self.start_agent(thread)
            await _until_complete(thread)
        await _committed(branch.worktree)
        has_changed = await asyncio.to_thread(history.has_changed_since_verified)
        if (row := await thread.listing()).phase != "complete":
            raise GoalError(f"Its phase is {row.phase} now.")
        if row.remedy and row.remedy.step != "resume":
            raise GoalError("A message to it has no answer yet. The report gives the next step.")
        if has_changed or row.remedy:
            self.tell(f"{thread.id}: Its work has changed since it was verified, so it is checked.")
            await self.start_agent(thread)
            await _verify_again(thread)

    async def _try(self, branch: Branch) -> Misfit | None:
        merge = self.merge
        tip = branch.tip = branch.worktree.tip()
        merged = await asyncio.to_thread(merge.add, tip)
        if branch.worktree.has_others_work and await asyncio.to_thread(merge.adds_nothing, merged):
            raise GoalError("It was sent back, and its agent dropped all of its changes.")
        if not merged.is_clean:
            summary = f"It conflicts in {headline(', '.join(merged.conflicts), 200)}."
            return Misfit(summary, listed(_CONFLICT, merged.conflicts, most=100))
        commit = await asyncio.to_thread(merge.commit, merged, tip, branch.row.objective)
        if left := await asyncio.to_thread(
            markers.unresolved, merge.repository, merge.head, commit
        ):
            return Misfit(left, left)
        for (command, _), work in self._checks(branch).items():
            if (result := await self._run(work, commit)).passed:
                continue
            if not (isinstance(work, Branch) or (await self._run(work, merge.head)).passed):
                self.tell(f"The check of {work.worktree.thread_id} fails without this goal too.")
                self.earlier.remove(work)
                continue
            output = quoted("output", clip(result.output, 8 * KB))
            cause = f"This check fails on the merged files:\n{output}"
            return Misfit(f"Merged, it fails `{headline(command)}`.", cause)
        merge.head = commit
        return None

    def _checks(self, branch: Branch) -> dict[tuple[str, str], Work]:
        """Its own, and those of the goals before it, which it must not break. Each runs once."""
        beside = (each for each in self.earlier if _is_beside(each.worktree, branch.worktree))
        return {
            (each.check.command, each.worktree.subfolder): each
            for each in (*beside, branch, *self.merged)
            if each.check
        }

    async def _run(self, work: Work, commit: str) -> CheckRun:
        assert work.check
        await asyncio.to_thread(self.merge.check_out, commit)
        workspace = self.merge.workspace(work.worktree.subfolder)
        return await replace(work.check, workspace=workspace).run(work.timeout)

    async def _counts(self, branch: Branch, history: History) -> dict[str, Report]:
        """The tests of the work so far, if the goal is held to a count of its tests."""
        with history.opened() as (_, record):
            first = record.reports.get(branch.check.command) if branch.check else None
        if not (branch.check and first and first.runners):
            return {}
        tests = (await self._run(branch, self.merge.head)).tests
        return {branch.check.command: tests.model_copy(update={"failing": []})}

    async def _send_back(self, branch: Branch, history: History, misfit: Misfit) -> None:
        thread = branch.thread
        await self.start_agent(thread)
        if (goal := await thread.goal()) and (budget := goal.spent()):
            raise GoalError(f"Its {budget.replace('_', ' ')} is spent, so it cannot go back.")
        if goal and goal.scores:
            raise GoalError("It was run to improve its score, which a change could spoil.")
        counts = await self._counts(branch, history)
        async with history.workspace.locked():
            note = await asyncio.to_thread(self.merge.bring_into, history, counts)
        cause = f"{misfit.cause}\n\n{clip(note, 4 * KB)}".strip()
        await thread.user_turn(_BROUGHT_IN.format(cause=cause))
        await _until_complete(thread)
        await _verify_again(thread)  # a goal of an earlier release takes a message as chat


def _is_beside(merged: Worktree, other: Worktree) -> bool:
    """Whether the two are of one list, or were under way together. Older checks may be obsolete."""
    lists = {each.thread_id.rpartition("/")[0] or each.thread_id for each in (merged, other)}
    return len(lists) == 1 or not merged.was_merged_before(other)


async def _committed(worktree: Worktree) -> str:
    """The branch's commit, once it has what a person has changed in the worktree."""
    async with (workspace := Workspace.of(worktree)).locked():
        if workspace.folder.is_dir():
            await asyncio.to_thread(workspace.mend)
            await asyncio.to_thread(workspace.commit, "Keep what was uncommitted")
        return await asyncio.to_thread(worktree.tip)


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
