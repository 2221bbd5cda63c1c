"""One thread: take commands, run attempts, roll over. The rules make every decision."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from contextvars import Context, copy_context
from datetime import datetime, timedelta

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError

from threadgoal import protocol
from threadgoal.display import page
from threadgoal.rules import attempts, gate, subscribers, views
from threadgoal.rules.apply import apply, bounce, receipt, refuse, upgrade
from threadgoal.rules.brief import Failure, Outcome, brief
from threadgoal.rules.commands import COMMANDS
from threadgoal.rules.refusal import Refused
from threadgoal.rules.state import VERSION, JournalRef, Letter, RunningTurn, State

from . import errands, post
from .publisher import Publisher
from .signals import CUT, NOTHING, history_is_long, read_payload, with_named_signals

Running = workflow.ActivityHandle[RawValue]

SIGNALS = {
    name: None if command.internal else f"{command.__doc__} Example: {command.example}"
    for name, command in COMMANDS.items()
}
HEARTBEAT_TIMEOUT = timedelta(seconds=13)
ATTEMPT_TIMEOUT = timedelta(days=365)  # the worker has the real limits; this must not cut in first


# No sandbox: it would import this module afresh for each of thousands of threads. The rules are
# pure, an import contract keeps them so, and recorded histories are replayed in the tests.
@workflow.defn(name=protocol.WORKFLOW, sandboxed=False)
@with_named_signals(SIGNALS)
class ThreadGoal:
    """The workflow of one thread."""

    @workflow.init
    def __init__(self, carried: RawValue = NOTHING) -> None:
        info = workflow.info()
        if info.continued_run_id and carried is not NOTHING:
            self.state = protocol.decode(State, carried)
        else:
            thread_id = info.workflow_id.removeprefix(protocol.PREFIX)
            journal = JournalRef(id=info.first_execution_run_id)
            self.state = State(thread_id=thread_id, journal=journal)
            given = None
            with suppress(Refused):
                given = read_payload("start", [carried]) if info.parent else None
            if isinstance(given, dict) and given.keys() & {"parent", "subscriber"}:
                self.state.version = 3  # `post` sent it, which no earlier rules did
                apply(self.state, "set_goal", given, workflow.now())
            elif carried.payload.data not in (b"", b"null", b"{}"):
                cause = "The workflow takes no input. Send the goal with the set_goal signal."
                refuse(self.state, "start", Refused("invalid", cause), workflow.now())
        self._publisher = Publisher(self.state)

    @workflow.run
    async def run(self, carried: RawValue = NOTHING) -> None:
        state, name = self.state, workflow.info().workflow_id
        is_new = not workflow.info().continued_run_id
        if is_new and not name.startswith(protocol.PREFIX) and self._upgrade():
            cause = f"A thread's workflow id is {protocol.PREFIX} and then the thread's id"
            raise ApplicationError(f"{cause}. Start {protocol.PREFIX}{name}.", type="invalid")
        self._errands = [
            asyncio.create_task(errands.await_shared_budgets(state, self._publisher)),
            asyncio.create_task(errands.record_external_starts(state, self._publisher)),
            asyncio.create_task(errands.look_for_cycles(state, self._publisher, self._upgrade)),
            asyncio.create_task(errands.check_on_others(state)),
            asyncio.create_task(post.deliver(state.letters, self._bounce)),
            asyncio.create_task(errands.record_reported_usage(state)),
        ]
        try:
            while not history_is_long():
                due = gate.begin(state, self._now())
                self._publisher.touch()
                await (self._attempt() if due else self._rest())
        except asyncio.CancelledError:
            self._cancel()
            gate.begin(state, workflow.now())  # closes a turn that was between attempts
            subscribers.tell(state, closed=True)
            await self._publisher.close(for_good=True)
            raise
        memo = await self._publisher.close()
        # No await from here on, so no signal can fall between this snapshot and the next run.
        workflow.continue_as_new(protocol.encode(state), memo=memo)

    def _now(self) -> datetime:
        """The time for the rules. An old history replays under its own, then gets the current."""
        if not self._upgrade() and self.state.version < 2 and _is_under(2):
            upgrade(self.state, workflow.now(), to=2)
        return workflow.now()

    def _upgrade(self) -> bool:
        """Put the current rules in force, unless this task was recorded under earlier ones."""
        if self.state.version < VERSION and _is_under(VERSION):
            upgrade(self.state, workflow.now())
        return self.state.version == VERSION

    def _bounce(self, letter: Letter) -> None:
        bounce(self.state, letter, workflow.now())
        self._publisher.touch()

    async def _attempt(self) -> None:
        state, turn = self.state, self.state.turn
        told = brief(state, workflow.info().get_current_history_length())
        assert turn and told
        # A tracer takes its parent from the context, which is that of the thread's first goal.
        context = Context() if state.past_goals else copy_context()
        running: Running = context.run(
            workflow.start_activity,
            protocol.RUN_CHECK if turn.stage == "check" else protocol.RUN_TURN,
            protocol.compact(told),
            result_type=RawValue,
            summary=page.summary(state),
            start_to_close_timeout=ATTEMPT_TIMEOUT,
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=RetryPolicy(maximum_attempts=1),  # the rules retry, where it shows
            # Two attempts must never overlap, and a cut one must still report what it spent.
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        try:
            await workflow.wait_condition(
                lambda: (
                    running.done() or (turn.interrupted and not turn.closing) or history_is_long()
                )
            )
            await self._collect(running, turn)
        except asyncio.CancelledError:
            self._cancel()
            await self._collect(running, turn)
            raise

    async def _collect(self, running: Running, turn: RunningTurn) -> None:
        if not running.done():
            turn.roll_over = "at_next_step"
            running.cancel()  # this only makes the attempt read its brief again
            await workflow.wait_condition(lambda: running.done() or history_is_long(CUT))
            turn.roll_over = "now"
            await workflow.wait_condition(running.done)
        attempts.finish(self.state, _outcome(running), self._now())

    async def _rest(self) -> None:
        """Wait for a command that changes something, or for the timer."""
        state = self.state
        wake_at = gate.next_wake(state)
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: (
                    gate.is_ready(state) or gate.next_wake(state) != wake_at or history_is_long()
                ),
                timeout=max((wake_at - workflow.now()).total_seconds(), 0.001) if wake_at else None,
                timeout_summary=page.timer_summary(state) if wake_at else None,
            )

    def _cancel(self) -> None:
        if self.state.goal or self.state.turn:
            cause = {"reason": "The workflow was cancelled.", "hold": True}
            apply(self.state, "pause", cause, workflow.now())

    @workflow.signal(dynamic=True)
    def receive(self, name: str, args: Sequence[RawValue]) -> None:
        """Synchronous and total: a handler that raised would block the workflow for good."""
        try:
            apply(self.state, name, read_payload(name, args), self._now())
        except Refused as refused:
            refuse(self.state, name, refused, workflow.now())
        self._publisher.touch()

    @workflow.query(name="goal", description="The goal with its limits and counters, or null.")
    def _goal(self) -> RawValue:
        return protocol.encode(self.state.goal)

    @workflow.query(name="todos", description="The checklist, as items and as Markdown.")
    def _todos(self) -> RawValue:
        return protocol.encode(views.todos(self.state))

    @workflow.query(name="state", description="Goal, todos, turns, messages, usage and refusals.")
    def _state(self) -> RawValue:
        return protocol.encode(views.thread_state(self.state))

    @workflow.query(
        name="receipt", description='What became of the signal with this id. Example: "a1"'
    )
    def _receipt(self, command_id: str) -> RawValue:
        return protocol.encode(receipt(self.state, command_id))

    @workflow.query(name="result", description="A receipt together with the goal and the todos.")
    def _result(self, command_id: str, with_todos: bool = True) -> RawValue:
        return protocol.encode(views.result(self.state, command_id, with_todos))

    @workflow.query(name="brief", description="For workers: what the running turn is told.")
    def _brief(self) -> RawValue:
        return protocol.encode(brief(self.state, workflow.info().get_current_history_length()))


def _is_under(version: int) -> bool:
    """The SDK remembers its answer for a patch's name, so each workflow task uses a new one."""
    return workflow.patched(f"rules-{version}-at-{workflow.info().get_current_history_length()}")


def _outcome(ended: Running) -> Outcome:
    try:
        return protocol.decode(Outcome, ended.result())
    except asyncio.CancelledError:
        return Outcome(end="unstarted")
    except ActivityError as error:
        if isinstance(error.cause, CancelledError):
            return Outcome(end="unstarted")  # an attempt that started returns, even when cut
        if isinstance(error.cause, ApplicationError) and error.cause.type == protocol.SETBACK:
            return Outcome.model_validate(error.cause.details[0])
        message = f"The worker was lost or failed: {error.cause}"
        return Outcome(end="crashed", failure=Failure(message=message, kind="transient"))
