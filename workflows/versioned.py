"""The workflows for a worker with Worker Versioning. The server refuses these from any other.

A thread never ends, so pinned to one version it would be stranded when that one is retired.
"""

from temporalio import workflow
from temporalio.common import RawValue, VersioningBehavior

from threadgoal import protocol

from .budget import GoalBudget
from .expiry import GoalExpiry
from .goal_list import GoalList
from .run_goal import RunGoal
from .signals import NOTHING
from .thread_goal import ThreadGoal
from .tick import GoalTick

UPGRADES = VersioningBehavior.AUTO_UPGRADE


@workflow.defn(name=protocol.WORKFLOW, sandboxed=False, versioning_behavior=UPGRADES)
class VersionedThreadGoal(ThreadGoal):
    """`ThreadGoal`, moving on to each new version."""

    @workflow.run
    async def run(self, carried: RawValue = NOTHING) -> None:
        await super().run(carried)


@workflow.defn(name=protocol.TICK_WORKFLOW, sandboxed=False, versioning_behavior=UPGRADES)
class VersionedGoalTick(GoalTick):
    """`GoalTick`, moving on to each new version."""

    @workflow.run
    async def run(self, options: RawValue = NOTHING) -> RawValue:
        return await super().run(options)


@workflow.defn(name=protocol.BUDGET_WORKFLOW, sandboxed=False, versioning_behavior=UPGRADES)
class VersionedGoalBudget(GoalBudget):
    """`GoalBudget`, moving on to each new version."""

    @workflow.run
    async def run(self, options: RawValue = NOTHING) -> RawValue:
        return await super().run(options)


@workflow.defn(name=protocol.LIST_WORKFLOW, sandboxed=False, versioning_behavior=UPGRADES)
class VersionedGoalList(GoalList):
    """`GoalList`, moving on to each new version."""

    @workflow.run
    async def run(self, given: RawValue = NOTHING) -> RawValue:
        return await super().run(given)


@workflow.defn(name=protocol.EXPIRY_WORKFLOW, sandboxed=False, versioning_behavior=UPGRADES)
class VersionedGoalExpiry(GoalExpiry):
    """`GoalExpiry`, moving on to each new version."""

    @workflow.run
    async def run(self) -> None:
        await super().run()


@workflow.defn(name=protocol.RUN_WORKFLOW, sandboxed=False, versioning_behavior=UPGRADES)
class VersionedRunGoal(RunGoal):
    """`RunGoal`, moving on to each new version."""

    @workflow.run
    async def run(self, given: RawValue = NOTHING) -> RawValue:
        return await super().run(given)


VERSIONED: dict[type, type] = {
    RunGoal: VersionedRunGoal,
    ThreadGoal: VersionedThreadGoal,
    GoalList: VersionedGoalList,
    GoalTick: VersionedGoalTick,
    GoalBudget: VersionedGoalBudget,
    GoalExpiry: VersionedGoalExpiry,
}
