"""Who serves a task queue on the embedded server: its own workers, or else the standby worker.

Each queue has a few files in the data folder. A worker holds a lock on one for as long as it lives,
and the standby holds another while it serves. A worker that has workflows of its own, or a codec,
also reserves it, and the standby then keeps off that queue for good.
"""

import asyncio
import fcntl
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress

from temporalio.client import Client

from ..rules.text import digest
from .embedded import EmbeddedServer
from .home import private_folder, write_private


class Queue:
    """One task queue's files."""

    def __init__(self, server: EmbeddedServer, name: str) -> None:
        self.name, self._server = name, server
        self._file = private_folder(server.folder / "queues") / f"{digest(name)}.name"
        self.reserved = self._file.with_suffix(".claim")

    @classmethod
    def recent(cls, server: EmbeddedServer, most: int) -> list[Queue]:
        files = sorted(server.folder.glob("queues/*.name"), key=lambda file: -file.stat().st_mtime)
        return [cls(server, file.read_text("utf-8")) for file in files[:most]]

    @property
    def is_known(self) -> bool:
        return self._file.exists()

    def mention(self) -> None:
        """Make this the most recent queue, and have the standby look at its queues again."""
        write_private(self._file, self.name)
        self._server.nudge_standby()

    @contextmanager
    def locked(self, which: str, how: int = fcntl.LOCK_SH) -> Iterator[None]:
        with self._file.with_suffix(f".{which}").open("a") as lock:
            fcntl.flock(lock, how)
            yield

    def is_locked(self, which: str) -> bool:
        with suppress(BlockingIOError), self.locked(which, fcntl.LOCK_EX | fcntl.LOCK_NB):
            return False
        return True

    @property
    def had_worker(self) -> bool:
        return self._file.with_suffix(".worked").exists()

    def note_worker(self) -> None:
        self._file.with_suffix(".worked").touch()


@asynccontextmanager
async def working_on(client: Client, name: str, *, reserve: bool) -> AsyncIterator[None]:
    """Take a queue over from the standby, if the client is the embedded server's."""
    with ExitStack() as held:
        if server := EmbeddedServer.of(client):
            queue = Queue(server, name)
            held.enter_context(queue.locked("worker"))
            queue.note_worker()
            if reserve:
                queue.reserved.touch()
            queue.mention()
            with suppress(TimeoutError):
                async with asyncio.timeout(10):
                    while queue.is_locked("standby"):
                        await asyncio.sleep(0.01)
        yield
