"""Second chances for a model that stopped with nothing to show.

A reminder is a note and another attempt at the same turn. The turn meets the gate only when the
model has done something, or has been reminded twice in a row.
"""

from .brief import Outcome
from .state import RunningTurn, State

IN_A_ROW = 2
NO_WORK = (
    "You stopped without doing any new work, and words alone change nothing. Call a tool now to "
    "work on the objective. If all of it is met, call goal_complete. If you cannot go on without "
    "a person, call goal_blocked."
)


def remind(state: State, turn: RunningTurn, outcome: Outcome) -> bool:
    """Leave the model a reminder, if it needs one and may have one."""
    goal = state.turn_goal()
    if not outcome.remindable or turn.interrupted or state.verdict or (goal and goal.stopped):
        return False
    idle = goal and not (turn.made_progress or turn.prompted or outcome.made_progress)
    earlier = 0 if outcome.acted else turn.reminders
    if earlier >= IN_A_ROW or not (outcome.unusable or idle):
        return False
    turn.reminders, turn.reminded_at = earlier + 1, outcome.position
    state.note(
        f"Your last response was not used. {outcome.unusable}" if outcome.unusable else NO_WORK
    )
    return True
