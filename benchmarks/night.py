"""What a night's work adds: lists of goals, taking over after a kill, diff, undo and the report."""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from tests.support.harness import REPO, THREADGOAL, run, started, until
from tests.support.model_server import ModelServer, Say

from .rig import Rig, medians, row, timed, together
from .workload import finishing_turn

AGENT = ("--agent", "benchmarks.workload:writing_turn")


async def _ok(*args: object, **options: object) -> str:
    ran = await run(THREADGOAL, *args, **options)
    assert ran.code == 0, ran.err
    return ran.out


def _repository(rig: Rig, name: str, files: int) -> Path:
    (folder := rig.server.root.with_name(name)).mkdir()
    for number in range(files):
        (folder / f"{number}.txt").write_text(os.urandom(500).hex())
    identity = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@localhost")
    for words in (["init"], ["add", "."], [*identity, "commit", "-m", "Start"]):
        subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)
    return folder


async def takeover(rig: Rig) -> None:
    """From starting `run` after a kill -9 in mid-request, until the model gets the next request."""
    folder, times = _repository(rig, "takeover", 500), []
    with ModelServer(lambda request: Say("slow", delay=60)) as model:
        for _ in range(6):
            seen, began = len(model.requests), time.monotonic()
            command = (THREADGOAL, "run", "Fix it", "--model", "openai-chat:scripted")
            async with started(*command, cwd=folder, env=model.env):
                await until(lambda: len(model.requests) > seen)  # noqa: B023
            times.append(model.requests[seen].at - began)
    row("A new goal, until its first request", f"{times[0]:.1f} s")
    row("After kill -9, median of five", f"{sorted(times[1:])[2]:.1f} s")


async def lists(rig: Rig) -> None:
    """Whole lists with an instant agent that writes one file, in a repository of 500 files."""
    env = {"PYTHONPATH": str(REPO)}
    for order in (("--parallel", "2"), ("--in-order",)):
        for count in (10, 100):
            folder = _repository(rig, f"list{order[0]}{count}", 500)
            (folder / "list.md").write_text("".join(f"- Goal {n}\n" for n in range(count)))
            command = ("run", "--each", "list.md", "--thread", folder.name, "--worktree", *order)
            whole = await timed(partial(_ok, *command, *AGENT, cwd=folder, env=env))
            report = await timed(partial(_ok, "report", "--prefix", f"{folder.name}/"))
            label = f"{count} goals, {' '.join(order)}"
            row(label, f"{whole / count:,.0f} ms a goal, and {report:,.0f} ms for the report")


async def review(rig: Rig) -> None:
    """`diff` and `undo` as commands, for a goal that changed one file."""
    for files in (500, 5000):
        options = {
            "cwd": _repository(rig, f"review{files}", files),
            "env": {"PYTHONPATH": str(REPO)},
        }
        await _ok("run", "Write it", *AGENT, **options)
        (diff,) = await medians(partial(_ok, "diff", **options))
        undo = await timed(partial(_ok, "undo", "--yes", **options))
        row(f"{files:,} files", f"diff {diff:,.0f} ms, undo {undo:,.0f} ms")


async def reports(rig: Rig) -> None:
    """`report` and `list` over complete goals."""

    async def finish() -> None:
        await (thread := rig.thread()).set_goal("Write the release notes")
        await thread.wait()

    async def shown(count: int) -> bool:
        return (await rig.client.count_workflows("GoalPhase = 'complete'")).count == count

    for count, more in ((200, 200), (2000, 1800)):
        async with rig.worker(finishing_turn):
            await together(finish() for _ in range(more))
        await until(partial(shown, count), 120)
        report, listing = await medians(partial(_ok, "report"), partial(_ok, "list"))
        row(f"{count:,} threads", f"report {report:,.0f} ms, list {listing:,.0f} ms")


async def start_up(rig: Rig) -> None:
    """Commands, beside the time that Python takes to import what any client needs."""
    async with rig.worker(finishing_turn):
        await (thread := rig.thread()).set_goal("Write the release notes", drive="scheduled")
        imports = partial(run, sys.executable, "-c", "import temporalio.client, pydantic")
        names = ("status", "pause", "log", "todos")
        commands = [partial(_ok, name, "--thread", thread.id) for name in names]
        base, *times = await medians(imports, *commands, repeats=15)
    for name, took in zip(names, times, strict=True):
        row(name, f"{took:.0f} ms, imports {base:.0f} ms: {took / base:.2f}x")
