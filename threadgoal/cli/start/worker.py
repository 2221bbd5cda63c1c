"""Running a worker inside a command."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import Any

from temporalio.worker import Worker

from ...errors import GoalError
from ...local.embedded import EmbeddedServer
from ...local.queues import Queue
from ...plugin import GoalPlugin
from ..session import Session
from ..terminal import tell_with_time

TURNS_AT_ONCE = 500  # a turn mostly waits for its model


@asynccontextmanager
async def hosting(session: Session, queue: str, plugin: GoalPlugin) -> AsyncIterator[None]:
    await session.stand_down()
    if session.server.embedded:  # an app that had the queue has it no more
        Queue(session.server.embedded, queue).reserved.unlink(missing_ok=True)
    try:
        worker = Worker(
            session.client,
            task_queue=queue,
            plugins=[plugin],
            max_concurrent_activities=TURNS_AT_ONCE,
            build_id=f"threadgoal {version('threadgoal')}",  # the default hashes every module
        )
    except ValueError as error:
        raise GoalError(str(error)) from None
    keeper = asyncio.create_task(_keep_up(session.server.embedded))
    try:
        async with worker:
            while not worker.is_running:  # until the standby has stepped aside
                await asyncio.sleep(0.01)
            yield
    finally:
        keeper.cancel()


async def _keep_up(server: EmbeddedServer | None) -> None:
    """Bring back an embedded server that died. One that was stopped stays stopped."""
    while server:
        await asyncio.sleep(2)
        if server.record().pid:
            with suppress(GoalError):
                await server.ensure()
                await server.ensure_standby()


def stop_signal() -> asyncio.Future[int]:
    """Resolves to the first signal that asks this process to end. A second ends it at once."""
    loop = asyncio.get_running_loop()
    asked: asyncio.Future[int] = loop.create_future()
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]
    numbers.append(signal.SIGINT)  # above: under nohup, a closed terminal must change nothing

    def heard(number: int) -> None:
        for each in numbers:
            loop.remove_signal_handler(each)
            signal.signal(each, signal.SIG_DFL)
        asked.set_result(number)

    for number in numbers:
        loop.add_signal_handler(number, heard, number)
    return asked


async def first_of(*waits: asyncio.Future[Any]) -> None:
    """Wait until one is done. If that one failed, raise its error."""
    done, _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    for wait in done:
        wait.result()


class _Printer(logging.Handler):
    """Prints each record as a line with the time."""

    def emit(self, record: logging.LogRecord) -> None:
        tell_with_time(record.getMessage().strip())


def print_stops() -> None:
    stops = logging.getLogger("threadgoal.stops")
    stops.setLevel(logging.INFO)
    stops.addHandler(_Printer())
