"""A Pydantic AI model whose every request passes the turn's budget and enters its journal."""

import copy
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import RunContext, exceptions
from pydantic_ai.messages import InstructionPart, ModelMessage, ModelRequest, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai_harness.compaction import estimate_context_tokens

from ...errors import Transient
from ...rules.budget import PER_PIECE, estimate_tokens
from ...rules.prompt import WRAP_UP, quoted
from ...rules.text import KB, clip
from ...rules.usage import Usage
from ...turn.allowance import SAFE_OUTPUT_CAP, USUAL_OUTPUT, Request
from ...turn.turn import Turn
from . import estimates, failures, responses
from .estimates import Anchor

_WRAP_UP_TOKENS = estimate_tokens(WRAP_UP) + PER_PIECE
_accepted_caps: dict[tuple[str | None, str], int] = {}
LONGEST_UNSTREAMED = 21_333
CLIENT_TIMEOUT = 600  # the providers' clients give up after this, unless told otherwise

OnResponse = Callable[[Request, ModelResponse], None]


def budgeted_model(
    model: Model, turn: Turn, anchor: Anchor | None = None, on_response: OnResponse | None = None
) -> Model:
    if not isinstance(model, FallbackModel):
        return _BudgetedModel(model, turn, anchor, on_response)
    chain = copy.copy(model)  # each of its models has its own price, settings and bill
    chain.models = [budgeted_model(each, turn, anchor, on_response) for each in model.models]
    return chain


class _BudgetedModel(WrapperModel):
    """Sizes, caps and charges each request to the model that it wraps."""

    def __init__(
        self, model: Model, turn: Turn, anchor: Anchor | None, on_response: OnResponse | None
    ) -> None:
        super().__init__(model)
        self._turn, self._anchor, self._on_response = turn, anchor, on_response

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
                        pass
                return stream.get()
            call.answered(response := await self.wrapped.request(*call.arguments))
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
        self, call: "_Call", run_context: RunContext[Any] | None
    ) -> AsyncIterator[StreamedResponse]:
        """A stream that does not reach its end is charged for what arrived."""
        stream = None
        try:
            async with self.wrapped.request_stream(*call.arguments, run_context) as stream:
                yield stream
                if (response := stream.get()).state != "interrupted":
                    call.answered(response)
        except exceptions.ModelAPIError as error:
            if error.in_stream and not (stream and stream.get().parts):
                call.request.rejected()  # the same error before the stream opens is free too
            raise
        finally:
            if stream and not call.request.usage:
                arrived = estimates.message_tokens([stream.get()])
                call.request.usage = call.request.estimate(max(arrived, USUAL_OUTPUT))

    @asynccontextmanager
    async def _admitted(
        self,
        messages: list[ModelMessage],
        given: ModelSettings | None,
        parameters: ModelRequestParameters,
    ) -> AsyncIterator["_Call"]:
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
        preamble = estimates.preamble_tokens(parameters)
        tokens = estimates.context_tokens(messages, self._anchor, preamble) + _WRAP_UP_TOKENS
        rates, wanted = estimates.price(self.wrapped, tokens, settings), settings.get("max_tokens")
        # Models with a long window write, and think, at length.
        window = worker.context_window or self.context_window
        usual = 32_000 if (window or 0) >= 200_000 else SAFE_OUTPUT_CAP
        server = (self.base_url, self.model_id)
        cap = min(_accepted_caps.get(server, usual), (window or 10**9) // 4)
        async with self._turn.request(
            tokens, price=rates, max_output=wanted, safe_cap=cap
        ) as request:
            if request.max_output:
                settings["max_tokens"] = request.max_output
            # A response that the provider suspended must come last, to be taken up again.
            if request.last and self._anchor and isinstance(messages[-1], ModelRequest):
                messages = [*messages, ModelRequest.user_text_prompt(WRAP_UP)]

            def answered(response: ModelResponse) -> None:
                _require_whole(response)
                responses.replace_surrogates(response)
                usage = _charge(request, response)
                if self._anchor:
                    # The bill of a provider's own tool loop adds up several contexts.
                    size = usage.estimated_tokens or estimate_context_tokens([response])
                    self._anchor.tokens, self._anchor.preamble = size, preamble
                if self._on_response:
                    self._on_response(request, response)

            try:
                yield _Call(request, (messages, settings, parameters), answered)
            except (exceptions.ModelAPIError, exceptions.UserError) as error:
                if not failures.never_ran(error):
                    raise
                request.rejected()
                sent = request.max_output or 0
                if 0 < sent < (wanted or cap) and failures.cap_too_low(error):
                    await self._turn.fall_short(request)
                if not wanted and sent > 512 and failures.cap_too_high(error, sent, tokens):
                    _accepted_caps[server] = sent // 2
                    raise Transient(f"Trying again with a lower output cap: {error}") from error
                raise


@dataclass
class _Call:
    """A request that was admitted: what to send, and whom to tell of the response."""

    request: Request
    arguments: tuple[list[ModelMessage], ModelSettings, ModelRequestParameters]
    answered: Callable[[ModelResponse], None]


def _require_whole(response: ModelResponse) -> None:
    """Anthropic gives every whole response a stop reason."""
    reason = response.finish_reason or (response.provider_details or {}).get("finish_reason")
    if response.state == "incomplete" or (response.provider_name == "anthropic" and not reason):
        raise Transient("The model's answer broke off.")


def _charge(request: Request, response: ModelResponse) -> Usage:
    usage = response.usage
    if not usage.input_tokens or usage.unmeasured_requests:
        output = usage.output_tokens or estimates.message_tokens([response])
        output = min(output, request.max_output or output)
        return request.used(request.input_tokens, output, estimated=True)
    cost = None if usage.cost is None else float(usage.cost)
    if cost is None and request.price:
        cost = estimates.cost_of(response)
    cached = usage.cache_read_tokens
    return request.used(usage.input_tokens, usage.output_tokens, cached_tokens=cached, cost=cost)
