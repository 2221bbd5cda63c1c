"""Reading a thread that has no worker, on a server that has no standby.

The command replays the thread's history itself. That writes nothing and takes no task, so it cannot
disturb the workers of an app, whichever release they run.
"""

import asyncio
from contextlib import suppress
from datetime import UTC
from typing import ClassVar

from temporalio import workflow
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import WorkflowHistory
from temporalio.common import RawValue
from temporalio.converter import PayloadConverter
from temporalio.worker import Replayer

from .. import protocol
from ..rules import views
from ..rules.apply import apply
from ..rules.state import VERSION, JournalRef, State
from ..workflows import NOTHING, ThreadGoal


async def answer(history: WorkflowHistory, query: str) -> RawValue:
    state = await replay(history)
    if query == "result":
        return protocol.encode(views.result(state, "", with_todos=True))
    return protocol.encode(state.goal if query == "goal" else views.thread_state(state))


async def replay(history: WorkflowHistory) -> State:
    """The state as a worker would find it, with the signals that none has seen yet."""
    events = history.events
    done = max((n + 1 for n, event in enumerate(events) if _is_from_a_task(event)), default=0)
    if done:
        seen = WorkflowHistory(history.workflow_id, events[:done])
        await Replayer(workflows=[_Reader], build_id="reader").replay_workflow(seen)
        state = _Reader.states.pop(history.workflow_id)
    else:
        state = _at_the_start(history)
    for event in events[done:]:
        if name := (signal := event.workflow_execution_signaled_event_attributes).signal_name:
            with suppress(Exception):  # a worker refuses such a payload
                fields = PayloadConverter.default.from_payloads(signal.input.payloads) or [None]
                apply(state, name, fields[0], event.event_time.ToDatetime(UTC))
    return state


def _is_from_a_task(event: HistoryEvent) -> bool:
    """Whether it ends a workflow task, or is one of that task's commands."""
    attributes = getattr(event, event.WhichOneof("attributes") or "")
    is_command = getattr(attributes, "workflow_task_completed_event_id", 0)
    return bool(is_command) or event.HasField("workflow_task_completed_event_attributes")


def _at_the_start(history: WorkflowHistory) -> State:
    start = history.events[0].workflow_execution_started_event_attributes
    if start.continued_execution_run_id:
        return protocol.decode(State, RawValue(start.input.payloads[0]))
    thread_id = history.workflow_id.removeprefix(protocol.PREFIX)
    journal = JournalRef(id=start.first_execution_run_id)
    return State(version=VERSION, thread_id=thread_id, journal=journal)


@workflow.defn(name=protocol.WORKFLOW, sandboxed=False)
class _Reader(ThreadGoal):
    """A thread that leaves its state behind when the replay ends."""

    states: ClassVar[dict[str, State]] = {}

    @workflow.run
    async def run(self, carried: RawValue = NOTHING) -> None:
        self.states[workflow.info().workflow_id] = self.state
        await super().run(carried)

    def _cancel(self) -> None:
        """The end of a replay cancels the workflow's tasks too, and that is no pause."""
        if workflow.cancellation_reason() is None:
            raise asyncio.CancelledError
        super()._cancel()
