"""The commands that an outside agent runs. They have the model's rights only."""

import os
from typing import Annotated

from typer import Argument, Option

from ..app import FOR_AGENTS, command
from ..options import CHECK, AllowNetwork, AllowPath, Env, Sandboxed, all_of, flag


@command(FOR_AGENTS, 'mcp --thread release --check "pytest -q"')
async def _mcp(
    thread: Annotated[str | None, Option(help="The thread to act on.", metavar="ID")] = None,
    check: Annotated[str | None, Option(help=CHECK, metavar="COMMAND", parser=all_of)] = None,
    host_tools: Annotated[bool, flag("host-tools", "Also pause, resume and clear.")] = False,
    sandbox: Sandboxed = None,
    allow_network: AllowNetwork = None,
    allow_path: AllowPath = None,
    env: Env = None,
) -> None:
    """Serve the model's tools for one thread over MCP, on standard input and output.

    Inside a turn it serves that turn, and ignores its options.
    """
    import asyncio

    from ...agents.outside import mcp_server, turn_socket
    from ...errors import GoalError
    from ...toolbox import ToolResult

    async def in_turn(name: str, args: object) -> ToolResult:
        return ToolResult(**await asyncio.to_thread(turn_socket.ask, tool=name, args=args))

    if os.environ.get(turn_socket.TURN):
        return await mcp_server.serve(turn_socket.ask, in_turn)
    if thread is None:
        raise GoalError("Name the thread that the tools act on: threadgoal mcp --thread ID")
    from ...workspace.sandbox import Sandbox
    from .own_loop import serve

    confined = Sandbox(bool(allow_network), env or (), allow_path or ())
    return await serve(thread, check, host_tools, None if sandbox is False else confined)


@command(FOR_AGENTS, """tool goal_complete '{"evidence": "All 31 tests pass."}'""")
async def _tool(
    name: Annotated[str, Argument(help="Such as todo, goal_get or goal_complete.")],
    arguments: Annotated[str, Argument(metavar="JSON", help="One JSON object.")] = "{}",
) -> int:
    """Call one of the model's tools from inside a turn. Exits with 1 if the call is refused."""
    from ...agents.outside.turn_socket import ask

    result = ask(tool=name, args=arguments)
    print(result["text"])
    return int(result["failed"])


@command(FOR_AGENTS, "usage --tokens 18200 --cost 0.07")
async def _usage(
    tokens: Annotated[int | None, Option(min=0, max=10**12, help="Input plus output.")] = None,
    cost: Annotated[float | None, Option(min=0, max=10**6, help="In US dollars.")] = None,
) -> None:
    """Add to the running turn's usage. If that spends the budget, the turn ends at once."""
    from ...agents.outside.turn_socket import ask
    from ...errors import GoalError

    if tokens is None and cost is None:
        raise GoalError("Give a number for --tokens, --cost or both.")
    ask(tokens=tokens, cost=cost)
