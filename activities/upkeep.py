"""What runs beside an attempt: heartbeats, usage reports, and hearing from the host."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from temporalio import activity

from .attempt import Attempt
from .feed import WorkflowFeed

# Upkeep begins after this long. No command arrives sooner, and a turn that is over needs none.
START_AFTER = 0.02
HEARTBEAT_EVERY = 7  # each is a write to the server
REPORT_EVERY = 4
FEW_TURNS = 40
REPORT_TIME_EVERY = 75  # rounds, if nothing else has moved: each report is a row in the web UI


class ReportThrottle:
    """Spaces out the usage reports of a worker's attempts, when many would swamp the server."""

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


class Upkeep:
    """The tasks beside one attempt. If one fails, so does the attempt, which could miss a pause."""

    def __init__(self, feed: WorkflowFeed, attempt: Attempt, throttle: ReportThrottle) -> None:
        self._feed, self._attempt, self._throttle = feed, attempt, throttle
        self._news = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        jobs = (self._beat, self._report, partial(feed.listen, self._news.set), self._review)
        self._soon = asyncio.get_running_loop().call_later(START_AFTER, self._start, *jobs)
        throttle.size += 1

    def on_cancel(self) -> None:
        """The workflow's cancellation means "stop" or "yield soon", and the brief says which."""
        if not ((details := activity.cancellation_details()) and details.cancel_requested):
            return self._attempt.stopper.stop("yielded")
        self._feed.doubt()
        self._news.set()
        return self._start(self._leave_with_worker)

    def close(self) -> None:
        self._throttle.size -= 1
        self._soon.cancel()
        for task in self._tasks:
            task.cancel()

    def _start(self, *jobs: Callable[[], Awaitable[None]]) -> None:
        async def run(job: Callable[[], Awaitable[None]]) -> None:
            try:
                await job()
            except Exception as error:
                self._attempt.fail(error)

        self._tasks += [asyncio.create_task(run(job)) for job in jobs]

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_EVERY)
            activity.heartbeat()

    async def _report(self) -> None:
        """Keep the thread's counters fresh. Each adds to history, so only when they moved."""
        attempt, position = self._attempt, 0
        for round_ in itertools.count(1):
            await asyncio.sleep(REPORT_EVERY)
            if attempt.journal.saved != position or round_ % REPORT_TIME_EVERY == 0:
                async with self._throttle.turn_to_report():
                    position, step = attempt.journal.saved, "".join(attempt.stopper.doing[-1:])
                    with suppress(Exception):  # the next one carries the same totals
                        await self._feed.report(attempt.allowance.spent(), step, position)

    async def _review(self) -> None:
        while await self._news.wait():
            self._news.clear()
            await self._feed.catch_up()
            self._attempt.stopper.review()
            await asyncio.sleep(0.05)  # a flood of signals must not become a flood of queries

    async def _leave_with_worker(self) -> None:
        """An activity is cancelled only once, so the worker's shutdown would not reach it now."""
        await activity.wait_for_worker_shutdown()
        self._attempt.stopper.stop("yielded")
