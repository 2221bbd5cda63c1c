"""Agents that the tests share."""

import itertools

from pydantic_ai import Agent

from tests.support.model_server import call
from threadgoal import TurnResult

DONE = call("goal_complete", evidence="All done.")


def working(model, output=lambda n: f"result {n}", **options):
    """An agent with one tool, `work`, whose result is new each time."""
    calls = itertools.count()

    async def work() -> str:
        return output(next(calls))

    return Agent(model, tools=[work], **options)


async def echo(turn):
    return TurnResult(reply=" ".join(message.text for message in turn.messages), tokens=3)


async def finisher(turn):
    await turn.call("goal_complete", {"evidence": "All done."})
    return TurnResult(reply="Done.", tokens=10, cost=0.25)


async def busy(turn):
    return TurnResult(tokens=10, made_progress=True)
