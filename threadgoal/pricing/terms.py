"""What an account really pays for a model, which only the provider's replies show.

An account may have a dearer tier or region as its default, and a reseller may charge more than the
listed price. Until a reply has come, the dearest default is assumed.
"""

from collections import deque

from cachetools import LRUCache

from ..rules.budget import Price
from .tariff import Tariff

REMEMBERED = 20
"""The dearest of this many replies counts, as a reseller may pass each request to another host."""
_shown: LRUCache[Tariff, deque[tuple[Tariff, float]]] = LRUCache(256)


def learn(asked: Tariff, given: Tariff, markup: float = 1) -> None:
    """`markup` is how many times the listed price the provider said that it charged."""
    _shown.setdefault(asked, deque(maxlen=REMEMBERED)).append((given, markup))


def most(asked: Tariff, tokens: int, searches: int = 0) -> Price | None:
    """The most that a request on these terms can be charged for each token."""
    if not (listed := asked.most(tokens, searches)):
        return None
    shown = _shown.get(asked) or [(asked.dearest_default(), 1)]
    others = (given.most(tokens, searches) for given in {given for given, _ in shown} - {asked})
    price = max([listed, *filter(None, others)], key=lambda price: price.output)
    markup = max(markup for _, markup in shown)
    return Price(markup * price.input, markup * price.output, markup * price.fee)
