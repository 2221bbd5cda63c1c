"""Holding this machine's workers still while a command pauses many threads.

A server takes a while to pause a thousand threads, and they would spend meanwhile. So the command
first puts their prefix in a file, and no step of a matching thread starts while that file is fresh.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from .home import home, write_private

FRESH_FOR = 10
"""Seconds after which the brake of a command that was killed lets go."""


def folder() -> Path:
    return home() / "brakes"


@asynccontextmanager
async def braking(prefix: str) -> AsyncIterator[None]:
    async def keep_fresh() -> None:
        while True:
            await asyncio.sleep(1)
            file.touch()

    write_private(file := folder() / f"{os.getpid()}.prefix", prefix)
    refreshing = asyncio.create_task(keep_fresh())
    try:
        yield
    finally:
        refreshing.cancel()
        file.unlink()


def holds(brakes: Path, thread_id: str) -> bool:
    with suppress(OSError):  # there is no such folder, or a command has just ended
        for file in (brakes / name for name in os.listdir(brakes) if name.endswith(".prefix")):
            is_fresh = time.time() - file.stat().st_mtime < FRESH_FOR
            if is_fresh and thread_id.startswith(file.read_text("utf-8")):
                return True
    return False
