"""What the morning costs for each branch: the report, and the merge."""

import asyncio
from functools import partial
from pathlib import Path

from tests.support.harness import until
from threadgoal.cli.start.saved import Saved
from threadgoal.workspace.git import git
from threadgoal.workspace.history import History
from threadgoal.workspace.worktree import Worktree
from threadgoal.workspace.worktree.conflicts import conflicts

from .night import _ok, _repository
from .rig import Rig, row, timed, together


async def merges(rig: Rig) -> None:
    """Each branch adds a file to a repository of 50, with `true` as the check, unsandboxed."""
    for count in (10, 100):
        folder = _repository(rig, f"merge{count}", 50)
        async with rig.worker():
            await together(_complete_goal(rig, folder, number) for number in range(count))
        await until(partial(_is_listed, rig, folder.name, count))
        for words in (["report"], ["merge", "--yes"]):
            took = await timed(partial(_ok, *words, "--prefix", f"{folder.name}/", cwd=folder))
            row(f"{count} branches: {words[0]}", f"{took:,.0f} ms, {took / count:.0f} ms a branch")
        assert git(folder, "rev-list", "--count", "--merges", "HEAD") == str(count)
        took = await timed(partial(asyncio.to_thread, conflicts, _all_in_conflict(folder, count)))
        row(f"{count} branches: finding that every pair conflicts", f"{took:,.0f} ms")


async def _is_listed(rig: Rig, name: str, count: int) -> bool:
    return (
        len([row async for row in rig.goals.threads(phase="complete", prefix=f"{name}/")]) == count
    )


async def _complete_goal(rig: Rig, project: Path, number: int) -> None:
    """What a night leaves of one goal. Running the night itself would take several times longer."""
    thread = rig.goals.thread(f"{project.name}/{number:03}")
    goal = await thread.set_goal(f"Goal {number}", drive="scheduled")
    folder = await thread.folder()

    def work() -> None:
        setup = Saved(workspace=project, worktree=True, check="true", sandbox=False)
        setup.save(folder, goal)
        history = History(setup.ready_workspace(folder, thread.id), folder)
        history.open_turn(goal, 1)
        (history.workspace.folder / f"new{number}.txt").write_text("New.")
        history.close_turn()
        history.commit("Add a file")
        history.note(verified=history.work_id())

    await asyncio.to_thread(work)
    await thread.complete()


def _all_in_conflict(folder: Path, count: int) -> list[Worktree]:
    start = git(folder, "rev-parse", "HEAD")
    for number in range(count):
        git(folder, "checkout", "-b", f"b{number}", start)
        (folder / "0.txt").write_text(str(number))
        git(folder, "commit", "-am", "Change it")
    git(folder, "checkout", start)
    return [Worktree(folder, f"t{n}", str(folder), ".", f"b{n}", start) for n in range(count)]
