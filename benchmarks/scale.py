"""Long goals, and many of them."""

import asyncio
import statistics
import time
from collections import Counter
from contextlib import AsyncExitStack
from functools import partial

import psutil
from temporalio.api.enums.v1 import EventType

from tests.support.harness import REPO, THREADGOAL, cli, started, until
from threadgoal import Thread, Turn, TurnResult
from threadgoal.agents.pydantic import PydanticAgent

from .rig import Rig, medians, row, timed, together
from .workload import make_agent


async def long_goal(rig: Rig) -> None:
    """One goal of 10,000 turns, compacting at 20,000 tokens."""
    agent, times, memory = PydanticAgent(make_agent(), compact_at=20_000), [], []

    async def watched(turn: Turn) -> TurnResult:
        times.append(time.perf_counter())
        memory.append(psutil.Process().memory_info().rss)
        return await agent(turn)

    async with rig.worker(watched):
        thread = rig.thread()
        await thread.set_goal("Work through the backlog", max_turns=10_000, token_budget=10**12)
        assert (await thread.wait()).turns_used == 10_000
    # The last thousand turns include several rollovers.
    for label, (first, last) in {"100 to 200": (100, 200), "9,000 to 10,000": (9000, -1)}.items():
        each = (times[last] - times[first]) / len(times[first:last]) * 1000
        row(f"Turns {label}", f"{each:.1f} ms, {statistics.mean(memory[first:last]) / 1e6:.0f} MB")


async def _listed(rig: Rig, phase: str, count: int) -> bool:
    await asyncio.sleep(0.5)
    return (await rig.client.count_workflows(f"GoalPhase = '{phase}'")).count == count


async def idle_threads(rig: Rig) -> None:
    """What 10,000 idle threads cost."""

    async def add_threads(count: int) -> None:
        await together(rig.thread().set_goal("Wait", drive="scheduled") for _ in range(count))

    async def measure(label: str) -> None:
        await asyncio.sleep(20)  # the server finishes its background work
        began = time.process_time()
        await asyncio.sleep(20)
        used = (time.process_time() - began) / 20
        (each,) = await medians(partial(rig.run_goal, 5), repeats=9)
        row(label, f"worker at rest {used:.2%} of a core, active goal {each / 5:.0f} ms a turn")

    async with rig.worker(make_agent()):
        await rig.run_goal(5)
        await measure("Empty server")
        await add_threads(10_000)
        await until(partial(_listed, rig, "working", 10_000), 300)
        await measure("10,000 idle threads")


async def _workers(stack: AsyncExitStack, agent: str) -> list[psutil.Process]:
    command = (THREADGOAL, "worker", "--agent", f"benchmarks.workload:{agent}")
    workers = [await stack.enter_async_context(started(*command, cwd=REPO)) for _ in range(2)]
    for worker in workers:
        await worker.stderr.readuntil(b"Running the goals")
    return [psutil.Process(worker.pid) for worker in workers]


async def many_goals(rig: Rig) -> None:
    """500 goals at once, two turns each, with a 2 s model and two worker processes."""
    threads, troubles = [rig.thread() for _ in range(500)], Counter[str]()

    async def inspect(thread: Thread) -> None:
        assert (await thread.goal()).usage.requests == 16
        history = await rig.client.get_workflow_handle(f"thread:{thread.id}").fetch_history()
        names = [EventType.Name(event.event_type) for event in history.events]
        troubles.update(name for name in names if name.endswith(("TIMED_OUT", "FAILED")))
        troubles["retries"] += names.count("EVENT_TYPE_ACTIVITY_TASK_SCHEDULED") - 2

    async with AsyncExitStack() as stack:
        workers, began = await _workers(stack, "two_second_agent"), time.perf_counter()
        await together(thread.set_goal("Work", max_turns=2) for thread in threads)
        await until(partial(_listed, rig, "turn_limit", 500), 600)
        row("All finished in", f"{time.perf_counter() - began:.0f} s (the model alone takes 32 s)")
        sizes = [process.memory_info().rss for process in (*workers, rig.server.record().process())]
        row("Memory: each worker, the server", ", ".join(f"{size / 1e6:.0f} MB" for size in sizes))
        await together(map(inspect, threads), 8)
        row("Timeouts, failures and retries", str(dict(+troubles) or "none"))


async def mass_pause(rig: Rig) -> None:
    """1,000 goals, each asking a 2 s model again and again, paused by one command."""
    threads = [rig.thread() for _ in range(1000)]

    async def pause_all() -> None:
        ran = await cli("pause", "--all")
        assert (ran.code, ran.out.count("paused")) == (0, 1000), ran.err

    async def stopped(thread: Thread) -> None:
        while (await thread.state()).turn:
            await asyncio.sleep(0.1)

    async with AsyncExitStack() as stack:
        await _workers(stack, "asking_turn")
        await together(thread.set_goal("Work") for thread in threads)
        await until(partial(_listed, rig, "working", 1000), 120)
        began, command = time.time(), await timed(pause_all)
        checking = await timed(lambda: together(map(stopped, threads)))
    last_request = (rig.server.root / "last-request").stat().st_mtime
    row("Until the last request started", f"{last_request - began:.1f} s")
    row("threadgoal pause --all", f"{command / 1000:.1f} s")
    row("Until each thread had confirmed that no turn runs", f"{(command + checking) / 1000:.1f} s")
