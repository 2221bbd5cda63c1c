"""What the host's commands do. Each checks first and changes after, so a refusal leaves no trace.

Each returns whether it changed anything.
"""

from datetime import datetime

from . import claims, gate, order, prompt, results
from . import commands as c
from .goal import BUDGETS, Goal
from .refusal import Refused
from .state import PREFIX, Message, State, Subscriber, Verdict
from .text import KB, headline, size
from .todos import Todo
from .usage import Usage

QUEUE_BYTES = 400 * KB
_TERMS = [name for name in c.Terms.model_fields if name not in c.GoalCommand.model_fields]


def current(state: State) -> Goal:
    if not state.goal:
        raise Refused("no_goal", f"Thread {state.thread_id} has no goal. Set one first.")
    return state.goal


def set_goal(state: State, command: c.SetGoal, now: datetime) -> bool:
    old = state.goal
    if old and command.if_absent:
        _add_subscriber(state, old, command)
        return False
    _refuse_own_name(state, command)
    if (last := state.last_goal()) and last.parent and not command.parent:
        cause = f"This thread is for one sub-goal of thread {last.parent}, and takes no other goal."
        raise Refused("not_allowed", cause)
    if old and old.objective == command.objective:
        goal = old
    else:
        if state.turn_goal():
            state.interrupt()
        goal = state.start_goal(command.objective, now)
        state.marks = []
        if old:
            state.note("The host set a new goal. Stop any work on the earlier one.")
    if {"criteria", "result_schema"}.intersection(_set_terms(goal, command)) and goal is old:
        _reword(state)
    _add_subscriber(state, goal, command)
    goal.set_by, goal.queued = "host", command.queued
    _restart(state, activate=True)
    if goal is not old and state.version > 1:
        state.excused = False
    return True


def _add_subscriber(state: State, goal: Goal, command: c.SetGoal) -> None:
    if command.parent:
        goal.parent, goal.depth = command.parent, command.depth
        state.subscribers[PREFIX + command.parent] = Subscriber(goal_id=goal.goal_id, until="end")
    if command.subscriber:
        state.subscribers[command.subscriber] = Subscriber(goal_id=goal.goal_id, until="stop")


def amend(state: State, command: c.Amend, now: datetime) -> bool:
    goal = current(state)
    _refuse_own_name(state, command)
    if goal.parent and command.model_fields_set & {*BUDGETS, "max_turns"}:
        cause = f"A sub-goal's limits are a share of its parent's. Amend thread {goal.parent}."
        raise Refused("not_allowed", cause)
    rewords = command.objective not in (None, goal.objective) or (
        "criteria" in command.model_fields_set and (command.criteria or []) != goal.criteria
    )
    if "result_schema" in command.model_fields_set:
        rewords |= command.result_schema != goal.result_schema
    if rewords and goal.status == "complete":
        raise Refused("not_active", "The goal is complete, so its wording stays. Set a new goal.")
    if not (_set_terms(goal, command) or rewords):
        return False
    goal.objective = command.objective or goal.objective
    if rewords:
        _reword(state)
    else:
        state.note("The host changed the goal's limits.")
        if state.turn and state.turn.stage == "check":
            claims.void(state)
    if goal.halt and goal.halt.reason in ("turn_limit", "spend_limit"):
        goal.halt = gate.limit_reached(state, goal)
    goal.recheck()
    state.messages_held = False
    return True


def pause(state: State, command: c.Pause, now: datetime) -> bool:
    goal = state.goal if state.turn else current(state)
    changed = bool(state.turn and not state.turn.interrupted)
    # A goal that only a shared budget holds would go on by itself, so it is paused too.
    held = goal and goal.status == "budget_limited" and goal.shared_limit and not goal.spent()
    if goal and (held or goal.status in ("active", "paused")):
        before = goal.model_copy()
        goal.status, goal.paused_by = "paused", "host"
        goal.hold = goal.hold or command.hold
        goal.pause_reason = command.reason or goal.pause_reason
        goal.wake()
        changed = changed or goal != before
    state.interrupt()
    state.messages_held, state.ticked = True, False
    return changed


