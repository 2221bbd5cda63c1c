"""OpenAI's APIs, which many other providers serve too."""

import re
from collections.abc import Iterable

from ..rules.usage import Usage
from .prompt import USUAL_USES, Call, Json, Pass, Prompt, count, kind, part, parts
from .request import LONG_OUTPUT_CAP
from .sizes import PER_RESULT
from .tariff import Counts, Tariff

_CAPS = ("max_completion_tokens", "max_tokens")
_RESELLERS = ("azure", "github-copilot")
_OPENAI_MODEL = re.compile(r"(ft:)?(gpt-(?!oss)|o\d|chatgpt|codex)")
_UNITS = {"web_search_call": "web_searches", "file_search_call": "storage_searches", "mcp_call": ""}


class Chat(Prompt):
    """A request to the Chat Completions API."""

    provider, flavors = "openai", ("chat", "default")
    path = re.compile("chat/completions")

    def ask_for_usage(self) -> None:
        options = part(self.body, "stream_options")
        if self.body.get("stream") and not options.get("include_usage"):
            self.body["stream_options"] = {**options, "include_usage": True}
            self.changed = self.hides_usage = True

    @property
    def max_output(self) -> int | None:
        return max(count(self.body, name) or 0 for name in _CAPS) or None

    @property
    def answers(self) -> int:
        return count(self.body, "n") or 1

    @property
    def _searches(self) -> bool:
        """A search model searches once for each request, and its usage does not say so."""
        asked = self.body.get("web_search_options") is not None
        return asked or bool(re.match(r"gpt-.*-search-", self.tariff.model))

    def passes(self, tokens: int, uses: int) -> list[Pass]:
        return [Pass(self.tariff, tokens, writes=self.answers, searches=self._searches)]

    def cap(self, tokens: int) -> None:
        """OpenAI's newer models refuse `max_tokens`. DeepSeek and Ollama read nothing else."""
        names = [name for name in _CAPS if self.body.get(name)]
        host = next(Tariff("", self.tariff.url).sellers(), None)
        seller = host.id if host else self.tariff.provider
        # Any server may stand in for OpenAI's own address, and then only the model's name tells.
        is_openai_host = seller in _RESELLERS or bool(host and seller == "openai")
        tokens = min(tokens, self.max_output or tokens)
        if is_openai_host or _OPENAI_MODEL.match(self.tariff.model):
            names = names or ["max_completion_tokens"]
        elif host:  # some refuse a request that has both
            self.changed |= self.body.pop("max_completion_tokens", None) is not None
            names = ["max_tokens"]
        else:
            names.append("max_tokens")
        for name in names:
            self.body[name] = self.body.get(name) or None  # zero is no limit
            self._lower(self.body, name, tokens)

    @staticmethod
    def written(event: Json) -> object:
        return [choice.get("delta") for choice in parts(event, "choices")]

    @staticmethod
    def ended(event: Json) -> int:
        return sum(bool(choice.get("finish_reason")) for choice in parts(event, "choices"))

    def usage(self, answer: Json) -> Json:
        """Moonshot puts a stream's usage in the choice, and Groq in a field of its own."""
        places = (answer, *parts(answer, "choices"), part(answer, "x_groq"))
        return next(filter(None, (part(place, "usage") for place in places)), {})

    def calls(self, event: Json) -> Iterable[Call]:
        return [("web_searches", "")] if self._searches else []


