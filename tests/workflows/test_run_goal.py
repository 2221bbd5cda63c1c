"""A workflow runs a goal as it would a child workflow."""

import uuid
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import pytest
from temporalio.client import WorkflowFailureError
from temporalio.worker import Replayer, Worker

from tests.support.agents import finisher
from tests.support.callers import Caller
from tests.support.harness import state_when, until
from threadgoal import TurnResult


@pytest.fixture
def calling(goals, thread):
    @asynccontextmanager
    async def calling():
        """The caller's worker has no plugin and no activities."""
        name, args = uuid.uuid4().hex, [thread.id, goals.task_queue]
        async with Worker(goals.client, task_queue=name, workflows=[Caller]):
            yield await goals.client.start_workflow(Caller.run, args=args, id=name, task_queue=name)

    return calling


def run_goal(goals, given):
    name = uuid.uuid4().hex
    return goals.client.execute_workflow("RunGoal", given, id=name, task_queue=goals.task_queue)


async def sleeper(turn):
    await turn.call("goal_wait", {"seconds": 3600})
    return TurnResult()


async def asleep(thread):
    await until(thread.exists)
    await state_when(thread, lambda s: s.goal and s.goal.phase == "waiting")


async def test_a_workflow_waits_for_a_goal_answers_it_and_waits_again(serve, calling):
    async def agent(turn):
        if turn.messages:
            await turn.call("goal_complete", {"evidence": "Counted.", "result": [1, 2]})
        else:
            await turn.call("goal_blocked", {"reason": "How far?"})
        return TurnResult()

    async with serve(agent), calling() as caller:
        assert await caller.result() == ["blocked", [1, 2], datetime.now(UTC).year]
    await Replayer(workflows=[Caller]).replay_workflow(await caller.fetch_history())


@pytest.mark.parametrize("end", ["cancel", "terminate"])
async def test_the_goal_is_paused_if_its_caller_ends(thread, serve, calling, end):
    async with serve(sleeper), calling() as caller:
        await asleep(thread)
        await getattr(caller, end)()
        goal = (await state_when(thread, lambda s: s.goal.phase == "paused")).goal
        assert goal.pause_reason == "Its caller was cancelled."
        with pytest.raises(WorkflowFailureError):
            await caller.result()


async def test_a_caller_fails_if_the_thread_is_terminated(goals, thread, serve, calling):
    async with serve(sleeper), calling() as caller:
        await asleep(thread)
        await goals.client.get_workflow_handle(f"thread:{thread.id}").terminate()
        with pytest.raises(WorkflowFailureError) as failed:
            await caller.result()
    assert failed.value.cause.cause.type == "no_thread"


async def test_any_language_starts_it_with_json(goals, thread, serve):
    async with serve(finisher):
        for given, cause in [
            ({"thread": thread.id}, "never existed"),
            ({"thread": thread.id, "objective": "Ship", "budget": 1}, "unknown field"),
            ({"thread": f"{thread.id}/sub-0123456789", "objective": "Ship"}, "one sub-goal"),
            ("Ship", "RunGoal takes"),
        ]:
            with pytest.raises(WorkflowFailureError) as failed:
                await run_goal(goals, given)
            assert cause in failed.value.cause.message
        for objective in ("Ship", "Ship again"):
            goal = await run_goal(goals, {"thread": thread.id, "objective": objective})
            assert (goal["objective"], goal["phase"]) == (objective, "complete")
