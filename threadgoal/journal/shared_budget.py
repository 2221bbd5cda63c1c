"""A budget that many threads share, and what fits in it."""

import math
from datetime import UTC, date, datetime, time, timedelta

from pydantic import BaseModel

from ..protocol import Period
from ..rules.budget import Price
from ..rules.text import dollars
from ..rules.usage import Usage

_ROUNDING = 1e-9


class SharedBudget(BaseModel):
    """A limit on all threads whose id starts with `prefix`, with their spend in this period."""

    prefix: str
    token_budget: int | None = None
    cost_budget: float | None = None
    per: Period | None = None
    """Null if the limits are for all time."""
    tokens_used: int = 0
    cost_used: float = 0
    tokens_reserved: int = 0
    cost_reserved: float = 0
    """Both are the most that the requests now in flight may add."""
    renews_at: datetime | None = None

    def _left(self, alone: bool) -> tuple[float, float]:
        """Tokens and dollars. With `alone`, as if no request were in flight."""
        tokens = (self.token_budget or math.inf) - self.tokens_used
        dollars = (self.cost_budget or math.inf) - self.cost_used
        if not alone:
            tokens, dollars = tokens - self.tokens_reserved, dollars - self.cost_reserved
        return tokens, round(dollars, 9)

    def is_spent(self) -> bool:
        return min(self._left(alone=True)) <= 0

    def has_room(self, tokens: int, cost: float) -> bool:
        """Whether this much fits beside the requests in flight."""
        free_tokens, free_dollars = free = self._left(alone=False)
        return min(free) > 0 and tokens <= free_tokens and cost <= free_dollars + _ROUNDING

    def output(self, input_tokens: int, price: Price | None, *, alone: bool = False) -> float:
        """The output tokens that fit after this input."""
        (tokens, dollars), price = self._left(alone), price or Price(0, 0)
        dollars -= price.of(input_tokens, 0)
        return min(tokens - input_tokens, dollars * 1e6 / max(price.output, 1e-6))

    def name(self) -> str:
        return f"shared budget for {repr(self.prefix) if self.prefix else 'all threads'}"

    def spend(self) -> str:
        """What is used of each limit, in words."""
        amounts = []
        if self.cost_budget:
            amounts.append(f"{dollars(self.cost_used)} of {dollars(self.cost_budget)}")
        if self.token_budget:
            amounts.append(f"{self.tokens_used:,} of {self.token_budget:,} tokens")
        when = {"day": "today", "month": "this month", None: "in total"}[self.per]
        renewal = f" It renews on {self.renews_at:%Y-%m-%d} at 00:00 UTC." if self.renews_at else ""
        return f"{' and '.join(amounts)} used {when}.{renewal}"

    def lacks_tokens(self, need: Usage) -> bool:
        return self._left(alone=False)[0] < max(need.tokens, 1)

    def lacking(self, need: Usage, *, in_tokens: bool) -> float:
        """How much higher the limit on tokens, or on dollars, must be for this much to fit."""
        tokens, dollars = self._left(alone=True)
        return max(need.tokens - tokens if in_tokens else need.cost - dollars, 0)

    def why_uncounted(self, thread_id: str | None) -> str:
        whose = f"thread {thread_id}" if thread_id else "another thread"
        return (
            f"The {self.name()} cannot tell what is left, as a run of {whose} reported no "
            "usage. Read why it halted, and then resume that goal."
        )

    def why_no_room(self, need: Usage) -> str:
        tokens, dollars = self._left(alone=True)
        if self.is_spent():
            cause = "is spent"
        elif need.tokens <= tokens and need.cost <= dollars:
            cause = "is reserved by other requests in flight"
        else:
            cause = "has too little left for another request"
        return f"The {self.name()} {cause}: {self.spend()}"


def first_day(per: Period, now: datetime) -> date:
    """The day, in UTC, on which the current period began."""
    today = now.astimezone(UTC).date()
    return today if per == "day" else today.replace(day=1)


def renewal(per: Period, now: datetime) -> datetime:
    """When the next period begins."""
    start = datetime.combine(first_day(per, now), time(), UTC)
    return start + timedelta(days=1) if per == "day" else (start + timedelta(31)).replace(day=1)
