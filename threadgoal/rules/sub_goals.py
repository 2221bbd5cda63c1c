"""The commands that pass between a goal and its sub-goals. `family` keeps the books."""

import re
from datetime import datetime

from . import commands, family, host_commands, order, tools
from .goal import BUDGETS, Goal
from .refusal import Refused, suggest
from .state import PREFIX, Child, State
from .text import KB, headline, size

MOST_SUB_GOALS = 100
WAITING_BYTES = 128 * KB
"""For the objectives of sub-goals that have not started, and the answers that are not sent."""


def lineage(thread_id: str) -> list[str]:
    """The names of the sub-goals that lead to this thread, which its id ends with."""
    found = re.search(r"(/sub-[0-9a-f]{10})+$", thread_id)
    return found[0].split("/")[1:] if found else []


def is_sub_goal_name(name: str) -> bool:
    return lineage(f"/{name}") == [name]


def spawn(state: State, call: tools.GoalSpawn) -> bool:
    """The same objective and kind give the same sub-goal, so a repeated call starts no second."""
    goal = _at_work(state)
    if (name := call.sub_goal(goal)) in state.children:
        return False
    if goal.depth >= tools.DEEPEST:
        raise Refused("not_allowed", "This sub-goal may start none of its own. Do the work here.")
    if len(family.own(state)) >= MOST_SUB_GOALS:
        raise Refused("not_allowed", f"A goal may start {MOST_SUB_GOALS} sub-goals, and no more.")
    commands.thread_name(f"{state.thread_id}/{name}")
    start = call.model_dump(mode="json", exclude_none=True) | {"kind": call.kind or goal.kind}
    _require_room(state, start)
    objective = headline(call.objective, 120)
    state.children[name] = Child(
        name=name, parent_id=goal.goal_id, objective=objective, start=start, due=True
    )
    return True


def answer(state: State, call: tools.GoalAnswer) -> bool:
    _at_work(state)
    known = {child.name: child for child in family.own(state) if not child.dropped}
    if not (child := known.get(call.sub_goal)):
        hint = suggest(call.sub_goal, known) if known else "the goal has none"
        raise Refused("invalid", f"There is no sub-goal {headline(call.sub_goal)!r}; {hint}")
    if child.is_over:
        raise Refused("not_active", f"That sub-goal is {child.phase}. Start another.")
    if not call.message:
        family.drop(state, child)
        return True
    if child.phase in ("approval", "paused"):
        raise Refused("not_allowed", f"Its phase is {child.phase}. Only the host lifts that.")
    if child.start:
        raise Refused("not_allowed", "That sub-goal has not started. End your turn to start it.")
    if child.phase in ("working", "waiting"):
        family.send(state, child, commands.Notice(text=call.message))
        return True
    _require_room(state, call.message)
    child.due, child.answer = True, call.message
    return True


def _at_work(state: State) -> Goal:
    goal = host_commands.current(state)
    if goal.stopped or (state.turn and not state.turn_goal()):
        raise Refused("not_active", f"The goal's phase is {goal.phase}. End the turn.")
    if state.verdict and state.verdict.kind == "complete":
        raise Refused("not_allowed", "You have claimed completion. End the turn.")
    return goal


def _require_room(state: State, more: object) -> None:
    if size([more, *((c.start, c.answer) for c in state.children.values())]) > WAITING_BYTES:
        cause = "Too much waits to be sent to sub-goals. End your turn, and go on in the next."
        raise Refused("queue_full", cause)


def grant(state: State, command: commands.Grant, now: datetime) -> bool:
    """A sub-goal gets new limits and goes on, unless a person holds it. Its parent hears which."""
    goal = state.goal
    if not (goal and goal.parent) or goal.status == "complete":
        return False
    for limit in (*BUDGETS, "max_turns"):
        setattr(goal, limit, getattr(command, limit))
    goal.lacks_share, goal.grants = False, goal.grants + 1
    goal.recheck()
    if goal.phase != "approval" and (goal.paused_by != "host" or goal.pause_reason == family.HELD):
        if command.message:
            host_commands.user_turn(state, commands.UserTurn(message=command.message), now)
        else:
            host_commands.resume(state, commands.Resume(), now)
    if parent := state.subscribers.get(PREFIX + goal.parent):
        parent.told = ""
    return True


def goal_news(state: State, news: commands.GoalNews, now: datetime) -> bool:
    child = state.children.get(news.thread_id.removeprefix(f"{state.thread_id}/"))
    is_heard = bool(child and not child.start and family.hear(state, child, news, now))
    return order.goal_news(state, news, now) or is_heard
