"""The body of a request for a model's answer: what it can cost, and how to limit that."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ..errors import GoalError
from ..rules.usage import Usage
from .tariff import Counts, Tariff

Json = dict[str, Any]
Call = tuple[str, str]
"""One use of a tool that the provider runs: the unit that it is billed in, and its id."""

LEAST_THINKING = 1024
USUAL_USES = 10
"""How often a request may use a tool that the provider runs, if the agent sets no limit."""
NAME = r"\w[\w.-]*"
_LONG_CACHE = re.compile(rb'"ttl":\s*"12?h"')


class Invalid(GoalError):
    """A request's body has a field that cannot be read."""


@dataclass(frozen=True)
class Pass:
    """One run of a model. The provider may make several for one request."""

    tariff: Tariff
    reads: int
    rereads: int = 0
    """How many earlier passes' output it reads as well."""
    writes: int = 1
    """How many times it can fill the output cap."""
    searches: int = 0


class Prompt(ABC):
    """The body of a request for a model's answer. Each subclass is one API."""

    provider: str
    """The id in `genai-prices` of the provider whose API it is."""
    path: re.Pattern[str]
    flavors: tuple[str, ...]
    """The names that `genai-prices` has for the API. They differ between providers."""
    usage_field = "usage"
    usual_window: int | None = None
    """The context window of a model for which the price list gives none."""
    hosted_tools: tuple[str, ...] = ()
    """How the types begin of the tools that the provider runs, and that add to the bill."""
    uncounted_tools: tuple[str, ...] = ()
    """The same for tools whose price is not in the list, or whose use is not in the answer."""

    def __init__(self, body: Json, seller: Tariff, raw: bytes = b"") -> None:
        self.body = body
        long_cache = seller.long_cache or bool(_LONG_CACHE.search(raw))
        self.tariff = replace(seller, long_cache=long_cache).under(body)
        self.changed = False
        """The body is no longer what the agent sent."""
        self.hides_usage = False
        """We asked for the usage, and the agent does not expect it."""

    def ask_for_usage(self) -> None:  # noqa: B027
        """Have the provider state the usage, if it would not unasked."""

    @property
    def tools(self) -> list[Json]:
        return parts(self.body, "tools")

    @property
    def hosted(self) -> list[Json]:
        return [tool for tool in self.tools if kind(tool).startswith(self.hosted_tools)]

    @property
    def uncounted(self) -> list[str]:
        return [name for name in map(kind, self.tools) if name.startswith(self.uncounted_tools)]

    @property
    def held(self) -> str:
        """The id of a context that the provider holds, and adds to this request."""
        return ""

    def count_held(self) -> tuple[str, Json, str] | None:
        """A free call that counts that context: its path, its body, and the answer's field."""
        return None

    @property
    def stored_prompt(self) -> str:
        """The id of instructions that the provider holds, and has no call to count."""
        return ""

    @property
    def references(self) -> dict[str, bool]:
        """The ids of input items whose content the provider holds, and whether each must count."""
        return {}

    def count_references(self) -> tuple[str, Json, str] | None:
        """The same kind of call, for the input with those items."""
        return None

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

    @property
    def uses(self) -> range:
        """The limits that can be put on the use of its hosted tools."""
        return range(1)

    def passes(self, tokens: int, uses: int) -> list[Pass]:
        """The most that the provider can do for a request of this size."""
        return [Pass(self.tariff, tokens, writes=self.answers)]

    @abstractmethod
    def cap(self, tokens: int) -> None:
        """See that no answer is longer than this."""

    def ration(self, uses: int) -> None:  # noqa: B027
        """See that no hosted tool is used more often than this."""

    def _lower(self, fields: Json, name: str, most: int) -> None:
        if (value := count(fields, name)) is None or value > most:
            fields[name], self.changed = most, True

    @staticmethod
    @abstractmethod
    def written(event: Json) -> object:
        """What the model wrote in one event of a stream."""

    @staticmethod
    @abstractmethod
    def ended(event: Json) -> int:
        """How many answers end with this event."""

    def usage(self, answer: Json) -> Json:
        """The counts that an answer, or one event of a stream, states."""
        return part(answer, self.usage_field)

    def calls(self, event: Json) -> Iterable[Call]:
        """The uses of hosted tools that this event shows."""
        return ()

    def bill(self, answer: Json, calls: set[Call]) -> Usage | None:
        """At the listed prices. A count of no input means that the provider did not count."""
        usage = part(answer, self.usage_field)
        if not (counts := self._counts(usage)).get("input_tokens"):
            return None
        # Some servers leave thinking out of the output, though not out of the total.
        total = usage.get("total_tokens") or usage.get("totalTokenCount") or 0
        unlisted = total - counts["input_tokens"] if isinstance(total, int) else 0
        counts["output_tokens"] = max(counts.get("output_tokens", 0), unlisted)
        return self._itemize(answer, counts, calls)

    def _itemize(self, answer: Json, counts: Counts, calls: set[Call]) -> Usage:
        for unit, _ in calls:
            if unit:
                counts[unit] = counts.get(unit, 0) + 1
        return self.given(answer).bill(counts)

    def given(self, answer: Json) -> Tariff:
        return self.tariff.answered_by(answer | part(answer, self.usage_field))

    def _counts(self, usage: Json) -> Counts:
        """As the seller's own extractor reads them. That of the API's owner fills the gaps."""
        counts: Counts = {}
        for seller in (*Tariff(self.provider, "").sellers(), next(self.tariff.sellers(), None)):
            for flavor in self.flavors if seller else ():
                with suppress(ValueError):
                    assert seller
                    counts |= vars(
                        seller.extract_usage({self.usage_field: usage}, api_flavor=flavor)[1]
                    )
                    break
        return counts


def stated_cost(usage: Json) -> float:
    """The dollars that the provider says it charged, as OpenRouter, Perplexity and xAI do."""
    match usage:
        case {"cost": int(cost) | float(cost)} | {"cost": {"total_cost": int(cost) | float(cost)}}:
            return cost
        case {"cost_in_usd_ticks": int(ticks)}:
            return ticks / 1e10
    return 0


def kind(tool: Json) -> str:
    return str(tool.get("type"))


def count(fields: Json, name: str) -> int | None:
    value = fields.get(name)
    if value is not None and not (isinstance(value, int) and value >= 0):
        raise Invalid(f"{name} must be a whole number.")
    return value


def part(fields: Json, name: str) -> Json:
    return value if isinstance(value := fields.get(name), dict) else {}


def parts(fields: Json, name: str) -> list[Json]:
    values = fields.get(name)
    return [one for one in values if isinstance(one, dict)] if isinstance(values, list) else []
