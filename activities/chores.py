"""What runs beside an attempt: heartbeats, usage reports, and hearing from the host."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from contextlib import suppress

from temporalio import activity

from threadgoal.guard import Guard

from .link import WorkflowLink

# No command makes its round trip faster than this, and a turn that is over by then saves the polls.
START_AFTER = 0.02
HEARTBEAT_EVERY = 7  # each is a write to the server
REPORT_EVERY = 4
REPORTS_A_SECOND = 10  # for the whole process, or many goals would swamp the server
REPORT_TIME_EVERY = 8  # rounds

_running: set["Chores"] = set()


class Chores:
    """If one fails, `on_failure` must end the attempt, which could no longer hear of a pause."""

    def __init__(
        self, link: WorkflowLink, guard: Guard, on_failure: Callable[[Exception], None]
    ) -> None:
        self._link, self._guard, self._on_failure = link, guard, on_failure
        self._news = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        self._soon = asyncio.get_running_loop().call_later(
            START_AFTER, self._start, self._beat, self._report, self._listen, self._review
        )
        _running.add(self)

    def cancel_requested(self) -> None:
        """That may mean "stop" or "yield at the next step", and the brief says which."""
        self._link.doubt()
        self._news.set()
        self._start(self._leave_with_worker)

    def stop(self) -> None:
        _running.discard(self)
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
            await asyncio.sleep(len(_running) / REPORTS_A_SECOND - REPORT_EVERY)
            if guard.ledger.saved != position or round_ % REPORT_TIME_EVERY == 0:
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
