"""What a person can do to set a stopped thread going again."""

from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from ..rules.state import State
from .sandbox_halt import missing_options

if TYPE_CHECKING:
    from ..rules.views import ThreadState


class Remedy(BaseModel):
    """One step. Each interface puts it into its own words."""

    step: Literal["amend", "share_more", "count", "approve", "answer", "resume", "allow"]
    subject: str = ""
    """The limit to raise, the id of the call to approve, or the options that the sandbox needs."""
    prefix: str = ""
    """Which shared budget it is."""


def remedy(state: State | ThreadState) -> Remedy | None:
    goal = state.goal
    spent = goal and goal.spent()
    if goal and spent and (goal.status != "complete" or state.messages):
        return Remedy(step="amend", subject=spent)
    if limit := state.shared_limit:
        if limit.uncounted:  # a higher budget would only allow another run that is not counted
            return Remedy(step="count", prefix=limit.prefix)
        return Remedy(step="share_more", subject=limit.budget, prefix=limit.prefix)
    for call in (call for call in state.approvals if call.allow is None):
        return Remedy(step="approve", subject=call.call_id)
    if not (goal and goal.stopped) or (goal.status == "complete" and not goal.outdated):
        return None
    if options := missing_options(goal):
        return Remedy(step="allow", subject=options)
    asks = goal.phase == "blocked" and goal.drive != "external"
    return Remedy(step="answer" if asks else "resume")
