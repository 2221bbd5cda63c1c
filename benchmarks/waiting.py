"""What it costs a goal to wait for another, for a shared budget, or for a place on a list."""

import asyncio
import statistics
import time
from collections import Counter
from itertools import accumulate, pairwise, takewhile

from temporalio.client import Client, Interceptor, OutboundInterceptor
from temporalio.worker import Worker

from threadgoal import GoalPlugin, Goals, Thread, Turn, TurnResult
from threadgoal.rules.subscribers import check_ups

from .rig import Rig, row

BILLED = (
    "timer_started",
    "activity_task_scheduled",
    "signal_external_workflow_execution_initiated",
)


async def after(rig: Rig) -> None:
    """From one goal's completion to the first step of the next, in a chain of 30."""
    began: dict[str, float] = {}

    async def agent(turn: Turn) -> TurnResult:
        began[turn.thread_id] = time.time()
        await turn.call("goal_complete", {"evidence": "Done."})
        return TurnResult()

    threads = [rig.thread() for _ in range(30)]
    async with rig.worker(agent):
        await threads[0].set_goal("Work", queued=True)
        for earlier, thread in pairwise(threads):
            await thread.set_goal("Work", after=[earlier.id])
        await threads[0].resume()
        await threads[-1].wait()
        ends = [(await thread.wait()).updated_at.timestamp() for thread in threads]
    gaps = [began[thread.id] - end for thread, end in zip(threads[1:], ends, strict=False)]
    row(
        "Until the next goal starts",
        f"median {statistics.median(gaps):.2f} s, most {max(gaps):.2f} s",
    )


async def _actions(rig: Rig, thread: Thread) -> int:
    """What Temporal Cloud would bill this workflow for so far, with each try of an activity."""
    handle = rig.client.get_workflow_handle(f"thread:{thread.id}")
    kinds = Counter(e.WhichOneof("attributes") for e in (await handle.fetch_history()).events)
    pending = (await handle.describe()).raw_description.pending_activities
    retries = sum(activity.attempt - 1 for activity in pending)
    return retries + sum(kinds[f"{kind}_event_attributes"] for kind in BILLED)


async def waiting(rig: Rig) -> None:
    """Actions of a goal that waits. They are counted over one check-up, and scaled to a day's."""

    async def agent(turn: Turn) -> TurnResult:
        async with turn.request(10_000):
            raise AssertionError("The shared budget has no room for this.")

    first, second, held = (rig.goals.thread(name) for name in ("first", "second", "held/one"))
    await rig.goals.set_budget("held/", token_budget=100)
    async with rig.worker(agent):
        await first.set_goal("Work", queued=True)
        await second.set_goal("Work", after=[first.id])
        await held.set_goal("Work")
        await asyncio.sleep(12)  # the check-ups are at 3 s and 23 s
        before = [await _actions(rig, thread) for thread in (second, held)]
        await asyncio.sleep(30)
        since = [await _actions(rig, thread) for thread in (second, held)]
    in_a_day = len([*takewhile(lambda at: at <= 86_400, accumulate(check_ups()))])
    for label, start, end in zip(("another goal", "a shared budget"), before, since, strict=True):
        day = start + (end - start) * (in_a_day - 1)
        row(f"Waiting for {label}", f"{end - start} a check-up, so {day} in the first day")


async def idle_list(rig: Rig) -> None:
    """Calls that a list and its follower make while nothing changes, in 20 s."""
    calls = Counter[str]()

    class Counting(OutboundInterceptor):
        def list_workflows(self, input):
            calls["visibility"] += 1
            return super().list_workflows(input)

        async def query_workflow(self, input):
            calls["queries"] += 1
            return await super().query_workflow(input)

    class Counted(Interceptor):
        def intercept_client(self, next):
            return Counting(next)

    async def agent(turn: Turn) -> TurnResult:
        await turn.call("goal_blocked", {"reason": "Which region?"})
        return TurnResult()

    async def follow() -> None:  # as the process of `run --detach` does
        async for _ in night.watch():
            pass

    client = await Client.connect(rig.server.record().address, interceptors=[Counted()])
    night = Goals(client).goal_list("night")
    async with Worker(client, task_queue="threadgoal", plugins=[GoalPlugin(agent)]):
        await night.set([f"Goal {number}" for number in range(10)])
        await night.wait()
        following = asyncio.create_task(follow())
        await asyncio.sleep(30)  # past the first check-ups
        calls.clear()
        await asyncio.sleep(20)
        following.cancel()
    row("Visibility calls, and queries", f"{calls['visibility']}, and {calls['queries']}")
