"""Signals and queries to one thread, with Temporal's failures put into plain words."""

import asyncio
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from temporalio.api.enums.v1 import EventType
from temporalio.api.errordetails.v1 import NamespaceNotFoundFailure
from temporalio.client import (
    Client,
    WorkflowExecution,
    WorkflowExecutionDescription,
    WorkflowQueryFailedError,
)
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from .. import protocol
from ..display.row import Row
from ..errors import GoalError, NoServer, NoThread, NoWorker, Refused, ThreadClosed
from ..rules import commands
from ..rules.text import KB
from ..rules.views import Result
from .folder import thread_folder
from .history import Cursor, follow, last_polls

SERVER_WITHIN = timedelta(seconds=10)
# Seconds for each try of a query. The server offers a query to the thread's last worker for 5 s
# before it asks another, so the second try must outlast that in case the last worker is dead.
PATIENCE = (3, 7, 8, 15, 30)
SETTLE_WITHIN = 2
POLL_GAP, POLL_BURST = 0.025, 5  # a watcher of a fast goal reads many events in one request
# A run with no worker cannot roll over, and the server ends it at 10,000 signals or 50 MiB.
PILE_EVENTS, PILE_BYTES = 9000, 24 << 20

CREATING = ("set_goal", "user_turn", "set_todos", "model_call")
_TIMEOUTS = (RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED)
_UNANSWERED = (*_TIMEOUTS, RPCStatusCode.FAILED_PRECONDITION, RPCStatusCode.RESOURCE_EXHAUSTED)


SERVED_HERE: set[str] = set()
"""Task queues that have a standby on this machine, so that a query is sure of an answer."""


