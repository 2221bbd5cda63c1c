"""The commands that read the stream and the ledger, and that erase, beside a separate worker."""

import asyncio
import json

from tests.support.agents import echo, finisher
from tests.support.harness import THREADGOAL, cli, finished, started


async def test_watch_shows_the_steps_of_a_turn_that_runs_elsewhere(thread, serve):
    seen = asyncio.Event()

    async def agent(turn):
        while not seen.is_set():
            await turn.tool("knock", {"door": "front"}, lambda: asyncio.sleep(0.1, "Nobody."))
        return await finisher(turn)

    async with serve(agent):
        await thread.set_goal("Get in")
        async with started(THREADGOAL, "watch", thread.id) as watch:
            await watch.stdout.readuntil(b"knock front")
            seen.set()
            assert (await finished(watch)).code == 0


async def test_delete_takes_closed_threads_and_report_still_prints_their_usage(goals, serve):
    prefix = f"{goals.task_queue}/"
    closed, other = goals.thread(f"{prefix}closed"), goals.thread(f"{prefix}other")
    async with serve(echo):
        await closed.say("Hi")
        await other.say("Hi")
        await closed._rpc.handle.terminate()
        deleted = await cli("delete", "--prefix", prefix, "--yes")
        assert sorted(deleted.out.splitlines()) == [f"{t.id}: deleted." for t in (closed, other)]
        again = await cli(
            "say", "Back", "--thread", other.id, "--new", "--task-queue", goals.task_queue
        )
        assert again.out == "Back\n"
    table = (await cli("report", "--usage", "thread", "--prefix", prefix)).out
    assert [line.split()[::2] for line in table.splitlines()[1:]] == [
        [closed.id, "3"],
        [other.id, "6"],
        ["Total", "9"],
    ]
    by_day = await cli(
        "report", "--usage", "day,model", "--prefix", prefix, "--since", "1h", "--json"
    )
    assert sum(row["tokens"] for row in json.loads(by_day.out)) == 9
    assert "not 'week'" in (await cli("report", "--usage", "week")).err
