"""Whether the next model request fits, decided before it is sent."""

import string
from dataclasses import dataclass

from .brief import Brief
from .goal import Budget
from .usage import Usage

MIN_OUTPUT = 64
USUAL_OUTPUT = 300

_SHAPE = bytes(
    ord("a") if chr(byte) in string.ascii_lowercase else byte if byte == 32 else ord("#")
    for byte in range(256)
)


def estimate_tokens(text: str) -> int:
    """A count for `text` that errs high without knowing the model.

    Tokenizers compress lower-case words well. Any other byte may cost a whole token.
    """
    shape = b"#" + text.encode(errors="replace").translate(_SHAPE)
    words = shape.count(b" a") + shape.count(b"#a")
    spaces = shape.count(b" ") - shape.count(b" a")
    return shape.count(b"#") + spaces + words + (shape.count(b"a") - words) // 6


@dataclass(frozen=True)
class Price:
    """US dollars for a million tokens."""

    input: float
    output: float

    def of(self, input_tokens: int, output_tokens: int) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1e6


@dataclass(frozen=True)
class Room:
    """What is left for a turn. `capped` means that tokens are held by the worker's spend limit."""

    left: dict[Budget, float]
    capped: bool

    def output(self, input_tokens: int, price: Price | None) -> tuple[int, Budget]:
        """The output that fits after this input, and the budget that allows no more."""
        fits: dict[Budget, float] = {
            "token_budget": self.left.get("token_budget", 10**15) - input_tokens
        }
        if "cost_budget" in self.left and price:
            dollars = self.left["cost_budget"] - price.of(input_tokens, 0)
            fits["cost_budget"] = dollars * 1e6 / max(price.output, 1e-6)
        budget = min(fits, key=fits.__getitem__)
        return int(fits[budget]), budget

    def input(self, price: Price | None) -> int:
        """The largest input that leaves room for an answer."""
        fits = [self.left.get("token_budget", 10**15) - USUAL_OUTPUT]
        if "cost_budget" in self.left and price:
            dollars = self.left["cost_budget"] - price.of(0, USUAL_OUTPUT)
            fits.append(dollars * 1e6 / max(price.input, 1e-6))
        return int(min(fits))


def room(brief: Brief, total: Usage, seconds: float, spend_limit: int) -> Room:
    """What is left once the turn has used this much, some of which the brief already counts."""
    counted = brief.turn.usage
    unreported: dict[Budget, float] = {
        "token_budget": max(total.tokens - counted.tokens, 0),
        "cost_budget": max(total.cost - counted.cost, 0),
        "time_budget_seconds": max(seconds - counted.seconds, 0),
    }
    budgets = brief.goal.left() if brief.goal else {}
    capped = not (brief.goal and brief.goal.metered)
    if capped:
        budgets["token_budget"] = spend_limit - brief.span_tokens
    return Room({name: amount - unreported[name] for name, amount in budgets.items()}, capped)
