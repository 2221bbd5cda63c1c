"""Telling a person who is away that a goal has stopped: `--notify` and `--on-stop`.

A notice that fails is tried a few times and then dropped, so that it never holds up the work.
"""

import asyncio
import os
from contextlib import aclosing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from temporalio import activity

from ...client.folder import thread_folder
from ...client.goals import Goals
from ...client.thread import Thread
from ...display import words
from ...errors import GoalError, Refused
from ...rules.state import Change
from ...rules.text import KB, clip, headline, inert
from ...workspace import process
from ...workspace.worktree import Worktree
from ..names import Serving, thread_flag
from ..see.view import next_command
from ..terminal import warn

WITHIN = 30
"""Seconds for a notice, with all its tries, and for the command."""
PAUSES = (0, 1, 4)
_BY_THE_USER = ("paused", "replaced", "cleared")


@dataclass
class Notices:
    """An `on_change` hook. `outlives_stops` says that the worker outlives a stop."""

    url: str | None
    command: str | None
    folder: Path
    outlives_stops: bool

    async def on_change(self, change: Change) -> None:
        if change.kind != "stop":
            return
        jobs = {"--notify": self._notify(change), "--on-stop": self._run(change)}
        limited = (asyncio.wait_for(job, WITHIN) for job in jobs.values())
        errors = await asyncio.gather(*limited, return_exceptions=True)
        for flag, error in zip(jobs, errors, strict=True):
            if error:
                cause = str(error) or f"It took over {WITHIN} s."
                warn(f"Warning: {flag} failed for {change.thread_id}. {cause}")

    async def _run(self, change: Change) -> None:
        if self.command:
            told = change.model_dump_json() + "\n"
            code, output = await process.run(self.command, self.folder, os.environ, told)
            if code:
                raise GoalError(f"It exited with {code}. {headline(output, 300)}")

    async def _notify(self, change: Change) -> None:
        if not (self.url and change.goal) or change.reason in _BY_THE_USER:
            return
        title = inert(f"threadgoal: {change.reason}: {headline(change.goal.title, 60)}")
        kind = "success" if change.goal.verified_by else "warning"
        body, waiting = await self._body(change), list(services(self.url))
        for pause in PAUSES:
            await asyncio.sleep(pause)
            sent = await asyncio.gather(*(_send(each, title, body, kind) for each in waiting))
            if not (waiting := [each for each, ok in zip(waiting, sent, strict=True) if not ok]):
                return
        raise GoalError(f"{waiting[0].service_name} did not take the notice.")

    async def _body(self, change: Change) -> str:
        goal, name = change.goal, change.thread_id
        assert goal
        command: str | None = f"threadgoal status{thread_flag(name, named=True)}"
        why = words.why(goal) if goal.phase == change.reason else change.detail
        with suppress(GoalError):
            state = await Goals(activity.client()).thread(name).state()
            serving = Serving(
                activity.info().task_queue, has_worker=self.outlives_stops, named=True
            )
            command = next_command(state, serving) or command
        worktree = Worktree.of(await thread_folder(activity.client(), name))
        is_complete = change.reason == "complete"
        if is_complete and worktree and await asyncio.to_thread(worktree.has_work_to_merge):
            command = f"threadgoal merge{thread_flag(name, named=True)}"
        spend = ", ".join(f"{label.lower()} {text}" for label, text, _ in words.spend(goal))
        # The reason may hold the model's words, which must not pass for a line of ours.
        reason = "\n> ".join(clip(why or "", KB).splitlines())
        reason = f"Why: {reason}" if reason else ""
        lines = (reason, words.remarks(goal), f"Spent: {spend}.", f"Next: {command}")
        return inert("\n".join(filter(None, lines)))


def services(url: str) -> Any:
    """Where the notices go. The URL may hold a password, so no error repeats it."""
    from apprise import Apprise

    if not (found := Apprise()).add(url):
        raise Refused("invalid", "--notify takes an Apprise URL, such as ntfy://my-topic.")
    return found


async def _send(service: Any, title: str, body: str, kind: str) -> bool:
    from apprise import Apprise

    sending = Apprise(service).async_notify(body, title, notify_type=kind, body_format="text")
    return bool(await sending)


async def sent(thread: Thread) -> None:
    """Wait for the thread's notices to go out, before its worker leaves."""
    with suppress(TimeoutError, GoalError):
        async with asyncio.timeout(WITHIN + 5), aclosing(thread.watch()) as states:
            async for state in states:
                if not state.undelivered_changes:
                    return
