"""Small activities that a thread needs beside its turns."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError

from threadgoal import protocol
from threadgoal.rules import gate, order
from threadgoal.rules.state import State

from .publisher import Publisher

# The server does the repeating, so it adds nothing to history and holds no worker meanwhile.
AGAIN = RetryPolicy(backoff_coefficient=1.2, maximum_interval=timedelta(seconds=30))


async def await_shared_budgets(state: State, publisher: Publisher) -> None:
    """Lift a shared budget's limit once it has room. The activity fails until then."""
    while True:
        await workflow.wait_condition(lambda: state.shared_limit is not None)
        limit = state.shared_limit
        assert limit
        summary = "Wait for room in a shared budget"
        asking = _start(protocol.AWAIT_ROOM, protocol.compact(limit), summary)
        await workflow.wait_condition(lambda: asking.done() or state.shared_limit is not limit)  # noqa: B023
        if state.shared_limit is limit:
            state.meet_shared_limit(None)
            gate.announce_stop(state, workflow.now())
            publisher.touch()
        await _drop(asking)


async def await_other_goals(state: State, publisher: Publisher) -> None:
    """Follow the threads that the goal comes after. The activity fails until there is news."""
    while True:
        # The row is published first, so that of two goals that wait for each other, one sees it.
        await workflow.wait_condition(lambda: publisher.is_current and bool(order.known(state)))
        known = order.known(state)
        assert known
        asking = _start(protocol.AWAIT_OTHERS, protocol.compact(known), "Wait for other goals")
        await workflow.wait_condition(lambda: asking.done() or order.known(state) != known)  # noqa: B023
        if order.known(state) == known:
            order.hear(state, protocol.decode(order.Order, asking.result()), workflow.now())
            publisher.touch()
        await _drop(asking)


async def record_external_starts(state: State, publisher: Publisher) -> None:
    """Have a worker record the workspace for a goal whose turns it will never see."""
    recorded = None
    await workflow.wait_condition(lambda: publisher.has_probed)
    while True:
        await workflow.wait_condition(lambda: _external_goal(state) not in (None, recorded))  # noqa: B023
        recorded = _external_goal(state)
        try:
            await _start(protocol.RECORD_START, protocol.encode(state.goal), "Record the workspace")
        except ActivityError as error:
            if recorded == _external_goal(state):
                state.halt("error", getattr(error.cause, "message", error.message))
                gate.announce_stop(state, workflow.now())
                publisher.touch()
                await workflow.wait_condition(lambda: not (state.goal and state.goal.halt))
            recorded = None


def _external_goal(state: State) -> str | None:
    goal = state.unfinished_goal()
    wanted = state.version > 1 and (state.worker.records_start or not state.worker.known)
    return goal.goal_id if wanted and goal and goal.drive == "external" else None


def _start(name: str, argument: RawValue, summary: str) -> workflow.ActivityHandle[RawValue]:
    minutes = timedelta(minutes=10)
    return workflow.start_activity(
        name,
        argument,
        result_type=RawValue,
        summary=summary,
        start_to_close_timeout=minutes,
        retry_policy=AGAIN,
    )


async def _drop(asking: workflow.ActivityHandle[RawValue]) -> None:
    asking.cancel()
    with suppress(ActivityError, asyncio.CancelledError):
        await asking
