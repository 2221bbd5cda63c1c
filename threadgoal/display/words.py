"""A thread in words. The terminal and the web UI both show these."""

from ..rules.gate import OUTBOX
from ..rules.goal import BUDGETS, Goal
from ..rules.state import TurnRecord
from ..rules.text import counted, dollars, gist, headline
from ..rules.usage import Usage
from ..rules.views import ThreadState

_ENDINGS = {
    "verified": "claim accepted",
    "rejected": "claim failed",
    "wait": "went to sleep",
    "error": "failed",
    "budget": "out of budget",
    "spend_limit": "at the spend limit",
    "approval": "needs approval",
}
NOT_VERIFIED = "Not verified"
"""A row has no field for what verified its goal, so a report looks for these words."""


def why(goal: Goal) -> str:
    """The reason behind the goal's phase, or nothing while it works."""
    if goal.status == "complete":
        verifier = goal.verified_by
        if verifier and goal.outdated:
            return f"The verification by {verifier} is out of date: the work has changed since."
        if not verifier and goal.baseline and goal.baseline.passed:
            return f"{NOT_VERIFIED}: no file changed, and the check passed already."
        if not verifier:
            return f"{NOT_VERIFIED}: only the model says so."
        return f"Verified by {verifier}."
    if goal.status == "paused":
        return goal.pause_reason or ""
    if goal.spent() or goal.shared_limit:
        return _why_limited(goal)
    if goal.wake_at and not goal.halt:
        event = f"the event {goal.wait_event} comes, or " if goal.wait_event else ""
        return f"Until {event}{goal.wake_at:%Y-%m-%d %H:%M:%S} UTC. {goal.wait_reason}"
    if goal.wait_reason and not goal.halt:
        return goal.wait_reason
    if goal.halt:
        return goal.halt.detail
    if goal.after:
        return f"{goal.held_up_by or ''} It starts after {', '.join(goal.after)}.".strip()
    return "It is queued." if goal.queued else ""


def _why_limited(goal: Goal) -> str:
    if not (budget := goal.spent()):
        return goal.shared_limit.detail if goal.shared_limit else ""
    name = budget.removesuffix("_seconds").replace("_", " ")
    over = goal.left()[budget] <= 0
    cause = f"The {name} {'is spent' if over else 'has too little left for another request'}."
    if lent := goal.lent.get(budget):
        cause += (
            f" Sub-goals hold {round(lent, 2):,.15g} of it. One that is paused keeps its share, "
            "and so does one that was terminated at work, as its spend is not known."
        )
    if (estimated := goal.usage.estimated_tokens) > goal.usage.tokens / 4:
        cause += (
            f" {estimated:,} of its {goal.usage.tokens:,} tokens are estimates, as the network "
            "failed, a request was cut off, or the provider gave no count. Such a request is "
            "charged the most that it could have cost, so your bill may be lower."
        )
    return cause


def remarks(goal: Goal) -> str:
    """What a person should know before trusting the goal's verification or its spend."""
    said, since = [], goal.since_completion
    if goal.changed_tests:
        said.append(f"Test files changed, so review them: {', '.join(goal.changed_tests)}.")
    if goal.scores and goal.turns_used > goal.scores.gains:
        said.append(goal.scores.way_back)
    if since.tokens or since.cost:
        cost = f" and {dollars(since.cost)}" if since.cost else ""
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
    if goal and (goal.stopped or goal.after or goal.queued) and goal.status != "complete":
        return f"the goal's phase is {goal.phase}. {why(goal)}".strip()
    latest = goal or next(reversed(state.past_goals), None)
    if latest and latest.parent and (latest.ended or latest.status == "complete"):
        return f"this sub-goal is over. Ask thread {latest.parent}."
    if state.shared_limit:
        return f"a shared budget holds it. {state.shared_limit.detail}"
    if goal and goal.spent():
        return f"chat is paid for by the goal. {_why_limited(goal)} Raise it with amend, or clear."
    if goal and goal.drive == "external" and goal.status != "complete":
        return "the app runs this goal's turns."
    if state.parked:
        last = state.turns[-1] if state.turns else None
        return f"the last turn stopped: {last.error or last.ending}" if last else "it is paused."
    return None


def spend(goal: Goal) -> list[tuple[str, str, float | None]]:
    """For each budget: its name, its use in words, and the share used if it is set."""
    forms = {"Tokens": "{:,.0f}".format, "Cost": dollars, "Time": "{:,.0f} s".format}
    rows = []
    for (label, form), (budget, field) in zip(forms.items(), BUDGETS.items(), strict=True):
        used, amount = getattr(goal.usage, field), getattr(goal, budget)
        words = form(used) + (f" of {form(amount)}" if amount else "")
        if field == "cost" and goal.tokens_used and not (used or amount):
            words = "none known"  # the model has no price, or the agent reported only tokens
        if guessed := getattr(goal.usage, f"estimated_{field}", 0):
            words += f" ({form(guessed)} estimated)"
        rows.append((label, words, used / amount if amount else None))
    return rows


def _spent(usage: Usage) -> str:
    estimated = f" ({usage.estimated_tokens:,} estimated)" if usage.estimated_tokens else ""
    cost = f", {dollars(usage.cost)}" if usage.cost else ""
    return f"{usage.tokens:,} tokens{estimated}{cost}, {usage.seconds:,.1f} s"


def ending(turn: TurnRecord) -> str:
    end = (turn.asked_to if turn.ending == "done" else None) or turn.ending or "running"
    return f"Turn {turn.number}: {_ENDINGS.get(end, end)}."


def turn_line(turn: TurnRecord) -> str:
    tools = ", ".join(f"{name} ×{n}" if n > 1 else name for name, n in turn.tools.items())
    return f"{ending(turn)} {_spent(turn.usage)}" + (f". {tools}" if tools else "")


def trouble(turn: TurnRecord) -> str:
    """Why a turn or its claim failed, or nothing."""
    return (turn.check_output if turn.ending == "rejected" else turn.error) or ""


def last_reply(state: ThreadState) -> str:
    """The latest reply since the goal was set, so that it is not that of the goal before."""
    goal, turns = state.goal, (*state.turns, *([state.turn] if state.turn else []))
    earlier = {past.goal_id for past in state.past_goals} if goal else ()
    for turn in reversed(turns):
        is_own = not goal or turn.goal_id == goal.goal_id or turn.started_at >= goal.created_at
        if turn.reply and is_own and turn.goal_id not in earlier:
            return turn.reply
    return ""


def facts(state: ThreadState, step: str = "") -> dict[str, str]:
    """What there is to say beside the objective, the spend and the todos, by its label."""
    goal, turn = state.goal, state.turn
    doing = turn and ("checking the claim" if turn.stage == "check" else step or turn.step)
    held = state.messages and why_unanswered(state)
    rows = {
        "Now": turn and f"turn {turn.number}" + (f": {headline(doing, 140)}" if doing else ""),
        "Reply": gist(last_reply(state), 280),
        "Queued": state.messages and counted(len(state.messages), "message"),
        "Held": state.undelivered_changes >= OUTBOX and "until the on_change hook catches up",
        "Why": goal and why(goal),
        "Proof": goal and goal.proof,
        "Review": goal and goal.review,
        "Note": goal and remarks(goal),
    }
    if held and not (goal and goal.status != "complete"):  # otherwise the goal's phase says why
        rows["Queued"] = f"{rows['Queued']}, as {held}"
    return {label: text for label, text in rows.items() if isinstance(text, str) and text}
