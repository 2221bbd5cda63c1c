"""A goal that comes after other threads' goals. It waits until those are complete."""

from datetime import datetime
from typing import TYPE_CHECKING

from pydantic import BaseModel

from . import gate
from .state import State
from .text import headline

if TYPE_CHECKING:
    from ..display.row import Row


class Order(BaseModel):
    """What a goal still waits for."""

    thread_id: str
    after: list[str]
    held_up_by: str | None = None
    """In words, one of those threads that will not finish by itself."""
    cycle: str | None = None


def known(state: State) -> Order | None:
    """What the thread last heard, while its goal waits for others. A queued one does not look."""
    goal = state.goal
    if not (goal and goal.after and goal.phase == "waiting") or goal.queued:
        return None
    return Order(thread_id=state.thread_id, after=goal.after, held_up_by=goal.held_up_by)


def standing(thread_id: str, rows: dict[str, Row | None]) -> Order:
    """The order, given the row of each thread that is waited for, or None if it has none."""
    left = {name: row for name, row in rows.items() if not (row and row.phase == "complete")}
    troubles = (_trouble(name, row) for name, row in left.items())
    return Order(thread_id=thread_id, after=[*left], held_up_by=next(filter(None, troubles), None))


def _trouble(name: str, row: Row | None) -> str | None:
    if row is None:
        return f"Thread {name} does not exist, or was closed."
    if row.phase is None:
        return f"Thread {name} has no goal."
    if row.phase in ("working", "waiting"):
        return None
    return f"Thread {name} has stopped ({row.phase}). {headline(row.detail, 120)}".strip()


def hear(state: State, found: Order, now: datetime) -> None:
    """Take in what a worker found out."""
    assert state.goal
    state.goal.after, state.goal.held_up_by = found.after, found.held_up_by
    state.goal.updated_at = now
    if found.cycle:
        state.halt("error", f"{found.cycle} Amend after, then resume.")
    gate.announce_stop(state, now)
