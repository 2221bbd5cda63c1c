"""The options that `run` keeps for a goal. They stay on this machine, out of any signal."""

import asyncio
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from ...errors import Refused
from ...local.home import thread_folder, thread_path, write_private
from ...rules.goal import Goal
from ...workspace.worktree import Worktree
from ..options import AgentOptions, RunOptions
from ..terminal import warn
from .agent_setup import AgentSetup


@dataclass
class ListItem:
    """A goal's place in its list, and what the list was last given."""

    position: int = 0
    check: str | None = None
    """The item's own, which it has in place of the list's."""
    parallel: int = 1
    in_order: bool = False
    terms: dict[str, Any] = field(default_factory=dict)
    total_budget: float | None = None


@dataclass
class Saved(AgentSetup):
    """An agent set-up for one goal."""

    goal_id: str | None = None
    """No other goal gets these options, or their shell."""
    worktree: bool = False
    item: ListItem | None = None

    @staticmethod
    def given(
        options: AgentOptions, how: RunOptions, before: "Saved | None", *, begun: bool
    ) -> "Saved":
        """What was given, over what was saved. `begun` says that there is unfinished work."""
        setup = (before or Saved()).overlaid(options)
        setup.workspace = setup.workspace or Path.cwd()
        if how.worktree and begun and before and not before.worktree:
            cause = "This work began without --worktree, so it goes on in this folder."
            raise Refused("invalid", f"{cause} Leave that out, or use another --thread.")
        setup.worktree = setup.worktree or how.worktree
        if setup.worktree and not begun and Worktree.has_uncommitted(setup.workspace, how.each):
            warn("The work starts from your last commit, without your uncommitted changes.")
        return setup

    @staticmethod
    def load(thread_id: str) -> "Saved | None":
        file = thread_path(thread_id) / "setup.json"
        return _AS_JSON.validate_json(file.read_bytes()) if file.exists() else None

    @staticmethod
    def of(goal: Goal) -> "Saved | None":
        saved = Saved.load(goal.thread_id)
        return saved if saved and saved.goal_id == goal.first_id else None

    def save(self, goal: Goal) -> None:
        self.goal_id = goal.first_id
        write_private(
            thread_folder(goal.thread_id) / "setup.json", _AS_JSON.dump_json(self).decode()
        )

    async def plan_worktree(self, thread_id: str, after: str | None = None) -> None:
        """Settle where the thread's branch will start: here, or at the result of another thread."""
        if self.worktree and self.workspace:
            earlier = Worktree.of(after) if after else None
            base = earlier.branch if earlier else "HEAD"
            await asyncio.to_thread(Worktree.plan, thread_id, self.workspace, base)

    def ready_for(self, thread_id: str) -> "Saved":
        """These options with the goal's own check and folder. A worktree is made now."""
        ready = replace(self, check=(self.item and self.item.check) or self.check)
        if not (self.worktree and self.workspace):
            return ready
        worktree = Worktree.of(thread_id) or Worktree.plan(thread_id, self.workspace)
        worktree.create()
        return replace(ready, workspace=worktree.workspace)


_AS_JSON = TypeAdapter(Saved)
