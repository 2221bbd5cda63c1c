"""What differs between the APIs: their paths, their output caps, and how their answers end."""

import re
from abc import ABC, abstractmethod
from typing import Any

from .loopback import Refusal
from .providers import ANTHROPIC, GEMINI, OPENAI, Provider

Json = dict[str, Any]

LEAST_THINKING = 1024
_NAME = r"\w[\w.-]*"


class Prompt(ABC):
    """The body of a request for a model's answer. Each subclass is one API."""

    provider: Provider
    path: re.Pattern[str]
    flavor = "default"
    """The API's name in `genai-prices`."""
    usage_field = "usage"
    usual_window: int | None = None
    """The context window of a model for which the price list gives none."""

    def __init__(self, body: Json, path: re.Match[str]) -> None:
        self.body = body
        self.model = str(path.groupdict().get("model") or body.get("model") or "")
        self.changed = False
        """The body is no longer what the agent sent."""
        self.hides_usage = False
        """The gateway asked for the usage, and the agent does not expect it."""

    @property
    @abstractmethod
    def max_output(self) -> int | None:
        """The agent's own cap on each answer."""

    @property
    def answers(self) -> int:
        return 1

    @property
    def least_output(self) -> int:
        """The lowest cap that the provider would take."""
        return 1

    @abstractmethod
    def cap(self, tokens: int) -> None:
        """Lower the cap on each answer."""

    @staticmethod
    @abstractmethod
    def written(event: Json) -> object:
        """What the model wrote in one event of a stream."""

    @staticmethod
    @abstractmethod
    def is_final(event: Json) -> bool:
        """Whether the usage is whole once this event has come."""


class Messages(Prompt):
    """Anthropic's Messages API."""

    provider, path = ANTHROPIC, re.compile("(v1/)?messages")

    @property
    def max_output(self) -> int | None:
        return _count(self.body, "max_tokens")

    @property
    def _thinking(self) -> int:
        return _count(_part(self.body, "thinking"), "budget_tokens") or 0

    @property
    def least_output(self) -> int:
        return LEAST_THINKING + 1 if self._thinking else 1

    def cap(self, tokens: int) -> None:
        self.body["max_tokens"] = tokens
        if self._thinking >= tokens:
            self.body["thinking"]["budget_tokens"] = max(tokens // 2, LEAST_THINKING)

    @staticmethod
    def written(event: Json) -> object:
        return event.get("content_block") or event.get("delta")

    @staticmethod
    def is_final(event: Json) -> bool:
        return event.get("type") == "message_delta"


class Chat(Prompt):
    """OpenAI's Chat Completions API."""

    provider, path, flavor = OPENAI, re.compile("chat/completions"), "chat"

    def __init__(self, body: Json, path: re.Match[str]) -> None:
        super().__init__(body, path)
        options = _part(body, "stream_options")
        if body.get("stream") and not options.get("include_usage"):
            body["stream_options"] = {**options, "include_usage": True}
            self.changed = self.hides_usage = True

    @property
    def max_output(self) -> int | None:
        return _count(self.body, "max_completion_tokens") or _count(self.body, "max_tokens")

    @property
    def answers(self) -> int:
        return _count(self.body, "n") or 1

    def cap(self, tokens: int) -> None:
        given = [name for name in ("max_completion_tokens", "max_tokens") if self.body.get(name)]
        self.body |= dict.fromkeys(given or ["max_completion_tokens"], tokens)

    @staticmethod
    def written(event: Json) -> object:
        return [choice.get("delta") for choice in _parts(event, "choices")]

    @staticmethod
    def is_final(event: Json) -> bool:
        ended = all(choice.get("finish_reason") for choice in _parts(event, "choices"))
        return ended and bool(event.get("usage"))


class Responses(Prompt):
    """OpenAI's Responses API."""

    provider, path, flavor = OPENAI, re.compile("responses"), "responses"

    def __init__(self, body: Json, path: re.Match[str]) -> None:
        super().__init__(body, path)
        if body.get("background"):
            raise Refusal(403, "A background response cannot be metered. Turn background off.")

    @property
    def max_output(self) -> int | None:
        return _count(self.body, "max_output_tokens")

    @property
    def least_output(self) -> int:
        return 16

    def cap(self, tokens: int) -> None:
        self.body["max_output_tokens"] = tokens

    @staticmethod
    def written(event: Json) -> object:
        return event.get("delta")

    @staticmethod
    def is_final(event: Json) -> bool:
        return bool(_part(event, "response").get("usage"))


class Gemini(Prompt):
    """Google's Gemini API. It takes each field's name in camel case or with underscores."""

    provider, usage_field, usual_window = GEMINI, "usageMetadata", 1 << 20
    path = re.compile(rf"v1\w*/models/(?P<model>{_NAME}):(generate|streamGenerate)Content")

    @property
    def _config(self) -> Json:
        return _camel_case(_part(_camel_case(self.body), "generationConfig"))

    @property
    def max_output(self) -> int | None:
        return _count(self._config, "maxOutputTokens")

    @property
    def answers(self) -> int:
        return _count(self._config, "candidateCount") or 1

    def cap(self, tokens: int) -> None:
        config = self._config | {"maxOutputTokens": tokens}
        thinking = _camel_case(_part(config, "thinkingConfig"))
        budget = thinking.get("thinkingBudget")
        if isinstance(budget, int) and budget >= tokens:  # or it would leave no room to answer
            lower = min(budget, max(tokens // 2, LEAST_THINKING))
            config["thinkingConfig"] = thinking | {"thinkingBudget": lower}
        self.body = _camel_case(self.body) | {"generationConfig": config}

    @staticmethod
    def written(event: Json) -> object:
        return [candidate.get("content") for candidate in _parts(event, "candidates")]

    @staticmethod
    def is_final(event: Json) -> bool:
        ended = any(candidate.get("finishReason") for candidate in _parts(event, "candidates"))
        return ended or "blockReason" in _part(event, "promptFeedback")


FORMATS: tuple[type[Prompt], ...] = (Messages, Chat, Responses, Gemini)

FREE = {
    ANTHROPIC: re.compile(rf"GET (v1/)?models(/{_NAME})?|POST (v1/)?messages/count_tokens"),
    OPENAI: re.compile(rf"GET models(/{_NAME})?|POST (responses/input_tokens|moderations)"),
    GEMINI: re.compile(rf"GET v1\w*/models(/{_NAME})?|POST v1\w*/models/{_NAME}:countTokens"),
}
"""The calls that cost nothing, as a method and a path."""


def _count(fields: Json, name: str) -> int | None:
    value = fields.get(name)
    if value is not None and not (isinstance(value, int) and value >= 0):
        raise Refusal(400, f"{name} must be a whole number.")
    return value


def _part(fields: Json, name: str) -> Json:
    return value if isinstance(value := fields.get(name), dict) else {}


def _parts(fields: Json, name: str) -> list[Json]:
    values = fields.get(name)
    return [one for one in values if isinstance(one, dict)] if isinstance(values, list) else []


def _camel_case(fields: Json) -> Json:
    return {re.sub("_(.)", lambda at: at[1].upper(), name): v for name, v in fields.items()}
