"""`run --detach`: a process with no terminal, which serves its goals until all are complete."""

import asyncio
import fcntl
import logging
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from ...errors import Refused, ThreadClosed
from ...local.home import private_folder
from ..locks import BACKGROUND, background_lock, background_process, is_in_background, only_run
from ..names import selector
from ..see.watch import rows_of
from ..session import Session
from ..terminal import tell
from .runner import awake_while_busy, notices_sent, serving
from .saved_kinds import SavedKinds
from .worker import first_of, stop_signal

# The shell starts the process again if it crashes or is killed. Both hold the lock.
_RESTARTING = 'for _ in 1 2 3 4 5 6 7 8 9 10; do "$@" && break; sleep 1; done'
# These differ from one terminal or command to the next, and say nothing about the work.
_OF_THE_TERMINAL = re.compile(
    r"_|(OLD)?PWD|SHLVL|LINES|COLUMNS|WINDOW(ID)?|STY|GPG_TTY|PS\d|SSH_(CLIENT|CONNECTION|TTY)"
    r"|(TERM|ITERM|COLORTERM|TMUX|ZELLIJ|KITTY|WEZTERM|VTE|VSCODE|GNOME_TERMINAL|KONSOLE).*"
    r"|XDG_SESSION_ID|.*_SESSION_KEY"
)


def start(folder: Path, name: str) -> None:
    """Start the process, unless there is one. It then finds the new goals by itself."""
    (log := private_folder(folder) / "log").touch(mode=0o600)
    with background_lock(folder) as lock, log.open("ab") as output:
        if lock:
            module = [sys.executable, "-P", "-m", BACKGROUND, name, str(lock.fileno())]
            shell = subprocess.Popen(
                ["/bin/sh", "-c", _RESTARTING, "sh", *module],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
            (folder / "pid").write_text(str(shell.pid))
    which = selector(name)
    tell(f"Running in the background. Its log is {log}")
    tell(f"To follow it: threadgoal watch{which}\nTo stop it: threadgoal pause{which}")


async def end_if_outdated(folder: Path) -> None:
    """End the process if this command has a new value for a variable, for `start` to replace it."""
    given = {item for item in os.environ.items() if not _OF_THE_TERMINAL.fullmatch(item[0])}
    with suppress(psutil.Error, OSError):
        if (shell := background_process(folder)) and not given.issubset(shell.environ().items()):
            os.killpg(shell.pid, signal.SIGTERM)
            while is_in_background(folder):
                await asyncio.sleep(0.05)


async def main(name: str, lock: int) -> None:
    plugin = SavedKinds(outlives_stops=True).plugin()
    async with Session() as session, serving(session, name, plugin):
        ends = [_until_complete(session, name, lock), _until_the_server_is_stopped(session)]
        tasks = [asyncio.create_task(end) for end in ends]
        await first_of(*tasks, stop_signal())
        for task in tasks:
            task.cancel()


async def _until_complete(session: Session, name: str, lock: int) -> None:
    goal_list, folder = session.goal_list(name), await session.folder(name)
    while True:
        async for _ in awake_while_busy(goal_list):
            pass
        await notices_sent(session, thread_ids := await goal_list.thread_ids())
        is_chatting = any(
            row.busy or row.phase == "working"
            for row in (await rows_of(session, thread_ids)).values()
        )
        with suppress(Refused), only_run(folder, name, wait=0):  # so that no command adds a goal
            if not is_chatting and (await goal_list.state()).over:
                return fcntl.flock(lock, fcntl.LOCK_UN)
        await asyncio.sleep(1)


async def _until_the_server_is_stopped(session: Session) -> None:
    while not (embedded := session.server.embedded) or embedded.record().pid:
        await asyncio.sleep(1)


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    with suppress(ThreadClosed):  # someone has cancelled the list, so it is not started again
        asyncio.run(main(sys.argv[1], int(sys.argv[2])))
