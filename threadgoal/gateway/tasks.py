"""A task group for a server that runs beside an agent."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """It raises its first error bare, so that the agent's caller can tell what kind that is."""
    try:
        async with asyncio.TaskGroup() as tasks:
            yield tasks
    except ExceptionGroup as group:
        first = group.exceptions[0]
        raise first from first.__cause__
