"""The embedded server: Temporal's real dev server, detached, shared, and kept in a file."""

import asyncio
import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from datetime import timedelta
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

import psutil
from pydantic import BaseModel
from temporalio.api.namespace.v1 import NamespaceConfig
from temporalio.api.workflowservice.v1 import UpdateNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from ..errors import NoServer, require_posix
from ..rules.text import digest
from . import conda, programs
from .home import home, private_folder, write_private

if TYPE_CHECKING:
    from filelock import AsyncFileLock
    from temporalio.client import Client

CLI_VERSION = "1.7.0"
USUAL_PORTS = (7233, 8233)
RETENTION = timedelta(days=3650)  # every run before a rollover is a closed run
START_WITHIN = 60
# With the first, the file shrinks as threads are deleted. It takes effect only in a new database.
# With the last two, erased text is overwritten, and the log is emptied each time it starts over.
PRAGMAS = (
    *("auto_vacuum=FULL", "journal_mode=WAL", "synchronous=FULL"),
    *("secure_delete=ON", "journal_size_limit=0"),
)

# The stock dev server runs 10 activities a second for a workflow, and stalls queries under load.
TUNING = {
    "history.transferProcessorMaxPollRPS": 1000,
    "history.MaxBufferedQueryCount": 1000,
    "history.transferProcessorUpdateAckInterval": '"2s"',  # a delete waits for these two
    "history.visibilityProcessorUpdateAckInterval": '"2s"',
    "system.enableActivityEagerExecution": "true",
    "frontend.namespaceCount": 20000,
    "frontend.namespaceRPS.visibility": 1000,
    "history.workflowIdReuseMinimalInterval": '"0s"',
}


class Started(BaseModel):
    """A process that outlives the command that started it."""

    pid: int | None = None
    born: float = 0

    def process(self) -> psutil.Process | None:
        """Known by its start time too, since a process id gets used again."""
        with suppress(psutil.Error):
            process = psutil.Process(self.pid) if self.pid else None
            same = process and abs(_born(process) - self.born) < 1
            if process and same and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None


class Standby(Started):
    """The process that answers for task queues with no worker."""

    stamp: str = ""
    """Its code and its server's address. When either changes, it is replaced."""


class ServerRecord(Started):
    """The server, and what its database needs."""

    ports: tuple[int, int] = USUAL_PORTS
    version: str | None = None
    """The server that made the database. The dev server never migrates it."""
    ready: bool = False
    shared: bool = False
    """The user has accepted that other people on this machine can reach it."""

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.ports[0]}"

    @property
    def ui(self) -> str:
        return f"http://127.0.0.1:{self.ports[1]}"


