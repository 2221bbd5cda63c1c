"""One run of a Pydantic AI agent, with each of its steps sent through the turn."""

from collections.abc import AsyncIterable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

from pydantic_ai import (
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
    ToolDenied,
    capture_run_messages,
    exceptions,
)
from pydantic_ai import messages as m
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import AbstractToolset
from pydantic_ai.usage import RequestUsage, RunUsage, UsageLimits
from pydantic_core import to_json

from ...errors import Deferred, Permanent, Unusable
from ...pricing.request import Request
from ...provider_errors import blames_content, taken_out
from ...rules.state import Approval
from ...rules.text import digest, encodable
from ...rules.tools import GoalComplete
from ...rules.usage import Usage
from ...toolbox import ToolResult
from ...turn.turn import NotRun, Turn
from . import compaction, failures, responses
from .conversation import Conversation, Stamp, call_key, dump, without_outputs
from .estimates import context_tokens, new_messages, price
from .goal_tools import WithGoalTools
from .model import budgeted_model
from .output import TypedOutput

SMALLEST_WINDOW = 1500
GIST, FAILED = "threadgoal_gist", "threadgoal_failed"
"""In a tool's metadata, these give the fields of its `ToolResult`."""


class Full(Exception):
    """The conversation has reached the size at which it is summarized."""


class _Over(Exception):
    """The run ends with no last word from the model."""


