"""Makes a Temporal worker run goals."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakKeyDictionary

from temporalio import activity
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.plugin import SimplePlugin
from temporalio.service import RPCError
from temporalio.worker import Worker, WorkerConfig

from . import protocol
from .activities import Activities, Crew, Expiry, Wanted
from .client.listing import is_indexed
from .errors import GoalError
from .hooks import Check, Judge, OnChange, OnEvent
from .journal import Journal
from .journal.store import default_location, is_local, require_named
from .kinds import Kind
from .rules.refusal import suggest
from .settings import Settings
from .turn.turn import Agent
from .workflows import VERSIONED, NamedSignalsOnly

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
        super().__init__("threadgoal", workflows=list(VERSIONED), interceptors=[NamedSignalsOnly()])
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
    """Runs the goals of a task queue.

    `agent` and the arguments up to `prepare` are those of a `Kind`, for goals that name none.
    `kinds` holds the others by name. It may instead be an async function that finds the kind of
    every goal, and raises `GoalError` if there is none.
    """

    obeys_brake = False
    """Workers of a server on this machine obey the command line's brake even without this."""

    def __init__(
        self,
        agent: Agent | AbstractAgent[Any, Any] | None = None,
        *,
        check: Check | str | None = None,
        judge: Judge | Model | str | None = None,
        workspace: str | Path | Workspace | None = None,
        prepare: Prepare | None = None,
        kinds: Mapping[str, Kind] | Callable[[Wanted], Awaitable[Kind]] | None = None,
        on_change: OnChange | None = None,
        on_event: OnEvent | None = None,
        journal: str | Path | None = None,
        settings: Settings | None = None,
    ) -> None:
        super().__init__()
        self.settings, self._hooks = settings or Settings(), (on_change, on_event)
        own = Kind(agent, check=check, judge=judge, workspace=workspace, prepare=prepare)
        self._find_kind = kinds if callable(kinds) else self._named_kind
        self._kinds = {} if callable(kinds) else dict(kinds or {})
        self._own, self._crews = own, WeakKeyDictionary[Kind, Crew]()
        crews = [self._crew(kind) for kind in (own, *self._kinds.values())]
        self._records_start = callable(kinds) or any(crew.workspace for crew in crews)
        self._notifies, self._journal = bool(on_change), journal or default_location()
        self._activities: dict[Client, Activities] = {}

    def activities_on(self, journal: Journal) -> Activities:
        return Activities(self._find_crew, *self._hooks, self._records_start, journal)

    async def _find_crew(self, wanted: Wanted) -> Crew:
        try:
            return self._crew(await self._find_kind(wanted))
        except GoalError as error:
            return Crew(settings=self.settings, missing=str(error))

    async def _named_kind(self, wanted: Wanted) -> Kind:
        own, name = self._own, wanted.kind
        if name in self._kinds:
            return self._kinds[name]
        if not name and (own.agent or own.check or own.judge or not self._kinds):
            return own
        cause = f"This worker has no kind {name!r}" if name else "The goal names no kind"
        hint = suggest(name or "", self._kinds) if self._kinds else "it has only its own agent"
        end = "" if hint.endswith("?") else "."
        raise GoalError(f"{cause}; {hint}{end} Amend the goal's kind, then resume.")

    def _expiry(self, client: Client) -> Expiry:
        return Expiry(self._activities[client].journal, self.settings.erase_after)

    def _crew(self, kind: Kind) -> Crew:
        if kind not in self._crews:
            self._crews[kind] = kind.crew(self.settings)
        return self._crews[kind]

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        client = config["client"]
        require_named(self._journal, client.service_client.config.target_host)
        if client not in self._activities:
            journal = Journal(self._journal, client.data_converter.payload_codec)
            self._activities[client] = self.activities_on(journal)
        ours: list[Any] = [*self._activities[client].all(), self._expiry(client).expire]
        config["activities"] = [*config.get("activities", ()), *ours]
        return super().configure_worker(config)

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        activities, config = self._activities[worker.client], worker.config(active_config=True)
        ours = all(issubclass(each, tuple(VERSIONED)) for each in config["workflows"])
        is_here = os.name == "posix" and is_local(worker.client.service_client.config.target_host)
        if is_here or self.obeys_brake:
            from .local import brake

            activities.is_braked = partial(brake.holds, brake.folder())
        events = asyncio.create_task(activities.deliver_events())
        try:
            async with AsyncExitStack() as stack:
                if is_here:
                    from .local.queues import working_on

                    reserve = not ours or worker.client.data_converter.payload_codec is not None
                    taken = working_on(worker.client, worker.task_queue, reserve=reserve)
                    await stack.enter_async_context(taken)
                await self._expiry(worker.client).start(worker)
                await super().run_worker(worker, next)
        finally:
            events.cancel()
            await activities.journal.close()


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
