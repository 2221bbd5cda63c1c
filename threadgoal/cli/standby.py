"""The standby: a process beside the embedded server that runs workflows, and never a turn.

It serves each task queue that has no worker of its own, so that commands and the web UI get their
answers. It sleeps until a signal says that a queue has changed, or a worker's lock is released.
"""

import asyncio
import fcntl
import logging
import signal
import threading
from contextlib import suppress
from functools import partial

from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from .. import protocol
from ..client import listing
from ..local.embedded import EmbeddedServer
from ..local.queues import Queue
from ..plugin import WorkflowPlugin
from ..workflows import Publisher
from .names import serve_command

MOST_QUEUES = 200
"""Each `run` has a queue of its own. An older one is served again once a command names it."""
RESTART_WITHIN = 0.3
"""Seconds left for another worker to start. A task that comes during a handover can wait 10 s."""


async def main() -> None:
    Publisher.standing_in = partial(serve_command, named=True)
    server, nudged = EmbeddedServer(), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGURG, nudged.set)
    client = await Client.connect(server.record().address)
    serving: dict[str, tuple[asyncio.Task[None], asyncio.Event]] = {}
    discovering = asyncio.create_task(_discover(server, client))  # noqa: F841, RUF006
    while True:
        nudged.clear()
        wanted = {queue.name: queue for queue in Queue.recent(server, MOST_QUEUES)}
        for name in [name for name in serving if name not in wanted or serving[name][0].done()]:
            serving.pop(name)[0].cancel()
        for name, queue in wanted.items():
            if name not in serving:
                changed = asyncio.Event()
                serving[name] = asyncio.create_task(_stand_by(client, queue, changed)), changed
            serving[name][1].set()
        await nudged.wait()


async def _discover(server: EmbeddedServer, client: Client) -> None:
    """Add the queues of threads that were made without this machine's commands or workers."""
    names = {protocol.TASK_QUEUE: None}
    with suppress(RPCError):
        names |= {row.task_queue: None async for row in listing.threads(client)}
    for name in reversed(list(names)[:MOST_QUEUES]):
        if not (queue := Queue(server, name)).is_known:
            queue.mention()


async def _stand_by(client: Client, queue: Queue, changed: asyncio.Event) -> None:
    def is_wanted() -> bool:
        return not (queue.reserved.exists() or queue.is_locked("worker"))

    while not queue.reserved.exists():
        while queue.is_locked("worker"):
            await _workers_gone(queue)
            await asyncio.sleep(RESTART_WITHIN)
        if await _belongs_to_an_app(client, queue.name):
            queue.reserved.touch()
        with queue.locked("standby"):
            if is_wanted():
                async with _worker(client, queue.name):
                    while is_wanted():
                        await changed.wait()
                        changed.clear()


async def _workers_gone(queue: Queue) -> None:
    """The wait is in a daemon thread, as nothing can interrupt a wait for a lock."""
    loop, gone = asyncio.get_running_loop(), asyncio.Event()

    def wait() -> None:
        with queue.locked("worker", fcntl.LOCK_EX):
            pass
        loop.call_soon_threadsafe(gone.set)

    threading.Thread(target=wait, daemon=True).start()
    await gone.wait()


async def _belongs_to_an_app(client: Client, name: str) -> bool:
    """Signs of an app that has not reserved its queue: its own workflows, or a codec."""
    quoted = listing.escaped(name)
    theirs = f"TaskQueue = '{quoted}' AND WorkflowType NOT IN {protocol.WORKFLOW_TYPES}"
    if (await client.count_workflows(theirs)).count:
        return True
    newest = await anext(listing.threads(client, task_queue=name, page_size=5), None)
    return bool(newest and newest.encoded)


def _worker(client: Client, name: str) -> Worker:
    """It keeps no workflow in memory, so a worker that takes over never waits for it."""
    return Worker(
        client,
        task_queue=name,
        plugins=[WorkflowPlugin()],
        no_remote_activities=True,
        max_cached_workflows=0,
        build_id="standby",
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
    )


if __name__ == "__main__":
    logging.basicConfig()
    asyncio.run(main())
