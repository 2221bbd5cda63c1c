"""What a person can do to set a stopped thread going again."""

from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from ..rules.state import State

if TYPE_CHECKING:
    from ..rules.views import ThreadState


class Remedy(BaseModel):
    """One step. Each interface puts it into its own words."""

    step: Literal["amend", "share_more", "approve", "answer", "resume"]
    subject: str = ""
    """The limit to raise, or the id of the call to approve."""
    prefix: str = ""
    """Which shared budget it is."""


def remedy(state: State | ThreadState) -> Remedy | None:
    goal = state.goal
    spent = goal and goal.spent()
    if goal and spent and (goal.status != "complete" or state.messages):
        return Remedy(step="amend", subject=spent)
    if limit := state.shared_limit:
        return Remedy(step="share_more", subject=limit.budget, prefix=limit.prefix)
    for call in (call for call in state.approvals if call.allow is None):
        return Remedy(step="approve", subject=call.call_id)
    if not (goal and goal.stopped) or (goal.status == "complete" and not goal.outdated):
        return None
    asks = goal.phase == "blocked" and goal.drive != "external"
    return Remedy(step="answer" if asks else "resume")
