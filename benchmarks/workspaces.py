"""What the sandbox, snapshots and the protection of tests add, on small and large projects."""

import asyncio
import os
import random
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from threadgoal import Goal, Sandbox, command_check
from threadgoal.workspace.git import git
from threadgoal.workspace.history import History
from threadgoal.workspace.workspace import Workspace
from threadgoal.workspace.worktree import making

from .rig import Rig, medians, row, timed


def _project(folder: Path, files: int) -> None:
    for n in range(files):
        file = folder / ("tests" if n % 5 == 0 else "src") / str(n // 100) / f"file{n}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value = {n}\n" * 100)
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "-c", "gc.auto=0", "commit", "-qm", "Start")


async def _in_thread(job: Callable[..., object], *args: object) -> float:
    return await timed(partial(asyncio.to_thread, job, *args))


async def _snapshots(label: str, goal: Goal, history: History) -> None:
    folder, store = history.workspace.folder, history.folder / "snapshots.db"
    row(f"{label}: the store at the start", f"{store.stat().st_size / 1e6:.1f} MB")
    for number, where in enumerate(("", ", in a new process"), 1):
        history.open_turn(goal, number)
        size = store.stat().st_size
        (folder / "src/0/file1.py").write_bytes(os.urandom(10_000))
        closing = History(Workspace(folder), history.folder) if where else history
        took = await _in_thread(closing.close_turn)
        grown = (store.stat().st_size - size) / 1000
        row(f"{label}: a snapshot of 10 kB changed{where}", f"{took:.0f} ms, {grown:.0f} kB")


async def _claims(label: str, goal: Goal, history: History, sandbox: Sandbox | None) -> None:
    """All that the check's attempt does in the workspace, with its snapshots and commits."""
    workspace = history.workspace
    check = command_check("true", workspace, sandbox=sandbox)

    async def claim() -> None:
        history.open_turn(goal, 3)
        workspace.commit("Before")
        assert (await check.verify(goal, history, 60)).result.passed
        history.close_turn()
        workspace.commit("After")

    await check.record_start(goal, history)
    row(f"{label}: a claim", f"{await timed(claim):.0f} ms")
    original = (test := workspace.folder / "tests/0/file0.py").read_text()
    test.write_text("")
    row(f"{label}: a claim with a changed test", f"{await timed(claim):.0f} ms")
    test.write_text(original)


async def _diffs(goal: Goal, history: History) -> None:
    """Each is timed beside `git diff`, with its counts of lines, in the same repository."""
    folder = history.workspace.folder
    numbers = [f"{random.randrange(99_999)},\n" for _ in range(900_000)]
    (data := folder / "data.json").write_text("".join(numbers))
    cases = {
        "one line of 900,000": {data: "".join([numbers[0], "1,\n", *numbers[2:]])},
        "a line in each of 2,000 files": {
            file: f"{file.read_text('latin-1')}more\n" for file in [*folder.glob("src/*/*")][:2000]
        },
    }
    for number, (label, files) in enumerate(cases.items(), 4):
        git(folder, "add", ".")
        history.open_turn(goal, number)
        for file, text in files.items():
            file.write_text(text)
        history.close_turn()
        jobs = (partial(history.diff, number), partial(git, folder, "diff", "--binary"))
        ours, gits = await medians(*(partial(asyncio.to_thread, job) for job in jobs))
        row(f"a diff of {label}", f"{ours:.0f} ms, and {gits:.0f} ms for Git")


async def workspace(rig: Rig) -> None:
    """A check of `true`, in a Git repository where one file in five is a test."""
    for files in (500, 5000, 50_000):
        with tempfile.TemporaryDirectory() as name:
            _project(folder := Path(name, "project"), files)
            await asyncio.sleep(2)  # or the files would be read again, as they are so new
            goal = Goal(thread_id="t", goal_id="g", objective="a", created_at=0, updated_at=0)
            history, label = History(Workspace(folder), Path(name, "thread")), f"{files} files"
            bare, boxed = (command_check("true", folder, sandbox=box) for box in (None, Sandbox()))
            plain, inside = await medians(bare.run, boxed.run)
            row(f"{label}: added by the sandbox", f"{inside - plain:.0f} ms")
            row(f"{label}: recording the start", f"{await _in_thread(history.start, goal):.0f} ms")
            looking = await _in_thread(history.workspace.fingerprint)
            row(f"{label}: a look for changes", f"{looking:.0f} ms")
            await _snapshots(label, goal, history)
            await _claims(label, goal, history, Sandbox())
            await _claims(f"{label}, with no sandbox", goal, history, None)

            worktree = making.plan(Path(name, "branch"), "t", folder)
            making_it = await _in_thread(making.create, worktree)
            row(f"{label}: making a worktree", f"{making_it:.0f} ms")
            await asyncio.sleep(2)
            on_branch = History(Workspace.of(worktree), worktree.folder)
            await _claims(f"{label}, in a worktree", goal, on_branch, Sandbox())
            if files == 50_000:
                await _diffs(goal, history)
