"""The sizes of the contexts that providers hold, and bill with each request that names one."""

from contextlib import suppress

import httpx2
from cachetools import LRUCache
from pydantic_core import from_json, to_json

from ..pricing.prompt import Json, Prompt, parts
from ..pricing.reply import Reply
from ..pricing.sizes import PER_LINKED_FILE, PER_RESULT, weigh
from .upstream import Upstream

_UNREADABLE = (KeyError, TypeError, ValueError, AttributeError)
_sizes: LRUCache[tuple[str, str], int] = LRUCache(50_000)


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
        return await _count(prompt.count_held(), upstream)

    def learn_items(self, reply: Reply, written: int) -> None:
        """A later request may name an item of this reply. None is longer than all of the reply."""
        searched = {call_id for _, call_id in reply.calls}
        for item in (str(item.get("id") or "") for item in parts(reply.answer, "output")):
            self.learn(item, written + PER_RESULT * (item in searched))

    async def named(self, prompt: Prompt, upstream: Upstream, window: int) -> dict[str, int]:
        """By id, the tokens in the items and the stored prompt that the request only names."""
        references = prompt.references
        seen = [item for item in references if (self._journal_id, item) in _sizes]
        sizes = {item: _sizes[self._journal_id, item] for item in seen}
        if unseen := [item for item, counts in references.items() if counts and item not in sizes]:
            sizes[unseen[-1]] = await _count(prompt.count_references(), upstream) or window
        if prompt.stored_prompt:
            sizes[prompt.stored_prompt] = PER_LINKED_FILE
        return sizes


async def _count(call: tuple[str, Json, str] | None, upstream: Upstream) -> int | None:
    if call:
        path, body, field = call
        with suppress(httpx2.HTTPError, TimeoutError, *_UNREADABLE):
            _, content = await upstream.fetch(path, to_json(body), as_asked=False)
            return int(from_json(content)[field])
    return None
