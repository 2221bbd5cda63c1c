"""Runs one attempt at a turn or a check, and always comes back with what it spent."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from temporalio import activity
from temporalio.exceptions import ApplicationError

from threadgoal.errors import GoalError, Permanent, Transient
from threadgoal.journal import Entry
from threadgoal.rules.brief import Failure, Outcome
from threadgoal.rules.text import KB, clip
from threadgoal.turn import Turn

from .chores import Chores, Crowd
from .link import WorkflowLink
from .turn import keep_reply

TIME_TO_STOP = 1.2

Work = Callable[[Turn], Awaitable[Outcome]]


async def attempt(link: WorkflowLink, turn: Turn, crowd: Crowd, work: Work) -> Outcome:
    guard = turn.guard

    def fail(error: Exception) -> None:
        guard.stop("error", failure=_failure(error, guard.settings.retry_for))

    chores = Chores(link, guard, crowd, fail)
    # No stop cuts this short, as only the journal knows what a crashed attempt spent.
    opening = asyncio.create_task(guard.ledger.open())
    task = asyncio.create_task(_work(turn, opening, work))
    try:
        while not (task.done() or guard.ended.done()):
            try:
                await asyncio.wait([task, guard.ended], return_when=asyncio.FIRST_COMPLETED)
            except asyncio.CancelledError:  # raising would lose the usage
                details = activity.cancellation_details()
                if details and details.cancel_requested:
                    chores.cancel_requested()
                else:
                    guard.stop("yielded")
        return await _conclude(turn, opening, task)
    finally:
        guard.stop("interrupted")
        chores.stop()
        task.cancel()


async def _work(turn: Turn, opening: "asyncio.Task[None]", work: Work) -> Outcome:
    await asyncio.shield(opening)
    await turn.guard.step()
    turn.guard.review()
    brief, ledger = turn.guard.brief, turn.guard.ledger
    each_turn = turn.settings.fresh_context and brief.turn.stage == "agent" and not brief.approvals
    if (brief.journal.fresh or each_turn) and "fresh" not in ledger.endings:
        await ledger.write(Entry(kind="fresh"))
    return await work(turn)


async def _conclude(
    turn: Turn, opening: "asyncio.Task[None]", task: "asyncio.Task[Outcome]"
) -> Outcome:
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
        await opening
        if outcome.end == "done" and outcome.reply and "reply" not in ledger.endings:
            await keep_reply(turn, outcome, outcome.reply)  # a limit ended it, and not the agent
        await ledger.settle()
        outcome.last_message, outcome.acted = ledger.last_message, ledger.acted
        outcome.began_afresh = "fresh" in ledger.endings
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
