"""A worker whose turn is an OpenAI Agents SDK agent: python examples/openai_agents_turn.py MODEL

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
    ModelSettings,
    OpenAIChatCompletionsModel,
    RunConfig,
    Runner,
    function_tool,
)
from agents.tool_context import ToolContext
from openai import APIStatusError, AsyncOpenAI
from temporalio.worker import Worker

from threadgoal import GoalPlugin, Goals, Permanent, Transient, Turn, TurnResult, estimate_tokens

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


class Metered(OpenAIChatCompletionsModel):
    """Fits each request to the budget, and journals the conversation as it grows."""

    def __init__(self, name: str, client: AsyncOpenAI, turn: Turn, saved: int) -> None:
        super().__init__(name, client)
        self.turn, self.saved = turn, saved

    async def get_response(  # type: ignore[override]
        self, *, input: list[Any], model_settings: ModelSettings, **rest: Any
    ) -> ModelResponse:
        await self.turn.remember(json.dumps(input[self.saved :]))
        schemas = [(t.name, t.description, t.params_json_schema) for t in rest["tools"]]
        size = estimate_tokens(json.dumps([rest["system_instructions"], schemas, input]))
        # A cost budget also needs price=Price(input, output).
        async with self.turn.request(size, max_output=model_settings.max_tokens) as request:
            capped = replace(model_settings, max_tokens=request.max_output)
            try:
                response = await super().get_response(input=input, model_settings=capped, **rest)
            except APIStatusError as error:
                request.rejected()
                passing = error.status_code == 429 or error.status_code >= 500
                raise (Transient if passing else Permanent)(error.message) from error
            if response.usage.input_tokens:  # else the estimate stands
                request.used(response.usage.input_tokens, response.usage.output_tokens)
            said = response.to_input_items()
            request.data, self.saved = json.dumps(said), len(input) + len(said)
        return response


async def recall(turn: Turn) -> tuple[list[Any], list[Any]]:
    """The conversation, and a result for each call that a pause or a crash left without one."""
    entries = await turn.history("memory", "response")
    items = [item for entry in entries if entry.data for item in json.loads(entry.data)]
    done = {item["call_id"] for item in items if item.get("type") == "function_call_output"}
    return items, [
        {"type": "function_call_output", "call_id": item["call_id"], "output": CUT_OFF}
        for item in items
        if item.get("type") == "function_call" and item["call_id"] not in done
    ]


async def main(model: str) -> None:
    client = AsyncOpenAI(max_retries=0)  # the workflow retries, where it shows and is counted

    async def agent(turn: Turn) -> TurnResult:
        history, cut_off = await recall(turn)
        metered = Metered(model, client, turn, saved=len(history))
        result = await Runner.run(
            Agent("Mathematician", model=metered, tools=tools_for(turn, is_prime)),
            [*history, *cut_off, {"role": "user", "content": turn.prompt}],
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
