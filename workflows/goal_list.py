"""A list of goals: take signals, send letters, roll over. The rules make every decision."""

import asyncio
from collections.abc import Sequence

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from threadgoal import protocol
from threadgoal.display import list_page
from threadgoal.rules import goal_list
from threadgoal.rules.goal_list import LIST_PREFIX, ListState
from threadgoal.rules.refusal import Refused
from threadgoal.rules.state import Letter
from threadgoal.rules.subscribers import check_ups

from . import post
from .publisher import Publisher
from .signals import NOTHING, history_is_long, read_payload, with_named_signals

SIGNALS = {
    "set_list": 'Replace the list. Example: {"goals": ["Fix the login"], "parallel": 2}',
    "pause": "Let no more goals begin. Those at work go on.",
    "resume": "Let goals begin again.",
}


@workflow.defn(name=protocol.LIST_WORKFLOW, sandboxed=False)
@with_named_signals(SIGNALS)
class GoalList:
    """The workflow of one list. It ends when every goal is complete, cleared or deleted."""

    @workflow.init
    def __init__(self, given: RawValue = NOTHING) -> None:
        info = workflow.info()
        self.state = ListState(name=info.workflow_id.removeprefix(LIST_PREFIX))
        self._members: list[str] | None = None
        if info.continued_run_id:
            self.state = protocol.decode(ListState, given)
        elif not info.workflow_id.startswith(LIST_PREFIX):
            self.state.refusal = f"A list's workflow id is {LIST_PREFIX} and then the list's name."
        elif given.payload.data not in (b"", b"null"):
            self.receive("set_list", [given])

    @workflow.run
    async def run(self, given: RawValue = NOTHING) -> RawValue:
        state, pauses = self.state, check_ups()
        if state.refusal and not state.members:
            raise ApplicationError(state.refusal, type="invalid")
        self._publish()
        self._post = asyncio.create_task(post.deliver(state.letters, self._bounce, in_step=True))
        while not await post.sleep(next(pauses), "Wait for the goals", until=self._is_done):
            goal_list.check_up(state)
        # No await from here on, so no signal can fall between this snapshot and the next run.
        if not state.is_over:
            workflow.continue_as_new(protocol.compact(state))
        return protocol.encode(list_page.view(state))

    def _is_done(self) -> bool:
        return not self.state.letters and (self.state.is_over or history_is_long())

    def _bounce(self, letter: Letter) -> None:
        goal_list.bounce(self.state, letter)
        self._publish()

    @workflow.signal(dynamic=True)
    def receive(self, name: str, args: Sequence[RawValue]) -> None:
        """Synchronous and total: a handler that raised would block the workflow for good."""
        try:
            goal_list.apply(self.state, name, read_payload(name, args))
        except Refused as refused:
            self.state.refusal = refused.message
        self._publish()

    def _publish(self) -> None:
        workflow.set_current_details(list_page.details(self.state, Publisher.serve_command()))
        if self._members != (members := [*self.state.members]):
            workflow.upsert_memo({protocol.MEMO: protocol.encode(members)})
            self._members = members

    @workflow.query(name="state", description="Each goal's phase and spend, in the list's order.")
    def _state(self) -> RawValue:
        return protocol.encode(list_page.view(self.state))
