"""What the workflow tells an attempt, and what the attempt tells it back."""

from typing import Literal

from pydantic import BaseModel

from . import family
from .goal import Baseline, Goal, SharedLimit, Shortfall, Verifier
from .scores import Scores
from .state import (
    Approval,
    Arrival,
    Delivery,
    JournalRef,
    Message,
    Note,
    RunningTurn,
    State,
    SubGoal,
    WorkerFacts,
)
from .text import gist, headline
from .todos import Todo
from .usage import Usage

MESSAGES_PER_TURN = 20


class Brief(BaseModel):
    """All that an attempt knows of its thread."""

    thread_id: str
    turn: RunningTurn
    journal: JournalRef
    goal: Goal | None = None
    """Null in a chat turn."""
    kind: str | None = None
    """That of the thread's latest goal."""
    chat_payer: Goal | None = None
    finished: str | None = None
    """In a chat turn, the objective that is complete."""
    claim: str | None = None
    todos: list[Todo] = []
    messages: list[Message] = []
    notes: list[Note] = []
    inbox: list[Arrival] = []
    sub_goals: list[SubGoal] = []
    approvals: list[Approval] = []
    span_turns: int = 0
    span_tokens: int = 0
    history_length: int = 0

    @property
    def payer(self) -> Goal | None:
        """The goal whose budgets hold for this turn."""
        return self.goal or self.chat_payer

    @property
    def latest(self) -> int:
        """The sequence number of the newest message, note or arrival."""
        told: list[Message | Note | Arrival] = [*self.messages, *self.notes, *self.inbox]
        return max((each.seq for each in told), default=0)


class Failure(BaseModel):
    """An error that ended an attempt, and whether another try can help."""

    message: str
    kind: Literal["transient", "permanent", "unknown", "limit"]
    """With `limit`, the agent's plan allows no more for now."""
    retry_after: float | None = None
    retry_for: float = 3600
    nth_limit: int = 0
    """Which of the turn's usage limits this is. Old outcomes lack it, and count all attempts."""


class Checked(BaseModel):
    """What the check and the judge made of a claim."""

    passed: bool
    output: str = ""
    verified_by: Verifier | None = None
    gist: str | None = None
    """What version 1 of the rules compared with earlier failures, if not the output."""
    changed_tests: list[str] = []
    disputed: bool = False
    """It failed only because of those changes, lost tests, or an edit that defeats the check."""
    work: str | None = None
    """The id of what was checked, if there is a workspace."""
    proof: str = ""
    review: str = ""
    scores: Scores | None = None
    """Set for a goal with a score. `passed` then says that the turn's change was kept."""
    objected: bool = False
    """It failed only because the judge objects to the change."""
    objection: str | None = None
    """What the judge objects to, which may be nothing. It is None if there was no review."""
    failure: str = ""
    """If a command failed in a workspace, a mark that is the same when it fails in the same way."""


class Outcome(BaseModel):
    """How an attempt ended, with the turn's totals so far."""

    summary: str = ""
    """One line for a person who reads the history. The rules do not use it."""
    end: Literal[
        "done",
        "interrupted",
        "yielded",
        "budget",
        "spend_limit",
        "approval",
        "error",
        "crashed",  # the last two come from the workflow, which heard nothing
        "unstarted",
    ]
    reply: str = ""
    reply_at: int | None = None
    tools: dict[str, int] = {}
    usage: Usage = Usage()
    made_progress: bool | None = None
    remindable: bool = False
    """The agent is a model that can be told to go on."""
    unusable: str = ""
    """What was wrong with the model's last response, if it could not be used."""
    acted: bool = False
    """It has made a new tool call since its last reminder."""
    untouched: bool = False
    """The goal's turns have changed no file in its workspace."""
    delivery: Delivery | None = None
    baseline: Baseline | None = None
    """The attempt only ran the check, and `reply` has what the model is to know of that."""
    began_afresh: bool = False
    marks: list[str] = []
    deferred: list[str] = []
    """The events to which the turn's tool calls have left their results, in order."""
    heard: int = 0
    """Every message and note up to this one reached the agent."""
    shortfall: Shortfall | None = None
    shared_limit: SharedLimit | None = None
    approvals: list[Approval] = []
    failure: Failure | None = None
    unsettled: bool = False
    """The journal may hold spend that `usage` lacks."""
    checked: Checked | None = None
    position: int = 0
    last_message: int = 0
    worker: WorkerFacts | None = None


def summarize(outcome: Outcome) -> tuple[str, str]:
    """What kind of setback an outcome is, if it is one, and its line."""
    if outcome.failure:
        return "The attempt failed.", gist(outcome.failure.message, 300)
    if outcome.checked and outcome.checked.scores:
        return "", headline(outcome.checked.output, 300)
    if outcome.checked and not outcome.checked.passed:
        return "The claim failed.", headline(outcome.checked.output[-300:], 300)
    if outcome.checked:
        return "", f"The claim is verified by {outcome.checked.verified_by or 'nothing'}."
    if outcome.baseline:
        ran = {None: "", True: " The check passes already.", False: " The check fails."}
        return "", f"Looked at the workspace before any work.{ran[outcome.baseline.passed]}"
    if outcome.unusable:
        return "The model's response could not be used.", outcome.unusable
    return "", _ENDS.get(
        outcome.end
    ) or f"The agent is done. {headline(outcome.reply, 100)}".strip()


_ENDS = {
    "interrupted": "The host cut the turn short.",
    "yielded": "The turn goes on in another attempt.",
    "budget": "The budget allows no more.",
    "spend_limit": "The spend limit allows no more.",
    "approval": "The turn needs an approval.",
}


def brief(state: State, history_length: int = 0) -> Brief | None:
    if not (turn := state.turn):
        return None
    # A turn acknowledges by one number, so it may not see a note from beyond a message it lacks.
    beyond = state.messages[MESSAGES_PER_TURN:][:1]
    goal, verdict = state.goal, state.verdict
    agent = turn.stage == "agent"
    own, payer = state.turn_goal(), None if turn.goal_id else state.chat_payer()
    if own and verdict and not agent:  # the check and the judge see what is claimed
        own = own.model_copy(update={"result": verdict.result})
    return Brief(
        thread_id=state.thread_id,
        turn=turn,
        journal=state.journal,
        goal=own,
        kind=last.kind if (last := state.last_goal()) else None,
        chat_payer=payer and payer.model_copy(update={"result": None}),
        finished=goal.objective[:200] if goal and goal.status == "complete" else None,
        claim=verdict.text if verdict and not agent else None,
        todos=state.todos or [],
        messages=state.messages[:MESSAGES_PER_TURN] if agent else [],
        notes=[n for n in state.notes if agent and not (beyond and n.seq > beyond[0].seq)],
        approvals=state.approvals,
        span_turns=state.span_turns,
        span_tokens=state.span_tokens + int(goal.lent.get("token_budget", 0) if goal else 0),
        inbox=[a for a in state.inbox if agent and not (beyond and a.seq > beyond[0].seq)],
        sub_goals=family.summary(state),
        history_length=history_length,
    )
