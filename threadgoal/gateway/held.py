"""The sizes of the contexts that providers hold, and bill with each request that names one."""

from contextlib import suppress

import httpx2
from cachetools import LRUCache
from pydantic_core import from_json, to_json

from ..pricing.prompt import Prompt
from ..pricing.sizes import weigh
from .upstream import Upstream

_UNREADABLE = (KeyError, TypeError, ValueError, AttributeError)
_sizes: LRUCache[tuple[str, str], int] = LRUCache(4096)


class Held:
    """One thread's contexts, by the provider's id. Their sizes outlast a turn."""

    def __init__(self, journal_id: str) -> None:
        self._journal_id = journal_id

    def learn(self, context: str, tokens: int) -> None:
        if context:
            _sizes[self._journal_id, context] = tokens

    def add_items(self, path: str, body: bytes, answer: bytes) -> None:
        """Follow a call that makes an OpenAI conversation, or adds to one."""
        with suppress(*_UNREADABLE):
            _, *named = path.split("/")
            context = named[0] if named else from_json(answer)["id"]
            before = _sizes[self._journal_id, context] if named else 0
            self.learn(context, before + weigh(from_json(body or b"{}").get("items") or []))

    async def size(self, prompt: Prompt, upstream: Upstream) -> int | None:
        """The tokens in the request's context. None if the provider has not said, and cannot."""
        if (known := _sizes.get((self._journal_id, prompt.held))) is not None:
            return known
        if call := prompt.count_held():
            path, body, field = call
            with suppress(httpx2.HTTPError, TimeoutError, *_UNREADABLE):
                _, content = await upstream.fetch(path, to_json(body), as_asked=False)
                return int(from_json(content)[field])
        return None
