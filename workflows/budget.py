"""Setting and reading shared budgets, for apps that have Temporal's client but not ours."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from threadgoal import protocol

from .signals import NOTHING, read_input


@workflow.defn(name=protocol.BUDGET_WORKFLOW, sandboxed=False)
class GoalBudget:
    """The workflow that changes a shared budget if asked to, and returns those under a prefix."""

    @workflow.run
    async def run(self, options: RawValue = NOTHING) -> RawValue:
        change = read_input("GoalBudget", protocol.BudgetChange, options, {"prefix": ""})
        try:
            budgets: RawValue = await workflow.execute_activity(
                protocol.BUDGETS,
                protocol.encode(change.model_dump(exclude_unset=True)),
                result_type=RawValue,
                start_to_close_timeout=timedelta(minutes=1),
                retry_policy=RetryPolicy(maximum_attempts=3),
            )
        except ActivityError as error:
            if isinstance(error.cause, ApplicationError):
                raise ApplicationError(error.cause.message, type=error.cause.type) from None
            raise
        return budgets
