"""A command that pauses many threads holds their workers first, as the signals take a while."""

import asyncio
import os

from tests.support.harness import until
from threadgoal.local import brake


async def test_a_brake_holds_only_its_prefix_and_lets_go_when_its_command_dies(goals, serve):
    steps = {"held": 0, "free": 0}

    async def agent(turn):
        while True:
            async with turn.working("a step"):
                steps[turn.goal.objective] += 1
                await asyncio.sleep(0.01)

    held, free = (goals.thread(f"{goals.task_queue}/{name}") for name in steps)
    async with serve(agent):
        await held.set_goal("held")
        await free.set_goal("free")
        await until(lambda: all(steps.values()))
        async with brake.braking(held.id):
            before = dict(steps)
            await until(lambda: steps["free"] > before["free"] + 20)
            assert steps["held"] == before["held"]
        await until(lambda: steps["held"] > before["held"])

    (left := brake.folder() / "killed.prefix").write_text(held.id)
    assert brake.holds(brake.folder(), held.id)
    os.utime(left, (0, 0))
    assert not brake.holds(brake.folder(), held.id)
