"""Temporary homes, child processes and waiting."""

import asyncio
import inspect
import os
import socket
import sys
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support import forks
from threadgoal.local.embedded import EmbeddedServer, ServerRecord

REPO = Path(__file__).parents[2]
PROGRAMS = REPO / ".cache" / "programs"
"""What the tests install is kept between runs."""
THREADGOAL = str(Path(sys.executable).with_name("threadgoal"))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def new_server(home):
    """An embedded server, not yet started, that keeps off the usual ports."""
    PROGRAMS.mkdir(parents=True, exist_ok=True)
    home.mkdir(parents=True, exist_ok=True)
    (home / "programs").symlink_to(PROGRAMS)
    server = EmbeddedServer(home)
    server.save(ServerRecord(ports=(free_port(), free_port())))
    return server


async def until(condition, timeout=30):
    """The first truthy value of `condition`, which may be async."""
    give_up = time.monotonic() + timeout
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < give_up, "The condition never became true."
        await asyncio.sleep(0.02)


async def state_when(thread, condition, timeout=30):
    state = None
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            async for state in thread.watch():
                if condition(state):
                    return state
    raise AssertionError(f"Never true: {inspect.getsource(condition).strip()}\nLast: {state}")


async def roll_over(handle):
    """Fill a thread's history until it goes on in a new run. Returns the megabytes that it took."""
    first, sent = (await handle.describe()).run_id, 0
    while (await handle.describe()).run_id == first:
        await handle.signal("filler", "x" * 1_000_000)
        await handle.query("goal")  # answered once the workflow has seen the signal
        sent += 1
    return sent


def alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@dataclass
class Ran:
    code: int
    out: str
    err: str


@asynccontextmanager
async def started(*command, env=None, cwd=None, **streams):
    """A child process in the cleaned environment, ended by its id on the way out."""
    if command[0] == THREADGOAL and forks.folder:
        command = (*forks.python(THREADGOAL), *command[1:])
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(
        *map(str, command), env={**os.environ, **(env or {})}, cwd=cwd, **(pipes | streams)
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await until(lambda: process.returncode is not None)


async def finished(process, stdin=b""):
    out, err = await asyncio.wait_for(process.communicate(stdin), 120)
    return Ran(process.returncode, out.decode(), err.decode())


async def run(*command, stdin=b"", **options):
    async with started(*command, **options) as process:
        return await finished(process, stdin)


async def cli(*args, **options):
    return await run(THREADGOAL, *args, **options)
