"""Telling the outside about a thread: the web UI, lists, metrics and the `on_change` hook.

None of it holds up a turn, so it runs beside the workflow's main loop.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import ClassVar

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError

from threadgoal import protocol
from threadgoal.display import page, words
from threadgoal.display.row import Row, is_stale, listing
from threadgoal.rules.gate import OUTBOX
from threadgoal.rules.state import Change, State
from threadgoal.rules.text import headline

STOPS = logging.getLogger("threadgoal.stops")
UNTIL_IT_WORKS = RetryPolicy(maximum_interval=timedelta(minutes=1))


class Publisher:
    """Publishes the state after each change."""

    standing_in: ClassVar[Callable[[str], str] | None] = None
    """Set by a process that only stands in for workers. It gives the command to serve a queue."""

    @classmethod
    def serve_command(cls) -> str | None:
        """What to type if nothing runs turns. Pages are not recorded, so they may depend on it."""
        return cls.standing_in(workflow.info().task_queue) if cls.standing_in else None

    def __init__(self, state: State) -> None:
        self._state = state
        self._shown: Row | None = None
        self._phase: str | None = None
        self._touched = self._busy = self._indexed = self._closed = False
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def has_probed(self) -> bool:
        return self._shown is not None

    @property
    def is_current(self) -> bool:
        return not (self._touched or self._busy)

    def touch(self) -> None:
        """The state may have changed."""
        self._touched = True
        if not self._tasks:
            self._tasks = [asyncio.create_task(job) for job in (self._publish(), self._deliver())]

    async def close(self, *, for_good: bool = False) -> dict[str, RawValue]:
        """Finish publishing and signalling, and return the memo. The state keeps the outbox."""
        self._closed = for_good
        self.touch()
        await workflow.wait_condition(lambda: self.is_current and not self._state.letters)
        if self._phase and self._state.version > 1:  # or a filter would find this closed run too
            workflow.upsert_search_attributes([protocol.PHASE.value_unset()])
        return {protocol.MEMO: protocol.compact(listing(self._state))}

    async def _publish(self) -> None:
        state = self._state
        while True:
            await workflow.wait_condition(lambda: self._touched)
            self._touched, self._busy, current = False, True, state.version > 1
            # A turn's outcome says whether there is a hook. With no turn, we have to ask.
            untold = {change.kind for change in state.changes} == {"stop"}
            if current and state.changes and state.goal:
                untold |= state.goal.drive == "external"
            if current and any(change.kind == "stop" for change in state.changes):
                # A timer is the cheapest thing that the web UI's timeline shows with a label.
                marker = workflow.sleep(0.001, summary=page.stop_summary(state))
                self._marking = asyncio.create_task(marker)
            if self._shown is None or (untold and not state.worker.notifies):
                await self._probe()
            row = listing(state)
            # On a server that lacks the attribute, setting it would block the workflow for good.
            if self._indexed and self._phase != (phase := row.phase or "none"):
                workflow.upsert_search_attributes([protocol.PHASE.value_set(phase)])
                self._phase = phase
            if is_stale(self._shown, row):
                workflow.upsert_memo({protocol.MEMO: protocol.compact(row)})
                self._shown = row
            workflow.set_current_details(
                page.details(state, self.serve_command(), closed=self._closed)
            )
            changes, state.changes = state.changes, []
            for change in changes:
                _count(change, state)
            if state.worker.notifies or (current and not state.worker.known):
                # No turn starts on a full outbox, but an app's own turns cannot be held back.
                state.outbox = [*state.outbox, *changes][: 4 * OUTBOX]
            self._busy = False

    async def _probe(self) -> None:
        raw = await workflow.execute_local_activity(
            protocol.PROBE,
            result_type=RawValue,
            start_to_close_timeout=timedelta(seconds=10),
            retry_policy=UNTIL_IT_WORKS,
        )
        probe = protocol.decode(protocol.Probe, raw)
        if probe.notifies is not None:
            self._state.worker.notifies, self._state.worker.known = probe.notifies, True
            self._state.worker.records_start = probe.records_start
        self._indexed = probe.indexed

    async def _deliver(self) -> None:
        state = self._state
        while True:
            await workflow.wait_condition(lambda: bool(state.outbox))
            change = state.outbox[0]
            with suppress(ActivityError):  # only a hook that says "never retry" ends up here
                await workflow.execute_activity(
                    protocol.NOTIFY,
                    protocol.encode(
                        change.model_copy(update={"goal": state.find_goal(change.goal_id)})
                    ),
                    start_to_close_timeout=timedelta(minutes=1),
                    retry_policy=UNTIL_IT_WORKS,
                    summary=f"Tell on_change: {change.reason or 'a turn ended'}",
                )
            del state.outbox[0]


def _count(change: Change, state: State) -> None:
    meter = workflow.metric_meter()
    if change.kind == "stop":
        if not workflow.unsafe.is_replaying():
            goal = state.find_goal(change.goal_id)
            cause = words.why(goal) if goal and not goal.ended else ""
            STOPS.info("%s: %s. %s", state.thread_id, change.reason, headline(cause, 200))
        stops = meter.create_counter("threadgoal_stops", "Goals that stopped")
        stops.add(1, {"reason": str(change.reason)})
        return
    meter.create_counter("threadgoal_turns", "Turns that ended").add(1)
    meter.create_counter("threadgoal_tokens", "Tokens used").add(change.usage.tokens)
    cost = meter.create_counter("threadgoal_cost_microusd", "Cost in millionths of a US dollar")
    cost.add(round(change.usage.cost * 1e6))
