"""The agent behind `--exec`: a shell command, run once for each turn."""

import asyncio
import json
import time
from pathlib import Path

from ...errors import GoalError, Permanent
from ...rules.text import KB, clip, digest
from ...rules.todos import markdown
from ...toolbox import ToolResult
from ...turn.turn import Turn, TurnResult
from ...workspace import process
from ...workspace.prepared import Ran
from ...workspace.sandbox import Sandbox
from ...workspace.workspace import Workspace
from . import failures, launching, turn_socket
from .notes import newest
from .usage import Counting
from .watchdog import watching

NOT_RUNNABLE = (126, 127)
TURNED_AWAY_WITHIN = 30
"""A command that meets a limit after more seconds than this has worked, even with no change."""
ADVICE = "Have the command call threadgoal usage --tokens N --cost USD."


class CommandAgent:
    """Its progress is what it changes in the workspace or the todos."""

    sees_check = True

    def __init__(
        self, command: str, workspace: Workspace | Path, sandbox: Sandbox | None = None
    ) -> None:
        if not command.strip():
            raise GoalError("The agent's command is blank. Give one that reads a prompt.")
        self._command, self._workspace = command, Workspace.of(workspace)
        self._sandbox, self._counting = sandbox, Counting(ADVICE)

    async def __call__(self, turn: Turn) -> TurnResult:
        found = await self._fingerprint(turn)
        before = await self._baseline(turn, found)
        try:
            output = await self._run(turn, found)
        except asyncio.CancelledError:  # a turn that ends at a limit is judged by its progress too
            await self._record_change(turn, before)
            raise
        changed = await self._record_change(turn, before)
        return TurnResult(reply=output, made_progress=None if changed else False)

    async def _run(self, turn: Turn, found: str) -> str:
        async with (
            self._counting.run(turn) as usage,
            turn_socket.serve(usage) as socket,
            turn.working("running the agent's command"),
            launching.prepared(
                self._command, self._workspace, self._sandbox, socket, usage.gateway
            ) as prepared,
        ):
            await usage.begin()
            began, kept, seen = time.monotonic(), process.Output(), found

            async def has_stirred() -> bool:
                nonlocal seen
                before, seen = seen, await self._fingerprint(turn)
                return seen != before

            ran = Ran(None, "")
            async with watching(usage, lambda: kept.heard_at, has_stirred):
                ran = await prepared.run(_prompt(turn), kept=kept)
            code, output = ran.code, kept.data.decode(errors="replace").strip()
            if code and (failure := failures.in_output(output)):
                if turn.verdict_given.is_set():
                    return output  # only its last word is lost
                lasted = time.monotonic() - began > TURNED_AWAY_WITHIN
                usage.worked = lasted or await self._fingerprint(turn) != found
                raise failure
            if code:
                kind = Permanent if code in NOT_RUNNABLE else GoalError
                raise kind(f"The agent's command exited with {code}. {clip(ran.told, KB)}".strip())
        return output

    async def _record_change(self, turn: Turn, before: str) -> bool:
        if changed := (after := await self._fingerprint(turn)) != before:
            # As a tool call, so that going back and forth between two states is a repeat.
            await turn.observed("changed", "the workspace or todos", ToolResult(f"Now {after}."))
        return changed

    async def _baseline(self, turn: Turn, found: str) -> str:
        """Journaled, so that what an attempt did before a crash still counts for the turn."""
        kept = await newest(turn, lambda entry: not entry.numbers, "memory")
        if kept and kept.turn == turn.id:
            return kept.data
        await turn.remember(found)
        return found

    async def _fingerprint(self, turn: Turn) -> str:
        files = await asyncio.to_thread(self._workspace.fingerprint)
        return digest(f"{files} {markdown(turn.todos)}")


def _prompt(turn: Turn) -> str:
    tools = (
        f"- {name} {json.dumps(tool.parameters()['properties'])}: {tool.description()}"
        for name, tool in turn.tools.items()
    )
    how = "To call one of these tools, run: threadgoal tool NAME 'JSON object of arguments'"
    return "\n".join([how, *tools, "", turn.prompt, ""])