class ThreadRpc:
    """The calls to Temporal for one thread."""

    def __init__(
        self,
        client: Client,
        task_queue: str,
        thread_id: str,
        slots: asyncio.Semaphore | None = None,
        *,
        prefix: str = protocol.PREFIX,
    ) -> None:
        """With another `prefix`, its queries and its watching serve for a list's workflow."""
        self.client, self.task_queue = client, task_queue
        self.thread_id = commands.thread_name(thread_id)
        self.handle = client.get_workflow_handle(prefix + self.thread_id)
        self._slots = slots or asyncio.Semaphore()
        self._answered = False

    def other(self, thread_id: str) -> ThreadRpc:
        return ThreadRpc(self.client, self.task_queue, thread_id, self._slots)

    async def send(self, name: str, fields: dict[str, Any], *, todos: bool = False) -> Result:
        """Validate, signal, and read the receipt. A refusal is raised."""
        payload = payload_of(command := commands.parse(name, fields))
        assert command.id
        async with self._slots:  # a burst cannot all get past the next line at once
            if not self._answered or len(payload.payload.data) > 2 * KB:
                await self._refuse_to_pile_up()
            await self.signal(name, payload)
            result = await self._read_result(name, command.id, todos)
        if result.receipt and result.receipt.code:
            raise Refused(result.receipt.code, result.receipt.message)
        return result

    async def signal(self, name: str, payload: RawValue) -> None:
        try:
            with self.explained():
                if name not in CREATING:
                    return await self.handle.signal(name, payload, rpc_timeout=SERVER_WITHIN)
                await self.client.start_workflow(
                    protocol.WORKFLOW,
                    id=self.handle.id,
                    task_queue=self.task_queue,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                    start_signal=name,
                    start_signal_args=[payload],
                    rpc_timeout=SERVER_WITHIN,
                )
        except NoThread, WorkflowAlreadyStartedError:
            _require_open(await self.describe(), self.thread_id)
            raise

    async def terminate(self, reason: str) -> None:
        """End the workflow. It cannot tell its subscribers then, so this does."""
        row = await read_memo(await self.describe())
        await self.handle.terminate(reason=reason)
        news = protocol.encode({"thread_id": self.thread_id, "closed": True})
        for workflow_id in row.subscribers:
            with suppress(RPCError):  # it has ended, or will find out when it next asks
                await self.client.get_workflow_handle(workflow_id).signal("goal_news", news)

    async def _refuse_to_pile_up(self) -> None:
        try:
            description = await self.describe()
        except NoThread:
            return
        info = description.raw_info
        full = info.history_length >= PILE_EVENTS or info.history_size_bytes >= PILE_BYTES
        if full and not _is_being_served(description):
            raise NoWorker(
                f"Thread {self.thread_id} can hold no more waiting commands, so this one was not "
                f"sent. Start a worker on task queue {info.task_queue!r}."
            )

    async def _read_result(self, name: str, command_id: str, todos: bool) -> Result:
        self._answered = False
        try:
            result = protocol.decode(Result, await self.query("result", command_id, todos))
        except NoWorker:
            queue = (await self.describe()).task_queue
            raise NoWorker(
                f"{name} is stored, but no worker has applied it. "
                f"It takes effect when one runs on task queue {queue!r}.",
                stored=True,
            ) from None
        if not result.receipt:  # a query sees every signal before it, unless the run was ended
            _require_open(await self.describe(), self.thread_id)
            raise GoalError(f"{name} was delivered, but its receipt has expired.")
        self._answered = True
        return result

    async def query(self, name: str, *args: object) -> RawValue:
        """Slow is not absent: this keeps asking while some worker keeps asking for tasks."""
        last_poll = 0
        for seconds in PATIENCE:
            began = time.monotonic()
            with self.explained():
                try:
                    answer: RawValue = await self.handle.query(
                        name,
                        args=[protocol.encode(arg) for arg in args],
                        result_type=RawValue,
                        rpc_timeout=timedelta(seconds=seconds),
                    )
                    return answer
                except RPCError as error:
                    if error.status not in _UNANSWERED:
                        raise
                # The server gives up at once where no worker has polled, but one may be starting.
                await asyncio.sleep(began + 1 - time.monotonic())
                run = await self.describe()
                polls = await last_polls(self.client, run.task_queue, turns=False)
            before, last_poll = last_poll, max(polls, default=0)
            expected = last_poll > before or _is_being_served(run) or run.task_queue in SERVED_HERE
            if not expected:
                break
        cause = f"No worker answered for thread {self.thread_id}."
        raise NoWorker(f"{cause} Start one on task queue {run.task_queue!r}.")

    async def describe(self) -> WorkflowExecutionDescription:
        with self.explained():
            return await self.handle.describe(rpc_timeout=SERVER_WITHIN)

    async def describe_settled(self) -> WorkflowExecutionDescription:
        """The same, after a short wait for a task in progress: a receipt can precede the memo."""
        give_up = time.monotonic() + SETTLE_WITHIN
        while _is_being_served(run := await self.describe()) and time.monotonic() < give_up:
            await asyncio.sleep(0.02)
        return run

    async def journal(self) -> tuple[str, bool]:
        """The id of the thread's journal, and whether the thread knows it to have entries."""
        description = await self.describe()
        row = await read_memo(description)
        return description.raw_info.first_run_id, row.has_journal or row.encoded

    async def folder(self) -> Path:
        with self.explained():
            return await thread_folder(self.client, self.thread_id)

    async def watch[V](
        self, read: Callable[[], Awaitable[V]], *, phase_only: bool = False
    ) -> AsyncGenerator[V]:
        """What `read` gives now, and after each change. It outlasts restarts of what it needs."""
        last = None
        while True:
            try:
                async for _ in self.changes(phase_only=phase_only):
                    if (current := await read()) != last:
                        yield (last := current)
            except NoServer, NoWorker:
                if last is None:
                    raise
                await asyncio.sleep(0.5)

    async def changes(self, *, phase_only: bool = False) -> AsyncIterator[None]:
        """Yields now, and whenever the thread may have changed. Raises once it is closed."""
        sign = (  # a change of phase always updates the memo
            EventType.EVENT_TYPE_WORKFLOW_PROPERTIES_MODIFIED
            if phase_only
            else EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
        )
        while True:
            description = await self.describe()
            yield
            _require_open(description, self.thread_id)
            seen, due = description.history_length, 0.0
            with self.explained():
                cursor = Cursor(self.handle.id, description.run_id)
                async for events in follow(self.client, cursor):
                    if any(e.event_type == sign and e.event_id > seen for e in events):
                        yield
                    due = max(due, time.monotonic() - POLL_BURST * POLL_GAP) + POLL_GAP
                    await asyncio.sleep(due - time.monotonic())

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except WorkflowQueryFailedError as error:
            raise GoalError(f"The worker of thread {self.thread_id} failed: {error}") from error
        except RPCError as error:
            namespace = NamespaceNotFoundFailure.DESCRIPTOR
            if error.status == RPCStatusCode.NOT_FOUND and not any(
                detail.Is(namespace) for detail in error.grpc_status.details
            ):
                raise NoThread(self.thread_id) from None
            host = self.client.service_client.config.target_host
            if error.status in (*_TIMEOUTS, RPCStatusCode.UNAVAILABLE):
                raise NoServer(f"The Temporal server at {host} did not answer.") from error
            raise GoalError(f"The Temporal server at {host} said: {error.message}") from error


def payload_of(command: commands.Command) -> RawValue:
    """It gives the command an id if it has none, so that a retry has no second effect."""
    command.id = command.id or uuid.uuid4().hex
    return protocol.encode(command.model_dump(mode="json", exclude_unset=True))


async def read_memo(run: WorkflowExecution) -> Row:
    row = Row(thread_id=run.id.removeprefix(protocol.PREFIX))
    try:
        raw = await run.memo_value(protocol.MEMO, None, type_hint=RawValue)
        row = protocol.decode(Row, raw) if raw else row
    except Exception:  # with another app's codec, or none, which must not end a whole list
        row.encoded = True
    row.task_queue = run.task_queue
    return row


def _is_being_served(run: WorkflowExecutionDescription) -> bool:
    return run.raw_description.pending_workflow_task.HasField("started_time")


def is_open(run: WorkflowExecutionDescription) -> bool:
    return not run.status or run.status.name in ("RUNNING", "CONTINUED_AS_NEW")


def _require_open(description: WorkflowExecutionDescription, thread_id: str) -> None:
    if (status := description.status) and not is_open(description):
        raise ThreadClosed(
            f"Thread {thread_id} is closed ({status.name.lower()}) and takes no commands. "
            "Delete it, or use another thread id."
        ) from None
