"""A running attempt's connection to its workflow.

An activity cannot receive signals, and a cancellation arrives only with a heartbeat. So the
attempt follows its workflow's history, and asks for a new brief when the host has acted.
"""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from cachetools import LRUCache
from temporalio import activity
from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from threadgoal import protocol
from threadgoal.client.history import Cursor, follow
from threadgoal.errors import Permanent, Transient
from threadgoal.rules.brief import Brief
from threadgoal.rules.commands import Command, ModelCall, Report
from threadgoal.rules.refusal import Refused
from threadgoal.rules.usage import Usage
from threadgoal.rules.views import Result

LATE_START = 0.1
QUERY_TIMEOUT = timedelta(seconds=10)
REFUSALS = 8  # two seconds, in which the client may renew an expired token

# So that each turn reads only the events since the one before.
_cursors: LRUCache[str, Cursor] = LRUCache(10_000)


class WorkflowFeed:
    """Keeps an attempt's brief current, and carries its reports and the model's calls."""

    def __init__(self, brief: Brief, waited: float, is_braked: Callable[[str], bool]) -> None:
        info = activity.info()
        assert info.workflow_id and info.workflow_run_id
        self.brief = brief
        self._client = activity.client()
        self.workflow_id, self._run_id = info.workflow_id, info.workflow_run_id
        self._handle = self._client.get_workflow_handle(self.workflow_id, run_id=self._run_id)
        # If the task waited for a worker or a folder, the host may have acted long ago.
        self._stale = (
            info.started_time - info.scheduled_time
        ).total_seconds() + waited > LATE_START
        self._is_braked = partial(is_braked, brief.thread_id)
        self._asking = asyncio.Lock()
        self._following = asyncio.Event()
        self._following.set()

    @property
    def leaving(self) -> bool:
        return activity.is_worker_shutdown()

    def now(self) -> datetime:
        return datetime.now(UTC)

    def doubt(self) -> None:
        self._stale = True

    async def catch_up(self) -> None:
        await self._renew()
        while self._is_braked() and not self.brief.turn.interrupted:
            await asyncio.sleep(0.25)
            if not self._is_braked():
                self.doubt()  # the pause is stored now, but a busy server may not have shown it yet
            await self._renew()

    async def _renew(self) -> None:
        await self._following.wait()
        async with self._asking:
            if not self._stale:
                return
            self._stale, mine = False, self.brief.turn
            try:
                brief = protocol.decode_optional(Brief, await self._query("brief"))
            except RPCError:
                brief = None
            except BaseException:
                self._stale = True
                raise
            if brief and (brief.turn.id, brief.turn.attempt) == (mine.id, mine.attempt):
                self.brief = brief
            else:
                mine.interrupted = True

    async def listen(self, changed: Callable[[], None]) -> None:
        """Call `changed` each time the host has acted."""
        cursor = _cursors.pop(self._run_id, None) or Cursor(self.workflow_id, self._run_id)
        try:
            if cursor.event_id > self.brief.history_length:
                self._stale = True
                changed()
            else:
                self._following.clear()
            await _insist(lambda: self._follow(cursor, changed))
        except RPCError:
            pass  # the run is gone
        finally:
            self._following.set()
            if cursor.token:
                _cursors[self._run_id] = cursor
        self.brief.turn.interrupted = True  # a run that closed has no running turn
        changed()

    async def _follow(self, cursor: Cursor, changed: Callable[[], None]) -> None:
        async for events in follow(self._client, cursor):
            if any(map(self._is_news, events)):
                self._stale = True
                changed()
            if cursor.event_id > self.brief.history_length:
                self._following.set()
            if any(_is_report(e) and e.event_id > self.brief.history_length for e in events):
                await asyncio.sleep(0.2)  # the three events that follow it, in one request

    def _is_news(self, event: HistoryEvent) -> bool:
        if event.event_id <= self.brief.history_length:
            return False
        if event.event_type == EventType.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED:
            signal = event.workflow_execution_signaled_event_attributes
            ours = signal.signal_name == ModelCall.name and signal.identity == self._client.identity
            return not (ours or _is_report(event))
        return event.event_type in (
            EventType.EVENT_TYPE_ACTIVITY_TASK_CANCEL_REQUESTED,
            EventType.EVENT_TYPE_ACTIVITY_TASK_TIMED_OUT,
        )

    async def report(self, usage: Usage, step: str = "", position: int = 0) -> None:
        await self._signal(
            Report(turn=self.brief.turn.id, usage=usage, step=step, position=position)
        )

    async def model_call(self, tool: str, args: dict[str, Any], usage: Usage, heard: int) -> Result:
        turn, call_id = self.brief.turn, uuid.uuid4().hex
        call = ModelCall(
            id=call_id, tool=tool, args=args, turn=turn.id, attempt=turn.attempt, heard=heard
        )
        try:
            if tool in ("goal_get", "goal_set"):  # both depend on exactly what is left
                await self.report(usage)
            await self._signal(call)
            result = protocol.decode(Result, await self._query("result", call_id, True))
        except RPCError as error:
            raise Transient(f"The thread did not take a tool call: {error}") from error
        if tool in ("goal_set", "goal_clear"):
            self._stale = True
        if result.todos:
            self.brief.todos = result.todos.items
        if not result.receipt:
            raise Transient("The thread lost the receipt of a tool call.")
        if result.receipt.code:
            raise Refused(result.receipt.code, result.receipt.message)
        return result

    async def _signal(self, command: Command) -> None:
        await _insist(lambda: self._handle.signal(command.name, protocol.compact(command)))

    async def _query(self, name: str, *args: object) -> RawValue:
        raw = [protocol.encode(arg) for arg in args]
        ask = partial(self._handle.query, name, args=raw, result_type=RawValue)
        answer: RawValue = await _insist(lambda: ask(rpc_timeout=QUERY_TIMEOUT))
        return answer


def _is_report(event: HistoryEvent) -> bool:
    return event.workflow_execution_signaled_event_attributes.signal_name == Report.name


async def _insist[T](call: Callable[[], Awaitable[T]]) -> T:
    """Make a call, and outlast a server that is down. One that refuses this worker is final."""
    refusals = 0
    while True:
        try:
            return await call()
        except RPCError as error:
            if error.status in (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT):
                raise
            denied = (RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.UNAUTHENTICATED)
            if (refusals := refusals + (error.status in denied)) >= REFUSALS:
                raise Permanent(
                    "The server refused this worker, which must be allowed to read, query and "
                    f"signal its workflows: {error}"
                ) from error
            await asyncio.sleep(0.25)
