"""What we are measured against, each as its own documentation sets it up."""

import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic_ai.durable_exec.temporal import AgentPlugin, PydanticAIPlugin, TemporalDurability
from temporalio import activity, workflow
from temporalio.client import Client, WorkflowHandle
from temporalio.worker import Worker

from .rig import Rig
from .workload import TOOL_CALLS, make_agent, plain_turns, work

DURABLE = {
    delay: make_agent(delay, name=f"peer{round(delay * 1000)}", capabilities=[TemporalDurability()])
    for delay in (0.0, 0.3)
}


# Outside the sandbox, as ours is, which also favours the peer.
@workflow.defn(sandboxed=False)
class DurableTurns:
    @workflow.run
    async def run(self, turns: int, delay: float) -> None:
        await plain_turns(DURABLE[delay], turns)


@activity.defn
async def nothing() -> None:
    pass


@workflow.defn(sandboxed=False)
class BareLoop:
    @workflow.run
    async def run(self, turns: int) -> None:
        for _ in range(turns):
            await workflow.execute_activity(nothing, start_to_close_timeout=timedelta(seconds=10))


@workflow.defn(sandboxed=False)
class BareValue:
    def __init__(self) -> None:
        self.value: Any = None

    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(lambda: False)

    @workflow.signal
    def put(self, value: Any) -> None:
        self.value = value

    @workflow.query
    def get(self) -> Any:
        return self.value


@asynccontextmanager
async def temporal_peers(rig: Rig) -> AsyncIterator[Client]:
    client = await Client.connect(rig.server.record().address, plugins=[PydanticAIPlugin()])
    async with Worker(
        client,
        task_queue="peers",
        workflows=[DurableTurns, BareLoop, BareValue],
        activities=[nothing],
        plugins=[AgentPlugin(agent) for agent in DURABLE.values()],
    ):
        yield client


async def run_peer(client: Client, name: str, *args: object) -> WorkflowHandle[Any, Any]:
    handle = await client.start_workflow(name, args=args, id=uuid.uuid4().hex, task_queue="peers")
    await handle.result()
    return handle


def graph(checkpointer: Any = None) -> Any:
    async def model(state: MessagesState) -> dict[str, Any]:
        last = state["messages"][-1]
        step = int(last.content[0]) + 1 if isinstance(last, ToolMessage) else 1
        call = {"name": "work", "args": {"step": step}, "id": uuid.uuid4().hex}
        said = AIMessage("", tool_calls=[call]) if step <= TOOL_CALLS else AIMessage("Went well.")
        return {"messages": [said]}

    builder = StateGraph(MessagesState).add_node(model).add_node("tools", ToolNode([work]))
    builder.add_edge(START, "model").add_edge("tools", "model")
    return builder.add_conditional_edges("model", tools_condition).compile(checkpointer)


async def graph_turns(compiled: Any, turns: int) -> None:
    config, kept = {"configurable": {"thread_id": uuid.uuid4().hex}}, []
    options = {"durability": "sync"} if compiled.checkpointer else {}
    for _ in range(turns):
        state = await compiled.ainvoke({"messages": [*kept, "Carry on."]}, config, **options)
        kept = [] if compiled.checkpointer else state["messages"]
