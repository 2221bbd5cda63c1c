"""What happened to a thread outside its turns: goals, phases, and the host's changes to the todos.

It is all read from what the workflow's history holds anyway, which is each update of the thread's
row and each signal. Reading history needs no worker, writes nothing, and is not billed.
"""

import asyncio
from bisect import bisect_right
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent
from temporalio.common import RawValue
from temporalio.converter import WorkflowSerializationContext
from temporalio.service import RPCError, RPCStatusCode

from .. import protocol
from ..display.row import Row
from ..errors import GoalError, NoServer, NoThread, Refused
from ..rules import commands
from ..rules.todos import markdown
from .history import DELETED, EXPIRED, Cursor, follow
from .rpc import ThreadRpc

AT_WORK = ("working", "waiting")
_TODO_COMMANDS = ("set_todos", "clear_todos", "delete_todos")
_EPOCH = datetime.fromtimestamp(0, UTC)
_ENDS = ("completed", "failed", "timed_out", "canceled")


@dataclass(frozen=True)
class Moment:
    """The fields of one event, and its place among the others."""

    key: int
    """The workflow's time in milliseconds, followed by three digits that count."""
    fields: dict[str, Any]

    def precedes(self, fence: int) -> bool:
        """Whether it came before the attempt that has this fence, which is such a time too."""
        return self.key // 1000 <= fence


class Chronicle:
    """Turns the rows and commands of one workflow run into moments."""

    def __init__(self) -> None:
        self.moments: list[Moment] = []
        self.row = Row(thread_id="")
        self.time = 1
        """The workflow's time, in milliseconds."""
        self._given: dict[str, Any] = {}
        self._commands: set[str | None] = set()

    def show(self, row: Row, at: datetime) -> None:
        before, self.row = self.row, row
        is_new, detail = row.goal_id != before.goal_id, row.long_detail or row.detail
        about = {"at": at, "id": row.goal_id or before.goal_id}
        if is_new and row.goal_id:
            self._add(kind="goal", text=row.objective, **about)
        if not is_new and (row.phase, row.detail) == (before.phase, before.detail):
            return
        self._add(kind="phase", name=row.phase or "cleared", text=detail, **about)
        if row.phase == "blocked":
            self._add(kind="question", text=detail, **about)
        elif row.phase == "complete" and (is_new or before.phase != "complete"):
            # Unless the host completed it, the journal has the evidence.
            self._add(kind="outcome", name="complete", **self._given, **about)

    def command(self, name: str, payload: object, at: datetime) -> None:
        with suppress(Refused):
            command = commands.parse(name, payload)
            if command.id and command.id in self._commands:
                return
            self._commands.add(command.id)
            if isinstance(command, commands.Complete):
                is_stale = command.goal_id not in (None, self.row.goal_id)
                given = {"text": command.evidence or "", "result": command.result}
                self._given = {} if is_stale else given
            elif name in _TODO_COMMANDS:
                todos = getattr(command, "todos", [])
                self._add(kind="todos", text=markdown(todos), todos=todos, at=at)

    def begin_check(self) -> None:
        """If the goal is completed next, it is by the model's claim."""
        self._given = {}

    def _add(self, **fields: Any) -> None:
        key = max(self.time * 1000, self.moments[-1].key + 1 if self.moments else 0)
        self.moments.append(Moment(key, fields))


class Timeline:
    """A thread's moments so far."""

    def __init__(self) -> None:
        self.moments: list[Moment] = []
        self.horizon = -1
        """Every moment up to this time, in milliseconds, is known. It is -1 until they are read."""
        self.busy = False
        """An attempt is under way, so the journal may grow."""
        self.at_rest = False
        """Nothing more will happen until the host acts."""

    def after(self, key: int) -> Moment | None:
        index = bisect_right(self.moments, key, key=lambda moment: moment.key)
        return self.moments[index] if index < len(self.moments) else None

    @property
    def latest(self) -> int:
        return self.moments[-1].key if self.moments else 0

    def extend(self, moments: Iterable[Moment]) -> None:
        """A workflow that was reset repeats the start of its history."""
        self.moments += [moment for moment in moments if moment.key > self.latest]

    async def follow(self, changed: Callable[[], None]) -> None:
        """Keep up to date until the thread is closed."""
        raise NotImplementedError

    async def reach_back(self, key: int) -> None:
        """See that the moments since this one are known, as far as they are still kept."""


