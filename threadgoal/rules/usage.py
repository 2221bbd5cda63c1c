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
    seconds: Amount = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{k: round(v + vars(other)[k], 9) for k, v in vars(self).items()})

    def since(self, earlier: "Usage") -> "Usage":
        """What this running total adds to an earlier one. An old or repeated total adds nothing."""
        return Usage(**{k: max(0, round(v - vars(earlier)[k], 9)) for k, v in vars(self).items()})
