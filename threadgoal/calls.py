"""Running a goal from an app's own workflow."""

from typing import TYPE_CHECKING, Unpack

from temporalio import workflow
from temporalio.common import RawValue

with workflow.unsafe.imports_passed_through():  # a sandbox would build these models for each run
    from threadgoal import protocol
    from threadgoal.rules.goal import Goal
    from threadgoal.rules.results import with_schema

if TYPE_CHECKING:
    from .client.thread import GoalFields


async def execute_goal(
    objective: str | None = None,
    *,
    thread: str,
    task_queue: str = protocol.TASK_QUEUE,
    **terms: Unpack[GoalFields],
) -> Goal:
    """Set a goal, and return it when `Thread.wait` would. With no objective, only wait.

    If the caller is cancelled or ends first, the goal is paused.
    """
    fields = with_schema(terms) | ({} if objective is None else {"objective": objective})
    stopped: RawValue = await workflow.execute_child_workflow(
        protocol.RUN_WORKFLOW,
        protocol.encode({"thread": thread, **fields}),
        id=f"run-goal:{workflow.uuid4()}",
        task_queue=task_queue,
        result_type=RawValue,
        parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
    )
    return protocol.decode(Goal, stopped)
