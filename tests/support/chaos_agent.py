"""The agent of workers that get killed. Its tool leaves a line in a file each time it runs."""

import asyncio
import os

from pydantic_ai import Agent

agent = Agent("openai-chat:scripted")


@agent.tool_plain
async def work(step: str, seconds: float = 0) -> str:
    with open(os.environ["WORK_LOG"], "a") as log:
        log.write(f"{step}\n")
    await asyncio.sleep(seconds)
    return f"finished {step}"
