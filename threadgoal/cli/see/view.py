"""A thread's state as a person reads it."""

from ...rules import words
from ...rules.goal import Goal
from ...rules.remedy import remedy
from ...rules.text import headline
from ...rules.todos import markdown
from ...rules.views import ThreadState
from ..names import Place
from ..next_step import next_step


def next_command(state: ThreadState, place: Place) -> str | None:
    goal = state.goal
    at_work = bool(goal and not goal.stopped and goal.drive != "external")
    return next_step(state.thread_id, remedy(state), place, at_work=at_work)


def _is_served(goal: Goal, place: Place) -> bool:
    return place.has_worker or goal.stopped or goal.drive == "external"


def shown_phase(goal: Goal | None, place: Place) -> str:
    """A thread does not know that its workflow was ended, or that its worker has left."""
    phase = goal.phase if goal else "no goal"
    if place.closed:
        return f"{place.closed} (it was {phase})" if goal else place.closed
    return phase if not goal or _is_served(goal, place) else "no worker"


def facts(
    state: ThreadState, place: Place, step: str = "", *, way_out: bool = True
) -> dict[str, str]:
    rows = words.facts(state, step)
    if place.closed or not place.has_worker:
        rows.pop("Now", None)
    if way_out and (command := next_command(state, place)):
        rows["Next"] = command
    return rows


def lines(state: ThreadState, place: Place) -> str:
    """The view for a pipe."""
    rows = {"Thread": state.thread_id, "Phase": shown_phase(state.goal, place)}
    if goal := state.goal:
        rows["Objective"] = headline(goal.objective, 500)
        rows |= {label: text for label, text, _ in words.spend(goal)}
        rows["Turns"] = str(goal.turns_used)
    told = [f"{label}: {text}" for label, text in (rows | facts(state, place)).items()]
    return "\n".join([*told, markdown(state.todos.items if state.todos else [])]).strip()
