"""The commands that an outside agent runs. They have the model's rights only."""

import os
from typing import Annotated

import typer

commands = typer.Typer()

PANEL = "For agents"


@commands.command(
    rich_help_panel=PANEL, epilog='Example: threadgoal mcp --thread release --check "pytest -q"'
)
def mcp(
    thread: Annotated[str | None, typer.Option(help="The thread that the tools act on.")] = None,
    check: Annotated[
        str | None, typer.Option(help="A shell command that must pass for a claim to hold.")
    ] = None,
    host_tools: Annotated[
        bool, typer.Option("--host-tools", help="Also goal_pause, goal_resume and goal_clear.")
    ] = False,
) -> None:
    """Serve the model's tools for one thread over MCP, on standard input and output.

    Inside a turn it serves that turn, and ignores its options.
    """
    import asyncio

    from .. import mcp_server
    from ..agents import bridge
    from ..errors import GoalError
    from ..toolbox import ToolResult

    async def in_turn(name: str, args: object) -> ToolResult:
        return ToolResult(**await asyncio.to_thread(bridge.ask, tool=name, args=args))

    if os.environ.get(bridge.TURN):
        return asyncio.run(mcp_server.serve(bridge.ask, in_turn))
    if thread is None:
        raise GoalError("Name the thread that the tools act on: threadgoal mcp --thread ID")
    from .own_loop import serve

    return asyncio.run(serve(thread, check, host_tools))


@commands.command(
    rich_help_panel=PANEL,
    epilog="""Example: threadgoal tool goal_complete '{"evidence": "All 31 tests pass."}'""",
)
def tool(
    name: Annotated[str, typer.Argument(help="Such as todo, goal_get or goal_complete.")],
    arguments: Annotated[str, typer.Argument(metavar="JSON", help="One JSON object.")] = "{}",
) -> None:
    """Call one of the model's tools from inside a turn. Exits with 1 if the call is refused."""
    from ..agents import bridge

    result = bridge.ask(tool=name, args=arguments)
    print(result["text"])
    raise typer.Exit(int(result["failed"]))


@commands.command(
    rich_help_panel=PANEL, epilog="Example: threadgoal usage --tokens 18200 --cost 0.07"
)
def usage(
    tokens: Annotated[
        int | None, typer.Option(min=0, max=10**12, help="Input, cached included, plus output.")
    ] = None,
    cost: Annotated[float | None, typer.Option(min=0, max=10**6, help="In US dollars.")] = None,
) -> None:
    """Add to the running turn's usage. If that spends the budget, the turn ends at once."""
    from ..agents import bridge
    from ..errors import GoalError

    if tokens is None and cost is None:
        raise GoalError("Give a number for --tokens, --cost or both.")
    bridge.ask(tokens=tokens, cost=cost)
