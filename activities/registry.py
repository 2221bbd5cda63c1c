"""A worker's activities, with what they depend on."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from threadgoal import protocol
from threadgoal.client import order
from threadgoal.client.folder import thread_folder
from threadgoal.client.listing import tick_pass
from threadgoal.errors import Permanent, Refused
from threadgoal.hooks import Check, Event, Judge, OnChange, OnEvent, ShellCheck, call_hook
from threadgoal.journal import Journal
from threadgoal.rules.brief import Brief, Outcome, summarize
from threadgoal.rules.goal import Goal, SharedLimit
from threadgoal.rules.order import Order
from threadgoal.rules.state import Change, WorkerFacts
from threadgoal.settings import Settings
from threadgoal.turn.stopper import Feed
from threadgoal.turn.turn import Agent

from .agent_stage import run_agent
from .attempt import Attempt, Stage
from .check_stage import lacks_baseline, run_baseline, run_check
from .feed import WorkflowFeed
from .recording import RecordedAttempt, record
from .upkeep import ReportThrottle, Upkeep

if TYPE_CHECKING:
    from threadgoal.workspace.history import History
    from threadgoal.workspace.workspace import Workspace


@dataclass
class Activities:
    """One agent set-up, as the activities that a workflow can start."""

    agent: Agent | None
    check: Check | None
    judge: Judge | None
    on_change: OnChange | None
    on_event: OnEvent | None
    settings: Settings
    journal: Journal
    only_goal: str | None = None
    """The one goal that this set-up is for, if it is not for all of a task queue."""
    workspace: Workspace | None = None
    _throttle: ReportThrottle = field(default_factory=ReportThrottle)
    _events: asyncio.Queue[Event] = field(default_factory=lambda: asyncio.Queue(10_000))

    def all(self) -> list[Callable[[RawValue], Awaitable[Any]]]:
        errands = (self.record_start, self.await_room, self.await_others, self.notify)
        return [self.turn, self.check_turn, *errands, self.tick, self.budgets]

    def facts(self) -> WorkerFacts:
        return WorkerFacts(
            spend_limit=self.settings.spend_limit,
            notifies=self.on_change is not None,
            records_start=bool(self.workspace),
            known=True,
        )

    def history(self, thread_folder: Path) -> History | None:
        """The record of the workspace, for the thread that has this folder."""
        if not self.workspace:
            return None
        from threadgoal.workspace.history import History

        return History(self.workspace, thread_folder)

    async def _history_of(self, thread_id: str) -> History | None:
        if not self.workspace:
            return None
        return self.history(await thread_folder(activity.client(), thread_id))

    def prepare(
        self, feed: Feed, journal: Journal, history: History | None
    ) -> tuple[Attempt, Stage]:
        """The attempt that a brief asks for, and what it is to run."""
        # An app's own agent is not shown the check, which may do more than look.
        command = self.check if isinstance(self.check, ShellCheck) else None
        shown = command if getattr(self.agent, "sees_check", False) else None
        goal, checking = feed.brief.goal, True
        stage: Stage
        if goal and self.only_goal not in (None, goal.goal_id, goal.inherits):
            stage, history = _refuse_other_goal, None
        elif feed.brief.turn.stage == "check":
            stage = partial(run_check, self.check, self.judge, history)
        elif command and (shown or history) and goal and lacks_baseline(command, goal):
            stage = partial(run_baseline, command, history, goal, shown=bool(shown))
            history = None  # what the check's first run leaves behind belongs to the start
        else:
            stage, checking = partial(run_agent, self.agent), False
        make = partial(RecordedAttempt, history) if history else Attempt
        return make(feed, journal, self.settings, shown, self._emit, checking=checking), stage

    @activity.defn(name=protocol.RUN_TURN)
    async def turn(self, brief: RawValue) -> RawValue:
        return await self.attempt(protocol.decode(Brief, brief))

    async def attempt(self, brief: Brief, *, waited: float = 0) -> RawValue:
        """`waited` is for how many seconds the brief has lain in this worker."""
        history = await self._history_of(brief.thread_id)
        feed = WorkflowFeed(brief, waited)
        journal = self.journal.of(activity.client().namespace, feed.workflow_id)
        attempt, stage = self.prepare(feed, journal, history)
        with closing(Upkeep(feed, attempt, self._throttle)) as upkeep:
            outcome = await attempt.run(stage, upkeep.on_cancel)
        outcome.worker = self.facts()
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
        if not (history := await self._history_of(started.thread_id)):
            return
        try:
            if isinstance(self.check, ShellCheck):
                await self.check.record_start(started, history)
            await record(lambda: history.start(started))
        except Permanent as error:
            raise ApplicationError(str(error), non_retryable=True) from None

    @activity.defn(name=protocol.AWAIT_ROOM)
    async def await_room(self, met: RawValue) -> None:
        """Fails until the shared budgets have room, so that the server does the waiting."""
        limit = protocol.decode(SharedLimit, met)
        if not await self.journal.ledger.has_room(limit, datetime.now(UTC)):
            benign = ApplicationErrorCategory.BENIGN
            raise ApplicationError(limit.detail, type="no_room", category=benign)

    @activity.defn(name=protocol.AWAIT_OTHERS)
    async def await_others(self, heard: RawValue) -> RawValue:
        """Fails until there is news of the threads that a goal comes after."""
        known, first = protocol.decode(Order, heard), activity.info().attempt == 1
        if (found := await order.look(activity.client(), known, for_cycles=first)) == known:
            benign = ApplicationErrorCategory.BENIGN
            raise ApplicationError("They are not complete yet.", type="waiting", category=benign)
        return protocol.compact(found)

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
            return protocol.encode(await self.journal.ledger.under(change.prefix, now))
        except (Refused, Permanent) as error:
            code = error.code if isinstance(error, Refused) else "not_allowed"
            benign = ApplicationErrorCategory.BENIGN
            raise ApplicationError(
                str(error), type=code, non_retryable=True, category=benign
            ) from None

    def _emit(self, event: Event) -> None:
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


async def _refuse_other_goal(attempt: Attempt) -> Outcome:
    raise Permanent(
        "This goal replaced the one that the agent and check were chosen for. "
        "To choose them for this one, use threadgoal run with its options."
    )
