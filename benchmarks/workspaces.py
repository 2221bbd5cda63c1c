"""What the sandbox and the protection of tests add, on small and large projects."""

import asyncio
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from threadgoal import Goal, Sandbox, command_check
from threadgoal.workspace.snapshots import fingerprint

from .rig import Rig, medians, row, timed


def _project(folder: Path, files: int) -> None:
    for n in range(files):
        file = folder / ("tests" if n % 5 == 0 else "src") / str(n // 100) / f"file{n}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value = {n}\n" * 100)
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    subprocess.run(["git", "add", "."], cwd=folder, check=True)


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
            (folder / "tests/0/file0.py").write_text("")
            row(
                f"{files} files: a claim with a changed test",
                f"{await timed(jobs['a claim']):.0f} ms",
            )
