"""Decides, before each step of an attempt, whether it may start."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn, Protocol

from .errors import Permanent
from .journal import Entry, Journal, Kind
from .journal.ledger import Ledger
from .rules import budget
from .rules.brief import Brief, Outcome
from .rules.budget import MIN_OUTPUT, USUAL_OUTPUT, Price, Room
from .rules.goal import Budget, Shortfall
from .rules.text import encodable, headline
from .rules.usage import Usage
from .rules.views import Result
from .settings import Settings

# No model writes this much at once, so a larger allowance needs no cap. A smaller one needs a cap
# that the provider accepts, and nearly all accept the second figure.
ANY_OUTPUT = 200_000
SAFE_OUTPUT_CAP = 8192
REQUESTS_TO_CONCLUDE = 2


class Link(Protocol):
    """The attempt's line to its workflow."""

    brief: Brief

    @property
    def leaving(self) -> bool:
        """The worker is shutting down."""

    async def catch_up(self) -> None:
        """Renew `brief`, if the host has acted."""

    async def model_call(self, tool: str, args: dict[str, Any], usage: Usage) -> Result: ...


@dataclass(frozen=True)
class Event:
    """For `on_event`: a piece of streamed text, or a journal entry as it is written."""

    thread_id: str
    turn: str
    kind: Kind | Literal["text"]
    text: str
    name: str = ""
    failed: bool = False


@dataclass
class Request:
    """A model request that fits. Unless told what it used, it is charged at its estimate."""

    input_tokens: int
    max_output: int | None
    """Pass this to the provider. None if the budget needs no cap."""
    last: bool
    """No other will fit, so tell the model to wrap up."""
    price: Price | None
    usage: Usage | None = None
    text: str = ""
    data: str = ""
    """Journaled together with the usage, for `Turn.history`."""
    numbers: dict[str, int] = field(default_factory=dict)

    def used(
        self,
        input_tokens: int,
        output_tokens: int,
        *,
        cached_tokens: int = 0,
        cost: float | None = None,
        estimated: bool = False,
    ) -> None:
        """`input_tokens` includes the cached ones."""
        usage = self._usage(input_tokens, output_tokens, estimated)
        known = {"cached_tokens": cached_tokens, "cost": usage.cost if cost is None else cost}
        self.usage = Usage(**{**vars(usage), **known, "requests": 1})

    def rejected(self) -> None:
        """The provider turned it away, so it is free."""
        self.usage = Usage()

    def estimate(self) -> Usage:
        output = min(self.max_output or USUAL_OUTPUT, USUAL_OUTPUT)
        return self._usage(self.input_tokens, output, estimated=True)

    def most(self) -> Usage:
        return self._usage(self.input_tokens, self.max_output or ANY_OUTPUT, estimated=True)

    def _usage(self, input_tokens: int, output_tokens: int, estimated: bool) -> Usage:
        tokens = input_tokens + output_tokens
        return Usage(
            tokens=tokens,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            estimated_tokens=tokens if estimated else 0,
            cost=self.price.of(input_tokens, output_tokens) if self.price else 0,
        )