def resume(state: State, command: c.Resume, now: datetime) -> bool:
    goal = state.goal if command.fresh else current(state)
    if goal and goal.outdated:
        _refuse_if_retired(state)
    if command.fresh:
        _begin_afresh(state)
    state.meet_shared_limit(None)  # it is met again at once, if there is still no room
    order.ask_afresh(state)
    if goal and goal.outdated and not state.turn:
        claim = Verdict(kind="complete", text=goal.evidence or "", result=goal.result)
        _restart(state, activate=True)
        state.verdict = claim
        return True
    if not goal or goal.status in ("complete", "budget_limited"):
        changed = command.fresh or (state.messages_held and bool(state.messages))
        state.messages_held = False
        return changed
    if command.note or not goal.queued:
        state.resumed = state.note(f"The host resumed the goal. {command.note or ''}".strip())
    goal.queued = goal.queued and goal.status == "paused"  # that one returns to its place in line
    _restart(state, activate=True)
    return True


def complete(state: State, command: c.Complete, now: datetime) -> bool:
    goal = current(state)
    if goal.status == "complete":
        return False
    result = results.fitted(goal.result_schema, command.result)
    if state.turn_goal():
        state.interrupt()
    goal.complete(command.evidence, "host", result)
    state.forget_arrivals()
    state.verdict, state.approvals, state.messages_held = None, [], False
    return True


def clear(state: State, command: c.Clear, now: datetime) -> bool:
    if not state.goal:
        return False
    if state.turn_goal():
        state.interrupt()
    state.retire_goal("cleared", now)
    state.note("The host removed the goal. Stop any work on it.")
    state.messages_held = False
    return True


def user_turn(state: State, command: c.UserTurn, now: datetime) -> bool:
    goal = state.goal
    if command.message:
        _refuse_if_retired(state)
        if goal and goal.drive == "external":
            raise Refused(
                "not_allowed",
                "The app runs this goal's turns, so no worker would answer. "
                "Give the message to that app, and send user_turn without one.",
            )
        seq = state.seq + 1
        message = Message(id=command.id or f"message-{seq}", seq=seq, text=command.message)
        if state.message_bytes + size(message) > QUEUE_BYTES:
            raise Refused(
                "queue_full",
                f"{len(state.messages)} messages wait already, and the queue holds 400 KB. "
                "Send this one when they are answered.",
            )
        state.seq = seq
        state.messages.append(message)
        state.message_bytes += size(message)
        claims.void(state)
    _restart(state, activate=bool(goal and goal.status == "paused" and not goal.hold), spoke=True)
    return True


def notice(state: State, command: c.Notice, now: datetime) -> bool:
    state.note(command.text)
    if command.files_changed and (goal := state.goal):
        claims.void(state)
        state.marks = []  # work that is done again is new
        goal.outdated |= goal.verified_by not in (None, "host")
    return True


def approve(state: State, command: c.Approve, now: datetime) -> bool:
    waiting = state.unanswered_approvals()
    if not (call := next((a for a in waiting if a.call_id == command.call_id), None)):
        ids = ", ".join(approval.call_id for approval in waiting) or "none"
        cause = f"No call {headline(command.call_id)!r} waits for approval. Waiting: {ids}."
        raise Refused("no_such_call", cause)
    call.allow, call.reason = command.allow, command.reason
    state.messages_held = False
    if len(waiting) == 1 and (goal := state.goal):
        # An app may approve by itself, so an answer does not renew the limits as a message does.
        limited = state.version > 1 and goal.status != "complete"
        goal.halt = gate.limit_reached(state, goal) if limited else None
    elif state.version > 2 and state.goal and state.goal.phase == "approval":
        state.halt_for(state.unanswered_approvals())
    return True


