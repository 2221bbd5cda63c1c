"""An app with its own agent loop, which leaves the goal, the todos and the gate to a thread.

python examples/own_turns.py MODEL THREAD OBJECTIVE

The thread hears of usage after each turn, so a budget can be overrun by one turn, and a pause
takes effect when the turn ends. When the goal halts, type an answer, or a blank line to leave.
"""

import asyncio
import sys
import time
from contextlib import aclosing
from typing import Any

from openai import AsyncOpenAI
from temporalio.worker import Worker

from threadgoal import Goal, GoalPlugin, Goals, Thread

REQUESTS_PER_TURN = 10


async def run_turn(
    llm: AsyncOpenAI, model: str, thread: Thread, goal: Goal, chat: list[Any]
) -> None:
    tools: list[Any] = [
        {
            "type": "function",
            "function": {
                "name": name,
                "description": t.description(),
                "parameters": t.parameters(),
            },
        }
        for name, t in thread.tools.items()
    ]
    chat.append({"role": "user", "content": await thread.context()})
    tokens, started, before = 0, time.monotonic(), await thread.todos()
    try:
        for _ in range(REQUESTS_PER_TURN):
            response = await llm.chat.completions.create(model=model, messages=chat, tools=tools)
            tokens += response.usage.total_tokens if response.usage else 0
            chat.append(said := response.choices[0].message.to_dict(exclude_none=True))
            if "tool_calls" not in said:
                print(said.get("content", ""), flush=True)
                break
            for call in chat[-1]["tool_calls"]:
                function = call["function"]
                result = await thread.model_call(function["name"], function["arguments"])
                chat.append({"role": "tool", "tool_call_id": call["id"], "content": result.text})
    finally:
        # One report is one turn. The goal's id keeps it off a goal that has replaced this one.
        await thread.account_usage(
            goal.goal_id,
            tokens=tokens,
            seconds=time.monotonic() - started,
            made_progress=await thread.todos() != before,
        )


async def settled(thread: Thread) -> Goal | None:
    """The goal, once no claim is being checked and no wait is running."""
    async with aclosing(thread.watch()) as states:
        async for state in states:
            goal = state.goal
            if not goal or goal.stopped or not (state.claim or state.turn or goal.wake_at):
                break
    return goal


async def main(model: str, thread_id: str, objective: str) -> None:
    goals, llm, chat = await Goals.connect(), AsyncOpenAI(), list[Any]()
    thread = goals.thread(thread_id)
    # With no agent, the worker only keeps the state and settles claims. It takes a check= too.
    async with Worker(goals.client, task_queue=goals.task_queue, plugins=[GoalPlugin()]):
        await thread.set_goal(objective, drive="external", token_budget=200_000)
        while goal := await settled(thread):
            if not goal.stopped:
                await run_turn(llm, model, thread, goal, chat)
                continue
            print(f"[{goal.phase}] {goal.halt.detail if goal.halt else ''}", flush=True)
            if not (
                goal.halt and (answer := (await asyncio.to_thread(sys.stdin.readline)).strip())
            ):
                break
            chat.append({"role": "user", "content": answer})
            await thread.user_turn()  # a person spoke, which lifts the halt; the text stays here


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
