"""A worker whose turn is a LangGraph agent: python examples/langgraph_turn.py MODEL

The gateway holds each request to the budget.
The journal holds the conversation, so the graph needs no checkpointer.
"""

import asyncio
import json
import sys
from functools import partial
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
    convert_to_openai_messages,
)
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langsmith import tracing_context
from temporalio.worker import Worker

from threadgoal import GoalPlugin, Goals, Turn, TurnResult

CUT_OFF = "This call was cut off. It may or may not have taken effect."


@tool
def is_prime(number: int) -> str:
    """Say whether a number is prime."""
    return str(number > 1 and all(number % d for d in range(2, int(number**0.5) + 1)))


OWN_TOOLS = {is_prime.name: is_prime}


async def kept(turn: Turn, *messages: BaseMessage) -> list[BaseMessage]:
    await turn.remember(json.dumps(convert_to_openai_messages(messages)))
    return list(messages)


async def ask(model: ChatOpenAI, turn: Turn, state: MessagesState) -> dict[str, Any]:
    new = await kept(turn, HumanMessage(news)) if (news := await turn.news()) else []
    schemas = [convert_to_openai_tool(own)["function"] for own in OWN_TOOLS.values()] + [
        {"name": name, "description": t.description(), "parameters": t.parameters()}
        for name, t in turn.tools.items()
    ]
    said = await model.bind_tools(schemas).ainvoke([*state["messages"], *new])
    said = AIMessage(said.content, tool_calls=said.tool_calls)  # calls it garbled get no result
    return {"messages": new + await kept(turn, said)}


async def act(turn: Turn, state: MessagesState) -> dict[str, Any]:
    results = []
    for call in getattr(state["messages"][-1], "tool_calls", []):
        name, args, call_id = call["name"], call["args"], call["id"]
        if name in OWN_TOOLS:
            run = partial(OWN_TOOLS[name].ainvoke, args)
            result = await turn.tool(name, args, run, call_id=call_id)
        else:
            result = await turn.call(name, args)
        results += await kept(turn, ToolMessage(result.text, tool_call_id=call_id))
    return {"messages": results}


async def recall(turn: Turn) -> list[Any]:
    """The conversation, with a result for each call that a pause or a crash left without one."""
    entries = await turn.history("memory")
    past = convert_to_messages(m for entry in entries for m in json.loads(entry.data))
    done = {m.tool_call_id for m in past if isinstance(m, ToolMessage)}
    calls = (call["id"] for m in past if isinstance(m, AIMessage) for call in m.tool_calls)
    cut_off = (ToolMessage(CUT_OFF, tool_call_id=call) for call in calls if call not in done)
    return past + await kept(turn, *cut_off, HumanMessage(turn.prompt))


async def main(name: str) -> None:
    async def agent(turn: Turn) -> TurnResult:
        async with turn.gateway() as gateway:
            # The workflow retries, where it shows.
            model = ChatOpenAI(
                model=name, base_url=gateway.openai_url, api_key=gateway.token, max_retries=0
            )
            graph = StateGraph(MessagesState)
            graph.add_node("model", partial(ask, model, turn)).add_node("tools", partial(act, turn))
            graph.add_edge(START, "model").add_edge("tools", "model")
            graph.add_conditional_edges("model", tools_condition)
            with tracing_context(enabled=False):
                state = await graph.compile().ainvoke({"messages": await recall(turn)})
        return TurnResult(reply=state["messages"][-1].text)

    goals = await Goals.connect()
    await Worker(goals.client, task_queue=goals.task_queue, plugins=[GoalPlugin(agent)]).run()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
