"""Anthropic's Messages API. One request may run several models, each at its own price."""

import re
from collections.abc import Iterable
from dataclasses import replace

from ..rules.usage import Usage
from .prompt import LEAST_THINKING, USUAL_USES, Call, Json, Pass, Prompt, count, kind, part, parts
from .sizes import PER_LINKED_FILE, PER_RESULT
from .tariff import Counts, Tariff

_RATIONED = ("web_search", "web_fetch", "advisor")
"""The hosted tools that take a limit on their uses."""
COMPACTS_AT = 150_000
DEFAULT_FALLBACK = "claude-fable-5-2"
"""The provider does not name its default fallback. The dearest current model stands in."""


class Messages(Prompt):
    """A request to the Messages API. Its output cap holds for each run of a model."""

    provider, flavors = "anthropic", ("anthropic", "default")
    path = re.compile("(v1/)?messages")
    hosted_tools = (*_RATIONED, "mcp_", "tool_search_tool")
    uncounted_tools = ("code_execution",)  # a container is billed by the hour

    @property
    def held(self) -> str:
        return str(part(self.body, "thread").get("previous_message_id") or "")

    @property
    def _attempts(self) -> list[Json]:
        return [self.body, *parts(self.body, "fallbacks")]

    @property
    def _advisors(self) -> list[Json]:
        return [tool for tool in self.hosted if kind(tool).startswith("advisor")]

    @property
    def max_output(self) -> int | None:
        if count(self.body, "max_tokens") is None:
            return None
        return max(count(each, "max_tokens") or 0 for each in self._attempts + self._advisors)

    @property
    def least_output(self) -> int:
        thinks = any(count(part(each, "thinking"), "budget_tokens") for each in self._attempts)
        return LEAST_THINKING + 1 if thinks or self._advisors else 1

    @property
    def uses(self) -> range:
        """A tool cannot be left out, as the conversation may hold its earlier results."""
        limits = [count(tool, "max_uses") or USUAL_USES for tool in self.hosted]
        return range(1, max(limits) + 1) if limits else range(1)

    def _models(self) -> list[Tariff]:
        """The model that was asked for, and those that try in turn if it declines."""
        if self.body.get("fallbacks") == "default":
            stand_in = replace(self.tariff, model=DEFAULT_FALLBACK)
            return [self.tariff, _dearest([self.tariff, stand_in])]
        return [self.tariff.under(attempt) for attempt in self._attempts]

    def _advisor(self, fields: Json) -> Tariff:
        return replace(self.tariff, speed="").under(fields)

    def passes(self, tokens: int, uses: int) -> list[Pass]:
        models = self._models()
        runs, dearest = [(model, tokens, 0) for model in models], _dearest(models)
        for edit in parts(part(self.body, "context_management"), "edits"):
            trigger = count(part(edit, "trigger"), "value") or COMPACTS_AT
            if kind(edit).startswith("compact") and tokens >= trigger:
                runs.append((self.tariff, tokens, 0))
        for tool in self.hosted:
            for _ in range(min(uses, count(tool, "max_uses") or uses)):
                if tool in self._advisors:
                    runs.append((self._advisor(tool), tokens, 0))
                elif kind(tool).startswith("web_fetch"):
                    tokens += count(tool, "max_content_tokens") or PER_LINKED_FILE
                else:
                    tokens += PER_RESULT
                runs.append((dearest, tokens, int(kind(tool).startswith("web_search"))))
        return [
            Pass(model, reads, rereads=earlier, searches=searches)
            for earlier, (model, reads, searches) in enumerate(runs)
        ]

    def cap(self, tokens: int) -> None:
        for each in (self.body, *self._advisors):
            self._lower(each, "max_tokens", max(tokens, LEAST_THINKING * (each is not self.body)))
        for attempt in self._attempts:
            if attempt.get("max_tokens"):
                self._lower(attempt, "max_tokens", tokens)
            thinking = part(attempt, "thinking")
            if (count(thinking, "budget_tokens") or 0) >= tokens:  # no room is left to answer
                self._lower(thinking, "budget_tokens", max(tokens // 2, LEAST_THINKING))

    def ration(self, uses: int) -> None:
        for tool in self.hosted:
            if kind(tool).startswith(_RATIONED):
                self._lower(tool, "max_uses", uses)

    @staticmethod
    def written(event: Json) -> object:
        block = part(event, "content_block")
        return [block.get("type"), block] if block else event.get("delta")

    @staticmethod
    def ended(event: Json) -> int:
        return event.get("type") == "message_delta"

    def calls(self, event: Json) -> Iterable[Call]:
        block = part(event, "content_block")
        # The usage counts the searches, so these add nothing to a bill that arrives.
        is_use = kind(block) in ("server_tool_use", "mcp_tool_use")
        return [("", str(block.get("id")))] if is_use else []

    def _itemize(self, answer: Json, counts: Counts, calls: set[Call]) -> Usage:
        """The totals leave out advisors, compactions, and the attempts that were declined."""
        steps = parts(part(answer, "usage"), "iterations")
        served = next((step for step in steps if kind(step) == "fallback_message"), {})
        given = self.given(answer | {"model": served.get("model") or answer.get("model")})
        own, others = given.bill({"web_searches": counts.get("web_searches", 0)}), Usage()
        for step in steps:
            declined = bool(served) and step.get("model") != served.get("model")
            if kind(step) in ("message", "fallback_message") and not declined:
                own += given.bill(self._counts(step))
            else:
                others += self._bill_step(step, given)
        return max(given.bill(counts), own, key=lambda used: (used.cost, used.tokens)) + others

    def _bill_step(self, step: Json, given: Tariff) -> Usage:
        asked = [*self._models(), *map(self._advisor, self._advisors)]
        named = self._advisor(step) if kind(step) == "advisor_message" else self.tariff.under(step)
        if named.listing():
            return replace(named, inference_geo=given.inference_geo).bill(self._counts(step))
        used = _dearest(asked).bill(self._counts(step))
        return used.model_copy(update={"estimated_cost": used.cost})


def _dearest(tariffs: list[Tariff]) -> Tariff:
    if len(tariffs) == 1:
        return tariffs[0]
    return max(tariffs, key=lambda tariff: price.output if (price := tariff.most(0)) else 0)
