"""How a child process reaches its turn: one JSON line each way, over a private Unix socket.

The child needs no Temporal address or credentials, and can ask for nothing but the model's tools.
The commands that call `ask` start once for each tool call, so this module imports little.
"""

import asyncio
import json
import os
import socket
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from ...errors import GoalError
lazy from ...rules.tools import listed

if TYPE_CHECKING:
    from .usage import ReportedUsage

TURN = "THREADGOAL_TURN"
LONGEST_REQUEST = 4 << 20


def ask(**request: object) -> Any:
    """The answer of the turn that started this process."""
    if not (path := os.environ.get(TURN)):
        raise GoalError(
            "This command is for an agent inside a turn, started with --exec or --acp. "
            "An agent that runs its own loop uses threadgoal mcp --thread ID."
        )
    if len(line := json.dumps(request).encode()) >= LONGEST_REQUEST:
        raise GoalError("The arguments are too large. Send less.")
    try:
        with socket.socket(socket.AF_UNIX) as link:
            link.connect(path)
            link.sendall(line + b"\n")
            return json.load(link.makefile("rb"))
    except OSError, ValueError:
        raise GoalError("This turn was interrupted or is over. Stop working.") from None


@asynccontextmanager
async def serve(
    usage: ReportedUsage, on_listed: Callable[[], None] = lambda: None
) -> AsyncIterator[Path]:
    """Yields the socket's path."""
    from ...gateway.tasks import task_group

    callers: set[asyncio.Task[None]] = set()
    # In a task group, so that what would fail a turn still does when a child asks for it.
    async with task_group() as tasks:

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            callers.add(task := tasks.create_task(_answer(usage, on_listed, reader, writer)))
            task.add_done_callback(callers.discard)

        with TemporaryDirectory(prefix="threadgoal-") as folder:
            path = Path(folder, "turn")
            with closing(await asyncio.start_unix_server(accept, path, limit=LONGEST_REQUEST)):
                yield path
        for task in callers:
            task.cancel()


async def _answer(
    usage: ReportedUsage,
    on_listed: Callable[[], None],
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    turn = usage.turn
    with closing(writer), suppress(ConnectionError):
        try:
            request = json.loads(await reader.readline())
        except ValueError:  # the child was ended in mid-sentence
            return
        answer: object = None
        match request:
            case {"tool": str(name), "args": args}:
                # An id of its own: a restarted child means its calls, and is not replaying them.
                answer = vars(await turn.call(name, args, call_id=uuid.uuid4().hex))
            case {"tokens": tokens, "cost": cost}:
                await usage.charge(tokens, cost)
                await turn.require_room()
            case _:
                answer = listed(turn.tools)
                on_listed()
        writer.write(json.dumps(answer).encode())
        await writer.drain()
