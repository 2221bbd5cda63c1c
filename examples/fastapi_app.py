"""A multi-tenant API that sets, steers and streams goals, with the worker in the same process.

MODEL=openai:gpt-6.2-sol API_KEYS='{"key-1": "acme"}' uvicorn examples.fastapi_app:app
"""

import asyncio
import json
import os
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic_ai import Agent, RunContext
from temporalio.worker import Worker

from threadgoal import (
    Event,
    Goal,
    GoalError,
    GoalPlugin,
    Goals,
    NoThread,
    NoWorker,
    Refused,
    Thread,
    ThreadState,
    Turn,
)
from threadgoal.agents.pydantic import Setup

TOKEN_BUDGET = 200_000  # the operator pays, so a tenant does not choose it

Orders = dict[str, str]
orders: dict[str, Orders] = defaultdict(lambda: {"A-1": "paid"})  # stands in for your database
agent = Agent(deps_type=Orders)


@agent.tool
def list_orders(ctx: RunContext[Orders]) -> Orders:
    """List the shop's orders."""
    return ctx.deps


@agent.tool(requires_approval=True)
def refund(ctx: RunContext[Orders], order: str) -> str:
    """Refund an order."""
    if ctx.deps.get(order) != "paid":
        return f"There is no paid order {order}."
    ctx.deps[order] = "refunded"
    return f"Refunded {order}."


def prepare(turn: Turn) -> Setup:
    """Runs on the worker, so a tenant's connections and keys never enter Temporal's history."""
    tenant, _, _ = turn.thread_id.partition("/")
    return Setup(deps=orders[tenant], model=os.environ["MODEL"])


# With several processes, a turn may run in another one: put Redis or the like in between.
listeners: dict[asyncio.Queue[ServerSentEvent], str] = {}


async def on_event(event: Event) -> None:
    for queue, thread_id in listeners.items():
        wanted = thread_id == event.thread_id and event.kind in ("text", "tool", "result")
        if wanted and not queue.full():
            data = {"name": event.name, "text": event.text}
            queue.put_nowait(ServerSentEvent(event=event.kind, data=data))


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
    tenants, goals = json.loads(os.environ["API_KEYS"]), await Goals.connect()
    plugin = GoalPlugin(agent, prepare=prepare, on_event=on_event)
    async with Worker(goals.client, task_queue=goals.task_queue, plugins=[plugin]):
        yield {"goals": goals, "tenants": tenants}


app = FastAPI(lifespan=lifespan)


@app.exception_handler(GoalError)
async def explain(request: Request, error: GoalError) -> JSONResponse:
    if isinstance(error, Refused):
        status = {"no_thread": 404, "invalid": 422, "too_large": 413}.get(error.code, 409)
        return JSONResponse({"code": error.code, "message": error.message}, status)
    stored = isinstance(error, NoWorker) and error.stored  # it will be applied, so do not resend
    return JSONResponse({"message": str(error)}, 202 if stored else 503)


async def own_thread(
    name: str, request: Request, key: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]
) -> Thread:
    """The tenant comes from the key and starts the id, so no name reaches another's thread."""
    if not (tenant := request.state.tenants.get(key.credentials)):
        raise HTTPException(401, "Unknown API key.")
    goals: Goals = request.state.goals
    return goals.thread(f"{tenant}/{name}")


Own = Annotated[Thread, Depends(own_thread)]
Text = Annotated[str, Body(embed=True)]


async def require_goal(thread: Own) -> None:
    """A message would otherwise start a chat with no budget, and a stream cannot answer 404."""
    if not await thread.goal():
        raise NoThread(thread.id)


@app.put("/threads/{name}/goal")
async def set_goal(thread: Own, objective: Text) -> Goal:
    return await thread.set_goal(objective, token_budget=TOKEN_BUDGET)


@app.get("/threads/{name}")
async def state(thread: Own) -> ThreadState:
    return await thread.state()


@app.post("/threads/{name}/messages", dependencies=[Depends(require_goal)])
async def send(thread: Own, message: Text) -> Goal | None:
    return await thread.user_turn(message)


@app.get("/threads/{name}/messages")
async def messages(
    thread: Own, after: int = 0, limit: Annotated[int, Query(ge=1, le=100)] = 100
) -> list[dict[str, Any]]:
    """For the next page, pass the last `seq` as `after`."""
    page = await thread.messages(after=after, limit=limit)
    return [entry.model_dump(include={"seq", "at", "kind", "text"}) for entry in page]


@app.post("/threads/{name}/pause")
async def pause(thread: Own) -> Goal | None:
    return await thread.pause()


@app.post("/threads/{name}/resume")
async def resume(thread: Own) -> Goal:
    return await thread.resume()


@app.post("/threads/{name}/approvals/{call_id}")
async def approve(
    thread: Own, call_id: str, allow: Annotated[bool, Body(embed=True)]
) -> Goal | None:
    return await thread.approve(call_id, allow)


@app.get(
    "/threads/{name}/events",
    response_class=EventSourceResponse,
    dependencies=[Depends(require_goal)],
)
async def events(thread: Own) -> AsyncIterator[ServerSentEvent]:
    """`state` now and after each change. `text`, `tool` and `result` as they happen."""
    queue: asyncio.Queue[ServerSentEvent] = asyncio.Queue(1000)

    async def watch() -> None:
        try:
            async for state in thread.watch():
                await queue.put(ServerSentEvent(event="state", data=state))
        except GoalError as error:
            await queue.put(ServerSentEvent(event="end", data=str(error)))

    listeners[queue], watching = thread.id, asyncio.create_task(watch())
    try:
        while not (watching.done() and queue.empty()):
            yield await queue.get()
    finally:
        del listeners[queue]
        watching.cancel()
