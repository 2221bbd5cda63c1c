"""Erasing the threads that have been finished and idle for too long."""

from datetime import UTC, datetime
from pathlib import Path

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryReverseRequest

from .. import protocol
from ..errors import NoThread
from .erase import erase, erase_each
from .folder import namespace_id
from .goals import Goals
from .history import EXPIRED
from .journals import journal_of
from .listing import runs_under
from .rpc import ThreadRpc, is_open, read_memo

_FINISHED = ("complete", None)


async def erase_idle(goals: Goals, since: datetime) -> None:
    """On the task queue of `goals`. The lists only suggest threads, and each is then looked at."""
    client, queue = goals.client, goals.task_queue
    names = set(await goals.journal.owners.idle(await namespace_id(client), queue, since))
    async for run in runs_under(client, "", " AND ExecutionStatus != 'ContinuedAsNew'"):
        name = run.id.removeprefix(protocol.PREFIX)
        if run.task_queue != queue:
            continue
        if run.start_time < since and (run.close_time or (await read_memo(run)).phase in _FINISHED):
            names.add(name)
        elif not run.close_time:
            names.discard(name)

    async def expire(name: str) -> Path | None:
        if not await _has_expired(goals, name, since):
            return None
        rpc, journal = ThreadRpc(client, queue, name), await journal_of(goals.journal, client, name)
        # Nobody asked for this, so a customer who comes back is welcome.
        return await erase(goals.thread(name), rpc, journal, without_journal=False, mark=False)

    await erase_each(sorted(names), expire)


async def _has_expired(goals: Goals, name: str, since: datetime) -> bool:
    try:
        run = await ThreadRpc(goals.client, goals.task_queue, name).describe()
    except NoThread:
        return True  # it was closed, and Temporal has forgotten it
    row, pending = await read_memo(run), run.raw_description
    is_busy = pending.pending_activities or pending.HasField("pending_workflow_task")
    is_finished = row.phase in _FINISHED and not (is_busy or row.encoded)
    if run.task_queue != goals.task_queue or (is_open(run) and not is_finished):
        return False
    request = GetWorkflowExecutionHistoryReverseRequest(
        namespace=goals.client.namespace,
        execution=WorkflowExecution(workflow_id=run.id, run_id=run.run_id),
        maximum_page_size=1,
    )
    service = goals.client.workflow_service
    newest = await service.get_workflow_execution_history_reverse(request, retry=True)
    last = newest.history.events[0]
    is_half_erased = last.workflow_execution_terminated_event_attributes.reason == EXPIRED
    return is_half_erased or last.event_time.ToDatetime(UTC) < since
