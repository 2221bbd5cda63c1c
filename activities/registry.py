"""A worker's activities, with what they depend on."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, closing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Any

from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from threadgoal import protocol
from threadgoal.client import order
from threadgoal.client.folder import thread_folder
from threadgoal.client.journals import journal_of
from threadgoal.client.listing import tick_pass, wake_held
from threadgoal.errors import Permanent, Refused
from threadgoal.hooks import OnChange, OnEvent, ShellCheck, call_hook
from threadgoal.journal import Journal
from threadgoal.journal.events import Event
from threadgoal.rules.brief import Brief, Outcome, summarize
from threadgoal.rules.goal import Goal, SharedLimit
from threadgoal.rules.order import Order
from threadgoal.rules.reported import Reported
from threadgoal.rules.state import Change, WorkerFacts
from threadgoal.settings import Settings

from .crew import Crew, FindCrew, Wanted
from .feed import WorkflowFeed
from .recording import record
from .upkeep import ReportThrottle, Upkeep

if TYPE_CHECKING:
    from threadgoal.workspace.history import History
    from threadgoal.workspace.workspace import Workspace


FOLDER_WAITS = logging.getLogger("threadgoal.folders")


@dataclass
class Activities:
    """What a workflow can have a worker do."""

    find_crew: FindCrew
    on_change: OnChange | None
    on_event: OnEvent | None
    records_start: bool
    """Some kind has a workspace."""
    journal: Journal
    is_braked: Callable[[str], bool] = lambda thread_id: False
    """Whether a command on this machine is about to pause the thread."""
    _throttle: ReportThrottle = field(default_factory=ReportThrottle)
    _events: asyncio.Queue[Event] = field(default_factory=lambda: asyncio.Queue(10_000))

    def all(self) -> list[Callable[[RawValue], Awaitable[Any]]]:
        errands = (self.record_start, self.await_room, self.find_cycle, self.notify)
        return [self.turn, self.check_turn, *errands, self.record_usage, self.tick, self.budgets]

    def facts(self, settings: Settings) -> WorkerFacts:
        return WorkerFacts(
            spend_limit=settings.spend_limit,
            notifies=self.on_change is not None,
            records_start=self.records_start,
            known=True,
        )

    @activity.defn(name=protocol.RUN_TURN)
    async def turn(self, told: RawValue) -> RawValue:
        brief, came = protocol.decode(Brief, told), time.monotonic()
        async with AsyncExitStack() as held:
            beating = asyncio.create_task(beat())
            try:
                crew = await self.find_crew(Wanted(brief.thread_id, brief.kind, brief.goal))
                if crew.workspace and not brief.turn.closing:
                    await held.enter_async_context(_alone_in(crew.workspace))
            except asyncio.CancelledError:
                return protocol.compact(Outcome(end="unstarted"))
            finally:
                beating.cancel()
            feed = WorkflowFeed(brief, time.monotonic() - came, self.is_braked)
            return await self._attempt(crew, feed)

    async def _attempt(self, crew: Crew, feed: WorkflowFeed) -> RawValue:
        history = await _history(crew, feed.brief.thread_id)
        queue = activity.info().task_queue
        journal = await journal_of(self.journal, activity.client(), feed.brief.thread_id, queue)
        attempt, stage = crew.prepare(feed, journal, history, self.on_event and self.emit)
        with closing(Upkeep(feed, attempt, self._throttle)) as upkeep:
            outcome = await attempt.run(stage, upkeep.on_cancel)
        if attempt.allowance.shared.is_marked:  # others wait until its run has been counted
            for budget in attempt.journal.budgets:
                await wake_held(activity.client(), budget.prefix)
        outcome.worker = self.facts(crew.settings)
        setback, line = summarize(outcome)
        outcome.summary = f"{setback} {line}".strip()
        if not setback:
            return protocol.compact(outcome)
        # As a failure it stands out in the web UI. A codec covers the details, but not the message.
        message = setback if activity.client().data_converter.payload_codec else outcome.summary
        raise ApplicationError(
            message,
            protocol.compact(outcome),
            type=protocol.SETBACK,
            category=ApplicationErrorCategory.BENIGN,
        )

    @activity.defn(name=protocol.RUN_CHECK)
    async def check_turn(self, brief: RawValue) -> RawValue:
        return await self.turn(brief)

    @activity.defn(name=protocol.RECORD_START)
    async def record_start(self, goal: RawValue) -> None:
        started = protocol.decode(Goal, goal)
        crew = await self.find_crew(Wanted(started.thread_id, started.kind, started))
        if not (history := await _history(crew, started.thread_id)):
            return
        try:
            if isinstance(crew.check, ShellCheck):
                await crew.check.record_start(started, history)
            await record(lambda: history.start(started))
        except Permanent as error:
            raise ApplicationError(str(error), non_retryable=True) from None

    @activity.defn(name=protocol.RECORD_USAGE)
    async def record_usage(self, reports: RawValue) -> None:
        thread_id = (activity.info().workflow_id or "").removeprefix(protocol.PREFIX)
        await self.journal.usage.add(thread_id, protocol.decode(Reported, reports))

    @activity.defn(name=protocol.AWAIT_ROOM)
    async def await_room(self, met: RawValue) -> RawValue:
        """Null if the shared budgets have room now."""
        limit, now = protocol.decode(SharedLimit, met), datetime.now(UTC)
        if await self.journal.ledger.has_room(limit, now):
            return protocol.encode(None)
        budgets = await self.journal.ledger.over(limit.thread_id, now)
        waits = [(each.renews_at - now).total_seconds() for each in budgets if each.renews_at]
        idle = [b.model_copy(update={"tokens_reserved": 0, "cost_reserved": 0}) for b in budgets]
        if idle != budgets and all(each.has_room(limit.tokens, limit.cost) for each in idle):
            waits.append(
                10
            )  # only requests in flight are in the way, and their end sends no signal
        return protocol.encode(protocol.NoRoom(look_within=min(waits, default=None)))

    @activity.defn(name=protocol.AWAIT_OTHERS)
    async def find_cycle(self, asked: RawValue) -> RawValue:
        known = protocol.decode(Order, asked)
        known.cycle = await order.find_cycle(activity.client(), known.thread_id, known.after)
        return protocol.compact(known)

    @activity.defn(name=protocol.NOTIFY)
    async def notify(self, change: RawValue) -> None:
        if self.on_change:
            await call_hook(self.on_change, protocol.decode(Change, change))

    @activity.defn(name=protocol.TICK_PASS)
    async def tick(self, request: RawValue) -> RawValue:
        wanted = protocol.decode(protocol.TickPass, request)
        return protocol.encode(await tick_pass(activity.client(), wanted))

    @activity.defn(name=protocol.BUDGETS)
    async def budgets(self, request: RawValue) -> RawValue:
        change, now = protocol.decode(protocol.BudgetChange, request), datetime.now(UTC)
        try:
            if change.terms():
                await self.journal.ledger.change(change, now)
                await wake_held(activity.client(), change.prefix)
            return protocol.encode(await self.journal.ledger.under(change.prefix, now))
        except (Refused, Permanent) as error:
            code = error.code if isinstance(error, Refused) else "not_allowed"
            benign = ApplicationErrorCategory.BENIGN
            raise ApplicationError(
                str(error), type=code, non_retryable=True, category=benign
            ) from None

    def emit(self, event: Event) -> None:
        # A slow listener loses events, and never holds up a turn.
        if self.on_event and not self._events.full():
            self._events.put_nowait(event)

    async def deliver_events(self) -> None:
        while self.on_event:
            event = await self._events.get()
            try:
                await call_hook(self.on_event, event)
            except Exception:
                logging.getLogger("threadgoal").exception("on_event failed")


async def _history(crew: Crew, thread_id: str) -> History | None:
    if not crew.workspace:
        return None
    return crew.history(await thread_folder(activity.client(), thread_id))


def _alone_in(workspace: Workspace) -> AbstractAsyncContextManager[None]:
    """Two turns in one folder would each take the other's changes for its own."""
    busy = f"Another command is working in {workspace.folder}, so this goal waits for its turn."
    return workspace.locked(cache(lambda: FOLDER_WAITS.warning(busy)))


async def beat() -> None:
    """Show that the activity is alive. A heartbeat also brings back word of a pause."""
    while True:
        await asyncio.sleep(1)
        activity.heartbeat()
