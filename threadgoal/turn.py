"""What an agent is given. Every step that it takes through `Turn` is guarded and journaled."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from pydantic import BaseModel, ConfigDict

from .checks import CommandCheck
from .errors import GoalError, Permanent, Transient
from .guard import SAFE_OUTPUT_CAP, Guard, Request
from .journal import Entry, Kind
from .rules import prompt, tools
from .rules.budget import Price
from .rules.goal import Goal
from .rules.state import Approval, Message
from .rules.text import KB, clip, digest, encodable, headline
from .rules.todos import Todo
from .rules.usage import Amount, Count, Usage
from .toolbox import ToolResult, call_tool


class TurnResult(BaseModel):
    """`tokens` and `cost` are for what did not go through `Turn.request` or `Turn.charge`."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    reply: str = ""
    tokens: Count = 0
    cost: Amount | None = None
    made_progress: bool | None = None
    """Left out, it is true if a todo moved forward or `Turn.tool` did something new."""
    remind: bool = False
    """If the turn did no work, call the agent again with a reminder, up to twice in a row."""


class NotRun(GoalError):
    """Raise from a tool that turns out to need approval first. It may then be called again."""


class Turn:
    """One run of the agent. To stop it, the worker cancels the agent's task."""

    def __init__(self, guard: Guard, check: CommandCheck | None = None) -> None:
        self.guard, self.check, self.settings = guard, check, guard.settings
        self.background = [prompt.check(check.command)] if check and guard.brief.goal else []
        """What the worker adds to the prompt."""
        self.thread_id, self.id = guard.brief.thread_id, guard.brief.turn.id
        self.tools = tools.usable(self.goal, host_tools=self.settings.host_tools, check=bool(check))
        """The goal tools by name, each with `description()` and `parameters()`."""
        self.messages: list[Message] = []
        """The messages that this turn answers."""
        self.heard, self._told = 0, guard.brief
        self._made: Counter[str] = Counter()
        self._in_order = asyncio.Lock()

    @property
    def goal(self) -> Goal | None:
        """None in a chat turn."""
        return self.guard.brief.goal

    @property
    def todos(self) -> list[Todo]:
        return self.guard.brief.todos

    @property
    def concluded(self) -> bool:
        """Whether the model has claimed completion, or asked to block, wait or pause."""
        calls = self.guard.ledger.calls.values()
        return any(entry.name in tools.CONCLUDING and not entry.failed for entry in calls)

    @property
    def prompt(self) -> str:
        """The objective, what is left of each limit, the todos, what changed, and the messages."""
        return prompt.opening(self._told, 0, self.background)

    async def news(self) -> str:
        """Messages and changes since the prompt, or "". The turn now answers those too."""
        await self.guard.step()
        after = self.heard
        while True:  # more may arrive while these are written
            self._told = brief = self.guard.brief
            new = [message for message in brief.messages if message.seq > self.heard]
            self.heard = max(self.heard, brief.latest)
            self.messages += new
            for said in (m for m in new if m.seq > self.guard.ledger.last_message):
                numbers = {"seq": said.seq}
                await self._write(kind="message", ref=said.id, text=said.text, numbers=numbers)
            if brief is self.guard.brief:
                return prompt.news(brief, after)

    @asynccontextmanager
    async def request(
        self,
        input_tokens: int,
        *,
        price: Price | None = None,
        max_output: int | None = None,
        safe_cap: int = SAFE_OUTPUT_CAP,
    ) -> AsyncIterator[Request]:
        """Wrap one model request. If it does not fit the budget, the turn ends here.

        `max_output` is the caller's own cap. `safe_cap` is used if only the budget needs one.
        """
        async with self.guard.admit(input_tokens, price, max_output, safe_cap) as request:
            estimate = request.estimate()
            ref = str((await self._write(kind="request", usage=estimate)).seq)
            deadline = asyncio.timeout(self.guard.settings.request_timeout)
            try:
                async with deadline:
                    yield request
            except Exception as error:
                if deadline.expired():
                    raise Transient("The model did not answer in time.") from error
                request.text = request.text or headline(str(error), 500)
                raise
            finally:
                usage = estimate if request.usage is None else request.usage
                await self._write(
                    kind="response",
                    ref=ref,
                    usage=usage,
                    failed=not usage.requests,
                    text=request.text,
                    data=request.data,
                    numbers=request.numbers,
                )

    async def charge(self, tokens: int, cost: float | None = None) -> None:
        """Count usage that is known only afterwards."""
        await self._write(kind="response", usage=Usage(tokens=tokens, cost=cost or 0))
        if tokens and cost is None and self.goal and self.goal.cost_budget:
            raise Permanent(
                "The goal has a cost budget, but this agent reports no cost. "
                "Use a token budget, or have the agent report its cost."
            )

    async def call(self, name: str, args: object = None, *, call_id: str = "") -> ToolResult:
        """Call a goal tool. Calls apply in the order made."""

        async def run() -> ToolResult:
            if self.check and name == tools.RunCheck.name:
                return ToolResult((await self.check.run(self.settings.check_timeout)).output)
            host_tools = self.guard.settings.host_tools
            return await call_tool(self.guard.send, name, args or {}, host_tools=host_tools)

        async with self._in_order:
            result = await self.tool(name, args, run, call_id=call_id, repeatable=True)
        if not result.failed and name in tools.CONCLUDING:
            self.guard.conclude()
        return result

    async def tool(
        self,
        name: str,
        args: object,
        run: Callable[[], Awaitable[str | ToolResult]],
        *,
        call_id: str = "",
        repeatable: bool = False,
    ) -> ToolResult:
        """Run one of the agent's own tools, with a time limit, at most once across crashes."""
        shown = encodable(json.dumps(args or {}, ensure_ascii=False, default=str))
        if not call_id:
            self._made[key := digest(f"{name} {shown}")] += 1
            call_id = f"{key}-{self._made[key]}"
        earlier = self.guard.ledger.calls.get(call_id)
        if earlier and earlier.numbers.get("not_run"):
            earlier = None
        if earlier and earlier.kind == "result":
            return ToolResult(earlier.text, earlier.failed)
        if earlier and not repeatable:
            result = ToolResult(prompt.UNKNOWN_OUTCOME, failed=True)
        else:
            async with self.guard.working(f"{name} {shown}"):
                await self._write(kind="tool", ref=call_id, name=name, text=shown)
                try:
                    result = await self._run(run, timed=name != tools.RunCheck.name)
                except NotRun:
                    skipped: dict[str, Any] = {"failed": True, "numbers": {"not_run": 1}}
                    await self._write(
                        kind="result", ref=call_id, name=name, text=prompt.NOT_RUN, **skipped
                    )
                    raise
        await self._write(
            kind="result", ref=call_id, name=name, text=result.text, failed=result.failed
        )
        return result

    async def _run(self, run: Callable[[], Awaitable[str | ToolResult]], timed: bool) -> ToolResult:
        limit = self.guard.settings.tool_timeout
        deadline = asyncio.timeout(limit if timed else None)
        try:
            async with deadline:
                result = await run()
        except GoalError:
            raise
        except Exception as error:
            late = f"The tool was stopped after {limit:g} s. Try something shorter."
            cause = late if deadline.expired() else f"{type(error).__name__}: {error}"
            return ToolResult(encodable(cause), failed=True)
        return result if isinstance(result, ToolResult) else ToolResult(encodable(result))

    async def observed(self, name: str, args: str, result: ToolResult) -> None:
        """Record a tool call that an outside agent ran by itself."""
        ref = f"observed-{self.guard.ledger.position}-{digest(args, 8)}"
        await self._write(kind="tool", ref=ref, name=name, text=args)
        await self._write(kind="result", ref=ref, name=name, text=result.text, failed=result.failed)

    async def approved(self, *calls: Approval) -> list[bool]:
        """The host's answers. Until it has given them all, the turn ends here, with `approval`.

        An answer holds for the same call id, tool and arguments only.
        """
        given = {a.call_id: a for a in self.guard.brief.approvals if a.allow is not None}
        asked = [call.model_copy(update={"args": _shown_whole(call.args)}) for call in calls]
        for call in asked:
            answer = given.get(call.call_id)
            same = answer and (answer.tool, answer.args) == (call.tool, call.args)
            call.allow = answer.allow if answer and same else None
        if any(call.allow is None for call in asked):
            if len(asked) > 20:
                return [False] * len(asked)  # more than the state can hold, or a person read
            for call in calls:
                await self._write(kind="approval", ref=call.call_id, name=call.tool, text=call.args)
            await self.guard.end("approval", approvals=asked)
        return [bool(call.allow) for call in asked]

    async def remember(
        self, data: str, *, summary: bool = False, numbers: dict[str, int] | None = None
    ) -> None:
        """Keep `data` for later turns. A summary stands for everything before it."""
        await self._write(kind="summary" if summary else "memory", data=data, numbers=numbers or {})

    async def history(self, *kinds: Kind, after: int | None = None) -> list[Entry]:
        """The thread's journal from its latest summary or fresh start, or past entry `after`."""
        if after is None:
            after = next((entry.seq - 1 for entry in await self.latest("summary", "fresh")), 0)
        return await self.guard.ledger.read(after=after, kinds=kinds)

    async def latest(self, *kinds: Kind, limit: int = 1) -> Sequence[Entry]:
        return await self.guard.ledger.read(kinds=kinds, limit=limit, newest=True)

    def stream(self, text: str) -> None:
        """Pass text to `on_event` as it is produced."""
        self.guard.emit("text", text)

    async def _write(self, *, text: str = "", **fields: Any) -> Entry:
        return await self.guard.ledger.write(Entry(text=encodable(text), **fields))


def _shown_whole(args: str) -> str:
    """Short enough for the state, yet different for different arguments."""
    short = clip(args, KB)
    return short if short == args else f"{short} #{digest(args)}"


Agent = Callable[[Turn], Awaitable[TurnResult]]
