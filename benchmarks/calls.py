"""What it costs to run a goal from a workflow, and to split one into sub-goals."""

import statistics
import time
from functools import partial

from temporalio import workflow
from temporalio.worker import Worker

from threadgoal import GoalPlugin, Turn, TurnResult, execute_goal

from .rig import Rig, row, timed

ROUNDS = 20


async def finish(turn: Turn) -> TurnResult:
    await turn.call("goal_complete", {"evidence": "Done."})
    return TurnResult()


@workflow.defn(sandboxed=False)
class Caller:
    @workflow.run
    async def run(self, thread: str) -> float:
        began = workflow.time()
        await execute_goal("Work", thread=thread)
        return (workflow.time() - began) * 1000


async def from_a_workflow(rig: Rig) -> None:
    """A goal of one turn, by execute_goal and by set_goal and wait."""

    async def by_client() -> None:
        thread = rig.thread()
        await thread.set_goal("Work")
        await thread.wait()

    plain, called = [], []
    plugins = [GoalPlugin(finish)]
    async with Worker(rig.client, task_queue="threadgoal", workflows=[Caller], plugins=plugins):
        for _ in range(ROUNDS):
            plain.append(await timed(by_client))
            name = rig.thread().id
            start = partial(rig.client.execute_workflow, id=name, task_queue="threadgoal")
            called.append(await start(Caller.run, name))
    base, ours = statistics.median(plain), statistics.median(called)
    row("set_goal and wait", f"{base:.0f} ms")
    row("execute_goal", f"{ours:.0f} ms, which adds {ours - base:.0f} ms")


async def sub_goals(rig: Rig) -> None:
    """The cost of each sub-goal, in families of 10 and of 100."""

    async def agent(turn: Turn) -> TurnResult:
        if turn.goal.parent or turn.inbox:
            return await finish(turn)
        for number in range(int(turn.goal.objective)):
            await turn.spawn(f"Part {number}")
        return TurnResult()

    async with rig.worker(agent):
        for count in (1, 10, 100):  # the first warms the worker up
            thread, began = rig.thread(), time.perf_counter()
            await thread.set_goal(str(count), max_turns=1000)
            goal = await thread.wait()
            each = (time.perf_counter() - began) * 1000 / count
            assert (goal.phase, goal.turns_used) == ("complete", count + 2), goal
            if count > 1:
                row(f"Each of {count}", f"{each:.0f} ms")
