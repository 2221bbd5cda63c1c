"""Keeping two turns out of one folder, whichever processes of this machine run them."""

import asyncio
import fcntl
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from ..local.home import home, private_folder
from ..rules.text import digest


class FolderLock:
    """It also keeps out turns in the folders above and below this one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._in_line = asyncio.Lock()  # this process's turns go in the order that they came

    @asynccontextmanager
    async def held(self, on_wait: Callable[[], None]) -> AsyncIterator[None]:
        """`on_wait` is called while another process is in the way, and may raise to give up."""
        async with self._in_line:
            while True:
                with ExitStack() as locks:
                    if self._take(locks):
                        yield
                        return
                on_wait()
                await asyncio.sleep(0.1)

    def _take(self, locks: ExitStack) -> bool:
        # A worktree lies in the data folder, and is no part of whatever folder that is in.
        above = () if home() in self._folder.parents else self._folder.parents
        wanted = {**dict.fromkeys(above, fcntl.LOCK_SH), self._folder: fcntl.LOCK_EX}
        for folder, how in wanted.items():
            file = private_folder(home() / "folders") / digest(str(folder))
            try:
                fcntl.flock(locks.enter_context(file.open("a")), how | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        return True
