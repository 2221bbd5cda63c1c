"""What the sandbox, snapshots and the protection of tests add, on small and large projects."""

import asyncio
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from threadgoal import Goal, Sandbox, command_check
from threadgoal.workspace.history import History
from threadgoal.workspace.snapshots import fingerprint, known

from .rig import Rig, medians, row, timed


def _project(folder: Path, files: int) -> None:
    for n in range(files):
        file = folder / ("tests" if n % 5 == 0 else "src") / str(n // 100) / f"file{n}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value = {n}\n" * 100)
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    subprocess.run(["git", "add", "."], cwd=folder, check=True)


async def _snapshots(files: int, goal: Goal, folder: Path) -> None:
    history = History(goal.thread_id)
    row(f"{files} files: the store at the start", f"{history.file.stat().st_size / 1e6:.1f} MB")
    for number, where in enumerate(("", ", in a new process"), 1):
        history.open_turn(folder, goal, number)
        size = history.file.stat().st_size
        (folder / "src/0/file1.py").write_bytes(os.urandom(10_000))
        if where:
            known.cache_clear()
        took = await timed(partial(asyncio.to_thread, history.close, "A turn"))
        grown = (history.file.stat().st_size - size) / 1000
        row(f"{files} files: a snapshot of 10 kB changed{where}", f"{took:.0f} ms, {grown:.0f} kB")


async def workspace(rig: Rig) -> None:
    """A check of `true`, in a Git repository where one file in five is a test."""
    for files in (500, 5000, 50_000):
        with tempfile.TemporaryDirectory() as name:
            _project(folder := Path(name), files)
            goal = Goal(thread_id=name, goal_id=name, objective="a", created_at=0, updated_at=0)
            bare, boxed = (command_check("true", folder, sandbox=box) for box in (None, Sandbox()))
            plain, inside = await medians(bare.run, boxed.run)
            row(f"{files} files: added by the sandbox", f"{inside - plain:.0f} ms")
            jobs = {
                "recording the start": partial(boxed.record_start, goal),
                "a claim": partial(boxed.verify, goal, 60),
                "a look for changes": partial(asyncio.to_thread, fingerprint, folder),
            }
            for measure, job in jobs.items():
                row(f"{files} files: {measure}", f"{await timed(job):.0f} ms")
            await _snapshots(files, goal, folder)
            (folder / "tests/0/file0.py").write_text("")
            row(
                f"{files} files: a claim with a changed test",
                f"{await timed(jobs['a claim']):.0f} ms",
            )
