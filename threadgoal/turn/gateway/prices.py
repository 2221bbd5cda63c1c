"""What a request costs, by the `genai-prices` list."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from genai_prices import Usage, calc_price
from genai_prices.types import PriceCalculation

from ...rules.budget import Price
from .formats import Json


@dataclass(frozen=True)
class Tariff:
    """All that decides a request's price, apart from its size."""

    provider: str
    url: str
    model: str
    service_tier: str = ""
    speed: str = ""

    @staticmethod
    def terms(fields: Json) -> dict[str, str]:
        """What a request asks for, or an answer says that it was given."""
        names = ("model", "service_tier", "speed")
        return {name: fields[name] for name in names if isinstance(fields.get(name), str)}

    def cost(self, usage: Usage) -> float | None:
        found = _calculate(self, usage)
        return float(found.total_price) if found else None

    def most(self, tokens: int, *, cached_for_an_hour: bool) -> Price | None:
        """The price if all of the input is written to the cache, and none is read from it."""
        return _most(self, tokens // 1000 * 1000 + 1000, cached_for_an_hour)

    @property
    def window(self) -> int | None:
        return _window(self)


def load() -> None:
    """Read the price list, which takes a moment the first time."""
    _window(Tariff("openai", "", ""))


def _calculate(tariff: Tariff, usage: Usage) -> PriceCalculation | None:
    """The address comes first, as another company may serve a provider's API at its own prices."""
    context = {"service_tier": tariff.service_tier, "speed": tariff.speed}
    context = {name: value for name, value in context.items() if value}
    with suppress(LookupError, ValueError):
        return calc_price(usage, tariff.model, provider_api_url=tariff.url, price_context=context)
    with suppress(LookupError, ValueError):
        return calc_price(usage, tariff.model, provider_id=tariff.provider, price_context=context)
    return None


@lru_cache(256)
def _window(tariff: Tariff) -> int | None:
    found = _calculate(tariff, Usage(input_tokens=1))
    return found.model.context_window if found else None


@lru_cache(4096)
def _most(tariff: Tariff, tokens: int, hourly: bool) -> Price | None:
    plain = tariff.cost(Usage(input_tokens=tokens))
    answered = tariff.cost(Usage(input_tokens=tokens, output_tokens=1000))
    cached = tariff.cost(
        Usage(input_tokens=tokens, cache_write_tokens=tokens, cache_write_1h_tokens=tokens * hourly)
    )
    if plain is None or answered is None:
        return None
    return Price(max(plain, cached or 0) / tokens * 1e6, (answered - plain) * 1000)
