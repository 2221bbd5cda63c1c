"""A real PostgreSQL, which the tests install and start."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.harness import PROGRAMS, free_port, run, started, until
from threadgoal import Goals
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


@pytest.fixture
async def pgbouncer(postgres):
    """The URL of the same database through PgBouncer, in transaction mode."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "This test needs PgBouncer."
    version = re.search(r"(\d+)\.(\d+)", (await run(program, "--version")).out).groups()
    # Before 1.21 it never passes prepared statements on, and refuses the setting for them.
    unprepared = "max_prepared_statements = 0\n" if tuple(map(int, version)) >= (1, 21) else ""
    port, settings = free_port(), postgres.folder / "pgbouncer.ini"
    settings.write_text(
        f"[databases]\npostgres = host=127.0.0.1 port={postgres.port} user=threadgoal\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n{unprepared}"
    )

    def is_listening():
        assert bouncer.returncode is None, "PgBouncer exited. Its log is in the captured output."
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    async with started(program, settings, user=postgres.user, stderr=None) as bouncer:
        await until(is_listening)
        yield postgres.url.replace(str(postgres.port), str(port))


@pytest.fixture(params=["sqlite", pytest.param("pgbouncer", marks=pytest.mark.slow)])
def url(request, tmp_path):
    """A journal as a product has it."""
    return tmp_path / "j" if request.param == "sqlite" else request.getfixturevalue("pgbouncer")


@pytest.fixture
async def app(goals, url):
    """An API's client, which shares nothing with the workers but the server and the journal."""
    app = Goals(goals.client, task_queue=goals.task_queue, journal=url)
    yield app
    await app.journal.close()
