"""What a shared budget adds to a request."""

import asyncio
import statistics

from temporalio.worker import Worker

from threadgoal import GoalPlugin, Settings, Turn, TurnResult
from threadgoal.agents.pydantic import PydanticAgent

from .rig import Rig, row, timed, together
from .workload import TOOL_CALLS, make_agent

GOALS, REQUESTS = 500, TOOL_CALLS + 1


async def only_requests(turn: Turn) -> TurnResult:
    for _ in range(REQUESTS):
        async with turn.request(1000) as request:
            request.used(1000, 20)
    return TurnResult(made_progress=True)


async def shared_budget(rig: Rig) -> None:
    """Time per request with an instant model, as 500 goals on one prefix take a turn together."""
    agents = {"The usual turn": PydanticAgent(make_agent()), "Requests alone": only_requests}
    budgets = (None, 10**12, 10**12, None)  # in this order, a drift in speed touches both alike
    everyone = asyncio.Barrier(GOALS + 1)

    async def in_step(turn: Turn) -> TurnResult:
        """Keeps the server's work between turns out of the time."""
        await everyone.wait()
        result = await list(agents.values())[(turn.number - 1) // len(budgets)](turn)
        await everyone.wait()
        return result

    async def one_turn(budget: int | None) -> float:
        await rig.goals.set_budget("team/", token_budget=budget)
        await everyone.wait()
        took = await timed(everyone.wait)
        if budget:
            assert (await rig.goals.budgets())[0].tokens_used
        return took / GOALS / REQUESTS

    plugin = GoalPlugin(in_step, settings=Settings(fresh_context=True))
    async with Worker(
        rig.client, task_queue="threadgoal", plugins=[plugin], max_concurrent_activities=2 * GOALS
    ):
        threads = [rig.goals.thread(f"team/{number}") for number in range(GOALS)]
        turns = len(agents) * len(budgets)
        await together(thread.set_goal("Work", max_turns=turns) for thread in threads)
        for name in agents:
            first, *under, last = [await one_turn(budget) for budget in budgets]
            shared, none = statistics.mean(under), statistics.mean((first, last))
            row(name, f"{shared:.2f} ms, with no budget {none:.2f} ms: {shared / none:.2f}x")
