"""Snapshots and commits around an attempt. If one fails, the goal halts with the cause."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from threadgoal.errors import GoalError, Permanent
from threadgoal.hooks import call_hook
from threadgoal.rules.brief import Outcome
from threadgoal.rules.state import Delivery
from threadgoal.rules.text import KB, clip, headline

from .attempt import Attempt, Stage, to_the_end

if TYPE_CHECKING:
    from threadgoal.workspace.history import History


class RecordedAttempt(Attempt):
    """An attempt in a workspace."""

    def __init__(self, history: History, *parts: Any, **options: Any) -> None:
        super().__init__(*parts, **options)
        self._history = history
        self._opening: asyncio.Task[None] | None = None
        self._working: asyncio.Task[Any] | None = None

    async def run(self, stage: Stage, on_cancel: Callable[[], None]) -> Outcome:
        async def recorded(attempt: Attempt) -> Outcome:
            self._working = asyncio.current_task()
            self._opening = asyncio.create_task(record(self._open))
            await asyncio.shield(self._opening)
            return await stage(attempt)

        outcome = await super().run(recorded, on_cancel)
        return await to_the_end(self._after(outcome), on_cancel)

    async def _after(self, outcome: Outcome) -> Outcome:
        if self._opening:
            await asyncio.wait([self._opening])
            if self._opening.exception():
                return outcome
        if self._working and self.stopper.checking:  # a check that was cut puts its files back
            await asyncio.wait([self._working], timeout=30)
        try:
            await record(lambda: self._close(outcome))
        except Permanent as error:
            halted = {"end": "error", "failure": self._failure(error), "checked": None}
            return outcome.model_copy(update={**halted, "remindable": False, "approvals": []})
        return outcome

    def _open(self) -> None:
        """The commit shows that work can be delivered, before anything is spent on it."""
        history, brief = self._history, self.feed.brief
        history.workspace.mend()
        history.open_turn(brief.goal, brief.turn.number)
        history.workspace.commit("Keep what changed between turns")

    def _close(self, outcome: Outcome) -> None:
        """It runs even if the stage did not, to record what a killed worker left."""
        history, brief = self._history, self.feed.brief
        if not self._opening:
            if not history.is_open():
                return
            history.workspace.mend()
        history.close_turn(opened_here=bool(self._opening))
        # The model's words stay out, as a hosting service would act on some, such as "Fixes #1".
        about = headline(brief.goal.title, 60) if brief.goal else "Answer a message"
        history.commit(f"{about} (turn {brief.turn.number})")
        outcome.untouched = bool(brief.goal and history.changes().untouched)
        if brief.goal:
            branch = history.workspace.worktree.branch if history.workspace.worktree else None
            shown = clip(history.changes().summary(), 2 * KB)
            outcome.delivery = Delivery(goal_id=brief.goal.goal_id, changes=shown, branch=branch)
            outcome.delivery.work = history.work_id()
        if outcome.checked and outcome.checked.passed:
            history.note(verified=outcome.checked.work)


async def record(job: Callable[[], Any]) -> Any:
    """Do this in a thread, so that heartbeats go on. No failure of it is tried again."""
    try:
        return await call_hook(lambda _: job(), None)
    except Exception as error:
        cause = f"The workspace cannot be recorded: {type(error).__name__}: {error}"
        raise Permanent(str(error) if isinstance(error, GoalError) else cause) from error
