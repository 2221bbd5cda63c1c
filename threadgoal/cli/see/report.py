"""What became of many goals. It reads their rows and this machine's files, and asks no thread."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import chain
from pathlib import Path

from ...client.folder import namespace_id
from ...display.row import Row
from ...display.words import NOT_VERIFIED
from ...errors import GoalError
from ...journal.owners import Owner
from ...rules.goal import NEEDING_A_PERSON, QUESTIONS
from ...rules.text import KB, clip
from ...workspace.changes import ChangedFile, Changes
from ...workspace.history import History
from ...workspace.worktree import Worktree
from ...workspace.worktree.conflicts import conflicts
from ..family import changes_below, paying
from ..names import RUN_QUEUE, Serving, selector, thread_flag
from ..next_step import next_step
from ..session import Session
from .table import is_active, shown_phase

VERIFIED = "Verified by"


@dataclass
class GoalReport:
    """One goal."""

    thread_id: str
    objective: str
    outcome: str
    """Its phase, or "no worker" if it should be at work and nothing runs it."""
    needs_a_person: bool
    why: str
    """The reason for the outcome. For a complete goal, what verified it."""
    question: str | None
    summary: str
    """The agent's last reply, if the goal has stopped and this machine has its journal."""
    proof: str
    review: str
    remarks: str
    turns: int
    tokens: int
    cost: float
    files: list[ChangedFile] | None
    """Null if this machine has no snapshots of its workspace."""
    ignored_files: list[str]
    """The changed files that Git ignores."""
    lost_files: list[str]
    """The changed files that no snapshot holds."""
    left_out: list[str]
    """What its worktree had at the last claim, and its branch lacks."""
    branch: str | None
    merged: bool
    conflicts: dict[str, list[str]]
    """The threads whose branches conflict with its own, or "your branch", with the files."""
    next: str | None


@dataclass
class Report:
    """The goals, with those that need a person first, and their totals."""

    goals: list[GoalReport]
    outcomes: dict[str, int]
    tokens: int
    cost: float
    merge: list[str]
    """The commands that merge the complete goals, with one for each list."""


async def gather(session: Session, prefix: str, since: float | None) -> Report:
    rows = [row async for row in session.goals.threads(prefix=prefix) if row.phase]
    if since:
        start = datetime.now(UTC) - timedelta(seconds=min(since, 10**9))
        rows = [row for row in rows if is_active(row) or (row.updated_at or start) >= start]
    return await of(session, rows)


async def of(session: Session, rows: Iterable[Row]) -> Report:
    rows = list(rows)
    queues = {row.task_queue for row in rows if row.remedy or is_active(row)}
    served = {queue for queue in queues if await session.has_worker(queue)}
    items, to_merge = [], list[Worktree]()
    for row in rows:
        folder = await session.folder(row.thread_id)
        items.append(item := _item(row, folder, row.task_queue in served, to_merge))
        item.summary = await _summary(session, row)
        item.remarks = f"{item.remarks} {await changes_below(session, row)}".strip()
    found = conflicts(to_merge)
    for item in items:
        item.conflicts = found.get(item.thread_id, {})
    waiting = {worktree.thread_id for worktree in to_merge}
    runs = {row.task_queue.removeprefix(RUN_QUEUE) for row in rows if row.thread_id in waiting}
    items.sort(key=lambda i: (not i.needs_a_person, i.outcome == "complete", i.thread_id))
    return Report(
        goals=items,
        outcomes=dict(Counter(item.outcome for item in items)),
        tokens=sum(row.tokens_used for row in paying(rows)),
        cost=round(sum(row.cost_used for row in paying(rows)), 9),
        merge=[f"threadgoal merge{selector(name, named=True)}" for name in sorted(runs)],
    )


async def _summary(session: Session, row: Row) -> str:
    if is_active(row) or not (row.has_journal and row.turns_used):
        return ""
    journal, owner = session.goals.journal, Owner(await namespace_id(session.client), row.thread_id)
    with suppress(GoalError):
        ids = await journal.owners.journals(owner)
        replies = [await journal.read(each, kinds=["reply"], limit=1, newest=True) for each in ids]
        for last in sorted(chain(*replies), key=lambda reply: reply.at, reverse=True):
            return clip(last.text.strip(), 4 * KB)
    return ""


def _item(row: Row, folder: Path, has_worker: bool, to_merge: list[Worktree]) -> GoalReport:
    """If its branch waits to be merged, that is added to `to_merge`."""
    name, history = row.thread_id, History.stored(folder)
    changes = history.changes() if history else Changes()
    if row.goal_id not in changes.goal_ids:
        history, changes = None, Changes()
    worktree = history.workspace.worktree if history else None
    abandoned, asks = is_active(row) and not has_worker, row.phase in QUESTIONS
    reason = row.long_detail or row.detail
    if history and reason.startswith(VERIFIED) and history.has_changed_since_verified():
        reason = f"{reason} Its work has changed since."
    did_nothing = bool(history) and changes.untouched and reason.startswith(NOT_VERIFIED)
    needs_a_person = abandoned or did_nothing or bool(row.remedy) or row.phase in NEEDING_A_PERSON
    serving = Serving(row.task_queue, has_worker=has_worker, named=True)
    command = next_step(name, row.remedy, serving, at_work=is_active(row))
    if needs_a_person and not command:
        command = f"threadgoal {'log' if did_nothing else 'status'}{thread_flag(name, named=True)}"
    elif row.phase == "complete" and not command and worktree:
        if worktree.has_work_to_merge():
            command = f"threadgoal merge{thread_flag(name, named=True)}"
            to_merge.append(worktree)
    elif row.phase == "complete" and not command and changes.files:
        command = f"threadgoal diff{thread_flag(name, named=True)}"
    return GoalReport(
        thread_id=name,
        objective=row.objective,
        outcome=shown_phase(row, has_worker=has_worker),
        needs_a_person=needs_a_person,
        why="" if asks else reason,
        question=reason if asks else None,
        summary="",
        proof=row.proof,
        review=row.review,
        remarks=row.remarks,
        turns=row.turns_used,
        tokens=row.tokens_used,
        cost=row.cost_used,
        files=changes.files if history else None,
        ignored_files=changes.ignored,
        lost_files=changes.lost,
        left_out=changes.left_out,
        branch=worktree.branch if worktree else None,
        merged=bool(worktree and row.phase == "complete" and not command and worktree.is_merged()),
        conflicts={},
        next=command,
    )
