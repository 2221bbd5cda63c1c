"""A fresh embedded server for each benchmark, and the stopwatch."""

import asyncio
import os
import statistics
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from temporalio.client import Client
from temporalio.worker import Worker

from tests.support.harness import new_server
from threadgoal import GoalPlugin, Goals, Thread
from threadgoal.local.embedded import EmbeddedServer


@dataclass
class Rig:
    server: EmbeddedServer
    goals: Goals

    @property
    def client(self) -> Client:
        return self.goals.client

    def thread(self) -> Thread:
        return self.goals.thread(uuid.uuid4().hex)

    def worker(self, agent: Any = None, **options: Any) -> Worker:
        return Worker(self.client, task_queue="threadgoal", plugins=[GoalPlugin(agent, **options)])

    async def run_goal(self, turns: int, thread: Thread | None = None) -> Thread:
        thread = thread or self.thread()
        await thread.set_goal("Work through the backlog", max_turns=turns)
        goal = await thread.wait()
        assert goal.phase == "turn_limit", goal
        return thread


@asynccontextmanager
async def fresh_rig() -> AsyncIterator[Rig]:
    with tempfile.TemporaryDirectory() as folder:
        server = new_server(Path(folder, "data"))
        for name in [name for name in os.environ if name.startswith(("TEMPORAL_", "THREADGOAL_"))]:
            del os.environ[name]
        os.environ |= {"THREADGOAL_HOME": str(server.root), "TEMPORAL_CONFIG_FILE": os.devnull}
        try:
            yield Rig(server, Goals(await Client.connect((await server.ensure()).address)))
        finally:
            await server.stop()


Job = Callable[[], Awaitable[object]]


async def timed(job: Job) -> float:
    """Milliseconds."""
    began = time.perf_counter()
    await job()
    return (time.perf_counter() - began) * 1000


async def medians(*jobs: Job, repeats: int = 5) -> list[float]:
    """The jobs take turns, so that a drift in the machine's speed touches them all."""
    rounds = [[await timed(job) for job in jobs] for _ in range(repeats)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


async def together(jobs: Iterable[Awaitable[Any]], at_once: int = 32) -> list[Any]:
    slots = asyncio.Semaphore(at_once)

    async def one(job: Awaitable[Any]) -> Any:
        async with slots:
            return await job

    return await asyncio.gather(*map(one, jobs))


def row(measure: str, result: str) -> None:
    print(f"  {measure:<52} {result}", flush=True)
