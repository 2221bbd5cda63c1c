"""The agent behind `--model`: a model, and tools that keep to one folder."""

import re
from asyncio import to_thread
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from pydantic_ai import Agent, ToolReturn
from pydantic_ai.capabilities import AbstractCapability, LocalWorkspace
from pydantic_ai.models import Model

from ...workspace import process
from ...workspace.files import project_instructions
from ...workspace.sandbox import Sandbox
from ...workspace.workspace import Workspace
from .adapter import PydanticAgent
from .capability import FAILED, GIST
from .file_tools import file_tools
from .goal_tools import TOOL_RETRIES

INSTRUCTIONS = (
    "You work on your own towards a goal. Act by calling a tool, one step at a time, and do not "
    "describe what you will do. Read an existing file before you edit it, and never weaken a test "
    "or a check to make it pass."
)
_ALL_BUT_BASICS = re.compile(r"^(?!(PATH|HOME|LANG|LC_\w+|VIRTUAL_ENV|GOROOT|RUSTUP_HOME)$)")


class BuiltinAgent(PydanticAgent):
    """A Pydantic AI agent that is shown the check."""

    sees_check = restarts = True


def builtin_agent(
    model: Model | str,
    folder: Workspace | Path | None = None,
    *,
    allow_shell: bool = False,
    sandbox: Sandbox | None = None,
    mcp_config: Path | None = None,
    instructions: str = "",
    stream: bool = False,
) -> BuiltinAgent:
    capabilities: list[AbstractCapability[Any]] = []
    told: list[Any] = [f"{INSTRUCTIONS}\n\n{instructions}".strip()]
    if workspace := Workspace.of(folder) if folder else None:
        capabilities += [LocalWorkspace(workspace.folder), *file_tools(workspace)]
        # The harness's RepoContext would do this, but it makes every request stream.
        told.append(lambda: project_instructions(workspace.folder))

    async def run_command(command: str, timeout_seconds: float = 300) -> ToolReturn:
        """Run a shell command in the workspace. What it starts in the background ends with it."""
        assert workspace
        # In the sandbox it gets what the check gets, so that the same tools work in both.
        env = process.without() if sandbox else process.without(_ALL_BUT_BASICS)
        before = await to_thread(workspace.fingerprint)
        ran = await workspace.run(command, env, timeout_seconds, sandbox=sandbox)
        code, output = ran.code, ran.told
        ending = f"Stopped after {timeout_seconds:g} s." if code is None else f"Exit code {code}."
        # Output can differ for no reason, so a command is known by the files that it leaves.
        after = await to_thread(workspace.fingerprint)
        idle = code != 0 and after == before
        return ToolReturn(f"{output}\n{ending}".strip(), metadata={GIST: after, FAILED: idle})

    toolsets = []
    if mcp_config:
        from pydantic_ai.mcp import load_mcp_toolsets

        with NamedTemporaryFile("w", encoding="utf-8") as copy:  # the loader refuses a BOM
            copy.write(mcp_config.read_text(encoding="utf-8-sig"))
            copy.flush()
            toolsets = load_mcp_toolsets(copy.name)
    agent = Agent(
        model,
        instructions=told,
        # The harness has a shell too, but its commands outlive a pause or a killed worker.
        tools=[run_command] if allow_shell else [],
        capabilities=capabilities,
        toolsets=toolsets,
        retries=TOOL_RETRIES,
    )
    return BuiltinAgent(agent, stream=stream)
