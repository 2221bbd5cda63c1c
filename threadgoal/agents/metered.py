"""A Pydantic AI model whose every request passes the turn's budget and enters its journal."""

import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from pydantic_ai import RunContext, exceptions
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage
from pydantic_core import to_json

from ..errors import Permanent, Transient
from ..guard import SAFE_OUTPUT_CAP, Request
from ..rules.budget import Price, estimate_tokens
from ..rules.prompt import WRAP_UP
from ..turn import Turn

PER_PART = 12  # roles and separators
PER_FILE = 3000
PER_TOOLSET = 350  # providers add their own text on how to call tools
_WRAP_UP_TOKENS = estimate_tokens(WRAP_UP) + PER_PART
_CAP_REFUSED = re.compile(r"max_(completion_|output_)?tokens|in the completion")
_accepted_caps: dict[str, int] = {}


class Overflow(Permanent):
    """The conversation does not fit the model's context window."""


@dataclass
class Anchor:
    """What the provider counted up to its last response, and our estimate of the preamble then."""

    tokens: int = 0
    preamble: int = 0


class Metered(WrapperModel):
    def __init__(
        self,
        model: Model | str,
        turn: Turn,
        anchor: Anchor | None = None,
        on_response: Callable[[Request, ModelResponse], None] | None = None,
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
            if (response := stream.get()).state in ("complete", "suspended"):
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
        preamble = _preamble(parameters)
        tokens = context_tokens(messages, self._anchor, preamble) + _WRAP_UP_TOKENS
        rates, wanted = price(self.wrapped, tokens), settings.get("max_tokens")
        # Models with a long window write, and think, at length.
        usual = 32_000 if (self.context_window or 0) >= 200_000 else SAFE_OUTPUT_CAP
        cap = _accepted_caps.get(self.model_id, usual)
        async with self._turn.request(
            tokens, price=rates, max_output=wanted, safe_cap=cap
        ) as request:
            if request.max_output:
                settings["max_tokens"] = request.max_output
            if request.last and self._anchor:
                messages = [*messages, ModelRequest([UserPromptPart(WRAP_UP)])]

            def answered(response: ModelResponse) -> None:
                _charge(request, response)
                if self._anchor and request.usage:
                    self._anchor.tokens, self._anchor.preamble = request.usage.tokens, preamble
                if self._on_response:
                    self._on_response(request, response)

            try:
                yield _Call((messages, settings, parameters), answered)
            except (exceptions.ModelAPIError, exceptions.UserError) as error:
                if _never_ran(error):
                    request.rejected()
                ours = 0 if wanted else request.max_output or 0
                if ours > 512 and _never_ran(error) and _CAP_REFUSED.search(str(error)):
                    _accepted_caps[self.model_id] = ours // 2
                    raise Transient(f"Trying again with a lower output cap: {error}") from error
                raise


@dataclass
class _Call:
    arguments: tuple[list[ModelMessage], ModelSettings, ModelRequestParameters]
    answered: Callable[[ModelResponse], None]


def _charge(request: Request, response: ModelResponse) -> None:
    usage = response.usage
    if not usage.input_tokens or usage.unmeasured_requests:
        output = usage.output_tokens or _tokens([response])
        request.used(
            request.input_tokens, min(output, request.max_output or output), estimated=True
        )
        return
    cost = None if usage.cost is None else float(usage.cost)
    if cost is None and request.price:
        cost = _cost(response)
    request.used(
        usage.input_tokens, usage.output_tokens, cached_tokens=usage.cache_read_tokens, cost=cost
    )


def _never_ran(error: Exception) -> bool:
    if isinstance(error, exceptions.ModelConnectionError) and error.phase in ("pool", "connect"):
        return True
    if isinstance(error, exceptions.ModelHTTPError):
        return not error.in_stream
    return isinstance(error, exceptions.UserError | exceptions.ModelRequestRejectedError)


def translate(error: Exception) -> Exception:
    """Say whether trying again can help."""
    if isinstance(error, ExceptionGroup):  # every model of a fallback chain failed
        causes = [translate(cause) for cause in error.exceptions]
        return next((cause for cause in causes if isinstance(cause, Transient)), causes[0])
    if isinstance(error, exceptions.ModelContextWindowExceededError):
        return Overflow(str(error))
    final = exceptions.ModelRequestRejectedError | exceptions.ModelQuotaExceededError
    if isinstance(error, final | exceptions.UserError | exceptions.ContentFilterError):
        return Permanent(str(error))
    if isinstance(error, exceptions.ModelAPIError):
        status = getattr(error, "status_code", 500)
        if 400 <= status < 500 and status not in (408, 409, 425, 429):
            return Permanent(str(error))
        return Transient(str(error), retry_after=error.retry_after)
    return error


def new_messages(messages: Sequence[ModelMessage]) -> list[ModelMessage]:
    """The requests since the last response."""
    start = len(messages)
    while start and isinstance(messages[start - 1], ModelRequest):
        start -= 1
    return list(messages[start:])


def context_tokens(messages: Sequence[ModelMessage], anchor: Anchor | None, preamble: int) -> int:
    """The last count by the provider plus an estimate of what is new, so the cost stays flat."""
    if not (anchor and anchor.tokens):
        return preamble + _tokens(messages)
    return anchor.tokens + max(preamble - anchor.preamble, 0) + _tokens(new_messages(messages))


def _preamble(parameters: ModelRequestParameters) -> int:
    tools = [*parameters.function_tools, *parameters.output_tools]
    text = to_json([[t.name, t.description, t.parameters_json_schema] for t in tools]).decode()
    text += "".join(part.content for part in parameters.instruction_parts or ())
    text += parameters.prompted_output_instructions or ""
    return estimate_tokens(text) + (PER_TOOLSET if tools else 0)


def _tokens(messages: Sequence[ModelMessage]) -> int:
    texts = (part_text(part) for message in messages for part in message.parts)
    return sum(estimate_tokens(text) + PER_PART + files * PER_FILE for text, files in texts)


def part_text(part: object) -> tuple[str, int]:
    """What the model reads in a part, and how many files come with it."""
    if isinstance(part, ToolReturnPart):
        return part.model_response_str(), len(part.files)
    if isinstance(part, ToolCallPart):
        return f"{part.tool_name} {part.args_as_json_str()}", 0
    content = getattr(part, "content", "")
    if isinstance(part, UserPromptPart) and not isinstance(content, str):
        texts = [item for item in content if isinstance(item, str)]
        return "\n".join(texts), len(content) - len(texts)
    return (content if isinstance(content, str) else repr(content)[:20_000]), 0


def price(model: Model, tokens: int) -> Price | None:
    """The most that a request of this size costs: all of it written to the cache, none read."""
    return _price(model.model_name, model.system, model.base_url, tokens // 1000 * 1000 + 1000)


@lru_cache(4096)
def _price(name: str, provider: str, url: str | None, tokens: int) -> Price | None:
    blank = ModelResponse([], model_name=name, provider_name=provider, provider_url=url)
    usages = (
        RequestUsage(input_tokens=tokens),
        RequestUsage(input_tokens=tokens, cache_write_tokens=tokens),
        RequestUsage(input_tokens=tokens, output_tokens=1000),
    )
    plain, cached, answered = (_cost(replace(blank, usage=usage)) for usage in usages)
    if plain is None or answered is None:
        return None
    return Price(max(plain, cached or 0) / tokens * 1e6, (answered - plain) * 1000)


def _cost(response: ModelResponse) -> float | None:
    try:
        return float(response.cost().total_price)
    except (LookupError, ValueError):
        return None
