"""Taking threads over from a worker that was killed, without waiting for the server to notice."""

import socket
from collections.abc import Iterable
from contextlib import suppress

import psutil
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetStickyTaskQueueRequest
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from ... import protocol
from ...rules.goal_list import LIST_PREFIX
from ..names import RUN_QUEUE


async def take_over(client: Client, name: str, thread_ids: Iterable[str]) -> None:
    """For the `run` of this name. Whatever fails here happens anyway after a timeout."""
    queue = RUN_QUEUE + name
    for workflow_id in (LIST_PREFIX + name, *(protocol.PREFIX + each for each in thread_ids)):
        with suppress(RPCError):
            run = await client.get_workflow_handle(workflow_id).describe()
            if run.task_queue != queue:
                continue
            # Or the thread's next task would be offered to the dead worker first.
            execution = WorkflowExecution(workflow_id=run.id, run_id=run.run_id)
            await client.workflow_service.reset_sticky_task_queue(
                ResetStickyTaskQueueRequest(namespace=client.namespace, execution=execution)
            )
            for task in run.raw_description.pending_activities:
                if task.HasField("last_started_time") and _is_dead(task.last_worker_identity):
                    lost = client.get_async_activity_handle(
                        workflow_id=run.id, run_id=run.run_id, activity_id=task.activity_id
                    )
                    await lost.fail(ApplicationError("Its process has ended."))


def _is_dead(identity: str) -> bool:
    """A worker is known as PID@HOST. Of one on another machine, nothing can be said."""
    pid, _, host = identity.partition("@")
    if host != socket.gethostname() or not pid.isdecimal():
        return False
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    return True
