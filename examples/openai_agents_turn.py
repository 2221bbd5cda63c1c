"""A worker whose turn is an OpenAI Agents SDK agent: python examples/openai_agents_turn.py MODEL

The gateway holds each request to the budget.
A message that arrives during a turn is answered by the next one.
"""

import asyncio
import json
import sys
from dataclasses import replace
from functools import partial
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    ModelResponse,
    OpenAIChatCompletionsModel,
    RunConfig,
    RunHooks,
    Runner,
    function_tool,
)
from agents.tool_context import ToolContext
from openai import AsyncOpenAI
from temporalio.worker import Worker

from threadgoal import GoalPlugin, Goals, Turn, TurnResult

CUT_OFF = "This call was cut off. It may or may not have taken effect."


@function_tool(failure_error_function=None)  # let it raise, or a failure would count as progress
def is_prime(number: int) -> bool:
    """Say whether a number is prime."""
    return number > 1 and all(number % d for d in range(2, int(number**0.5) + 1))


def tools_for(turn: Turn, *own: FunctionTool) -> list[Any]:
    async def call_goal_tool(ctx: ToolContext, args: str) -> str:
        return (await turn.call(ctx.tool_name, args)).text

    async def call_own(tool: FunctionTool, ctx: ToolContext, args: str) -> str:
        async def run() -> str:
            return str(await tool.on_invoke_tool(ctx, args))

        return (await turn.tool(tool.name, args, run, call_id=ctx.tool_call_id)).text

    return [
        FunctionTool(
            name, t.description(), t.parameters(), call_goal_tool, strict_json_schema=False
        )
        for name, t in turn.tools.items()
    ] + [replace(tool, on_invoke_tool=partial(call_own, tool)) for tool in own]


class Remember(RunHooks):
    """Journals the conversation as it grows."""

    def __init__(self, turn: Turn, saved: int) -> None:
        self.turn, self.saved = turn, saved

    async def on_llm_start(self, context: Any, agent: Any, system: Any, items: list[Any]) -> None:
        await self.keep(items[self.saved :])

    async def on_llm_end(self, context: Any, agent: Any, response: ModelResponse) -> None:
        await self.keep(response.to_input_items())

    async def keep(self, items: list[Any]) -> None:
        self.saved += len(items)
        await self.turn.remember(json.dumps(items))


async def recall(turn: Turn) -> tuple[list[Any], list[Any]]:
    """The conversation, and a result for each call that a pause or a crash left without one."""
    items = [item for entry in await turn.history("memory") for item in json.loads(entry.data)]
    done = {item["call_id"] for item in items if item.get("type") == "function_call_output"}
    return items, [
        {"type": "function_call_output", "call_id": item["call_id"], "output": CUT_OFF}
        for item in items
        if item.get("type") == "function_call" and item["call_id"] not in done
    ]


async def main(name: str) -> None:
    async def agent(turn: Turn) -> TurnResult:
        history, cut_off = await recall(turn)
        async with (
            turn.gateway() as gateway,
            # The workflow retries, where it shows.
            AsyncOpenAI(base_url=gateway.openai_url, api_key=gateway.token, max_retries=0) as api,
        ):
            model = OpenAIChatCompletionsModel(name, api)
            result = await Runner.run(
                Agent("Mathematician", model=model, tools=tools_for(turn, is_prime)),
                [*history, *cut_off, {"role": "user", "content": turn.prompt}],
                hooks=Remember(turn, saved=len(history)),
                max_turns=None,  # the worker's settings and the goal's budget are the limits
                run_config=RunConfig(
                    tracing_disabled=True, tool_not_found_behavior="return_error_to_model"
                ),
            )
        return TurnResult(reply=result.final_output)

    goals = await Goals.connect()
    await Worker(goals.client, task_queue=goals.task_queue, plugins=[GoalPlugin(agent)]).run()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
