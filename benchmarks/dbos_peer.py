"""Pydantic AI on DBOS with SQLite, as the documentation of both sets it up."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from dbos import DBOS
from pydantic_ai.durable_exec.dbos import DBOSDurability

from .workload import Tool, make_agent, plain_turns, work


@contextmanager
def dbos_peer(file: Path, tool: Tool = work) -> Iterator[Callable[[int], Awaitable[None]]]:
    """A workflow that takes a number of turns. Each request and each tool call is a step."""
    DBOS(config={"name": "peer", "system_database_url": f"sqlite:///{file}", "log_level": "ERROR"})
    agent = make_agent(tool=DBOS.step()(tool), name="peer", capabilities=[DBOSDurability()])

    @DBOS.workflow()
    async def durable_turns(turns: int) -> None:
        await plain_turns(agent, turns)

    DBOS.launch()
    try:
        yield durable_turns
    finally:
        DBOS.destroy(destroy_registry=True)
        # DBOS made its own threads the event loop's default, and has now ended them.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor())
