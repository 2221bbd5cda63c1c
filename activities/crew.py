"""What works on a goal of one kind, and which part of it an attempt runs."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from threadgoal.errors import Permanent
from threadgoal.hooks import Check, Judge, ShellCheck
from threadgoal.journal import Journal
from threadgoal.journal.events import Event
from threadgoal.rules.brief import Outcome
from threadgoal.rules.goal import Goal
from threadgoal.settings import Settings
from threadgoal.turn.stopper import Feed
from threadgoal.turn.turn import Agent

from .agent_stage import run_agent
from .attempt import Attempt, Stage
from .check_stage import baseline_id, run_baseline, run_check
from .recording import RecordedAttempt

if TYPE_CHECKING:
    from threadgoal.workspace.history import History
    from threadgoal.workspace.workspace import Workspace


@dataclass(frozen=True)
class Wanted:
    """What a worker knows of a goal when it looks for the goal's kind."""

    thread_id: str
    kind: str | None
    goal: Goal | None
    """Null in a chat turn, which has the kind of the thread's latest goal."""


@dataclass(frozen=True)
class Crew:
    """The agent, check, judge, workspace and settings of one kind, ready for use."""

    agent: Agent | None = None
    check: Check | None = None
    judge: Judge | None = None
    workspace: Workspace | None = None
    settings: Settings = field(default_factory=Settings)
    missing: str = ""
    """Why the goal has no crew, if it has none. Each attempt then halts it with these words."""

    def history(self, thread_folder: Path) -> History | None:
        """The record of the workspace, for the thread that has this folder."""
        if not self.workspace:
            return None
        from threadgoal.workspace.history import History

        return History(self.workspace, thread_folder)

    def prepare(
        self,
        feed: Feed,
        journal: Journal,
        history: History | None,
        emit: Callable[[Event], None] | None,
    ) -> tuple[Attempt, Stage]:
        """The attempt that a brief asks for, and what it is to run."""
        # An app's own agent is not shown the check, which may do more than look.
        command = self.check if isinstance(self.check, ShellCheck) else None
        shown = command if getattr(self.agent, "sees_check", False) else None
        goal, checking = feed.brief.goal, True
        stage: Stage
        if self.missing:
            stage = self._refuse
        elif feed.brief.turn.stage == "check":
            stage = partial(run_check, self.check, self.judge, history)
        elif goal and self._lacks_baseline(goal, bool(command and (shown or history))):
            stage = partial(run_baseline, self.check, history, goal, shown=bool(shown))
            history = None  # what the check's first run leaves behind belongs to the start
        else:
            stage, checking = partial(run_agent, self.agent), False
        make = partial(RecordedAttempt, history) if history else Attempt
        return make(feed, journal, self.settings, shown, emit, checking=checking), stage

    def _lacks_baseline(self, goal: Goal, is_wanted: bool) -> bool:
        taken = goal.baseline.check if goal.baseline else None
        is_wanted = is_wanted or bool(self.settings.optimize or goal.scores)
        return is_wanted and taken != baseline_id(self.check, self.settings)

    async def _refuse(self, attempt: Attempt) -> Outcome:
        raise Permanent(self.missing)


FindCrew = Callable[[Wanted], Awaitable[Crew]]