class Guard:
    def __init__(
        self,
        link: Link,
        journal: Journal,
        settings: Settings,
        on_event: Callable[[Event], None] | None,
        checking: bool,
    ) -> None:
        self.link, self.settings, self.on_event = link, settings, on_event
        self.ledger = Ledger(journal, link.brief, self._on_entry)
        self.ended: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self.shortfall: Shortfall | None = None
        self.doing: list[str] = []
        self._checking = checking  # a check costs the goal no time
        self._seconds, self._started = link.brief.turn.usage.seconds, time.monotonic()
        self._requests = float("inf") if self._checking else settings.max_requests
        self._in_flight: dict[asyncio.Future[None], Usage] = {}
        self._alarm: asyncio.TimerHandle | None = None

    @property
    def brief(self) -> Brief:
        return self.link.brief

    def seconds(self) -> float:
        """The turn's time so far, over all its attempts."""
        idle = self._checking or self.brief.turn.closing
        return self._seconds + (0 if idle else time.monotonic() - self._started)

    def usage(self) -> Usage:
        """The turn's total as far as the journal has it, so that a later attempt agrees."""
        return self.ledger.saved_usage.model_copy(update={"seconds": round(self.seconds(), 3)})

    def room(self) -> Room:
        held = sum(self._in_flight.values(), self.ledger.usage)
        return budget.room(self.brief, held, self.seconds(), self.settings.spend_limit)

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
        turn = self.brief.turn
        if turn.interrupted:
            self.stop("interrupted")
        elif turn.roll_over == "now":
            self.stop("yielded")
        if self._checking or self.ended.done():
            return
        budgeted = self.room().left.get("time_budget_seconds", float("inf"))
        allowed = self.settings.turn_timeout - self.seconds()
        if budgeted <= 0:
            self.stop("budget")
        elif allowed <= 0:
            self.stop("done", reply=f"(Stopped after {self.settings.turn_timeout:g} s.)")
        else:
            if self._alarm:
                self._alarm.cancel()
            self._alarm = asyncio.get_running_loop().call_later(min(budgeted, allowed), self.review)

    async def step(self) -> None:
        """Return only if the attempt may go on."""
        await self.link.catch_up()
        turn = self.brief.turn
        if turn.interrupted or self.ended.done():
            await self.end("interrupted")
        if (turn.roll_over or self.link.leaving) and not self.doing:
            await self.end("yielded")

    async def require_room(self) -> None:
        """For work that cannot say what it will cost: end the attempt if nothing is left."""
        room = self.room()
        for name, left in room.left.items():
            if left <= 0:
                await self._fall_short(room, name)

    async def require_requests(self) -> None:
        if self.ledger.usage.requests >= self._requests:
            await self.end("done", reply=f"(Stopped after {self.ledger.usage.requests} requests.)")

    def conclude(self) -> None:
        """The model gave its verdict. It may say a last word, but not carry on."""
        self._requests = min(self._requests, self.ledger.usage.requests + REQUESTS_TO_CONCLUDE)

    @asynccontextmanager
    async def working(self, what: str) -> AsyncIterator[None]:
        await self.step()
        self.doing.append(what := headline(what, 160))
        try:
            yield
        finally:
            self.doing.remove(what)

    @asynccontextmanager
    async def admit(
        self, input_tokens: int, price: Price | None, max_output: int | None, safe_cap: int
    ) -> AsyncIterator[Request]:
        await self.require_requests()
        async with self.working("asking the model"):
            # Requests in flight hold all that they might use. Wait for what they leave.
            while self._in_flight and self.room().output(input_tokens, price)[0] < safe_cap:
                await asyncio.wait(self._in_flight, return_when=asyncio.FIRST_COMPLETED)
                await self.step()
            request = await self._fit(input_tokens, price, max_output, safe_cap)
            landed = asyncio.get_running_loop().create_future()
            self._in_flight[landed] = request.most()
            try:
                yield request
            finally:
                del self._in_flight[landed]
                landed.set_result(None)
            if request.last and request.usage:
                spare, _ = self.room().output(2 * request.usage.input_tokens, price)
                if spare > 0:  # the estimate was far too high, so it was not the last after all
                    self.shortfall = None

    async def _fit(
        self, input_tokens: int, price: Price | None, wanted: int | None, safe_cap: int
    ) -> Request:
        room = self.room()
        if "cost_budget" in room.left and not price:
            raise Permanent(
                "The goal has a cost budget, but the model has no known price. "
                "Remove the cost budget and set a token budget."
            )
        output, tightest = room.output(input_tokens, price)
        if output < min(wanted or MIN_OUTPUT, MIN_OUTPUT):
            await self._fall_short(room, tightest)
        after, tightest = room.output(2 * input_tokens + USUAL_OUTPUT, price)
        # A goal's first estimate is its roughest, and there is nothing to wrap up yet.
        begun = self.ledger.usage.tokens or (self.brief.goal and self.brief.goal.tokens_used)
        apart = room.capped or self._checking or self._in_flight
        last = after < MIN_OUTPUT and bool(begun) and not apart
        self.shortfall = self._shortfall(tightest) if last else None
        cap = wanted if output >= ANY_OUTPUT else min(output, wanted or safe_cap)
        return Request(input_tokens, cap, last, price)

    async def fall_short_of(self, request: Request) -> NoReturn:
        """End the attempt, as the provider needs more room than this request was given."""
        room = self.room()
        await self._fall_short(room, room.output(request.input_tokens, request.price)[1])

    async def _fall_short(self, room: Room, name: Budget) -> NoReturn:
        if room.capped and name == "token_budget":
            await self.end("spend_limit")
        await self.end("budget", shortfall=self._shortfall(name))

    def _shortfall(self, name: Budget) -> Shortfall:
        return Shortfall(budget=name, amount=getattr(self.brief.goal, name))

    async def send(self, tool: str, args: dict[str, Any]) -> Result:
        return await self.link.model_call(tool, args, self.usage())

    def emit(
        self, kind: Kind | Literal["text"], text: str, name: str = "", failed: bool = False
    ) -> None:
        if self.on_event:
            self.on_event(
                Event(self.brief.thread_id, self.brief.turn.id, kind, encodable(text), name, failed)
            )

    def _on_entry(self, entry: Entry) -> None:
        self.emit(entry.kind, entry.text, entry.name, entry.failed)
