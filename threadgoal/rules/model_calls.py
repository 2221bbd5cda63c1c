"""What the model's tools do. The model has fewer rights than the host, and they are held here."""

from datetime import datetime

from . import claims, family, results, sub_goals, tools
from .commands import ModelCall
from .goal import Goal
from .host_commands import current
from .refusal import Refused
from .state import State, Verdict
from .text import headline
from .todos import Todo, advances, markdown


def model_call(state: State, call: ModelCall, now: datetime) -> bool:
    turn = state.turn
    if call.turn and not (
        turn
        and (turn.id, turn.stage) == (call.turn, "agent")
        and call.attempt in (None, turn.attempt)
        and not turn.interrupted
    ):
        raise Refused("stale_turn", "This turn was interrupted or is over. Stop working.")
    match tools.parse(call.tool, call.args):
        case tools.TodoTool(todos=todos):
            return _todo(state, todos)
        case tools.GoalSet(objective=objective):
            return _set(state, objective, call, now)
        case tools.GoalComplete(evidence=evidence, result=result):
            return _decide(state, Verdict(kind="complete", text=evidence, result=result), call, now)
        case tools.GoalBlocked(reason=reason):
            return _decide(state, Verdict(kind="blocked", text=reason), call, now)
        case tools.GoalWait(seconds=seconds, reason=reason, event=event):
            wait = Verdict(kind="wait", text=reason, seconds=seconds, event=event)
            return _decide(state, wait, call, now)
        case tools.GoalSpawn() as spawn:
            return sub_goals.spawn(state, spawn)
        case tools.GoalAnswer() as answer:
            return sub_goals.answer(state, answer)
        case tools.GoalPause(reason=reason):
            return _pause(state, reason)
        case tools.GoalResume():
            return _resume(state)
        case tools.GoalClear():
            _require_own(current(state))
            state.interrupt()
            state.retire_goal("cleared", now)
            return True
    return False


def _todo(state: State, todos: list[Todo] | None) -> bool:
    if todos is None:
        state.todos_unseen = False
        return False
    if state.todos_unseen:
        raise Refused(
            "stale_todos",
            "The host edited the todos since you saw them. Read the list, then write it again "
            f"with their changes kept. It is now:\n{markdown(state.todos or []) or '(empty)'}",
        )
    changed = todos != state.todos
    if state.is_new(advances(state.todos or [], todos)) and state.turn:
        state.turn.made_progress = True
    state.todos, state.todos_goal_id = todos, state.goal.goal_id if state.goal else None
    return changed


def _set(state: State, objective: str, call: ModelCall, now: datetime) -> bool:
    goal, last = state.goal, state.last_goal()
    same = goal is not None and goal.objective == objective
    if goal and same and (goal.status != "complete" or state.version == 1):
        return False
    if goal and (same or goal.status != "complete"):
        _require_own(goal)
    if last and last.parent:  # its parent has taken back what it left, or is about to
        raise Refused("not_allowed", "This thread is for one sub-goal, and takes no other goal.")
    if last and (budget := last.lacking()):
        raise Refused("not_allowed", f"The host's {budget} is spent. Ask the user for a new goal.")
    if state.turn_goal() and not call.turn:
        state.interrupt()
    if goal and same:
        goal.activate()
    else:
        goal = state.start_goal(objective, now)
        goal.set_by, goal.drive = "model", "auto" if call.turn else "external"
        if last:
            goal.max_turns, goal.drive, goal.kind = last.max_turns, last.drive, last.kind
            goal.after, goal.queued = last.after, last.queued
            goal.inherits = last.first_id if state.version > 1 else None
            for budget, left in last.left().items():
                setattr(goal, budget, left)
    if state.turn and call.turn:  # the rest of this turn is spent on this goal
        state.turn.goal_id = goal.goal_id
    return True


def _require_own(goal: Goal) -> None:
    if goal.set_by == "host" and not goal.replaceable:
        raise Refused(
            "not_allowed",
            f"The host set the goal {headline(goal.objective)!r}, and only the host may change "
            "it. Work on it, or call goal_blocked to say why you cannot.",
        )
    if goal.stopped and goal.status != "complete" and goal.paused_by != "model":
        raise Refused("not_allowed", f"The goal's phase is {goal.phase}. Only the host lifts that.")


def _decide(state: State, verdict: Verdict, call: ModelCall, now: datetime) -> bool:
    goal = current(state)
    claim = verdict.kind == "complete"
    if call.turn and goal.status != "complete" and not state.turn_goal():
        raise Refused("stale_goal", "The goal was set after this turn began. End the turn.")
    not_begun = (goal.after or goal.queued) and not state.turn_goal()
    if goal.status in ("paused", "complete") or goal.halt or not_begun:
        raise Refused("not_active", f"The goal's phase is {goal.phase}. End the turn.")
    if claim and (unfinished := claims.open_todos(state)):
        raise Refused("open_todos", unfinished)
    if state.turn and state.turn.stage == "check":
        raise Refused("not_allowed", "Your claim is being checked. Call goal_get for the result.")
    if not claim and _has_unread_word(state, call):
        raise Refused(
            "stale_turn",
            "The host has just sent a message or resumed the goal, which may be what you need. "
            "Read that first, and decide again. If it does not follow, end the turn to get it.",
        )
    if claim:
        _require_all_heard(state, call)
        verdict.result = results.fitted(goal.result_schema, verdict.result)
    state.verdict = verdict
    if not (state.turn_goal() if state.version > 1 else state.turn):
        obey_at_once(state, now)
    return True


def _require_all_heard(state: State, call: ModelCall) -> None:
    if state.deferred:
        cause = "A tool call is still under way. End your turn, and you will be given its result."
        raise Refused("not_allowed", cause)
    if names := [child.name for child in family.unfinished(state) if not child.dropped]:
        cause = f"These sub-goals have not finished: {headline(', '.join(names), 300)}."
        raise Refused("not_allowed", f"{cause} End your turn, and you will be given their results.")
    if call.heard is not None and any(each.seq > call.heard for each in state.inbox):
        cause = "News has just come. Read that first, and claim again."
        raise Refused("stale_turn", f"{cause} If it does not follow, end the turn to get it.")


def _has_unread_word(state: State, call: ModelCall) -> bool:
    """Whether the host acted while the model was writing this call."""
    said = [m.seq for m in state.messages] + [n.seq for n in state.notes if n.seq == state.resumed]
    return call.heard is not None and max(said, default=0) > call.heard


def obey_at_once(state: State, now: datetime) -> None:
    """Block or wait, when the goal has no running turn whose gate would see to that."""
    verdict = state.take_verdict()
    if verdict and verdict.kind == "blocked":
        state.halt("blocked", verdict.text)
    elif verdict:
        state.wait(verdict, now)


def _pause(state: State, reason: str | None) -> bool:
    goal = current(state)
    if goal.status != "active":
        return False
    goal.status, goal.paused_by, goal.pause_reason = "paused", "model", reason
    goal.wake()
    state.verdict = None
    return True


def _resume(state: State) -> bool:
    goal = current(state)
    if goal.paused_by == "model":
        goal.activate()
        return True
    if goal.stopped:
        raise Refused("not_allowed", f"The goal's phase is {goal.phase}. Only the host lifts that.")
    return False
