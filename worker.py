"""A worker to copy. Run it with a Pydantic AI model name, then set goals from anywhere:

python worker.py anthropic:claude-sonnet-5-5
threadgoal set "Find the three largest primes below 1000" --thread primes
"""

import asyncio
import sys

from pydantic_ai import Agent
from temporalio.worker import Worker

from threadgoal import Goal, GoalPlugin, Goals


def is_prime(number: int) -> bool:
    """Say whether a number is prime."""
    return number > 1 and all(number % d for d in range(2, int(number**0.5) + 1))


def check(goal: Goal) -> bool:
    """Decide whether a claim of completion stands. Put your own test here."""
    return bool(goal.evidence)


async def main(model: str) -> None:
    goals = await Goals.connect()
    plugin = GoalPlugin(Agent(model, tools=[is_prime]), check=check)
    await Worker(goals.client, task_queue="threadgoal", plugins=[plugin]).run()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
