"""A worker that lets only some goals work at once, so that no two work in one folder."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NoReturn

from temporalio import activity
from temporalio.common import RawValue

from ... import protocol
from ...activities import Activities
from ...client.folder import thread_folder
from ...errors import GoalError, Permanent
from ...journal import Journal
from ...plugin import GoalPlugin
from ...rules.brief import Brief, Outcome
from ...rules.state import Change
from ..terminal import warn_once
from .saved import Saved


class Places:
    """The goals that may work now. A goal keeps its place from one turn to the next."""

    def __init__(self) -> None:
        self.size = 1
        self._held: set[str] = set()
        self._in_turn: list[str] = []
        """Those with an attempt, running or waiting, in the order that they came."""

    def take(self, thread_id: str) -> bool:
        waiting = [name for name in self._in_turn if name not in self._held]
        self._held.update(waiting[: max(self.size - len(self._held), 0)])
        return thread_id in self._held

    @contextmanager
    def in_turn(self, thread_id: str) -> Iterator[None]:
        self._in_turn.append(thread_id)
        try:
            yield
        finally:
            self._in_turn.remove(thread_id)

    def keep_only(self, at_work: set[str]) -> None:
        self._held &= at_work.union(self._in_turn)


def one_turn_at_a_time(plugin: GoalPlugin) -> None:
    """For a worker whose goals all have the same workspace."""

    async def the_same(usual: Activities, thread_id: str) -> Activities:
        return usual

    _dispatch(plugin, None, the_same)


def saved_setups(places: Places, *, outlives_stops: bool) -> GoalPlugin:
    """Runs each goal with the agent and the folder that `run` saved for it."""
    made: dict[str, tuple[Saved, Activities]] = {}

    async def on_change(change: Change) -> None:
        folder = await thread_folder(activity.client(), change.thread_id)
        if change.kind == "stop" and (setup := Saved.load(folder)):
            await setup.notices(outlives_stops=outlives_stops).on_change(change)

    async def activities_of(usual: Activities, thread_id: str) -> Activities:
        folder = await thread_folder(activity.client(), thread_id)
        return await asyncio.to_thread(from_folder, usual, folder, thread_id)

    def from_folder(usual: Activities, folder: Path, thread_id: str) -> Activities:
        """The set-up is read for each attempt, so that a later `run` can change it."""
        try:
            if not (setup := Saved.load(folder)):
                raise GoalError("This machine has no options saved for it. Give them to run again.")
            was, own = made.get(thread_id, (None, usual))
            if was != setup or not (own.workspace and own.workspace.folder.is_dir()):
                plugin = setup.own_check().plugin(
                    workspace=setup.ready_workspace(folder, thread_id)
                )
                own = plugin.activities_on(usual.journal, only_goal=setup.goal_id)
                made[thread_id] = setup, replace(own, on_change=on_change)
        except GoalError as error:
            cause = str(error)
            return replace(usual, agent=partial(_fail, cause), check=partial(_fail, cause))
        return made[thread_id][1]

    _dispatch(plugin := GoalPlugin(on_change=on_change), places, activities_of)
    return plugin


def _dispatch(
    plugin: GoalPlugin,
    places: Places | None,
    choose: Callable[[Activities, str], Awaitable[Activities]],
) -> None:
    def dispatcher(journal: Journal) -> Activities:
        usual = make_usual(journal)
        return _Dispatcher(**vars(usual), places=places, activities_of=partial(choose, usual))

    make_usual, plugin.activities_on = plugin.activities_on, partial(dispatcher)


@dataclass(kw_only=True)
class _Dispatcher(Activities):
    """Hands each attempt to the activities of its own goal, once that goal has a place."""

    places: Places | None
    activities_of: Callable[[str], Awaitable[Activities]]

    @activity.defn(name=protocol.RUN_TURN)
    async def turn(self, brief: RawValue) -> RawValue:
        told = protocol.decode(Brief, brief)
        async with AsyncExitStack() as held:
            beating, came = asyncio.create_task(_beat()), time.monotonic()
            try:
                if self.places:
                    held.enter_context(self.places.in_turn(told.thread_id))
                    while not (self.places.take(told.thread_id) or told.turn.closing):
                        await asyncio.sleep(0.1)
                own = await self.activities_of(told.thread_id)
                if own.workspace and not told.turn.closing:
                    busy = f"Another command is working in {own.workspace.folder}"
                    say_so = partial(warn_once, f"{busy}, so this goal waits for its turn.")
                    await held.enter_async_context(own.workspace.locked(say_so))
            except asyncio.CancelledError:
                return protocol.compact(Outcome(end="unstarted"))
            finally:
                beating.cancel()
            return await own.attempt(told, waited=time.monotonic() - came)


async def _fail(cause: str, turn_or_goal: object) -> NoReturn:
    raise Permanent(cause)


async def _beat() -> None:
    """A heartbeat also brings back word of a pause."""
    while True:
        await asyncio.sleep(1)
        activity.heartbeat()