def account_usage(state: State, command: c.AccountUsage, now: datetime) -> bool:
    goal = state.goal
    usage = Usage(tokens=command.tokens, cost=command.cost, seconds=command.seconds)
    goal_id = state.payer(command.goal_id or (goal.goal_id if goal else None))
    state.charge(goal_id, usage, now)
    if state.version > 2:
        state.unbilled.add(usage, now)
    if goal and goal.goal_id == goal_id:
        if goal.drive == "external":
            gate.external_turn(state, goal, usage, command.made_progress, now)
        elif state.turn and command.made_progress:
            state.turn.made_progress = True
    return True


def tick(state: State, command: c.Tick, now: datetime) -> bool:
    goal = current(state)
    if goal.drive != "scheduled":
        raise Refused("not_allowed", f"Only scheduled goals take ticks; this one is {goal.drive}.")
    if goal.phase != "working":
        raise Refused("not_active", f"The goal's phase is {goal.phase}. Resume it to tick it.")
    changed, state.ticked = not state.ticked, True
    return changed


def look_again(state: State, command: c.LookAgain, now: datetime) -> bool:
    state.looks += 1
    return bool(state.shared_limit)


def set_todos(state: State, command: c.SetTodos, now: datetime) -> bool:
    return _edit_todos(state, command.todos)


def clear_todos(state: State, command: c.ClearTodos, now: datetime) -> bool:
    return _edit_todos(state, [])


def delete_todos(state: State, command: c.DeleteTodos, now: datetime) -> bool:
    return _edit_todos(state, None)


def _edit_todos(state: State, todos: list[Todo] | None) -> bool:
    changed = todos != state.todos
    state.todos_unseen = state.todos_unseen or (todos or []) != (state.todos or [])
    state.todos, state.todos_goal_id = todos, state.goal.goal_id if state.goal else None
    return changed


def _set_terms(goal: Goal, command: c.Terms) -> list[str]:
    """Copy the fields that were sent, and name those that differ."""
    changed = []
    for name in _TERMS:
        value = getattr(command, name)
        if value is None:
            value = Goal.model_fields[name].get_default()
        if name in command.model_fields_set and value != getattr(goal, name):
            setattr(goal, name, value)
            changed.append(name)
    if "after" in changed:
        goal.held_up_by = None
    return changed


def _refuse_own_name(state: State, command: c.Terms) -> None:
    if state.thread_id in (command.after or ()):
        raise Refused("invalid", "The order is a cycle: a goal cannot come after its own thread.")


def _refuse_if_retired(state: State) -> None:
    if cause := state.why_retired():
        raise Refused("not_allowed", cause)


def _reword(state: State) -> None:
    current(state).baseline = None  # work on the old wording says nothing of the new
    claims.void(state)
    state.reworded = state.note("The host amended the goal. Work to its new wording.")


def _begin_afresh(state: State) -> None:
    """Leave the conversation behind. The goal, the todos and the last reply carry over."""
    if state.turn:
        state.interrupt()
    state.journal.fresh, state.approvals = True, []
    if not (goal := state.goal):
        state.notes = []
    elif replies := [t.reply for t in state.turns if t.reply and t.goal_id == goal.goal_id]:
        state.note(prompt.last_reply(replies[-1]))


def _restart(state: State, *, activate: bool, spoke: bool = False) -> None:
    """The host is here: lift what stopped the work, and count turns and spend afresh.

    Speaking answers no approval. Setting or resuming drops those that wait.
    """
    goal = state.goal
    # An app's turn is excused as a worker's is: if the host spoke, or acted while it ran.
    state.excused = spoke or not (goal and goal.stopped) or state.version == 1
    if not spoke and state.unanswered_approvals():
        state.approvals = []
        claims.void(state)  # one may have waited for that answer
    if goal:
        if activate:
            goal.activate()
        goal.wake()
        if not (spoke and goal.halt and goal.halt.reason == "approval"):
            goal.halt = None
    state.take_verdict()
    if turn := state.turn:
        turn.excused, turn.retry_at = True, None
    state.span_turns = state.span_tokens = 0
    state.progressed()
    state.messages_held = False
