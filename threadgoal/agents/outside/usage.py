"""The usage of an agent that makes its own model requests, and tells of them afterwards."""

from typing import Literal

from ...turn.turn import Turn


class ReportedUsage:
    """Charges an agent's reports, and knows which kinds of usage it has never reported."""

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self._unreported: list[Literal["token", "cost"]] = ["token", "cost"]

    async def charge(self, tokens: int | None, cost: float | None) -> None:
        """None is unknown, which is not the same as zero."""
        given = {"token": tokens, "cost": cost}
        self._unreported = [kind for kind in self._unreported if given[kind] is None]
        if tokens or cost:
            await self.turn.charge(tokens or 0, cost or 0, final=True)

    def require_measured(self, how: str) -> None:
        """Halt rather than take a second turn under a budget that nothing counts against."""
        for kind in self._unreported:
            self.turn.unmeasured(kind, f"the agent reported no {kind} usage. {how}")
