"""What a worker decides and no signal can."""

import math
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, field_validator

from .rules.budget import Price
from .rules.goal import SPEND_LIMIT
from .rules.scores import Direction

Seconds = Annotated[float, Field(gt=0)]


class Settings(BaseModel):
    """A worker's limits."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    spend_limit: int = Field(SPEND_LIMIT, gt=0)
    """Tokens that a thread with no token or cost budget may use until the host next acts."""
    max_requests: int = Field(50, gt=0)
    """Model requests in one turn. The turn then ends and meets the gate."""
    turn_timeout: Seconds = 2 * 3600
    request_timeout: Seconds = 600
    tool_timeout: Seconds = 600
    check_timeout: Seconds = 600
    retry_for: Seconds = 3600
    """How long transient errors are retried before the goal halts."""
    context_window: int | None = Field(None, ge=1000)
    """The model's window in tokens, where Pydantic AI does not know it or the server's is less."""
    fresh_context: bool = False
    """Begin each turn with an empty conversation."""
    review: bool = False
    """Have the judge read a goal's change to its workspace before the goal completes."""
    optimize: Direction | None = None
    """Keep a turn's change only if it improves the check's score in this direction."""
    target: float | None = Field(None, allow_inf_nan=False)
    """The score at which such a goal is complete."""
    host_tools: bool = False
    """Also offer the model goal_pause, goal_resume and goal_clear."""
    sub_goals: bool | tuple[str, ...] = False
    """Offer the model goal_spawn, for goals of its own kind or else of the kinds named."""
    erase_after: float | None = Field(None, gt=0, le=10**10)
    """How long a finished thread may be idle before it is erased. By default, for ever."""
    prices: dict[str, Price] = {}
    """By name, the prices of models that have none listed."""

    @field_validator("prices")
    @classmethod
    def _are_amounts(cls, prices: dict[str, Price]) -> dict[str, Price]:
        for model, price in prices.items():
            if not all(0 <= amount < math.inf for amount in vars(price).values()):
                raise ValueError(f"the price of {model} must be zero or more")
        return prices
