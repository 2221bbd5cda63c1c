"""Runs one attempt at a turn or a check, and always comes back with what it spent."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from contextlib import suppress

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from threadgoal.errors import GoalError, Permanent, Transient
from threadgoal.guard import Guard
from threadgoal.rules.brief import Failure, Outcome
from threadgoal.rules.text import KB, clip
from threadgoal.turn import Turn

from .link import WorkflowLink

# No command makes its round trip faster than this, and a turn that is over by then saves the polls.
CHORES_AFTER = 0.02
HEARTBEAT_EVERY = 7  # each is a write to the server
REPORT_EVERY = 4
REPORTS_A_SECOND = 10  # for the whole process, or many goals would swamp the server
REPORT_TIME_EVERY = 8  # rounds
TIME_TO_STOP = 1.2

Work = Callable[[Turn], Awaitable[Outcome]]
_running: set[Guard] = set()


async def attempt(link: WorkflowLink, guard: Guard, work: Work) -> Outcome:
    turn, news = Turn(guard), asyncio.Event()
    task = asyncio.create_task(_work(turn, work))
    _running.add(guard)
    background: list[asyncio.Task[None]] = []

    def start_chores() -> None:
        chores = (_beat(), _report(link, guard), link.listen(news.set), _review(link, guard, news))
        background.extend(map(asyncio.create_task, chores))

    soon = asyncio.get_running_loop().call_later(CHORES_AFTER, start_chores)
    try:
        while not (task.done() or guard.ended.done()):
            try:
                await asyncio.wait([task, guard.ended], return_when=asyncio.FIRST_COMPLETED)
            except asyncio.CancelledError:
                # Raising would lose the usage. A request from the workflow may mean "stop" or
                # "yield at the next step", and the brief says which.
                details = activity.cancellation_details()
                if not (details and details.cancel_requested):
                    guard.stop("yielded")
                link.doubt()
                news.set()
        return await _conclude(turn, task)
    finally:
        guard.stop("interrupted")
        _running.discard(guard)
        soon.cancel()
        for chore in (task, *background):
            chore.cancel()


async def _work(turn: Turn, work: Work) -> Outcome:
    guard = turn.guard
    await guard.ledger.open()
    await guard.step()
    guard.review()
    return await work(turn)


async def _conclude(turn: Turn, task: "asyncio.Task[Outcome]") -> Outcome:
    guard, ledger = turn.guard, turn.guard.ledger
    if not task.done():
        task.cancel()
        with suppress(asyncio.CancelledError):
            await asyncio.wait([task], timeout=TIME_TO_STOP)
    error = task.exception() if task.done() and not task.cancelled() else None
    if guard.ended.done():
        outcome = guard.ended.result()
        outcome.heard = turn.heard
    elif error or task.cancelled():
        error = error or GoalError("The agent cancelled its own task.")
        outcome = Outcome(end="error", failure=_failure(error, guard.settings.retry_for))
    else:
        outcome = task.result()
    guard.stop("interrupted")  # what the agent left running starts no further step
    try:
        await ledger.settle()
        outcome.last_message = ledger.last_message
    except (Exception, asyncio.CancelledError) as unsaved:
        failure = _failure(unsaved, guard.settings.retry_for)
        outcome = Outcome(end="error", failure=failure, unsettled=True)
    outcome.usage, outcome.position = guard.usage(), ledger.saved
    if guard.brief.turn.stage == "agent":
        outcome.tools, outcome.marks = dict(ledger.tools), list(dict.fromkeys(ledger.marks))[-200:]
    return outcome


def _failure(error: BaseException, retry_for: float) -> Failure:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    named = str(error) if isinstance(error, GoalError) else f"{type(error).__name__}: {error}"
    failure = Failure(message=clip(named, 2 * KB), kind="transient", retry_for=retry_for)
    if isinstance(error, Permanent) or (
        isinstance(error, ApplicationError) and error.non_retryable
    ):
        failure.kind = "permanent"
    elif isinstance(error, Transient):
        failure.retry_after = error.retry_after
    elif not isinstance(error, ConnectionError | TimeoutError):
        failure.kind = "unknown"
        activity.logger.warning("An attempt failed", exc_info=error)
    return failure


async def _beat() -> None:
    while True:
        await asyncio.sleep(HEARTBEAT_EVERY)
        activity.heartbeat()


async def _report(link: WorkflowLink, guard: Guard) -> None:
    """Keep the thread's counters fresh. Each report adds to history, so only when they moved."""
    position = 0
    for round_ in itertools.count(1):
        await asyncio.sleep(REPORT_EVERY)
        await asyncio.sleep(len(_running) / REPORTS_A_SECOND - REPORT_EVERY)
        if guard.ledger.saved != position or round_ % REPORT_TIME_EVERY == 0:
            position = guard.ledger.saved
            with suppress(RPCError):
                await link.report(guard.usage(), guard.doing[-1] if guard.doing else "", position)


async def _review(link: WorkflowLink, guard: Guard, news: asyncio.Event) -> None:
    while await news.wait():
        news.clear()
        await link.catch_up()
        guard.review()
        await asyncio.sleep(0.05)  # a flood of signals must not become a flood of queries
