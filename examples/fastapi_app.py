"""An API and a page on which customers set, watch and steer goals. fastapi_worker.py runs them.

API_KEYS='{"key-1": "acme"}' uvicorn examples.fastapi_app:app --timeout-graceful-shutdown 1
"""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import date
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, JSONResponse

from threadgoal import Goal, GoalError, Goals, NoThread, NoWorker, Refused, Thread, UsageRow
from threadgoal.ui import ag_ui

TOKEN_BUDGET = 200_000  # the operator pays, so a customer does not choose it


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
    async with await Goals.connect() as goals:
        yield {"goals": goals, "customers": json.loads(os.environ["API_KEYS"])}


app = FastAPI(lifespan=lifespan)


@app.exception_handler(GoalError)
async def explain(request: Request, error: GoalError) -> JSONResponse:
    if isinstance(error, Refused):
        status = {"no_thread": 404, "invalid": 422, "too_large": 413}.get(error.code, 409)
        return JSONResponse({"code": error.code, "detail": error.message}, status)
    stored = isinstance(error, NoWorker) and error.stored  # it will be applied, so do not resend
    return JSONResponse({"detail": str(error)}, 202 if stored else 503)


def own_prefix(request: Request) -> str:
    """The customer comes from the key. The page's is in a cookie, as EventSource has no headers."""
    bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
    if not (customer := request.state.customers.get(bearer or request.cookies.get("key"))):
        raise HTTPException(401, "Unknown API key.")
    return f"{customer}/"


Prefix = Annotated[str, Depends(own_prefix)]


def own_thread(name: str, prefix: Prefix, request: Request) -> Thread:
    """The customer starts the id, so no name reaches another customer's thread."""
    goals: Goals = request.state.goals
    return goals.thread(prefix + name)


Own = Annotated[Thread, Depends(own_thread)]
Text = Annotated[str, Body(embed=True)]


@app.get("/")
async def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("fastapi_page.html"))


@app.post("/session")
async def sign_in(key: Text, request: Request, response: Response) -> None:
    if key not in request.state.customers:
        raise HTTPException(401, "Unknown API key.")
    response.set_cookie("key", key, httponly=True, samesite="strict")


@app.put("/threads/{name}/goal")
async def set_goal(thread: Own, objective: Text) -> Goal:
    return await thread.set_goal(objective, token_budget=TOKEN_BUDGET)


@app.get("/threads/{name}/events")
@app.post("/threads/{name}/events")
async def events(thread: Own, request: Request) -> Response:
    return await ag_ui(thread, request)


@app.post("/threads/{name}/messages")
async def send(thread: Own, message: Text) -> Goal | None:
    if not await thread.exists():  # or the message would start a chat with no budget
        raise NoThread(thread.id)
    return await thread.user_turn(message)


@app.post("/threads/{name}/approvals/{call_id}")
async def approve(
    thread: Own, call_id: str, allow: Annotated[bool, Body(embed=True)]
) -> Goal | None:
    return await thread.approve(call_id, allow)


@app.get("/usage")
async def usage(prefix: Prefix, request: Request, since: date | None = None) -> list[UsageRow]:
    goals: Goals = request.state.goals
    return await goals.usage(prefix, since=since, by="day")


@app.delete("/threads")
async def erase(prefix: Prefix, request: Request) -> list[str]:
    goals: Goals = request.state.goals
    return list(await goals.delete(prefix=prefix))
