"""Which thread or list a command means, when it is given a part of a name or no name."""

from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING

from ..client.folder import namespace_id
from ..client.order import rows_of
from ..display.row import Row
from ..errors import NoThread, Refused
from ..local.home import home, write_private
from ..rules.text import digest, listed
from .names import folder_thread
from .terminal import warn

if TYPE_CHECKING:
    from .session import Session


async def _note(session: Session) -> Path:
    """The file that names the last list that was run in this folder."""
    whose = f"{await namespace_id(session.client)} {Path.cwd().resolve()}"
    return home() / "lists" / digest(whose)


async def remember_list(session: Session, prefix: str) -> None:
    write_private(await _note(session), prefix)


async def folder_list(session: Session) -> str | None:
    """The prefix of this folder's list, unless the folder's own thread has been active since."""
    if not (note := await _note(session)).exists():
        return None
    with suppress(NoThread):
        own = await session.goals.thread(folder_thread()).listing()
        if own.updated_at and own.updated_at.timestamp() > note.stat().st_mtime:
            return None
    prefix = note.read_text("utf-8")
    return prefix if await list_rows(session, prefix) else None


async def prefix_meant(session: Session, thread_id: str | None, prefix: str | None) -> str | None:
    """The prefix, for a command that takes one thread or many. None means one thread."""
    if prefix is not None and thread_id is not None:
        raise Refused("invalid", "Give a thread or --prefix, not both.")
    return await folder_list(session) if prefix is None and thread_id is None else prefix


async def list_rows(session: Session, prefix: str) -> list[Row]:
    """The goals under a prefix, with those of its list first, in that list's order."""
    name = prefix.strip().removesuffix("/")
    names = await session.goal_list(f"{name}/").thread_ids() if name else []
    names += sorted([row.thread_id async for row in session.goals.threads(prefix=prefix)])
    rows = await rows_of(session.client, list(dict.fromkeys(names)))
    return [row for row in rows.values() if row and row.phase]


async def thread_meant(session: Session, part: str | None) -> str | None:
    """The whole id. If no thread matches, the part is left as it is."""
    if part is not None and await session.goals.thread(part).exists():
        return part
    prefix, wanted = await folder_list(session), (part or "").strip().casefold()
    names = [row.thread_id for row in await list_rows(session, prefix)] if prefix else []
    # Every name in a list begins alike, so only the rest tells them apart.
    found = [name for name in names if wanted in name.removeprefix(prefix or "").casefold()]
    if part and not found:
        names = [row.thread_id async for row in session.goals.threads()]
        found = sorted(name for name in names if wanted in name.casefold())
        for name in () if found else get_close_matches(wanted, names, 1, 0.8):
            warn(f"No thread fits {part!r}. Did you mean {name}?")
    if found[1:]:
        cause = f"{part!r} fits several threads" if part else "This folder has a list"
        raise Refused("invalid", listed(f"{cause}. Give a part of one of these names:", found))
    for name in found:
        warn(f"Thread {name}")
        return name
    return part