class Responses(Prompt):
    """A request to the Responses API. Its output cap holds for the whole response."""

    provider, flavors = "openai", ("responses", "default")
    path = re.compile("responses")
    hosted_tools: tuple[str, ...] = ("web_search", "file_search", "mcp")
    uncounted_tools: tuple[str, ...] = (
        "image_generation",
        "code_interpreter",
        "code_execution",
        "x_search",
    )

    @property
    def uncounted(self) -> list[str]:
        places = (part(tool, "environment") for tool in self.tools)
        hosted = ["shell in a container" for at in places if kind(at).startswith("container")]
        return super().uncounted + hosted

    @property
    def held(self) -> str:
        conversation = part(self.body, "conversation").get("id") or self.body.get("conversation")
        return str(conversation or self.body.get("previous_response_id") or "")

    def count_held(self) -> tuple[str, Json, str]:
        names = ("model", "conversation", "previous_response_id")
        asked = {name: self.body[name] for name in names if self.body.get(name)}
        return "responses/input_tokens", asked, "input_tokens"

    @property
    def stored_prompt(self) -> str:
        return str(part(self.body, "prompt").get("id") or "")

    @property
    def references(self) -> dict[str, bool]:
        """Reasoning that is sent by its id counts only while the model is on the same task."""
        found = {}
        for item in parts(self.body, "input"):
            is_reference = item.get("type") in (None, "item_reference") and not item.get("role")
            is_thought = kind(item) == "reasoning" and not item.get("encrypted_content")
            if item.get("id") and (is_reference or is_thought):
                found[str(item["id"])] = is_reference
        return found

    def count_references(self) -> tuple[str, Json, str]:
        path, asked, field = self.count_held()
        return path, asked | {"input": self.body["input"]}, field

    @property
    def max_output(self) -> int | None:
        return count(self.body, "max_output_tokens")

    @property
    def least_output(self) -> int:
        return 16

    @property
    def uses(self) -> range:
        """With no uses, the tools are left out. Codex offers a search with every request."""
        if not self.hosted:
            return range(1)
        is_needed = self.body.get("tool_choice") not in (None, "auto", "none")
        return range(is_needed, (count(self.body, "max_tool_calls") or USUAL_USES) + 1)

    def passes(self, tokens: int, uses: int) -> list[Pass]:
        sizes = (tokens + use * PER_RESULT for use in range(1, uses + 1))
        later = [Pass(self.tariff, size, writes=0, searches=1) for size in sizes]
        return [Pass(self.tariff, tokens), *later]

    def cap(self, tokens: int) -> None:
        self._lower(self.body, "max_output_tokens", tokens)

    def ration(self, uses: int) -> None:
        if (hosted := self.hosted) and uses:
            self._lower(self.body, "max_tool_calls", uses)
        elif hosted:
            self.body["tools"] = [tool for tool in self.tools if tool not in hosted]
            self.changed = True

    @staticmethod
    def written(event: Json) -> object:
        is_new = event.get("type") == "response.output_item.added"
        return event.get("item" if is_new else "delta")

    @staticmethod
    def ended(event: Json) -> int:
        return kind(event) in ("response.completed", "response.incomplete", "response.failed")

    def calls(self, event: Json) -> Iterable[Call]:
        output = parts(part(event, "response") or event, "output")
        for item in (part(event, "item"), *output):
            # Opening a page is free, but only a finished call says which kind it was.
            is_free = kind(item) == "web_search_call" and kind(part(item, "action")) != "search"
            if kind(item) in _UNITS:
                yield "" if is_free else _UNITS[kind(item)], str(item.get("id"))

    def _itemize(self, answer: Json, counts: Counts, calls: set[Call]) -> Usage:
        read = part(part(answer, "usage"), "input_tokens_details")
        kept_long = part(read, "cache_write_tokens_details").get("ttl_12h_tokens")
        if kept_long is None and self.tariff.long_cache:
            kept_long = counts.get("cache_write_tokens")
        counts["cache_write_1h_tokens"] = kept_long or 0  # the list's only unit for a long cache
        stated = part(part(answer, "tool_usage"), "web_search").get("num_requests")
        if stated is not None:
            counts["web_searches"] = stated
            calls = {call for call in calls if call[0] != "web_searches"}
        return super()._itemize(answer, counts, calls)


class Compact(Responses):
    """A request to compact a conversation. It takes no cap, so it goes only if a long one fits."""

    path = re.compile("responses/compact")
    hosted_tools = uncounted_tools = ()

    @property
    def max_output(self) -> int:
        return LONG_OUTPUT_CAP

    @property
    def least_output(self) -> int:
        return LONG_OUTPUT_CAP

    def cap(self, tokens: int) -> None:
        pass
