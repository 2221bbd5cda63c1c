"""A real PostgreSQL, which the tests install and start."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.harness import PROGRAMS, free_port, started, until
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
        yield postgres.url.replace(str(postgres.port), str(port))
