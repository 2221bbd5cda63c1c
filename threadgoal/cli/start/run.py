"""`run`: one goal, in one folder, with a worker of its own."""

import asyncio
from functools import partial
from pathlib import Path
from typing import Any

from ...client.merging import doubt_if_changed
from ...client.thread import Thread
from ...errors import Refused
from ...rules import commands
from ...rules.goal import Goal
from ...rules.views import ThreadState
from ...workspace.history import changes_of
from ...workspace.removal import make_way_for_next_goal
from ...workspace.worktree import Worktree
from ..changes import tell_kept
from ..inputs import added_up, goal_fields
from ..locks import is_in_background, only_run
from ..names import RUN_QUEUE, Serving, folder_thread, thread_flag
from ..options import AgentOptions, GoalOptions, RunOptions
from ..see.live import Screen
from ..see.watch import listed, watch_one
from ..session import Session, refuse_to_replace
from ..terminal import tell, warn
from . import background
from .attend import attend
from .runner import serving, start_list
from .saved import Saved
from .saved_kinds import SavedKinds
from .takeover import take_over


async def run(
    name: str | None, terms: GoalOptions, options: AgentOptions, how: RunOptions, replace: bool
) -> tuple[int, Goal | None]:
    """Returns the exit code, and the goal as it stood at the end."""
    fields = goal_fields(terms, "amend")
    name = commands.thread_name(folder_thread() if name is None else name)
    async with Session() as session:
        with only_run(folder := await session.folder(name), name):
            await take_over(session.client, name, [name])
            thread = await session.thread(name, RUN_QUEUE + name)
            state = await thread.state() if await thread.exists() else None
            fresh = _starts_fresh(state, fields.get("objective"), replace)
            goal = None if fresh or not state else state.goal
            fields = added_up(fields, goal)
            if state and goal:
                await asyncio.to_thread(Saved.upgrade, folder, state)
            before = Saved.of(folder, goal) if goal else None
            await (setup := Saved.given(options, how, before, begun=not fresh)).require_sandbox()
            if fresh and (earlier := Worktree.of(folder)) and not (state and state.turn):
                tell_kept(await make_way_for_next_goal(earlier))
            await setup.plan_worktree(folder, name)
            screen = Screen(Serving(RUN_QUEUE + name))
            kinds = SavedKinds(outlives_stops=False)
            await asyncio.to_thread(kinds.make, setup, folder, name)  # so that a mistake shows now
            if fresh and state:
                await _make_way(thread, state)
            if fresh and not (setup.check or setup.score or fields.get("criteria")):
                warn("With no --check, only the model's word says when the goal is complete.")

            # A process in the background must not begin before the options are saved.
            if detached := is_in_background(folder):
                await background.end_if_outdated(folder)
            if fresh:
                goal = await thread.set_goal(**fields, queued=detached)
            assert goal
            setup.save(folder, goal)
            await doubt_if_changed(thread, goal)
            await pick_up(thread, {} if fresh else fields)
            start = partial(start_list, session, name, [name])
            if detached or how.detach:
                await start()
                await listed(session, name, [name])
                background.start(folder, name)
            else:
                worker = serving(session, name, kinds.plugin(screen.on_event), start)
                code = await attend(thread, worker, screen)
        if how.detach:
            return 0, goal
        if detached:
            code = await watch_one(session, thread)
        _tell_changes(folder, goal, setup, complete=code == 0)
        session.tell_link(thread)
        if screen.state:
            return code, screen.state.goal
        return code, await (await session.thread(name)).goal()  # its worker may have ended


def _tell_changes(folder: Path, goal: Goal, setup: Saved, *, complete: bool) -> None:
    if changes := changes_of(folder, goal.goal_id):
        tell(changes.summary())
    worktree = Worktree.of(folder) if setup.worktree else None
    if worktree and worktree.has_work_to_merge():
        way = f" To merge it: threadgoal merge{thread_flag(goal.thread_id)}"
        tell(f"The work is on the branch {worktree.branch}.{way * complete}")


def _starts_fresh(state: ThreadState | None, objective: str | None, replace: bool) -> bool:
    goal = state.goal if state else None
    if objective is None:
        if not goal:
            way = 'threadgoal run "make the tests pass" --model NAME --check "pytest -q"'
            cause = f"There is no goal to pick up. Give an objective: {way}"
            raise Refused("no_goal", f"{cause}\nTo pick up a list, give its --each again.")
        return False
    if not replace:
        refuse_to_replace(goal, objective)
    return replace or not goal or goal.status == "complete"


async def _make_way(thread: Thread, state: ThreadState) -> None:
    """The last goal's conversation and todos go with it. A list written since then stays."""
    goal, items = state.goal, state.todos.items if state.todos else []
    await thread.clear()
    await thread.resume(fresh=True)
    if goal and (goal.status != "complete" or all(item.status == "completed" for item in items)):
        await thread.delete_todos()


async def pick_up(thread: Thread, terms: dict[str, Any]) -> None:
    goal = await thread.amend(**terms)
    if goal.queued or (goal.stopped and goal.phase != "approval"):
        await thread.resume()