class TurnCapability(AbstractCapability[Any]):
    """The hooks that send one run's requests and tool calls through the turn."""

    def __init__(self, turn: Turn, conversation: Conversation, compact_at: int, stream: bool):
        super().__init__()
        self.turn, self.conversation = turn, conversation
        self.compact_at, self.stream = compact_at, stream
        self.anchor, self.responses = replace(conversation.anchor), conversation.responses
        self.opened = conversation.turn == turn.id
        """Whether the model has read this turn's prompt."""
        turn.heard = conversation.heard
        self.unsaved: list[m.ModelRequest] = []
        self.results: dict[str, str] = {}
        """By call id, the output that has been journaled since the latest response."""
        self.model: Model | None = None
        self.seen: list[m.ModelMessage] = []
        self.step = -1
        self.alive: Callable[[], None] = lambda: None
        """Tells the latest request that more of its answer has come."""
        self.tools: dict[str, ToolDefinition] = {}
        self.latest: m.ModelResponse | None = None
        self.sent = 0
        """How many messages the latest response answered."""
        self.typed: TypedOutput | None = None
        self.charged = Usage()
        """How much of the run's own count of its usage is charged."""

    async def run(
        self, agent: AbstractAgent[Any, Any], deps: Any, model: Model | str | None
    ) -> str:
        conversation, turn = self.conversation, self.turn
        if await turn.answer_deferred([*conversation.calls.values()]):
            await conversation.catch_up(turn)
        history, text = list(conversation.messages), None
        self.typed = TypedOutput.of(agent)
        last = conversation.last_response()
        unfinished = last and (last.tool_calls or last.state == "suspended")
        if unfinished and (self.opened or turn.approvals):
            turn.take_up(conversation.calls.values())
        elif not (text := await self._unheard()) and not conversation.is_unanswered:
            # The turn had finished, and crashed before it could say so.
            if conversation.unusable:
                raise Unusable(conversation.unusable)
            return next(x for x in reversed(history) if isinstance(x, m.ModelResponse)).text or ""
        else:
            conversation.drop_suspended()
            history = [*conversation.messages, *conversation.closed()]
        try:
            result = await agent.run(
                text or None,
                message_history=history,
                conversation_id=turn.journal_id,
                deps=deps,
                model=model,
                usage_limits=UsageLimits(request_limit=None),
                capabilities=[self],
                event_stream_handler=self._on_stream if self.stream else None,
                infer_name=False,
            )
        except _Over:
            waits = "(Waiting for the result of a tool.)" if turn.has_deferred else ""
            return (self.latest and self.latest.text) or waits
        except exceptions.UnexpectedModelBehavior as error:
            if isinstance(error, exceptions.ModelAPIError | exceptions.ContentFilterError):
                raise
            flaw = self.latest and responses.flaw(self.latest)
            await self._set_aside(flaw or _feedback(error))
        await self._charge_rest(result.usage, final=True)
        at_work = turn.goal and not (turn.messages or turn.concluded)
        if at_work and (why := responses.mistake_in(result.response.text or "", self.tools)):
            await self._set_aside(why)
        key = call_key(self.responses, "output")
        refusal = self.typed and await self.typed.claim(turn, result.output, key)
        if trailing := new_messages(result.all_messages()):
            await turn.remember(dump(trailing), numbers=Stamp().numbers)
        if refusal:
            raise Unusable(refusal)
        return result.output if isinstance(result.output, str) else to_json(result.output).decode()

    async def _set_aside(self, why: str) -> NoReturn:
        await self.turn.remember(why, numbers=Stamp(unusable=1).numbers)
        raise Unusable(why)

    async def _unheard(self) -> str:
        """What the model has not read yet: the turn's prompt, or the news since."""
        opening, self.opened = not self.opened, True
        return await self.turn.news(opening=opening)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        await self._charge_rest(ctx.usage)
        # The last word of an agent with an output type could only be a result that it lacks.
        if self.turn.has_deferred or (self.typed and self.turn.concluded):
            raise _Over
        answers = [part for message in new_messages(ctx.messages) for part in message.parts]
        if self.latest and (why := responses.wasted(self.latest, answers)):
            await self._set_aside(why)
        if text := await self._unheard():
            ctx.enqueue(text)
        return request_context

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self.model, self.seen = request_context.model, ctx.messages
        self.tools = {t.name: t for t in request_context.model_request_parameters.function_tools}
        if self.step != ctx.run_step:  # and not the same request, for a fallback model
            self.step = ctx.run_step
            # A summary is in the journal already, though no response follows it.
            saved = {id(part) for x in new_messages(self.conversation.messages) for part in x.parts}
            self.unsaved = [
                replace(x, parts=parts)
                for x in new_messages(ctx.messages)
                if isinstance(x, m.ModelRequest)
                and (parts := [p for p in x.parts if id(p) not in saved])
            ]
        limit = self._threshold(self.conversation.window)
        if self.anchor.tokens > limit:
            raise Full
        affordable = self.turn.affordable(
            price(self.model, self.anchor.tokens, request_context.model_settings)
        )
        # A token is at least a byte, so the budget is safe. Too much for a window is recoverable.
        window = 2 * max(limit - self.anchor.tokens, limit // 4)
        room = min(affordable - self.anchor.tokens - 100, window)
        compaction.clip_outputs([*self.unsaved, *new_messages(request_context.messages)], room)
        return request_context

    def _threshold(self, learned: int | None) -> int:
        assert self.model
        window = self.turn.settings.context_window or self.model.context_window
        return compaction.threshold(window, learned, self.compact_at)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return WithGoalTools(toolset, self.turn.tools)

    def get_wrapper_model(self, model: Model) -> Model:
        return budgeted_model(model, self.turn, self)

    def on_request(self, request: Request) -> None:
        self.alive = request.alive

    def on_response(self, request: Request, response: m.ModelResponse) -> None:
        self._notice_silent_cut(response)
        if self.turn.goal and not (self.stream or self.turn.messages or self.turn.concluded):
            responses.make_typed_call(response, self.tools)
        self.latest, self.sent = response, len(self.seen)
        self.responses += 1
        self.charged += _counts(response.usage, requests=response.state != "suspended")
        asked = [without_outputs(message, self.results) for message in self.unsaved]
        request.text, request.data = response.text or "", dump([*asked, response])
        sizes = {"context": self.anchor.tokens, "preamble": self.anchor.preamble}
        request.numbers = Stamp(heard=self.turn.heard, responses=self.responses, **sizes).numbers
        self.unsaved, self.results = [], {}

    def _notice_silent_cut(self, response: m.ModelResponse) -> None:
        """Some local servers drop old messages and say nothing. Their count then stops growing."""
        before, model = self.latest, self.model
        if not (before and model and model.base_url and not model.context_window):
            return
        comparable = before.model_name == response.model_name and len(self.seen) > self.sent
        was, now = before.usage.input_tokens, response.usage.input_tokens
        if comparable and was >= SMALLEST_WINDOW and 0 < now <= was:
            self.conversation.window = int(was * 0.75)
            self.anchor.tokens = max(self.anchor.tokens, was)  # so the next step compacts

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: m.ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: Any,
    ) -> Any:
        if self.latest and (why := responses.flaw(self.latest)):
            raise Unusable(why)  # the arguments may be valid and still lack their end
        key = call_key(self.responses, call.tool_call_id)
        values: list[Any] = []

        async def run() -> str | ToolResult:
            try:
                values.append(await handler(args))
            except exceptions.ApprovalRequired as required:
                raise NotRun from required
            except exceptions.CallDeferred as later:
                raise Deferred((later.metadata or {}).get("event", call.tool_call_id)) from None
            except exceptions.ToolRetryError as error:
                return ToolResult(str(error.tool_retry.content), failed=True)
            except exceptions.ToolFailedError as error:
                return ToolResult(str(error.tool_failed.content), failed=True)
            value = values[0].return_value if isinstance(values[0], m.ToolReturn) else values[0]
            about = values[0].metadata if isinstance(values[0], m.ToolReturn) else None
            if isinstance(about, dict) and GIST in about:
                return ToolResult(str(values.pop().return_value), about[FAILED], about[GIST])
            if isinstance(value, str):
                return value
            return m.ToolReturnPart(call.tool_name, value).model_response_str()

        if self.typed and call.tool_name == GoalComplete.name:
            redirect = partial(self.typed.redirect, args)
            result = await self.turn.tool(call.tool_name, args, redirect, call_id=key)
        elif call.tool_name in self.turn.tools:
            result = await self.turn.call(call.tool_name, args, call_id=key)
        else:
            try:
                with capture_run_messages() as delegated:
                    given = call.args_as_dict()
                    result = await self.turn.tool(call.tool_name, given, run, call_id=key)
            except NotRun as skipped:
                raise (skipped.__cause__ or skipped) from None
            await self._charge_rest(ctx.usage, delegated)
        self.results[call.tool_call_id] = result.text
        if result.failed:
            raise exceptions.ToolFailed(result.text)
        return values[0] if values and not isinstance(values[0], str) else result.text

    async def _charge_rest(
        self, usage: RunUsage, delegated: Sequence[m.ModelMessage] = (), *, final: bool = False
    ) -> None:
        """What went past our model: another agent run with `usage=ctx.usage`, or a compaction."""
        rest = _counts(usage, usage.requests).since(self.charged)
        if not rest.tokens:
            return
        self.charged += rest
        name, cost = _model_that_used(rest.tokens, delegated), None
        if not rest.cost:  # that model has no listed price, so the worker's or ours stands in
            rates = self.turn.settings.prices.get(name) or (
                self.model and price(self.model, rest.tokens)
            )
            cost = rates.of(rest.input_tokens, rest.output_tokens) if rates else None
        await self.turn.charge(rest, cost, model=name, final=final)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        calls = [
            Approval(
                call_id=digest(call_key(self.responses, call.tool_call_id), 8),
                tool=call.tool_name,
                args=encodable(call.args_as_json_str()),
            )
            for call in requests.approvals
        ]
        allowed = await self.turn.approved(*calls)
        answers: dict[str, Any] = {
            made.tool_call_id: allow or ToolDenied(self.turn.denial(call.call_id))
            for made, call, allow in zip(requests.approvals, calls, allowed, strict=True)
        }
        return requests.build_results(approvals=answers) if calls else None

    async def _on_stream(
        self, ctx: RunContext[Any], events: AsyncIterable[m.AgentStreamEvent]
    ) -> None:
        async for event in events:
            self.alive()
            if isinstance(event, m.PartStartEvent) and isinstance(event.part, m.TextPart):
                self.turn.stream(event.part.content)
            elif isinstance(event, m.PartDeltaEvent) and isinstance(event.delta, m.TextPartDelta):
                self.turn.stream(event.delta.content_delta)

    async def take_out(self, cause: Exception) -> bool:
        """Rid the conversation of what tools brought in, if the provider may have refused that."""
        if not failures.may_be_about_content(cause):
            return False
        conversation, notice = self.conversation, taken_out(str(cause))
        await conversation.catch_up(self.turn)
        if conversation.has_new_results:
            await self.turn.remember(notice, numbers=Stamp(taken_out=1).numbers)
            await conversation.catch_up(self.turn)
        elif conversation.has_files and self.model and blames_content(400, str(cause)):
            await self._summarize(conversation.window, notice)  # a summary holds no files
        else:
            return False
        return True

    async def compact(self, cause: Exception) -> None:
        """Put a summary in place of the conversation. The goal and todos follow it afresh."""
        conversation = self.conversation
        await conversation.catch_up(self.turn)
        window = conversation.window
        if not isinstance(cause, Full):
            if not any(isinstance(x, m.ModelResponse) for x in conversation.messages):
                raise Permanent(
                    "Even a fresh conversation is too long for the model. Shorten the objective "
                    f"or the instructions, or give the model a larger window. {cause}"
                )
            if not failures.is_too_many_bytes(cause):
                failed_at = context_tokens(self.seen, self.anchor, self.anchor.preamble)
                stated = failures.stated_limit(cause)
                safe = stated * 0.6 if stated else failed_at * 0.6
                window = int(min(safe, (window or failed_at) * 0.8))
        has_lost_files = failures.is_too_many_bytes(cause)
        await self._summarize(window, compaction.TOO_MANY_BYTES if has_lost_files else "")

    async def _summarize(self, window: int | None, notice: str) -> None:
        assert self.model
        limit = self._threshold(window)
        summary = await compaction.summarize(self.turn, self.model, self.seen, limit)
        summary = f"{summary}\n{notice}".strip()
        system = [p for p in self.seen[0].parts if isinstance(p, m.SystemPromptPart)]
        data = dump([m.ModelRequest([*system, m.UserPromptPart(summary)])])
        numbers = Stamp(window=window or 0, responses=self.responses).numbers
        await self.turn.remember(data, summary=True, numbers=numbers)
        await self.conversation.catch_up(self.turn)


def _counts(usage: RunUsage | RequestUsage, requests: int) -> Usage:
    counts = Usage.of(usage.input_tokens, usage.output_tokens, float(usage.cost or 0))
    return counts + Usage(cached_tokens=usage.cache_read_tokens, requests=int(requests))


def _model_that_used(tokens: int, run: Sequence[m.ModelMessage]) -> str:
    """The name of the model in a delegate's run, if it accounts for all these tokens, or ""."""
    answers = [x for x in run if isinstance(x, m.ModelResponse) and x.run_id == run[-1].run_id]
    names = {answer.model_name or "" for answer in answers}
    is_all = sum(answer.usage.total_tokens for answer in answers) == tokens
    return names.pop() if is_all and len(names) == 1 else ""


def _feedback(error: exceptions.UnexpectedModelBehavior) -> str:
    """The mistake that Pydantic AI gave up on. Its own message is advice for programmers."""
    cause = error.__cause__
    if isinstance(cause, exceptions.ToolRetryError):
        return str(cause.tool_retry.content)
    return str(cause or error.message)
