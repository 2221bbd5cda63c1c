"""One tick pass. A Temporal Schedule can start a workflow, but cannot signal one."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy

from threadgoal import protocol

from .signals import NOTHING, read_input


@workflow.defn(name=protocol.TICK_WORKFLOW, sandboxed=False)
class GoalTick:
    """The workflow that runs one tick pass."""

    @workflow.run
    async def run(self, options: RawValue = NOTHING) -> RawValue:
        request = read_input("GoalTick", protocol.TickPass, options, {})
        request.id = workflow.info().run_id  # so that a retry ticks no goal twice
        request.task_queue = request.task_queue or workflow.info().task_queue
        report: RawValue = await workflow.execute_activity(
            protocol.TICK_PASS,
            protocol.encode(request),
            result_type=RawValue,
            start_to_close_timeout=timedelta(minutes=5),
            retry_policy=RetryPolicy(maximum_attempts=3),
        )
        return report
