"""A model request that fits the budget, and the caps on its output."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from ..journal import SharedBudget
from ..rules.budget import Price
from ..rules.usage import Usage

MIN_OUTPUT = 64
USUAL_OUTPUT = 300
ANY_OUTPUT = 200_000
"""More than any model writes at once."""
SAFE_OUTPUT_CAP = 8192
"""An output cap that nearly every provider accepts."""
LONG_WINDOW, LONG_OUTPUT_CAP = 200_000, 32_000
"""Models with a long window write, and think, at length."""
LEAST_RETRY_CAP = 2048
FASTEST_OUTPUT = 3000
"""The tokens that the fastest of all models writes in a second."""


def retry_cap(usual: int, room: int, cut_offs: int, least: int) -> int:
    """The cap on a request that follows some that were cut off, when `room` tokens can be paid for.

    Each is charged its whole cap, so the first retry stakes a sixteenth of the budget, and each
    further one half as much. An outage then leaves most of the budget for when it has passed.
    """
    return min(usual, max(room >> (3 + cut_offs), LEAST_RETRY_CAP, least))


def safe_cap(window: int | None) -> int:
    """The cap on an answer that the agent left uncapped, once the budget needs one."""
    if not window:
        return SAFE_OUTPUT_CAP
    return LONG_OUTPUT_CAP if window >= LONG_WINDOW else min(SAFE_OUTPUT_CAP, window // 4)


@dataclass
class Request:
    """A model request that fits. If it is cut off, it is charged the most that it could cost."""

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
    capped_by: SharedBudget | None = None
    """The shared budget that lowered `max_output`, if one did."""
    alive: Callable[[], None] = field(default=lambda: None, repr=False)
    """Call this whenever a part of the answer arrives. The time limit is on silence."""
    is_retry: bool = False
    """An earlier request was cut off, so `max_output` may be lower than the budget allows."""
    sent_at: float = field(default_factory=time.monotonic, repr=False)

    @property
    def seconds(self) -> float:
        """How long it has lasted."""
        return time.monotonic() - self.sent_at

    def used(
        self,
        input_tokens: int,
        output_tokens: int,
        *,
        cached_tokens: int = 0,
        cost: float | None = None,
        estimated: bool = False,
    ) -> Usage:
        """`input_tokens` includes the cached ones."""
        if cost is None:
            cost = self.price.of(input_tokens, output_tokens) if self.price else 0
        usage = Usage.of(input_tokens, output_tokens, cost)
        usage += Usage(cached_tokens=cached_tokens, requests=1)
        self.usage = usage.as_estimate() if estimated else usage
        return self.usage

    def rejected(self) -> None:
        """The provider turned it away, so it is free."""
        self.usage = Usage()

    def most(self) -> Usage:
        """What it uses if the model writes all that it may."""
        return self.estimate(self.max_output or ANY_OUTPUT)

    def uncounted(self, shown: int = USUAL_OUTPUT) -> Usage:
        """For a whole answer that has no usage. A model with a price may have thought unseen."""
        return self.most() if self.price else self.estimate(shown)

    def estimate(self, output: int = USUAL_OUTPUT) -> Usage:
        output = min(self.max_output or output, output)
        cost = self.price.of(self.input_tokens, output) if self.price else 0
        return Usage.of(self.input_tokens, output, cost).as_estimate()
