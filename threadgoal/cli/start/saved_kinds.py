"""The command line's options as the plugin of a worker."""

import asyncio
from pathlib import Path

from temporalio import activity

from ...activities import Wanted
from ...client.folder import thread_folder
from ...errors import GoalError
from ...hooks import OnEvent
from ...kinds import Kind
from ...plugin import GoalPlugin
from ...rules.state import Change
from ...workspace.workspace import Workspace
from .agent_setup import AgentSetup
from .saved import Saved


class _Plugin(GoalPlugin):
    obeys_brake = True


def one_kind(setup: AgentSetup) -> GoalPlugin:
    """For `worker`, whose options are for every goal of its task queue."""
    notices = setup.notices(outlives_stops=True)
    on_change = notices.on_change if setup.notify or setup.on_stop else None
    return _Plugin(**vars(setup.kind()), on_change=on_change)


class SavedKinds:
    """For `run`: each goal has the agent, the folder and the notices that were saved for it."""

    def __init__(self, *, outlives_stops: bool) -> None:
        self._outlives_stops = outlives_stops
        self._made: dict[str, tuple[Saved, Kind]] = {}

    def plugin(self, on_event: OnEvent | None = None) -> GoalPlugin:
        return _Plugin(kinds=self._find, on_change=self._on_change, on_event=on_event)

    async def _find(self, wanted: Wanted) -> Kind:
        """The options are read for each attempt, so that a later `run` can change them."""
        folder = await thread_folder(activity.client(), wanted.thread_id)
        if not (setup := await asyncio.to_thread(Saved.load, folder)):
            raise GoalError("This machine has no options saved for it. Give them to run again.")
        if wanted.goal and setup.goal_id not in (None, wanted.goal.first_id):
            raise GoalError(
                "This goal replaced the one that the agent and check were chosen for. "
                "To choose them for this one, use threadgoal run with its options."
            )
        if wanted.kind:
            raise GoalError(f"threadgoal run has no kind {wanted.kind!r}. Amend it to null.")
        return await asyncio.to_thread(self.make, setup, folder, wanted.thread_id)

    def make(self, setup: Saved, folder: Path, thread_id: str) -> Kind:
        """The kind for these options. It is kept until they change, or its folder is gone."""
        was, kind = self._made.get(thread_id, (None, None))
        is_there = kind and kind.workspace and Workspace.of(kind.workspace).folder.is_dir()
        if not (kind and is_there and was == setup):
            kind = setup.own_check().kind(setup.ready_workspace(folder, thread_id))
            self._made[thread_id] = setup, kind
        return kind

    async def _on_change(self, change: Change) -> None:
        folder = await thread_folder(activity.client(), change.thread_id)
        if change.kind == "stop" and (setup := Saved.load(folder)):
            await setup.notices(outlives_stops=self._outlives_stops).on_change(change)
