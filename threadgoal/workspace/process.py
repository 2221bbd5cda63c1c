"""Child processes that carry no secrets and leave nothing behind."""

import asyncio
import os
import re
import signal
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from .files import require_present

KEPT_OUTPUT = 256 * 1024
SECRET = re.compile(
    r"KEY|TOKEN(?!IZER)|SECRET|PASSW|PASSPHRASE|CREDENTIAL|WEBHOOK|CONNECTION_?STRING"
    r"|(^|_)(PASS|PAT|DSN|AUTH|COOKIE)$|_PWD$|_HEADERS$|^(AWS|TEMPORAL|THREADGOAL)_",
    re.IGNORECASE,
)


def without(pattern: re.Pattern[str] = SECRET) -> dict[str, str]:
    """This process's environment, less its secrets."""
    return {name: value for name, value in os.environ.items() if not pattern.search(name)}


@asynccontextmanager
async def spawn(
    command: str,
    cwd: Path | None,
    env: Mapping[str, str],
    launcher: Sequence[str] = (),
    **streams: Any,
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Start a shell command. On the way out, end it and everything that it started."""
    require_present(cwd)
    lifeline, held = os.pipe()
    with open(lifeline, "rb"), open(held, "wb"):
        # The pipe closes when this process dies, even by kill -9, and the group then ends itself.
        watch = f"({{ read _ </dev/fd/{lifeline}; kill -9 0; }} >/dev/null 2>&1 &)"
        process = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", f'{watch}; exec "$@"', "sh", *launcher, "/bin/sh", "-c", command),
            cwd=cwd,
            env=env,
            start_new_session=True,
            pass_fds=[lifeline],
            **streams,
        )
        try:
            yield process
        finally:
            _kill_family(process.pid)


def _kill_family(pid: int) -> None:
    family = []
    with suppress(psutil.Error):  # some may have left the process group
        family = psutil.Process(pid).children(recursive=True)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    for child in family:
        with suppress(psutil.Error):
            child.kill()


class Output(asyncio.Protocol):
    """Keeps the start and the end of a stream of any length."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.heard_at = 0.0
        """The monotonic time of the latest data."""
        self.ended = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self.data += data
        self.heard_at = time.monotonic()
        if len(self.data) > 2 * KEPT_OUTPUT:
            self.data[KEPT_OUTPUT // 2 : -KEPT_OUTPUT // 2] = b"\n[output cut]\n"

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()


async def run(
    command: str,
    cwd: Path | None,
    env: Mapping[str, str],
    stdin: str = "",
    timeout: float | None = None,
    launcher: Sequence[str] = (),
    kept: Output | None = None,
) -> tuple[int | None, str]:
    """The exit code, which is None after the timeout, and standard output and error together."""
    # A pipe of our own, as asyncio's would wait for background children that inherited it.
    read, write = os.pipe()
    loop = asyncio.get_running_loop()
    transport, output = await loop.connect_read_pipe(
        lambda: kept or Output(), os.fdopen(read, "rb")
    )
    try:
        with os.fdopen(write, "wb") as sink:
            streams = {"stdin": asyncio.subprocess.PIPE, "stdout": sink, "stderr": sink}
            async with spawn(command, cwd, env, launcher, **streams) as process:
                with suppress(TimeoutError):
                    await asyncio.wait_for(process.communicate(stdin.encode()), timeout)
                code = process.returncode
        with suppress(TimeoutError):
            await asyncio.wait_for(output.ended.wait(), 0.5)
    finally:
        transport.close()
    return code, output.data.decode(errors="replace")
