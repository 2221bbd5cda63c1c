"""What runs beside an attempt: heartbeats, usage reports, and hearing from the host."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from temporalio import activity

from threadgoal.guard import Guard

from .link import WorkflowLink

# No command makes its round trip faster than this, and a turn that is over by then saves the polls.
START_AFTER = 0.02
HEARTBEAT_EVERY = 7  # each is a write to the server
REPORT_EVERY = 4
FEW_TURNS = 40
REPORT_TIME_EVERY = 8  # rounds


class Crowd:
    """A worker's running attempts. With many, their reports would swamp the server."""

    def __init__(self) -> None:
        self.size, self._one_at_a_time = 0, asyncio.Lock()

    @asynccontextmanager
    async def turn_to_report(self) -> AsyncIterator[None]:
        if self.size <= FEW_TURNS:
            yield
            return
        async with self._one_at_a_time:
            began = time.monotonic()
            yield
            # A slow answer means that the server or this process is short of time.
            await asyncio.sleep(min(max(20 * (time.monotonic() - began), 0.1), 5))


class Chores:
    """If one fails, `on_failure` must end the attempt, which could no longer hear of a pause."""

    def __init__(
        self,
        link: WorkflowLink,
        guard: Guard,
        crowd: Crowd,
        on_failure: Callable[[Exception], None],
    ) -> None:
        self._link, self._guard, self._on_failure = link, guard, on_failure
        self._news = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        self._soon = asyncio.get_running_loop().call_later(
            START_AFTER, self._start, self._beat, self._report, self._listen, self._review
        )
        self._crowd = crowd
        crowd.size += 1

    def cancel_requested(self) -> None:
        """That may mean "stop" or "yield at the next step", and the brief says which."""
        self._link.doubt()
        self._news.set()
        self._start(self._leave_with_worker)

    def stop(self) -> None:
        self._crowd.size -= 1
        self._soon.cancel()
        for task in self._tasks:
            task.cancel()

    def _start(self, *chores: Callable[[], Awaitable[None]]) -> None:
        async def run(chore: Callable[[], Awaitable[None]]) -> None:
            try:
                await chore()
            except Exception as error:
                self._on_failure(error)

        self._tasks += [asyncio.create_task(run(chore)) for chore in chores]

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_EVERY)
            activity.heartbeat()

    async def _report(self) -> None:
        """Keep the thread's counters fresh. Each adds to history, so only when they moved."""
        guard, position = self._guard, 0
        for round_ in itertools.count(1):
            await asyncio.sleep(REPORT_EVERY)
            if guard.ledger.saved != position or round_ % REPORT_TIME_EVERY == 0:
                async with self._crowd.turn_to_report():
                    position, step = guard.ledger.saved, guard.doing[-1] if guard.doing else ""
                    with suppress(Exception):  # the next one carries the same totals
                        await self._link.report(guard.usage(), step, position)

    async def _listen(self) -> None:
        await self._link.listen(self._news.set)

    async def _review(self) -> None:
        while await self._news.wait():
            self._news.clear()
            await self._link.catch_up()
            self._guard.review()
            await asyncio.sleep(0.05)  # a flood of signals must not become a flood of queries

    async def _leave_with_worker(self) -> None:
        """An activity is cancelled only once, so the worker's shutdown would not reach it now."""
        await activity.wait_for_worker_shutdown()
        self._guard.stop("yielded")
