"""What the commands take into account of a goal's sub-goals."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

lazy from ..client.folder import namespace_id
lazy from ..display.row import Row
lazy from ..rules.text import listed
lazy from ..workspace.history import History
lazy from .names import thread_flag

if TYPE_CHECKING:
    from .session import Session


def paying(rows: Sequence[Row]) -> list[Row]:
    """Those whose spend is not part of another's among them."""
    billed = {f"{row.thread_id}/{name}" for row in rows for name in row.sub_goals}

    def is_billed(thread_id: str) -> bool:
        return bool(thread_id) and (thread_id in billed or is_billed(thread_id.rpartition("/")[0]))

    return [row for row in rows if not is_billed(row.thread_id)]


async def changes_below(session: Session, row: Row) -> str:
    """In words, which sub-goals have changed files, if any. Each has snapshots of its own."""
    if not row.sub_goals:
        return ""
    prefix, commands = f"{row.thread_id}/", []
    below = await session.goals.journal.owners.under(await namespace_id(session.client), prefix)
    for name in sorted(below):
        is_its = name.removeprefix(prefix).partition("/")[0] in row.sub_goals
        history = History.stored(await session.folder(name)) if is_its else None
        if history and not history.changes().untouched:
            commands.append(f"threadgoal diff{thread_flag(name, named=True)}")
    lead = "Sub-goals changed files too. Each has its own diff and undo, which this leaves out:"
    return listed(lead, commands) if commands else ""
