"""The answers to queries."""

from pydantic import BaseModel

from . import family
from .apply import Receipt, receipt
from .goal import Goal, SharedLimit
from .state import (
    Approval,
    Arrival,
    JournalRef,
    Message,
    Refusal,
    RunningTurn,
    State,
    SubGoal,
    TurnRecord,
)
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
    shared_limit: SharedLimit | None = None
    approvals: list[Approval]
    turns: list[TurnRecord]
    past_goals: list[Goal]
    lifetime: Usage
    refusals: list[Refusal]
    notices: list[str]
    """What the next turn will be told."""
    inbox: list[Arrival] = []
    """Events and news of sub-goals, which the next turn will be given."""
    events: list[Arrival] = []
    """Those that nothing has waited for yet."""
    deferred: list[str] = []
    """The names of the events that tool calls wait for."""
    sub_goals: list[SubGoal] = []
    undelivered_changes: int
    unsent_signals: int = 0
    """Signals for other workflows that the server has not delivered yet."""
    unbilled_reports: int = 0
    """Reports of usage that no worker has put in the ledger yet."""
    journal: JournalRef


class Result(BaseModel):
    """The `result` query: a receipt and what it left behind, in one round trip."""

    receipt: Receipt | None
    goal: Goal | None
    todos: Todos | None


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
        "parked": state.messages_held,
        "sub_goals": family.summary(state),
        "notices": [note.text for note in state.notes],
        "undelivered_changes": len(state.outbox),
        "unsent_signals": len(state.letters),
        "unbilled_reports": len(state.unbilled.waiting),
    }
    return ThreadState.model_validate(shared | derived)
