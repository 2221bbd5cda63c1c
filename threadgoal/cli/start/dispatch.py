"""One worker for several goals, each with the agent and the folder that `run` saved for it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from temporalio import activity
from temporalio.common import RawValue

from ... import protocol
from ...activities import Activities
from ...errors import GoalError, Permanent
from ...journal import Journal
from ...plugin import GoalPlugin
from ...rules.brief import Brief, Outcome
from ...rules.state import Change
from ...turn.turn import Turn, TurnResult
from .saved import Saved


class Places:
    """The goals that may work now. A goal keeps its place from one turn to the next."""

    def __init__(self) -> None:
        self.size = 1
        self._held: set[str] = set()
        self._in_turn: set[str] = set()

    def take(self, thread_id: str) -> bool:
        if len(self._held) < self.size:
            self._held.add(thread_id)
        return thread_id in self._held

    @contextmanager
    def in_turn(self, thread_id: str) -> Iterator[None]:
        self._in_turn.add(thread_id)
        try:
            yield
        finally:
            self._in_turn.discard(thread_id)

    def keep_only(self, at_work: set[str]) -> None:
        self._held &= at_work | self._in_turn


def dispatching_plugin(places: Places, *, stays: bool) -> GoalPlugin:
    async def on_change(change: Change) -> None:
        if change.kind == "stop" and (setup := Saved.load(change.thread_id)):
            await setup.notices(stays=stays).on_change(change)

    def dispatcher(journal: Journal) -> Activities:
        return _Dispatcher(**vars(usual(journal)), places=places)

    plugin = GoalPlugin(on_change=on_change)
    usual, plugin.activities_on = plugin.activities_on, partial(dispatcher)
    return plugin


@dataclass
class _Dispatcher(Activities):
    """Hands each attempt to the activities of its own goal, once that goal has a place."""

    places: Places = field(default_factory=Places)
    _made: dict[str, tuple[Saved, Activities]] = field(default_factory=dict)

    @activity.defn(name=protocol.RUN_TURN)
    async def turn(self, brief: RawValue) -> RawValue:
        told = protocol.decode(Brief, brief)
        with self.places.in_turn(told.thread_id):
            beating = asyncio.create_task(_beat())
            try:
                while not (told.turn.closing or self.places.take(told.thread_id)):
                    await asyncio.sleep(0.1)
                own = await asyncio.to_thread(self._activities_of, told.thread_id)
            except asyncio.CancelledError:
                return protocol.compact(Outcome(end="unstarted"))
            finally:
                beating.cancel()
            return await own.turn(brief)

    def _activities_of(self, thread_id: str) -> Activities:
        """The set-up is read for each attempt, so that a later `run` can change it."""
        try:
            if not (setup := Saved.load(thread_id)):
                raise GoalError("This machine has no options saved for it. Give them to run again.")
            at_home = setup.ready_for(thread_id)
            if (made := self._made.get(thread_id)) is None or made[0] != setup:
                own = at_home.plugin().activities_on(self.journal, only_goal=setup.goal_id)
                made = self._made[thread_id] = setup, replace(own, on_change=self.on_change)
        except GoalError as error:
            failing = GoalPlugin(partial(_fail, str(error)), on_change=self.on_change)
            return failing.activities_on(self.journal)
        return made[1]


async def _fail(cause: str, turn: Turn) -> TurnResult:
    raise Permanent(cause)


async def _beat() -> None:
    """A heartbeat also brings back word of a pause."""
    while True:
        await asyncio.sleep(1)
        activity.heartbeat()
