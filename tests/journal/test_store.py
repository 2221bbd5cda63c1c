"""The journal's entries, on SQLite and on a real PostgreSQL."""

import asyncio
import gzip
import random
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from tests.support.agents import DONE, working
from tests.support.harness import state_when
from tests.support.model_server import call
from tests.workflows.test_upgrades import RECORDED
from threadgoal import Entry, Goals
from threadgoal.journal import Journal, schema, sqlite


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


def stored_bodies(file, journal):
    with closing(sqlite3.connect(file)) as database:
        sql = "SELECT body FROM threadgoal_entries_v1 WHERE journal = ?"
        return [body for (body,) in database.execute(sql, (journal,))]


def on_disk(folder):
    """In another process, as closing a database's file here would drop this one's locks on it."""
    return subprocess.check_output(["cat", *folder.glob("journal.db*")])


async def test_entries_of_every_size_come_back_whole(location):
    journal, text = Journal(location), Path(asyncio.tasks.__file__).read_text() * 40
    sizes = enumerate((0, 400, 500, 30_000, 1_200_000), 1)
    entries = [Entry(kind="result", seq=seq, text=f"語\0{text[:size]}") for seq, size in sizes]
    assert await journal.append("sizes", *entries) and await journal.read("sizes") == entries
    await journal.close()


async def fill(journal, names, count, text):
    """The threads share pages, as they do when they run together."""
    for seq in range(1, count + 1):
        entries = [Entry(kind="result", seq=seq, text=text(name)) for name in names]
        await asyncio.gather(*map(journal.append, names, entries, strict=True))


async def test_erasing_leaves_no_copy_of_rows_that_earlier_deletes_moved(tmp_path):
    journal, rng, names = Journal(tmp_path / "journal.db"), random.Random(1), "abcdefgh"
    await fill(journal, names, 399, lambda name: f"SECRET{name}" * rng.choice([1, 5, 20, 50]))
    for name in names:
        assert f"SECRET{name}".encode() in on_disk(tmp_path)
        await journal.erase(name)
        assert f"SECRET{name}".encode() not in on_disk(tmp_path)
    await journal.close()


@pytest.mark.parametrize("large", [False, True], ids=["small", "large"])
@pytest.mark.parametrize("made_by", ["this release", "v1"])
async def test_erasing_gives_the_space_back(tmp_path, monkeypatch, made_by, large):
    file, rng = tmp_path / "journal.db", random.Random(1)
    if made_by == "v1":
        file.write_bytes(gzip.decompress((RECORDED / "v1/journal.db.gz").read_bytes()))
    if large:
        monkeypatch.setattr(sqlite, "QUICK_TO_REBUILD", 0)
    journal = Journal(file)
    await fill(journal, ["a", "b", "kept"], 20, lambda name: rng.randbytes(50_000).hex())
    kept = await journal.read("kept")
    for name, left in {"a": 2, "b": 1}.items():
        bodies = stored_bodies(file, name)
        ends, each = [body[-40:] for body in bodies], sum(map(len, bodies))
        assert any(map(on_disk(tmp_path).__contains__, ends))
        await journal.erase(name)
        after = on_disk(tmp_path)
        assert len(after) < (left + 0.5) * each and not any(end in after for end in ends)
    assert await journal.read("kept") == kept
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
async def test_a_role_with_rights_on_the_tables_alone_is_enough(postgres):
    assert await round_trip(postgres.url, "owner")
    with psycopg.connect(postgres.url) as owner:
        owner.execute("CREATE ROLE worker LOGIN")
        tables = ", ".join(schema.TABLES)
        owner.execute(f"GRANT SELECT, INSERT, UPDATE, DELETE ON {tables} TO worker")
    assert await round_trip(postgres.url.replace("threadgoal:", "worker:"), "worker")


@pytest.mark.slow
async def test_pgbouncer_in_transaction_mode_works(pgbouncer):
    assert await round_trip(pgbouncer, "pooled", 5)
