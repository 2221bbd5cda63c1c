"""A worker's activities, with what they depend on."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from temporalio import activity
from temporalio.common import RawValue

from threadgoal import wire
from threadgoal.checks import CommandCheck
from threadgoal.guard import Event, Guard
from threadgoal.hooks import Check, Judge, OnChange, OnEvent, call_hook
from threadgoal.journal import Journal
from threadgoal.listing import TickPass, tick_pass
from threadgoal.rules.brief import Brief
from threadgoal.rules.state import Change, WorkerFacts
from threadgoal.settings import Settings
from threadgoal.turn import Agent, Turn

from .attempt import Work, attempt
from .check import lacks_baseline, run_baseline, run_check
from .chores import Crowd
from .link import WorkflowLink
from .turn import run_agent

logger = logging.getLogger("threadgoal")


@dataclass
class Activities:
    agent: Agent | None
    check: Check | None
    judge: Judge | None
    on_change: OnChange | None
    on_event: OnEvent | None
    journal: Journal
    settings: Settings
    _crowd: Crowd = field(default_factory=Crowd)
    _events: asyncio.Queue[Event] = field(default_factory=lambda: asyncio.Queue(10_000))

    def all(self) -> list[Callable[[RawValue], Awaitable[Any]]]:
        return [self.turn, self.claim, self.notify, self.tick]

    @activity.defn(name=wire.RUN_TURN)
    async def turn(self, raw: RawValue) -> RawValue:
        brief, check = wire.decode(Brief, raw), self._open_check()
        if check and lacks_baseline(check, brief):
            return await self._attempt(brief, partial(run_baseline, check), checking=True)
        return await self._attempt(brief, partial(run_agent, self.agent), checking=False)

    @activity.defn(name=wire.RUN_CHECK)
    async def claim(self, raw: RawValue) -> RawValue:
        work = partial(run_check, self.check, self.judge)
        return await self._attempt(wire.decode(Brief, raw), work, checking=True)

    def _open_check(self) -> CommandCheck | None:
        """The check, if the agent may see and run it. An app's own may do more than look."""
        ours = getattr(self.agent, "sees_check", False)
        return self.check if ours and isinstance(self.check, CommandCheck) else None

    async def _attempt(self, brief: Brief, work: Work, *, checking: bool) -> RawValue:
        link = WorkflowLink(brief)
        journal = self.journal.of(activity.client().namespace, link.workflow_id)
        guard = Guard(link, journal, self.settings, self._emit if self.on_event else None, checking)
        outcome = await attempt(link, Turn(guard, self._open_check()), self._crowd, work)
        outcome.worker = WorkerFacts(
            spend_limit=self.settings.spend_limit, notifies=self.on_change is not None
        )
        return wire.compact(outcome)

    @activity.defn(name=wire.NOTIFY)
    async def notify(self, change: RawValue) -> None:
        if self.on_change:
            await call_hook(self.on_change, wire.decode(Change, change))

    @activity.defn(name=wire.TICK_PASS)
    async def tick(self, request: RawValue) -> RawValue:
        return wire.encode(await tick_pass(activity.client(), wire.decode(TickPass, request)))

    def _emit(self, event: Event) -> None:
        if not self._events.full():  # a slow listener loses events, and never holds up a turn
            self._events.put_nowait(event)

    async def deliver_events(self) -> None:
        while self.on_event:
            event = await self._events.get()
            try:
                await call_hook(self.on_event, event)
            except Exception:
                logger.exception("on_event failed")
