"""Shared budgets and their spend, kept beside the entries so that one commit can change both.

A request reserves the most that it can use in the commit that records its intent. The commit that
records its response replaces the reservation with the bill. So each entry is charged exactly once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from itertools import accumulate, takewhile

from ..errors import Refused
from ..protocol import LONGEST_PREFIX, BudgetChange
from ..rules.goal import SharedLimit
from ..rules.usage import Usage
from .database import Database, Rows, Statement, Transaction
from .entry import Entry
from .shared_budget import SharedBudget, first_day, renewal

_READ = """
SELECT budget.prefix, token_budget, cost_budget, per,
    SUM(CASE WHEN held_until <= ? THEN tokens ELSE 0 END),
    SUM(CASE WHEN held_until <= ? THEN cost ELSE 0 END),
    SUM(CASE WHEN held_until > ? THEN most_tokens ELSE 0 END),
    SUM(CASE WHEN held_until > ? THEN most_cost ELSE 0 END)
FROM threadgoal_budgets_v1 AS budget LEFT JOIN threadgoal_spend_v1 AS spend
ON spend.prefix = budget.prefix
    AND (held_until > ? OR day >= CASE per WHEN 'day' THEN ? WHEN 'month' THEN ? ELSE 0 END)
WHERE {which} GROUP BY budget.prefix ORDER BY budget.prefix
"""
_CHARGE = """
INSERT INTO threadgoal_spend_v1 AS spend (prefix, day, tokens, cost) VALUES (?, ?, ?, ?)
ON CONFLICT (journal, seq, prefix, day)
DO UPDATE SET tokens = spend.tokens + excluded.tokens, cost = spend.cost + excluded.cost
"""
_RESERVE = """
INSERT INTO threadgoal_spend_v1
    (prefix, journal, seq, day, tokens, cost, most_tokens, most_cost, held_until)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
"""
_MARK = """
INSERT INTO threadgoal_spend_v1 (prefix, journal, seq, day, tokens, cost) VALUES (?, ?, -1, ?, 0, 0)
"""
_MARKS = (
    "SELECT prefix, journal FROM threadgoal_spend_v1 WHERE seq = -1 AND prefix = ? AND day >= ?"
)
_UNMARK = "DELETE FROM threadgoal_spend_v1 WHERE seq = -1"


@dataclass(frozen=True)
class Reservation:
    """What a request asks of the shared budgets."""

    most: Usage
    priced: bool
    until: datetime
    """By this time the request has ended, whatever became of its worker."""

    def fits(self, budget: SharedBudget) -> bool:
        measured = self.priced or budget.cost_budget is None
        return measured and budget.has_room(self.most.tokens, self.most.cost)


class Ledger:
    """Every shared budget of one journal."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def change(self, change: BudgetChange, now: datetime) -> SharedBudget | None:
        """Returns the budget, or None if it has no limit left and so is removed."""
        if not change.terms():
            raise Refused("invalid", "Give a cost budget, a token budget or a period to set.")
        budget = await self._database.transact(_change(change, now))
        if not budget and change.terms() == {"per": change.per}:
            raise Refused("invalid", "A period needs a limit. Give a cost or a token budget too.")
        return budget

    async def under(self, prefix: str, now: datetime) -> list[SharedBudget]:
        """The budgets whose own prefix starts with this one."""
        return await self._read(("substr(budget.prefix, 1, length(?)) = ?", (prefix, prefix)), now)

    async def over(self, thread_id: str, now: datetime) -> list[SharedBudget]:
        """The budgets that hold for this thread."""
        return await self._read(_covers(thread_id), now)

    async def has_room(self, limit: SharedLimit, now: datetime) -> bool:
        """Whether the request that met this limit would fit now."""
        budgets = await self.over(limit.thread_id, now)
        is_unsized = not (limit.tokens or limit.cost)
        if is_unsized and await self.uncounted(budgets, now):
            return False
        return all(budget.has_room(limit.tokens, limit.cost) for budget in budgets)

    async def uncounted(self, budgets: list[SharedBudget], now: datetime) -> list[tuple[str, str]]:
        """The prefix and the journal of each run that these budgets' period could not count."""
        marks: list[tuple[str, str]] = []
        for budget in budgets:
            since = first_day(budget.per, now).toordinal() if budget.per else 0
            marks += await self._database.execute(_MARKS, (budget.prefix, since))
        return marks

    async def mark_uncounted(self, journal: str, prefixes: list[str], now: datetime) -> None:
        """Name the budgets that could not count this journal's latest run."""
        await self._database.execute(f"{_UNMARK} AND journal = ?", (journal,))
        for prefix in prefixes:
            await self._database.execute(
                _MARK, (prefix, journal, first_day("day", now).toordinal())
            )

    async def abandon(self, journal: str) -> None:
        """Count this journal's reservations as spent, as no bill will come."""
        sql = "UPDATE threadgoal_spend_v1 SET held_until = 0 WHERE journal = ?"
        await self._database.execute(sql, (journal,))
        await self._database.execute(f"{_UNMARK} AND journal = ?", (journal,))

    async def _read(self, which: Statement, now: datetime) -> list[SharedBudget]:
        return _budgets(await self._database.execute(*_query(which, now)), now)


