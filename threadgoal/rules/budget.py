"""Whether the next model request fits, decided before it is sent."""

import re
from dataclasses import dataclass

from .brief import Brief
from .goal import BUDGETS, Budget
from .usage import Usage

MIN_OUTPUT = 64
USUAL_OUTPUT = 300

# One piece is a syllable or any other byte. Tokenizers do better than this on real text and no
# worse on digits, symbols and CJK, so the count errs high without knowing the model.
_PIECE = re.compile(
    rb" ?[A-Z]?[b-df-hj-np-tv-xz]{0,2}[aeiouy]{1,2}[b-df-hj-np-tv-xz]{0,2}(?:e\b)?| ?[!-~]|.",
    re.DOTALL,
)


def estimate_tokens(text: str) -> int:
    """A count for `text` that errs high."""
    return _PIECE.subn(b"", text.encode(errors="replace"))[1]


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


def room(brief: Brief, total: Usage, spend_limit: int) -> Room:
    """What is left once the turn has used `total`, some of which the brief already counts."""
    unreported = total.since(brief.turn.usage)
    budgets = brief.goal.left() if brief.goal else {}
    left = {name: amount - getattr(unreported, BUDGETS[name]) for name, amount in budgets.items()}
    capped = not (brief.goal and brief.goal.metered)
    if capped:
        left["token_budget"] = spend_limit - brief.span_tokens - unreported.tokens
    return Room(left, capped)
