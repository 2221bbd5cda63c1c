"""Which of this machine's processes runs a goal or a list of goals."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil
from filelock import FileLock, Timeout

from ..errors import Refused
from ..local.home import private_folder
from .names import selector

BACKGROUND = "threadgoal.cli.start.background"


@contextmanager
def only_run(folder: Path, name: str, wait: float = 1) -> Iterator[None]:
    """Held by the command in a terminal. A background process takes it only to end safely."""
    try:
        lock = FileLock(private_folder(folder) / "lock", timeout=wait, mode=0o600).acquire()
    except Timeout:
        way = f"Follow it with: threadgoal watch{selector(name)}"
        raise Refused("not_allowed", f"{name} is running in another terminal. {way}") from None
    with lock:
        yield


@contextmanager
def background_lock(folder: Path) -> Iterator[IO[str] | None]:
    """The lock for a background process to inherit, or None if one has it already."""
    with (private_folder(folder) / "background").open("a") as lock:
        yield lock if _take(lock) else None


def is_in_background(folder: Path) -> bool:
    with background_lock(folder) as lock:
        return lock is None


def background_process(folder: Path) -> psutil.Process | None:
    """The shell that keeps a background process going. It is there before that one's worker is."""
    with suppress(psutil.Error, OSError, ValueError):
        shell = psutil.Process(int((folder / "pid").read_text()))
        return shell if BACKGROUND in shell.cmdline() else None
    return None


def _take(lock: IO[str]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
