"""One thread, with a method for each signal and query."""

import asyncio
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

from pydantic import JsonValue, TypeAdapter, ValidationError
from pydantic_core import to_json, to_jsonable_python

from .. import protocol
from ..display import words
from ..display.row import Row
from ..errors import GoalError, NoResult, NoThread, Refused, Unanswered
from ..rules import commands, prompt, tools
from ..rules.apply import Receipt
from ..rules.goal import Drive, Goal
from ..rules.results import with_schema
from ..rules.todos import Todo, Todos
from ..rules.views import Result, ThreadState
from ..toolbox import ToolResult, call_tool
from . import approvals
from .erase import erase
from .order import require_possible
from .rpc import CREATING, ThreadRpc, payload_of, read_memo
lazy from . import stream
lazy from .timeline import Timeline, WorkflowTimeline

if TYPE_CHECKING:
    from ..journal import Entry, Journal, Kind
    from ..journal.events import Event


class Once(TypedDict, total=False):
    """The id that makes a retry of a command safe."""

    id: str | None


class ForGoal(Once, total=False):
    """Also the goal that a command is meant for."""

    goal_id: str | None


class GoalFields(ForGoal, total=False):
    """An omitted field stays as it is. None removes a limit."""

    token_budget: int | None
    cost_budget: float | None
    time_budget_seconds: float | None
    max_turns: int | None
    criteria: Sequence[str] | None
    result_type: Any
    result_schema: dict[str, Any] | None
    events: Sequence[str] | None
    after: Sequence[str] | None
    kind: str | None
    drive: Drive | None
    replaceable: bool | None
    metadata: dict[str, JsonValue] | None


