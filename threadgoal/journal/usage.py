"""What every model request was charged, kept for billing. It holds no content, so it is not erased.

Each charge is added to two rows, in the commit that records its response: one for its exact time,
and one for its day. A question is answered from the days, and only its ends from the exact rows.
"""

from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import Literal, get_args

from ..errors import Refused
from ..rules.reported import Reported
from ..rules.usage import Usage
from .database import Database, Rows, Transaction
from .entry import Entry

Group = Literal["thread", "model", "day"]

_AMOUNTS = [name for name in Usage.model_fields if name != "seconds"]
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_DAY = timedelta(days=1) // _MICROSECOND
_GROUPS = {
    "thread": ("thread_id", "thread_id"),
    "model": ("model", "model"),
    "day": ("day", f"at / {_DAY}"),
}
_ROW = f"(?, ?, ?, ?{', ?' * len(_AMOUNTS)})"
_INSERT = f"""
INSERT INTO threadgoal_usage_v1 AS old (daily, at, thread_id, model, {", ".join(_AMOUNTS)})
VALUES {_ROW}
"""
_OR_ADD = f"""
ON CONFLICT (daily, at, thread_id, model)
DO UPDATE SET {", ".join(f"{name} = old.{name} + excluded.{name}" for name in _AMOUNTS)}
"""
_SPAN = """
SELECT * FROM threadgoal_usage_v1
WHERE daily = ? AND at >= ? AND at < ? AND substr(thread_id, 1, ?) = ?
"""


class UsageRow(Usage):
    """What was used by one group of requests. A field that is not grouped by is null."""

    thread_id: str | None = None
    model: str | None = None
    """Empty if the agent did not name its model."""
    day: date | None = None
    """In UTC."""


def charge(thread_id: str, entries: Sequence[Entry]) -> Transaction[None]:
    """Add the responses among these entries."""
    for entry in entries:
        if entry.kind == "response" and entry.usage and entry.usage != Usage():
            exact, daily = _rows(thread_id, entry.name, entry.at, entry.usage)
            yield f"{_INSERT}, {_ROW} {_OR_ADD}", (*exact, *daily)


def _charge_once(thread_id: str, at: datetime, usage: Usage) -> Transaction[None]:
    """A repeat finds the row of its exact time taken, which undoes the transaction."""
    exact, daily = _rows(thread_id, "", at, usage)
    yield _INSERT, exact
    yield f"{_INSERT} {_OR_ADD}", daily


def _rows(thread_id: str, model: str, moment: datetime, usage: Usage) -> Rows:
    at = _microseconds(moment)
    rest = (thread_id, model, *(getattr(usage, name) for name in _AMOUNTS))
    return [(False, at, *rest), (True, at - at % _DAY, *rest)]


class UsageLedger:
    """The usage of all threads that have written to one journal."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, thread_id: str, reports: Reported) -> None:
        """Add what an app reported. Adding it again changes nothing."""
        for at, usage in reports.waiting.items():
            await self._database.transact(_charge_once(thread_id, at, usage))

    async def read(
        self, prefix: str, since: date | None, until: date | None, by: Group | Sequence[Group]
    ) -> list[UsageRow]:
        if not isinstance(prefix, str):
            raise Refused("invalid", f"The prefix must be text, not {prefix!r}.")
        names = [by] if isinstance(by, str) else by
        if unknown := [name for name in names if name not in get_args(Group)]:
            raise Refused("invalid", f"Usage goes by thread, model or day, not {unknown[0]!r}.")
        groups = dict(_GROUPS[name] for name in names)
        spans = _spans(
            -(2**62) if since is None else _microseconds(since),
            2**62 if until is None else _microseconds(until),
        )
        columns = [*groups.values(), *(f"SUM({name})" for name in _AMOUNTS)]
        sql = (
            f"SELECT {', '.join(columns)} FROM ({' UNION ALL '.join([_SPAN] * len(spans))}) AS used"
        )
        if keys := ", ".join(groups.values()):
            sql += f" GROUP BY {keys}"
        values = [value for span in spans for value in (*span, len(prefix), prefix)]
        rows = sorted(await self._database.execute(sql, values))
        return [_row(dict(zip([*groups, *_AMOUNTS], row, strict=True))) for row in rows]


def _spans(start: int, end: int) -> list[tuple[bool, int, int]]:
    """The whole days between two times, and what is left before and after them."""
    if start > end:
        raise Refused("invalid", "since is later than until.")
    first, last = start + -start % _DAY, end - end % _DAY
    if first >= last:
        return [(False, start, end)]
    return [(False, start, first), (True, first, last), (False, last, end)]


def _microseconds(moment: date) -> int:
    """A date is its midnight in UTC."""
    if not isinstance(moment, date):
        raise Refused("invalid", f"since and until are dates or datetimes, not {moment!r}.")
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time(), UTC)
    if not moment.tzinfo:
        raise Refused("invalid", f"{moment} has no time zone. Give it one, or pass a date.")
    return (moment - _EPOCH) // _MICROSECOND


def _row(fields: dict[str, object]) -> UsageRow:
    for name, value in fields.items():
        if name == "day" and isinstance(value, int):
            fields[name] = _EPOCH.date() + timedelta(days=value)
        elif isinstance(value, float):
            fields[name] = round(value, 9)
    return UsageRow.model_validate({name: v for name, v in fields.items() if v is not None})
