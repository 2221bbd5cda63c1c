"""What an agent is given. Every step that it takes through `Turn` is guarded and journaled."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Literal, NoReturn

from pydantic import BaseModel, ConfigDict
from pydantic_core import to_json

from ..errors import Deferred, GoalError, JournalMissing, Permanent, Refused, Transient
from ..gateway import Gateway, serve
from ..hooks import ShellCheck
from ..journal import Entry, Kind
from ..journal.events import TODOS
from ..journal.tally import CUT_OFF
from ..pricing.request import SAFE_OUTPUT_CAP, Request, retry_cap
from ..provider_errors import never_ran, without_keys
from ..rules import commands, prompt, results, tools
from ..rules.brief import Failure
from ..rules.budget import Price
from ..rules.goal import Goal
from ..rules.state import Approval, Arrival, Message, SubGoal
from ..rules.text import KB, clip, digest, encodable, headline, size
from ..rules.todos import Todo, markdown
from ..rules.usage import Amount, Count, Usage
from ..rules.views import Result
from ..settings import Settings
from ..toolbox import ToolResult, call_tool
from .allowance import NO_PRICE, Allowance
from .journal import Superseded, TurnJournal
from .stopper import Stopper

MOST_APPROVALS, APPROVAL_BYTES = 20, 200 * KB
DENIED = "The call was denied."
TOO_MUCH = "A person can be asked about 20 calls at once, with 200 KB of arguments. Ask for less."
MISFITS = 5
"""The goal halts when this many results of one turn do not fit its schema."""
REPEATS_TO_WARN, REPEATS_TO_END = 3, 6
"""Responses in a row whose tool calls all repeat earlier ones of the turn."""


class TurnResult(BaseModel):
    """What an agent returns. `tokens` and `cost` are for what `Turn` has not counted yet."""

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

    def __init__(
        self,
        stopper: Stopper,
        journal: TurnJournal,
        allowance: Allowance,
        settings: Settings,
        check: ShellCheck | None,
        background: list[str],
    ) -> None:
        self._stopper, self._journal, self._allowance = stopper, journal, allowance
        self._check, self._background = check, background
        self._feed = feed = stopper.feed
        self._told = feed.brief
        self._made: Counter[str] = Counter()
        self._in_order = asyncio.Lock()
        self.thread_id, self.journal_id = feed.brief.thread_id, feed.brief.journal.id
        self.id, self.number, self.settings = feed.brief.turn.id, feed.brief.turn.number, settings
        self._answered: set[int] = set()
        more = {"host_tools": settings.host_tools, "check": bool(check)}
        self.tools = tools.usable(self.goal, sub_goals=settings.sub_goals, **more)
        """The goal tools by name, each with `description()` and `parameters()`."""
        self.heard = 0
        """The newest message or notice that the agent has been given."""
        self.active_at = time.monotonic()
        """When a request or a tool call last began, or part of a model's answer arrived."""
        self.verdict_given = asyncio.Event()
        """Set when this attempt's model claims completion, or asks to block, wait or pause."""

    @property
    def goal(self) -> Goal | None:
        """None in a chat turn."""
        return self._feed.brief.goal

    @property
    def todos(self) -> list[Todo]:
        return self._feed.brief.todos

    @property
    def messages(self) -> list[Message]:
        """The messages that this turn answers."""
        return self._told.messages

    @property
    def inbox(self) -> list[Arrival]:
        """The events and the news of sub-goals that this turn is given."""
        return self._told.inbox

    @property
    def sub_goals(self) -> list[SubGoal]:
        """The goal's sub-goals, as they stood when the turn was last given news."""
        return self._told.sub_goals

    @property
    def has_deferred(self) -> bool:
        """Whether a tool call of this turn has left its result to an event."""
        return bool(self._journal.deferred)

    @property
    def approvals(self) -> list[Approval]:
        """The calls that the last turn ended on, with the host's answers."""
        return self._feed.brief.approvals

    @property
    def concluded(self) -> bool:
        """Whether the model has claimed completion, or asked to block, wait or pause."""
        calls = self._journal.calls.values()
        return any(entry.name in tools.CONCLUDING and not entry.failed for entry in calls)

    @property
    def prompt(self) -> str:
        """The objective, what is left of each limit, the todos, what changed, and the messages."""
        return prompt.opening(self._told, 0, self._background)

    async def news(self, *, opening: bool = False) -> str:
        """Messages and changes since `heard`, or "". The turn now answers those too.

        With `opening`, they come inside the turn's prompt.
        """
        await self._stopper.step()
        after = self.heard
        if not (opening or self._allowance.has_requests):
            return ""  # no request is left to answer them, so they wait for the next turn
        while True:  # more may arrive while these are written
            self._told = brief = self._feed.brief
            self.heard = max(self.heard, brief.latest)
            await self._keep([*brief.messages, *brief.inbox])
            if brief is self._feed.brief:
                break
        unread = [came for came in brief.inbox if came.seq not in self._answered]
        brief = brief.model_copy(update={"inbox": unread})
        if opening:
            return prompt.opening(brief, after, self._background)
        warning = prompt.REPEATING if self._journal.repeats >= REPEATS_TO_WARN else ""
        return "\n\n".join(filter(None, [prompt.news(brief, after), warning]))

    async def _keep(self, told: list[Message | Arrival]) -> None:
        new = [each for each in told if each.seq > self._journal.last_message]
        for each in sorted(new, key=lambda each: each.seq):
            if isinstance(each, Message):
                fields = {"kind": "message", "ref": each.id, "text": each.text}
            else:
                fields = {"kind": each.kind, "name": each.name, "text": to_json(each.data).decode()}
            await self._journal.write(numbers={"seq": each.seq}, **fields)

    @asynccontextmanager
    async def request(
        self,
        input_tokens: int,
        *,
        model: str = "",
        price: Price | None = None,
        max_output: int | None = None,
        safe_cap: int = SAFE_OUTPUT_CAP,
        least_cap: int = 0,
    ) -> AsyncIterator[Request]:
        """Wrap one model request. If it does not fit the budget, the turn ends here.

        `max_output` is the caller's own cap. `safe_cap` is used if only the budget needs one.
        After a request was cut off, the cap is lowered, though not below `least_cap`.
        `model` is its name in the usage ledger, and in the worker's own `prices`.
        """
        own_price = None if price else self.settings.prices.get(model)
        price = price or own_price
        if self._journal.repeats >= REPEATS_TO_END:
            await self._stopper.end("done", reply=prompt.KEPT_REPEATING)
        if not price:
            self.unmeasured("cost", NO_PRICE)
        if cut_offs := self._journal.cut_offs:
            room = self.room(input_tokens, price)
            max_output = retry_cap(max_output or safe_cap, room, cut_offs, least_cap)
        async with self._allowance.admit(input_tokens, price, max_output, safe_cap) as request:
            ref = str((await self._allowance.shared.announce(request, safe_cap, model)).seq)
            deadline, loop = asyncio.timeout(None), asyncio.get_running_loop()

            def alive() -> None:
                self.active_at = time.monotonic()
                if is_open and not deadline.expired():
                    deadline.reschedule(loop.time() + self.settings.request_timeout)

            request.alive, is_open = alive, True
            request.is_retry, request.sent_at = bool(cut_offs), time.monotonic()
            try:
                async with deadline:
                    alive()
                    yield request
                request.usage = request.usage or request.uncounted()
            except Exception as error:
                if deadline.expired():
                    raise Transient("The model did not answer in time.") from error
                if not request.usage and never_ran(error, request.seconds):
                    request.rejected()
                request.text = request.text or headline(without_keys(str(error)), 500)
                raise
            finally:
                usage, is_open = request.usage or request.most(), False
                usage = _priced(usage, own_price)
                if usage.estimated_tokens and not usage.requests:
                    request.text = request.text or CUT_OFF
                kept = {"text": request.text, "data": request.data, "numbers": request.numbers}
                failed = not usage.requests
                await self._journal.write(
                    kind="response", ref=ref, name=model, usage=usage, failed=failed, **kept
                )

    def gateway(self) -> AbstractAsyncContextManager[Gateway]:
        """Serve the providers' APIs on loopback, and send each request through `request`."""
        return serve(self)

    def affordable(self, price: Price | None = None) -> int:
        """The most input tokens that the next request could have."""
        return self._allowance.input(price)

    def room(self, input_tokens: int, price: Price | None = None) -> int:
        """The most output tokens that a request of this size could have."""
        return self._allowance.room(input_tokens, price)

    async def fall_short(self, request: Request) -> NoReturn:
        """End the turn as out of budget, as the provider needs a higher cap than `request` got."""
        if request.capped_by:
            await self._allowance.shared.fall_short(request, request.capped_by)
        _, budget = self._allowance.output(request.input_tokens, request.price)
        await self._allowance.fall_short(budget)

    async def charge(
        self,
        tokens: int | Usage,
        cost: float | None = None,
        *,
        model: str = "",
        final: bool = False,
    ) -> None:
        """Count usage that is known only afterwards. If that spends the budget, the turn ends here.

        With `final` it does not, as the agent is about to return anyway.
        """
        counts = tokens if isinstance(tokens, Usage) else Usage(tokens=tokens)
        usage = counts + Usage(cost=cost or 0)
        await self._journal.write(kind="response", name=model, usage=usage)
        if usage.tokens and cost is None and not usage.cost:
            self.unmeasured("cost", "this agent reports no cost.")
        if not final:
            await self.require_room()

    async def require_room(self) -> None:
        """End the turn if the budget is spent, before work that cannot say what it will cost."""
        await self._allowance.require_room()

    def unmeasured(self, kind: Literal["token", "cost"], why: str) -> None:
        """Say that this kind of usage cannot be counted. That halts a goal with such a budget."""
        if getattr(self._feed.brief.payer, f"{kind}_budget", None) is not None:
            raise Permanent(
                f"The goal has a {kind} budget, but {why} To go on, remove that budget, "
                "limit the time or the turns instead, and resume."
            )
        self._allowance.shared.unmeasured(kind, why)

    async def require_counted(self) -> None:
        """End the turn if a shared budget has already had another thread's run go uncounted."""
        await self._allowance.shared.require_counted()

    async def note_uncounted(self, *kinds: Literal["token", "cost"]) -> None:
        """Tell the shared budgets which kinds of a run's usage nothing counted, if any."""
        await self._allowance.shared.note_uncounted(kinds)

    def working(self, what: str) -> AbstractAsyncContextManager[None]:
        """Wrap a long step of the agent's own. It shows in `status`, and is not handed over."""
        return self._stopper.working(what)

    async def call(self, name: str, args: object = None, *, call_id: str = "") -> ToolResult:
        """Call a goal tool for the model. Calls apply in the order made."""
        offered = self.tools | tools.offered(self.settings.host_tools)
        offered.pop(tools.RunCheck.name, None)
        result = await self._call(name, args, call_id, offered)
        if _is_misfit(result) and sum(map(_is_misfit, self._journal.calls.values())) >= MISFITS:
            advice = "If the agent has an output_type, make it agree with the goal's schema."
            cause = f"{MISFITS} results were refused. {advice} {result.text}"
            await self._stopper.end("error", failure=Failure(message=cause, kind="permanent"))
        return result

    async def spawn(self, objective: str, *, kind: str | None = None, **terms: Any) -> str:
        """Start a sub-goal when this turn ends, and return its name. A repeat starts no second.

        `terms` may be `criteria`, and `result_type` or `result_schema`.
        """
        fields = {"objective": objective, "kind": kind, **results.with_schema(terms)}
        await self._steer(tools.GoalSpawn, fields)
        assert self.goal
        return tools.GoalSpawn.model_validate(fields).sub_goal(self.goal)

    async def answer(self, sub_goal: str, message: str | None) -> None:
        """Have a sub-goal that has stopped go on when this turn ends. None gives it up."""
        await self._steer(tools.GoalAnswer, {"sub_goal": sub_goal, "message": message})

    async def _steer(self, tool: type[tools.Tool], fields: dict[str, Any]) -> None:
        result = await self._call(tool.name, fields, "", {tool.name: tool}, by_model=False)
        if result.failed:
            raise Refused("not_allowed", result.text)

    async def _call(
        self,
        name: str,
        args: object,
        call_id: str,
        offered: dict[str, type[tools.Tool]],
        *,
        by_model: bool = True,
    ) -> ToolResult:
        async def send(tool: str, fields: dict[str, Any]) -> Result:
            if by_model and tool == tools.GoalSpawn.name:
                tools.GoalSpawn.require_allowed(fields, self.settings.sub_goals)
            result = await self._feed.model_call(tool, fields, self._allowance.spent(), self.heard)
            if fields.get("todos") is not None and result.todos:
                items = result.todos.items
                data = TODOS.dump_json(items).decode()
                await self._journal.write(kind="todos", text=markdown(items), data=data)
            return result

        async def run() -> ToolResult:
            if self._check and name == tools.RunCheck.name:
                test = str(args.get("test") or "") if isinstance(args, dict) else ""
                ran = await self._check.run(self.settings.check_timeout, test=test)
                return ToolResult(ran.output)
            return await call_tool(send, name, args or {}, offered)

        async with self._in_order:
            result = await self.tool(name, args, run, call_id=call_id, repeatable=True)
        if not result.failed and name in tools.CONCLUDING:
            self._allowance.conclude()
            self.verdict_given.set()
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
        self.active_at = time.monotonic()
        shown = encodable(json.dumps(args or {}, ensure_ascii=False, default=str))
        if not call_id:
            # After a reminder the agent means its calls anew, and is not replaying them.
            since = self._feed.brief.turn.reminded_at or ""
            self._made[key := digest(f"{since}{name} {shown}")] += 1
            call_id = f"{key}-{self._made[key]}"
        earlier = self._journal.calls.get(call_id)
        if earlier and earlier.kind == "result" and not earlier.not_run:
            return ToolResult(earlier.text, earlier.failed)
        if earlier and earlier.kind == "tool" and not repeatable:
            result = ToolResult(prompt.UNKNOWN_OUTCOME, failed=True)
        else:
            async with self.working(f"{name} {shown}"):
                await self._journal.write(kind="tool", ref=call_id, name=name, text=shown)
                try:
                    result = await self._run(run, timed=name != tools.RunCheck.name)
                except Deferred as later:
                    return await self._defer(call_id, name, later.event)
                except NotRun:
                    await self._answer(call_id, name, ToolResult(prompt.NOT_RUN, True), not_run=1)
                    raise
        await self._answer(call_id, name, result)
        return result

    async def _defer(self, call_id: str, name: str, event: str) -> ToolResult:
        try:
            event = commands.Emit.model_validate({"name": event}).event
        except ValueError:
            cause = f"The tool {name} deferred its result to {headline(repr(event))}"
            raise Permanent(f"{cause}. An event's name is text of up to 200 characters.") from None
        result = ToolResult(prompt.deferred(event), gist=event)
        await self._answer(call_id, name, result, deferred=1)
        return result

    async def answer_deferred(self, calls: Iterable[Entry]) -> bool:
        """Give these `result` entries the events that they wait for. True if any had come.

        The prompt then leaves those events out, as the model reads them as the calls' results.
        """
        before = len(self._answered)
        for call in calls:
            for came in self.inbox:
                is_new = came.seq > self.heard and came.seq not in self._answered
                if is_new and (came.kind, came.name) == ("event", call.deferred_to):
                    self._answered.add(came.seq)
                    await self._answer(call.ref, call.name, ToolResult(to_json(came.data).decode()))
                    break
        return len(self._answered) > before

    async def _run(self, run: Callable[[], Awaitable[str | ToolResult]], timed: bool) -> ToolResult:
        limit = self.settings.tool_timeout
        deadline = asyncio.timeout(limit if timed else None)
        try:
            async with deadline:
                result = await run()
        except Exception as error:
            ours = isinstance(error, NotRun | Deferred | Superseded | Transient | Permanent)
            if ours and not isinstance(error, JournalMissing):  # that is another thread's journal
                raise
            late = f"The tool was stopped after {limit:g} s. Try something shorter."
            cause = late if deadline.expired() else f"{type(error).__name__}: {error}"
            return ToolResult(encodable(cause), failed=True)
        return result if isinstance(result, ToolResult) else ToolResult(encodable(result))

    async def _answer(self, ref: str, name: str, result: ToolResult, **numbers: int) -> None:
        kept = {"text": result.text, "failed": result.failed, "data": result.gist or ""}
        await self._journal.write(kind="result", ref=ref, name=name, numbers=numbers, **kept)

    async def observed(self, name: str, args: str, result: ToolResult) -> None:
        """Record a tool call that an outside agent ran by itself."""
        ref = f"observed-{self._journal.position}-{digest(args, 8)}"
        await self._journal.write(kind="tool", ref=ref, name=name, text=args)
        await self._answer(ref, name, result)

    def take_up(self, calls: Iterable[Entry]) -> None:
        """Go on with an earlier turn's `tool` and `result` entries, so that none runs twice."""
        self._journal.calls |= {entry.ref: entry for entry in calls}

    async def approved(self, *calls: Approval) -> list[bool]:
        """The host's answers. Until it has given them all, the turn ends here, with `approval`.

        An answer holds for the same call id, tool and arguments only.
        """
        given = {(a.call_id, a.tool, a.args): a for a in self.approvals}
        asked = [call.model_copy(update={"allow": None}) for call in calls]
        if self._stopper.checking:  # a diff can be seen whole elsewhere
            for call in asked:
                call.args = _shown_whole(call.args, 4 * KB)
        asked = [given.get((call.call_id, call.tool, call.args), call) for call in asked]
        if any(call.allow is None for call in asked):
            if len(asked) > MOST_APPROVALS or size([c.args for c in asked]) > APPROVAL_BYTES:
                await self._record_denied(c.model_copy(update={"reason": TOO_MUCH}) for c in calls)
                return [False] * len(asked)
            for c in calls:
                await self._journal.write(kind="approval", ref=c.call_id, name=c.tool, text=c.args)
            await self._stopper.end("approval", approvals=asked)
        await self._record_denied(call for call in asked if not call.allow)
        return [bool(call.allow) for call in asked]

    def denial(self, call_id: str) -> str:
        """What to tell the model of a call that `approved` did not allow, with any reason."""
        entry = self._journal.calls.get(call_id)
        return entry.text if entry else DENIED

    async def _record_denied(self, calls: Iterable[Approval]) -> None:
        """Readers see each as a call that failed, once however often its turn is tried."""
        if self._stopper.checking:
            return  # a check asks about changed tests, which are no call
        for call in calls:
            if call.call_id not in self._journal.calls:
                await self._journal.write(
                    kind="tool", ref=call.call_id, name=call.tool, text=call.args
                )
            if self._journal.calls[call.call_id].kind == "tool":
                denial = ToolResult(f"{DENIED} {call.reason or ''}".strip(), failed=True)
                await self._answer(call.call_id, call.tool, denial)

    async def remember(
        self, data: str, *, summary: bool = False, numbers: dict[str, int] | None = None
    ) -> None:
        """Keep `data` for later turns. A summary stands for everything before it."""
        kind = "summary" if summary else "memory"
        await self._journal.write(kind=kind, data=data, numbers=numbers or {})

    async def history(self, *kinds: Kind, after: int | None = None) -> list[Entry]:
        """The thread's journal from its latest summary or fresh start, or past entry `after`."""
        if after is None:
            after = next((entry.seq - 1 for entry in await self.latest("summary", "fresh")), 0)
        return await self._journal.read(after=after, kinds=kinds)

    async def latest(self, *kinds: Kind, limit: int = 1) -> Sequence[Entry]:
        return await self._journal.read(kinds=kinds, limit=limit, newest=True)

    def stream(self, text: str) -> None:
        """Pass text to the thread's readers as it is produced."""
        self._journal.stream(text)


def _is_misfit(result: ToolResult | Entry) -> bool:
    return result.failed and results.MISFIT in result.text


def _priced(usage: Usage, price: Price | None) -> Usage:
    """With the worker's own price, unless the provider stated a cost."""
    if not (price and usage.tokens) or usage.cost:
        return usage
    cost = price.of(usage.input_tokens, usage.output_tokens)
    return usage + Usage(cost=cost, estimated_cost=cost if usage.estimated_tokens else 0)


def _shown_whole(args: str, room: int) -> str:
    """The arguments, short enough for the state, yet different whenever they differ."""
    short = clip(args, room)
    return short if short == args else f"{short} #{digest(args)}"


Agent = Callable[[Turn], Awaitable[TurnResult]]
