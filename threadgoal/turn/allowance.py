"""What fits the budget. A model request is sized here before it is sent."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Literal, NoReturn

from ..errors import Permanent
from ..journal import Entry, SharedBudget
from ..journal.ledger import Reservation
from ..pricing.request import ANY_OUTPUT, MIN_OUTPUT, USUAL_OUTPUT, Request
from ..rules.budget import Price
from ..rules.goal import Budget, SharedLimit, Shortfall
from ..rules.usage import Usage
from ..settings import Settings
from .journal import TurnJournal
from .stopper import Stopper

PLENTY_OF_OUTPUT = 10 * ANY_OUTPUT
"""While this much can be paid for, a request needs no cap. With less, too much of the budget would
go to a single answer that is cut off, and so is charged as if it were as long as any can be."""
REQUESTS_TO_CONCLUDE = 2
NO_PRICE = (
    "the model has no known price. A price is looked up by the model's name, among those of the "
    "company that the base URL belongs to. At any other address, only the models of the API's "
    "owner have one. A worker can be given others, in its settings' prices."
)
_PLENTY = 10**15

AMPLE_OUTPUT = 100 * ANY_OUTPUT
"""With less of a shared budget free, requests with no cap would reserve it from each other."""
PATIENCE = 30
"""Seconds that a request waits for others in flight to release a shared budget."""
DECENT_OUTPUT = 1024
"""The cap that it settles for after that."""
GRACE = 30
"""Seconds that a reservation outlasts its request's time limit."""


