"""What a shared budget adds to a request."""

import asyncio
import statistics
from itertools import pairwise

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


class Meeting:
    """Holds the goals until all are there. An attempt that is retried does not count twice."""

    def __init__(self) -> None:
        self.present: set[str] = set()
        self.full, self.over = asyncio.Event(), asyncio.Event()

    async def attend(self, turn: Turn) -> None:
        self.present.add(turn.thread_id)
        if len(self.present) == GOALS:
            self.full.set()
        await self.over.wait()


async def shared_budget(rig: Rig) -> None:
    """Time per request with an instant model, as 500 goals on one prefix take a turn together."""
    agents = {"Requests alone": only_requests, "The usual turn": PydanticAgent(make_agent())}
    budgets = (None, 10**12, 10**12, None)  # in this order, a drift in speed touches both alike
    # The goals meet around each agent, which keeps the server's work between turns out of the time.
    meetings = [[Meeting() for _ in range(len(agents) + 1)] for _ in budgets]
    times: dict[str, list[float]] = {name: [] for name in agents}

    async def in_step(turn: Turn) -> TurnResult:
        first, *later = meetings[turn.number - 1]
        await first.attend(turn)
        for agent, meeting in zip(agents.values(), later, strict=True):
            result = await agent(turn)
            await meeting.attend(turn)
        return result

    plugin = GoalPlugin(in_step, settings=Settings(fresh_context=True))
    async with Worker(
        rig.client, task_queue="threadgoal", plugins=[plugin], max_concurrent_activities=2 * GOALS
    ):
        threads = [rig.goals.thread(f"team/{number}") for number in range(GOALS)]
        await together(thread.set_goal("Work", max_turns=len(budgets)) for thread in threads)
        for budget, of_turn in zip(budgets, meetings, strict=True):
            await of_turn[0].full.wait()
            await rig.goals.set_budget("team/", token_budget=budget)
            for name, (start, end) in zip(agents, pairwise(of_turn), strict=True):
                start.over.set()
                times[name].append(await timed(end.full.wait) / GOALS / REQUESTS)
            assert any(shared.tokens_used for shared in await rig.goals.budgets()) == bool(budget)
            of_turn[-1].over.set()
    for name, (first, *under, last) in times.items():
        shared, none = statistics.mean(under), statistics.mean((first, last))
        row(name, f"{shared:.2f} ms, with no budget {none:.2f} ms: {shared / none:.2f}x")
