"""Whether an order of goals is possible. It reads their rows, and so needs no worker."""

import asyncio
from collections.abc import Sequence

from temporalio.client import Client

from .. import protocol
from ..display.row import Row
from ..errors import NoThread, Refused
from .rpc import ThreadRpc, is_open, read_memo


async def find_cycle(client: Client, thread_id: str, after: Sequence[str]) -> str | None:
    return await _cycle(client, thread_id, await rows_of(client, after))


async def require_possible(rpc: ThreadRpc, after: Sequence[str]) -> None:
    """Refuse to wait for a thread that does not exist, or that itself waits for this one."""
    rows = await rows_of(rpc.client, [name for name in after if name != rpc.thread_id])
    for name in (name for name, row in rows.items() if row is None):
        raise NoThread(name, "Set its goal before the one that comes after it.")
    is_new = (await _row(rpc.client, rpc.thread_id)) is None  # so nothing can wait for it yet
    if cycle := None if is_new else await _cycle(rpc.client, rpc.thread_id, rows):
        raise Refused("invalid", cycle)


async def _cycle(client: Client, thread_id: str, rows: dict[str, Row | None]) -> str | None:
    """A chain of waiting goals that leads from these rows back to the thread, in words."""
    paths = {name: [thread_id, name] for name in rows}
    while rows:
        further = []
        for name, row in rows.items():
            for earlier in row.after if row and row.phase != "complete" else ():
                if earlier == thread_id:
                    chain = " waits for ".join([*paths[name], thread_id])
                    return f"The order is a cycle, so none could start: {chain}."
                if earlier not in paths:
                    paths[earlier] = [*paths[name], earlier]
                    further.append(earlier)
        rows = await rows_of(client, further)
    return None


async def rows_of(client: Client, names: Sequence[str]) -> dict[str, Row | None]:
    found = await asyncio.gather(*(_row(client, name) for name in names))
    return dict(zip(names, found, strict=True))


async def _row(client: Client, name: str) -> Row | None:
    """None if the thread does not exist, or was closed."""
    try:
        run = await ThreadRpc(client, protocol.TASK_QUEUE, name).describe_settled()
    except NoThread:
        return None
    return await read_memo(run) if is_open(run) else None
