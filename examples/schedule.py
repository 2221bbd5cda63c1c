"""Give each goal with drive="scheduled" a turn at intervals, from a Temporal Schedule.

python examples/schedule.py SECONDS
python examples/schedule.py delete

The server keeps the schedule, so this exits at once. Any worker on the task queue runs the ticks.
"""

import asyncio
import sys
from datetime import timedelta

from temporalio.client import (
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleIntervalSpec,
    ScheduleSpec,
)

from threadgoal import Goals

ID = "threadgoal-tick"


async def main(seconds: str) -> None:
    goals = await Goals.connect()
    if seconds == "delete":
        await goals.client.get_schedule_handle(ID).delete()
        return
    # Those idle the longest go first, so max_per_tick bounds the spend and starves no goal.
    tick = ScheduleActionStartWorkflow(
        "GoalTick", {"idle": 0, "max_per_tick": 10}, id=ID, task_queue=goals.task_queue
    )
    every = ScheduleSpec(intervals=[ScheduleIntervalSpec(timedelta(seconds=int(seconds)))])
    await goals.client.create_schedule(ID, Schedule(tick, every))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
