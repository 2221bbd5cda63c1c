"""The goal tools, as a Pydantic AI agent sees them."""

from dataclasses import dataclass
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import FunctionToolset, ToolsetTool, WrapperToolset
from pydantic_core import SchemaValidator, core_schema

from ...errors import Permanent
from ...rules import tools

TOOL_RETRIES = 10


def _as_pydantic(tool: type[tools.Tool]) -> ToolsetTool[Any]:
    return ToolsetTool[Any](
        toolset=FunctionToolset(
            id="threadgoal"
        ),  # never called: `TurnCapability` runs these itself
        tool_def=ToolDefinition(
            name=tool.name,
            description=tool.description(),
            parameters_json_schema=tool.parameters(),
            sequential=True,
            strict=False,
        ),
        max_retries=TOOL_RETRIES,
        # The rules validate, and accept more than the schema shows.
        args_validator=SchemaValidator(core_schema.any_schema()),
    )


_PLAIN = {tool: _as_pydantic(tool) for tool in tools.TOOLS.values()}


@dataclass
class WithGoalTools(WrapperToolset[Any]):
    """As a toolset of their own beside the agent's, they would cost four tasks in every step."""

    ours: dict[str, type[tools.Tool]]

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        theirs = await super().get_tools(ctx)
        if taken := theirs.keys() & {*self.ours, *tools.offered(False)}:
            raise Permanent(f"The agent's tool {min(taken)} has a goal tool's name. Rename it.")
        return theirs | {name: _PLAIN.get(t) or _as_pydantic(t) for name, t in self.ours.items()}
