"""`threadgoal mcp` for an agent that runs its own loop, and wants a durable goal and todos."""

import asyncio
from contextlib import AsyncExitStack, aclosing, suppress
from pathlib import Path

from ...agents.outside import mcp_server
from ...client.goals import Goals
from ...client.thread import Thread
from ...errors import GoalError, NoThread
from ...plugin import GoalPlugin
from ...rules import tools
from ...toolbox import ToolResult
from ...workspace.check import command_check
from ...workspace.sandbox import Sandbox
from ..names import MCP_QUEUE
from ..session import Session
from ..start.worker import hosting

# Less than the minute after which many MCP clients give up on a call.
VERDICT_WITHIN = 45


async def serve(
    thread_id: str, check: str | None, host_tools: bool, sandbox: Sandbox | None
) -> None:
    if check is not None and sandbox:
        await sandbox.require(Path.cwd())
    async with Session() as session, AsyncExitStack() as stack:
        # A queue of its own, so that this process never takes another agent's turn or check.
        ours = MCP_QUEUE + thread_id.strip()
        thread = Goals(session.client, task_queue=ours).thread(thread_id)

        async def is_ours() -> bool:
            """Asked for each call, as a host may create the thread after this has started."""
            try:
                queue = await thread.task_queue()
            except NoThread:
                return True
            if queue != ours and check is not None:
                raise GoalError(
                    f"Thread {thread.id} belongs to task queue {queue!r}, whose worker checks its "
                    "claims. Leave out --check, or use a new thread."
                )
            return queue == ours

        async def call(name: str, args: object) -> ToolResult:
            if not (hosted := await is_ours()):
                await session.thread(thread.id, whole=True)
            result = await thread.model_call(name, args, host_tools=host_tools)
            if result.failed:
                return result
            if name == tools.GoalGet.name:  # no prompt of ours tells this agent what changed
                return ToolResult(await thread.context())
            return await _verdict(thread) if hosted and name == tools.GoalComplete.name else result

        if await is_ours():
            await thread.reuse()  # starting this server is no late call, so a deleted id is free
            # Some clients start their servers in the home folder or the root, which is no project.
            project = None if Path.home().is_relative_to(Path.cwd()) else Path.cwd()
            checker = None if check is None else command_check(check, project, sandbox=sandbox)
            plugin = GoalPlugin(check=checker)
            await stack.enter_async_context(hosting(session, ours, plugin))
        await mcp_server.serve(lambda: tools.listed(tools.offered(host_tools)), call)


async def _verdict(thread: Thread) -> ToolResult:
    """The agent has no next turn in which to hear it, and may hang up as soon as this returns."""
    with suppress(TimeoutError):
        async with asyncio.timeout(VERDICT_WITHIN), aclosing(thread.watch()) as states:
            async for state in states:
                if state.goal and state.goal.status == "complete":
                    return ToolResult("The goal is complete.")
                if not state.turn:
                    return ToolResult(await thread.context(), failed=True)
    return ToolResult("Your claim is still being checked. Call goal_get for the result.")
