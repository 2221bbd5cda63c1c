"""The usage of an agent that makes its own model requests, and tells of them afterwards."""

from ..errors import Permanent
from ..turn import Turn


class Meter:
    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self._measured: set[str] = set()

    async def charge(self, tokens: int | None, cost: float | None) -> None:
        """None is unknown, which is not the same as zero."""
        self._measured |= {k for k, v in (("token", tokens), ("cost", cost)) if v is not None}
        if tokens or cost:
            await self.turn.charge(tokens or 0, cost or 0)

    def require_measured(self, how: str) -> None:
        """Halt rather than take a second turn under a budget that nothing counts against."""
        for kind in ("token", "cost"):
            budget = getattr(self.turn.goal, f"{kind}_budget", None)
            if budget is not None and kind not in self._measured:
                raise Permanent(
                    f"The goal has a {kind} budget, but the agent reported no {kind} usage, so "
                    f"the budget cannot be kept. {how} Or remove that budget and limit time or "
                    "turns instead. Then resume."
                )
