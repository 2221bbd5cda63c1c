"""Google's Gemini API. It takes each field's name in camel case or with underscores."""

import re
from collections.abc import Iterable

from .prompt import (
    LEAST_THINKING,
    NAME,
    USUAL_USES,
    Call,
    Json,
    Pass,
    Prompt,
    count,
    kind,
    part,
    parts,
)
from .sizes import PER_LINKED_FILE, PER_RESULT

_KINDS = {
    "googleSearch": "web_search",
    "googleSearchRetrieval": "web_search",
    "urlContext": "web_fetch",
    "fileSearch": "file_search",
}
_RESULTS = {"web_fetch": PER_LINKED_FILE, "file_search": PER_RESULT}
"""The tokens that a tool adds. Those of a web search are not billed."""


class Gemini(Prompt):
    """A request to the Gemini API. It has no way to limit the use of a tool."""

    provider, flavors = "google", ("default",)
    path = re.compile(rf"(v1\w*/)?models/(?P<model>{NAME}):(generate|streamGenerate)Content")
    usage_field, usual_window = "usageMetadata", 1 << 20
    hosted_tools = ("web_search", *_RESULTS)
    uncounted_tools = ("googleMaps", "enterpriseWebSearch", "retrieval")

    @property
    def tools(self) -> list[Json]:
        """Gemini has a field for each kind of tool, where the other APIs have a type."""
        tools = parts(self.body, "tools") or [part(self.body, "tools")]
        names = (tool.get("type") or name for tool in tools for name in _camel_case(tool))
        return [{"type": _KINDS.get(name, name)} for name in dict.fromkeys(names)]

    @property
    def held(self) -> str:
        return str(_camel_case(self.body).get("cachedContent") or "")

    def count_held(self) -> tuple[str, Json, str]:
        model, contents = f"models/{self.tariff.model}", [{"parts": [{"text": "."}]}]
        asked = {"model": model, "cachedContent": self.held, "contents": contents}
        return f"v1beta/{model}:countTokens", {"generateContentRequest": asked}, "totalTokens"

    @property
    def _config(self) -> Json:
        return _camel_case(part(_camel_case(self.body), "generationConfig"))

    @property
    def max_output(self) -> int | None:
        return count(self._config, "maxOutputTokens") or None

    @property
    def answers(self) -> int:
        return count(self._config, "candidateCount") or 1

    @property
    def _bills_each_query(self) -> bool:
        """Before Gemini 3, a prompt is billed once however many queries it runs."""
        return not re.match(r"gemini-[12]\b", self.tariff.model)

    def passes(self, tokens: int, uses: int) -> list[Pass]:
        kinds = set(map(kind, self.hosted))
        searches = ("web_search" in kinds) * (USUAL_USES if self._bills_each_query else 1)
        tokens += sum(_RESULTS.get(name, 0) for name in kinds)
        return [Pass(self.tariff, tokens, writes=self.answers, searches=searches)]

    def cap(self, tokens: int) -> None:
        if self.max_output and self.max_output <= tokens:
            return
        config = self._config | {"maxOutputTokens": tokens}
        thinking = _camel_case(part(config, "thinkingConfig"))
        budget = thinking.get("thinkingBudget")
        if isinstance(budget, int) and budget >= tokens:  # or it would leave no room to answer
            lower = min(budget, max(tokens // 2, LEAST_THINKING))
            config["thinkingConfig"] = thinking | {"thinkingBudget": lower}
        self.body, self.changed = _camel_case(self.body) | {"generationConfig": config}, True

    @staticmethod
    def written(event: Json) -> object:
        return [candidate.get("content") for candidate in parts(event, "candidates")]

    @staticmethod
    def ended(event: Json) -> int:
        ends = sum(bool(candidate.get("finishReason")) for candidate in parts(event, "candidates"))
        return ends + ("blockReason" in part(event, "promptFeedback"))

    def calls(self, event: Json) -> Iterable[Call]:
        for candidate in parts(event, "candidates"):
            for query in part(candidate, "groundingMetadata").get("webSearchQueries") or ():
                if query:
                    yield "web_searches", str(query) if self._bills_each_query else ""


def _camel_case(fields: Json) -> Json:
    return {re.sub("_(.)", lambda at: at[1].upper(), name): v for name, v in fields.items()}
