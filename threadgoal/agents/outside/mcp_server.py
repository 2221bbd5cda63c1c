"""The model's tools over MCP, on standard input and output."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from importlib.metadata import version
from typing import Any

from ...errors import GoalError
from ...toolbox import ToolResult

try:
    from mcp import types
    from mcp.server.lowlevel import Server
    from mcp.server.stdio import stdio_server
except ImportError:
    raise GoalError("MCP needs threadgoal's mcp extra. Install it with that.") from None

Call = Callable[[str, dict[str, Any]], Awaitable[ToolResult]]


async def serve(listed: Callable[[], Iterable[dict[str, Any]]], call: Call) -> None:
    """Until the client hangs up. `call` is bound to one thread, so no request can name another."""
    in_order = asyncio.Lock()

    async def list_tools(context: object, page: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[types.Tool(**tool) for tool in listed()])

    async def call_tool(
        context: object, request: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            async with in_order:
                result = await call(request.name, request.arguments or {})
        except GoalError as error:
            result = ToolResult(str(error), failed=True)
        content: list[types.ContentBlock] = [types.TextContent(type="text", text=result.text)]
        return types.CallToolResult(content=content, is_error=result.failed)

    server = Server(
        "threadgoal",
        version=version("threadgoal"),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    async with stdio_server() as (read, write):
        await server.run(read, write, server.create_initialization_options())
