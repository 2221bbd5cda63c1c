"""A list of goals that work in order, a few at a time."""

import json
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any

from temporalio.client import Client
from temporalio.common import RawValue

from .. import protocol
from ..display.list_page import ListView
from ..display.row import Row
from ..errors import NoThread
from ..rules import goal_list
from .rpc import ThreadRpc
from .thread import Thread


class GoalList:
    """The workflow that gives a list's goals their places."""

    def __init__(
        self, client: Client, task_queue: str, name: str, thread: Callable[[str], Thread]
    ) -> None:
        self._thread = thread
        self._rpc = ThreadRpc(client, task_queue, name, prefix=goal_list.LIST_PREFIX)
        self.name = self._rpc.thread_id

    async def set(
        self,
        goals: Sequence[str | Mapping[str, Any]],
        *,
        parallel: int = 1,
        in_order: bool = False,
        paused: bool = False,
    ) -> None:
        """Start the list, or replace it. Each goal is an objective, or `set_goal`'s fields."""
        fields = {"goals": goals, "parallel": parallel, "in_order": in_order, "paused": paused}
        terms = goal_list.parse(self.name, fields)[0]
        with self._rpc.explained():
            await self._rpc.client.start_workflow(
                protocol.LIST_WORKFLOW,
                id=self._rpc.handle.id,
                task_queue=self._rpc.task_queue,
                start_signal="set_list",
                start_signal_args=[protocol.encode(terms.model_dump(exclude_unset=True))],
            )

    async def pause(self) -> None:
        """Let no more goals begin. Those at work go on."""
        await self._signal("pause")

    async def resume(self) -> None:
        await self._signal("resume")

    async def _signal(self, name: str) -> None:
        with suppress(NoThread), self._rpc.explained():  # a list that is over has no goal to hold
            await self._rpc.handle.signal(name)

    async def state(self) -> ListView:
        return protocol.decode(ListView, await self._rpc.query("state"))

    async def watch(self) -> AsyncGenerator[ListView]:
        """The state now, and after each change until the list is over. It outlasts restarts."""
        async with aclosing(self._rpc.watch(self.state)) as views:
            async for view in views:
                yield view
                if view.over:
                    return

    async def wait(self) -> ListView:
        """Until no goal can go on. If one is paused, this keeps waiting."""
        async with aclosing(self.watch()) as views:
            async for view in views:
                if not await self.goes_on(view):
                    return view
        return view

    async def goes_on(self, view: ListView) -> bool:
        """Whether there is more to wait for, even if the list has not heard of it yet."""
        return view.goes_on or any([await self._is_stale(row) for row in view.goals])

    async def _is_stale(self, row: Row) -> bool:
        """Whether a stopped goal has been set going, and the list is yet to hear of it."""
        if row.phase in (None, "complete", "waiting"):
            return False
        thread = self._thread(row.thread_id)
        with suppress(NoThread):
            if goal := await thread.goal():
                return goal.phase != row.phase or await thread.finds_room(goal)
        return False

    async def thread_ids(self) -> list[str]:
        """The list's threads, or none if there is no such list. Needs no worker."""
        with suppress(NoThread):
            run = await self._rpc.describe()
            raw = await run.memo_value(protocol.MEMO, None, type_hint=RawValue)
            return list(json.loads(raw.payload.data)) if raw else []
        return []
