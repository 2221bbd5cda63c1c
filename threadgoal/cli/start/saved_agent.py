"""Running a goal's saved agent for `say` and `merge`, if no `run` on this machine does."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field

from ...client.thread import Thread
from ...errors import GoalError, Refused
from ..locks import is_in_background, only_run
from ..names import RUN_QUEUE
from ..session import Session
from ..terminal import warn_once
from .runner import has_work, serving
from .saved import Saved
from .saved_kinds import SavedKinds


@dataclass
class SavedAgent:
    """The worker of a goal that `run` started."""

    session: Session
    name: str
    """The name of that `run`, which is the thread's or its list's."""
    is_here: bool = False
    """This process is the worker."""
    _kinds: SavedKinds = field(default_factory=lambda: SavedKinds(outlives_stops=False))

    @staticmethod
    async def of(session: Session, thread: Thread) -> SavedAgent | None:
        """None if this machine has no options for the goal, or its paused list holds it back."""
        queue, goal = await thread.task_queue(), await thread.goal()
        if not (queue.startswith(RUN_QUEUE) and goal and Saved.of(await thread.folder(), goal)):
            return None
        name = queue.removeprefix(RUN_QUEUE)
        with suppress(GoalError):
            if goal.status != "complete" and (await session.goal_list(name).state()).paused:
                return None
        return SavedAgent(session, name)

    @asynccontextmanager
    async def running(self, thread: Thread) -> AsyncIterator[None]:
        """Another process may leave as soon as its own goals stop, and this one then takes over."""

        async def take_over(stack: AsyncExitStack) -> None:
            while not await self._start(stack, thread):
                await asyncio.sleep(1)

        async with AsyncExitStack() as stack:
            if await self._start(stack, thread):
                yield
                return
            waiting = asyncio.create_task(take_over(stack))
            try:
                yield
            finally:
                waiting.cancel()

    async def finish_list(self) -> None:
        """Goals that waited behind this one now have a worker too, and must not be cut short."""
        with suppress(GoalError):
            async with aclosing(self.session.goal_list(self.name).watch()) as views:
                async for view in views:
                    if view.paused or not has_work(view):
                        return
                    warn_once("Other goals of the list are at work. Ctrl-C leaves them for later.")

    async def _start(self, stack: AsyncExitStack, thread: Thread) -> bool:
        if is_in_background(folder := await self.session.folder(self.name)):
            return False
        try:
            stack.enter_context(only_run(folder, self.name, wait=0))
        except Refused:
            return False
        if setup := Saved.load(own := await thread.folder()):  # so that a missing key shows now
            await asyncio.to_thread(self._kinds.make, setup, own, thread.id)
        await stack.enter_async_context(serving(self.session, self.name, self._kinds.plugin()))
        self.is_here = True
        return True
