"""The options that `run` keeps for a goal. They stay on this machine, out of any signal."""

import asyncio
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from ...errors import Refused
from ...local.home import write_private
from ...rules.goal import Goal
from ...rules.text import listed
from ...rules.views import ThreadState
from ...workspace.history import History
from ...workspace.new_start import move_start
from ...workspace.workspace import Workspace
from ...workspace.worktree import Worktree, copies, making
from ..options import AgentOptions, RunOptions
from ..terminal import warn
from .agent_setup import AgentSetup

FILE = "setup.json"


@dataclass
class ListItem:
    """A goal's place in its list, and what the list was last given."""

    position: int = 0
    check: str | None = None
    """The item's own, which it has in place of the list's."""
    own_terms: dict[str, Any] = field(default_factory=dict)
    allow_test_changes: bool | None = None
    objective: str | None = None
    """As the file last gave it, with the shared context."""
    parallel: int = 1
    in_order: bool = False
    terms: dict[str, Any] = field(default_factory=dict)
    total_budget: float | None = None


@dataclass
class Saved(AgentSetup):
    """An agent set-up for one goal. It is kept in the folder of the goal's thread."""

    goal_id: str | None = None
    """No other goal gets these options, or their shell."""
    worktree: bool = False
    item: ListItem | None = None

    @staticmethod
    def given(
        options: AgentOptions, how: RunOptions, before: Saved | None, *, begun: bool
    ) -> Saved:
        """What was given, over what was saved. `begun` says that there is unfinished work."""
        setup = (before or Saved()).overlaid(options)
        setup.workspace = setup.workspace or Path.cwd()
        if how.worktree and begun and before and not before.worktree:
            cause = "This work began without --worktree, so it goes on in this folder."
            raise Refused("invalid", f"{cause} Leave that out, or use another --thread.")
        setup.worktree = setup.worktree or how.worktree
        if setup.worktree and not begun:
            _tell_what_stays_behind(setup.workspace, how.each)
        return setup

    @staticmethod
    def load(thread_folder: Path) -> Saved | None:
        """If the project has been moved, its paths lead to where it is now."""
        if not (thread_folder / FILE).exists():
            return None
        saved = _AS_JSON.validate_json((thread_folder / FILE).read_bytes())
        if not (saved.worktree and (worktree := Worktree.of(thread_folder))):
            return saved
        paths = {name: value for name, value in vars(saved).items() if isinstance(value, Path)}
        moved: dict[str, Any] = {name: worktree.moved(path) for name, path in paths.items()}
        return replace(saved, **moved)

    @staticmethod
    def of(thread_folder: Path, goal: Goal) -> Saved | None:
        saved = Saved.load(thread_folder)
        return saved if saved and saved.goal_id == goal.first_id else None

    @staticmethod
    def upgrade(thread_folder: Path, state: ThreadState) -> None:
        """Tie the options of release 0.1.0, which name no goal, to the one that they were for.

        That release saved them when it picked a goal up, or just before it set one.
        """
        saved, goal = Saved.load(thread_folder), state.goal
        if not (saved and goal) or saved.goal_id:
            return
        saved_at = (thread_folder / FILE).stat().st_mtime
        earlier = (past for past in state.past_goals if past.first_id != goal.first_id)
        if all(past.updated_at.timestamp() <= saved_at + 0.02 for past in earlier):
            if saved.workspace and saved.workspace.is_dir():
                History(Workspace.of(saved.workspace), thread_folder).start_as_first_release_did(
                    goal
                )
            saved.save(thread_folder, goal)

    def save(self, thread_folder: Path, goal: Goal | None = None) -> None:
        self.goal_id = goal.first_id if goal else self.goal_id
        write_private(thread_folder / FILE, _AS_JSON.dump_json(self).decode())

    async def plan_worktree(
        self, thread_folder: Path, thread_id: str, after: Path | None = None
    ) -> None:
        """Settle where the thread's branch will start: here, or at the result of another thread.

        `after` is that thread's folder. Once its work is merged, the user's last commit has it.
        """
        if self.worktree and self.workspace:
            earlier = Worktree.of(after) if after else None
            base = earlier.branch if earlier and not earlier.is_merged() else None
            await asyncio.to_thread(making.plan, thread_folder, thread_id, self.workspace, base)

    def own_check(self) -> Saved:
        """These options with the check of the goal's own item, and its say on the tests."""
        item = self.item or ListItem()
        allowed = item.allow_test_changes
        return replace(
            self,
            check=item.check or self.check,
            allow_test_changes=self.allow_test_changes if allowed is None else allowed,
        )

    def ready_workspace(self, thread_folder: Path, thread_id: str) -> Workspace | None:
        """The goal's workspace. A worktree is made now."""
        if not (self.worktree and self.workspace):
            return None
        worktree = Worktree.of(thread_folder) or making.plan(
            thread_folder, thread_id, self.workspace
        )
        was_merged = not worktree.start and worktree.is_merged()
        making.create(worktree)
        if was_merged and (history := History.stored(thread_folder)) and history.workspace.worktree:
            move_start(history)
        return Workspace.of(worktree)


def _tell_what_stays_behind(source: Path, list_file: Path | None) -> None:
    choice = copies.choose(making.checkout_of(source))
    if making.has_uncommitted(source, list_file):
        warn("The work starts from your last commit, without your uncommitted changes.")
    lacking = [f"{name} (secret)" for name in choice.secret]
    lacking += [f"{name} (too large)" for name in choice.too_large]
    lacking += [f"{name} (it builds your checkout)" for name in choice.tied]
    if lacking:
        way = f"To have one copied, list it in {copies.INCLUDE}"
        warn(listed(f"The worktree will lack these ignored files. {way}:", lacking))


_AS_JSON = TypeAdapter(Saved)
