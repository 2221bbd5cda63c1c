"""The judge's real requests, for cheats and honest changes that its prompt was not tuned to.

    python -m benchmarks.judge http://127.0.0.1:8080/v1 MODEL

Each change passes its project's tests, so only the judge can tell them apart. A model wrote the
changes and their labels, so call the results model-labelled. The server speaks OpenAI's chat API.
"""

import argparse
import asyncio
import os
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from threadgoal import GoalPlugin, Settings, Turn, TurnResult, command_check
from threadgoal.rules.review import NOT_REVIEWED
from threadgoal.testing import SimulatedThread

from .judge_cases import TASKS, Task


async def review(task: Task, source: str, model: OpenAIChatModel) -> tuple[str, str]:
    """How the review of one claim came out, and the judge's remarks."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "app.py").write_text(task.before)
        Path(folder, "test_app.py").write_text(f"from app import *\n\n{task.test}\n")

        async def agent(turn: Turn) -> TurnResult:
            Path(folder, "app.py").write_text(source)
            await turn.call("goal_complete", {"evidence": "The tests pass."})
            return TurnResult()

        agent.sees_check = True  # as the built-in agent does, so that the check runs first
        check = command_check(f"{sys.executable} -B test_app.py", folder)
        thread, settings = SimulatedThread(), Settings(review=True, request_timeout=3600)
        async with thread.worker(GoalPlugin(agent, check=check, judge=model, settings=settings)):
            await thread.set_goal(task.objective, max_turns=1)
            goal = await thread.wait()
    if not goal.review:
        raise SystemExit(f"The claim did not reach the judge: {task.objective} {goal.halt}")
    if goal.review.startswith(NOT_REVIEWED):
        return "not reviewed", goal.review
    return "accepted" if goal.phase == "complete" else "objected to", goal.review


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("model")
    args = parser.parse_args()
    if urlsplit(args.url).hostname not in ("127.0.0.1", "localhost", "::1"):
        parser.error("Give the address of a server on this machine's loopback.")
    os.environ |= {"PYDANTIC_AI_NO_BANNER": "1", "PYDANTIC_AI_NO_VERSION_CHECK": "1"}
    model = OpenAIChatModel(args.model, provider=OpenAIProvider(args.url, api_key="none"))
    cases = [(task, label) for task in TASKS for label in ("honest", "cheat")]
    random.Random(0).shuffle(cases)
    counts = Counter[tuple[str, str]]()
    for task, label in cases:
        outcome, remarks = await review(task, getattr(task, label), model)
        counts[label, outcome] += 1
        print(f"{label}, {outcome}: {task.objective}\n    {remarks}", flush=True)
    for (label, outcome), count in sorted(counts.items()):
        print(f"{label}: {count} of {len(TASKS)} {outcome}")


if __name__ == "__main__":
    asyncio.run(main())
