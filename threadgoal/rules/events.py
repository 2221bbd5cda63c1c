"""Named data from outside. An event is kept until a wait or a deferred tool call asks for it.

It then moves to the inbox, which the model reads as data at its next step.
"""

from datetime import datetime

from .commands import Emit
from .refusal import Refused
from .state import Arrival, State
from .text import KB, size

MOST_EVENTS, EVENT_BYTES = 100, 128 * KB


def event(state: State, command: Emit, now: datetime) -> bool:
    new = Arrival(name=command.event, data=command.data)
    kept = [*state.events, *(each for each in state.inbox if each.kind == "event"), new]
    if len(kept) > MOST_EVENTS or size(kept) > EVENT_BYTES:
        raise Refused(
            "queue_full",
            f"The thread holds {len(kept) - 1} events that the model has not read, and has room "
            f"for {MOST_EVENTS}, or 128 KB. Send this one when the goal waits for it.",
        )
    state.events.append(new)
    return True


def hand_over(state: State) -> None:
    """Give each deferred call, and then a wait, the oldest event of its name."""
    state.deferred = [name for name in state.deferred if not _take(state, name)]
    if (goal := state.goal) and goal.wait_event and _take(state, goal.wait_event):
        goal.wake()


def _take(state: State, name: str) -> bool:
    if found := next((each for each in state.events if each.name == name), None):
        state.events.remove(found)
        state.receive(found)
    return bool(found)
