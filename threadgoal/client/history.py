"""What the server itself can tell, with no worker: a run's events, and who polls a queue."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import (
    DescribeTaskQueueRequest,
    GetWorkflowExecutionHistoryRequest,
)
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

DELETED, EXPIRED = "The thread was deleted.", "The thread expired."
"""The reasons for which a run is terminated, as the first step of erasing its thread."""


async def last_polls(client: Client, task_queue: str, *, turns: bool) -> list[int]:
    """When each worker last asked for a turn or a workflow task. One that left lingers a while."""
    kind = (
        TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY if turns else TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW
    )
    request = DescribeTaskQueueRequest(
        namespace=client.namespace, task_queue=TaskQueue(name=task_queue), task_queue_type=kind
    )
    answer = await client.workflow_service.describe_task_queue(request, retry=True)
    return [poller.last_access_time.ToNanoseconds() for poller in answer.pollers]


@dataclass
class Cursor:
    """A place in one run's history."""

    workflow_id: str
    run_id: str
    token: bytes = b""
    event_id: int = 0


async def follow(client: Client, cursor: Cursor) -> AsyncIterator[Sequence[HistoryEvent]]:
    """Events as they happen, until the run closes. A long poll: no worker, and nothing written."""
    while True:
        request = GetWorkflowExecutionHistoryRequest(
            namespace=client.namespace,
            execution=WorkflowExecution(workflow_id=cursor.workflow_id, run_id=cursor.run_id),
            next_page_token=cursor.token,
            wait_new_event=True,
            skip_archival=True,
        )
        try:
            page = await client.workflow_service.get_workflow_execution_history(request, retry=True)
        except RPCError as error:
            if error.status != RPCStatusCode.INVALID_ARGUMENT or not cursor.token:
                raise
            cursor.token = b""  # a failover voids it, so read from the start again
            continue
        cursor.token = page.next_page_token
        if events := page.history.events:
            cursor.event_id = events[-1].event_id
            yield events
        if not cursor.token:
            return
