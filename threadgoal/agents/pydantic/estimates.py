"""What a Pydantic AI request will weigh and cost, before it is sent."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from pydantic_ai.messages import (
    BinaryContent,
    FileUrl,
    ImageUrl,
    ModelMessage,
    ModelRequest,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_core import to_json

from ...pricing.anthropic import Messages
from ...pricing.gemini import Gemini
from ...pricing.openai import Chat, Responses
from ...pricing.prompt import Json, Prompt
from ...pricing.sizes import PER_LINKED_FILE, PER_PIECE, PER_TOOLSET, file_tokens
from ...pricing.tariff import Tariff
from ...rules.budget import Price, estimate_tokens

# By the names of the model classes, as each provider's client is an optional install.
_APIS: dict[str, type[Prompt]] = {
    "AnthropicModel": Messages,
    "OpenAIResponsesModel": Responses,
    "GoogleModel": Gemini,
}
_PRICED_SETTINGS = (
    *("service_tier", "speed", "inference_geo", "thinking", "context_management"),
    "prompt_cache_options",
)
_HELD_SETTINGS = {
    "openai_previous_response_id": "previous_response_id",
    "openai_conversation_id": "conversation",
    "google_cached_content": "cachedContent",
}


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


def context_tokens(
    messages: Sequence[ModelMessage], anchor: Anchor | None, preamble: int, model: str = ""
) -> int:
    """The last count by the provider plus an estimate of what is new, so the cost stays flat."""
    if not (anchor and anchor.tokens):
        return preamble + message_tokens(messages, model)
    new = message_tokens(new_messages(messages), model)
    return anchor.tokens + max(preamble - anchor.preamble, 0) + new


def preamble_tokens(parameters: ModelRequestParameters, prompt: Prompt) -> int:
    """All that is not a message: tools, instructions, and what the provider holds and adds."""
    tools = [*parameters.function_tools, *parameters.output_tools]
    text = to_json([[t.name, t.description, t.parameters_json_schema] for t in tools]).decode()
    text += "".join(part.content for part in parameters.instruction_parts or ())
    text += parameters.prompted_output_instructions or ""
    stored = PER_LINKED_FILE * (bool(prompt.held) + bool(prompt.stored_prompt))
    return estimate_tokens(text) + (PER_TOOLSET if tools else 0) + stored


def message_tokens(messages: Sequence[ModelMessage], model: str = "") -> int:
    texts = (part_text(part) for message in messages for part in message.parts)
    return sum(
        estimate_tokens(text) + PER_PIECE + sum(_file_tokens(file, model) for file in files)
        for text, files in texts
    )


def _file_tokens(file: object, model: str) -> int:
    if isinstance(file, BinaryContent):
        return file_tokens(file.media_type, file.data, model)
    is_linked = isinstance(file, FileUrl) and not isinstance(file, ImageUrl)
    return file_tokens("" if is_linked else "image/", None, model)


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


def seller(model: Model) -> Tariff:
    return Tariff(model.system, model.base_url or "", model.model_name)


def sketch(
    model: Model, settings: ModelSettings, parameters: ModelRequestParameters | None = None
) -> Prompt:
    """The parts of a request's body that decide its price, before Pydantic AI has written it."""
    cap = settings.get("max_tokens")
    body: Json = {"max_tokens": cap, "max_output_tokens": cap}
    body["generationConfig"] = {"maxOutputTokens": cap}
    for key in sorted(settings, key=len):  # a provider's own setting outranks the common one
        body |= {name: dict(settings)[key] for name in _PRICED_SETTINGS if key.endswith(name)}
    for key, name in _HELD_SETTINGS.items():  # with "auto", the messages show what is held
        if (held := dict(settings).get(key)) not in (None, "auto"):
            body[name] = held
    tools = parameters.native_tools if parameters else ()
    body["tools"] = [vars(tool) | {"type": tool.kind} for tool in tools]
    for own in ("openai_native_tools", "openai_builtin_tools"):
        body["tools"] += dict(settings).get(own) or []
    if isinstance(extra := settings.get("extra_body"), dict):
        body |= extra
    if (model.resolve_cache_retention(settings) or timedelta()) >= timedelta(hours=1):
        body["cache_control"] = {"ttl": "1h"}
    classes = (kind.__name__ for kind in type(_innermost(model)).__mro__)
    api = next((_APIS[name] for name in classes if name in _APIS), Chat)
    return api(body, seller(model), to_json(body, fallback=str))


def _innermost(model: Model) -> Model:
    return _innermost(model.wrapped) if isinstance(model, WrapperModel) else model


def price(model: Model, tokens: int, settings: ModelSettings | None = None) -> Price | None:
    """The most that the tokens of a request of this size cost."""
    if isinstance(model, FallbackModel):
        known = filter(None, (price(each, tokens, settings) for each in model.models))
        return max(known, key=lambda rates: rates.input, default=None)
    return sketch(model, {**(model.settings or {}), **(settings or {})}).tariff.most(tokens)
