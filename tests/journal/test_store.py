"""The journal on a real PostgreSQL, which the test installs and starts."""

import asyncio
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.support.agents import DONE, working
from tests.support.harness import PROGRAMS, free_port, started, state_when, until
from tests.support.model_server import call
from threadgoal import Entry, Goals
from threadgoal.journal import Journal
from threadgoal.local import conda


class Postgres:
    def __init__(self, programs, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"postgresql://threadgoal:hunter2@127.0.0.1:{self.port}/postgres"
        self.user = "nobody" if os.geteuid() == 0 else None  # it will not run as root
        self.bin = shutil.copytree(programs.parent, folder / "install", symlinks=True) / "bin"
        if self.user:
            shutil.chown(folder, self.user)

    def run(self, program, *args):
        command = [self.bin / program, "-D", self.folder / "data", *args]
        options = {"user": self.user, "cwd": self.folder, "stdout": subprocess.DEVNULL}
        subprocess.run(command, check=True, **options)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self.folder} -c timezone=UTC0"
        self.run("pg_ctl", "start", "--wait", "-l", self.folder / "log", "-o", options)

    def stop(self):
        self.run("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture(scope="module")
async def postgres():
    programs = await conda.install("postgresql>=15", PROGRAMS / "postgresql")
    with tempfile.TemporaryDirectory() as folder:
        database = Postgres(programs, Path(folder))
        database.run("initdb", "-U", "threadgoal", "-A", "trust", "--no-sync", "--no-locale")
        database.start()
        yield database
        database.stop()


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def location(request, tmp_path):
    return (
        request.getfixturevalue("postgres").url if request.param == "postgres" else tmp_path / "j"
    )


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
async def test_pgbouncer_in_transaction_mode_works(postgres):
    port, folder = free_port(), postgres.folder
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\npostgres = host=127.0.0.1 port={postgres.port} user=threadgoal\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n"
        "max_prepared_statements = 0\n"
    )
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    async with started(program, "-q", folder / "pgbouncer.ini", user=postgres.user):
        await until(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)
        assert await round_trip(postgres.url.replace(str(postgres.port), str(port)), "pooled", 5)