class EmbeddedServer:
    """The server of one data folder."""

    def __init__(self, root: Path | None = None) -> None:
        self.root = root or home()
        self.folder = self.root / "server"
        self.log = self.folder / "server.log"
        self._file = self.folder / "server.json"

    @classmethod
    def of(cls, client: Client) -> EmbeddedServer | None:
        """This data folder's server, if the client is connected to it."""
        record = (server := cls()).record()
        port = client.service_client.config.target_host.rpartition(":")[2]
        return server if record.pid and port == str(record.ports[0]) else None

    def empty_log(self) -> None:
        """Erased text stays in the database's files until its write-ahead log has been emptied.

        The server tries a write again if it falls into that moment.
        """
        with closing(sqlite3.connect(self.folder / "temporal.db")) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def record(self) -> ServerRecord:
        try:
            return ServerRecord.model_validate_json(self._file.read_bytes())
        except FileNotFoundError:
            return ServerRecord()

    def save(self, record: ServerRecord) -> None:
        write_private(self._file, record.model_dump_json())

    def _lock(self) -> AsyncFileLock:
        from filelock import AsyncFileLock  # most commands find the server up, and need no lock

        return AsyncFileLock(private_folder(self.folder) / "lock", mode=0o600)

    async def ensure(self) -> ServerRecord:
        """The running server. Commands that come at the same moment share one."""
        require_posix("The embedded server")
        if (record := self.record()).ready and record.process():
            return record
        async with self._lock():
            record = self.record()
            if record.process() and (record.ready or await self._await_ready(record)):
                return record
            if not record.shared and (people := other_people()):
                raise NoServer(
                    f"The embedded server has no authentication, and {', '.join(people)} could "
                    "steer your goals, being logged in here. Use a server of your own, or accept "
                    "that with: threadgoal server start --shared"
                )
            binary, record.version = await self._binary(record.version)
            for _ in range(3):  # another program may take a port between our look and the start
                self._spawn(binary, record)
                if await self._await_ready(record):
                    print(
                        f"Started Temporal at {record.address}, web UI {record.ui}", file=sys.stderr
                    )
                    return record
            tail = self.log.read_text(errors="replace").strip()[-500:]
            raise NoServer(f"The embedded server did not start. {self.log} ends with:\n{tail}")

    def standby(self) -> Standby:
        file = self.folder / "standby.json"
        return Standby.model_validate_json(file.read_bytes()) if file.exists() else Standby()

    async def ensure_standby(self) -> None:
        stamp = f"{self.record().address} {_code_stamp()}"
        if self.standby().stamp == stamp and self.standby().process():
            return
        async with self._lock():
            if self.standby().stamp != stamp or not self.standby().process():
                self._end_standby()
                module = [sys.executable, "-P", "-m", "threadgoal.cli.standby"]
                env = {"THREADGOAL_HOME": str(self.root), "PYTHONPATH": os.getenv("PYTHONPATH", "")}
                process = self._detach(module, env, self.folder / "standby.log")
                started = Standby(pid=process.pid, born=_born(process), stamp=stamp)
                write_private(self.folder / "standby.json", started.model_dump_json())

    def nudge_standby(self) -> None:
        """The signal is one that a process ignores until it is ready for it."""
        with suppress(psutil.Error):
            if process := self.standby().process():
                process.send_signal(signal.SIGURG)

    def _end_standby(self) -> None:
        with suppress(psutil.Error):
            if process := self.standby().process():
                process.kill()  # it holds nothing that the server does not

    async def stop(self) -> bool:
        async with self._lock():
            self._end_standby()
            record = self.record()
            process = record.process()
            self.save(record.model_copy(update={"pid": None, "ready": False}))
            if process:
                with suppress(psutil.Error):
                    process.terminate()
                    give_up = time.monotonic() + 5
                    while record.process() and time.monotonic() < give_up:
                        await asyncio.sleep(0.05)
                    process.kill()  # safe: it acknowledges nothing that is not on disk
            return process is not None

    async def _binary(self, needed: str | None) -> tuple[str, str]:
        on_path = programs.find("temporal")
        if on_path and (version := _server_version(on_path)) and needed in (None, version):
            return on_path, version
        prefix = self.root / "programs" / f"temporal-{CLI_VERSION}"
        pinned = str(await conda.install(f"temporalio-cli=={CLI_VERSION}", prefix) / "temporal")
        if (version := _server_version(pinned)) and needed in (None, version):
            return pinned, version
        raise NoServer(
            f"The database in {self.folder} needs Temporal server {needed}, which made it. "
            "Put a temporal program with that server on PATH."
        )

    def _spawn(self, binary: str, record: ServerRecord) -> None:
        record.ports = _free(record.ports)
        command = [binary, "server", "start-dev", "--ip", "127.0.0.1", "--log-level", "error"]
        command += ["--port", str(record.ports[0]), "--ui-port", str(record.ports[1])]
        command += ["--db-filename", str(self.folder / "temporal.db")]
        for pragma in PRAGMAS:
            command += ["--sqlite-pragma", pragma]
        for name, value in TUNING.items():
            command += ["--dynamic-config-value", f"{name}={value}"]
        process = self._detach(command, {"TEMPORAL_NOTIFY_ON_NEW_VERSION": "false"}, self.log)
        record.pid, record.born, record.ready = process.pid, _born(process), False
        self.save(record)

    def _detach(self, command: list[str], env: dict[str, str], log: Path) -> psutil.Popen:
        log.touch(mode=0o600)
        with log.open("wb") as output:
            return psutil.Popen(
                command,
                cwd=self.folder,
                env={"HOME": str(self.folder), **env},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                umask=0o077,
            )

    async def _await_ready(self, record: ServerRecord) -> bool:
        give_up = time.monotonic() + START_WITHIN
        while (process := record.process()) and time.monotonic() < give_up:
            with suppress(RuntimeError, RPCError, psutil.Error):
                listening = {c.laddr.port for c in process.net_connections() if not c.raddr}
                if listening.issuperset(record.ports):  # and not some other server on that port
                    await _keep_history(await Client.connect(record.address))
                    record.ready = True
                    self.save(record)
                    return True
            await asyncio.sleep(0.05)
        if process:
            process.kill()
        return False


async def _keep_history(client: Client) -> None:
    config = NamespaceConfig()
    config.workflow_execution_retention_ttl.FromTimedelta(RETENTION)
    request = UpdateNamespaceRequest(namespace=client.namespace, config=config)
    await client.workflow_service.update_namespace(request)


def _code_stamp() -> str:
    """Changes with the rules, and so with any upgrade that the standby must follow."""
    rules = sorted(Path(__file__).parents[1].glob("rules/*.py"))
    return digest(
        metadata.version("threadgoal") + "".join(file.read_text("utf-8") for file in rules)
    )


def other_people() -> list[str]:
    """Who else is logged in. Root can do anything anyway, and under sudo we are who called it."""
    ours = {"root", psutil.Process().username(), os.environ.get("SUDO_USER")}
    # A container may see the host's list of logins, but not their processes.
    here = (login for login in psutil.users() if login.pid and psutil.pid_exists(login.pid))
    return sorted({login.name for login in here} - ours)


def _born(process: psutil.Process) -> float:
    """On Linux from boot, since there the start time moves when the clock is set."""
    return process.create_time() - (psutil.boot_time() if psutil.LINUX else 0)


def _server_version(binary: str) -> str | None:
    said = subprocess.run([binary, "--version"], capture_output=True, text=True, check=False)
    found = re.search(r"Server ([\w.-]+)", said.stdout)
    return found[1] if found else None


def _free(wanted: tuple[int, int]) -> tuple[int, int]:
    """The wanted ports where they are free, so that workers find a restarted server again."""
    with socket.socket() as first, socket.socket() as second:
        for probe, port in zip((first, second), wanted, strict=True):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                probe.bind(("127.0.0.1", 0))
        return first.getsockname()[1], second.getsockname()[1]
