"""Small activities that a thread needs beside its turns."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError

from threadgoal import protocol
from threadgoal.rules import family, gate, order, subscribers
from threadgoal.rules.state import State

from .post import sleep
from .publisher import Publisher

AGAIN = RetryPolicy(maximum_interval=timedelta(minutes=1))


async def await_shared_budgets(state: State, publisher: Publisher) -> None:
    """Lift a shared budget's limit once it has room. Whoever raises one sends `look_again`."""
    while True:
        await workflow.wait_condition(lambda: state.shared_limit is not None)
        await _await_room(state)
        publisher.touch()


async def _await_room(state: State) -> None:
    limit = state.shared_limit
    assert limit
    for pause in subscribers.check_ups():
        looks = state.looks
        asking = _start(protocol.AWAIT_ROOM, protocol.compact(limit), "Look at the shared budgets")
        await workflow.wait_condition(lambda: asking.done() or state.shared_limit is not limit)  # noqa: B023
        if state.shared_limit is not limit:
            return await _drop(asking)
        if not (no_room := protocol.decode_optional(protocol.NoRoom, asking.result())):
            state.meet_shared_limit(None)
            return gate.announce_stop(state, workflow.now())
        await sleep(
            min(pause, no_room.look_within or pause),
            "Wait for room in a shared budget",
            until=lambda: state.shared_limit is not limit or state.looks != looks,  # noqa: B023
        )
        if state.shared_limit is not limit:
            break
    return None


async def look_for_cycles(state: State, publisher: Publisher, upgrade: Callable[[], bool]) -> None:
    """Have a worker look once at each order that the goal is given.

    Before version 3, the same activity was repeated until there was news of the other goals.
    """
    while True:
        # The row is published first, so that of two goals that wait for each other, one sees it.
        await workflow.wait_condition(lambda: publisher.is_current and bool(order.known(state)))
        known = order.known(state)
        assert known
        asking = _start(protocol.AWAIT_OTHERS, protocol.compact(known), "Look for a cycle")
        await workflow.wait_condition(lambda: asking.done() or order.known(state) != known)  # noqa: B023
        if is_heard := order.known(state) == known:
            order.hear(state, protocol.decode(order.Order, asking.result()), workflow.now())
            upgrade()
            gate.announce_stop(state, workflow.now())
            publisher.touch()
        await _drop(asking)
        if is_heard and state.version > 2:
            await workflow.wait_condition(partial(_has_another_order, state, known))


def _has_another_order(state: State, before: order.Order) -> bool:
    return not ((known := order.known(state)) and set(known.after) <= set(before.after))


async def check_on_others(state: State) -> None:
    """A workflow that is terminated tells no one, so a goal that waits for it asks now and then."""

    def is_waiting() -> bool:
        has_sub_goals = any(child.is_awaited for child in state.children.values())
        return bool(state.awaited and order.known(state)) or state.lacks_place() or has_sub_goals

    while True:
        await workflow.wait_condition(is_waiting)
        for pause in subscribers.check_ups():
            if await sleep(pause, "Wait for other goals", until=lambda: not is_waiting()):
                break
            order.ask(state, [*state.awaited])
            subscribers.ask_for_place(state)
            family.check_up(state)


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


async def record_reported_usage(state: State) -> None:
    """Have a worker put what the app has reported into the usage ledger."""
    while True:
        await workflow.wait_condition(lambda: bool(state.unbilled.waiting))
        reports = state.unbilled.oldest()
        await _start(protocol.RECORD_USAGE, protocol.compact(reports), "Record the usage")
        state.unbilled.forget(reports)


def _external_goal(state: State) -> str | None:
    goal = state.unfinished_goal()
    wanted = state.version > 1 and (state.worker.records_start or not state.worker.known)
    return goal.goal_id if wanted and goal and goal.drive == "external" else None


def _start(name: str, argument: RawValue, summary: str) -> workflow.ActivityHandle[RawValue]:
    """Recording a large workspace is slow. The others must not wait long for a dead worker."""
    timeout = timedelta(seconds=600 if name == protocol.RECORD_START else 20)
    return workflow.start_activity(
        name,
        argument,
        result_type=RawValue,
        summary=summary,
        start_to_close_timeout=timeout,
        retry_policy=AGAIN,
    )


async def _drop(asking: workflow.ActivityHandle[RawValue]) -> None:
    asking.cancel()
    with suppress(ActivityError, asyncio.CancelledError):
        await asking
