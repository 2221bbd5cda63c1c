"""The usage ledger as a table."""

from datetime import UTC, datetime, timedelta
from typing import Any

from ...journal.usage import UsageRow
from ...rules.text import dollars, headline
from ..session import Session
from ..terminal import tell, tell_json, warn


async def tell_usage(
    session: Session, prefix: str, since: float | None, by: str, *, markdown: bool, json: bool
) -> None:
    start = datetime.now(UTC) - timedelta(seconds=min(since, 10**9)) if since else None
    groups: Any = by.split(",")  # the ledger refuses a name that it does not know
    rows = await session.goals.usage(prefix, since=start, by=groups)
    if json:
        return tell_json(rows)
    if not rows:
        return warn("No usage is recorded.")
    cells = [(by.upper().replace(",", ", "), "REQUESTS", "TOKENS", "COST")]
    cells += [(_name(row), *_amounts([row])) for row in rows] + [("Total", *_amounts(rows))]
    if markdown:
        cells.insert(1, ("---", "--:", "--:", "--:"))
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for cell in cells:
        padded = [f"{cell[i]:{'<>>>'[i]}{width}}" for i, width in enumerate(widths)]
        escaped = (text.replace("|", "\\|") for text in padded)
        tell(f"| {' | '.join(escaped)} |" if markdown else "  ".join(padded))
    if estimated := sum(row.estimated_tokens for row in rows):
        warn(f"{estimated:,} of these tokens are estimates, as no provider confirmed them.")
    return None


def _name(row: UsageRow) -> str:
    parts = (row.thread_id, row.model, row.day)
    return ", ".join(headline(str(part), 200) or "(unnamed)" for part in parts if part is not None)


def _amounts(rows: list[UsageRow]) -> tuple[str, str, str]:
    requests, tokens = sum(row.requests for row in rows), sum(row.tokens for row in rows)
    return f"{requests:,}", f"{tokens:,}", dollars(sum(row.cost for row in rows))