class Allowance:
    """What an attempt may still spend. With no budget, the worker's spend limit stands in."""

    def __init__(self, stopper: Stopper, journal: TurnJournal, settings: Settings) -> None:
        self.shortfall: Shortfall | None = None
        """The budget that has too little left for a request after the latest."""
        self._stopper, self._journal, self._spend_limit = stopper, journal, settings.spend_limit
        self._feed = stopper.feed
        self.shared = SharedAllowance(stopper, journal, settings)
        self._requests = _PLENTY if stopper.checking else settings.max_requests
        self._in_flight: dict[asyncio.Future[None], Usage] = {}

    def spent(self) -> Usage:
        """The turn's total as far as the journal has it, so that a later attempt agrees."""
        seconds = round(self._stopper.seconds(), 3)
        return self._journal.saved_usage.model_copy(update={"seconds": seconds})

    def billed(self) -> Usage:
        """The same, with the bills that the journal could not take.

        They do not count as answered requests, as the answers are lost and the retries must slow.
        """
        spent = self.spent()
        kept = {"seconds": spent.seconds, "requests": spent.requests}
        return self._journal.usage.model_copy(update=kept)

    @property
    def _has_budget(self) -> bool:
        return bool((goal := self._feed.brief.payer) and goal.has_spend_budget)

    def _left(self) -> dict[Budget, float]:
        """Tokens and dollars. A request in flight holds all that it might use."""
        brief = self._feed.brief
        held, reported = (self._journal.usage, *self._in_flight.values()), brief.turn.usage
        tokens = max(sum(usage.tokens for usage in held) - reported.tokens, 0)
        cost = max(round(sum(usage.cost for usage in held) - reported.cost, 9), 0)
        left = brief.payer.left() if brief.payer else {}
        if not self._has_budget:
            left["token_budget"] = self._spend_limit - brief.span_tokens
        return {
            "token_budget": left.get("token_budget", _PLENTY) - tokens,
            "cost_budget": left.get("cost_budget", _PLENTY) - cost,
        }

    def output(self, input_tokens: int, price: Price | None) -> tuple[int, Budget]:
        """The output that fits after this input, and the budget that allows no more."""
        fits, price = self._left(), price or Price(0, 0)
        fits["token_budget"] -= input_tokens
        dollars = fits["cost_budget"] - price.of(input_tokens, 0)
        fits["cost_budget"] = dollars * 1e6 / max(price.output, 1e-6)
        budget = min(fits, key=fits.__getitem__)
        return int(fits[budget]), budget

    def room(self, input_tokens: int, price: Price | None) -> int:
        """The output that fits after this input, in the shared budgets too."""
        shared = (budget.output(input_tokens, price) for budget in self._journal.budgets)
        return int(min([self.output(input_tokens, price)[0], *shared]))

    def input(self, price: Price | None) -> int:
        """The largest input that leaves room for an answer."""
        left, price = self._left(), price or Price(0, 0)
        dollars = left["cost_budget"] - price.of(0, USUAL_OUTPUT)
        return int(min(left["token_budget"] - USUAL_OUTPUT, dollars * 1e6 / max(price.input, 1e-6)))

    @property
    def has_requests(self) -> bool:
        return self._journal.usage.requests < self._requests

    def conclude(self) -> None:
        """The model gave its verdict. It may say a last word, but not carry on."""
        self._requests = min(self._requests, self._journal.usage.requests + REQUESTS_TO_CONCLUDE)

    async def require_room(self) -> None:
        for budget, left in self._left().items():
            if left <= 0:
                await self.fall_short(budget)
        await self.shared.require_room()

    @asynccontextmanager
    async def admit(
        self, input_tokens: int, price: Price | None, max_output: int | None, safe_cap: int
    ) -> AsyncIterator[Request]:
        if not self.has_requests:
            while self._in_flight:  # or they would be cut off, and their bills unknown
                await asyncio.wait(self._in_flight)
            made = self._journal.usage.requests
            await self._stopper.end("done", reply=f"(Stopped after {made} requests.)")
        async with self._stopper.working("asking the model"):
            while self._in_flight and self.output(input_tokens, price)[0] < safe_cap:
                await asyncio.wait(self._in_flight, return_when=asyncio.FIRST_COMPLETED)
                await self._stopper.step()
            request = await self._fit(input_tokens, price, max_output, safe_cap)
            landed = asyncio.get_running_loop().create_future()
            self._in_flight[landed] = request.most()
            try:
                yield request
            finally:
                del self._in_flight[landed]
                landed.set_result(None)
            used = request.usage
            if request.last and used and self.output(2 * used.input_tokens, price)[0] > 0:
                self.shortfall = None  # the estimate was far too high, so another does fit

    async def _fit(
        self, input_tokens: int, price: Price | None, wanted: int | None, safe_cap: int
    ) -> Request:
        output, tightest = self.output(input_tokens, price)
        if output < min(wanted or MIN_OUTPUT, MIN_OUTPUT):
            await self.fall_short(tightest)
        after, tightest = self.output(2 * input_tokens + USUAL_OUTPUT, price)
        # A goal's first request is never its last: the estimate is rough, and nothing is begun.
        goal = self._feed.brief.payer
        begun = self._journal.usage.tokens or (goal and goal.tokens_used)
        alone = not (self._stopper.checking or self._in_flight)
        last = after < MIN_OUTPUT and bool(begun) and self._has_budget and alone
        self.shortfall = self._shortfall(tightest) if last else None
        cap = None if output >= PLENTY_OF_OUTPUT and not wanted else min(output, wanted or safe_cap)
        return Request(input_tokens, cap, last, price)

    async def fall_short(self, budget: Budget) -> NoReturn:
        if not self._has_budget:
            await self._stopper.end("spend_limit")
        await self._stopper.end("budget", shortfall=self._shortfall(budget))

    def _shortfall(self, budget: Budget) -> Shortfall:
        goal = self._feed.brief.payer
        left = round(self._left()[budget], 9) if goal and goal.lent.get(budget) else None
        return Shortfall(budget=budget, amount=getattr(goal, budget), left=left)


