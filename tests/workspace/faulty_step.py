"""One step of the random test, in a process of its own so that it can be killed."""

import asyncio
import json
import sys
from pathlib import Path
from random import Random

from threadgoal import GoalError, GoalPlugin, TurnResult, command_check
from threadgoal.rules.state import State
from threadgoal.testing import SimulatedThread
from threadgoal.workspace import removal, undo
from threadgoal.workspace.history import History
from threadgoal.workspace.workspace import Workspace
from threadgoal.workspace.worktree import Worktree, making

from . import random_work
from .repositories import folder_of, planned

COMMAND = f"{sys.executable} -S check.py"


def make(project, fault, seed):
    making.create(Worktree.of(folder_of("t")) or planned("t", project))


async def work(project, fault, seed):
    """Scripted: changes files at random, has the check depend on some, and claims."""
    random, saved = Random(seed), project.with_name("state.json")
    workspace = Workspace.of(Worktree.of(folder_of("t")) or project)

    async def agent(turn):
        fault.armed, root = False, workspace.folder
        made = [random_work.change(random, root) for _ in range(6)] if turn.number < 3 else []
        plain = [name for name in made if name and (root / name).is_file()]
        sizes = {name: (root / name).stat().st_size for name in plain[: random.randint(1, 2)]}
        (root / "end").write_text("fixed")
        (root / "manifest.json").write_text(json.dumps(sizes | {"end": 5}))
        fault.armed = True
        await turn.call("goal_complete", {"evidence": "The sizes are right."})
        return TurnResult(made_progress=turn.number < 4)

    thread, fault.armed = SimulatedThread("t"), False
    thread._workflow._folder = folder_of("t")
    # Temporal would keep the goal through a kill. A new journal has none of the old entries.
    if saved.exists():
        thread._workflow.state = State.model_validate_json(saved.read_text())
    else:
        await thread.set_goal("Write the manifest")
        saved.write_text(thread._workflow.state.model_dump_json())
    await thread._store.has("opened before any fault")
    fault.armed = True
    async with thread.worker(GoalPlugin(agent, check=command_check(COMMAND, workspace))):
        goal = await thread.wait()
        fault.armed = False
    project.with_name("goal.json").write_text(goal.model_dump_json())


def go_back(project, fault, to):
    history = History.stored(folder_of("t"))
    if (plan := undo.plan(history, to)).files:
        failed = undo.carry_out(history, plan)
        history.workspace.commit("Undo")
        if failed:
            raise GoalError(str(failed))


async def delete(project, fault, seed):
    await removal.remove_thread(folder_of("t"), lambda: asyncio.sleep(0))


def main(step, project, after, kills, argument):
    """Exits with 0 if the step ended, 1 if it failed with a cause, and 9 if it was killed."""
    try:
        result = globals()[step](Path(project), random_work.Fault(after, kills), argument)
        if result:
            asyncio.run(result)
    except (GoalError, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(1)
