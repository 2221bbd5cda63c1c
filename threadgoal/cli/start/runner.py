"""Being the worker of the goals that one `run` started."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import ExitStack, aclosing, asynccontextmanager, suppress

from ...client.goal_list import GoalList
from ...client.thread import Thread
from ...display.list_page import ListView
from ...errors import GoalError
from ...plugin import GoalPlugin
from ..names import RUN_QUEUE
from ..see.watch import rows_of
from ..session import Session
from .notices import sent
from .saved import Saved
from .takeover import take_over
from .worker import hosting


async def start_list(
    session: Session,
    name: str,
    thread_ids: Iterable[str],
    parallel: int = 1,
    *,
    resume: Sequence[Thread] = (),
) -> None:
    """The threads in `resume` go on only once they know of the list, so that they take places."""
    goal_list, goals = session.goal_list(name), [{"thread": each} for each in thread_ids]
    if resume:
        await goal_list.set(goals, parallel=parallel, paused=True)
        async with aclosing(goal_list.watch()) as views:
            await anext(view async for view in views if view.settled)
        for thread in resume:
            await thread.resume()
    await goal_list.set(goals, parallel=parallel)


@asynccontextmanager
async def serving(
    session: Session,
    name: str,
    plugin: GoalPlugin,
    start: Callable[[], Awaitable[None]] | None = None,
) -> AsyncIterator[None]:
    """Be the list's worker. `start` starts the list.

    A task that comes while one worker hands over to another can wait 10 s. So the list starts only
    when this one runs, and this one leaves only when the list has heard how its goals ended.
    """
    goal_list = session.goal_list(name)
    await take_over(session.client, name, await goal_list.thread_ids())
    async with hosting(session, RUN_QUEUE + name, plugin):
        if start:
            await start()
        yield
        with suppress(TimeoutError, GoalError):
            async with asyncio.timeout(2), aclosing(goal_list.watch()) as views:
                rows = await rows_of(session, await goal_list.thread_ids())
                async for view in views:
                    if all(rows.get(r.thread_id, r).phase == r.phase for r in view.goals):
                        break


def has_work(view: ListView) -> bool:
    """Whether one of the list's goals needs a worker, now or when it wakes."""
    return view.goes_on and any(row.phase in ("working", "waiting") for row in view.goals)


async def awake_while_busy(goal_list: GoalList) -> AsyncGenerator[ListView]:
    """The list after each change. The machine is kept awake while a goal has work to do."""
    from wakepy import keep

    with ExitStack() as awake:
        was_busy = False
        async with aclosing(goal_list.watch()) as views:
            async for view in views:
                if not (is_busy := has_work(view)):
                    awake.close()
                elif not was_busy:
                    awake.enter_context(keep.running(on_fail="pass"))
                was_busy = is_busy
                yield view


async def notices_sent(session: Session, thread_ids: Iterable[str]) -> None:
    for name in thread_ids:
        if (setup := Saved.load(await session.folder(name))) and (setup.notify or setup.on_stop):
            await sent(session.goals.thread(name))
