"""A command's connection to the server and its threads."""

import asyncio
import os
import time
from contextlib import AsyncExitStack, suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

from temporalio.common import RawValue
from temporalio.runtime import LoggingConfig, PrometheusConfig, Runtime, TelemetryConfig

from .. import protocol
from ..agents.outside.turn_socket import TURN
from ..client import listing
from ..client.folder import thread_folder
from ..client.goal_list import GoalList
from ..client.goals import Goals
from ..client.history import last_polls
from ..client.rpc import SERVED_HERE, ThreadRpc, is_open
from ..client.thread import Thread
from ..display import words
from ..display.row import Row
from ..errors import NoThread, NoWorker, Refused
from ..local.queues import Queue
from ..local.server import connect
from ..rules.goal import Goal
from ..rules.text import headline
from .names import RUN_QUEUE, Serving, folder_thread, serve_command
from .terminal import tell, warn
from .which import thread_meant
lazy from .locks import background_process


class Session:
    """A command's connection to the server."""

    def __init__(self, prometheus: str | None = None) -> None:
        if os.environ.get(TURN):
            cause = "Inside a turn you have the model's rights only. Use threadgoal tool."
            raise Refused("not_allowed", cause)
        # The SDK's own log goes to standard output, where it would spoil ours.
        quiet = LoggingConfig(filter="temporalio_sdk_core=off,temporalio_client=off")
        metrics = PrometheusConfig(bind_address=prometheus) if prometheus else None
        try:
            runtime = Runtime(telemetry=TelemetryConfig(logging=quiet, metrics=metrics))
        except (ValueError, RuntimeError) as error:
            raise Refused("invalid", f"Cannot serve metrics at {prometheus}: {error}") from None
        Runtime.set_default(runtime, error_if_already_set=False)
        self._own_standby = AsyncExitStack()

    async def __aenter__(self) -> Self:
        self.server = await connect()
        self.client, self.goals = self.server.client, Goals(self.server.client)
        if not self.server.embedded:
            warn(f"Server {self.server.name}")
        return self

    async def __aexit__(self, kind: object, error: object, trace: object) -> None:
        await self.stand_down()
        await self.goals.close()
        if isinstance(error, NoThread):
            names = [row.thread_id async for row in self.goals.threads()]
            for nearest in get_close_matches(error.thread_id, names, 1):
                raise NoThread(error.thread_id, f"Did you mean {nearest}?") from None

    async def thread(
        self, thread_id: str | None, queue: str | None = None, *, whole: bool = False
    ) -> Thread:
        """The thread, ready to answer. If `queue` is given, the thread is on it or starts on it.

        A part of its name will do, unless the command may create it and so needs the `whole`.
        """
        if not (whole or queue):
            thread_id = await thread_meant(self, thread_id)
        default = protocol.TASK_QUEUE
        if thread_id is None:  # this folder's thread is the one that `run` serves
            thread_id, default = folder_thread(), RUN_QUEUE + folder_thread()
        goals = Goals(self.client, task_queue=(found := queue or default))
        thread = goals.thread(thread_id)
        with suppress(NoThread):
            found = _readable(await thread.listing()).task_queue
        if queue and queue != found:
            served = f" It runs with: {serve_command(found)}" * found.startswith(RUN_QUEUE)
            raise Refused(
                "not_allowed",
                f"Thread {thread.id} belongs to task queue {found!r}, and so to another agent. "
                f"Use another --thread, or delete this one.{served}",
            )
        await self.stand_by(found, anywhere=found == queue and found.startswith(RUN_QUEUE))
        if found in SERVED_HERE or (self.server.embedded and await self.has_worker(found)):
            return thread
        return goals.thread(thread_id, calls=ReplayingRpc)

    def goal_list(self, name: str) -> GoalList:
        """The list of a `run`, which for one goal has the name of that goal's thread."""
        return GoalList(self.client, RUN_QUEUE + name, name, self.goals.thread)

    async def folder(self, name: str) -> Path:
        """Where this machine keeps the files of a thread, or of a list."""
        return await thread_folder(self.client, name)

    async def steer(self, thread: Thread, name: str, **fields: Any) -> None:
        """Send a command, and say where that leaves the goal."""
        await self.tell_standing(thread, (await thread.send(name, **fields)).goal)

    async def tell_standing(self, thread: Thread, goal: Goal | None) -> None:
        tell(words.standing(thread.id, goal))
        if awaits_worker(goal):
            await self.remark_if_idle(thread)

    async def stand_by(self, queue: str, *, anywhere: bool = False) -> None:
        """See to it that the queue's threads answer, whether or not it has a worker."""
        if queue in SERVED_HERE:
            return
        if not queue.startswith(RUN_QUEUE):  # its newest thread shows what its workers use now
            async for row in listing.threads(self.client, task_queue=queue, page_size=5):
                _readable(row)
                break
        if self.server.embedded:
            if not (files := Queue(self.server.embedded, queue)).reserved.exists():
                files.mention()
                SERVED_HERE.add(queue)
        elif anywhere:  # another server has no standby, so `run` is its own until it has a worker
            from temporalio.worker import Worker

            from ..plugin import WorkflowPlugin

            plugins = [WorkflowPlugin()]
            own = Worker(self.client, task_queue=queue, plugins=plugins, no_remote_activities=True)
            await self._own_standby.enter_async_context(own)
            SERVED_HERE.add(queue)

    async def stand_down(self) -> None:
        await self._own_standby.aclose()

    async def has_worker(self, queue: str) -> bool:
        """Whether anything takes the queue's turns."""
        if await self._runs_in_background(queue):
            return True
        if self.server.embedded and (files := Queue(self.server.embedded, queue)).had_worker:
            return files.is_locked("worker")
        # A worker asks for tasks at least once a minute, and the server remembers it for longer.
        polls = await last_polls(self.client, queue, turns=True)
        return time.time() - max(polls, default=0) / 1e9 < 70

    async def outlives_stops(self, queue: str) -> bool:
        """Whether the queue's worker outlives a stop. That of `run` does only in the background."""
        return not queue.startswith(RUN_QUEUE) or await self._runs_in_background(queue)

    async def _runs_in_background(self, queue: str) -> bool:
        name = queue.removeprefix(RUN_QUEUE)
        return name != queue and bool(background_process(await self.folder(name)))

    async def serving(self, thread: Thread) -> Serving:
        run = await self.client.get_workflow_handle(protocol.PREFIX + thread.id).describe()
        closed = run.status.name.lower() if run.status and not is_open(run) else None
        pending = run.raw_description.pending_activities
        busy = not self.server.embedded and any(t.HasField("last_started_time") for t in pending)
        return Serving(run.task_queue, closed, busy or await self.has_worker(run.task_queue))

    async def remark_if_idle(self, thread: Thread) -> bool:
        """Say so if no worker takes the thread's turns."""
        if idle := not (serving := await self.serving(thread)).has_worker:
            warn(f"No worker is running this thread. Start one: {serve_command(serving.queue)}")
        return idle

    def tell_link(self, thread: Thread) -> None:
        if link := self.server.link(thread.id):
            tell(f"History: {link}")


