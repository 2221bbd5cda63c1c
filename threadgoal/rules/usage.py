"""What was spent."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Count = Annotated[int, Field(ge=0)]
Amount = Annotated[float, Field(ge=0)]


class Usage(BaseModel):
    """`tokens` is input (cached included) plus output. `cost` is in US dollars."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    tokens: Count = 0
    input_tokens: Count = 0
    output_tokens: Count = 0
    cached_tokens: Count = 0
    estimated_tokens: Count = 0
    """The part of `tokens` that no provider confirmed."""
    requests: Count = 0
    """Model requests that were answered."""
    cost: Amount = 0
    estimated_cost: Amount = 0
    """The part of `cost` that rests on a guess at the tokens, or at a price."""
    seconds: Amount = 0

    @classmethod
    def of(cls, input_tokens: int, output_tokens: int, cost: float) -> Usage:
        tokens = input_tokens + output_tokens
        return cls(tokens=tokens, input_tokens=input_tokens, output_tokens=output_tokens, cost=cost)

    def as_estimate(self) -> Usage:
        guessed = {"estimated_tokens": self.tokens, "estimated_cost": self.cost}
        return self.model_copy(update=guessed)

    def __add__(self, other: Usage) -> Usage:
        return Usage(**{k: round(v + vars(other)[k], 9) for k, v in vars(self).items()})

    def since(self, earlier: Usage) -> Usage:
        """What this running total adds to an earlier one. An old or repeated total adds nothing."""
        return Usage(**{k: max(0, round(v - vars(earlier)[k], 9)) for k, v in vars(self).items()})
