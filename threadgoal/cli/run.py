"""`run`: one goal, in one folder, with a worker of its own."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ..client import Thread
from ..errors import NoThread, Refused
from ..home import write_private
from ..rules import commands
from ..rules.views import ThreadState
from . import inputs
from .attend import alone, attend, own_thread
from .changes import Changes
from .live import Screen
from .session import RUN_QUEUE, folder_thread, open_session, run_folder
from .setup import Setup
from .steer import refuse_to_replace
from .terminal import tell, warn


async def run(args: SimpleNamespace) -> int:
    terms = inputs.terms(args)
    commands.parse("amend", terms)
    thread_id = commands.thread_name(folder_thread() if args.thread is None else args.thread)
    with alone(thread_id):
        async with open_session() as session:
            thread, saved = (
                await own_thread(session, thread_id),
                run_folder(thread_id) / "setup.json",
            )
            state = await _state(thread)
            fresh = _starts_fresh(state, terms.get("objective"), args.replace)
            # A new goal inherits nothing, least of all a shell.
            earlier = None if fresh or not saved.exists() else saved.read_bytes()
            setup = Setup.of(args, Setup.model_validate_json(earlier) if earlier else None)
            setup.workspace = setup.workspace or Path.cwd()
            screen = Screen(RUN_QUEUE + thread_id)
            plugin = setup.plugin(screen.on_event)
            changes = Changes(setup.workspace, run_folder(thread_id) / "git")
            if fresh and state:
                await _make_way(thread, state)  # first: the old goal must never get the new set-up
            write_private(saved, setup.model_dump_json())
            await changes.mark_start(again=fresh)
            if fresh:
                await thread.set_goal(**terms)
            else:
                await pick_up(thread, terms)
            if not setup.check and not terms.get("criteria") and fresh:
                warn("With no --check, only the model's word says when the goal is complete.")
            code = await attend(session, thread, plugin, screen)
            if summary := await changes.summary():
                tell(summary)
            if link := session.server.link(thread_id):
                tell(f"History: {link}")
            return code


async def _state(thread: Thread) -> ThreadState | None:
    try:
        return await thread.state()
    except NoThread:
        return None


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


async def pick_up(thread: Thread, terms: dict[str, Any]) -> None:
    if (await thread.state()).turn:
        warn("Picking up a turn that was cut off. That can take 15 seconds.")
    goal = await thread.amend(**terms)
    if goal.stopped and goal.phase != "approval":
        await thread.resume()
