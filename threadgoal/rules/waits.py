"""When a goal sleeps for its sub-goals and deferred tool calls, and what wakes it."""

from . import events, family
from .goal import Goal, Halt
from .state import State
from .text import headline

_ASKS = "A sub-goal waits for approval, on thread "


def reason(state: State) -> str | None:
    """In words, what the goal has handed out and not had back, if anything."""
    if family.unfinished(state):
        return "It waits for its sub-goals."
    if state.deferred:
        return f"It waits for the event {headline(state.deferred[0])}, which a tool asked for."
    return None


def asking_thread(goal: Goal) -> str | None:
    """The thread of the sub-goal whose call for approval has halted this goal."""
    halt = goal.halt
    if halt and halt.reason == "approval" and halt.detail.startswith(_ASKS):
        return halt.detail.removeprefix(_ASKS)
    return None


def review(state: State) -> None:
    """A goal is halted for as long as it sleeps while a sub-goal waits for approval."""
    if (goal := state.goal) and asking_thread(goal):
        goal.halt = None
    _review_sleep(state)
    if goal and goal.wait_reason and not (goal.stopped or state.turn):
        asking = (c.name for c in family.own(state) if c.phase == "approval" and not c.dropped)
        if name := next(asking, None):
            goal.halt = Halt(reason="approval", detail=f"{_ASKS}{state.thread_id}/{name}")


def _review_sleep(state: State) -> None:
    if state.children:
        family.tend(state)
    if (unfinished := state.unfinished_goal()) and unfinished.parent:
        family.give_back(state, unfinished)
    if state.events:
        events.hand_over(state)
    if not (goal := state.goal) or goal.stopped or state.turn:
        return
    if goal.sub_goals_working and family.is_short(state, goal):
        if not goal.wait_reason:
            goal.sleep(None, "It waits for what its sub-goals leave of its limits.")
    elif goal.wait_reason and _has_news(state, goal):
        goal.wake()


def _has_news(state: State, goal: Goal) -> bool:
    """Results wait until all have come, so that reading many costs one turn and not one each."""
    children = family.own(state)
    is_awaiting = any(child.is_awaited for child in children)
    if not goal.wake_at and (state.messages or not (is_awaiting or state.deferred)):
        return True
    if not state.deferred and any(each.kind == "event" for each in state.inbox):
        return True
    reports = [each.name for each in state.inbox if each.kind == "sub_goal"]
    if any(state.children[name].phase != "complete" for name in reports):
        return True
    is_full = any(child.unread and not child.asked for child in children)
    return bool(reports) and (is_full or not (is_awaiting or goal.wait_event))
