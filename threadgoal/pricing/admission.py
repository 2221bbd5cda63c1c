"""Fitting a request to the budget at the most that it can cost, and charging it afterwards."""

from bisect import bisect_left
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Literal, NoReturn, Protocol

from ..rules.budget import Price
from ..rules.usage import Usage
from ..settings import Settings
from . import terms
from .prompt import Prompt
from .reply import Reply
from .request import ANY_OUTPUT, FASTEST_OUTPUT, LEAST_RETRY_CAP, SAFE_OUTPUT_CAP, Request
from .tariff import Tariff


class Payer(Protocol):
    """The part of `Turn` that holds requests to the budget."""

    settings: Settings
    journal_id: str

    def request(
        self,
        input_tokens: int,
        *,
        model: str,
        price: Price | None,
        max_output: int | None,
        safe_cap: int,
        least_cap: int,
    ) -> AbstractAsyncContextManager[Request]: ...

    def room(self, input_tokens: int, price: Price | None) -> int: ...

    def unmeasured(self, kind: Literal["token", "cost"], why: str) -> None: ...

    async def fall_short(self, request: Request) -> NoReturn: ...


@dataclass(frozen=True)
class Quote:
    """The most that a request can use, over all the runs of a model that it may cause."""

    input_tokens: int
    shares: int
    """How many times its output cap can be billed, as output or as a later run's input."""
    price: Price | None
    """The average over those tokens. None if any of the models has no price."""


def quote(prompt: Prompt, tokens: int, uses: int = 0) -> Quote:
    passes = prompt.passes(tokens, uses)
    read = sum(each.reads for each in passes)
    shares = sum(each.rereads + each.writes for each in passes)
    reading = writing = fee = 0.0
    for each in passes:
        if not (price := terms.most(each.tariff, each.reads, each.searches)):
            return Quote(read, shares, None)
        reading += price.input * each.reads
        writing += price.input * each.rereads + price.output * each.writes
        fee += price.fee
    return Quote(read, shares, Price(reading / max(read, 1), writing / shares, fee))


@dataclass
class Admitted:
    """A request that fits, with the limits that make it fit."""

    request: Request
    asked: Tariff
    tokens: int
    cap: int | None
    uses: int

    def limit(self, prompt: Prompt) -> None:
        if self.cap:
            prompt.cap(self.cap)
        prompt.ration(self.uses)

    def charge(self, reply: Reply) -> bool:
        """Tell the request what it used. Return whether those are the provider's own figures."""
        request, prompt, counted = self.request, reply.prompt, reply.bill()
        if counted and reply.final:
            request.usage = counted + Usage(requests=1)
            self._learn(reply)
            return True
        if reply.is_refusal():
            request.rejected()  # the same error before the stream opens is free too
        elif reply.whole and not reply.error:
            self._learn(reply)
            request.price = quote(prompt, self.tokens, self.uses).price or request.price
            request.usage = request.uncounted(reply.arrived()) + Usage(requests=1)
        else:
            request.usage = self._most(reply, counted)
        return False

    def _learn(self, reply: Reply) -> None:
        """The adapter admits a request by a sketch, whose terms may differ from those sent."""
        given, markup = reply.prompt.given(reply.answer), reply.markup()
        for asked in {self.asked, reply.prompt.tariff}:
            terms.learn(asked, given, markup)

    def _most(self, reply: Reply, counted: Usage | None) -> Usage:
        """A stream shows each use of a tool as it begins, and some begin by counting the input."""
        prompt, seen = reply.prompt, len({call_id for _, call_id in reply.calls})
        read = counted.input_tokens if counted else self.tokens
        most = quote(prompt, read, min(seen, self.uses) if reply.streamed else self.uses)
        cap = prompt.max_output
        written = most.shares * (ANY_OUTPUT if cap is None else cap)
        if reply.stopped:  # after any other end, the model may have written on
            in_time = int(FASTEST_OUTPUT * self.request.seconds) * prompt.answers
            written = min(written, reply.arrived() + in_time)
        cost = most.price.of(most.input_tokens, written) if most.price else 0
        if counted and (first := terms.most(prompt.tariff, read)):
            written = max(written, counted.output_tokens)
            cost -= max(first.of(read, counted.output_tokens) - counted.cost, 0)
            cost = max(cost, counted.cost)
        return Usage.of(most.input_tokens, written, max(cost, 0)).as_estimate()


@asynccontextmanager
async def admit(
    payer: Payer, prompt: Prompt, tokens: int, safe_cap: int, least_cap: int = 0
) -> AsyncIterator[Admitted]:
    """Wrap the sending of a request that holds `tokens`. If it does not fit, the turn ends here."""
    for name in prompt.uncounted:
        why = f"the request turns on the tool {name}, whose cost cannot be counted."
        payer.unmeasured("cost", f"{why} A request without that tool can be.")
    uses = _affordable_uses(payer, prompt, tokens)
    most, own = quote(prompt, tokens, uses), prompt.max_output
    if own is None and most.shares > prompt.answers:
        own = safe_cap  # each further run multiplies what an answer with no cap could cost
    wanted = None if own is None else max(own, 1) * most.shares
    least = max(prompt.least_output, least_cap, LEAST_RETRY_CAP) * most.shares
    async with payer.request(
        most.input_tokens,
        model=prompt.tariff.model,
        price=most.price,
        max_output=wanted,
        safe_cap=safe_cap * most.shares,
        least_cap=least,
    ) as request:
        cap = request.max_output and request.max_output // most.shares
        if cap is not None and request.max_output != wanted and cap < prompt.least_output:
            request.rejected()
            await payer.fall_short(request)
        yield Admitted(request, prompt.tariff, tokens, cap, uses)


def _affordable_uses(payer: Payer, prompt: Prompt, tokens: int) -> int:
    """The most uses of hosted tools that take half of the budget, with answers of a fair length."""
    answer, choices = min(prompt.max_output or SAFE_OUTPUT_CAP, SAFE_OUTPUT_CAP), prompt.uses

    def is_too_many(uses: int) -> bool:
        most = quote(prompt, tokens, uses)
        price = most.price and replace(most.price, fee=2 * most.price.fee)
        return payer.room(2 * most.input_tokens, price) < 2 * most.shares * answer

    return choices[bisect_left(choices[1:], True, key=is_too_many)]