class WorkflowTimeline(Timeline):
    """The timeline of a thread on a server."""

    def __init__(self, rpc: ThreadRpc, journal_id: str) -> None:
        super().__init__()
        self._rpc, self._journal_id = rpc, journal_id
        self._oldest: _Run | None = None
        self._reaching = asyncio.Lock()

    async def follow(self, changed: Callable[[], None]) -> None:
        run, known = None, 0
        while True:
            try:
                if not run or run.is_over:
                    now = await self._rpc.describe_settled()
                    if now.raw_info.first_run_id != self._journal_id:
                        raise NoThread(self._rpc.thread_id, "It was deleted.")
                    if run and run.id == now.run_id:
                        return
                    if run and run.next_id:
                        run = _Run(self._rpc, run.next_id)
                    else:
                        run, known = _Run(self._rpc, now.run_id), now.history_length
                    self._oldest = self._oldest or run
                async for moments in run.read():
                    self.extend(moments)
                    if self.horizon >= 0 or run.cursor.event_id >= known:
                        self.horizon, self.busy = run.horizon, bool(run.attempts)
                        has_work = run.attempts or run.has_task or run.row.phase in AT_WORK
                        self.at_rest = bool(run.horizon) and not has_work
                        changed()
            except (NoServer, RPCError) as error:
                status = error.status if isinstance(error, RPCError) else None
                if status == RPCStatusCode.NOT_FOUND:
                    raise NoThread(self._rpc.thread_id, "It was deleted.") from None
                if status in (RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.UNAUTHENTICATED):
                    raise GoalError(f"The Temporal server refused this reader: {error}") from error
                await asyncio.sleep(0.5)  # the server is restarting

    async def reach_back(self, key: int) -> None:
        async with self._reaching:
            while (run := self._oldest) and run.previous_id and run.began * 1000 > key:
                earlier = _Run(self._rpc, run.previous_id)
                try:
                    moments = [moment async for some in earlier.read() for moment in some]
                except RPCError as error:
                    if error.status != RPCStatusCode.NOT_FOUND:
                        raise NoServer(f"The thread's history cannot be read: {error}") from error
                    self._oldest = None  # it is past the namespace's retention
                else:
                    self.moments[:0], self._oldest = moments, earlier


class _Run(Chronicle):
    """Reads the history of one workflow run."""

    def __init__(self, rpc: ThreadRpc, run_id: str) -> None:
        super().__init__()
        self._rpc, self.id, self.cursor = rpc, run_id, Cursor(rpc.handle.id, run_id)
        self.previous_id = self.next_id = ""
        self.began, self.is_over, self._read = 0, False, 0
        self.horizon = 0
        """The workflow's time, but not before the run has published its row, which may lag."""
        self.has_task = False
        self.attempts: set[int] = set()
        whose = WorkflowSerializationContext(
            namespace=rpc.client.namespace, workflow_id=rpc.handle.id
        )
        self._converter = rpc.client.data_converter.with_context(whose)

    async def read(self) -> AsyncIterator[list[Moment]]:
        """The new moments of each batch of events, until the run is closed."""
        async for events in follow(self._rpc.client, self.cursor):
            before = len(self.moments)
            for event in (event for event in events if event.event_id > self._read):
                await self._take(event)
                self._read = event.event_id
            yield self.moments[before:]
        self.is_over = True

    async def _take(self, event: HistoryEvent) -> None:
        field = event.WhichOneof("attributes") or ""
        kind = field.removesuffix("_event_attributes")
        about: Any = getattr(event, field, None)
        if kind in ("workflow_task_started", "workflow_execution_signaled"):
            self.time = max(self.time, event.event_time.ToMilliseconds())
            self.horizon = self.horizon and self.time
        if kind == "workflow_execution_started":
            self.previous_id = about.continued_execution_run_id
            self.began = self.time = event.event_time.ToMilliseconds()
            if self.previous_id and protocol.MEMO in about.memo.fields:
                self.row = await self._row(about.memo.fields[protocol.MEMO])
        elif kind == "workflow_properties_modified" and protocol.MEMO in about.upserted_memo.fields:
            row = await self._row(about.upserted_memo.fields[protocol.MEMO])
            now, self.horizon = self.time, self.time
            if row.updated_at:  # this is when it changed, if that was in an earlier workflow task
                self.time = max(self.began, (row.updated_at - _EPOCH) // timedelta(milliseconds=1))
            self.show(row, event.event_time.ToDatetime(UTC))
            self.time = now
        elif kind == "workflow_execution_signaled":
            if about.signal_name in ("complete", *_TODO_COMMANDS):
                with suppress(Exception):  # the workflow refuses what cannot be decoded
                    [sent] = await self._converter.decode(about.input.payloads) or [None]
                    self.command(about.signal_name, sent, event.event_time.ToDatetime(UTC))
        elif kind in ("workflow_task_scheduled", "workflow_task_completed"):
            self.has_task = kind.endswith("scheduled")
        elif kind == "activity_task_scheduled":
            if about.activity_type.name in (protocol.RUN_TURN, protocol.RUN_CHECK):
                self.attempts.add(event.event_id)
            if about.activity_type.name == protocol.RUN_CHECK:
                self.begin_check()
        elif kind.removeprefix("activity_task_") in _ENDS:
            self.attempts.discard(about.scheduled_event_id)
        elif kind == "workflow_execution_continued_as_new":
            self.next_id = about.new_execution_run_id
        elif kind == "workflow_execution_terminated" and about.reason in (DELETED, EXPIRED):
            raise NoThread(self._rpc.thread_id, "It was deleted.")

    async def _row(self, payload: Payload) -> Row:
        try:
            [raw] = await self._converter.decode([payload], [RawValue])
            return protocol.decode(Row, raw)
        except Exception as error:
            cause = f"Thread {self._rpc.thread_id} was written with a payload codec. Use it here."
            raise GoalError(cause) from error