class ReplayingRpc(ThreadRpc):
    """It answers a read from history if no worker does at once. A receipt still needs a worker."""

    async def query(self, name: str, *args: object) -> RawValue:
        if name not in ("goal", "state", "result") or (args and args[0]):
            return await super().query(name, *args)
        with suppress(TimeoutError, NoWorker):
            async with asyncio.timeout(0.5):  # the server cannot say whether a worker is alive
                return await super().query(name, *args)
        from .replayed import answer

        with self.explained():
            return await answer(await self.handle.fetch_history(), name)


def awaits_worker(goal: Goal | None) -> bool:
    return goal is not None and goal.phase == "working" and goal.drive != "external"


def _readable(row: Row) -> Row:
    if row.encoded:  # a worker without the codec would take every signal for garbage
        raise Refused(
            "not_allowed",
            f"Task queue {row.task_queue!r} uses a payload codec, which the command line does not "
            "have. Use the app's own client for its threads.",
        )
    return row


def refuse_to_replace(goal: Goal | None, objective: str) -> None:
    if goal and goal.status != "complete" and goal.objective != objective:
        raise Refused(
            "not_allowed",
            f"Thread {goal.thread_id} has an unfinished goal ({goal.phase}): "
            f"{headline(goal.objective)!r}. Add --replace to drop it, or use another --thread.",
        )
