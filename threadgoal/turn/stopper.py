"""When an attempt must stop: at the host's word, at a time limit, or to let its worker go."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Any, NoReturn, Protocol

from ..rules.brief import Brief, Outcome
from ..rules.text import headline
from ..rules.usage import Usage
from ..rules.views import Result


class Feed(Protocol):
    """An attempt's connection to its thread."""

    brief: Brief

    @property
    def leaving(self) -> bool:
        """Whether the worker is shutting down."""

    def now(self) -> datetime: ...

    async def catch_up(self) -> None:
        """Renew `brief`, if the host has acted."""

    async def model_call(
        self, tool: str, args: dict[str, Any], usage: Usage, heard: int
    ) -> Result: ...


class Stopper:
    """Keeps an attempt's time, and ends it. An attempt that is `checking` costs no time."""

    def __init__(self, feed: Feed, turn_timeout: float, checking: bool) -> None:
        self.feed, self.checking, self._turn_timeout = feed, checking, turn_timeout
        self.ended: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self.doing: list[str] = []
        self._seconds, self._started = feed.brief.turn.usage.seconds, time.monotonic()
        self._alarm: asyncio.TimerHandle | None = None

    def seconds(self) -> float:
        """The turn's time so far, over all its attempts."""
        free = self.checking or self.feed.brief.turn.closing
        return self._seconds + (0 if free else time.monotonic() - self._started)

    def stop(self, end: str, **fields: Any) -> None:
        """End the attempt. Whoever runs it cancels the agent. The first reason stands."""
        if self._alarm:
            self._alarm.cancel()
        if not self.ended.done():
            self.ended.set_result(Outcome.model_validate({"end": end, **fields}))

    async def end(self, end: str, **fields: Any) -> NoReturn:
        """Stop from inside the agent, in a way that its `except Exception` cannot undo."""
        self.stop(end, **fields)
        await asyncio.sleep(0.1)  # the cancellation lands here, unless the agent swallowed it
        raise asyncio.CancelledError

    def review(self) -> None:
        """Stop work in flight if the brief or the clock says so, and set the next alarm."""
        goal, turn = self.feed.brief.payer, self.feed.brief.turn
        if turn.interrupted:
            self.stop("interrupted")
        elif turn.roll_over == "now":
            self.stop("yielded")
        if self.checking or self.ended.done():
            return
        budgeted = (goal.left() if goal else {}).get("time_budget_seconds", float("inf"))
        budgeted -= max(self.seconds() - turn.usage.seconds, 0)
        allowed = self._turn_timeout - self.seconds()
        if budgeted <= 0:
            self.stop("budget")
        elif allowed <= 0:
            self.stop("done", reply=f"(Stopped after {self._turn_timeout:g} s.)")
        else:
            if self._alarm:
                self._alarm.cancel()
            self._alarm = asyncio.get_running_loop().call_later(min(budgeted, allowed), self.review)

    async def step(self) -> None:
        """Return only if the attempt may go on."""
        await self.feed.catch_up()
        turn = self.feed.brief.turn
        if turn.interrupted or self.ended.done():
            await self.end("interrupted")
        if (turn.roll_over or self.feed.leaving) and not self.doing:
            await self.end("yielded")

    @asynccontextmanager
    async def working(self, what: str) -> AsyncIterator[None]:
        await self.step()
        self.doing.append(what := headline(what, 160))
        try:
            yield
        finally:
            self.doing.remove(what)
