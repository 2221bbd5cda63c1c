"""What the morning costs for each branch: the report, and the merge."""

import asyncio
from functools import partial
from pathlib import Path

from tests.support.harness import REPO
from threadgoal.workspace.git import git
from threadgoal.workspace.worktree import Worktree
from threadgoal.workspace.worktree.conflicts import conflicts

from .night import AGENT, _ok, _repository
from .rig import Rig, row, timed


async def merges(rig: Rig) -> None:
    """Each branch adds a file to a repository of 50, with `true` as the check, unsandboxed."""
    for count in (10, 100):
        folder = _repository(rig, f"merge{count}", 50)
        (folder / "list.md").write_text("".join(f"- Goal {n}\n" for n in range(count)))
        command = partial(_ok, cwd=folder, env={"PYTHONPATH": str(REPO)})
        options = ("--worktree", "--parallel", "4", "--check", "true", "--no-sandbox")
        await command("run", "--each", "list.md", *options, *AGENT)
        for words in (["report"], ["merge", "--yes"]):
            took = await timed(partial(command, *words))
            row(f"{count} branches: {words[0]}", f"{took:,.0f} ms, {took / count:.0f} ms a branch")
        assert git(folder, "rev-list", "--count", "--merges", "HEAD") == str(count)
        took = await timed(partial(asyncio.to_thread, conflicts, _all_in_conflict(folder, count)))
        row(f"{count} branches: finding that every pair conflicts", f"{took:,.0f} ms")


def _all_in_conflict(folder: Path, count: int) -> list[Worktree]:
    start = git(folder, "rev-parse", "HEAD")
    for number in range(count):
        git(folder, "checkout", "-b", f"b{number}", start)
        (folder / "0.txt").write_text(str(number))
        git(folder, "commit", "-am", "Change it")
    git(folder, "checkout", start)
    return [Worktree(folder, f"t{n}", str(folder), ".", f"b{n}", start) for n in range(count)]