class Account:
    """The steps of a transaction that concern one thread's shared budgets. `lock` comes first."""

    def __init__(self, journal: str, thread_id: str, now: datetime) -> None:
        self._journal, self._covers, self._now = journal, _covers(thread_id), now
        self._day = first_day("day", now).toordinal()
        self._prefixes: list[str] = []

    def lock(self) -> Transaction[None]:
        """Every worker takes nested budgets in the same order, so none can deadlock."""
        which, values = self._covers
        sql = f"SELECT prefix FROM threadgoal_budgets_v1 AS budget WHERE {which} ORDER BY prefix"
        self._prefixes = [prefix for (prefix,) in (yield f"{sql} FOR UPDATE", values)]

    def charge(self, entries: Sequence[Entry]) -> Transaction[None]:
        """Charge each response, and release the reservation of its request."""
        for entry in (entry for entry in entries if entry.kind == "response"):
            if entry.ref and self._prefixes:
                release = "DELETE FROM threadgoal_spend_v1 WHERE journal = ? AND seq = ?"
                yield release, (self._journal, int(entry.ref))
            for prefix in self._prefixes:
                yield _CHARGE, (prefix, self._day, *_amounts(entry.usage or Usage()))

    def read(self) -> Transaction[list[SharedBudget]]:
        if not self._prefixes:
            return []
        return _budgets((yield _query(self._covers, self._now)), self._now)

    def reserve(self, seq: int, reservation: Reservation) -> Transaction[None]:
        amounts = _amounts(reservation.most) * 2
        until = reservation.until.timestamp()
        for prefix in self._prefixes:
            yield _RESERVE, (prefix, self._journal, seq, self._day, *amounts, until)


def _change(change: BudgetChange, now: datetime) -> Transaction[SharedBudget | None]:
    terms, prefix = change.terms(), change.prefix
    yield (
        f"INSERT INTO threadgoal_budgets_v1 (prefix, {', '.join(terms)}) "
        f"VALUES (?{', ?' * len(terms)}) ON CONFLICT (prefix) "
        f"DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in terms)}",
        (prefix, *terms.values()),
    )
    yield f"{_UNMARK} AND prefix = ?", (prefix,)
    (budget,) = _budgets((yield _query(("budget.prefix = ?", (prefix,)), now)), now)
    if budget.token_budget or budget.cost_budget:
        return budget
    yield "DELETE FROM threadgoal_budgets_v1 WHERE prefix = ?", (prefix,)
    yield "DELETE FROM threadgoal_spend_v1 WHERE prefix = ?", (prefix,)
    return None


@lru_cache(4096)
def _covers(thread_id: str) -> Statement:
    """Names each prefix of the id, so that the index finds them and no character is a wildcard."""
    prefixes = tuple(accumulate(takewhile(str.isprintable, thread_id[:LONGEST_PREFIX]), initial=""))
    return f"budget.prefix IN ({', '.join('?' * len(prefixes))})", prefixes


def _query(which: Statement, now: datetime) -> Statement:
    condition, values = which
    starts = (first_day("day", now).toordinal(), first_day("month", now).toordinal())
    return _READ.format(which=condition), (*[now.timestamp()] * 5, *starts, *values)


def _budgets(rows: Rows, now: datetime) -> list[SharedBudget]:
    return [
        SharedBudget(
            prefix=prefix,
            token_budget=token_budget,
            cost_budget=cost_budget,
            per=per,
            tokens_used=int(tokens),
            cost_used=round(cost, 9),
            tokens_reserved=int(held_tokens),
            cost_reserved=round(held_cost, 9),
            renews_at=per and renewal(per, now),
        )
        for prefix, token_budget, cost_budget, per, tokens, cost, held_tokens, held_cost in rows
    ]


def _amounts(usage: Usage) -> tuple[float, float]:
    return float(usage.tokens), float(usage.cost)
