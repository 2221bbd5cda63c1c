"""Deleting a thread for good."""

import asyncio
import shutil
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.service import RPCError, RPCStatusCode

from ..errors import GoalError, NoThread
from .listing import escaped
from .rpc import ThreadRpc

GONE_WITHIN = 120


async def erase(rpc: ThreadRpc, erase_journal: Callable[[], Awaitable[None]]) -> Path | None:
    """The runs go last, so that after an interruption the thread is still there to delete again."""

    async def stop() -> None:
        with _unless_gone():
            await rpc.terminate("The thread was deleted.")

    kept = None
    if (folder := await rpc.folder()).exists():
        from ..workspace.removal import remove_thread

        kept = await remove_thread(folder, stop)
    else:
        await stop()
    await erase_journal()
    for run_id in reversed(await _runs(rpc)):
        run = WorkflowExecution(workflow_id=rpc.handle.id, run_id=run_id)
        request = DeleteWorkflowExecutionRequest(
            namespace=rpc.client.namespace, workflow_execution=run
        )
        with _unless_gone():
            await rpc.client.workflow_service.delete_workflow_execution(request, retry=True)
    try:
        async with asyncio.timeout(GONE_WITHIN):  # the server deletes in the background
            while await rpc.describe():
                await asyncio.sleep(0.1)
    except NoThread:
        await erase_journal()  # a first turn may have begun its journal meanwhile
        shutil.rmtree(folder, ignore_errors=True)
    except TimeoutError:
        raise GoalError(f"The server is still deleting thread {rpc.thread_id}.") from None
    return kept


async def _runs(rpc: ThreadRpc) -> list[str]:
    """Newest first, by the chain of rollovers, since the server's list may lag."""
    runs = [(await rpc.describe()).run_id]
    with _unless_gone():
        while True:
            run = rpc.client.get_workflow_handle(rpc.handle.id, run_id=runs[-1])
            first = await anext(run.fetch_history_events(page_size=1))
            earlier = first.workflow_execution_started_event_attributes.continued_execution_run_id
            if not earlier:
                break
            runs.append(earlier)
    # A workflow reset leaves runs outside the chain.
    quoted = escaped(rpc.handle.id)
    listed = rpc.client.list_workflows(f"WorkflowId = '{quoted}'")
    return list(dict.fromkeys(runs + [run.run_id async for run in listed]))


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
