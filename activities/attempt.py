"""One attempt at a turn or a check. It always comes back with what it spent."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress

from pydantic_core import to_json
from temporalio.exceptions import ApplicationError

from threadgoal import provider_errors
from threadgoal.errors import GoalError, Permanent, Transient, UsageLimit
from threadgoal.hooks import ShellCheck
from threadgoal.journal import Entry, Journal
from threadgoal.journal.events import Event
from threadgoal.rules import prompt
from threadgoal.rules.brief import Failure, Outcome
from threadgoal.rules.text import KB, clip
from threadgoal.settings import Settings
from threadgoal.turn.allowance import Allowance
from threadgoal.turn.journal import TurnJournal
from threadgoal.turn.stopper import Feed, Stopper
from threadgoal.turn.turn import Turn

TIME_TO_STOP = 1.2

Stage = Callable[["Attempt"], Awaitable[Outcome]]


async def to_the_end[T](work: Coroutine[None, None, T], on_cancel: Callable[[], None]) -> T:
    """Finish this even if the activity is cancelled meanwhile, as raising would lose the usage."""
    task = asyncio.create_task(work)
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            on_cancel()
    return task.result()


class Attempt:
    """A `Turn` together with the parts behind it, which only the worker's own stages use."""

    def __init__(
        self,
        feed: Feed,
        store: Journal,
        settings: Settings,
        check: ShellCheck | None,
        on_event: Callable[[Event], None] | None,
        *,
        checking: bool,
    ) -> None:
        self.feed, self.settings = feed, settings
        self.stopper = Stopper(feed, settings.turn_timeout, checking)
        self.journal = TurnJournal(store, feed, on_event)
        self.allowance = Allowance(self.stopper, self.journal, settings)
        self.background = [prompt.check(check.command)] if check and feed.brief.goal else []
        """What the worker adds to the turn's prompt."""
        self.without_budget: Outcome | None = None
        """How the attempt ends if a budget stops it, while it does what can be gone without."""
        parts = (self.stopper, self.journal, self.allowance)
        self.turn = Turn(*parts, settings, check, self.background)

    @property
    def is_out_of_budget(self) -> bool:
        ended = self.stopper.ended
        return ended.done() and ended.result().end in ("budget", "spend_limit")

    def fail(self, error: BaseException) -> None:
        self.stopper.stop("error", failure=self._failure(error))

    async def run(self, stage: Stage, on_cancel: Callable[[], None]) -> Outcome:
        # No stop cuts the opening short, as only the journal knows what a crashed attempt spent.
        opening = asyncio.create_task(self.journal.open())
        task, ended = asyncio.create_task(self._work(opening, stage)), self.stopper.ended
        try:
            while not (task.done() or ended.done()):
                try:
                    await asyncio.wait([task, ended], return_when=asyncio.FIRST_COMPLETED)
                except asyncio.CancelledError:  # raising it would lose the usage
                    on_cancel()
            return await to_the_end(self._account(opening, await self._end(task)), on_cancel)
        finally:
            self.stopper.stop("interrupted")
            task.cancel()

    async def _work(self, opening: asyncio.Task[None], stage: Stage) -> Outcome:
        await asyncio.shield(opening)
        await self.stopper.step()
        self.stopper.review()
        brief = self.feed.brief
        each_turn = self.settings.fresh_context and not (self.stopper.checking or brief.approvals)
        if (brief.journal.fresh or each_turn) and "fresh" not in self.journal.latest:
            await self.journal.write(kind="fresh")
        if brief.turn.stage == "check" and "claim" not in self.journal.latest:
            result = brief.goal and brief.goal.result
            data = "" if result is None else to_json(result).decode()
            await self.journal.write(kind="claim", text=brief.claim or "", data=data)
        return await stage(self)

    async def _end(self, task: asyncio.Task[Outcome]) -> Outcome:
        if not task.done():
            task.cancel()
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task], timeout=TIME_TO_STOP)
        error = task.exception() if task.done() and not task.cancelled() else None
        if not self.stopper.ended.done():
            if not (error or task.cancelled()):
                self.stopper.stop("interrupted")  # what the agent left running takes no more steps
                return task.result()
            self.fail(error or GoalError("The agent cancelled its own task."))
        if self.without_budget and self.is_out_of_budget:
            return self.without_budget
        return self.stopper.ended.result().model_copy(update={"heard": self.turn.heard})

    async def _account(self, opening: asyncio.Task[None], outcome: Outcome) -> Outcome:
        journal = self.journal
        try:
            await opening
            if outcome.end == "done" and outcome.reply and "reply" not in journal.latest:
                await self.keep_reply(outcome, outcome.reply)  # a limit ended it, not the agent
            await journal.settle()
            outcome.last_message, outcome.acted = journal.last_message, journal.acted
            outcome.began_afresh = "fresh" in journal.latest
        except Exception as unsaved:
            outcome = Outcome(end="error", failure=self._failure(unsaved), unsettled=True)
        outcome.usage, outcome.position = self.allowance.billed(), journal.saved
        if self.feed.brief.turn.stage == "agent":
            outcome.tools, outcome.deferred = dict(journal.tools), journal.deferred
            outcome.marks = list(dict.fromkeys(journal.marks))[-200:]
        return outcome

    async def keep_reply(self, outcome: Outcome, text: str) -> Entry:
        data = outcome.model_dump_json(exclude_defaults=True)
        return await self.journal.write(kind="reply", text=text, data=data)

    def _failure(self, error: BaseException) -> Failure:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if not isinstance(error, GoalError):
            error = provider_errors.translate(error) or error
        named = str(error) if isinstance(error, GoalError) else f"{type(error).__name__}: {error}"
        named = provider_errors.without_keys(named)
        message, retry_for = clip(named, 2 * KB), self.settings.retry_for
        failure = Failure(message=message, kind="transient", retry_for=retry_for)
        final = isinstance(error, ApplicationError) and error.non_retryable
        if final or isinstance(error, Permanent):
            failure.kind = "permanent"
        elif isinstance(error, Transient):
            failure.retry_after = error.retry_after
            if isinstance(error, UsageLimit):
                failure.kind, failure.nth_limit = "limit", self.feed.brief.turn.limits_met + 1
        elif not isinstance(error, ConnectionError | TimeoutError):
            failure.kind = "unknown"
            trace = None if isinstance(error, GoalError) else error
            where = self.feed.brief.thread_id
            logging.getLogger("threadgoal").warning("%s: %s", where, message, exc_info=trace)
        return failure
