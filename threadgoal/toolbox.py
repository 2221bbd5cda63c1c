"""Calling the model's tools, the same way from a turn, an app or MCP."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from .rules import prompt, tools
from .rules.refusal import Refused
from .rules.views import Result


@dataclass(frozen=True)
class ToolResult:
    """What to show the model. A mistake is a result too, and says how to fix it."""

    text: str
    failed: bool = False
    gist: str | None = None
    """What tells this result from an earlier one of the same call, if its text does not."""


Send = Callable[[str, dict[str, Any]], Awaitable[Result]]


async def call_tool(
    send: Send, name: str, args: object, offered: dict[str, type[tools.Tool]]
) -> ToolResult:
    """`send` delivers a `model_call` and raises `Refused` if the workflow refuses it."""
    try:
        tool = tools.parse(name, args, offered)
        try:
            result = await send(name, tool.model_dump(mode="json", exclude_unset=True))
        except Refused as refused:
            if refused.code == "open_todos":
                todos = (await send("todo", {})).todos
                way_out = prompt.closing_call(todos.items if todos else [])
                return ToolResult(f"{refused.message} {way_out}", failed=True)
            if refused.code != "stale_todos":
                raise
            # Reading shows the whole list, and lets the model's next write through.
            current = await call_tool(send, "todo", {}, offered)
            cause = refused.message.partition("\n")[0]
            return ToolResult(f"{cause}\n{current.text}", failed=True)
    except Refused as refused:
        return ToolResult(refused.message, failed=True)
    items = result.todos.items if result.todos else []
    return ToolResult(prompt.tool_result(tool, result.goal, items))
