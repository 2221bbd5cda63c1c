"""Ending an outside agent that lingers after its verdict, or that has fallen silent."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from ...errors import Transient
from .usage import ReportedUsage

LAST_WORD = 30
"""Seconds that an agent has after its verdict, to answer and to report its usage."""

Stirred = Callable[[], Awaitable[bool]]


@asynccontextmanager
async def watching(
    usage: ReportedUsage, heard_at: Callable[[], float], has_stirred: Stirred | None = None
) -> AsyncIterator[None]:
    """Cut the block short if the agent is overdue. After silence, the agent is tried again.

    `heard_at` gives the monotonic time of the agent's latest output. `has_stirred` is a last look
    for signs of work since the look before.
    """
    turn, settings = usage.turn, usage.turn.settings
    # An agent at work is never silent for longer than a request and a tool call take.
    limit = settings.request_timeout + max(settings.tool_timeout, settings.check_timeout)

    async def silence() -> None:
        since = time.monotonic()
        while True:
            since = max(since, heard_at(), turn.active_at)
            if (left := since + limit - time.monotonic()) > 0:
                await asyncio.sleep(left)
            elif has_stirred and await has_stirred():
                since = time.monotonic()
            else:
                return

    async def last_word() -> None:
        await turn.verdict_given.wait()
        await asyncio.sleep(LAST_WORD)

    async def cut_when_overdue() -> None:
        await asyncio.wait(watchers, return_when=asyncio.FIRST_COMPLETED)
        cut.reschedule(0)

    cut = asyncio.timeout(None)
    watchers = [asyncio.create_task(silence()), asyncio.create_task(last_word())]
    cutting = asyncio.create_task(cut_when_overdue())
    try:
        async with cut:
            yield
    except TimeoutError:
        if not cut.expired():
            raise
        for finished in filter(asyncio.Task.done, watchers):
            finished.result()
        if not turn.verdict_given.is_set():
            usage.worked = True
            raise Transient(f"The agent was silent for {limit:g} s, and was ended.") from None
    finally:
        for task in (*watchers, cutting):
            task.cancel()
