"""Erases a task queue's idle threads at intervals, for as long as its workers ask for that."""

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy

from threadgoal import protocol


@workflow.defn(name=protocol.EXPIRY_WORKFLOW, sandboxed=False)
class GoalExpiry:
    """The workflow that has a worker look for expired threads, sleeps, and begins again."""

    def __init__(self) -> None:
        self._is_woken = False

    @workflow.run
    async def run(self) -> None:
        pause: RawValue = await workflow.execute_activity(
            protocol.EXPIRE,
            result_type=RawValue,
            summary="Erase the threads that have expired",
            start_to_close_timeout=timedelta(hours=1),
            heartbeat_timeout=timedelta(seconds=10),
            retry_policy=RetryPolicy(maximum_interval=timedelta(minutes=1)),
        )
        seconds = float(pause.payload.data)
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: self._is_woken or not seconds, timeout=seconds or None
            )
        if seconds or self._is_woken:
            workflow.continue_as_new()

    @workflow.signal(description="Look now. A worker sends this as it starts.")
    def wake(self) -> None:
        self._is_woken = True
