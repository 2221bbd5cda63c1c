"""Keeping commands off an app's task queue.

On the embedded server, a command serves a queue's workflows itself, so that it needs no worker. It
would fail the tasks of an app's own workflows, and could not read those of a codec. So a worker
that has either leaves a claim on its queue in the data folder.
"""

import asyncio
import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from temporalio.client import Client

from ..rules.text import digest
from .home import home, private_folder, write_private


def claim_file(client: Client, queue: str) -> Path:
    port = client.service_client.config.target_host.rpartition(":")[2]
    return home() / "queues" / f"claim-{digest(f'{port} {client.namespace} {queue}')}"


@contextmanager
def locked(file: Path, how: int = fcntl.LOCK_SH) -> Iterator[None]:
    """A command holds this lock, shared with other commands, while it serves the queue."""
    with (private_folder(file.parent) / f"{file.name}.lock").open("a") as lock:
        fcntl.flock(lock, how)
        yield


async def claim(client: Client, queue: str) -> None:
    """Claim the queue, and give the commands that serve it up to ten seconds to let go."""
    file = claim_file(client, queue)
    if not (home() / "server").exists():
        return
    write_private(file, queue)
    for _ in range(200):
        with suppress(BlockingIOError), locked(file, fcntl.LOCK_EX | fcntl.LOCK_NB):
            return
        await asyncio.sleep(0.05)
