"""`run`: one goal, in one folder, with a worker of its own."""

from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from ...client.thread import Thread
from ...errors import Refused
from ...local.home import thread_folder, write_private
from ...rules import commands
from ...rules.goal import Goal
from ...rules.views import ThreadState
from ...workspace.changes import changed_files, summary
from ..inputs import goal_fields
from ..options import AgentOptions, Terms
from ..see.live import Screen
from ..session import RUN_QUEUE, Place, Session, folder_thread, refuse_to_replace
from ..terminal import tell, warn
from .agent_setup import AgentSetup
from .attend import alone, attend

_SAVED = TypeAdapter(AgentSetup)


async def run(name: str | None, terms: Terms, options: AgentOptions, replace: bool) -> int:
    fields = goal_fields(terms, "amend")
    name = commands.thread_name(folder_thread() if name is None else name)
    with alone(name):
        async with Session() as session:
            thread = await session.thread(name, RUN_QUEUE + name)
            state = await thread.state() if await thread.exists() else None
            fresh = _starts_fresh(state, fields.get("objective"), replace)
            saved = thread_folder(name) / "setup.json"
            setup = AgentSetup.of(options, None if fresh else _load(saved, state))
            setup.workspace = setup.workspace or Path.cwd()
            await setup.require_sandbox()
            screen = Screen(Place(RUN_QUEUE + name))
            plugin = setup.plugin(screen.on_event)
            if fresh and state:
                await _make_way(thread, state)
            goal = await (thread.set_goal(**fields) if fresh else pick_up(thread, fields))
            setup.goal_id = goal.inherits or goal.goal_id
            write_private(saved, _SAVED.dump_json(setup).decode())
            plugin.activities_on = partial(plugin.activities_on, only_goal=setup.goal_id)
            if fresh and not (setup.check or goal.criteria):
                warn("With no --check, only the model's word says when the goal is complete.")
            code = await attend(session, thread, plugin, screen)
            if (changed := changed_files(name, setup.goal_id)) is not None:
                tell(summary(changed))
            session.tell_link(thread)
            return code


def _load(saved: Path, state: ThreadState | None) -> AgentSetup | None:
    """The saved options, if they were for this goal. No other gets them, or their shell."""
    setup, goal = (
        _SAVED.validate_json(saved.read_bytes()) if saved.exists() else None,
        state and state.goal,
    )
    return setup if setup and goal and setup.goal_id == (goal.inherits or goal.goal_id) else None


def _starts_fresh(state: ThreadState | None, objective: str | None, replace: bool) -> bool:
    goal = state.goal if state else None
    if objective is None:
        if not goal:
            way = 'threadgoal run "make the tests pass" --model NAME --check "pytest -q"'
            raise Refused("no_goal", f"There is no goal to pick up. Give an objective: {way}")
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


async def pick_up(thread: Thread, terms: dict[str, Any]) -> Goal:
    if (await thread.state()).turn:
        warn("Picking up a turn that was cut off. That can take 15 seconds.")
    goal = await thread.amend(**terms)
    if goal.stopped and goal.phase != "approval":
        await thread.resume()
    return goal
