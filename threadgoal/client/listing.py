"""Many threads at once, from the server's list: no worker, and no query for each."""

import asyncio
import re
import uuid
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime

from pydantic import BaseModel
from temporalio.client import Client, WorkflowExecution
from temporalio.service import RPCError, RPCStatusCode

from .. import protocol
from ..display.row import Row
from ..errors import GoalError
from ..rules.commands import LookAgain
from ..rules.goal import PHASES, Phase
from ..rules.refusal import Refused, suggest
from .rpc import ThreadRpc, read_memo


def escaped(text: str) -> str:
    """Text that can stand between single quotes in a list query."""
    return text.replace("\\", "\\\\").replace("'", "\\'")


async def is_indexed(client: Client) -> bool:
    """Whether the server knows the search attribute. Any client may ask this way."""
    try:
        await client.count_workflows(f"{protocol.PHASE.name} = 'probe'")
    except RPCError as error:
        if error.status not in (RPCStatusCode.INVALID_ARGUMENT, RPCStatusCode.PERMISSION_DENIED):
            raise
        return False
    return True


async def runs_under(
    client: Client, prefix: str, conditions: str = "", page_size: int = 1000
) -> AsyncIterator[WorkflowExecution]:
    """The workflow runs, open or closed, of the threads whose id starts with `prefix`."""
    # The server only narrows the list. No one's text enters the query, and the loop decides.
    plain = re.split(r"[^A-Za-z0-9:/.-]", prefix)[0]
    query = f"WorkflowType = '{protocol.WORKFLOW}'"
    query += f" AND WorkflowId STARTS_WITH '{protocol.PREFIX}{plain}'{conditions}"
    async for run in client.list_workflows(query, page_size=page_size):
        if run.id.startswith(protocol.PREFIX + prefix):
            yield run


async def threads(
    client: Client,
    *,
    phase: Phase | None = None,
    prefix: str = "",
    task_queue: str | None = None,
    page_size: int = 1000,
) -> AsyncIterator[Row]:
    if phase and phase not in PHASES:
        raise Refused("invalid", f"There is no phase {phase!r}; {suggest(phase, PHASES)}")
    query = " AND ExecutionStatus = 'Running'"
    if task_queue and re.fullmatch(r"[\w:/.-]+", task_queue, re.ASCII):
        query += f" AND TaskQueue = '{task_queue}'"
    if phase and await is_indexed(client):
        query += f" AND ({protocol.PHASE.name} = '{phase}' OR {protocol.PHASE.name} IS NULL)"
    seen = set()  # a thread that is rolling over may be listed twice
    async for run in runs_under(client, prefix, query, page_size):
        thread_id = run.id.removeprefix(protocol.PREFIX)
        if task_queue in (None, run.task_queue):
            row = await read_memo(run)
            if phase in (None, row.phase) and thread_id not in seen:
                seen.add(thread_id)
                yield row


async def wake_held(client: Client, prefix: str) -> None:
    """Have the threads that a shared budget holds look at it again.

    The list is only a hint. A thread that it misses has just been held, and looks soon by itself.
    """
    with suppress(RPCError):
        async for row in threads(client, prefix=prefix):
            if row.held:
                with suppress(RPCError):
                    handle = client.get_workflow_handle(protocol.PREFIX + row.thread_id)
                    await handle.signal(LookAgain.name)


class TickReport(BaseModel):
    """The threads that a tick pass gave a turn, and why it could not for others."""

    ticked: list[str] = []
    failed: dict[str, str] = {}


async def tick_pass(client: Client, request: protocol.TickPass) -> TickReport:
    """Tick the scheduled goals that have been idle the longest."""
    now, due = datetime.now(UTC), []
    async for row in threads(client, phase="working", task_queue=request.task_queue):
        idle = (now - (row.updated_at or now)).total_seconds()
        if row.drive == "scheduled" and not row.busy and max(idle, 0) >= request.idle:
            due.append((-idle, row.thread_id))
    chosen = [thread_id for _, thread_id in sorted(due)[: request.max_per_tick]]
    slots, tick = asyncio.Semaphore(64), {"id": f"tick-{request.id or uuid.uuid4()}"}
    failed = {}

    async def send(thread_id: str) -> None:
        try:
            await ThreadRpc(client, protocol.TASK_QUEUE, thread_id, slots).send("tick", tick)
        except GoalError as error:
            failed[thread_id] = str(error)

    await asyncio.gather(*map(send, chosen))
    return TickReport(ticked=[name for name in chosen if name not in failed], failed=failed)
