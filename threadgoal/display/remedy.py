"""What a person can do to set a stopped thread going again."""

from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from ..rules import order, waits
from ..rules.state import State
from .sandbox_halt import missing_options

if TYPE_CHECKING:
    from ..rules.views import ThreadState


class Remedy(BaseModel):
    """One step. Each interface puts it into its own words."""

    step: Literal[
        "amend", "share_more", "count", "approve", "answer", "resume", "allow", "reorder", "see"
    ]
    subject: str = ""
    """The limit to raise, the call to approve, the sandbox's options, or the thread to see."""
    prefix: str = ""
    """Which shared budget it is."""
    lacking: float = 0
    """How far the limit to raise is from allowing any more work."""
    after: list[str] = []
    """The threads to come after, without the one that is gone."""


def remedy(state: State | ThreadState) -> Remedy | None:
    goal = state.goal
    spent = goal and goal.spent()
    has_work = not goal or goal.status != "complete" or state.messages
    if goal and goal.parent and (goal.outdated or (spent and has_work)):
        return Remedy(step="see", subject=goal.parent)
    if goal and spent and has_work:
        return Remedy(step="amend", subject=spent, lacking=max(-goal.left()[spent], 0))
    if has_work and (limit := state.shared_limit):
        if limit.uncounted:  # a higher budget would only allow another run that is not counted
            return Remedy(step="count", prefix=limit.prefix)
        return Remedy(
            step="share_more", subject=limit.budget, prefix=limit.prefix, lacking=limit.lacking
        )
    for call in (call for call in state.approvals if call.allow is None):
        return Remedy(step="approve", subject=call.call_id)
    if not (goal and goal.stopped) or (goal.status == "complete" and not goal.outdated):
        return None
    if asking := waits.asking_thread(goal):
        return Remedy(step="see", subject=asking)
    if gone := order.lost(goal, among=goal.after):
        return Remedy(step="reorder", after=[name for name in goal.after if name not in gone])
    if options := missing_options(goal):
        return Remedy(step="allow", subject=options)
    asks = goal.phase == "blocked" and goal.drive != "external"
    return Remedy(step="answer" if asks else "resume")
