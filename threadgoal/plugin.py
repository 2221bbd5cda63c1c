"""Makes a Temporal worker run goals."""

import asyncio
import logging
import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from temporalio import activity
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.plugin import SimplePlugin
from temporalio.service import RPCError
from temporalio.worker import Worker, WorkerConfig

from . import protocol
from .activities import Activities
from .client.listing import is_indexed
from .hooks import Check, Judge, OnChange, OnEvent, ShellCheck
from .journal import Journal
from .journal.store import default_location, is_local, require_named
from .settings import Settings
from .turn.turn import Agent
from .workflows import VERSIONED

if TYPE_CHECKING:
    from pydantic_ai.agent import AbstractAgent
    from pydantic_ai.models import Model

    from .agents.pydantic.adapter import Prepare
    from .workspace.workspace import Workspace

logger = logging.getLogger("threadgoal")

# Ceilings on two worker options. They bound how long a dead worker holds a thread.
CEILINGS = {
    "max_heartbeat_throttle_interval": timedelta(seconds=4),
    "sticky_queue_schedule_to_start_timeout": timedelta(seconds=5),
}


class WorkflowPlugin(SimplePlugin):
    """Only the workflows: takes commands and answers queries, but runs no turn or check."""

    def __init__(self) -> None:
        super().__init__("threadgoal", workflows=list(VERSIONED))
        self._notifies: bool | None = None
        self._records_start = False
        self._indexed: bool | None = None

    @activity.defn(name=protocol.PROBE)
    async def _probe(self) -> RawValue:
        if self._indexed is None:
            self._indexed = await _index(activity.client(), within=2)
        about = {"notifies": self._notifies, "records_start": self._records_start}
        return protocol.encode(
            protocol.Probe.model_validate({"indexed": bool(self._indexed), **about})
        )

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        options: dict[str, Any] = {**super().configure_worker(config)}
        options["activities"] = [*options.get("activities", ()), self._probe]
        if (deployment := config.get("deployment_config")) and deployment.use_worker_versioning:
            options["workflows"] = [VERSIONED.get(each, each) for each in options["workflows"]]
        for name, ceiling in CEILINGS.items():
            options[name] = min(options.get(name) or ceiling, ceiling)
        return cast(WorkerConfig, options)

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        self._indexed = await _index(worker.client, within=15)
        await super().run_worker(worker, next)


class GoalPlugin(WorkflowPlugin):
    """One agent set-up, for one task queue.

    `agent` is an async function of a `Turn`, or a Pydantic AI agent. With none, the worker serves
    goals whose turns an app runs. `check` is a shell command or a function of the goal. `judge`
    rules on criteria, and defaults to a Pydantic AI agent's own model. `workspace` is the folder
    to take snapshots of, and defaults to the `cwd` of a command check.
    """

    def __init__(
        self,
        agent: Agent | AbstractAgent[Any, Any] | None = None,
        *,
        check: Check | str | None = None,
        judge: Judge | Model | str | None = None,
        workspace: str | Path | Workspace | None = None,
        prepare: Prepare | None = None,
        on_change: OnChange | None = None,
        on_event: OnEvent | None = None,
        journal: str | Path | None = None,
        settings: Settings | None = None,
    ) -> None:
        super().__init__()
        adapted = _adapt(agent, prepare, stream=on_event is not None)
        if isinstance(check, str):
            from .workspace.check import command_check

            check = command_check(check)
        if judge and not callable(judge):
            from .agents.pydantic.judge import model_judge

            judge = model_judge(judge)
        ruler = judge if callable(judge) else getattr(adapted, "judge", None)
        owner = _workspace(workspace, check.workspace if isinstance(check, ShellCheck) else None)
        hooks = (adapted, check, ruler, on_change, on_event)
        self.activities_on = partial(Activities, *hooks, settings or Settings(), workspace=owner)
        """Makes this set-up's activities, given a journal."""
        self._records_start = bool(owner)
        self._notifies, self._journal = bool(on_change), journal or default_location()
        self._activities: dict[Client, Activities] = {}

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        client = config["client"]
        require_named(self._journal, client.service_client.config.target_host)
        if client not in self._activities:
            journal = Journal(self._journal, client.data_converter.payload_codec)
            self._activities[client] = self.activities_on(journal)
        config["activities"] = [*config.get("activities", ()), *self._activities[client].all()]
        return super().configure_worker(config)

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        activities, config = self._activities[worker.client], worker.config(active_config=True)
        ours = all(issubclass(each, tuple(VERSIONED)) for each in config["workflows"])
        events = asyncio.create_task(activities.deliver_events())
        try:
            async with AsyncExitStack() as stack:
                if os.name == "posix" and is_local(worker.client.service_client.config.target_host):
                    from .local.queues import working_on

                    reserve = not ours or worker.client.data_converter.payload_codec is not None
                    taken = working_on(worker.client, worker.task_queue, reserve=reserve)
                    await stack.enter_async_context(taken)
                await super().run_worker(worker, next)
        finally:
            events.cancel()
            await activities.journal.close()


def _adapt(agent: Any, prepare: Prepare | None, stream: bool) -> Agent | None:
    library = sys.modules.get("pydantic_ai.agent")  # a worker without it need not import it
    if library and isinstance(agent, library.AbstractAgent):
        from .agents.pydantic.adapter import PydanticAgent

        return PydanticAgent(agent, prepare=prepare, stream=stream)
    if prepare:
        raise TypeError("prepare= is for a Pydantic AI agent. A function can prepare itself.")
    if agent is None or callable(agent):
        adapted: Agent | None = agent
        return adapted
    raise TypeError(f"An agent is an async function or a Pydantic AI agent, not {agent!r}.")


def _workspace(given: str | Path | Workspace | None, checked: Workspace | None) -> Workspace | None:
    if not given:
        return checked
    from .workspace.workspace import Workspace

    workspace = Workspace.of(given)
    if checked and workspace.folder != checked.folder:
        cause = f"The check works in {checked.folder}"
        raise ValueError(f"{cause}, so the workspace cannot be {workspace.folder}.")
    return checked or workspace


async def _index(client: Client, within: float) -> bool | None:
    """Register the search attribute, if the server allows that. None if its index is down."""
    keyword = {protocol.PHASE.name: IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD}
    request = AddSearchAttributesRequest(namespace=client.namespace, search_attributes=keyword)
    with suppress(RPCError, TimeoutError):
        async with asyncio.timeout(within):
            if await is_indexed(client):
                return True
            with suppress(RPCError):  # another worker may have just done it
                await client.operator_service.add_search_attributes(request)
                while not await is_indexed(client):
                    await asyncio.sleep(0.1)
            if not (indexed := await is_indexed(client)):
                logger.info(
                    "%s is not registered, so the web UI cannot filter", protocol.PHASE.name
                )
            return indexed
    return None
