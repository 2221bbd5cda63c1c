"""The shared turn: 8 requests to a scripted model, and 7 tool calls of 2 KB each."""

import asyncio
import os
import secrets
import sysconfig
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import AgentInfo, FunctionModel
from pydantic_ai.usage import RequestUsage
from temporalio import activity

from threadgoal import Turn, TurnResult
from threadgoal.client.folder import thread_folder
from threadgoal.workspace.worktree import Worktree

TOOL_CALLS = 7
STEPS = 2 * TOOL_CALLS + 1

Tool = Callable[[int], Awaitable[str]]


async def work(step: int) -> str:
    """Do one step."""
    return f"{step} {secrets.token_hex(1023)}"


def reader(most: int | None = None) -> Tool:
    """A tool that returns another of Python's own source files each time, or `most` bytes of it."""
    library = Path(sysconfig.get_path("stdlib"))
    files = [
        file
        for folder in ("", "asyncio", "email", "idlelib")
        for file in library.glob(f"./{folder}/*.py")
    ]
    # The model would get a longer one clipped from us, and whole from the peers.
    unread = iter(sorted(file for file in files if 2048 <= file.stat().st_size <= 40_000))

    async def work(step: int) -> str:
        """Do one step."""
        return f"{step} {next(unread).read_text('utf-8')}"[:most]

    return work


def make_agent(delay: float = 0, tool: Tool = work, **options: Any) -> Agent[None, str]:
    async def script(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
        await asyncio.sleep(delay)
        last = messages[-1].parts[-1]
        step = int(str(last.content)[0]) + 1 if isinstance(last, ToolReturnPart) else 1
        calls = step <= TOOL_CALLS and info.function_tools
        part = ToolCallPart("work", {"step": step}) if calls else TextPart("That went well.")
        usage = RequestUsage(input_tokens=500 + 250 * len(messages), output_tokens=20)
        return ModelResponse([part], usage=usage)

    return Agent(FunctionModel(script), tools=[tool], **options)


async def plain_turns(agent: Agent[None, str], turns: int) -> None:
    history: list[ModelMessage] = []
    for _ in range(turns):
        history = (await agent.run("Carry on.", message_history=history)).all_messages()


async def empty_turn(turn: Turn) -> TurnResult:
    return TurnResult(made_progress=True)


async def asking_turn(turn: Turn) -> TurnResult:
    """Asks a 2 s model without end, and touches a file as each request starts."""
    while True:
        async with turn.request(100) as request:
            Path(os.environ["THREADGOAL_HOME"], "last-request").touch()
            await asyncio.sleep(2)
            request.used(100, 10)


async def finishing_turn(turn: Turn) -> TurnResult:
    await turn.call("goal_complete", {"evidence": "It is done."})
    return TurnResult()


async def writing_turn(turn: Turn) -> TurnResult:
    worktree = Worktree.of(await thread_folder(activity.client(), turn.thread_id))
    Path(worktree.root if worktree else "", f"{turn.id}.txt").write_text("New.")
    return await finishing_turn(turn)


two_second_agent = make_agent(2)
