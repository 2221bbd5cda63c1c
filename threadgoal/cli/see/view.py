"""A thread's state as a person reads it."""

from ...display import words
from ...display.remedy import remedy
from ...rules.goal import Goal
from ...rules.text import headline
from ...rules.todos import markdown
from ...rules.views import ThreadState
from ..names import Serving
from ..next_step import next_step


def next_command(state: ThreadState, serving: Serving) -> str | None:
    goal = state.goal
    at_work = bool(goal and not goal.stopped and goal.drive != "external")
    return next_step(state.thread_id, remedy(state), serving, at_work=at_work)


def _is_served(goal: Goal, serving: Serving) -> bool:
    return serving.has_worker or goal.stopped or goal.drive == "external"


def shown_phase(goal: Goal | None, serving: Serving) -> str:
    """A thread does not know that its workflow was ended, or that its worker has left."""
    phase = goal.phase if goal else "no goal"
    if serving.closed:
        return f"{serving.closed} (it was {phase})" if goal else serving.closed
    return phase if not goal or _is_served(goal, serving) else "no worker"


def facts(
    state: ThreadState, serving: Serving, step: str = "", *, way_out: bool = True
) -> dict[str, str]:
    rows = words.facts(state, step)
    if serving.closed or not serving.has_worker:
        rows.pop("Now", None)
    if way_out and (command := next_command(state, serving)):
        rows["Next"] = command
    return rows


def lines(state: ThreadState, serving: Serving) -> str:
    """The view for a pipe."""
    rows = {"Thread": state.thread_id, "Phase": shown_phase(state.goal, serving)}
    if goal := state.goal:
        rows["Objective"] = headline(goal.title, 500)
        rows |= {label: text for label, text, _ in words.spend(goal)}
        rows["Turns"] = str(goal.turns_used)
    # Further lines are indented, so that none of the model's can pass for one of ours.
    rows |= facts(state, serving)
    told = [f"{label}: {'\n  '.join(text.splitlines())}" for label, text in rows.items()]
    return "\n".join([*told, markdown(state.todos.items if state.todos else [])]).strip()
