"""A thread's row in a list."""

from datetime import datetime
from itertools import islice

from pydantic import BaseModel

from ..rules.goal import Drive, Goal, Phase
from ..rules.state import State
from ..rules.text import KB, clip, headline
from .remedy import Remedy, remedy
from .words import remarks, why

_WITH_THE_PHASE = ("long_detail", "remedy", "retrying", "proof", "review")


class Row(BaseModel):
    """The workflow's memo, so that a list needs no worker and no query."""

    thread_id: str
    goal_id: str | None = None
    objective: str = ""
    phase: Phase | None = None
    """Null with no goal."""
    detail: str = ""
    remarks: str = ""
    """Changed tests, and spend since completion."""
    proof: str = ""
    """What the tests showed at the last claim, and the scores if the goal has them."""
    review: str = ""
    """What the judge said of the change at the last claim, or why it was not reviewed."""
    long_detail: str = ""
    """For a halted goal whose `detail` is cut short, up to 1 KB of it."""
    remedy: Remedy | None = None
    after: list[str] = []
    queued: bool = False
    retrying: bool = False
    """It is waiting in the middle of a turn."""
    drive: Drive | None = None
    busy: bool = False
    """A turn runs that the phase does not imply: a ticked one, or one that is being cut."""
    tokens_used: int = 0
    cost_used: float = 0
    turns_used: int = 0
    updated_at: datetime | None = None
    has_journal: bool = False
    approvals: int = 0
    """How many calls wait for approval."""
    held: bool = False
    """A shared budget holds the thread."""
    subscribers: list[str] = []
    """The ids of the first 100 workflows that are to hear of it, in case it is deleted."""
    sub_goals: list[str] = []
    """The names of its sub-goals, so that deleting it finds them all."""
    task_queue: str = ""
    encoded: bool = False
    """It was written with a payload codec that the reader lacks. The reader sets these two."""


def listing(state: State) -> Row:
    goal, turn = state.goal, state.turn
    row = row_of(goal) if goal else Row(thread_id=state.thread_id)
    row.has_journal = state.journal.position > 0
    row.held = state.version > 2 and bool(state.shared_limit)
    row.approvals = len(state.unanswered_approvals()) if state.version > 2 else 0
    row.subscribers = [*islice(state.subscribers, 100)]
    row.sub_goals = [name for name, child in state.children.items() if not child.start]
    row.busy = _busy(state, goal) if goal else bool(turn and turn.interrupted)
    if goal:
        row.remedy, row.retrying = remedy(state), bool(turn and goal.wake_at)
        if state.version > 2 and goal.status == "complete" and state.messages and row.remedy:
            row.detail = "A message to it has no answer yet."  # so that the remedy is written too
    return row


def row_of(goal: Goal) -> Row:
    """The part of a row that the goal alone gives."""
    detail = headline(reason := why(goal), 120)
    has_advice = goal.halt or (goal.shared_limit and goal.shared_limit.uncounted)
    return Row(
        thread_id=goal.thread_id,
        goal_id=goal.goal_id,
        objective=headline(goal.title, 120),
        phase=goal.phase,
        detail=detail,
        remarks=headline(remarks(goal), 240),
        proof=headline(goal.proof, 800),
        review=headline(goal.review, 400),
        long_detail=clip(reason, KB) if has_advice and detail != reason else "",
        after=goal.after,
        queued=goal.queued,
        drive=goal.drive,
        tokens_used=goal.tokens_used,
        cost_used=goal.cost_used,
        turns_used=goal.turns_used,
        updated_at=goal.updated_at,
    )


def _busy(state: State, goal: Goal) -> bool:
    turn = state.turn
    unusual = goal.stopped or goal.drive == "scheduled" or (turn and turn.interrupted)
    return state.ticked or bool(turn and unusual)


def is_stale(shown: Row | None, fresh: Row) -> bool:
    """Every update is a write to the server, so the spend of a working goal may lag by 30 s."""
    if shown is None:
        return True
    # These change with the phase. By themselves they cause no update, which old histories lack.
    fresh = fresh.model_copy(update={name: vars(shown)[name] for name in _WITH_THE_PHASE})
    if not (shown.updated_at and fresh.updated_at):
        return shown != fresh
    lagging = {"updated_at"}
    if fresh.drive == "scheduled" and not fresh.busy:
        lagging = set()  # a tick pass goes by how long it has been idle
    elif fresh.phase == "working":
        lagging |= {"tokens_used", "cost_used", "turns_used", "has_journal"}
    late = (fresh.updated_at - shown.updated_at).total_seconds() >= 30
    return late or any(value != vars(shown)[k] for k, value in fresh if k not in lagging)
