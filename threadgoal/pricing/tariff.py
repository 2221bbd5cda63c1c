"""A model's prices: those in the `genai-prices` list, and the surcharges that the list lacks."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import genai_prices
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, Provider, TieredPrices, calc_unit_price

from ..rules.budget import Price
from ..rules.usage import Usage

Counts = dict[str, Any]
"""What a request used, under the names that `genai-prices` gives its units."""

SEARCHES = ("web_searches", "storage_searches")
LONG_CACHE = 2
"""A write to Anthropic's 1-hour or OpenAI's 12-hour cache costs this many times the input."""
PINNED_REGION = 1.1
"""Anthropic's surcharge for an `inference_geo` other than global."""
GEMINI_PRIORITY = 1.8

# If the list has no price for a faster tier or a search, the dearest that any model has stands in.
DEAREST_TIERS = {"priority": 2.5, "fast": 2.5, "ultrafast": 6}
DEAREST_SPEED = 6
DEAREST_SEARCH = 0.035
_MAY_DEFAULT_TO_PRIORITY = ("openai", "azure", "openrouter")


@dataclass(frozen=True)
class Tariff:
    """All that decides a request's price, apart from its size."""

    provider: str
    """Whose prices hold if the list does not know the `url`."""
    url: str
    model: str = ""
    service_tier: str = ""
    speed: str = ""
    inference_geo: str = ""
    long_cache: bool = False

    def under(self, fields: Mapping[str, Any]) -> Tariff:
        """With the terms that a request asks for, or that an answer says it was given."""
        tier = fields.get("service_tier") or fields.get("serviceTier") or fields.get("trafficType")
        tier = str(tier or "").lower()
        tier = next((name for name in ("priority", "flex") if name in tier), tier)
        return replace(
            self,
            model=str(fields.get("model") or self.model),
            service_tier=self.service_tier if tier in ("", "auto") else tier,
            speed=str(fields.get("speed") or self.speed),
            inference_geo=str(fields.get("inference_geo") or self.inference_geo),
        )

    def answered_by(self, fields: Mapping[str, Any]) -> Tariff:
        """If the list does not know the model that answered, the one that was asked for stands."""
        given = self.under(fields)
        return given if given.listing() else replace(given, model=self.model)

    def dearest_default(self) -> Tariff:
        """With the dearest terms that an account's settings can give where these name none."""
        seller = listed[0].id if (listed := self.listing()) else ""
        if seller == "anthropic":
            return replace(self, inference_geo=self.inference_geo or "us")
        if seller in _MAY_DEFAULT_TO_PRIORITY:
            return replace(self, service_tier=self.service_tier or "priority")
        return self

    def sellers(self) -> Iterator[Provider]:
        """The address comes first, as another company may serve a provider's API."""
        for name, url in ((None, self.url), (self.provider, None)):
            with suppress(LookupError):
                yield get_snapshot().find_provider(None, name, url)

    def listing(self) -> tuple[Provider, ModelInfo] | None:
        for seller in self.sellers():
            with suppress(LookupError):
                return get_snapshot().find_provider_model(self.model, seller, None, None)
        return None

    @property
    def window(self) -> int | None:
        return listed[1].context_window if (listed := self.listing()) else None

    def most(self, tokens: int, searches: int = 0) -> Price | None:
        """The price if all of the input is written to the cache, and none is read from it."""
        if not (rates := self._rates()):
            return None
        reading = ["input_mtok", "cache_write_mtok", *["cache_write_1h_mtok"] * self.long_cache]
        if rates.of("output_audio_mtok"):  # a model that speaks is likely to be spoken to
            reading.append("input_audio_mtok")
        writing = [name for name in vars(rates.listed) if name.startswith("output_")]
        input_, output = (
            rates.factor * max((rates.of(name, tokens) for name in names), default=0)
            for names in (reading, writing)
        )
        fee = rates.of("requests_kcount") / 1000 + searches * rates.search("web_searches")
        return Price(input_, output, fee)

    def bill(self, counts: Counts) -> Usage:
        """The cost is zero if the model has no price, and an estimate if the list fell short."""
        read, written = int(counts.get("input_tokens", 0)), int(counts.get("output_tokens", 0))
        used = Usage.of(read, written, 0) + Usage(cached_tokens=counts.get("cache_read_tokens", 0))
        if not ((rates := self._rates()) and (most := self.most(read))):
            return used
        tokens = genai_prices.Usage(**{k: v for k, v in counts.items() if k not in SEARCHES})
        try:
            cost = float(rates.listed.calc_price(tokens)["total_price"]) * rates.factor
            used += Usage(cost=cost, estimated_cost=cost if rates.guessed else 0)
        except ValueError:  # the counts contradict each other
            used += Usage(cost=most.of(read, written), estimated_cost=most.of(read, written))
        for unit in SEARCHES:
            fees = counts.get(unit, 0) * rates.search(unit)
            used += Usage(cost=fees, estimated_cost=0 if rates.of(f"{unit}_kcount") else fees)
        return used

    def _rates(self) -> _Rates | None:
        if not (listed := self.listing()):
            return None
        (seller, model), now = listed, datetime.now(UTC)
        usual = model.get_prices(now)
        prices = model.get_prices(now, {"service_tier": self.service_tier, "speed": self.speed})
        factor, guessed = 1.0, False
        if prices.input_mtok == usual.input_mtok:  # the list has no other price for these terms
            if self.speed == "fast":
                factor, guessed = DEAREST_SPEED, True
            elif self.service_tier == "priority" and seller.id == "google":
                factor = GEMINI_PRIORITY
            # Anthropic's priority tier is capacity that was bought beforehand.
            elif self.service_tier in DEAREST_TIERS and seller.id != "anthropic":
                factor, guessed = DEAREST_TIERS[self.service_tier], True
        if self.inference_geo not in ("", "global", "not_available"):
            factor *= PINNED_REGION
        return _Rates(_with_long_cache(prices), factor, guessed)


@dataclass(frozen=True)
class _Rates:
    """A model's listed prices, and what its tokens cost beyond them."""

    listed: ModelPrice
    factor: float
    guessed: bool

    def of(self, name: str, input_tokens: int = 0) -> float:
        return float(calc_unit_price(vars(self.listed).get(name), 1, input_tokens, 1))

    def search(self, unit: str) -> float:
        return self.of(f"{unit}_kcount") / 1000 or DEAREST_SEARCH


def _with_long_cache(prices: ModelPrice) -> ModelPrice:
    plain = prices.input_mtok
    if prices.cache_write_1h_mtok or not (prices.cache_write_mtok and plain):
        return prices
    long: Decimal | TieredPrices
    if isinstance(plain, TieredPrices):
        tiers = [replace(tier, price=LONG_CACHE * tier.price) for tier in plain.tiers]
        long = TieredPrices(LONG_CACHE * plain.base, tiers)
    else:
        long = LONG_CACHE * plain
    vars(prices := copy(prices))["cache_write_1h_mtok"] = long
    return prices


def load() -> None:
    """Read the price list, which takes a moment the first time."""
    get_snapshot()
