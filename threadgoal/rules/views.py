"""What readers see of a thread: query answers, its row in a list, and its page in the web UI."""

import re
from datetime import datetime

from pydantic import BaseModel

from .apply import Receipt, receipt
from .goal import BUDGETS, Drive, Goal, Phase
from .state import Approval, JournalRef, Message, Refusal, RunningTurn, State, TurnRecord
from .text import headline
from .todos import Todos
from .usage import Usage


class ThreadState(BaseModel):
    """The `state` query."""

    thread_id: str
    goal: Goal | None
    todos: Todos | None
    turn: RunningTurn | None
    claim: str | None
    """Evidence that waits to be checked."""
    messages: list[Message]
    parked: bool
    approvals: list[Approval]
    turns: list[TurnRecord]
    past_goals: list[Goal]
    lifetime: Usage
    refusals: list[Refusal]
    notices: list[str]
    """What the next turn will be told."""
    undelivered_changes: int
    journal: JournalRef


class Result(BaseModel):
    """The `result` query: a receipt and what it left behind, in one round trip."""

    receipt: Receipt | None
    goal: Goal | None
    todos: Todos | None


class Listing(BaseModel):
    """The workflow's memo, so that a list needs no worker and no query."""

    thread_id: str
    goal_id: str | None = None
    objective: str = ""
    phase: Phase | None = None
    """Null with no goal."""
    detail: str = ""
    drive: Drive | None = None
    busy: bool = False
    """A turn runs that the phase does not imply: a ticked one, or one that is being cut."""
    tokens_used: int = 0
    cost_used: float = 0
    turns_used: int = 0
    updated_at: datetime | None = None
    has_journal: bool = False
    task_queue: str = ""
    """Filled in from the server's list."""


def todos(state: State) -> Todos:
    return Todos(thread_id=state.thread_id, items=state.todos or [])


def result(state: State, command_id: str, with_todos: bool) -> Result:
    checklist = todos(state) if with_todos else None
    return Result(receipt=receipt(state, command_id), goal=state.goal, todos=checklist)


def thread_state(state: State) -> ThreadState:
    verdict = state.verdict
    shared = {name: value for name, value in state if name in ThreadState.model_fields}
    derived = {
        "todos": None if state.todos is None else todos(state),
        "claim": verdict.text if verdict and verdict.kind == "complete" else None,
        "notices": [note.text for note in state.notes],
        "undelivered_changes": len(state.outbox),
    }
    return ThreadState.model_validate(shared | derived)


def why(goal: Goal) -> str:
    """The reason behind the goal's phase, or nothing while it works."""
    if goal.status == "complete":
        verifier = goal.verified_by
        return f"Verified by {verifier}." if verifier else "Not verified: only the model says so."
    if goal.status == "paused":
        return goal.pause_reason or ""
    if budget := goal.spent():
        name = budget.removesuffix("_seconds").replace("_", " ")
        over = goal.left()[budget] <= 0
        return f"The {name} {'is spent' if over else 'has too little left for another request'}."
    if goal.wake_at:
        return f"Until {goal.wake_at:%Y-%m-%d %H:%M:%S} UTC. {goal.wait_reason}"
    return goal.halt.detail if goal.halt else ""


def why_unanswered(state: ThreadState) -> str | None:
    """What keeps waiting messages from an answer until the host acts, if anything does."""
    goal = state.goal
    if state.turn:
        return None
    if waiting := [call.call_id for call in state.approvals if call.allow is None]:
        return f"a tool call waits for approval: {', '.join(waiting)}."
    if goal and goal.stopped and goal.status != "complete":
        return f"the goal's phase is {goal.phase}. {why(goal)}".strip()
    if state.parked:
        last = state.turns[-1] if state.turns else None
        return f"the last turn stopped: {last.error or last.ending}" if last else "it is paused."
    return None


def listing(state: State) -> Listing:
    has_journal = state.journal.position > 0
    if not (goal := state.goal):
        cut = bool(state.turn and state.turn.interrupted)
        return Listing(thread_id=state.thread_id, has_journal=has_journal, busy=cut)
    return Listing(
        thread_id=state.thread_id,
        has_journal=has_journal,
        goal_id=goal.goal_id,
        objective=headline(goal.objective, 120),
        phase=goal.phase,
        detail=headline(why(goal), 120),
        drive=goal.drive,
        busy=_busy(state, goal),
        tokens_used=goal.tokens_used,
        cost_used=goal.cost_used,
        turns_used=goal.turns_used,
        updated_at=goal.updated_at,
    )