class Thread:
    """A write returns what it left behind, or raises `Refused`. A read never creates a thread."""

    def __init__(self, rpc: ThreadRpc, journal_of: Callable[[str], Awaitable[Journal]]) -> None:
        self.id = rpc.thread_id
        self.tools = tools.offered(host_tools=False)
        """For `model_call`: the model's tools by name, with `description()` and `parameters()`."""
        self._rpc, self._journal_of = rpc, journal_of

    async def _open_journal(self) -> Journal:
        return await self._journal_of(self.id)

    async def send(self, command: str, **fields: Any) -> Result:
        """Any command by its signal's name, with its receipt."""
        if fields.get("after") and isinstance(
            terms := commands.parse(command, fields), commands.Terms
        ):
            await self._require_possible(terms.after or ())
        await self._refuse_to_revive(command)
        return await self._rpc.send(command, fields, todos=command.endswith("_todos"))

    async def post(self, command: str, **fields: Any) -> None:
        """Any command, with no wait for its receipt. The server has stored it when this returns."""
        await self._refuse_to_revive(command)
        await self._rpc.signal(command, payload_of(commands.parse(command, fields)))

    async def _require_possible(self, after: Sequence[str]) -> None:
        await require_possible(self._rpc, after)

    async def _refuse_to_revive(self, command: str) -> None:
        """Of the commands that create a thread, only `set_goal` may bring a deleted one back."""
        may_revive = command in CREATING and command != "set_goal"
        if may_revive and not await self.exists() and await self._was_deleted():
            raise NoThread(self.id, "It was deleted. Set a goal to use its id again.")

    async def _was_deleted(self) -> bool:
        with suppress(GoalError, OSError):  # a worker looks too, before it spends anything
            journal = await self._open_journal()
            return await journal.owners.is_deleted(journal.owner)
        return False

    async def _change(self, command: str, **fields: Any) -> Goal:
        if goal := (await self.send(command, **fields)).goal:
            return goal
        raise Refused("no_goal", f"{command} was applied, but the goal has been cleared since.")

    async def set_goal(
        self,
        objective: str,
        *,
        if_absent: bool = False,
        queued: bool = False,
        **terms: Unpack[GoalFields],
    ) -> Goal:
        flags = {"if_absent": if_absent, "queued": queued}
        return await self._change("set_goal", objective=objective, **flags, **with_schema(terms))

    async def amend(self, objective: str | None = None, **terms: Unpack[GoalFields]) -> Goal:
        return await self._change("amend", objective=objective, **with_schema(terms))

    async def pause(
        self, reason: str | None = None, *, hold: bool = False, **only: Unpack[ForGoal]
    ) -> Goal | None:
        return (await self.send("pause", reason=reason, hold=hold, **only)).goal

    async def resume(
        self, note: str | None = None, *, fresh: bool = False, **only: Unpack[ForGoal]
    ) -> Goal | None:
        """With `fresh`, go on with an empty conversation. That needs no goal."""
        return (await self.send("resume", note=note, fresh=fresh, **only)).goal

    async def complete(
        self, evidence: str | None = None, *, result: object = None, **only: Unpack[ForGoal]
    ) -> Goal:
        given = to_jsonable_python(result)
        return await self._change("complete", evidence=evidence, result=given, **only)

    async def clear(self, **only: Unpack[ForGoal]) -> None:
        await self.send("clear", **only)

    async def user_turn(self, message: str | None = None, **only: Unpack[ForGoal]) -> Goal | None:
        return (await self.send("user_turn", message=message, **only)).goal

    async def notice(
        self, text: str, *, files_changed: bool = False, **only: Unpack[ForGoal]
    ) -> None:
        await self.send("notice", text=text, files_changed=files_changed, **only)

    async def emit(self, name: str, data: object = None, **only: Unpack[ForGoal]) -> None:
        """Deliver an event. It ends a wait for this name, now or later, and lifts nothing."""
        await self.send("event", name=name, data=to_jsonable_python(data), **only)

    async def approve(
        self, call_id: str, allow: bool = True, reason: str | None = None, **only: Unpack[ForGoal]
    ) -> Goal | None:
        """The model reads the `reason` of a denial."""
        if below := approvals.split(call_id):
            await self.sub_goal(below[0]).approve(below[1], allow, reason, id=only.get("id"))
            return await approvals.once_heard(self)
        answer = {"call_id": call_id, "allow": allow, "reason": reason}
        return (await self.send("approve", **answer, **only)).goal

    async def account_usage(
        self,
        goal_id: str | None = None,
        *,
        tokens: int = 0,
        seconds: float = 0,
        cost: float = 0,
        made_progress: bool | None = None,
        **once: Unpack[Once],
    ) -> Goal | None:
        spent = {"tokens": tokens, "seconds": seconds, "cost": cost, "made_progress": made_progress}
        return (await self.send("account_usage", goal_id=goal_id, **spent, **once)).goal

    async def tick(self, **only: Unpack[ForGoal]) -> Goal:
        return await self._change("tick", **only)

    async def set_todos(
        self, todos: Sequence[Todo | str | Mapping[str, str]], **once: Unpack[Once]
    ) -> Todos:
        return self._todos(await self.send("set_todos", todos=todos, **once))

    async def clear_todos(self, **once: Unpack[Once]) -> Todos:
        with suppress(NoThread):
            await self.send("clear_todos", **once)
        return Todos(thread_id=self.id)

    async def delete_todos(self, **once: Unpack[Once]) -> None:
        with suppress(NoThread):
            await self.send("delete_todos", **once)

    def _todos(self, result: Result) -> Todos:
        return result.todos or Todos(thread_id=self.id)

    async def model_call(
        self, tool: str, args: object = None, *, host_tools: bool = False
    ) -> ToolResult:
        """Call one of the model's tools, with the model's rights, for a turn that the app runs."""
        await self._refuse_to_revive("model_call")

        async def send(name: str, fields: dict[str, Any]) -> Result:
            if name == "goal_get" or (name == "todo" and fields.get("todos") is None):
                current = await self._current()
                if name == "goal_get" or current.todos is None:
                    return current
            return await self._rpc.send("model_call", {"tool": name, "args": fields}, todos=True)

        return await call_tool(send, tool, args or {}, tools.offered(host_tools))

    async def _current(self) -> Result:
        try:
            return protocol.decode(Result, await self._rpc.query("result", ""))
        except NoThread:
            return Result(receipt=None, goal=None, todos=None)

    async def context(self) -> str:
        """The block to put at the end of the prompt of a turn that the app runs."""
        try:
            state = await self.state()
        except NoThread:
            return prompt.context(None, [])
        todos = state.todos.items if state.todos else []
        return prompt.for_app(state.goal, todos, state.notices, state.inbox)

    async def goal(self) -> Goal | None:
        with suppress(NoThread):
            return protocol.decode_optional(Goal, await self._rpc.query("goal"))
        return None

    async def todos(self) -> Todos:
        return self._todos(await self._current())

    async def state(self) -> ThreadState:
        state = protocol.decode(ThreadState, await self._rpc.query("state"))
        state.approvals = state.approvals or await approvals.of_sub_goals(self, state)
        return state

    async def receipt(self, command_id: str) -> Receipt | None:
        return protocol.decode_optional(Receipt, await self._rpc.query("receipt", command_id))

    async def exists(self) -> bool:
        with suppress(NoThread):
            return bool(await self._rpc.describe())
        return False

    async def listing(self, *, settled: bool = False) -> Row:
        """The thread's row in a list. Needs no worker. `settled` waits for an update under way."""
        return await read_memo(
            await (self._rpc.describe_settled if settled else self._rpc.describe)()
        )

    async def task_queue(self) -> str:
        """The task queue, and so the agent, that the thread belongs to."""
        return (await self._rpc.describe()).task_queue

    def watch(self, *, phase_only: bool = False) -> AsyncGenerator[ThreadState]:
        """The state now, and after each change. It outlasts restarts of workers and the server.

        With `phase_only`, it skips most changes within one goal's phase, and costs much less.
        """
        return self._rpc.watch(self.state, phase_only=phase_only)

    async def events(
        self, *, after: str | None = None, until: Literal["now", "stop"] | None = None
    ) -> AsyncGenerator[Event]:
        """What happened past the event whose cursor is `after`, and then what happens.

        With `after="now"`, it skips the past. `until` ends it at the present, or once nothing more
        will happen until the host acts. Needs no worker.
        """
        journal, journal_id = await self._journal()
        timeline = partial(self._timeline, journal_id)
        told = stream.events(self.id, journal, journal_id, timeline, after, until)
        async with aclosing(told):
            async for event in told:
                yield event

    def _timeline(self, journal_id: str) -> Timeline:
        return WorkflowTimeline(self._rpc, journal_id)

    async def wait(self) -> Goal:
        """Until the goal is complete, limited, halted, replaced or cleared.

        If the goal is paused, this keeps waiting.
        """
        goal_id = None
        async with aclosing(self.watch(phase_only=True)) as states:
            async for state in states:
                goals = [goal for goal in (*state.past_goals, state.goal) if goal]
                if not goals:
                    break
                goal_id = goal_id or goals[-1].goal_id
                if not (goal := next((g for g in goals if g.goal_id == goal_id), None)):
                    break
                busy = state.turn and state.turn.goal_id == goal_id  # its spend is not final yet
                if not busy and goal.ends_a_wait and not await self.finds_room(goal):
                    return goal
        raise Refused("no_goal", f"Thread {self.id} has no goal to wait for.")

    @overload
    async def result(self) -> JsonValue: ...
    @overload
    async def result[T](self, wanted: type[T]) -> T: ...
    async def result(self, wanted: Any = JsonValue) -> Any:
        """Wait as `wait` does, and return the goal's result as this type, or raise `NoResult`."""
        goal = await self.wait()
        lead = f"The goal of thread {self.id}"
        if goal.ended:
            raise NoResult(f"{lead} was {goal.ended}, and so has no result.", goal)
        if goal.status != "complete":
            raise NoResult(f"{lead} has stopped ({goal.phase}). {words.why(goal)}", goal)
        if goal.result is None:
            raise NoResult(f"{lead} is complete with no result. Set it with result_type.", goal)
        try:
            return TypeAdapter(wanted).validate_json(to_json(goal.result))
        except ValidationError as error:
            raise NoResult(f"{lead} has a result of another type. {error}", goal) from error

    async def finds_room(self, goal: Goal) -> bool:
        """Whether the goal moves on, as the shared budget that held it has been raised since."""
        if goal.status != "budget_limited" or goal.ended or goal.spent() or not goal.shared_limit:
            return False
        with suppress(GoalError, TimeoutError):  # this process may not see the worker's journal
            journal, _ = await self._journal()
            if await journal.ledger.has_room(goal.shared_limit, datetime.now(UTC)):
                await self.post("look_again")
                async with asyncio.timeout(10), aclosing(self.watch(phase_only=True)) as states:
                    return await anext(True async for state in states if state.goal != goal)
        return False

    async def say(self, message: str, **once: Unpack[Once]) -> str:
        """Send a message and return the agent's reply."""
        if not message.strip():
            raise Refused("invalid", "The message is blank.")
        message_id = once.get("id") or uuid.uuid4().hex
        await self.user_turn(message, id=message_id)
        async with aclosing(self.watch()) as states:
            async for state in states:
                for turn in (*state.turns, *([state.turn] if state.turn else [])):
                    if message_id in turn.answers:
                        at = turn.reply_at
                        return (await self.messages(after=at - 1))[0].text if at else turn.reply
                if not any(waiting.id == message_id for waiting in state.messages):
                    return await self._reply_to(message_id)
                if cause := words.why_unanswered(state):
                    raise Unanswered(f"The message is queued, but {cause}")
        raise AssertionError("watch() ends only by raising")

    async def _reply_to(self, message_id: str) -> str:
        """For a turn that has already left the state's short list."""
        asked, after = False, 0
        while page := await self.messages(after=after):
            for entry in page:
                if asked and entry.kind == "reply":
                    return entry.text
                asked = asked or (entry.kind, entry.ref) == ("message", message_id)
            after = page[-1].seq
        raise Unanswered("The message was taken, but the journal has no reply to it.")

    async def messages(
        self, *, after: int = 0, limit: int = 100, kinds: Sequence[Kind] = ("message", "reply")
    ) -> list[Entry]:
        """A page of the conversation, past the entry whose `seq` is `after`. Needs no worker."""
        journal, journal_id = await self._journal()
        return await journal.read(journal_id, after=after, kinds=kinds, limit=limit)

    async def folder(self) -> Path:
        """Where this machine keeps the thread's snapshots and worktree. It may not exist."""
        return await self._rpc.folder()

    async def delete(self, *, without_journal: bool = False) -> Path | None:
        """Erase every run and the journal. `without_journal` goes ahead if the journal is lost.

        If its worktree had files that no commit holds, the result is the folder that has them now.
        """
        journal = await self._open_journal()
        return await erase(self, self._rpc, journal, without_journal=without_journal)

    def sub_goal(self, name: str) -> Thread:
        """The thread of one of the `sub_goals` in this one's state."""
        return Thread(self._rpc.other(f"{self.id}/{name}"), self._journal_of)

    async def reuse(self) -> None:
        """Let a message create this thread again, after it was deleted."""
        journal = await self._open_journal()
        await journal.owners.unmark(journal.owner)

    async def _journal(self) -> tuple[Journal, str]:
        journal_id, written = await self._rpc.journal()
        journal = await self._open_journal()
        if written and not await journal.has(journal_id):
            raise journal.missing(self.id)
        return journal, journal_id
