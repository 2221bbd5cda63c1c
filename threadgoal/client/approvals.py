"""The calls that sub-goals wait on, as their parent's own, so that one loop answers a family."""

import asyncio
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING

from ..rules.goal import Goal
from ..rules.state import Approval
from ..rules.sub_goals import is_sub_goal_name
from ..rules.views import ThreadState

if TYPE_CHECKING:
    from .thread import Thread

HEARD_WITHIN = 10


async def of_sub_goals(thread: Thread, state: ThreadState) -> list[Approval]:
    """Each call's id has the name of its sub-goal and a slash in front."""
    if not (state.goal and state.goal.phase == "approval"):
        return []
    return [
        call.model_copy(update={"call_id": f"{child.name}/{call.call_id}"})
        for child in state.sub_goals
        if child.phase == "approval"
        for call in (await thread.sub_goal(child.name).state()).approvals
        if call.allow is None
    ]


def split(call_id: str) -> tuple[str, str] | None:
    """The sub-goal whose call this is, and the id that it has there."""
    name, _, its_id = str(call_id).partition("/")
    return (name, its_id) if its_id and is_sub_goal_name(name) else None


async def once_heard(thread: Thread) -> Goal | None:
    """The parent's goal, when it has heard of an answer or has another call to be answered."""
    with suppress(TimeoutError):
        async with asyncio.timeout(HEARD_WITHIN), aclosing(thread.watch()) as states:
            async for state in states:
                if state.approvals or not (state.goal and state.goal.phase == "approval"):
                    break
    return await thread.goal()
