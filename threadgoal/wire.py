"""The names and payloads that workflows, activities and clients agree on."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel
from pydantic_core import to_json
from temporalio.api.common.v1 import Payload, WorkflowExecution
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import (
    DescribeTaskQueueRequest,
    GetWorkflowExecutionHistoryRequest,
)
from temporalio.client import Client
from temporalio.common import RawValue, SearchAttributeKey
from temporalio.service import RPCError, RPCStatusCode

WORKFLOW = "ThreadGoal"
TICK_WORKFLOW = "GoalTick"
TASK_QUEUE = "threadgoal"
PREFIX = "thread:"
MEMO = "threadgoal"
PHASE = SearchAttributeKey.for_keyword("GoalPhase")

RUN_TURN = "threadgoal.turn"
RUN_CHECK = "threadgoal.check"
NOTIFY = "threadgoal.on_change"
PROBE = "threadgoal.settings"
TICK_PASS = "threadgoal.tick"

M = TypeVar("M", bound=BaseModel)


class Probe(BaseModel):
    """What a worker tells a workflow about itself and its server."""

    indexed: bool
    notifies: bool | None
    """Null from a worker that runs only workflows, and so cannot know."""


def encode(value: object, **options: Any) -> RawValue:
    """Plain JSON, whichever payload converter the app has. Its codec still applies."""
    data = to_json(value, **options)
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=data))


def compact(value: BaseModel) -> RawValue:
    """For what is written to history with every turn."""
    data = value.model_dump_json(exclude_defaults=True, exclude_computed_fields=True).encode()
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=data))


def decode(model: type[M], raw: RawValue) -> M:
    return model.model_validate_json(raw.payload.data)


def decode_optional(model: type[M], raw: RawValue) -> M | None:
    return None if raw.payload.data == b"null" else decode(model, raw)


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