def _busy(state: State, goal: Goal) -> bool:
    turn = state.turn
    unusual = goal.stopped or goal.drive == "scheduled" or (turn and turn.interrupted)
    return state.ticked or bool(turn and unusual)


def listing_is_stale(shown: Listing | None, fresh: Listing) -> bool:
    """Every update is a write to the server, so the spend of a working goal may lag by 30 s."""
    if shown is None or not (shown.updated_at and fresh.updated_at):
        return shown != fresh
    lagging = {"updated_at"}
    if fresh.drive == "scheduled" and not fresh.busy:
        lagging = set()  # a tick pass goes by how long it has been idle
    elif fresh.phase == "working":
        lagging |= {"tokens_used", "cost_used", "turns_used", "has_journal"}
    late = (fresh.updated_at - shown.updated_at).total_seconds() >= 30
    return late or any(value != vars(shown)[k] for k, value in fresh if k not in lagging)


def _literal(text: str, width: int) -> str:
    """`text` as a Markdown code span, the one form in which no renderer finds links or markup."""
    line = headline(text, width)
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}"


def spend(goal: Goal) -> list[tuple[str, str, float | None]]:
    """For each budget: its name, its use in words, and the share used if it is set."""
    forms = zip(("Tokens", "Cost", "Time"), ("{:,.0f}", "${:,.2f}", "{:,.0f} s"), strict=True)
    rows = []
    for (label, form), (budget, field) in zip(forms, BUDGETS.items(), strict=True):
        used, amount = getattr(goal.usage, field), getattr(goal, budget)
        if field == "cost" and 0 < min(used or 1, amount or 1) < 0.1:
            form = "${:.4f}"
        words = form.format(used) + (f" of {form.format(amount)}" if amount else "")
        rows.append((label, words, used / amount if amount else None))
    return rows


def details(state: State) -> str:
    """The workflow's page in the web UI, as Markdown."""
    lines = ["No goal."]
    if goal := state.goal:
        used = " · ".join(f"**{label}** {words}" for label, words, _ in spend(goal))
        reason = f" {_literal(why(goal), 400)}" if why(goal) else ""
        lines = [
            f"**Objective** {_literal(goal.objective, 1000)}",
            f"**Phase** {goal.phase}{reason}",
            f"{used} · **Turns** {goal.turns_used}",
        ]
    if items := state.todos:
        boxes = {"pending": "☐", "in_progress": "▶", "completed": "☑"}
        rows = [f"- {boxes[i.status]} {_literal(i.content, 120)}" for i in items[:50]]
        lines.append("\n".join(rows + ([f"- and {len(items) - 50} more"] if items[50:] else [])))
    return "\n\n".join(lines)


def _named(text: str) -> str:
    """For a summary, which one view shows as it is and another may read as Markdown."""
    return f"“{headline(re.sub(r'[][<>`*_~]|://', ' ', text[:200]), 44)}”"


def summary(state: State) -> str:
    """The line beside an attempt in the web UI's timeline."""
    turn = state.turn
    assert turn
    if turn.closing:
        return f"Turn {turn.number}: count what the lost attempt spent"
    again = ", again" if turn.error else ""
    if turn.stage == "check":
        return f"Turn {turn.number}: check the claim of completion{again}"
    doing = (i.content for i in state.todos or [] if i.status != "completed")
    if state.messages:
        subject = f"answer {_named(state.messages[0].text)}"
    elif state.turns and state.turns[-1].ending == "rejected":
        subject = "fix what the check found"
    else:
        subject = f"work on {_named(next(doing, state.goal.objective if state.goal else ''))}"
    return f"Turn {turn.number}{again}: {subject}"


def timer_summary(state: State) -> str:
    if state.turn:
        return f"Back off after {_named(state.turn.error or '')}"
    return f"Wait for {_named((state.goal and state.goal.wait_reason) or '')}"
