"""Being the worker of the goals that one `run` started."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from contextlib import ExitStack, aclosing, asynccontextmanager

from ...client.goal_list import GoalList
from ...client.thread import Thread
from ...display.list_page import ListView
from ..names import RUN_QUEUE
from ..session import Session
from .notices import sent
from .saved import Saved
from .saved_kinds import SavedKinds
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
async def serving(session: Session, name: str, *, outlives_stops: bool) -> AsyncIterator[None]:
    await take_over(session.client, name, await session.goal_list(name).thread_ids())
    plugin = SavedKinds(outlives_stops=outlives_stops).plugin()
    async with hosting(session, RUN_QUEUE + name, plugin):
        yield


async def awake_while_busy(goal_list: GoalList) -> AsyncGenerator[ListView]:
    """The list after each change. The machine is kept awake while a goal has work to do."""
    from wakepy import keep

    with ExitStack() as awake:
        was_busy = False
        async with aclosing(goal_list.watch()) as views:
            async for view in views:
                has_work = any(row.phase in ("working", "waiting") for row in view.goals)
                if not (is_busy := view.goes_on and has_work):
                    awake.close()
                elif not was_busy:
                    awake.enter_context(keep.running(on_fail="pass"))
                was_busy = is_busy
                yield view


async def notices_sent(session: Session, thread_ids: Iterable[str]) -> None:
    for name in thread_ids:
        if (setup := Saved.load(await session.folder(name))) and (setup.notify or setup.on_stop):
            await sent(session.goals.thread(name))
