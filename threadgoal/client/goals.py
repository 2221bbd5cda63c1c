"""The client's starting point."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, date, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypedDict, Unpack

from temporalio.client import Client

from .. import protocol
from ..display.row import Row
from ..rules.goal import Phase
from ..rules.refusal import Refused, validated
from . import listing
from .erase import Kept, erase_under
from .goal_list import GoalList
from .journals import journal_of
from .rpc import ThreadRpc
from .thread import Thread

if TYPE_CHECKING:
    from ..journal import Journal, SharedBudget
    from ..journal.usage import Group, UsageRow


class BudgetTerms(TypedDict, total=False):
    """The terms of a shared budget. An omitted one stays as it is, and None removes it."""

    cost_budget: float | None
    token_budget: int | None
    per: protocol.Period | None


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

    async def close(self) -> None:
        """Close the connections to the journal. They are opened again if they are needed."""
        if journal := vars(self).pop("journal", None):
            await journal.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    def thread(self, thread_id: str, *, calls: type[ThreadRpc] = ThreadRpc) -> Thread:
        rpc = calls(self.client, self.task_queue, thread_id, self._slots)
        return Thread(rpc, lambda name: journal_of(self.journal, self.client, name))

    def goal_list(self, name: str) -> GoalList:
        return GoalList(self.client, self.task_queue, name, self.thread)

    def threads(self, *, phase: Phase | None = None, prefix: str = "") -> AsyncIterator[Row]:
        """Every open thread that matches, newest first. Needs no worker."""
        return listing.threads(self.client, phase=phase, prefix=prefix)

    async def tick(
        self, *, idle: float = 0, max_per_tick: int = 10, everywhere: bool = False
    ) -> listing.TickReport:
        """Tick the scheduled goals on this task queue that have been idle for `idle` seconds."""
        queue = None if everywhere else self.task_queue
        request = protocol.TickPass(idle=idle, max_per_tick=max_per_tick, task_queue=queue)
        return await listing.tick_pass(self.client, request)

    async def set_budget(self, prefix: str, **terms: Unpack[BudgetTerms]) -> SharedBudget | None:
        """Cap what all threads whose id starts with `prefix` spend together. Needs no worker.

        A budget with no limit left is removed, and the result is then None.
        """
        change = validated(protocol.BudgetChange, {"prefix": prefix, **terms}, "set_budget")
        budget = await self._named_journal().ledger.change(change, datetime.now(UTC))
        await listing.wake_held(self.client, prefix)
        return budget

    async def budgets(self, prefix: str = "") -> list[SharedBudget]:
        """The shared budgets at or under `prefix`, with their spend. Needs no worker."""
        asked = validated(protocol.BudgetChange, {"prefix": prefix}, "budgets")
        return await self._named_journal().ledger.under(asked.prefix, datetime.now(UTC))

    async def usage(
        self,
        prefix: str = "",
        *,
        since: date | None = None,
        until: date | None = None,
        by: Group | Sequence[Group] = "thread",
    ) -> list[UsageRow]:
        """What the threads under `prefix` used from `since` up to `until`, deleted ones too."""
        return await self._named_journal().usage.read(prefix, since, until, by)

    async def delete(self, *, prefix: str, without_journal: bool = False) -> Kept:
        """Erase every thread whose id starts with `prefix`, as `Thread.delete` does."""
        self._named_journal()
        return await erase_under(self, prefix, without_journal=without_journal)

    def _named_journal(self) -> Journal:
        """A journal that no worker uses would give wrong answers, so that is refused."""
        from ..journal.store import require_named

        try:
            require_named(self._journal_at, self.client.service_client.config.target_host)
            return self.journal
        except ValueError as error:
            raise Refused("invalid", str(error)) from None

    @cached_property
    def journal(self) -> Journal:
        from ..journal import Journal

        return Journal(self._journal_at, self.client.data_converter.payload_codec)
