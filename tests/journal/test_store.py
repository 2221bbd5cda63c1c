"""The journal's entries, on SQLite and on a real PostgreSQL."""

import asyncio

import psycopg
import pytest

from tests.support.agents import DONE, working
from tests.support.harness import state_when
from tests.support.model_server import call
from threadgoal import Entry, Goals
from threadgoal.journal import Journal


async def test_a_place_is_written_once_and_only_after_its_predecessor(location):
    first, second = Journal(location), Journal(location)
    entries = [
        Entry(kind=kind, seq=n, text=f"{n} \0 語")
        for n, kind in enumerate(["tool", "result"] * 2, 1)
    ]
    assert [await first.append("j", entries[n]) for n in (1, 0, 1, 2)] == [False, True, True, True]
    assert not await second.append("j", *entries[2:]) and await second.append("j", entries[3])
    assert await first.read("j", after=1, limit=2) == entries[1:3]
    assert await first.read("j", kinds=["tool"], limit=1, newest=True) == [entries[2]]
    await second.erase("j")
    assert not await first.append("j", entries[1]) and not await first.has("j")
    await first.close()
    await second.close()


async def test_appends_at_the_same_moment_stand_or_fall_alone(location):
    journal, names = Journal(location), ["a", "b", "a", "c"]
    first, second = (Entry(kind="memory", seq=seq) for seq in (1, 2))
    landed = await asyncio.gather(*(journal.append(name, first, second) for name in names))
    assert landed[0] != landed[2] and landed[1] and landed[3]
    assert [await journal.read(name) for name in names] == [[first, second]] * 4
    await journal.close()


@pytest.mark.slow
async def test_workers_share_a_conversation_through_an_outage(goals, serve, scripted, postgres):
    def outage(request):
        postgres.stop()
        return call("work")

    model = scripted("Noted.", call("work"), outage, DONE, "Done.")
    shared = Goals(goals.client, task_queue=goals.task_queue, journal=postgres.url)
    thread = shared.thread(goals.task_queue)
    async with serve(working(model.openai()), journal=postgres.url):
        await thread.say("The word is heron.")
    async with serve(working(model.openai()), journal=postgres.url):
        await thread.set_goal("Ship it")
        waiting = await state_when(thread, lambda s: s.goal.phase == "waiting")
        postgres.start()
        state = await state_when(thread, lambda s: s.goal.status == "complete")
    assert "journal" in waiting.turn.error and "hunter2" not in waiting.model_dump_json()
    assert "heron" in model.requests[-1].text and model.requests[-1].text.count("result 0") == 1
    assert state.lifetime.tokens >= model.bill
    await thread.delete()
    assert not await shared.journal.has(state.journal.id)
    await shared.journal.close()


async def round_trip(url, name, writers=1):
    journal, entries = Journal(url), [Entry(kind="memory", seq=seq) for seq in range(1, 21)]

    async def write(name):
        return [await journal.append(name, entry) for entry in entries], await journal.read(name)

    results = await asyncio.gather(*(write(f"{name}-{n}") for n in range(writers)))
    await journal.close()
    return results == [([True] * 20, entries)] * writers


@pytest.mark.slow
async def test_a_role_with_rights_on_the_table_alone_is_enough(postgres):
    assert await round_trip(postgres.url, "owner")
    with psycopg.connect(postgres.url) as owner:
        owner.execute("CREATE ROLE worker LOGIN")
        owner.execute("GRANT SELECT, INSERT, DELETE ON threadgoal_entries_v1 TO worker")
    assert await round_trip(postgres.url.replace("threadgoal:", "worker:"), "worker")


@pytest.mark.slow
async def test_pgbouncer_in_transaction_mode_works(pgbouncer):
    assert await round_trip(pgbouncer, "pooled", 5)
