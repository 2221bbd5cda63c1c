"""The client's starting point."""

import asyncio
from collections.abc import AsyncIterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from temporalio.client import Client

from .. import protocol
from ..rules.goal import Phase
from ..rules.row import Listing
from . import listing
from .rpc import ThreadRpc
from .thread import Thread

if TYPE_CHECKING:
    from ..journal import Journal


class Goals:
    """The threads of one Temporal namespace. New ones start on `task_queue`."""

    def __init__(
        self,
        client: Client,
        *,
        task_queue: str = protocol.TASK_QUEUE,
        journal: str | Path | None = None,
    ) -> None:
        self.client, self.task_queue, self._journal_at = client, task_queue, journal
        self._slots = asyncio.Semaphore(64)

    @classmethod
    async def connect(
        cls, *, task_queue: str = protocol.TASK_QUEUE, journal: str | Path | None = None
    ) -> Self:
        """Use the server that TEMPORAL_ADDRESS or a profile names, or else the embedded one."""
        from ..local.server import connect

        return cls((await connect()).client, task_queue=task_queue, journal=journal)

    def thread(self, thread_id: str) -> Thread:
        rpc = ThreadRpc(self.client, self.task_queue, thread_id, self._slots)
        return Thread(rpc, lambda: self.journal.of(self.client.namespace, rpc.handle.id))

    def threads(self, *, phase: Phase | None = None, prefix: str = "") -> AsyncIterator[Listing]:
        """Every open thread that matches, newest first. Needs no worker."""
        return listing.threads(self.client, phase=phase, prefix=prefix)

    async def tick(
        self, *, idle: float = 0, max_per_tick: int = 10, everywhere: bool = False
    ) -> listing.TickReport:
        """Tick the scheduled goals on this task queue that have been idle for `idle` seconds."""
        queue = None if everywhere else self.task_queue
        request = protocol.TickPass(idle=idle, max_per_tick=max_per_tick, task_queue=queue)
        return await listing.tick_pass(self.client, request)

    @cached_property
    def journal(self) -> "Journal":
        from ..journal import Journal

        return Journal(self._journal_at, self.client.data_converter.payload_codec)
