"""A command's connection to the server and its threads."""

import os
import re
import shlex
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from temporalio.runtime import LoggingConfig, PrometheusConfig, Runtime, TelemetryConfig

from .. import wire
from ..agents import bridge
from ..client import Goals, Thread
from ..errors import NoThread, Refused
from ..home import home, private_folder
from ..listing import threads
from ..rules.listing import Listing
from ..rules.text import digest
from ..server import Server, connect
from .terminal import warn

RUN_QUEUE, MCP_QUEUE = "run:", "mcp:"
DEMO = "demo"


def folder_thread() -> str:
    folder = Path.cwd().resolve()
    name = re.sub(r"[^A-Za-z0-9._-]+", "-", folder.name)[:40].strip("-") or "folder"
    return f"{name}-{digest(str(folder), 6)}"


def run_folder(thread_id: str) -> Path:
    return private_folder(home() / "runs" / digest(thread_id))


class Session:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.goals = Goals(server.client)
        self._standbys = AsyncExitStack()
        self._queues: set[str] = set()

    async def thread(self, thread_id: str | None, task_queue: str | None = None) -> Thread:
        """The thread, ready to answer. `task_queue` is where it starts if it is new."""
        if thread_id is None:  # this folder's thread is the one that `run` serves
            thread_id = folder_thread()
            task_queue = task_queue or RUN_QUEUE + thread_id
        queue = task_queue or wire.TASK_QUEUE
        thread = Goals(self.server.client, task_queue=queue).thread(thread_id)
        with suppress(NoThread):
            row = await thread.listing()
            queue = row.task_queue
            _refuse_encoded(row)
        await self.stand_by(queue)
        return thread

    async def stand_by(self, queue: str, *, anywhere: bool = False) -> None:
        """Serve the queue's workflows, but none of its turns, while this command needs that."""
        if queue in self._queues:
            return
        client = self.server.client
        if not queue.startswith(RUN_QUEUE):  # its newest thread shows what its workers use now
            _refuse_encoded(await anext(threads(client, task_queue=queue, page_size=5), None))
        self._queues.add(queue)
        if not (self.server.embedded or anywhere):
            return
        from temporalio.worker import Worker

        from ..plugin import WorkflowPlugin

        worker = Worker(
            client, task_queue=queue, plugins=[WorkflowPlugin()], no_remote_activities=True
        )
        await self._standbys.enter_async_context(worker)

    async def stand_down(self) -> None:
        await self._standbys.aclose()
        self._queues.clear()

    async def remark_if_idle(self, thread: Thread) -> bool:
        """Say so if no worker takes the thread's turns."""
        client = self.server.client
        run = await client.get_workflow_handle(wire.PREFIX + thread.id).describe()
        pollers = await wire.last_polls(client, run.task_queue, turns=True)
        # The server remembers a worker for minutes after it left, so a waiting turn counts too.
        pending = run.raw_description.pending_activities
        waited = (time.time() - task.scheduled_time.seconds > 4 for task in pending)
        started = any(task.HasField("last_started_time") for task in pending)
        if idle := not started and (not pollers or any(waited)):
            warn(f"No worker is running this thread. Start one: {serve_command(run.task_queue)}")
        return idle


def _refuse_encoded(row: Listing | None) -> None:
    if row and row.encoded:  # a worker without the codec would take every signal for garbage
        raise Refused(
            "not_allowed",
            f"Task queue {row.task_queue!r} uses a payload codec, which the command line does not "
            "have. Use the app's own client for its threads.",
        )


def serve_command(queue: str) -> str:
    if queue == RUN_QUEUE + DEMO:
        return "threadgoal demo"
    if queue.startswith(RUN_QUEUE):
        return f"threadgoal run{thread_flag(queue.removeprefix(RUN_QUEUE))}"
    if queue.startswith(MCP_QUEUE):
        return f"threadgoal mcp --thread {shlex.quote(queue.removeprefix(MCP_QUEUE))}"
    chosen = "" if queue == wire.TASK_QUEUE else f" --task-queue {shlex.quote(queue)}"
    return f"threadgoal worker --model NAME{chosen}"


def thread_flag(thread_id: str) -> str:
    return "" if thread_id == folder_thread() else f" --thread {shlex.quote(thread_id)}"


@asynccontextmanager
async def open_session(*, prometheus: str | None = None) -> AsyncIterator[Session]:
    if os.environ.get(bridge.TURN):
        raise Refused(
            "not_allowed", "Inside a turn you have the model's rights only. Use threadgoal tool."
        )
    # The SDK's own log goes to standard output, where it would spoil ours.
    quiet = LoggingConfig(filter="temporalio_sdk_core=off,temporalio_client=off")
    metrics = PrometheusConfig(bind_address=prometheus) if prometheus else None
    try:
        runtime = Runtime(telemetry=TelemetryConfig(logging=quiet, metrics=metrics))
    except (ValueError, RuntimeError) as error:
        raise Refused("invalid", f"Cannot serve metrics at {prometheus}: {error}") from None
    Runtime.set_default(runtime, error_if_already_set=False)
    session = Session(await connect())
    warn(f"Server {session.server.name}")
    try:
        yield session
    finally:
        await session.stand_down()
