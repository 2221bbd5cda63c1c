"""How many tokens a request holds, before it is sent. The figure errs high.

A request is taken apart into pieces: each tool, each block of each message, and each setting. If
the provider has counted an earlier request, only the pieces that are new since then are estimated.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from cachetools import LRUCache
from pydantic_core import to_json

from ..pricing.prompt import Json
from ..pricing.sizes import PER_PIECE, PER_TOOLSET, weigh


@dataclass(frozen=True)
class Size:
    """A request's tokens, and our own estimate of each of its pieces."""

    tokens: int
    pieces: dict[int, int]


class Anchors:
    """The provider's counts for a thread's recent requests to one model."""

    def __init__(self, model: str = "") -> None:
        self._model = model
        self._counted: deque[Size] = deque(maxlen=8)  # an agent's subagents have their own contexts

    def size(
        self, body: Json, held: int | None = None, named: dict[str, int] | None = None
    ) -> Size:
        """`held` is the size of a context that the provider holds, and adds to this request.

        `named` has the size of what it puts in place of a piece that is only an id.
        """
        pieces = _by_key(body)
        alike = reversed(self._counted)
        anchor = max(alike, key=lambda one: len(one.pieces.keys() & pieces), default=Size(0, {}))
        weights = {
            key: anchor.pieces.get(key) or self._weigh(piece, named or {})
            for key, piece in pieces.items()
        }
        whole = sum(weights.values()) + (PER_TOOLSET if body.get("tools") else 0)
        if held is not None:
            return Size(whole + held, {})
        if not anchor.tokens:
            return Size(whole, weights)
        grown = anchor.tokens + sum(weights[key] for key in weights.keys() - anchor.pieces)
        dropped = sum(anchor.pieces[key] for key in anchor.pieces.keys() - weights)
        # What was dropped may have counted for little, so it lowers the figure only to the whole.
        return Size(min(grown, max(whole, grown - dropped)), weights)

    def _weigh(self, piece: object, named: dict[str, int]) -> int:
        unseen = named.get(str(piece.get("id")), 0) if isinstance(piece, dict) else 0
        return PER_PIECE + weigh(piece, self._model) + unseen

    def learn(self, size: Size, read: int) -> None:
        if size.pieces:
            self._counted.append(Size(read, size.pieces))


_anchors: LRUCache[tuple[str, str], Anchors] = LRUCache(256)


def anchors(journal_id: str, model: str) -> Anchors:
    """They outlast a turn, as an agent's session does."""
    return _anchors.setdefault((journal_id, model), Anchors(model))


def _by_key(body: Json) -> dict[int, object]:
    """The pieces by a hash. A piece that comes twice has two."""
    seen: dict[int, int] = {}
    keyed = {}
    for piece in _pieces(body):
        key = hash(piece if isinstance(piece, str) else to_json(piece))
        seen[key] = times = seen.get(key, 0) + 1
        keyed[key + times] = piece
    return keyed


def _pieces(body: Json) -> Iterator[object]:
    for value in body.values():
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, dict):
                yield item
            elif blocks := item.get("content") or item.get("parts"):
                if len(item) > 2:  # it has more than a role, such as tool calls
                    yield {k: v for k, v in item.items() if k not in ("content", "parts")}
                yield from map(_steady, blocks if isinstance(blocks, list) else [blocks])
            else:
                yield _steady(item)


def _steady(block: object) -> object:
    """The block without its cache marker, which an agent moves with each request."""
    if not isinstance(block, dict):
        return block
    if block.get("type") == "text":
        return block.get("text")
    return {name: value for name, value in block.items() if name != "cache_control"}
