"""The agent of workers that get killed. Its tool leaves a line in a file each time it runs."""

import asyncio
import os

from pydantic_ai import Agent, RunContext

from threadgoal.agents.pydantic import PydanticAgent, Setup

inner = Agent("openai-chat:scripted")
agent = PydanticAgent(inner, prepare=lambda turn: Setup(deps=turn))


@inner.tool
async def split(ctx: RunContext, parts: list[str]) -> str:
    for part in parts:
        await ctx.deps.spawn(part, result_type=list[int])
    return "The parts are handed out."


@inner.tool_plain
async def work(step: str, seconds: float = 0) -> str:
    with open(os.environ["WORK_LOG"], "a") as log:
        log.write(f"{step}\n")
    await asyncio.sleep(seconds)
    return f"finished {step}"
