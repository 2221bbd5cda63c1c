"""A Pydantic AI model whose every request passes the turn's budget and enters its journal."""

import copy
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Protocol

import genai_prices
from pydantic_ai import RunContext, exceptions
from pydantic_ai.messages import InstructionPart, ModelMessage, ModelRequest, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai_harness.compaction import estimate_context_tokens

from ...errors import Transient
from ...pricing import terms
from ...pricing.admission import Admitted, admit
from ...pricing.openai import Chat
from ...pricing.reply import Reply
from ...pricing.request import Request, safe_cap
from ...pricing.sizes import PER_PIECE
from ...pricing.tariff import Tariff
from ...provider_errors import is_timeout
from ...rules.budget import estimate_tokens
from ...rules.prompt import WRAP_UP, quoted
from ...rules.text import KB, clip
from ...rules.usage import Usage
from ...turn.turn import Turn
from . import estimates, failures, responses
from .estimates import Anchor
from .wire import Wire

_WRAP_UP_TOKENS = estimate_tokens(WRAP_UP) + PER_PIECE
_accepted_caps: dict[tuple[str | None, str], int] = {}
_needed_caps: dict[tuple[str | None, str], int] = {}
"""For the models that have refused a retry's low cap, the cap that their thinking needs."""
LONGEST_UNSTREAMED = 21_333
CLIENT_TIMEOUT = 600  # the providers' clients give up after this, unless told otherwise


class Follower(Protocol):
    """The run that a conversation's requests are made for."""

    anchor: Anchor

    def on_request(self, request: Request) -> None: ...

    def on_response(self, request: Request, response: ModelResponse) -> None: ...


def budgeted_model(model: Model, turn: Turn, run: Follower | None = None) -> Model:
    if not isinstance(model, FallbackModel):
        return _BudgetedModel(model, turn, run)
    chain = copy.copy(model)  # each of its models has its own price, settings and bill
    chain.models = [budgeted_model(each, turn, run) for each in model.models]
    return chain


class _BudgetedModel(WrapperModel):
    """Sizes, caps and charges each request to the model that it wraps."""

    def __init__(self, model: Model, turn: Turn, run: Follower | None) -> None:
        super().__init__(model)
        self._turn, self._run, self._anchor = turn, run, run.anchor if run else None

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        async with self._admitted(messages, model_settings, model_request_parameters) as call:
            # Anthropic's client streams a long response unasked, and would hide how far that got.
            cap = call.arguments[1].get("max_tokens") or self.context_window or 0
            if self.system == "anthropic" and cap > LONGEST_UNSTREAMED:
                async with self._stream(call, None) as stream:
                    async for _ in stream:
                        call.request.alive()
                return stream.get()
            with call.wire.tapping():
                response = await self.wrapped.request(*call.arguments)
            call.answered(response)
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        async with (
            self._admitted(messages, model_settings, model_request_parameters) as call,
            self._stream(call, run_context) as stream,
        ):
            yield stream

    @asynccontextmanager
    async def _stream(
        self, call: _Call, run_context: RunContext[Any] | None
    ) -> AsyncIterator[StreamedResponse]:
        stream = None
        try:
            async with AsyncExitStack() as opened:
                with call.wire.tapping():
                    opening = self.wrapped.request_stream(*call.arguments, run_context)
                    stream = await opened.enter_async_context(opening)
                yield stream
                if (response := stream.get()).state != "interrupted":
                    call.answered(response)
        except exceptions.ModelAPIError as error:
            has_begun = call.wire.reply or (stream and stream.get().parts)
            if error.in_stream and not (has_begun or is_timeout(str(error))):
                call.request.rejected()  # the same error before the stream opens is free too
            raise

    @asynccontextmanager
    async def _admitted(
        self,
        messages: list[ModelMessage],
        given: ModelSettings | None,
        parameters: ModelRequestParameters,
    ) -> AsyncIterator[_Call]:
        # One layer retries, and it is the workflow, where a retry shows and a pause can cut it.
        settings: ModelSettings = {"cache": True, **(self.settings or {}), **(given or {})}
        settings["max_retries"] = 0
        worker, goal = self._turn.settings, self._turn.goal
        if worker.request_timeout > CLIENT_TIMEOUT:
            settings.setdefault("timeout", worker.request_timeout + 1)
        if goal and self._anchor and self.base_url and not self.context_window:
            # A server that silently drops old messages, as Ollama does, keeps the instructions.
            pinned = InstructionPart(quoted("objective", clip(goal.objective, 2 * KB)))
            parts = [*(parameters.instruction_parts or ()), pinned]
            parameters = replace(parameters, instruction_parts=parts)
        prompt = estimates.sketch(self.wrapped, settings, parameters)
        preamble = estimates.preamble_tokens(parameters, prompt)
        tokens = estimates.context_tokens(messages, self._anchor, preamble, self.model_name)
        tokens += _WRAP_UP_TOKENS
        server, wanted = (self.base_url, self.model_id), settings.get("max_tokens")
        usual = safe_cap(worker.context_window or self.context_window)
        cap = min(_accepted_caps.get(server, usual), usual)
        async with admit(self._turn, prompt, tokens, cap, _needed_caps.get(server, 0)) as admitted:
            request, wire = admitted.request, Wire(admitted, self.wrapped)
            if self._run:
                self._run.on_request(request)
            if admitted.cap and (wanted is None or admitted.cap < wanted):
                settings["max_tokens"] = admitted.cap
            # A response that the provider suspended must come last, to be taken up again.
            if request.last and self._anchor and isinstance(messages[-1], ModelRequest):
                messages = [*messages, ModelRequest.user_text_prompt(WRAP_UP)]

            def answered(response: ModelResponse) -> None:
                _require_whole(response, wire.reply)
                responses.replace_surrogates(response)
                _charge(admitted, wire, prompt.tariff, response)
                if self._anchor:
                    # The bill of a provider's own tool loop adds up several contexts.
                    size = estimate_context_tokens([response])
                    if not response.usage.input_tokens:
                        size = tokens + estimates.message_tokens([response])
                    self._anchor.tokens, self._anchor.preamble = size, preamble
                if self._run:
                    self._run.on_response(request, response)

            try:
                yield _Call(request, wire, (messages, settings, parameters), answered)
            except (exceptions.ModelAPIError, exceptions.UserError) as error:
                if not failures.never_ran(error, request.seconds):
                    raise
                request.rejected()
                sent = admitted.cap or 0
                if 0 < sent < (wanted or cap) and failures.cap_too_low(error):
                    if request.is_retry and server not in _needed_caps:
                        _needed_caps[server] = wanted or cap
                        raise Transient(f"Trying again with the usual cap: {error}") from error
                    await self._turn.fall_short(request)
                if not wanted and sent > 512 and failures.cap_too_high(error, sent, tokens):
                    _accepted_caps[server] = sent // 2
                    raise Transient(f"Trying again with a lower output cap: {error}") from error
                raise
            finally:
                if wire.prompt and not request.usage:
                    admitted.charge(wire.reply or Reply(wire.prompt, ""))


