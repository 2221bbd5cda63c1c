"""Usage that an app reports. No turn journals it, so the thread has a worker record it."""

from datetime import datetime, timedelta

from pydantic import BaseModel

from .usage import Usage

AT_ONCE = 50


class Reported(BaseModel):
    """The reports of one thread that are not in the usage ledger yet."""

    waiting: dict[datetime, Usage] = {}
    """By time. No two have the same, so the ledger can tell a repeat from a new one."""
    latest: datetime | None = None

    def add(self, usage: Usage, now: datetime) -> None:
        """If many wait for a worker, they are added up, so that the state stays small."""
        if self.latest and len(self.waiting) >= 2 * AT_ONCE:
            self.waiting[self.latest] += usage
        elif usage.tokens or usage.cost:
            self.latest = max(now, self.latest + timedelta(microseconds=1)) if self.latest else now
            self.waiting[self.latest] = usage

    def oldest(self) -> Reported:
        return Reported(waiting=dict([*self.waiting.items()][:AT_ONCE]))

    def forget(self, recorded: Reported) -> None:
        for at in recorded.waiting:
            del self.waiting[at]
