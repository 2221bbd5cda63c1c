"""The agent behind `--model`: a model, and tools that keep to one folder."""

import re
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.capabilities import AbstractCapability, LocalWorkspace
from pydantic_ai.models import Model
from pydantic_ai_harness import FileSystem

from .. import process
from ..home import home
from .goal_tools import TOOL_RETRIES
from .workspace import SECRET_FILES

INSTRUCTIONS = (
    "You work on your own towards a goal. Look before you change things, verify what you did, "
    "and never weaken a test or a check to make it pass."
)
_ALL_BUT_BASICS = re.compile(r"^(?!(PATH|HOME|LANG|LC_\w+)$)")


def builtin_agent(
    model: Model | str,
    workspace: Path | None = None,
    *,
    allow_shell: bool = False,
    mcp_config: Path | None = None,
) -> Agent[None, str]:
    capabilities: list[AbstractCapability[Any]] = []
    if workspace:
        workspace, denied = workspace.resolve(), [f"**/{name}" for name in SECRET_FILES]
        if home().is_relative_to(workspace):  # or the model could rewrite its own saved check
            ours = home().relative_to(workspace).as_posix()
            denied += [ours, f"{ours}/**"]
        capabilities += [LocalWorkspace(workspace), FileSystem(workspace, denied_patterns=denied)]

    async def run_command(command: str, timeout_seconds: float = 300) -> str:
        """Run a shell command in the workspace. What it starts in the background ends with it."""
        env = process.without(_ALL_BUT_BASICS)
        code, output = await process.run(command, workspace, env, timeout=timeout_seconds)
        ending = f"Stopped after {timeout_seconds:g} s." if code is None else f"Exit code {code}."
        return f"{output.strip()}\n{ending}".strip()

    toolsets = []
    if mcp_config:
        from pydantic_ai.mcp import load_mcp_toolsets

        with NamedTemporaryFile("w", encoding="utf-8") as copy:  # the loader refuses a BOM
            copy.write(mcp_config.read_text(encoding="utf-8-sig"))
            copy.flush()
            toolsets = load_mcp_toolsets(copy.name)
    return Agent(
        model,
        instructions=INSTRUCTIONS,
        # The harness has a shell too, but its commands outlive a pause or a killed worker.
        tools=[run_command] if allow_shell else [],
        capabilities=capabilities,
        toolsets=toolsets,
        retries=TOOL_RETRIES,
    )
