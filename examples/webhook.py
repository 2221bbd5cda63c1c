"""A worker that posts every ended turn and every stop: python examples/webhook.py MODEL URL"""

import asyncio
import sys
from functools import partial
from urllib.request import Request, urlopen

from pydantic_ai import Agent
from temporalio.worker import Worker

from threadgoal import Change, GoalPlugin, Goals


def post(url: str, change: Change) -> None:
    """An error status raises, and the change is then sent again, before any later one.

    So a receiver may see a change twice, and should skip an id that it has handled.
    """
    headers = {"Content-Type": "application/json", "Idempotency-Key": change.id}
    urlopen(Request(url, change.model_dump_json().encode(), headers), timeout=10).close()


async def main(model: str, url: str) -> None:
    goals = await Goals.connect()
    plugin = GoalPlugin(Agent(model), on_change=partial(post, url))
    await Worker(goals.client, task_queue=goals.task_queue, plugins=[plugin]).run()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
