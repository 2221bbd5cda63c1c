"""How often a goal with a score keeps a change that does nothing, and one that gains 20%.

    python -m benchmarks.noise

The goals run under the real rules, with real snapshots. The timing is simulated: it is drawn from
a normal distribution whose standard deviation is 5% of its mean.
"""

import asyncio
import random
import tempfile
from pathlib import Path

from threadgoal import CheckResult, Goal, GoalPlugin, Settings, Turn, TurnResult
from threadgoal.testing import SimulatedThread

TURNS = 4


async def kept(rng: random.Random, speed: float, turns: int) -> list[bool]:
    """For each turn of one goal, whether its change was kept."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "work")

        async def agent(turn: Turn) -> TurnResult:
            file.write_text(str(turn.number))
            return TurnResult()

        async def check(goal: Goal) -> CheckResult:
            return CheckResult(True, score=rng.gauss(1, 0.05) * (speed if file.exists() else 1))

        thread, settings = SimulatedThread(), Settings(optimize="minimize")
        plugin = GoalPlugin(agent, check=check, workspace=folder, settings=settings)
        async with thread.worker(plugin):
            await thread.set_goal("Make it faster", max_turns=turns)
            return [each.kept for each in (await thread.wait()).scores.tries]


async def main() -> None:
    rng = random.Random(0)
    for what, speed, goals, turns in (("do nothing", 1, 50, TURNS), ("gain 20%", 0.8, 20, 1)):
        tries = [each for _ in range(goals) for each in await kept(rng, speed, turns)]
        print(f"Of {len(tries)} changes that {what}, {sum(tries)} were kept.")


if __name__ == "__main__":
    asyncio.run(main())
