"""The stream and the usage ledger."""

import asyncio
import json
import random
import sqlite3
import statistics
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from datetime import UTC, date, datetime, timedelta
from functools import partial

from temporalio import activity, workflow
from temporalio.contrib.workflow_streams import WorkflowStream, WorkflowStreamClient
from temporalio.worker import Worker

from tests.support.harness import REPO, started
from threadgoal import Entry, Thread, Turn, TurnResult
from threadgoal.journal import usage
from threadgoal.rules.usage import Usage

from .rig import Rig, medians, row, timed
from .workload import make_agent

TOKENS = 500


async def write_tokens(send: Callable[[str], None], count: int = TOKENS) -> None:
    """At 50 a second, as a model does."""
    for _ in range(count):
        send(f"{time.time()} ")
        await asyncio.sleep(0.02)


@workflow.defn(sandboxed=False)
class Streamed:
    def __init__(self) -> None:
        self.stream, self.begun = WorkflowStream(), False

    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(lambda: self.begun)
        await workflow.execute_activity(publish, start_to_close_timeout=timedelta(minutes=1))
        await workflow.sleep(60)

    @workflow.signal
    def begin(self) -> None:
        self.begun = True


@activity.defn
async def publish() -> None:
    async with WorkflowStreamClient.from_within_activity() as stream:
        await write_tokens(stream.topic("text", type=str).publish)


@asynccontextmanager
async def _readers(
    rig: Rig, side: str, name: str, count: int
) -> AsyncIterator[asyncio.StreamReader]:
    command = ("-m", "benchmarks.readers", side, rig.server.record().address, name, count)
    async with started(sys.executable, *command, cwd=REPO, stderr=None) as process:
        assert await process.stdout.readline()
        yield process.stdout


async def _p95(output: asyncio.StreamReader) -> float:
    return statistics.quantiles(json.loads(await output.readline()), n=20)[-1] * 1000


async def _waiting(rig: Rig, turns: int) -> Thread:
    await (thread := rig.thread()).set_goal("Speak", queued=True, max_turns=turns)
    return thread


async def token_delay(rig: Rig) -> None:
    """From the model's token to a reader in another process, at the 95th percentile."""

    async def agent(turn: Turn) -> TurnResult:
        await write_tokens(turn.stream)
        return TurnResult()

    async with rig.worker(agent):
        thread = await _waiting(rig, 1)
        async with _readers(rig, "ours", thread.id, TOKENS) as output:
            await thread.resume()
            ours = await _p95(output)
    async with Worker(rig.client, task_queue="peer", workflows=[Streamed], activities=[publish]):
        handle = await rig.client.start_workflow(Streamed.run, id="peer", task_queue="peer")
        async with _readers(rig, "peer", "peer", TOKENS) as output:
            await handle.signal(Streamed.begin)
            peer = await _p95(output)
    row("token to reader", f"{ours:.0f} ms, workflow_streams {peer:.0f} ms: {ours / peer:.0%}")


async def many_readers(rig: Rig) -> None:
    """Time for a turn with 100 readers in another process, and with none."""

    async def talker(turn: Turn) -> TurnResult:
        async with turn.request(10) as request:
            await write_tokens(turn.stream, 50)
            request.used(10, 50)
        return TurnResult(made_progress=True)

    async def go(thread: Thread) -> None:
        await thread.resume()
        assert (await thread.wait()).phase == "turn_limit"

    for name, agent, turns in (("streams 50 tokens", talker, 2), ("is instant", make_agent(), 3)):
        async with rig.worker(agent):
            read, unread = await _waiting(rig, turns), await _waiting(rig, turns)
            async with _readers(rig, "crowd", read.id, 100):
                times = await medians(partial(go, read), partial(go, unread))
        many, none = (time / turns for time in times)
        row(f"a model that {name}", f"{many:.0f} ms, with none {none:.0f} ms: {many / none:.2f}x")


async def catching_up(rig: Rig) -> None:
    """Reading 10,000 events from the start, and a month's usage over a million requests."""

    async def agent(turn: Turn) -> TurnResult:
        for step in range(20):
            async with turn.request(10) as request:
                request.text = "Some words. " * 20
                request.used(10, 5)
            await turn.tool("work", [turn.number, step], partial(asyncio.sleep, 0, "result " * 300))
        return TurnResult()

    async def read() -> None:
        assert len([event async for event in thread.events(until="now")]) >= 10_000

    async with rig.worker(agent):
        thread = await rig.run_goal(100)
    row("10,000 events", f"{(await medians(read))[0]:.0f} ms")
    await asyncio.to_thread(_fill_ledger, rig)
    noon = datetime(2030, 1, 1, 12, tzinfo=UTC)
    for by in ("thread", "model", "day"):
        for name, since in (("dates", date(2030, 1, 1)), ("times", noon)):
            ask = partial(rig.goals.usage, since=since, until=since + timedelta(30), by=by)
            row(f"a million requests, by {by}, between {name}", f"{await timed(ask):.0f} ms")


def _fill_ledger(rig: Rig) -> None:
    """With the ledger's own statements: 20,000 threads, each with 50 requests in an hour."""
    rng, used = random.Random(1), Usage.of(1000, 100, 0.01) + Usage(requests=1)
    with closing(sqlite3.connect(rig.server.root / "journal/journal.db")) as database, database:
        for number in range(20_000):
            began = datetime(2030, 1, 1, tzinfo=UTC) + timedelta(days=number / 20_000 * 30)
            times = (began + timedelta(hours=rng.random()) for _ in range(50))
            entries = [
                Entry(kind="response", at=at, name=f"m{number % 3}", usage=used) for at in times
            ]
            for statement in usage.charge(f"customer-{number % 500}/{number}", entries):
                database.execute(*statement)
