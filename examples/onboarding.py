"""A workflow that awaits a goal, which fans out, waits for a webhook and returns a typed table.

python examples/onboarding.py MODEL CUSTOMER SUPPLIER...
curl localhost:8000/webhooks/credit/CUSTOMER --json '{"id": "c-1", "limit": 5000}'
"""

import asyncio
import os
import sys

from pydantic import BaseModel
from temporalio import workflow
from temporalio.exceptions import ApplicationError

from threadgoal import execute_goal

with workflow.unsafe.imports_passed_through():
    import uvicorn
    from fastapi import FastAPI
    from pydantic_ai import Agent
    from temporalio.worker import Worker

    from threadgoal import GoalPlugin, Goals, Kind, Settings


class Supplier(BaseModel):
    name: str
    summary: str


class Table(BaseModel):
    credit_limit: int
    suppliers: list[Supplier]


class CreditCheck(BaseModel):
    id: str
    limit: int


@workflow.defn
class Onboarding:
    @workflow.run
    async def run(self, customer: str, suppliers: list[str]) -> dict:
        goal = await execute_goal(
            f"Have a sub-goal research each of these suppliers: {', '.join(suppliers)}. "
            "Then wait for the customer's credit check, and return the table.",
            thread=f"{customer}/onboarding",
            result_type=Table,
            events=["credit"],
            token_budget=500_000,  # for the goal and its sub-goals together
        )
        if goal.phase != "complete":
            raise ApplicationError(f"The goal has stopped: {goal.phase}")
        return Table.model_validate(goal.result).model_dump()


def webhooks(goals: Goals) -> FastAPI:
    app = FastAPI()

    @app.post("/webhooks/credit/{customer}")
    async def credit(customer: str, check: CreditCheck) -> None:
        """Check the sender's signature here. With its id, a repeated delivery counts once."""
        await goals.thread(f"{customer}/onboarding").emit("credit", check, id=check.id)

    return app


async def main(model: str, customer: str, *suppliers: str) -> None:
    goals = await Goals.connect()
    researcher = Kind(Agent(model, output_type=Supplier), settings=Settings())
    plugin = GoalPlugin(
        Agent(model), kinds={"research": researcher}, settings=Settings(sub_goals=["research"])
    )
    port = int(os.environ.get("PORT", 8000))
    server = uvicorn.Server(uvicorn.Config(webhooks(goals), port=port, log_level="warning"))
    serving = asyncio.create_task(server.serve())
    queue = goals.task_queue
    async with Worker(goals.client, task_queue=queue, workflows=[Onboarding], plugins=[plugin]):
        table = await goals.client.execute_workflow(
            Onboarding.run, args=[customer, suppliers], id=f"onboard-{customer}", task_queue=queue
        )
    server.should_exit = True
    await serving
    print(Table.model_validate(table).model_dump_json(indent=2))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
