"""Who is running a goal or a list of goals on this machine: a terminal, or a background process."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from filelock import FileLock, Timeout

from ..errors import Refused
from ..local.home import thread_folder
from .names import selector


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
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield None
        else:
            yield lock


def is_in_background(name: str) -> bool:
    with background_lock(name) as lock:
        return lock is None
