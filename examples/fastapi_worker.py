"""A worker for fastapi_app.py. Run as many as you like: python examples/fastapi_worker.py MODEL"""

import asyncio
import sys
from collections import defaultdict

from pydantic_ai import Agent, RunContext
from temporalio.worker import Worker

from threadgoal import GoalPlugin, Goals, Turn
from threadgoal.agents.pydantic import Setup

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


async def main(model: str) -> None:
    def prepare(turn: Turn) -> Setup:
        """It runs here, so a customer's connections and keys never enter Temporal's history."""
        customer, _, _ = turn.thread_id.partition("/")
        return Setup(deps=orders[customer], model=model)

    goals, plugin = await Goals.connect(), GoalPlugin(agent, prepare=prepare)
    await Worker(goals.client, task_queue=goals.task_queue, plugins=[plugin]).run()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
