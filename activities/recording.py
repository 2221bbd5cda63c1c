"""Snapshots around an attempt, which tell the goal's changes from anyone else's."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from threadgoal.hooks import call_hook
from threadgoal.rules.brief import Outcome
from threadgoal.rules.goal import Goal
from threadgoal.rules.text import headline

from .attempt import Attempt, Stage, to_the_end

if TYPE_CHECKING:
    from threadgoal.workspace.history import History


class RecordedAttempt(Attempt):
    """An attempt in a workspace. A snapshot that fails is logged, and the next one catches up."""

    def __init__(self, workspace: Path, *parts: Any, **options: Any) -> None:
        super().__init__(*parts, **options)
        self._workspace = workspace
        self._before: asyncio.Task[None] | None = None

    async def run(self, stage: Stage, on_cancel: Callable[[], None]) -> Outcome:
        brief, workspace = self.feed.brief, self._workspace

        async def recorded(attempt: Attempt) -> Outcome:
            self._before = asyncio.create_task(
                _try(
                    brief.thread_id, lambda h: h.open_turn(workspace, brief.goal, self.turn.number)
                )
            )
            await asyncio.shield(self._before)
            return await stage(attempt)

        outcome = await super().run(recorded, on_cancel)
        await to_the_end(self._after(outcome), on_cancel)
        return outcome

    async def _after(self, outcome: Outcome) -> None:
        """It runs even if the stage did not, to record what a killed worker left."""
        from threadgoal.workspace.changes import has_changed_nothing

        if self._before:
            await self._before
        brief = self.feed.brief
        about = headline(brief.goal.objective, 60) if brief.goal else "Answer a message"
        message = f"{about} (turn {brief.turn.number})\n\n{headline(outcome.reply, 500)}"
        await _try(brief.thread_id, lambda h: h.close(message, opened_here=bool(self._before)))
        outcome.untouched = bool(brief.goal and has_changed_nothing(brief.goal))


async def record_external_start(workspace: Path, goal: Goal) -> None:
    await _try(goal.thread_id, lambda history: history.start(workspace, goal))


async def _try(thread_id: str, job: "Callable[[History], object]") -> None:
    from threadgoal.workspace.history import History

    try:
        await call_hook(job, History(thread_id))  # in a thread, so that heartbeats go on
    except Exception as error:
        logging.getLogger("threadgoal").warning("%s: %s", thread_id, error)