@dataclass
class _Call:
    """A request that was admitted: what to send, and whom to tell of the response."""

    request: Request
    wire: Wire
    arguments: tuple[list[ModelMessage], ModelSettings, ModelRequestParameters]
    answered: Callable[[ModelResponse], None]


def _require_whole(response: ModelResponse, reply: Reply | None) -> None:
    """A body can end cleanly in mid-answer. Anthropic gives every whole one a stop reason."""
    reason = response.finish_reason or (response.provider_details or {}).get("finish_reason")
    is_unfinished = (response.provider_name == "anthropic" and not reason) or _lacks_end(reply)
    if response.state == "incomplete" or is_unfinished:
        raise Transient("The model's answer broke off.")


def _lacks_end(reply: Reply | None) -> bool:
    """Whether a Chat Completions stream had no finish reason, closing usage or `[DONE]`.

    Only the wire shows this, as Pydantic AI makes up a finish reason where there was none.
    """
    if not (reply and reply.streamed and isinstance(reply.prompt, Chat)):
        return False
    closes_with_usage = reply.answer.get("choices") == [] and reply.answer.get("usage")
    return not (reply.final or closes_with_usage)


def _charge(admitted: Admitted, wire: Wire, asked: Tariff, response: ModelResponse) -> None:
    """By the answer as the provider sent it, or else by what Pydantic AI made of it."""
    request, usage = admitted.request, response.usage
    if wire.reply and admitted.charge(wire.reply):
        used = request.usage or Usage()
    elif usage.input_tokens and not usage.unmeasured_requests:
        asked = replace(asked, provider=response.pricing_provider or asked.provider)
        given = asked.answered_by(
            {**(response.provider_details or {}), "model": response.model_name}
        )
        used = given.bill(vars(genai_prices.Usage.from_raw(usage))) + Usage(requests=1)
        markup = float(usage.cost or 0) / used.cost if used.cost else 1
        terms.learn(admitted.asked, given, max(markup, 1))
    elif response.state == "suspended":  # its bill comes when it is taken up again
        used = request.estimate() + Usage(requests=1)
    else:
        used = request.uncounted(estimates.message_tokens([response])) + Usage(requests=1)
    # A gateway in front of the provider may state what it charged.
    request.usage = used.model_copy(update={"cost": max(used.cost, float(usage.cost or 0))})
    if request.usage.cost:
        usage.cost = Decimal(str(request.usage.cost))  # so that the run's own count agrees


def can_stream(model: Model | str | None) -> bool:
    """Whether it works as well streamed. One that an app wrote, as for a test, may not stream."""
    if isinstance(model, WrapperModel):
        return can_stream(model.wrapped)
    if isinstance(model, FallbackModel):
        return False  # it cannot turn down an answer that it has streamed
    if isinstance(model, Model) and type(model).request_stream is Model.request_stream:
        return False
    return getattr(model, "stream_function", True) is not None
