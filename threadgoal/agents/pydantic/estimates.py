"""What a Pydantic AI request will weigh and cost, before it is sent."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import lru_cache

from pydantic_ai.messages import (
    BinaryContent,
    FileUrl,
    ImageUrl,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage
from pydantic_core import to_json

from ...rules.budget import (
    PER_IMAGE,
    PER_LINKED_FILE,
    PER_PAGE,
    PER_PIECE,
    PER_TOOLSET,
    Price,
    estimate_tokens,
)


@dataclass
class Anchor:
    """The context that the provider's last response left, and our estimate of the preamble then."""

    tokens: int = 0
    preamble: int = 0


def new_messages(messages: Sequence[ModelMessage]) -> list[ModelMessage]:
    """The requests since the last response."""
    start = len(messages)
    while start and isinstance(messages[start - 1], ModelRequest):
        start -= 1
    return list(messages[start:])


def context_tokens(messages: Sequence[ModelMessage], anchor: Anchor | None, preamble: int) -> int:
    """The last count by the provider plus an estimate of what is new, so the cost stays flat."""
    if not (anchor and anchor.tokens):
        return preamble + message_tokens(messages)
    return (
        anchor.tokens + max(preamble - anchor.preamble, 0) + message_tokens(new_messages(messages))
    )


def preamble_tokens(parameters: ModelRequestParameters) -> int:
    tools = [*parameters.function_tools, *parameters.output_tools]
    text = to_json([[t.name, t.description, t.parameters_json_schema] for t in tools]).decode()
    text += "".join(part.content for part in parameters.instruction_parts or ())
    text += parameters.prompted_output_instructions or ""
    return estimate_tokens(text) + (PER_TOOLSET if tools else 0)


def message_tokens(messages: Sequence[ModelMessage]) -> int:
    texts = (part_text(part) for message in messages for part in message.parts)
    return sum(
        estimate_tokens(text) + PER_PIECE + sum(map(_file_tokens, files)) for text, files in texts
    )


def _file_tokens(file: object) -> int:
    if isinstance(file, FileUrl) and not isinstance(file, ImageUrl):
        return PER_LINKED_FILE
    if not isinstance(file, BinaryContent) or file.is_image:
        return PER_IMAGE
    if file.media_type == "application/pdf":
        from pypdf import PdfReader

        with suppress(Exception):  # a damaged file is sized by its bytes
            return PER_PAGE * len(PdfReader(io.BytesIO(file.data)).pages)
    # A token is about a byte of a document at worst, and hundreds of bytes of sound or video.
    return PER_IMAGE + len(file.data) // (1 if file.is_document else 100)


def part_text(part: object) -> tuple[str, Sequence[object]]:
    """What the model reads in a part, and the files that come with it."""
    if isinstance(part, ToolReturnPart):
        return part.model_response_str(), part.files
    if isinstance(part, ToolCallPart):
        return f"{part.tool_name} {part.args_as_json_str()}", ()
    content = getattr(part, "content", "")
    if isinstance(part, UserPromptPart) and not isinstance(content, str):
        texts = [item for item in content if isinstance(item, str)]
        return "\n".join(texts), [item for item in content if not isinstance(item, str)]
    return (content if isinstance(content, str) else repr(content)[:20_000]), ()


def price(model: Model, tokens: int, settings: ModelSettings | None = None) -> Price | None:
    """The most that a request of this size costs: all of it written to the cache, none read."""
    if isinstance(model, FallbackModel):
        known = filter(None, (price(each, tokens, settings) for each in model.models))
        return max(known, key=lambda rates: rates.input, default=None)
    name, size = (model.model_name, model.system, model.base_url), tokens // 1000 * 1000 + 1000
    kept = model.resolve_cache_retention(settings)
    tiers = [value for key, value in (settings or {}).items() if key.endswith("service_tier")]
    tier = "priority" if "priority" in tiers else None
    return _price(*name, size, bool(kept and kept >= timedelta(hours=1)), tier)


@lru_cache(4096)
def _price(
    name: str, provider: str, url: str | None, tokens: int, hourly: bool, tier: str | None
) -> Price | None:
    blank = ModelResponse([], model_name=name, provider_name=provider, provider_url=url)
    blank.provider_details = {"service_tier": tier} if tier else None
    usages = (
        RequestUsage(input_tokens=tokens),
        RequestUsage(
            input_tokens=tokens, cache_write_tokens=tokens, cache_write_1h_tokens=tokens * hourly
        ),
        RequestUsage(input_tokens=tokens, output_tokens=1000),
    )
    plain, cached, answered = (cost_of(replace(blank, usage=usage)) for usage in usages)
    if plain is None or answered is None:
        return None
    return Price(max(plain, cached or 0) / tokens * 1e6, (answered - plain) * 1000)


def cost_of(response: ModelResponse) -> float | None:
    try:
        return float(response.cost().total_price)
    except (LookupError, ValueError):
        return None
