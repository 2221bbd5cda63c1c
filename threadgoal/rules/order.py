"""A goal that comes after other threads' goals. It subscribes to each, and waits for their news."""

from datetime import datetime

from pydantic import BaseModel

from .commands import GoalNews, Subscribe
from .goal import Goal
from .state import PREFIX, Awaited, Letter, State
from .text import headline

_GONE = "Thread {} was deleted or closed, or never existed."
_WAY_ON = "This goal comes after it, and so cannot start. Amend after to leave that thread out."


class Order(BaseModel):
    """What a goal still waits for."""

    thread_id: str
    after: list[str]
    held_up_by: str | None = None
    cycle: str | None = None
    """In words, a chain of waiting goals that leads back to this one."""


def known(state: State) -> Order | None:
    """The order, while nothing else keeps the goal from starting."""
    goal = state.goal
    if not (goal and goal.after and goal.phase == "waiting") or goal.queued:
        return None
    return Order(thread_id=state.thread_id, after=goal.after, held_up_by=goal.held_up_by)


def follow(state: State, now: datetime) -> None:
    """Subscribe to the threads that the goal has come to wait for, and forget the others."""
    names, before = state.goal.after if state.goal else [], state.awaited
    state.awaited = {name: before.get(name) or Awaited(since=now) for name in names}
    ask(state, [name for name in state.awaited if name not in before])
    if state.goal:
        troubles = (awaited.trouble for awaited in state.awaited.values())
        state.goal.held_up_by = next(filter(None, troubles), None)
        _halt_while_gone(state, state.goal)


def _halt_while_gone(state: State, goal: Goal) -> None:
    """Nothing can end a wait for a thread that is gone, so the host has to hear of it."""
    gone = _gone(state)
    if is_stranded(goal) and not lost(goal, among=gone):
        goal.halt = None
    if gone and goal.phase == "waiting":
        state.halt("error", _why_stranded(gone[0]))


def _gone(state: State) -> list[str]:
    return [name for name, each in state.awaited.items() if each.trouble == _GONE.format(name)]


def _why_stranded(name: str) -> str:
    return f"{_GONE.format(name)} {_WAY_ON}"


def is_stranded(goal: Goal) -> bool:
    """Whether the goal is halted because a thread that it comes after is gone."""
    return bool(goal.halt and goal.halt.detail.endswith(_WAY_ON))


def lost(goal: Goal, among: list[str]) -> list[str]:
    """The one of these threads whose loss halted the goal, or none."""
    return [name for name in among if goal.halt and goal.halt.detail == _why_stranded(name)]


def ask_afresh(state: State) -> None:
    """A thread that was gone may be there again."""
    for name in _gone(state):
        state.awaited[name].trouble = None
    ask(state, [*state.awaited])


def ask(state: State, names: list[str]) -> None:
    """Asking again changes nothing, but the signal fails if the thread is gone."""
    for name in names:
        own, since = PREFIX + state.thread_id, state.awaited[name].since
        command = Subscribe(workflow_id=own, until="complete", since=since)
        state.letters.append(Letter.of(PREFIX + name, command))


def goal_news(state: State, news: GoalNews, now: datetime) -> bool:
    if not (state.goal and (awaited := state.awaited.get(news.thread_id))):
        return False
    if news.goal and news.goal.status == "complete":
        state.goal.after = [name for name in state.goal.after if name != news.thread_id]
        return True
    before, awaited.trouble = awaited.trouble, _trouble(news)
    return before != awaited.trouble


def _trouble(news: GoalNews) -> str | None:
    name, goal = news.thread_id, news.goal
    if news.closed:
        return _GONE.format(name)
    if not goal:
        return f"Thread {name} has no goal."
    if not goal.stopped:
        return None
    cause = goal.pause_reason or (goal.halt.detail if goal.halt else "")
    return f"Thread {name} has stopped ({goal.phase}). {headline(cause, 120)}".strip()


def hear(state: State, found: Order, now: datetime) -> None:
    """Take in what a worker found. Before version 3, that was also how others' goals stood."""
    assert state.goal
    state.goal.after, state.goal.held_up_by = found.after, found.held_up_by
    state.goal.updated_at = now
    if found.cycle:
        state.halt("error", f"{found.cycle} Amend after, then resume.")
