"""The agent behind `--model`: a model, and tools that keep to one folder."""

from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.capabilities import AbstractCapability, LocalWorkspace
from pydantic_ai.models import Model
from pydantic_ai_harness import FileSystem, Shell

from ..home import home
from .steps import TOOL_RETRIES
from .workspace import SECRET_FILES

INSTRUCTIONS = (
    "You work on your own towards a goal. Look before you change things, verify what you did, "
    "and never weaken a test or a check to make it pass."
)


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
    if allow_shell:
        capabilities.append(Shell(denied_commands=[], default_timeout=300))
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
        capabilities=capabilities,
        toolsets=toolsets,
        retries=TOOL_RETRIES,
    )
