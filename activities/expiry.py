"""A worker's part in erasing idle threads."""

import asyncio
import logging
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from temporalio import activity
from temporalio.common import RawValue
from temporalio.worker import Worker

from threadgoal import protocol
from threadgoal.client.expiry import erase_idle
from threadgoal.client.goals import Goals
from threadgoal.errors import GoalError
from threadgoal.journal import Journal

from .registry import beat

LOOKS = 10
"""How many times it looks within the time that a thread may be idle."""
LONGEST_PAUSE = 24 * 3600


@dataclass
class Expiry:
    """Only a worker says when threads expire, so no signal can have them erased."""

    journal: Journal
    erase_after: float | None

    async def start(self, worker: Worker) -> None:
        if self.erase_after:
            await worker.client.start_workflow(
                protocol.EXPIRY_WORKFLOW,
                id=f"expiry:{worker.task_queue}",
                task_queue=worker.task_queue,
                start_signal="wake",
            )

    @activity.defn(name=protocol.EXPIRE)
    async def expire(self) -> RawValue:
        """Returns the seconds until the next look, or 0 if this worker lets nothing expire."""
        if not self.erase_after:
            return protocol.encode(0)
        goals = Goals(activity.client(), task_queue=activity.info().task_queue)
        goals.journal = self.journal
        beating = asyncio.create_task(beat())
        try:
            await erase_idle(goals, datetime.now(UTC) - timedelta(seconds=self.erase_after))
        except GoalError as error:  # those threads are kept, and the next look tries them again
            logging.getLogger("threadgoal").error("Expired threads remain. %s", error)
        finally:
            beating.cancel()
        return protocol.encode(min(max(self.erase_after / LOOKS, 1), LONGEST_PAUSE))
