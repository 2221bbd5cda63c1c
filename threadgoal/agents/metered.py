"""A Pydantic AI model whose every request passes the turn's budget and enters its journal."""

import copy
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from pydantic_ai import RunContext, exceptions
from pydantic_ai._context_size import context_tokens as context_left_by
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, UserPromptPart
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from ..errors import Transient
from ..guard import SAFE_OUTPUT_CAP, Request
from ..rules.budget import estimate_tokens
from ..rules.prompt import WRAP_UP
from ..rules.usage import Usage
from ..turn import Turn
from . import estimates, failures
from .estimates import Anchor

_WRAP_UP_TOKENS = estimate_tokens(WRAP_UP) + estimates.PER_PART
_accepted_caps: dict[str, int] = {}

OnResponse = Callable[[Request, ModelResponse], None]


def metered(
    model: Model, turn: Turn, anchor: Anchor | None = None, on_response: OnResponse | None = None
) -> Model:
    if not isinstance(model, FallbackModel):
        return _Metered(model, turn, anchor, on_response)
    chain = copy.copy(model)  # each of its models has its own price, settings and bill
    chain.models = [metered(each, turn, anchor, on_response) for each in model.models]
    return chain


class _Metered(WrapperModel):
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
        async with self._metered(messages, model_settings, model_request_parameters) as call:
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
            self._metered(messages, model_settings, model_request_parameters) as call,
            self.wrapped.request_stream(*call.arguments, run_context) as stream,
        ):
            yield stream
            if (response := stream.get()).state == "incomplete":
                raise Transient("The model's answer was cut off.")
            if response.state != "interrupted":
                call.answered(response)

    @asynccontextmanager
    async def _metered(
        self,
        messages: list[ModelMessage],
        given: ModelSettings | None,
        parameters: ModelRequestParameters,
    ) -> AsyncIterator["_Call"]:
        # One layer retries, and it is the workflow, where a retry shows and a pause can cut it.
        settings: ModelSettings = {"cache": True, **(self.settings or {}), **(given or {})}
        settings["max_retries"] = 0
        preamble = estimates.preamble_tokens(parameters)
        tokens = estimates.context_tokens(messages, self._anchor, preamble) + _WRAP_UP_TOKENS
        rates, wanted = estimates.price(self.wrapped, tokens, settings), settings.get("max_tokens")
        # Models with a long window write, and think, at length.
        usual = 32_000 if (self.context_window or 0) >= 200_000 else SAFE_OUTPUT_CAP
        cap = _accepted_caps.get(self.model_id, usual)
        async with self._turn.request(
            tokens, price=rates, max_output=wanted, safe_cap=cap
        ) as request:
            if request.max_output:
                settings["max_tokens"] = request.max_output
            # A response that the provider suspended must come last, to be taken up again.
            if request.last and self._anchor and isinstance(messages[-1], ModelRequest):
                messages = [*messages, ModelRequest([UserPromptPart(WRAP_UP)])]

            def answered(response: ModelResponse) -> None:
                usage = _charge(request, response)
                if self._anchor:
                    # The bill of a provider's own tool loop adds up several contexts.
                    size = usage.estimated_tokens or context_left_by(response)
                    self._anchor.tokens, self._anchor.preamble = size, preamble
                if self._on_response:
                    self._on_response(request, response)

            try:
                yield _Call((messages, settings, parameters), answered)
            except (exceptions.ModelAPIError, exceptions.UserError) as error:
                if not failures.never_ran(error):
                    raise
                request.rejected()
                sent = request.max_output or 0
                if 0 < sent < (wanted or cap) and failures.cap_too_low(error):
                    await self._turn.guard.fall_short_of(request)
                if not wanted and sent > 512 and failures.cap_too_high(error, sent, tokens):
                    _accepted_caps[self.model_id] = sent // 2
                    raise Transient(f"Trying again with a lower output cap: {error}") from error
                raise


@dataclass
class _Call:
    arguments: tuple[list[ModelMessage], ModelSettings, ModelRequestParameters]
    answered: Callable[[ModelResponse], None]


def _charge(request: Request, response: ModelResponse) -> Usage:
    usage = response.usage
    if not usage.input_tokens or usage.unmeasured_requests:
        output = usage.output_tokens or estimates.message_tokens([response])
        output = min(output, request.max_output or output)
        request.used(request.input_tokens, output, estimated=True)
    else:
        cost = None if usage.cost is None else float(usage.cost)
        if cost is None and request.price:
            cost = estimates.cost_of(response)
        cached = usage.cache_read_tokens
        request.used(usage.input_tokens, usage.output_tokens, cached_tokens=cached, cost=cost)
    assert request.usage
    return request.usage
