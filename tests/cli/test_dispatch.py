"""Goals that share a folder take turns in it."""

import asyncio

from temporalio.worker import Worker

from tests.support.agents import finisher
from tests.support.harness import state_when
from threadgoal import GoalPlugin
from threadgoal.cli.start.dispatch import one_turn_at_a_time


async def test_one_turn_runs_at_a_time_and_one_that_waits_can_be_paused(goals):
    at_work, log, go = set(), [], asyncio.Event()

    async def agent(turn):
        at_work.add(turn.thread_id)
        log.append((turn.goal.objective, len(at_work)))
        await go.wait()
        result = await finisher(turn)
        at_work.remove(turn.thread_id)
        return result

    one_turn_at_a_time(plugin := GoalPlugin(agent))
    a, b, c = (goals.thread(f"{goals.task_queue}/{name}") for name in "abc")
    async with Worker(goals.client, task_queue=goals.task_queue, plugins=[plugin]):
        for thread in (a, b, c):
            await thread.set_goal(thread.id[-1])
            await state_when(thread, lambda state: state.turn)
        await b.pause()
        go.set()
        assert [(await thread.wait()).phase for thread in (a, c)] == ["complete"] * 2
        assert (await state_when(b, lambda state: not state.turn)).goal.tokens_used == 0
    assert log == [("a", 1), ("c", 1)]
