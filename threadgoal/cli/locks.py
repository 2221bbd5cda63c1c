"""Which of this machine's processes runs a goal or a list of goals, or works in a folder."""

import asyncio
import fcntl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from ..errors import Refused
from ..local.home import home, private_folder, thread_folder
from ..rules.text import digest
from .names import selector
from .terminal import warn_once


@contextmanager
def alone(name: str, wait: float = 1) -> Iterator[None]:
    """Held by the command in a terminal. A background process takes it only to end safely."""
    try:
        lock = FileLock(thread_folder(name) / "lock", timeout=wait, mode=0o600).acquire()
    except Timeout:
        way = f"Follow it with: threadgoal watch{selector(name)}"
        raise Refused("not_allowed", f"{name} is running in another terminal. {way}") from None
    with lock:
        yield


@contextmanager
def background_lock(name: str) -> Iterator[IO[str] | None]:
    """The lock for a background process to inherit, or None if one has it already."""
    with (thread_folder(name) / "background").open("a") as lock:
        yield lock if _take(lock) else None


def is_in_background(name: str) -> bool:
    with background_lock(name) as lock:
        return lock is None


@asynccontextmanager
async def turn_in(folder: Path) -> AsyncIterator[None]:
    """Wait until no other command has a turn in this folder, and keep them out meanwhile."""
    folder = folder.resolve()
    if home() in folder.parents:  # a worktree, which only its own thread uses
        yield
        return
    with (private_folder(home() / "folders") / digest(str(folder))).open("a") as lock:
        while not _take(lock):
            warn_once(f"Another command is working in {folder}, so this goal waits for its turn.")
            await asyncio.sleep(0.1)
        yield


def _take(lock: IO[str]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