class SharedAllowance:
    """What an attempt may take from the budgets that it shares with other threads."""

    def __init__(self, stopper: Stopper, journal: TurnJournal, settings: Settings) -> None:
        self._stopper, self._journal = stopper, journal
        self._hold_for = timedelta(seconds=min(settings.request_timeout + GRACE, 10**9))
        self.is_marked = False

    def unmeasured(self, kind: Literal["token", "cost"], why: str) -> None:
        for budget in self._journal.budgets:
            if getattr(budget, f"{kind}_budget") is not None:
                raise Permanent(
                    f"The {budget.name()} has a {kind} limit, but {why} To go on, remove that "
                    "limit with threadgoal budget, limit the goals in another way, and resume."
                )

    async def require_room(self) -> None:
        for budget in await self._journal.read_budgets():
            if budget.is_spent():
                await self._meet(budget, Usage())

    async def require_counted(self) -> None:
        """A thread whose own run went uncounted is let through, as its host has resumed it."""
        marks = await self._journal.read_uncounted()
        self.is_marked = self._journal.id in (journal for _, journal in marks)
        for budget in self._journal.budgets:
            if not self.is_marked and (journal := dict(marks).get(budget.prefix)):
                at_fault = await self._journal.thread_of(journal)
                await self._meet(budget, Usage(), budget.why_uncounted(at_fault))

    async def note_uncounted(self, kinds: Sequence[str]) -> None:
        prefixes = [
            budget.prefix
            for budget in self._journal.budgets
            if any(getattr(budget, f"{kind}_budget") for kind in kinds)
        ]
        if prefixes or self.is_marked:
            await self._journal.mark_uncounted(prefixes)

    async def announce(self, request: Request, safe_cap: int, model: str) -> Entry:
        """Reserve for the request as its intent is journaled. This may lower its output cap."""
        wanted, until = request.max_output or safe_cap, time.monotonic() + PATIENCE
        budgets, size = self._journal.budgets, (request.input_tokens, request.price)
        if any(budget.output(*size) < AMPLE_OUTPUT for budget in budgets):
            request.max_output = wanted
        while not (intent := await self._journal.announce(self._reservation(request), model)):
            if not request.price:
                self.unmeasured("cost", NO_PRICE)
            pause = 0.02
            while not await self._fit(request, wanted, safe_cap, time.monotonic() < until):
                async with self._stopper.working("waiting for room in a shared budget"):
                    await asyncio.sleep(pause := min(2 * pause, 0.5))
                    await self._journal.read_budgets()
            await self._stopper.step()
        return intent

    def _reservation(self, request: Request) -> Reservation:
        until = self._stopper.feed.now() + self._hold_for
        return Reservation(request.most(), request.price is not None, until)

    async def _fit(self, request: Request, wanted: int, safe_cap: int, patient: bool) -> bool:
        """Cap the request to what is free. False if it should wait for requests in flight."""
        size, least = (request.input_tokens, request.price), min(wanted, MIN_OUTPUT)
        request.max_output, request.capped_by = wanted, None
        enough = min(wanted, max(safe_cap if patient else DECENT_OUTPUT, least))
        for budget in self._journal.budgets:
            if (alone := budget.output(*size, alone=True)) < least:
                await self._meet(budget, request.estimate(least))
            enough = int(min(enough, alone))
        for budget in self._journal.budgets:
            if (free := budget.output(*size)) < enough:
                if patient:
                    return False
                await self._meet(budget, request.estimate(enough))
            if free < request.max_output:
                request.max_output, request.capped_by = int(free), budget
        return True

    async def fall_short(self, request: Request, budget: SharedBudget) -> NoReturn:
        """Wait until twice the output fits, as the provider refused this cap as too low."""
        request.max_output = 2 * (request.max_output or MIN_OUTPUT)
        await self._meet(budget, request.estimate(request.max_output))

    async def _meet(self, budget: SharedBudget, need: Usage, why: str = "") -> NoReturn:
        is_about_tokens = budget.lacks_tokens(need) or not budget.cost_budget
        limit = SharedLimit(
            thread_id=self._stopper.feed.brief.thread_id,
            prefix=budget.prefix,
            uncounted=bool(why),
            detail=why or budget.why_no_room(need),
            tokens=need.tokens,
            cost=need.cost,
            lacking=budget.lacking(need, in_tokens=is_about_tokens),
            budget="token_budget" if is_about_tokens else "cost_budget",
        )
        await self._stopper.end("budget", shared_limit=limit)
