"""What readers see of a thread: the answers to queries, and the words for its phase and spend."""

from pydantic import BaseModel

from .apply import Receipt, receipt
from .goal import BUDGETS, Goal, SharedLimit
from .state import Approval, JournalRef, Message, Refusal, RunningTurn, State, TurnRecord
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
    undelivered_changes: int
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
        "notices": [note.text for note in state.notes],
        "undelivered_changes": len(state.outbox),
    }
    return ThreadState.model_validate(shared | derived)


def why(goal: Goal) -> str:
    """The reason behind the goal's phase, or nothing while it works."""
    if goal.status == "complete":
        verifier = goal.verified_by
        if verifier and goal.outdated:
            return f"The verification by {verifier} is out of date: the agent has worked since."
        return f"Verified by {verifier}." if verifier else "Not verified: only the model says so."
    if goal.status == "paused":
        return goal.pause_reason or ""
    if goal.spent() or goal.shared_limit:
        return _why_limited(goal)
    if goal.wake_at:
        return f"Until {goal.wake_at:%Y-%m-%d %H:%M:%S} UTC. {goal.wait_reason}"
    return goal.halt.detail if goal.halt else ""


def _why_limited(goal: Goal) -> str:
    if not (budget := goal.spent()):
        return goal.shared_limit.detail if goal.shared_limit else ""
    name = budget.removesuffix("_seconds").replace("_", " ")
    over = goal.left()[budget] <= 0
    cause = f"The {name} {'is spent' if over else 'has too little left for another request'}."
    if (estimated := goal.usage.estimated_tokens) > goal.usage.tokens / 4:
        cause += (
            f" {estimated:,} of its {goal.usage.tokens:,} tokens are estimates, as the network "
            "failed, a request timed out, or the provider gave no count. Your bill may be lower."
        )
    return cause


def remarks(goal: Goal) -> str:
    """What a person should know before trusting the goal's verification or its spend."""
    said, since = [], goal.since_completion
    if goal.baseline and goal.baseline.passed:
        said.append("The check passed before the work began.")
    if goal.changed_tests:
        said.append(f"Test files changed, so review them: {', '.join(goal.changed_tests)}.")
    if since.tokens or since.cost:
        cost = f" and ${since.cost:,.4f}" if since.cost else ""
        said.append(f"Chat has spent {since.tokens:,} tokens{cost} since completion.")
    return " ".join(said)


def standing(thread_id: str, goal: Goal | None) -> str:
    return f"{thread_id}: {f'{goal.phase}. {why(goal)}' if goal else 'no goal.'}".strip()


def why_unanswered(state: ThreadState) -> str | None:
    """What keeps waiting messages from an answer until the host acts, if anything does."""
    goal = state.goal
    if state.turn:
        return None
    if waiting := [call.call_id for call in state.approvals if call.allow is None]:
        return f"a tool call waits for approval: {', '.join(waiting)}."
    if goal and goal.stopped and goal.status != "complete":
        return f"the goal's phase is {goal.phase}. {why(goal)}".strip()
    if state.shared_limit:
        return f"a shared budget holds it. {state.shared_limit.detail}"
    if goal and goal.spent():
        return (
            f"{_why_limited(goal).replace('The', 'the', 1)} Raise it with amend, or clear the goal."
        )
    if goal and goal.drive == "external" and goal.status != "complete":
        return "the app runs this goal's turns."
    if state.parked:
        last = state.turns[-1] if state.turns else None
        return f"the last turn stopped: {last.error or last.ending}" if last else "it is paused."
    return None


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
